"""Faults that the user can mend. Commands print these as one message, with no traceback."""

import difflib
import importlib.util
from collections.abc import Iterable
from typing import Any

_MOST_CHOICES = 25  # A message lists no more than these.


class InputError(ValueError):
    """A file, a setting or a request is wrong. The message names the cause and what to do."""


class DeviceMemoryError(InputError):
    """A program does not fit in a device's memory."""


class BatchError(InputError):
    """Some items of a batch were refused. The message names the first.

    Attributes:
        refused: The error of each of those, by its index in the batch.
        answers: The answer to each item of the batch, or None where it was refused.
    """

    def __init__(self, refused: dict[int, InputError], answers: list[Any]) -> None:
        super().__init__(refused, answers)
        self.refused, self.answers = refused, answers

    def __str__(self) -> str:
        first, more = min(self.refused), len(self.refused) - 1
        others = f" So were {more} more, which are in the error's `refused`." * bool(more)
        return f"Item {first} of the batch was refused: {self.refused[first]}{others}"


class OptionError(InputError):
    """One option would mend the fault. A command can spell that option in its own way.

    Its `args` are a sentence that the option completes, the option's name, and its value.
    """

    def __str__(self) -> str:
        return "{} {}={}.".format(*self.args)


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Return the error for a name that does not exist.

    It suggests a close match if there is one, and otherwise lists the choices.

    `kind` says what the name is of, such as "model", and `known` lists the names that exist.
    """
    choices = sorted(known)
    if close := difflib.get_close_matches(name, choices, n=1):
        return InputError(f"Unknown {kind} {name!r}. The nearest is {close[0]!r}.")
    more = f" and {len(choices) - _MOST_CHOICES} more" * (len(choices) > _MOST_CHOICES)
    listed = ", ".join(map(repr, choices[:_MOST_CHOICES]))
    return InputError(f"Unknown {kind} {name!r}. The choices are {listed}{more}.")


def require_extra(extra: str, *modules: str) -> None:
    """Check that the modules which one of the package's extras installs are present.

    Raises:
        InputError: If one is missing. The message gives the command that installs it.
    """
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise InputError(f"This needs {missing[0]}. In fovjax's folder: pip install '.[{extra}]'")

"""Faults that the user can mend. Commands print these as one message, with no traceback."""

import difflib
import importlib.util
from collections.abc import Iterable


class InputError(ValueError):
    """A file, setting or request is wrong. The message names the cause and the way out."""


class DeviceMemoryError(InputError):
    """A program does not fit in a device's memory."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a mistyped name, pointing at the nearest one that exists."""
    (nearest,) = difflib.get_close_matches(name, sorted(known), n=1, cutoff=0)
    return InputError(f"Unknown {kind} {name!r}. The nearest is {nearest!r}.")


def require_extra(extra: str, *modules: str) -> None:
    """Refuse to go on without modules that one of the package's extras installs."""
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise InputError(f"This needs {missing[0]}. In fovjax's folder: pip install '.[{extra}]'")

"""Faults that the user can mend. Commands print these as one message, with no traceback."""

import difflib
import importlib.util
from collections.abc import Iterable


class InputError(ValueError):
    """A file, setting or request is wrong. The message names the cause and the way out."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a mistyped name, pointing at the nearest one that exists."""
    (nearest,) = difflib.get_close_matches(name, sorted(known), n=1, cutoff=0)
    return InputError(f"Unknown {kind} {name!r}. The nearest is {nearest!r}.")


def require_extra(extra: str, module: str) -> None:
    """Refuse to go on without a module that one of the package's extras installs."""
    if importlib.util.find_spec(module) is None:
        raise InputError(f"This needs {module}. In fovjax's folder, run: pip install '.[{extra}]'")

"""Gives names to a user's optimisers, schedules and losses, and finds them by those names.

A `Recipe` holds only names, so that it can be stored, compared and shown in tables. The functions
travel beside it. A name is imported only if the user has just given it, and never from a file.
"""

import functools
import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

import optax

from fovjax import models
from fovjax.errors import InputError, unknown

KEYS = ("optimizer", "schedule", "loss")  # The settings of a recipe whose values are functions.

READY_MADE = optax.GradientTransformation | optax.MultiSteps  # The types of optax's optimisers.

Functions = Mapping[str, Any]  # By their names.


@functools.cache
def of_optax() -> dict[str, Any]:
    """Return the optimisers of `optax` and `optax.contrib` by name. Each takes a learning rate."""
    every = (item for x in (optax.contrib, optax) for item in inspect.getmembers(x, callable))
    return {
        name: x
        for name, x in every
        if inspect.isfunction(x) and "scale" not in name
        if next(iter(inspect.signature(x).parameters), None) == "learning_rate"
    }


def name_of(function: Any) -> Any:
    """Return the name of a function or an optimiser. Any other value is returned as it is.

    That is "lion" for `optax.lion`, "package.module:name" for a function that can be imported, and
    a description in angle brackets for the rest.
    """
    if isinstance(function, READY_MADE):
        return "<optimizer>"
    if not callable(function):
        return function
    module, name = (getattr(function, x, "<") or "<" for x in ("__module__", "__qualname__"))
    if of_optax().get(name) is function and name != "muon":  # fovjax's own Muon has other settings.
        return name
    if "<" not in name:
        return f"{module}:{name}"
    return (
        f"<{name.partition('.')[0]}>" if module.startswith("optax.") else models.as_json(function)
    )


def checked_optimizer(name: str) -> str:
    """Return an optimiser's name, or raise an `InputError` if it is a plain and unknown one."""
    if name in ("adam", "muon") or ":" in name or name.startswith("<") or name in of_optax():
        return name
    raise unknown("optimizer", name, of_optax())


class Collected(dict[str, Any]):
    """The functions that a user has given, by their names."""

    def add(self, key: str, value: Any) -> Any:
        """Keep the function that is the value of the setting `key`, and return its name.

        Text of the form "package.module:name" is imported. Two functions with the same name are
        numbered. The value of any other setting is returned as it is.

        Raises:
            InputError: If the import fails.
        """
        if key not in KEYS or not isinstance(name := name_of(value), str):
            return value
        if isinstance(value, str):
            if name in self or (key == "optimizer" and ":" not in name):
                return name
            value = _imported(key, name)
        number, first = 1, name
        while self.setdefault(name, value) is not value:
            number += 1
            name = f"<{first.strip('<>')} {number}>"
        return name


def are_at_hand(names: Mapping[str, Any], given: Functions) -> bool:
    """Return whether every function that some settings name is built in or among those `given`."""
    return all(names.get(key) in (None, *given) or names[key] in of_optax() for key in KEYS)


def _imported(key: str, name: str) -> Any:
    if ":" not in name:
        raise InputError(f"Give the {key} {name!r} as a function, or as package.module:function.")
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # The user's own code may raise anything.
        raise InputError(f"The {key} {name} cannot be imported: {error!r}.") from error

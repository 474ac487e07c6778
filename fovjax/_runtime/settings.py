"""Validates the settings that users give, and explains what is wrong with them."""

import functools
import types
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar, cast

import pydantic
from pydantic import AfterValidator

from fovjax.errors import InputError, unknown

T = TypeVar("T")


def _distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if not values or len(set(values)) < len(values):
        raise ValueError("needs at least one value, and none twice")
    return values


# Tuples with no value twice. `Distinct` and `Sorted` refuse a repeat, and `Set` drops it.
Distinct = Annotated[tuple[T, ...], AfterValidator(_distinct)]
Sorted = Annotated[Distinct[T], AfterValidator(lambda values: tuple(sorted(values)))]
Set = Annotated[tuple[T, ...], AfterValidator(lambda values: tuple(sorted(set(values))))]


class Settings(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """A frozen record of settings, which refuses unknown keys and numbers that are not finite."""


_adapter: Any = functools.lru_cache(maxsize=64)(pydantic.TypeAdapter)  # Every session needs one.


def checked(
    kind: type[T] | types.GenericAlias,
    values: Mapping[str, Any],
    noun: str = "option",
    known: Iterable[str] = (),
) -> T:
    """Validate values that a user gave by name, and return them as an instance of `kind`.

    Args:
        kind: A `Settings` class, or any other type that pydantic can make from a mapping.
        values: The values by name. They may be nested.
        noun: What a message calls one of the names.
        known: The dotted names to suggest for an unknown one. The default is the fields of `kind`.

    Raises:
        InputError: If a name is unknown or a value is wrong. The message names the first.
    """
    try:
        return cast(T, _adapter(kind).validate_python(values))
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
    # Pydantic's location goes on past the names, into elements of tuples and members of unions.
    names, value = [], values
    for name in fault["loc"]:
        if isinstance(name, str) and isinstance(value, Mapping):
            names.append(name)
            value = value.get(name, {})
    key, reason = ".".join(names), fault["msg"].removeprefix("Value error, ").rstrip(".")
    if fault["type"] == "extra_forbidden":
        raise unknown(noun, key, known or getattr(kind, "model_fields", ()))
    if not key:
        raise InputError(f"The {noun}s do not go together: {reason}.")
    given = "" if isinstance(value, Mapping) else f" = {fault['input']!r}"
    raise InputError(f"The {noun} {key}{given}: {reason}.")


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested mappings into one dictionary with dotted keys, such as `data.raw_dir`."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        is_group = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if is_group else {f"{prefix}{key}": value}
    return flat

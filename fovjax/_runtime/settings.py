"""The base of all validated settings, and types for the tuples among them."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic import AfterValidator

from fovjax.errors import InputError, unknown

T = TypeVar("T")
Record = TypeVar("Record", bound=pydantic.BaseModel)


def _distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if not values or len(set(values)) < len(values):
        raise ValueError("needs at least one value, and none twice")
    return values


Distinct = Annotated[tuple[T, ...], AfterValidator(_distinct)]
Sorted = Annotated[Distinct[T], AfterValidator(lambda values: tuple(sorted(values)))]
Set = Annotated[tuple[T, ...], AfterValidator(lambda values: tuple(sorted(set(values))))]


class Settings(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """A frozen record of settings, which refuses unknown keys and numbers that are not finite."""


def checked(kind: type[Record], options: Mapping[str, Any]) -> Record:
    """Validate keyword arguments and return them as an instance of `kind`.

    Raises:
        InputError: If an option is unknown or has a wrong value. The message names the first one.
    """
    try:
        return kind(**options)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
    reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
    if not fault["loc"]:
        raise InputError(f"The options do not go together: {reason}.")
    name = str(fault["loc"][0])
    if fault["type"] == "extra_forbidden":
        raise unknown("option", name, kind.model_fields)
    raise InputError(f"The option {name} = {options[name]!r}: {reason}.")

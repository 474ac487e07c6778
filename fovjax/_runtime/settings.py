"""The base of all validated settings, and types for the tuples among them."""

from typing import Annotated, Any, TypeVar

import pydantic
from pydantic import AfterValidator

T = TypeVar("T")


def _distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if not values or len(set(values)) < len(values):
        raise ValueError("needs at least one value, and none twice")
    return values


Distinct = Annotated[tuple[T, ...], AfterValidator(_distinct)]
Sorted = Annotated[Distinct[T], AfterValidator(lambda values: tuple(sorted(values)))]
Set = Annotated[tuple[T, ...], AfterValidator(lambda values: tuple(sorted(set(values))))]


class Settings(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """A frozen record of settings, which refuses unknown keys and numbers that are not finite."""

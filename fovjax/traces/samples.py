"""Checks the samples that a caller gives as numbers or arrays, and stacks them as columns."""

from typing import SupportsFloat

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from fovjax.data.viewing import MAX_SECONDS
from fovjax.errors import InputError
from fovjax.traces.options import Convention

Numbers = ArrayLike | SupportsFloat  # One number, or an array of them.
Columns = Float[np.ndarray, "numbers samples"]  # The times come first. It is always a new array.


def columns(**named: Numbers) -> Columns:
    """Stack single numbers, or arrays of one length, in the order of the keyword arguments.

    Raises:
        InputError: If the arguments are not numbers of one length. The message names them.
    """
    arrays = [_numbers(name, values) for name, values in named.items()]
    if arrays[0].ndim > 1 or len({x.shape for x in arrays}) > 1:
        shapes = ", ".join(f"{name} {x.shape}" for name, x in zip(named, arrays, strict=True))
        raise InputError(f"Each sample needs one value of each, but the shapes are {shapes}.")
    return np.array(arrays)


def of_angles(
    time: Numbers, yaw: Numbers, pitch: Numbers, roll: Numbers | None, convention: Convention
) -> Columns:
    """Stack times and two or three angles.

    Raises:
        InputError: If they are not numbers of one length, or there is a roll but no `euler`.
    """
    if roll is not None and not convention.euler:
        raise InputError("Name the order of the three angles, as in euler='YXZ' for Unity's.")
    return columns(time=time, yaw=yaw, pitch=pitch, **({} if roll is None else {"roll": roll}))


def of_rows(time: Numbers, values: Numbers, width: int) -> Columns:
    """Stack times and a row of `width` numbers for each.

    Raises:
        InputError: If a row has another width, or there is not one for each time.
    """
    rows = np.atleast_2d(_numbers("the rows", values))
    rows = rows if rows.size else rows.reshape(0, width)
    if rows.shape[1:] != (width,):
        raise InputError(f"Each sample needs a row of {width} numbers, not the shape {rows.shape}.")
    return np.concatenate([columns(time=time, directions=rows[:, 0])[:1], rows.T])


def check_times(time: Float[np.ndarray, " samples"]) -> None:
    """Raise an `InputError` if a time in seconds is not finite, or is beyond 24 hours."""
    if (reach := abs(time).max(initial=0)) <= MAX_SECONDS:
        return
    if not (finite := np.isfinite(time)).all():
        raise InputError(f"Sample {finite.argmin()} of time is not a finite number.")
    raise InputError(
        f"A time of {reach:g} is past the limit of {MAX_SECONDS} s. "
        "Times are seconds since the video began, unless `time_unit` or `fps` is given."
    )


def _numbers(name: str, values: Numbers) -> np.ndarray:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}.") from None
    return array if array.ndim else array[None]

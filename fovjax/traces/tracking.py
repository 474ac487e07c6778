"""Recognises the rows that a logger writes while it has lost track of the head.

Some values, such as NaN and -999, are no direction at all. Others, such as zeros and the identity
quaternion, are placeholders that a viewer may also really look at. Those are lost only if the head
would have had to leap there and back.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from fovjax.data.viewing import longest_step
from fovjax.traces.passes import Angle, Times

Values = Float[np.ndarray, "rows numbers"]

_CODES = (999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 32767, 32768, 65535)
_HUGE = 999_999  # From here on every value is a code, like the largest float32.
_FULL_TURN = 360.5

# A move is a leap if it is well beyond the pace of the rows beside it, plus so many degrees:
_NOISE = 4.0  # for a tracker, whose values never stand exactly still;
_FLICK, _FLICK_SPEED, _FLICK_MOST = 8.0, 150.0, 50.0  # for a mouse, at so many degrees a second.
_RESTING_SHARE = 0.2  # A log in which a larger share of the rows repeat exactly may be a mouse's.
_STARTUP = 2.0  # Seconds within which a tracker finds the head. A mouse may rest for longer.


def judge(form: str, values: Values, unit: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Judge each row of a log by its values alone.

    Args:
        form: The key in `FORMS` that says what the numbers are.
        values: The numbers as they were logged.
        unit: The unit of the numbers, if they are angles.

    Returns:
        Which rows are no direction at all, and which may be placeholders.
    """
    values = np.asfortranarray(values)  # NumPy is slow to reduce along short rows.
    size = np.abs(values)
    zeros, minus_ones = (size == 0).all(axis=1), (values == -1).all(axis=1)
    invalid = ~(size < _HUGE).all(axis=1) | _has_code(size)
    if form in ("vector", "quaternion"):
        along_an_axis = (size > 0).sum(axis=1) == 1
        return invalid | zeros | minus_ones, along_an_axis | (values == values[:, :1]).all(axis=1)
    if unit == "fractions":
        return invalid | minus_ones | (values[:, 1] == -1), zeros | (values == 0.5).all(axis=1)
    wild = size > _FULL_TURN  # A longitude may count on past a full turn, but no latitude does.
    code = (values == values[:, :1]).all(axis=1) & (size[:, 0] > 90)
    return invalid | wild[:, 1], zeros | minus_ones | code | (wild[:, 0] & (size[:, 0] % 1 == 0))


def _has_code(size: Values) -> Bool[np.ndarray, " rows"]:
    found = np.asarray((size >= min(_CODES)).any(axis=1))
    found[found] = np.isin(size[found].clip(max=_HUGE).round(2), _CODES).any(axis=1)
    return found


def lost(
    time: Times,
    angle: Angle,
    rows: Int[np.ndarray, " rows"],
    doubtful: Bool[np.ndarray, " rows"],
    follows: Bool[np.ndarray, " steps"],
) -> Bool[np.ndarray, " rows"]:
    """Return which of the rows that may be placeholders are placeholders.

    A series of them is lost if the head leaps on each side where there is a row to compare with.
    So a mouse that rests at 0,0 and is then moved is kept, and so is a quick turn through 0,0.

    Args:
        time: The sorted times of the rows, in seconds.
        angle: Gives the angle between the directions of two rows of the log.
        rows: The index of each of the rows in the log.
        doubtful: Which rows may be placeholders.
        follows: Whether each row but the first is from the same pass as the row before it.
    """
    edges = np.flatnonzero(np.diff(doubtful, prepend=False, append=False))
    first, last, sure = edges[::2], edges[1::2] - 1, np.flatnonzero(~doubtful)
    if len(sure) < 2:
        return np.zeros(len(rows), bool)
    moves = angle(rows[sure[:-1]], rows[sure[1:]])
    at_rest = np.mean(moves == 0) > _RESTING_SHARE
    # A step that spans placeholders says nothing about the pace, unless every step does.
    beside = np.diff(sure) == 1
    moves = np.pad(
        np.where(beside, moves, np.nan) if beside.any() else moves, 3, constant_values=np.nan
    )
    steps = np.pad(np.diff(time), 1)
    linked = np.pad(follows & (np.diff(time) <= longest_step(time)), 1)

    leaps, sides = [], []
    for edge, direction in ((first, -1), (last, 1)):
        step, neighbour = edge + (direction > 0), np.clip(edge + direction, 0, len(rows) - 1)
        outward = sure.searchsorted(neighbour) + 3 - (direction < 0)
        pace = np.fmax(moves[outward], moves[outward + direction])
        pace = np.where(np.isnan(pace), np.nanmedian(moves), pace)
        flick = np.minimum(_FLICK + _FLICK_SPEED * steps[step], _FLICK_MOST)
        # A tracker that reports the very same values twice has stopped tracking.
        frozen = ~at_rest & (last > first) & (angle(rows[first], rows[last]) == 0)
        leap = angle(rows[edge], rows[neighbour]) > np.where(frozen, _NOISE, flick) + 3 * pace
        leaps.append(leap | ~linked[step])
        sides.append(linked[step])
    waiting = at_rest & (first == 0) & (time[last] - time[first] > _STARTUP)
    series = np.all(leaps, axis=0) & np.any(sides, axis=0) & ~waiting
    found = np.zeros(len(rows), bool)
    found[doubtful] = np.repeat(series, last - first + 1)
    return found

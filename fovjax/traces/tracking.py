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
_FULL_TURN = 360.5  # Degrees, with room for rounding.

_PACES = 3  # A move is a leap if it exceeds so many times the moves beside it, plus some degrees:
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
    size, first = np.abs(values), values[:, 0]
    alike = (values == values[:, :1]).all(axis=1)
    is_angle = form not in ("vector", "quaternion") and unit != "fractions"
    if is_angle and size.max(initial=0) <= _FULL_TURN and not alike.any():  # As a live log is.
        return alike, alike
    filler = alike & ((first == 0) | (first == -1))
    invalid = _has_code(size)
    if form in ("vector", "quaternion"):
        along_an_axis = (size > 0).sum(axis=1) == 1
        return invalid | filler, along_an_axis | alike
    if unit == "fractions":
        return invalid | (values[:, 1] == -1), alike & ((first == 0) | (first == 0.5))
    # A longitude may count on past a full turn, but no latitude does.
    whole_and_wild = (size[:, 0] > _FULL_TURN) & (first == np.floor(first))
    doubtful = filler | (alike & (size[:, 0] > 90)) | whole_and_wild
    return invalid | (size[:, 1] > _FULL_TURN), doubtful


def _has_code(size: Values) -> Bool[np.ndarray, " rows"]:
    """Return which rows have NaN, a huge value or one of `_CODES`, given their absolute values."""
    found = np.asarray(~(size < min(_CODES)).all(axis=1))
    if found.any():
        large = np.fmin(size[found], _HUGE)  # This takes NaN to be huge.
        found[found] = np.isin(large.round(2), (*_CODES, _HUGE)).any(axis=1)
    return found


def lost(
    time: Times,
    angle: Angle,
    rows: Int[np.ndarray, " rows"],
    doubtful: Bool[np.ndarray, " rows"],
    follows: Bool[np.ndarray, " steps"],
) -> Bool[np.ndarray, " rows"]:
    """Return which of the rows that may be placeholders are placeholders.

    A series of them is lost if the head leaps on each side where playback goes on. So a mouse that
    rests at 0,0 and is then moved is kept, and so is a quick turn through 0,0. If playback goes on
    at neither side, as between two seeks, a leap across one seek is enough.

    Args:
        time: The times of the rows in seconds, sorted within each pass.
        angle: Gives the angle between the directions of two rows of the log.
        rows: The index of each of the rows in the log.
        doubtful: Which rows may be placeholders.
        follows: Whether each row but the first is from the same pass as the row before it.
    """
    sure = rows[~doubtful]
    if len(sure) < 2:
        return np.zeros(len(rows), bool)
    moves, longest = angle(sure[:-1], sure[1:]), longest_step(time)
    at_rest, usual = np.mean(moves == 0) > _RESTING_SHARE, np.median(moves)

    def step(start: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the degrees and seconds from some rows to the next, and whether playback goes on.

        The degrees are NaN past either end of the log.
        """
        at = start.clip(0, len(rows) - 2)
        degrees = np.where(at == start, angle(rows[at], rows[at + 1]), np.nan)
        seconds = np.abs(time[at + 1] - time[at])
        return degrees, seconds, (at == start) & follows[at] & (seconds <= longest)

    def pace(start: np.ndarray) -> np.ndarray:
        """Return the degrees of some steps, or NaN for those that say nothing about the pace."""
        degrees, _, played = step(start)
        either = doubtful.take([start, start + 1], mode="clip").any(axis=0)
        return np.where(played & ~either, degrees, np.nan)

    edges = np.flatnonzero(np.diff(doubtful, prepend=False, append=False))
    first, last = edges[::2], edges[1::2] - 1
    # A tracker that reports the very same values twice has stopped tracking.
    frozen = ~at_rest & (last > first) & (angle(rows[first], rows[last]) == 0)
    leaps, glides = np.zeros((2, len(first)), bool)
    for start, outward in ((first - 1, -1), (last, 1)):
        degrees, seconds, played = step(start)
        beside = np.nan_to_num(np.fmax(pace(start + outward), pace(start + 2 * outward)), nan=usual)
        flick = np.minimum(_FLICK + _FLICK_SPEED * seconds, _FLICK_MOST)
        leap = degrees > np.where(frozen, _NOISE, flick) + _PACES * beside
        leaps |= leap
        glides |= played & ~leap
    waiting = at_rest & (first == 0) & (time[last] - time[first] > _STARTUP)
    series = leaps & ~glides & ~waiting
    found = np.zeros(len(rows), bool)
    found[doubtful] = np.repeat(series, last - first + 1)
    return found

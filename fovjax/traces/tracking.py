"""Recognises the rows that a logger writes while it has lost track of the head.

Some values, such as NaN and -999, are no direction at all. Others, such as zeros and the identity
quaternion, may be either a logger's placeholder or a real direction. They count as lost tracking
only if the head would have had to leap to that direction and back.
"""

from typing import Any

import numpy as np
from jaxtyping import Float, Real

from fovjax.data import columns
from fovjax.data.columns import Mask, at, following, is_row, median, previous
from fovjax.data.resampling import TOLERANCE
from fovjax.data.viewing import longest_step
from fovjax.traces.options import Form
from fovjax.traces.rows import Rows

Values = Float[Any, "rows numbers"]
Doubt = Real[Any, " rows"]  # Each row has one of the grades below.

SURE = 0  # The values are no placeholder.
AT_REST = 1  # They may be a placeholder, or come from a "reset view" button, as 0,0 may.
ODD = 2  # They may be a placeholder, and a head has them only by chance, as with -1,-1.
MISSING = 3  # They are no direction at all.

_CODES = (999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 32767, 32768, 65535)
_HUGE = 999_999  # Any value from here up, such as the largest float32, is an error code.
_FULL_TURN = 360.5  # Degrees, with room for rounding.

_PACES = 3  # A move is a leap if it exceeds this many times the moves beside it, plus an allowance.
_NOISE = 4.0  # The allowance in degrees where a tracker's values have frozen.
# Elsewhere the allowance is `_FLICK + _FLICK_SPEED * seconds` degrees, up to `_FLICK_MOST`.
_FLICK, _FLICK_SPEED, _FLICK_MOST = 8.0, 150.0, 50.0
_RESTING_SHARE = 0.2  # A log in which a larger share of the rows repeat exactly may be a mouse's.
_RECOVERY = 2.0  # Seconds within which a tracker finds the head. A viewer may rest for longer.


def judge(form: Form, values: Values, unit: str | None) -> Doubt:
    """Grade each row by how strongly its own values suggest that tracking was lost.

    Args:
        form: The representation of the directions, such as "angles" or "quaternion".
        values: The numbers as they were logged.
        unit: The unit of the numbers, if they are angles.

    Returns:
        `SURE`, `AT_REST`, `ODD` or `MISSING` for each row.
    """
    xp = values.__array_namespace__()
    values = np.asfortranarray(values) if xp is np else values  # It is slow along short rows.
    size, first = abs(values), values[:, 0]
    alike = (values == values[:, :1]).all(axis=1)
    is_angle = form not in ("vector", "quaternion") and unit != "fractions"
    if is_angle and columns.certainly((size.max(initial=0) <= _FULL_TURN) & ~alike.any()):
        return np.full(len(values), SURE)  # This is how a live log usually is.
    zeros, minus_ones, invalid = alike & (first == 0), alike & (first == -1), _has_code(size)
    if form in ("vector", "quaternion"):
        invalid, at_rest, odd = invalid | zeros | minus_ones, (size > 0).sum(axis=1) == 1, alike
    elif unit == "fractions":
        invalid, at_rest, odd = invalid | (values[:, 1] == -1), alike & (first == 0.5), zeros
    else:
        # A longitude may count on past a full turn, but no latitude does.
        whole_and_wild = (size[:, 0] > _FULL_TURN) & (first == xp.floor(first))
        odd = minus_ones | (alike & (size[:, 0] > 90)) | whole_and_wild
        invalid, at_rest = invalid | (size[:, 1] > _FULL_TURN), zeros
    return xp.where(invalid, MISSING, AT_REST * at_rest + ODD * odd)


def _has_code(size: Values) -> Mask:
    """Return which rows have NaN, a huge value or one of `_CODES`, given their absolute values."""
    xp, found = size.__array_namespace__(), ~(size < _HUGE)
    if columns.possibly((size >= min(_CODES)).any()):
        hundredths = xp.round(100 * xp.where(found, 0, size))
        for code in _CODES:
            found |= hundredths == round(100 * code)
    return found.any(axis=1)


def placeholders(rows: Rows, doubt: Doubt, pass_goes_on: Mask) -> Mask:
    """Decide from the head's movement which rows with doubtful values stand for lost tracking.

    A series of doubtful rows is lost if the head leaps at each end that adjoins normal playback.
    So a mouse that rests at 0,0 and is then moved is kept, and so is a quick turn through 0,0. If
    neither end adjoins playback, as between two seeks, a leap at one end is enough. A final series
    of `AT_REST` rows that lasts over 2 s is kept, because the viewer may have reset the view.

    Args:
        rows: Rows that have a direction, sorted by time within each pass.
        doubt: The grade that `judge` gave each row.
        pass_goes_on: Whether the row after each row is from the same pass.

    Returns:
        Whether each row is a placeholder.
    """
    xp, time = rows.time.__array_namespace__(), rows.time
    doubtful, sure = is_row(time) & (doubt > SURE), is_row(time) & (doubt == SURE)
    between_sure = rows.take(columns.indices(sure)).moves()
    is_mouse = (between_sure == 0).sum() > _RESTING_SHARE * (sure.sum() - 1)
    usual = median(between_sure, is_row(between_sure), 0)

    # These describe the step from each row to the next.
    degrees, seconds = rows.moves(), abs(columns.steps_from(time))
    played = pass_goes_on & (seconds <= longest_step(time))
    telling = played & sure & following(sure, False)  # These steps show the head's pace.

    begins = doubtful & ~previous(doubtful, False)
    first, last = columns.indices(begins), columns.indices(doubtful & ~following(doubtful, False))
    # A tracker that reports the very same values twice has stopped tracking.
    repeats = (last > first) & (rows.degrees(first, last) == 0)
    frozen = repeats & ~is_mouse
    leaps = glides = xp.zeros(first.size, bool)
    for step, outward in ((first - 1, -1), (last, 1)):
        beside = xp.full(first.size, -1.0)
        for other in (step + outward, step + 2 * outward):
            is_pace = (other >= 0) & at(telling, other)
            beside = xp.maximum(beside, xp.where(is_pace, at(degrees, other), -1))
        flick = xp.minimum(_FLICK + _FLICK_SPEED * at(seconds, step), _FLICK_MOST)
        reach = xp.where(frozen, _NOISE, flick) + _PACES * xp.where(beside < 0, usual, beside)
        leap = (step >= 0) & (at(degrees, step) > reach)
        leaps, glides = leaps | leap, glides | ((step >= 0) & at(played, step) & ~leap)

    span = at(time, last) - at(time, first)
    waits = is_mouse & (first == 0) & (span > _RECOVERY)
    # Video time stands still in a pause, but the rows keep coming at their rate.
    mean_step = xp.where(telling, seconds, 0).sum() / xp.maximum(telling.sum(), 1)
    lasted = xp.maximum(span, (last - first) * mean_step)
    ends_log = last == is_row(time).sum() - 1
    was_reset = ends_log & (at(doubt, last) == AT_REST) & (lasted > _RECOVERY + TOLERANCE)
    # With no movement to compare them with, only odd values that repeat are lost.
    is_odd = repeats & (at(doubt, last) == ODD)
    series = xp.where(sure.sum() >= 2, leaps & ~glides & ~waits & ~was_reset, is_odd)
    return doubtful & at(series, begins.cumsum(dtype=np.int32) - 1)

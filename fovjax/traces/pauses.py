"""Finds where video time stood still while a log went on, as in a pause or a stall.

A tick is a time that the player's clock showed, with the rows that were logged at it. If the clock
merely ticks slower than the head is sampled, every tick has about as many rows. A pause is a tick
with many more than that.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from fovjax.data import columns
from fovjax.data.columns import Mask, Scalar, Times, at, following, is_row, median, previous
from fovjax.data.viewing import longest_step
from fovjax.traces.passes import JITTER
from fovjax.traces.rows import Rows

TURNED = 30.0  # The mean of two directions that are more degrees apart is like neither of them.
CREEP = 0.002  # Seconds by which a stopped clock may still change between two rows.
_CREEP_SHARE = 0.1  # Nor does it change by more than this share of the usual step.
_NEAR = 5  # The ticks on each side that show how many rows a tick usually has.
_COPIES = 4  # Up to this many identical rows may be duplicates, and not a pause.
_SHORTEST_PAUSE = 0.099  # In seconds. The rows of a shorter stall are averaged.
_SLOW_TICK = 0.11  # In seconds. The rows of a clock of 10 Hz or more are averaged.
_HALF_EMPTY = 0.75  # A tick with at most this share of the usual rows is nearer to half than whole.


class Ticks(NamedTuple):
    """Groups the rows of a log by the tick of the clock at which they were taken.

    Attributes:
        of_row: The index of each row's tick.
        first: The position of each tick's first row.
        paused: Whether playback was paused at each tick.
    """

    of_row: Int[Any, " rows"]
    first: Int[Any, " ticks"]
    paused: Bool[Any, " ticks"]


def ticks_slowly(time: Times, is_cut: Scalar) -> Scalar:
    """Return whether the clock updates too seldom for rows with the same time to be averaged.

    With a browser's `timeupdate`, only the first such row was really taken at that time, so their
    mean would lie ahead of it. Times that were rounded to the nearest tick may be averaged, and
    give False. They are recognised because time 0 has about half as many rows as the others.

    Args:
        time: The sorted times of a log's rows, in seconds.
        is_cut: Whether rows of the first time have been forgotten, or dropped as a pause.
    """
    _, count, lasts = _grouped(time, time > previous(time, -np.inf))
    rates, ended = count / lasts, is_row(lasts)
    is_slow = median(count, ended, 0) >= 2
    if not columns.possibly(is_slow):
        return is_slow
    is_rounded = (time[0] == 0) & ~is_cut & (rates[0] <= _HALF_EMPTY * median(rates, ended, 0))
    return is_slow & (median(lasts, ended, 0) > _SLOW_TICK) & ~is_rounded


def find(rows: Rows, counts_short_stalls: bool) -> Ticks:
    """Find the ticks of a log's clock, and those at which playback was paused.

    A pause is a tick that has over twice as many rows as the ticks around it.

    Args:
        rows: One or more rows, sorted by time.
        counts_short_stalls: Whether a stall under 0.25 s may be a pause. It is one if it lasts
            0.1 s, or if the head turns far during it.

    Returns:
        The rows of each tick, and which ticks are pauses.
    """
    time = rows.time
    xp, steps, longest = time.__array_namespace__(), columns.steps_to(time), longest_step(time)
    if not columns.possibly((steps <= CREEP).any()):
        each = columns.numbered(time)
        return Ticks(each, each, np.zeros(len(time), bool))
    begins = is_row(time) & ~(steps <= _creep_of_log(steps, longest))
    first, count, lasts = _grouped(time, begins)
    ticks = Ticks(begins.cumsum(dtype=np.int32) - 1, first, xp.zeros(first.size, bool))
    ticked = lasts <= longest  # The last tick, and one before a gap, have no known length.
    usual = median(count, ticked, 1, lower=True)
    if not columns.possibly((count >= 2 * usual).any()):
        return ticks

    # Each tick is compared with those before it and those after it, as a log's rate may change.
    crowded = columns.indices(count >= 2 * usual)
    near = crowded[:, None] + np.r_[-_NEAR:0, 1 : _NEAR + 1][None]
    known = (near >= 0) & at(ticked, near)
    counts = xp.where(known, at(count, near), usual)
    typical = xp.maximum(xp.maximum(_middle(counts[:, :_NEAR]), _middle(counts[:, _NEAR:])), usual)
    interval = median(lasts, ticked, _SHORTEST_PAUSE) / usual
    interval = xp.minimum(interval, _middle(xp.where(known, at(lasts, near) / counts, interval)))
    # A clock that misses some ticks and then catches up has not been paused.
    expected = xp.maximum(xp.round(at(xp.where(ticked, lasts, 0), crowded) / interval), typical)
    start, count = at(first, crowded), at(count, crowded)
    stood = (count - expected) * interval >= (_SHORTEST_PAUSE if counts_short_stalls else JITTER)
    moved = rows.degrees(start, start + count - 1)
    copies = (moved == 0) & (count <= _COPIES * expected) & is_row(at(lasts, crowded))
    turned = counts_short_stalls & (moved > TURNED) & (count >= 2 * expected)
    paused = (stood & (count > 2 * expected) & ~copies) | turned
    return ticks._replace(paused=columns.totals(crowded, paused, first.size) > 0)


def creep(step: Scalar, span: Scalar) -> Scalar:
    """Return the largest time step that still counts as a stopped clock: at most 2 ms.

    Args:
        step: The seconds between two rows while the video plays.
        span: The seconds from the log's first row to its last.
    """
    xp = step.__array_namespace__()
    return xp.where(span > CREEP, xp.minimum(CREEP, _CREEP_SHARE * step), CREEP)


def _creep_of_log(steps: Times, longest: Scalar) -> Scalar:
    """Return `creep` for a log with these time steps. Steps over `longest` are gaps."""
    xp = steps.__array_namespace__()
    if not columns.possibly(((steps > 0) & (steps <= CREEP)).any()):
        return CREEP
    # The median is weighted by duration, so that the many tiny steps of a pause do not decide it.
    played = xp.sort(xp.where(steps <= longest, steps, 0))
    middle = columns.smallest(played, played.cumsum() >= played.sum() / 2)
    return creep(middle, xp.nansum(steps))


def _grouped(time: Times, begins: Mask) -> tuple[Any, Any, Any]:
    """Return each tick's first row, its count of rows and its seconds, given where ticks begin."""
    xp, first, size = time.__array_namespace__(), columns.indices(begins), is_row(time).sum()
    count = xp.minimum(following(first, size), size) - xp.minimum(first, size)
    return first, count, columns.steps_from(at(time, first))


def _middle(values: Any) -> Any:
    """Return the median of each row of a narrow matrix."""
    ordered, width = values.__array_namespace__().sort(values, axis=1), values.shape[1]
    return (ordered[:, (width - 1) // 2] + ordered[:, width // 2]) / 2

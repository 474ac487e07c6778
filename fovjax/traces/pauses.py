"""Finds where video time stood still while a log went on, as in a pause or a stall.

Rows also share a time when the player's clock merely ticks slower than the head is sampled. Then
every tick has about as many rows. A pause has many more than that.
"""

import numpy as np
from jaxtyping import Bool, Int

from fovjax.data.viewing import longest_step
from fovjax.traces.passes import JITTER, Angle, Times

TURNED = 30.0  # The mean of two directions that are more degrees apart is like neither of them.
CREEP = 0.002  # Seconds by which a stopped clock may still change between two rows.
_NEAR = 5  # The ticks on each side that show how many rows a tick usually has.
COPIES = 4  # A row may have been saved so many times, without any pause.
SHORTEST_PAUSE = 0.099  # The rows of a shorter stall, in seconds, are as well averaged.
_SLOW_TICK = 0.11  # In seconds. The rows of a clock of 10 Hz or more are averaged.
_HALF_EMPTY = 0.75  # A tick with at most this share of the usual rows is nearer to half than whole.


def ticks_slowly(time: Times, is_cut: bool) -> bool:
    """Return whether a clock ticks so seldom that only the first row of a tick is at its time.

    A browser's `timeupdate` does, and the mean of a tick's rows would lie well ahead. But the mean
    is right for times that were rounded to the nearest, which shows in a half-empty tick at 0.

    Args:
        time: The sorted times of a log's rows, in seconds.
        is_cut: Whether rows of the first tick have been forgotten, or dropped as a pause.
    """
    first = np.flatnonzero(np.diff(time, prepend=-np.inf))
    count, lasts = np.diff(first), np.diff(time[first])
    if not len(count) or np.median(count) < 2 or np.median(lasts) <= _SLOW_TICK:
        return False
    rates = count / lasts
    return bool(is_cut or time[0] != 0 or rates[0] > _HALF_EMPTY * np.median(rates))


def find(
    time: Times, angle: Angle, rows: Int[np.ndarray, " rows"], brief: bool
) -> tuple[Int[np.ndarray, " ticks"], Bool[np.ndarray, " ticks"]]:
    """Group some rows of a log by the tick of the clock at which they were taken.

    Args:
        time: The sorted times of one or more rows, in seconds.
        angle: Gives the angle between the directions of two rows of the log.
        rows: The index of each of the rows in the log.
        brief: Whether a stall counts that is no longer than a clock's jitter.

    Returns:
        The position of each tick's first row, and whether playback was paused at that tick.
    """
    longest, steps = longest_step(time), np.diff(time)
    ticks = steps > CREEP
    if ticks.all():
        return np.arange(len(time), dtype=np.int32), np.zeros(len(time), bool)
    if steps[~ticks].any() and time[-1] - time[0] > CREEP:
        # Weighted by the time that it takes up, the median step is not that of a creeping clock.
        played = np.sort(steps[steps <= longest])
        ticks = steps > min(CREEP, played[np.cumsum(played).searchsorted(played.sum() / 2)] / 10)
    first = np.append(0, np.flatnonzero(ticks) + 1)
    count, lasts = np.diff(first, append=len(time)), np.diff(time[first], append=np.inf)
    ticked = lasts <= longest  # The last tick, and one before a gap, have no known length.

    # Each tick is compared with those before it and those after it, as a log's rate may change.
    usual = np.quantile(count[ticked], 0.5, method="lower") if ticked.any() else 1
    paused, crowded = np.zeros(len(first), bool), np.flatnonzero(count >= 2 * usual)
    if not len(crowded):
        return first, paused
    near = crowded[:, None, None] + np.array([-1, 1])[:, None] * np.arange(1, _NEAR + 1)
    near, known = near.clip(0, len(first) - 1), (near >= 0) & (near < len(first))
    known &= ticked[near]
    typical = np.median(np.where(known, count[near], usual), axis=-1).max(axis=-1, initial=usual)
    interval = np.median(lasts[ticked]) / usual if ticked.any() else SHORTEST_PAUSE
    nearby = np.where(known, lasts[near] / count[near], interval).reshape(-1, 2 * _NEAR)
    interval = np.minimum(interval, np.median(nearby, axis=-1))
    # A clock that misses some ticks and then catches up has not been paused.
    expected = np.maximum(np.round(np.where(ticked, lasts, 0)[crowded] / interval), typical)
    begins, count = first[crowded], count[crowded]
    stood = (count - expected) * interval >= (SHORTEST_PAUSE if brief else JITTER)
    moved = angle(rows[begins], rows[begins + count - 1])
    copies = (moved == 0) & (count <= COPIES * expected) & (crowded < len(first) - 1)
    turned = brief & (moved > TURNED) & (count >= 2 * expected)
    paused[crowded] = (stood & (count > 2 * expected) & ~copies) | turned
    return first, paused

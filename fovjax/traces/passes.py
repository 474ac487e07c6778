"""Finds the passes in a log whose video time steps back.

A pass is the playback between two seeks back. Time also steps back when rows are merely saved out
of order. Such rows fit together: sorted by time, they fill each other's gaps and give one smooth
movement. Rows that do not fit begin a new pass.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fovjax.data.viewing import longest_step, usual_step

Times = Float[np.ndarray, " rows"]
Angle = Callable[[np.ndarray, np.ndarray], np.ndarray]  # The degrees between rows, by their index.

JITTER = 0.25  # Seconds that a player's clock may step back by itself, without a seek.
_OPENING = 1.0  # A step back to within so many seconds of 0 is a reset to the start of the video.
_LEAD_IN = 5.0  # Seconds that a clock may run from 0 before playback really begins.
_SHUFFLED = 0.1  # If time turns back at a larger share of the rows, their order means nothing.
_BACKWARD = 0.8  # If a larger share of the steps go back, the newest row was saved first.
_APART, _DRIFT = 3.0, 90.0  # The degrees, and degrees a second, by which rows that fit may differ.
_MISFITS, _MISFIT_SHARE = 5, 0.3  # So many rows that differ by more, or this share, do not fit.
_FEW_ROWS = 32  # A shorter log may be shuffled and not show it, so its step is taken once sorted.
_FEWEST_ROWS = 8  # In a shorter log, even that step says too little.
_WHOLE = 0.8  # A pass is whole if it covers this share of what the longest pass does.


class Passes(NamedTuple):
    """Says to which pass each row of a log belongs.

    Attributes:
        number: Each row's pass, counted from 0. It never decreases from one row to the next.
        stale: The rows that a clock left behind when it was reset. They were never played.
        shuffled: Whether the order of the rows is arbitrary. They are then all one pass.
    """

    number: Int[np.ndarray, " rows"]
    stale: Bool[np.ndarray, " rows"]
    shuffled: bool = False


def oldest_first(time: Times) -> Int[np.ndarray, " rows"]:
    """Return the indices of a log's rows, reversed if the newest row was saved first."""
    steps, rows = np.diff(time), np.arange(len(time))
    return rows[::-1] if (steps < 0).sum() > _BACKWARD * np.count_nonzero(steps) else rows


def find(time: Times, angle: Angle, rows: Int[np.ndarray, " rows"]) -> Passes:
    """Divide some rows of a log into passes.

    Args:
        time: The video time of each of the rows, in seconds.
        angle: Gives the angle between the directions of two rows of the log.
        rows: The index of each of the rows in the log, oldest first.
    """
    steps = np.diff(time, prepend=time[:1])
    back = (steps < -JITTER) | ((steps < 0) & (time <= JITTER))
    one = Passes(np.zeros(len(time), int), np.zeros(len(time), bool))
    if not back.any():
        return one
    if np.count_nonzero(back[1:] & ~back[:-1]) > max(_SHUFFLED * len(time), 2):
        return one._replace(shuffled=True)

    # A run is a series of rows in which time neither steps back nor leaves a gap.
    begins = back | (steps > longest_step(time))
    run, first = np.cumsum(begins), np.append(0, np.flatnonzero(begins))
    low, high = np.minimum.reduceat(time, first), np.maximum.reduceat(time, first)
    misfit, twice = _fit(time, lambda a, b: angle(rows[a], rows[b]), run)
    usual = usual_step(time)
    throughout = (low <= time.min() + 2 * usual) & (high >= time.max() - 2 * usual)
    # A run that fits from end to end is the other half of the rows, and not a second pass.
    seek = (twice & (misfit | ~throughout)) | (misfit & back[first])
    return Passes(np.cumsum(seek)[run], _stale(low, high, seek & back[first], back[first])[run])


def viewings(time: Times, angle: Angle) -> list[Int[np.ndarray, " _"]]:
    """Split a log wherever the whole video is watched again, and return each part's rows.

    A pass that covers much less than the longest stays with the whole pass that follows it, or
    with the last one. The list is empty if the video is never started again.
    """
    if (time[1:] >= time[:-1]).all():
        return []
    rows = oldest_first(time)
    time = time[rows]
    number = find(time, angle, rows).number
    restarts = np.flatnonzero(np.diff(number)) + 1
    ends = np.append(restarts[time[restarts] <= time.min() + 2 * _OPENING], len(time))
    if len(ends) == 1:
        return []
    seconds = np.array([len(np.unique(np.floor(part))) for part in np.split(time, ends[:-1])])
    return np.split(rows, ends[seconds >= max(_WHOLE * seconds.max(), 2)][:-1])


def _fit(time: Times, angle: Angle, run: Int[np.ndarray, " rows"]) -> tuple[np.ndarray, np.ndarray]:
    """Compare the runs at the joints where they meet, once all rows are sorted by time.

    Returns:
        For each run, whether it fails to fit the runs that it meets, and whether it covers a
            stretch of video that an earlier run has covered already.
    """
    order = np.argsort(time, kind="stable")
    joint = run[order[:-1]] != run[order[1:]]
    a, b = order[:-1][joint], order[1:][joint]
    gap, apart = time[b] - time[a], angle(a, b)

    pace = np.zeros(len(a))  # The largest angle between two neighbouring rows near each joint.
    for row in (np.clip(x + k, 0, len(run) - 2) for x in (a, b) for k in (-2, -1, 0, 1)):
        pace = np.maximum(pace, angle(row, row + 1) * (run[row] == run[row + 1]))
    rough = (apart > _APART + _DRIFT * gap + 2 * pace) | (gap > longest_step(time))
    copied = (gap == 0) & (apart == 0) & (pace > 0)  # No moving head repeats itself exactly.
    # Rows of a second pass, however they fall, lie within half a step of the first's.
    steps = np.abs(np.diff(time[order] if len(time) < _FEW_ROWS else time))
    step = np.quantile(steps[steps > 0], 0.5, method="lower")
    crowded = (gap <= 0.55 * step) & ~copied & (len(time) >= _FEWEST_ROWS)

    def per_run(runs: np.ndarray, flags: np.ndarray) -> np.ndarray:
        return np.bincount(runs, flags, run[-1] + 1)

    both, later, every = np.append(run[a], run[b]), np.maximum(run[a], run[b]), np.ones(len(a))
    most = np.minimum(_MISFIT_SHARE * per_run(both, np.tile(every, 2)), _MISFITS - 1)
    # The rows of a second pass alternate with the first's, so about every other joint is crowded.
    return per_run(both, np.tile(rough, 2)) > most, per_run(later, crowded) > per_run(
        later, every
    ) / 4


def _stale(low: np.ndarray, high: np.ndarray, seek: np.ndarray, back: np.ndarray) -> np.ndarray:
    """Return which runs were never played.

    Args:
        low: Each run's earliest time.
        high: Each run's latest time.
        seek: Whether a run begins with a seek back.
        back: Whether it begins with any step back.
    """
    played = high - low
    undone = np.append(seek[1:] & (low[1:] <= low[:-1] + JITTER), False)
    blip = seek & np.append(~back[1:], False) & (played == 0)  # Time fell for a moment, as to 0.
    stale = (undone & (played <= JITTER)) | blip
    # Before playback, the clock may run on from the previous video, or from 0 while this one loads.
    reset = undone[0] and low[1] <= _OPENING and played[0] < played[1:].sum() / 2
    stale[0] |= reset and (played[0] < _LEAD_IN or low[0] > _OPENING)
    return stale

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
_LEAST_JITTER = 0.005  # The same for a log that is so short that no step could be that long.
_OPENING = 1.0  # A step back to within so many seconds of 0 is a reset to the start of the video.
_RESET_STEPS = 1.5  # A reset takes time back by more than so many of its usual steps.
_LEAD_IN = 5.0  # Seconds that a clock may run from 0 before playback really begins.
_SHUFFLED = 0.1  # If time turns back at a larger share of the rows, their order means nothing.
_BACKWARD = 0.8  # If a larger share of the steps go back, the newest row was saved first.
_APART, _DRIFT = 3.0, 90.0  # The degrees, and degrees a second, by which rows that fit may differ.
_MISFITS, _MISFIT_SHARE = 5, 0.3  # So many rows that differ by more, or this share, do not fit.
_FEW_ROWS = 32  # A shorter log may be shuffled and not show it, so its step is taken once sorted.
_FEWEST_ROWS = 8  # In a shorter log, even that step says too little.
_CROWDED, _COINCIDENT = 0.55, 0.1  # Rows that are at most so many steps apart.
_JOINT_SHARE = 0.25  # What holds at a larger share of a run's joints is no accident.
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


def newest_first(time: Times) -> bool:
    """Return whether a log was saved in reverse."""
    back, on = np.count_nonzero(time[1:] < time[:-1]), np.count_nonzero(time[1:] > time[:-1])
    return bool(back > _BACKWARD * (back + on))


def find(
    time: Times, angle: Angle, rows: Int[np.ndarray, " rows"], is_tail: bool = False
) -> Passes:
    """Divide some rows of a log into passes.

    Args:
        time: The video time of each of the rows, in seconds.
        angle: Gives the angle between the directions of two rows of the log.
        rows: The index of each of the rows in the log, oldest first.
        is_tail: Whether the log's earlier rows have been forgotten.
    """
    usual, longest = usual_step(time), longest_step(time)
    back, begins = _steps_back_and_gaps(time, usual, longest)
    if (shuffled := is_shuffled(time)) or not back.any():
        return Passes(np.zeros(len(time), np.int32), np.zeros(len(time), bool), shuffled)

    # A run is a series of rows in which time neither steps back nor leaves a gap.
    run, first = np.cumsum(begins, dtype=np.int32), np.append(0, np.flatnonzero(begins))
    low, high = np.minimum.reduceat(time, first), np.maximum.reduceat(time, first)
    fit = _fit(time, lambda a, b: angle(rows[a], rows[b]), run, longest)
    # A run that fills the steps of another from end to end is the other half of the rows.
    throughout = (low <= time.min() + 2 * usual) & (high >= time.max() - 2 * usual)
    half = throughout & (throughout.sum() > 1) & ~fit.coincident
    seek = ~fit.copied & ((fit.twice & (fit.misfit | ~half)) | (fit.misfit & back[first]))
    if is_tail:  # A step back to before all that is remembered meets those rows again.
        seek[1:] |= back[first[1:]] & (low[1:] < np.minimum.accumulate(low)[:-1])
    stale = _stale(low, high, seek & back[first], back[first])
    return Passes(np.cumsum(seek, dtype=np.int32)[run], stale[run])


def is_shuffled(time: Times) -> bool:
    """Return whether time turns back so often, and so far, that the rows' order means nothing."""
    far = np.clip(_SHUFFLED * np.ptp(time), _LEAST_JITTER, JITTER)
    back = np.diff(time, prepend=time[:1]) < -far
    return bool(np.count_nonzero(back[1:] & ~back[:-1]) > max(_SHUFFLED * len(time), 2))


def _steps_back_and_gaps(time: Times, usual: float, longest: float) -> tuple[np.ndarray, ...]:
    """Return the rows at which time steps back by more than jitter, and those that begin a run."""
    steps = np.diff(time, prepend=time[:1])
    # A clock that is reset soon after it began has not far to fall, but it falls to the start.
    reset = (steps < -_RESET_STEPS * usual) & (time <= min(JITTER, max(time.min(), 0) + usual / 2))
    back = (steps < -JITTER) | reset
    return back, back | (steps > longest)


def viewings(time: Times, angle: Angle) -> list[Int[np.ndarray, " _"]]:
    """Split a log wherever the whole video is watched again, and return each part's rows.

    A pass that covers much less than the longest stays with the whole pass that follows it, or
    with the last one. The list is empty if the video is never started again.
    """
    if (time[1:] >= time[:-1]).all():
        return []
    order = slice(None, None, -1 if newest_first(time) else 1)
    rows, time = np.arange(len(time), dtype=np.int32)[order], time[order]
    number = find(time, angle, rows).number
    restarts = np.flatnonzero(number[1:] != number[:-1]) + 1
    ends = np.append(restarts[time[restarts] <= time.min() + 2 * _OPENING], len(time))
    if len(ends) == 1:
        return []
    seconds = np.array([len(np.unique(np.floor(part))) for part in np.split(time, ends[:-1])])
    return np.split(rows, ends[seconds >= max(_WHOLE * seconds.max(), 2)][:-1])


class _Fit(NamedTuple):
    """Says of each run how it meets the others, once all rows are sorted by time.

    Attributes:
        misfit: The head would have to jump between it and them.
        twice: It covers a stretch of video that an earlier run has covered already.
        coincident: It has other directions than an earlier run at the very same times.
        copied: It repeats the rows of an earlier run.
    """

    misfit: Bool[np.ndarray, " runs"]
    twice: Bool[np.ndarray, " runs"]
    coincident: Bool[np.ndarray, " runs"]
    copied: Bool[np.ndarray, " runs"]


def _fit(time: Times, angle: Angle, run: Int[np.ndarray, " rows"], longest: float) -> _Fit:
    """Compare the runs at their joints, where a row of one is next in time to a row of another."""
    step = _lower_median_step(np.sort(time) if len(time) < _FEW_ROWS else time)
    order = np.argsort(time, kind="stable").astype(np.int32)
    joint = np.diff(run[order]) != 0
    a, b = order[:-1][joint], order[1:][joint]
    gap, apart = time[b] - time[a], angle(a, b)

    pace = np.zeros(len(a), np.float32)  # The largest move between two rows near each joint.
    for row in (np.clip(x + k, 0, len(run) - 2) for x in (a, b) for k in (-2, -1, 0, 1)):
        pace = np.maximum(pace, angle(row, row + 1) * (run[row] == run[row + 1]))
    rough = (apart > _APART + _DRIFT * gap + 2 * pace) | (gap > longest)
    copied = (gap == 0) & (apart == 0) & (pace > 0)  # No moving head repeats itself exactly.
    # The rows of a second pass, however they fall, lie within half a step of the first's. As the
    # two alternate, that holds at every other joint.
    crowded = (gap <= _CROWDED * step) & ~copied & (len(time) >= _FEWEST_ROWS)
    coincident = crowded & (gap <= _COINCIDENT * step) & (apart > 0)

    def count(runs: np.ndarray) -> np.ndarray:
        return np.bincount(runs, minlength=run[-1] + 1)

    earlier, later = np.minimum(run[a], run[b]), np.maximum(run[a], run[b])
    most = np.minimum(_MISFIT_SHARE * (count(earlier) + count(later)), _MISFITS - 1)
    often = (count(later[x]) > _JOINT_SHARE * count(later) for x in (crowded, coincident, copied))
    return _Fit(count(earlier[rough]) + count(later[rough]) > most, *often)


def _lower_median_step(time: Times) -> float:
    steps = np.abs(np.diff(time))
    return float(np.quantile(steps[steps > 0], 0.5, method="lower", overwrite_input=True))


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

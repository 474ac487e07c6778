"""Finds the passes in a log whose video time steps back.

A pass is the playback between two seeks back. Time also steps back when rows are merely saved out
of order. Such rows fit together: sorted by time, they fill each other's gaps and give one smooth
movement. Rows that do not fit begin a new pass.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from fovjax.data import columns
from fovjax.data.columns import Mask, Scalar, Times, at, following, is_row, previous
from fovjax.data.viewing import longest_step, usual_step

Rows = Int[Any, " rows"]  # The index in the log of each of some of its rows.
Angle = Callable[[Any, Any], Any]  # The degrees between rows, given arrays of their indices.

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

    number: Int[Any, " rows"]
    stale: Mask
    shuffled: Scalar


def moves(angle: Angle, rows: Rows) -> Any:
    """Return the degrees from each of some rows to the next. The last of them has NaN."""
    xp = rows.__array_namespace__()
    return xp.concatenate([angle(rows[:-1], rows[1:]), xp.full(1, np.nan, np.float32)])


def newest_first(time: Times) -> Scalar:
    """Return whether a log was saved in reverse."""
    back, on = (time[1:] < time[:-1]).sum(), (time[1:] > time[:-1]).sum()
    return back > _BACKWARD * (back + on)


def find(time: Times, angle: Angle, rows: Rows, is_tail: bool = False) -> Passes:
    """Divide some rows of a log into passes.

    Args:
        time: The video time of each of the rows, in seconds.
        angle: Gives the angle between the directions of two rows of the log.
        rows: The index of each of the rows in the log, oldest first.
        is_tail: Whether the log's earlier rows have been forgotten.
    """
    xp, steps = time.__array_namespace__(), columns.steps_to(time)
    usual, longest, (earliest, latest) = usual_step(time), longest_step(time), _range(time)
    # A clock that is reset soon after it began has not far to fall, but it falls to the start.
    is_start = time <= xp.minimum(JITTER, xp.maximum(earliest, 0) + usual / 2)
    back = (steps < -JITTER) | ((steps < -_RESET_STEPS * usual) & is_start)
    shuffled = is_shuffled(time)
    may_seek = back.any() & ~shuffled
    if not columns.possibly(may_seek):
        return Passes(np.zeros(len(time), np.int32), np.zeros(len(time), bool), shuffled)

    # A run is a series of rows in which time neither steps back nor leaves a gap.
    begins = back | (steps > longest)
    run = begins.cumsum(dtype=np.int32)
    first = columns.indices(begins | (columns.numbered(time) == 0))
    low, high = -columns.maxima(-time, first, run), columns.maxima(time, first, run)
    fit = _fit(time, angle, rows, run, low.size, longest)
    steps_back, back = back, at(back, first)
    # A run that fills the steps of another from end to end is the other half of the rows.
    throughout = (low <= earliest + 2 * usual) & (high >= latest - 2 * usual)
    half = throughout & (throughout.sum() > 1) & ~fit.coincident
    seek = may_seek & ~fit.copied & ((fit.twice & (fit.misfit | ~half)) | (fit.misfit & back))
    # After a seek, a late packet meets the rows of the earlier pass as well as those of its own.
    if columns.possibly((again := seek & (seek.cumsum() > 1)).any()):
        seek &= ~(again & at(_is_packet(time, angle, rows, steps_back, usual), first))
    if is_tail:  # A step back to before all that is remembered meets those rows again.
        seek |= back & (low < previous(np.minimum.accumulate(low), np.nan))
    stale = _stale(low, high, seek & back, back)
    return Passes(at(seek.cumsum(dtype=np.int32), run), at(stale, run), shuffled)


def is_shuffled(time: Times) -> Scalar:
    """Return whether time turns back so often, and so far, that the rows' order means nothing."""
    xp, (earliest, latest) = time.__array_namespace__(), _range(time)
    back = columns.steps_to(time) < -xp.clip(_SHUFFLED * (latest - earliest), _LEAST_JITTER, JITTER)
    return (back[1:] & ~back[:-1]).sum() > xp.maximum(_SHUFFLED * is_row(time).sum(), 2)


def _range(time: Times) -> tuple[Scalar, Scalar]:
    return columns.smallest(time, is_row(time)), columns.largest(time, is_row(time))


def viewings(time: Times, angle: Angle) -> list[Int[np.ndarray, " _"]]:
    """Split a log wherever the whole video is watched again, and return each part's rows.

    A pass that covers much less than the longest stays with the whole pass that follows it, or
    with the last one. The list is empty if the video is never started again.
    """
    order = slice(None, None, -1 if newest_first(time) else 1)
    rows, time = np.arange(len(time), dtype=np.int32)[order], time[order]
    is_opening = time <= time.min() + 2 * _OPENING
    if not (is_opening[1:] & (time[1:] < np.maximum.accumulate(time)[:-1])).any():
        return []
    number = find(time, angle, rows).number
    restarts = np.flatnonzero(number[1:] != number[:-1]) + 1
    ends = np.append(restarts[is_opening[restarts]], len(time))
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

    misfit: Bool[Any, " runs"]
    twice: Bool[Any, " runs"]
    coincident: Bool[Any, " runs"]
    copied: Bool[Any, " runs"]


def _fit(
    time: Times, angle: Angle, rows: Rows, run: Int[Any, " rows"], runs: Any, longest: Scalar
) -> _Fit:
    """Compare the runs at their joints, where a row of one is next in time to a row of another."""
    xp, order, size = time.__array_namespace__(), columns.order_by(time), is_row(time).sum()
    steps = abs(columns.steps_to(xp.where(size < _FEW_ROWS, at(time, order), time)))
    step = columns.median(steps, steps > 0, 0, lower=True)
    met = at(run, order)
    joint = columns.indices((met != previous(met, met[0])) & is_row(time))
    a, b = at(order, joint - 1), at(order, joint)
    gap, apart = at(time, b) - at(time, a), angle(at(rows, a), at(rows, b))

    near = xp.stack([x + k for x in (a, b) for k in (-2, -1, 0, 1)], axis=1).clip(0, size - 2)
    moved = angle(at(rows, near), at(rows, near + 1)) * (at(run, near) == at(run, near + 1))
    pace = moved.max(axis=1)  # The largest move between two rows near each joint.
    rough = (apart > _APART + _DRIFT * gap + 2 * pace) | (gap > longest)
    copied = (gap == 0) & (apart == 0) & (pace > 0)  # No moving head repeats itself exactly.
    # The rows of a second pass, however they fall, lie within half a step of the first's. As the
    # two alternate, that holds at every other joint.
    crowded = (gap <= _CROWDED * step) & ~copied & (size >= _FEWEST_ROWS)
    coincident = crowded & (gap <= _COINCIDENT * step) & (apart > 0)

    earlier, later = xp.minimum(at(run, a), at(run, b)), xp.maximum(at(run, a), at(run, b))

    def count(joints: Any, side: Any = later) -> Any:
        return columns.totals(side, joints, runs)

    every = is_row(gap)
    most = xp.minimum(_MISFIT_SHARE * (count(every, earlier) + count(every)), _MISFITS - 1)
    often = (count(x) > _JOINT_SHARE * count(every) for x in (crowded, coincident, copied))
    is_apart = columns.totals(run, _lands_apart(time, order, longest), runs) > 0
    return _Fit((count(rough, earlier) + count(rough) > most) | is_apart, *often)


def _lands_apart(time: Times, order: Int[Any, " rows"], longest: Scalar) -> Mask:
    """Return the rows at which time steps back into a stretch that no earlier row is in.

    The stretches are those into which gaps divide the rows, once they are sorted by `order`.
    """
    xp, is_real = time.__array_namespace__(), is_row(time)
    opens = is_real & ~(columns.steps_to(at(time, order)) <= longest)
    stretch, age = opens.cumsum(dtype=np.int32) - 1, xp.where(is_real, -order, np.nan)
    is_oldest = age == at(columns.maxima(age, columns.indices(opens), stretch), stretch)
    return (columns.totals(order, is_oldest, time.size) > 0) & (columns.steps_to(time) < -longest)


def _is_packet(time: Times, angle: Angle, rows: Rows, back: Mask, step: Scalar) -> Mask:
    """Return which rows are in a series that begins with a late or a repeated packet.

    A series is the rows from one step back to the next. A late packet fills a hole in the series
    before it, and a repeated one begins with a copy of a row of that series.
    """
    xp, series = time.__array_namespace__(), back.cumsum(dtype=np.int32)
    first = columns.indices(back | (columns.numbered(time) == 0))
    reached = at(previous(columns.maxima(time, first, series), -np.inf), series)
    # A packet begins its series, and ends before the time that the series before has reached.
    end = columns.maxima(xp.where(time < reached, time, -1.0), first, series)
    start, end = (at(following(x, np.nan), series) for x in (at(time, first), end))

    def has_rows(low: Times, high: Times, where: Mask | bool = True) -> Any:
        return columns.totals(series, where & (time >= low) & (time <= high), first.size) > 0

    near, far = _CROWDED * step, (1 + _CROWDED) * step
    is_snug = has_rows(start - far, start) & has_rows(xp.maximum(start, end), end + far)
    is_late = is_snug & ~has_rows(start - near, end + near)
    # No moving head repeats itself exactly.
    apart = angle(rows, at(rows, at(following(first, 0), series)))
    is_moving = (previous(apart, 0) > 0) & (following(apart, 0) > 0)
    is_repeated = has_rows(start, start, (apart == 0) & is_moving)
    return at(previous(is_late | is_repeated, False), series)


def _stale(low: Times, high: Times, seek: Mask, back: Mask) -> Mask:
    """Return which runs were never played.

    Args:
        low: Each run's earliest time.
        high: Each run's latest time.
        seek: Whether a run begins with a seek back.
        back: Whether it begins with any step back.
    """
    xp, played, next_low = low.__array_namespace__(), high - low, following(low, np.nan)
    undone = following(seek, False) & (next_low <= low + JITTER)
    # Time fell for a moment, as to 0.
    blip = seek & following(~back & is_row(low), False) & (played == 0)
    # Before playback, the clock may run on from the previous video, or from 0 while this one loads.
    is_short = played < xp.nansum(played[1:]) / 2
    reset = (columns.numbered(low) == 0) & undone & (next_low <= _OPENING) & is_short
    return (undone & (played <= JITTER)) | blip | (reset & ((played < _LEAD_IN) | (low > _OPENING)))

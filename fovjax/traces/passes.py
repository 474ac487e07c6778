"""Finds the passes in a log whose video time steps back.

A pass is the playback between two seeks back. Time also steps back when rows are merely saved out
of order. Such rows fit together: sorted by time, they fill each other's gaps and give one smooth
movement. Rows that do not fit begin a new pass.

The rows are judged in runs. A run is a series of consecutive rows in which time neither steps back
nor leaves a gap. A joint is where a row of one run is next in time to a row of another.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from fovjax.data import columns
from fovjax.data.columns import Mask, Scalar, Times, at, following, is_row, previous
from fovjax.data.viewing import longest_step, usual_step
from fovjax.traces.rows import Rows

JITTER = 0.25  # Seconds that a player's clock may step back by itself, without a seek.
_LEAST_JITTER = 0.005  # In a very short log, a step back of this many seconds may show shuffling.
_OPENING = 1.0  # A step back to within this many seconds of 0 is a reset to the start of the video.
_RESET_STEPS = 1.5  # A reset takes time back by more than this many usual steps.
_LEAD_IN = 5.0  # Seconds that a clock may run from 0 before playback really begins.
_SHUFFLED = 0.1  # If time turns back at a larger share of the rows, their order means nothing.
_BACKWARD = 0.8  # If a larger share of the steps go back, the newest row was saved first.
# Two rows of one movement differ by at most `_APART` degrees, plus `_DRIFT` for each second between
# them. A run is a misfit if `_MISFITS` of its joints, or over `_MISFIT_SHARE`, differ by more.
_APART, _DRIFT, _MISFITS, _MISFIT_SHARE = 3.0, 90.0, 5, 0.3
_FEW_ROWS = 32  # A shorter log may be shuffled and not show it, so its step is taken once sorted.
_FEWEST_ROWS = 8  # In a shorter log, the usual step says too little to find a second pass by.
_CROWDED, _COINCIDENT = 0.55, 0.1  # The largest gap at a joint of each kind, in usual steps.
_JOINT_SHARE = 0.25  # A run is crowded, coincident or copied if a larger share of its joints are.


class Passes(NamedTuple):
    """Says to which pass each row of a log belongs.

    Attributes:
        number: Each row's pass, counted from 0. It never decreases from one row to the next.
        stale: Whether each row has a time that was never played, from before the clock was reset.
        shuffled: Whether the order of the rows is arbitrary. They are then all one pass.
    """

    number: Int[Any, " rows"]
    stale: Mask
    shuffled: Scalar


def newest_first(time: Times) -> Scalar:
    """Return whether a log was saved in reverse, so that most steps of its time go back."""
    back, on = (time[1:] < time[:-1]).sum(), (time[1:] > time[:-1]).sum()
    return back > _BACKWARD * (back + on)


def find(rows: Rows, is_tail: bool = False) -> Passes:
    """Divide the rows of a log into passes.

    Args:
        rows: The rows, oldest first.
        is_tail: Whether the log's earlier rows have been forgotten, as a live log's are.

    Returns:
        Each row's pass, which rows are stale, and whether the rows are shuffled.
    """
    time = rows.time
    xp, steps = time.__array_namespace__(), columns.steps_to(time)
    usual, longest, (earliest, latest) = usual_step(time), longest_step(time), _range(time)
    # An early reset of the clock is only a small step back, but it lands at the start of the log.
    is_start = time <= xp.minimum(JITTER, xp.maximum(earliest, 0) + usual / 2)
    back = (steps < -JITTER) | ((steps < -_RESET_STEPS * usual) & is_start)
    shuffled = is_shuffled(time)
    may_seek = back.any() & ~shuffled
    if not columns.possibly(may_seek):
        return Passes(np.zeros(len(time), np.int32), np.zeros(len(time), bool), shuffled)

    begins = back | (steps > longest)
    run = begins.cumsum(dtype=np.int32)
    first = columns.indices(begins | (columns.numbered(time) == 0))
    low, high = -columns.maxima(-time, first, run), columns.maxima(time, first, run)
    fit = _fit(rows, run, low.size, longest)
    steps_back, back = back, at(back, first)
    # Two runs whose times alternate from end to end may be the odd and the even rows of one pass.
    throughout = (low <= earliest + 2 * usual) & (high >= latest - 2 * usual)
    half = throughout & (throughout.sum() > 1) & ~fit.coincident
    seek = may_seek & ~fit.copied & ((fit.twice & (fit.misfit | ~half)) | (fit.misfit & back))
    # After a seek, a late packet meets the rows of the earlier pass as well as those of its own.
    if columns.possibly((again := seek & (seek.cumsum() > 1)).any()):
        seek &= ~(again & at(_is_packet(rows, steps_back, usual), first))
    if is_tail:  # A step back to before the earliest kept row lands among forgotten rows.
        seek |= back & (low < previous(np.minimum.accumulate(low), np.nan))
    stale = _stale(low, high, seek & back, back)
    return Passes(at(seek.cumsum(dtype=np.int32), run), at(stale, run), shuffled)


def is_shuffled(time: Times) -> Scalar:
    """Return whether time steps back so often and so far that the rows' order is arbitrary."""
    xp, (earliest, latest) = time.__array_namespace__(), _range(time)
    back = columns.steps_to(time) < -xp.clip(_SHUFFLED * (latest - earliest), _LEAST_JITTER, JITTER)
    return (back[1:] & ~back[:-1]).sum() > xp.maximum(_SHUFFLED * is_row(time).sum(), 2)


def _range(time: Times) -> tuple[Scalar, Scalar]:
    return columns.smallest(time, is_row(time)), columns.largest(time, is_row(time))


class _Fit(NamedTuple):
    """Says how each run of rows fits in with the others, once all rows are sorted by time.

    Attributes:
        misfit: Whether the head would have to jump between this run's rows and those of other runs.
        twice: Whether the run covers a stretch of video that an earlier run has covered already.
        coincident: Whether it has different directions from an earlier run at the same times.
        copied: Whether it duplicates the rows of an earlier run.
    """

    misfit: Bool[Any, " runs"]
    twice: Bool[Any, " runs"]
    coincident: Bool[Any, " runs"]
    copied: Bool[Any, " runs"]


def _fit(rows: Rows, run: Int[Any, " rows"], runs: Any, longest: Scalar) -> _Fit:
    """Compare the runs of rows wherever a row of one is next in time to a row of another.

    Args:
        rows: The rows, oldest first.
        run: The number of each row's run.
        runs: How many runs there are.
        longest: The longest step between two rows, in seconds, that is no gap.
    """
    time = rows.time
    xp, order, size = time.__array_namespace__(), columns.order_by(time), is_row(time).sum()
    steps = abs(columns.steps_to(xp.where(size < _FEW_ROWS, at(time, order), time)))
    step = columns.median(steps, steps > 0, 0, lower=True)
    met = at(run, order)
    joint = columns.indices((met != previous(met, met[0])) & is_row(time))
    a, b = at(order, joint - 1), at(order, joint)
    gap, apart = at(time, b) - at(time, a), rows.degrees(a, b)

    near = xp.stack([x + k for x in (a, b) for k in (-2, -1, 0, 1)], axis=1).clip(0, size - 2)
    moved = rows.degrees(near, near + 1) * (at(run, near) == at(run, near + 1))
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
    """Return a mask of the rows at which time jumps back to a stretch that was not yet played.

    `order` sorts the rows by time. The stretches are separated by steps longer than `longest`.
    """
    xp, is_real = time.__array_namespace__(), is_row(time)
    opens = is_real & ~(columns.steps_to(at(time, order)) <= longest)
    stretch, age = opens.cumsum(dtype=np.int32) - 1, xp.where(is_real, -order, np.nan)
    is_oldest = age == at(columns.maxima(age, columns.indices(opens), stretch), stretch)
    return (columns.totals(order, is_oldest, time.size) > 0) & (columns.steps_to(time) < -longest)


def _is_packet(rows: Rows, back: Mask, step: Scalar) -> Mask:
    """Return which rows follow a step back that a late or duplicated network packet explains.

    A series is the rows from one step back of the time, as marked in `back`, to the next. A late
    packet fills a hole in the series before it, and a repeated one begins with a copy of a row of
    that series. `step` is the usual number of seconds between two rows.
    """
    time = rows.time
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
    apart = rows.angle(rows.in_log, at(rows.in_log, at(following(first, 0), series)))
    is_moving = (previous(apart, 0) > 0) & (following(apart, 0) > 0)
    is_repeated = has_rows(start, start, (apart == 0) & is_moving)
    return at(previous(is_late | is_repeated, False), series)


def _stale(low: Times, high: Times, seek: Mask, back: Mask) -> Mask:
    """Return which runs of rows were never played, because the clock was wrong and then reset.

    A run is stale in any of these cases:

    - It lasted at most 0.25 s, and a seek back to about its start or earlier follows it.
    - It is a step back to a single time, after which time jumps forward again.
    - It is the log's first run, under half as long as the rest, and the video then restarts. It
      must also have begun after 1 s, or lasted under 5 s.

    Args:
        low: Each run's earliest time.
        high: Each run's latest time.
        seek: Whether a run begins with a seek back.
        back: Whether it begins with any step back.
    """
    xp, played, next_low = low.__array_namespace__(), high - low, following(low, np.nan)
    undone = following(seek, False) & (next_low <= low + JITTER)
    # Time fell to a single value, such as 0, and then went on where it had been.
    blip = seek & following(~back & is_row(low), False) & (played == 0)
    # Before playback, the clock may run on from the previous video, or from 0 while this one loads.
    is_short = played < xp.nansum(played[1:]) / 2
    reset = (columns.numbered(low) == 0) & undone & (next_low <= _OPENING) & is_short
    return (undone & (played <= JITTER)) | blip | (reset & ((played < _LEAD_IN) | (low > _OPENING)))

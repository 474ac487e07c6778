"""Tells two passes over one stretch of video from one pass whose rows are merely out of order.

Sorted by time, two passes would interleave into a head that never existed.
"""

import itertools

import numpy as np
from jaxtyping import Float

from fovjax import sphere

_APART = 3.0  # Degrees. Passes that are closer than this do no harm.
_RUN = 5  # Rows in rising order, from which they count as a pass.
_SPAN, _ZIGZAGS = 30, 12  # So many of so many samples in a row.
_LEAPS, _LAGS = 5, 12
_FASTEST = 720.0  # Degrees a second that no head reaches.


def second_pass(
    time: Float[np.ndarray, " samples"], directions: Float[np.ndarray, "samples 3"]
) -> float | None:
    """A time at which the samples, in the order given, hold two passes. None if they hold one."""
    found = _runs_that_disagree(time, directions)
    if found is not None or len(time) < _SPAN + _LAGS:
        return found
    order = np.argsort(time, kind="stable")
    time, directions = time[order], directions[order]
    woven = _zigzags(time, directions)[_LAGS - 2 :] | _leaps(time, directions)
    return float(time[_LAGS + woven.argmax()]) if woven.any() else None


def _runs_that_disagree(time: np.ndarray, directions: np.ndarray) -> float | None:
    """One pass after the other: time steps back, and the head is elsewhere the second time."""
    edges = np.concatenate([[0], np.flatnonzero(np.diff(time) < 0) + 1, [len(time)]])
    if len(edges) - 1 > len(time) / _RUN:  # Shuffled.
        return None
    runs = [(time[a:b], directions[a:b]) for a, b in itertools.pairwise(edges) if b - a >= _RUN]
    runs.sort(key=lambda run: run[0][0])
    if not runs:
        return None
    first_time, first = runs[0]  # Of the runs so far, the one that reaches furthest.
    for later_time, later in runs[1:]:
        # Only samples that have one of the other run close by can be compared with it.
        nearest = np.searchsorted(first_time, later_time).clip(max=len(first) - 1)
        gap = first_time[nearest] - later_time
        step = sphere.great_circle(first[np.maximum(nearest - 1, 0)], first[nearest])
        angle = sphere.great_circle(first[nearest], later)
        apart = (gap >= 0) & (gap <= 1) & (angle > _APART + 2 * step)
        if apart.sum() >= _RUN:
            return float(later_time[apart][0])
        if later_time[-1] > first_time[-1]:
            first_time, first = later_time, later
    return None


def _zigzags(time: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Two passes of one rate, sorted together: the head jumps away and straight back."""
    away, back = _chords(directions, 1)[:-1], _chords(directions, 2)
    quick = np.minimum(np.diff(time)[:-1], np.diff(time)[1:]) <= 0.5  # A dancer's head is slower.
    return _counted(quick & (away > _APART) & (back < away / 4)) >= _ZIGZAGS


def _leaps(time: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Any passes, sorted together: the head leaps, yet each sample goes on from a recent one."""
    leap = (_chords(directions, 1) > 3 * _APART + _FASTEST * np.diff(time))[_LAGS - 1 :]
    if leap.sum() < _LEAPS:
        return np.zeros(len(leap) - _SPAN + 1, bool)
    recent = [_chords(directions, lag)[_LAGS - lag :] for lag in range(1, _LAGS + 1)]
    goes_on = np.min(recent, axis=0) < 2 * _APART
    return (_counted(leap & goes_on) >= _LEAPS) & (_counted(goes_on) >= _SPAN - 1)


def _chords(directions: np.ndarray, lag: int) -> np.ndarray:
    """Close to the degrees between each sample and the one so many later."""
    return np.rad2deg(np.linalg.norm(directions[lag:] - directions[:-lag], axis=-1))


def _counted(flags: np.ndarray) -> np.ndarray:
    return np.convolve(flags, np.ones(_SPAN), "valid")

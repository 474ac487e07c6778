"""Tells two passes over one stretch of video from one pass whose rows are merely out of order.

Sorted by time, two passes would interleave into a head movement that never happened.
"""

import itertools

import numpy as np
from jaxtyping import Float

from fovjax import sphere

_APART = 3.0  # Passes that are fewer degrees apart than this do no harm.
_RUN = 5  # The fewest rows with rising times that count as a pass.
_SPAN = 30  # The number of consecutive samples in which zigzags and leaps are counted.
_ZIGZAGS, _LEAPS = 12, 5  # So many of either within one span reveal a second pass.
_LAGS = 12  # How many samples back to look for the one that a sample continues.
_FASTEST = 720.0  # A speed that no head reaches, in degrees a second.
_ZIGZAG_SECONDS = 0.5  # A slower back and forth may be real, as when a viewer dances.


def second_pass(
    time: Float[np.ndarray, " samples"], directions: Float[np.ndarray, "samples 3"]
) -> float | None:
    """Return a time in seconds that the samples pass through twice, or None if there is none.

    The samples must be in the order in which they were logged, because that order is evidence.
    """
    found = _runs_that_disagree(time, directions)
    if found is not None or len(time) < _SPAN + _LAGS:
        return found
    order = np.argsort(time, kind="stable")
    time, directions = time[order], directions[order]
    woven = _zigzags(time, directions)[_LAGS - 2 :] | _leaps(time, directions)
    return float(time[_LAGS + woven.argmax()]) if woven.any() else None


def _runs_that_disagree(time: np.ndarray, directions: np.ndarray) -> float | None:
    """Return a time that two passes, logged one after the other, both cover, or else None.

    The sign of them is that time steps back, and the head is then elsewhere.
    """
    edges = np.concatenate([[0], np.flatnonzero(np.diff(time) < 0) + 1, [len(time)]])
    if len(edges) - 1 > len(time) / _RUN:  # The rows are shuffled, so runs mean nothing.
        return None
    runs = [(time[a:b], directions[a:b]) for a, b in itertools.pairwise(edges) if b - a >= _RUN]
    runs.sort(key=lambda run: run[0][0])
    first_time, first = runs[0]  # This is always the run that reaches furthest so far.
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
    """Flag spans where the head jumps away and back, as in interleaved passes of one rate."""
    away, back = _chords(directions, 1)[:-1], _chords(directions, 2)
    quick = np.minimum(np.diff(time)[:-1], np.diff(time)[1:]) <= _ZIGZAG_SECONDS
    return _count_per_span(quick & (away > _APART) & (back < away / 4)) >= _ZIGZAGS


def _leaps(time: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Flag spans where the head leaps, yet each sample continues a recent one.

    Interleaved passes look like this whatever their rates.
    """
    leap = (_chords(directions, 1) > 3 * _APART + _FASTEST * np.diff(time))[_LAGS - 1 :]
    if leap.sum() < _LEAPS:
        return np.zeros(len(leap) - _SPAN + 1, bool)
    recent = [_chords(directions, lag)[_LAGS - lag :] for lag in range(1, _LAGS + 1)]
    goes_on = np.min(recent, axis=0) < 2 * _APART
    return (_count_per_span(leap & goes_on) >= _LEAPS) & (_count_per_span(goes_on) >= _SPAN - 1)


def _chords(directions: np.ndarray, lag: int) -> np.ndarray:
    """Return the approximate angle in degrees between each sample and the one `lag` later."""
    return np.rad2deg(np.linalg.norm(directions[lag:] - directions[:-lag], axis=-1))


def _count_per_span(flags: np.ndarray) -> np.ndarray:
    return np.convolve(flags, np.ones(_SPAN), "valid")

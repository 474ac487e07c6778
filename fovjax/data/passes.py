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


def second_pass(
    time: Float[np.ndarray, " samples"], directions: Float[np.ndarray, "samples 3"]
) -> float | None:
    """A time at which the samples, in the order given, hold two passes. None if they hold one."""
    found = _runs_that_disagree(time, directions)
    if found is None:
        order = np.argsort(time, kind="stable")
        return _zigzag(time[order], directions[order])
    return found


def _runs_that_disagree(time: np.ndarray, directions: np.ndarray) -> float | None:
    """One pass after the other: time steps back, and the head is elsewhere the second time."""
    edges = np.concatenate([[0], np.flatnonzero(np.diff(time) < 0) + 1, [len(time)]])
    if len(edges) - 1 > len(time) / _RUN:  # Shuffled.
        return None
    runs = [(time[a:b], directions[a:b]) for a, b in itertools.pairwise(edges) if b - a >= _RUN]
    runs.sort(key=lambda run: run[0][0])
    furthest = itertools.accumulate(runs, lambda a, b: b if b[0][-1] > a[0][-1] else a)
    for (first_time, first), (later_time, later) in zip(furthest, runs[1:], strict=False):
        # Only samples that have one of the other run close by can be compared with it.
        nearest = np.searchsorted(first_time, later_time).clip(max=len(first) - 1)
        gap = first_time[nearest] - later_time
        step = sphere.great_circle(first[np.maximum(nearest - 1, 0)], first[nearest])
        angle = sphere.great_circle(first[nearest], later)
        apart = (gap >= 0) & (gap <= 1) & (angle > _APART + 2 * step)
        if apart.sum() >= _RUN:
            return float(later_time[apart][0])
    return None


def _zigzag(time: np.ndarray, directions: np.ndarray) -> float | None:
    """Passes that were sorted together: the head jumps away and straight back, again and again."""
    if len(time) < _SPAN + 2:
        return None
    away, back = (
        np.linalg.norm(directions[:-2] - x, axis=-1) for x in (directions[1:-1], directions[2:])
    )
    zigzags = np.convolve((away > np.deg2rad(_APART)) & (back < away / 4), np.ones(_SPAN), "valid")
    return float(time[np.argmax(zigzags >= _ZIGZAGS)]) if zigzags.max() >= _ZIGZAGS else None

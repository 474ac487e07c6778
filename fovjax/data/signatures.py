"""Recognises a viewing in a copy that was rotated, mirrored, resampled or rounded.

A signature says how far the head moved in each of 14 steps, between the first and the tenth second
of a viewing. A step is the angle between the mean directions of two consecutive spans of 0.6 s. No
rotation or reflection changes an angle, and a lower sampling rate hardly changes a mean.

A signature says neither where the viewer looked nor which way they turned, so the trace cannot be
rebuilt from it.
"""

import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fovjax import sphere
from fovjax._runtime.compilation import cores
from fovjax.data.viewing import Track
from fovjax.geometry.frames import FPS

# Exports hold signatures, so a change to these three constants is a change of the export format.
_STEPS = 14
_EDGES = FPS + 18 * np.arange(_STEPS + 2)  # The frames at which the spans begin and end.
_DIGITS = string.digits + string.ascii_letters + "+/"  # One character stands for a step's level.

PATTERN = f"[{_DIGITS}]{{{_STEPS}}}"  # The regular expression of a signature.

# A head that rests or turns evenly moves like many others. So the tolerance is a share of a
# signature's variation, and a viewing with too little variation has no signature. Variations and
# tolerances are in levels. These values were chosen on the public data sets.
_MIN_VARIATION = 2.5
_TOLERANCE_PER_VARIATION = 0.2
_MAX_TOLERANCE = 1.25
_ROUGH_TOLERANCES = 1.75  # Resampling changes a jerky trace, such as a mouse's, more than a head's.

# A copy's clock may be up to 0.3 s ahead or behind. It may also run at the video's true frame rate,
# where the original counts 30 frames as a second, as the Shanghai data set is read.
_SHIFTS = np.arange(-9, 10)
_FRAME_RATES = FPS, 24, 25, 60
_EDGES_OF_COPIES = np.concatenate(
    [np.rint(_EDGES * FPS / rate).astype(int) + _SHIFTS[:, None] for rate in _FRAME_RATES]
)

# A row for each clock that the viewing is long enough for, so viewings differ in their number.
Candidates = Float[np.ndarray, "_ steps"]


class Match(NamedTuple):
    """A viewing that resembles a signature.

    Attributes:
        signature: The index of the signature.
        viewing: The index of the viewing.
        close: Whether their distance is within the signature's tolerance itself.
    """

    signature: int
    viewing: int
    close: bool


def first_second(track: Track) -> int:
    """Return the frame that begins the second of video in which a viewing's log starts."""
    return int(track.valid.argmax()) // FPS * FPS if track.valid.any() else 0


def signature(track: Track) -> str | None:
    """Return a viewing's signature, or None if it is too short or moves too little or evenly."""
    levels = np.rint(_levels(track, _EDGES[None])).astype(int)
    if not len(levels) or _variation(levels)[0] < _MIN_VARIATION:
        return None
    return "".join(_DIGITS[level] for level in levels[0])


def candidates(track: Track) -> Candidates:
    """Return the levels that a viewing's original would have, for each clock that it may have."""
    return _levels(track, _EDGES_OF_COPIES).astype(np.float32)


def matches(signatures: Sequence[str], viewings: Sequence[Candidates]) -> list[Match]:
    """Find the viewings that may be copies of those that some signatures were made from.

    The distance between a viewing and a signature is the root mean square of the differences
    between their levels, on the clock that makes it smallest.

    Args:
        signatures: The signatures of the originals.
        viewings: The `candidates` of each viewing that may be a copy.

    Returns:
        Every pair whose distance is within 1.75 times the signature's tolerance.
    """
    if not (signatures and viewings):
        return []
    from scipy.spatial import KDTree  # It is slow to import, and forecasting does not need it.

    levels = np.array([[_DIGITS.index(digit) for digit in one] for one in signatures])
    tolerance = np.minimum(_TOLERANCE_PER_VARIATION * _variation(levels), _MAX_TOLERANCE)
    radius = tolerance * np.sqrt(_STEPS)
    owner = np.repeat(np.arange(len(viewings)), [len(one) for one in viewings])
    tree = KDTree(np.concatenate(viewings), leafsize=32, balanced_tree=False)
    found = []
    near = tree.query_ball_point(levels, _ROUGH_TOLERANCES * radius, workers=cores())
    for index, rows in enumerate(near):
        close = np.linalg.norm(tree.data[rows] - levels[index], axis=1) <= radius[index]
        closely = set(owner[rows][close].tolist())
        found += [Match(index, one, one in closely) for one in set(owner[rows].tolist())]
    return found


def _levels(
    track: Track, edges: Int[np.ndarray, "clocks edges"]
) -> Float[np.ndarray, "covered steps"]:
    """Return the level of each step, for each row of `edges` whose spans all have a valid frame.

    The level of an angle is 63 sqrt(angle / 180°). Resampling changes a large step by more degrees
    than a small one, and the square root evens that out.
    """
    start = first_second(track)
    edges = edges[start + edges[:, -1] <= len(track.valid)]
    frames = track.directions[start : start + edges.max(initial=0)]
    sums = np.diff(np.cumsum(frames, axis=0, dtype=float).take(edges - 1, axis=0), axis=1)
    sums = sums[sums.any(axis=2).all(axis=1)]  # The direction of an invalid frame is zero.
    return (len(_DIGITS) - 1) * np.sqrt(sphere.great_circle(sums[:, :-1], sums[:, 1:]) / 180)


def _variation(levels: Int[np.ndarray, "signatures steps"]) -> Float[np.ndarray, " signatures"]:
    """Return the mean absolute difference between the levels of consecutive steps."""
    return np.abs(np.diff(levels)).mean(axis=1)

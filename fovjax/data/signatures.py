"""Recognises a viewing in a copy that was cut, rotated, mirrored, resampled or rounded.

A signature says how far the head moved in each of 14 steps, which take 9 s together. A step is the
angle between the mean directions of two consecutive spans of 0.6 s. No rotation or reflection
changes an angle, and a lower sampling rate hardly changes a mean.

One signature is of a viewing's opening, from its first to its tenth second. Others are of passages
around its fastest turns, which a clip has too, wherever it begins and however its time is counted.

A signature says neither where the viewer looked nor which way they turned, so the trace cannot be
rebuilt from it.
"""

import collections
import string
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fovjax._runtime.compilation import cores
from fovjax.data.viewing import Track
from fovjax.geometry.frames import FPS

# Exports hold signatures, so a change to these constants is a change of the export format.
_STEPS, _SPAN = 14, 18  # A span is in frames.
_OPENING = FPS + _SPAN * np.arange(_STEPS + 2)  # The frames at which the spans begin and end.
_PASSAGE = _SPAN * (np.arange(_STEPS + 2) - _STEPS // 2)  # The same, counted from a turn.
_DIGITS = string.digits + string.ascii_letters + "+/"  # One character stands for a step's level.

PATTERN = f"[{_DIGITS}]{{{_STEPS}}}"  # The regular expression of a signature.

# A head that rests or turns evenly moves like many others. So the tolerance is a share of a
# signature's variation, and a viewing with too little variation has no signature. Variations and
# tolerances are in levels. These values were chosen on the public data sets.
_MIN_VARIATION = 2.5
_TOLERANCE_PER_VARIATION = 0.2
_MAX_TOLERANCE = 1.25

# A turn is the largest step within so many frames on either side. Resampling may change which of
# two steps is larger, so a copy is searched at more turns than the original is signed at.
_SIGNED_REACH, _SEARCHED_REACH = 45, 30
_MIN_TURN_DEGREES = 5
_STRETCH, _PASSAGES_AT_ONCE = 9 * FPS, 16  # The most passages that are kept for so many frames.
_MIN_USUAL_VARIATION = 2  # One turn of a head that otherwise rests is like many others.

# A copy's clock may be up to 0.3 s ahead or behind. It may also run at the video's true frame rate,
# where the original counts 30 frames as a second, as the Shanghai data set is read.
_SHIFTS = np.arange(-9, 10)
_PACES = FPS / np.array([FPS, 24, 25, 60])[:, None]
_OPENINGS_OF_COPIES = np.concatenate(
    [edges + _SHIFTS[:, None] for edges in np.rint(_PACES * _OPENING).astype(int)]
)
_PASSAGES_OF_COPIES = np.rint(_PACES * _PASSAGE).astype(int)

# A row for each place and clock that is tried, so viewings differ in their number.
Candidates = Float[np.ndarray, "_ steps"]


class Match(NamedTuple):
    """A viewing that resembles a signature.

    Attributes:
        signature: The index of the signature.
        viewing: The index of the viewing.
        distance: Their distance, as a multiple of the signature's tolerance.
    """

    signature: int
    viewing: int
    distance: float


def first_second(track: Track) -> int:
    """Return the frame that begins the second of video in which a viewing's log starts."""
    return int(track.valid.argmax()) // FPS * FPS if track.valid.any() else 0


def signature(track: Track) -> str | None:
    """Return the signature of a viewing's opening, or None if it is too short or too even."""
    levels = np.rint(_openings(track, _OPENING[None])).astype(int)
    if not len(levels) or _variation(levels)[0] < _MIN_VARIATION:
        return None
    return _text(levels[0].tolist())


def passages(tracks: Iterable[Track]) -> list[str]:
    """Return signatures of passages from all through one video, given its viewings.

    Each 9 s of the video have at most one from each viewing. In a large audience only the most
    varied are kept, so the number of signatures does not grow with it.
    """
    stretches = collections.defaultdict(list)
    for track in tracks:
        starts, levels = _passages(track, _SIGNED_REACH, _PASSAGE[None])
        levels = np.rint(levels).astype(int)
        usual = np.sort(abs(np.diff(levels)))[:, _STEPS // 2 - 1]  # The median of 13.
        rows = sorted(zip(usual.tolist(), starts.tolist(), levels.tolist(), strict=True))
        best = {start // _STRETCH: (x, own) for x, start, own in rows if x >= _MIN_USUAL_VARIATION}
        for stretch, passage in best.items():
            stretches[stretch].append(passage)
    return [_text(x) for own in stretches.values() for _, x in sorted(own)[-_PASSAGES_AT_ONCE:]]


def opening_candidates(track: Track) -> Candidates:
    """Return the levels of the opening of a viewing's original, for each clock that it may have."""
    return _openings(track, _OPENINGS_OF_COPIES)


def passage_candidates(track: Track) -> Candidates:
    """Return the levels of each passage of a viewing's original, for each rate that it may have."""
    return _passages(track, _SEARCHED_REACH, _PASSAGES_OF_COPIES)[1]


def matches(
    signatures: Sequence[str], viewings: Sequence[Candidates], tolerances: float = 1.0
) -> list[Match]:
    """Find the viewings that may be copies of those that some signatures were made from.

    The distance between a candidate and a signature is the root mean square of the differences
    between their levels.

    Args:
        signatures: The signatures of the originals.
        viewings: The candidates of each viewing that may be a copy.
        tolerances: The largest distance of a match, as a multiple of the signature's tolerance.

    Returns:
        A match for each candidate that is within that distance of a signature.
    """
    if not (signatures and viewings):
        return []
    # These are slow to import, and forecasting does not need them.
    from scipy.fft import dct
    from scipy.spatial import KDTree

    levels = np.array(list(map(_DIGITS.index, "".join(signatures)))).reshape(-1, _STEPS)
    tolerance = np.minimum(_TOLERANCE_PER_VARIATION * _variation(levels), _MAX_TOLERANCE)
    radius = tolerance * np.sqrt(_STEPS)
    owner = np.repeat(np.arange(len(viewings)), [len(one) for one in viewings])
    # Consecutive steps are alike. The transform keeps all distances, and gives the tree
    # independent axes to split along.
    wanted, offered = (dct(x, norm="ortho") for x in (levels, np.concatenate(viewings)))
    # The search takes a third less time if what is near in space is also near in memory.
    order = KDTree(offered, leafsize=4096, balanced_tree=False).indices
    offered, owner = offered[order], owner[order]
    tree = KDTree(offered, leafsize=64, balanced_tree=False)
    found: list[Match] = []
    asked = KDTree(wanted).indices
    near = tree.query_ball_point(wanted[asked], tolerances * radius[asked], workers=cores())
    for index, rows in (pair for pair in zip(asked.tolist(), near, strict=True) if pair[1]):
        distances = np.linalg.norm(offered[rows] - wanted[index], axis=1) / radius[index]
        found += map(Match, [index] * len(rows), owner[rows].tolist(), distances.tolist())
    return found


def _openings(track: Track, clocks: Int[np.ndarray, "clocks edges"]) -> Candidates:
    """Return the levels of a viewing's opening, for each of the clocks that it covers."""
    edges = _covered(track, first_second(track) + clocks)
    return _levels(_running_sums(track, int(edges.max(initial=0))), edges)


def _passages(
    track: Track, reach: int, clocks: Int[np.ndarray, "clocks edges"]
) -> tuple[Int[np.ndarray, " passages"], Float[np.ndarray, "passages steps"]]:
    """Return the first frame and the levels of the passage around each turn, on each clock.

    A turn is a step that is larger than any other within `reach` frames.
    """
    from scipy.ndimage import maximum_filter1d

    sums = _running_sums(track, len(track.valid))
    means = _unit(sums[:, _SPAN:] - sums[:, :-_SPAN])
    squares = _squared(means[:, _SPAN:] - means[:, :-_SPAN])
    largest = squares == maximum_filter1d(squares, 2 * reach + 1)
    turns = _SPAN + np.flatnonzero(largest & (squares > np.deg2rad(_MIN_TURN_DEGREES) ** 2))
    edges = _covered(track, (turns[:, None, None] + clocks).reshape(-1, clocks.shape[1]))
    return edges[:, 0], _levels(sums, edges)


def _covered(track: Track, edges: Int[np.ndarray, "rows edges"]) -> Int[np.ndarray, "kept edges"]:
    """Return the rows of `edges` whose spans all lie within a track, and have a valid frame."""
    edges = edges[(edges[:, 0] >= 0) & (edges[:, -1] <= len(track.valid))]
    if track.valid.all():
        return edges
    return edges[np.diff(np.append(0, track.valid.cumsum())[edges]).all(axis=1)]


def _levels(
    sums: Float[np.ndarray, "3 sums"], edges: Int[np.ndarray, "rows edges"]
) -> Float[np.ndarray, "rows steps"]:
    """Return the level of each step between the spans of `edges`, given the `_running_sums`.

    The level of an angle is 63 sqrt(angle / 180°). Resampling changes a large step by more degrees
    than a small one, and the square root evens that out.
    """
    means = _unit(np.diff(sums.take(edges, axis=1)))
    angles = 2 * np.arcsin(np.minimum(np.sqrt(_squared(np.diff(means))) / 2, 1))
    return (len(_DIGITS) - 1) * np.sqrt(angles / np.float32(np.pi))


def _running_sums(track: Track, end: int) -> Float[np.ndarray, "3 sums"]:
    """Return the sum of the directions before each frame up to `end`. An invalid one is zero."""
    sums = np.zeros((3, end + 1))
    np.cumsum(track.directions[:end].T, axis=1, dtype=float, out=sums[:, 1:])
    return sums


# With x, y and z on the first axis, these are several times faster than those of `sphere`.
def _squared(vectors: Float[np.ndarray, "3 *batch"]) -> Float[np.ndarray, "*batch"]:
    return np.einsum("i...,i...->...", vectors, vectors)


def _unit(vectors: Float[np.ndarray, "3 *batch"]) -> Float[np.ndarray, "3 *batch"]:
    vectors = vectors.astype(np.float32)
    return vectors / np.maximum(np.sqrt(_squared(vectors)), np.float32(1e-9))


def _text(levels: Iterable[int]) -> str:
    return "".join(_DIGITS[level] for level in levels)


def _variation(levels: Int[np.ndarray, "signatures steps"]) -> Float[np.ndarray, " signatures"]:
    """Return the mean absolute difference between the levels of consecutive steps."""
    return np.abs(np.diff(levels)).mean(axis=1)

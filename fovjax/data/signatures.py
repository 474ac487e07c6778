"""Recognises a copy of a viewing, even if it was cut, rotated, mirrored, resampled or rounded.

A signature says how far the head moved in each of 14 steps, which take 9 s together. A step is the
angle between the mean directions of two consecutive spans of 0.6 s. It is rounded to one of 64
levels, and written as one character. No rotation or reflection changes an angle, and a lower
sampling rate hardly changes a mean. The trace cannot be rebuilt from a signature.

A viewing's opening is the 9 s from 1 s to 10 s. A passage is the 9 s around one of its fastest
turns. Both have signatures. Those of passages identify a clip, wherever it was cut.
"""

import collections
import dataclasses
import functools
import string
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fovjax import sphere
from fovjax._runtime.compilation import cores
from fovjax.data.viewing import Track
from fovjax.geometry.frames import FPS

# Exports hold signatures and marks, so a change to these constants changes the export format.
_STEPS, _SPAN = 14, 18  # A span is in frames.
_OPENING = FPS + _SPAN * np.arange(_STEPS + 2)  # The frames at which the spans begin and end.
_PASSAGE = _SPAN * (np.arange(_STEPS + 2) - _STEPS // 2)  # The same, counted from a turn.
_DIGITS = string.digits + string.ascii_letters + "+/"  # The character of each level.
_MARKED_FRAMES = FPS * np.arange(2, 12, 2)
_CELL_DEGREES, _CELL_OFFSET = 3, 0.377  # An odd offset keeps round angles off the cells' edges.

PATTERN = f"[{_DIGITS}]{{{_STEPS}}}"  # The regular expression of a signature.

# A head that rests or turns evenly moves like many others. So the tolerance is a share of a
# signature's variation, and a viewing with too little variation has no signature. Variations and
# tolerances are in levels. These values were chosen on the public data sets.
_MIN_VARIATION = 2.5
_TOLERANCE_PER_VARIATION = 0.2
_MAX_TOLERANCE = 1.25

# A turn is the largest step within this many frames on either side. Resampling may change which of
# two steps is larger, so a copy is searched at more turns than the original has signatures of.
_ORIGINAL_REACH, _COPY_REACH = 45, 30
_MIN_TURN_DEGREES = 5
_STRETCH, _MOST_PASSAGES = 9 * FPS, 16  # A stretch's frames, and the most passages kept of it.
_MIN_MEDIAN_VARIATION = 2  # One turn of a head that otherwise rests is like many others.

# A copy's clock may be up to 0.3 s ahead or behind. It may also run at the video's true frame rate,
# where the original counts 30 frames as a second, as the Shanghai data set is read.
_SHIFTS = np.arange(-9, 10)
_PACES = FPS / np.array([FPS, 24, 25, 60])[:, None]
_OPENINGS_OF_COPIES = np.concatenate(
    [edges + _SHIFTS[:, None] for edges in np.rint(_PACES * _OPENING).astype(int)]
)
_PASSAGES_OF_COPIES = np.rint(_PACES * _PASSAGE).astype(int)

Levels = Float[np.ndarray, "_ steps"]  # Each row has the unrounded levels of one signature.


@dataclasses.dataclass(frozen=True, eq=False)
class TraceChecksums:
    """The values by which one viewing is recognised. Each is computed when it is first needed."""

    track: Track

    @functools.cached_property
    def signature(self) -> str | None:
        """The signature of the viewing's opening, or None if it is short or varies too little."""
        levels = np.rint(self._opening(_OPENING[None])).astype(int)
        if not len(levels) or _variation(levels)[0] < _MIN_VARIATION:
            return None
        return _text(levels[0].tolist())

    @functools.cached_property
    def mark(self) -> str | None:
        """A checksum of where the viewer looks at five instants, two seconds apart, to within 3°.

        It stands in for a signature, but survives only renaming and rounding. A viewing that is too
        short, or that hardly moves, has none.
        """
        frames = self._start + _MARKED_FRAMES
        if frames[-1] >= len(self.track.valid):
            return None
        angles = np.stack(sphere.to_lonlat(self.track.directions[frames]))
        cells = np.floor(angles / _CELL_DEGREES + _CELL_OFFSET)
        moves = len(set(cells[0])) > 2
        return f"{zlib.crc32(cells.astype('<i2').tobytes()):08x}" if moves else None

    @functools.cached_property
    def openings(self) -> Levels:
        """The unrounded signatures of the opening, for each time shift and frame rate to try."""
        return self._opening(_OPENINGS_OF_COPIES)

    @functools.cached_property
    def passages(self) -> Levels:
        """The unrounded signatures of the passages, for each frame rate to try."""
        return _passages(self.track, _COPY_REACH, _PASSAGES_OF_COPIES)[1]

    @property
    def _start(self) -> int:
        """The first frame of the second in which the viewing's log starts."""
        valid = self.track.valid
        return int(valid.argmax()) // FPS * FPS if valid.any() else 0

    def _opening(self, clocks: Int[np.ndarray, "clocks edges"]) -> Levels:
        edges = _covered(self.track, self._start + clocks)
        return _levels(_running_sums(self.track, int(edges.max(initial=0))), edges)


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


def of_passages(tracks: Iterable[Track]) -> list[str]:
    """Return signatures of passages from all through one video, given the tracks of its viewings.

    Each viewing gives at most one passage for each 9 s of the video. Only the 16 most varied of
    those are kept, so the number of signatures does not grow with the audience.
    """
    stretches = collections.defaultdict(list)
    for track in tracks:
        starts, levels = _passages(track, _ORIGINAL_REACH, _PASSAGE[None])
        levels = np.rint(levels).astype(int)
        median = np.sort(abs(np.diff(levels)))[:, _STEPS // 2 - 1]  # The middle one of 13.
        rows = sorted(zip(median.tolist(), starts.tolist(), levels.tolist(), strict=True))
        best = {start // _STRETCH: (x, own) for x, start, own in rows if x >= _MIN_MEDIAN_VARIATION}
        for stretch, passage in best.items():
            stretches[stretch].append(passage)
    return [_text(x) for own in stretches.values() for _, x in sorted(own)[-_MOST_PASSAGES:]]


def matches(signatures: Sequence[str], viewings: Sequence[Levels], limit: float) -> list[Match]:
    """Find the viewings that may be copies of those that some signatures were made from.

    The distance between two rows of levels is the root mean square of their differences.

    Args:
        signatures: The signatures of the originals.
        viewings: The `openings` or the `passages` of each viewing that may be a copy.
        limit: The largest distance of a match, as a multiple of the signature's tolerance.

    Returns:
        A match for each row of a viewing that is within that distance of a signature.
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
    near = tree.query_ball_point(wanted[asked], limit * radius[asked], workers=cores())
    for index, rows in (pair for pair in zip(asked.tolist(), near, strict=True) if pair[1]):
        distances = np.linalg.norm(offered[rows] - wanted[index], axis=1) / radius[index]
        found += map(Match, [index] * len(rows), owner[rows].tolist(), distances.tolist())
    return found


def _passages(
    track: Track, reach: int, clocks: Int[np.ndarray, "clocks edges"]
) -> tuple[Int[np.ndarray, " passages"], Float[np.ndarray, "passages steps"]]:
    """Return the first frame and the levels of the passage around each turn of the head.

    A turn is a step that is larger than any other within `reach` frames. Each row of `clocks` gives
    one passage for each turn. It holds the frames that bound the spans, counted from the turn.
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
    """Return the level of each step between consecutive spans, given a track's `_running_sums`.

    A row of `edges` has the frames at which the spans of one signature begin and end.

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

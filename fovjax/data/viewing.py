"""One person's pass through one video, on the clock that all data sets share."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fovjax import sphere
from fovjax.geometry.frames import FPS

MAX_SECONDS = 24 * 3600

# A gap is bridged if it is within either limit.
MAX_GAP_SECONDS = 1.0
MAX_GAP_STEPS = 3

_TOLERANCE = 1e-6  # In frames or seconds: 0.1 * 30 is not quite 3 in binary.


class Track(NamedTuple):
    """Head directions at k/30 s of video time, from k = 0.

    A frame that lies between two samples depends on the later one. `delay` counts the frames until
    that sample is taken, so that a window's past can leave out what was not yet known.
    """

    directions: Float[np.ndarray, "frames 3"]
    valid: Bool[np.ndarray, " frames"]
    delay: Int[np.ndarray, " frames"]

    @classmethod
    def from_frames(cls, directions: Float[np.ndarray, "frames 3"]) -> "Track":
        """A track that was sampled at exactly 30 Hz from time 0."""
        count = len(directions)
        return cls(directions.astype(np.float32), np.ones(count, bool), np.zeros(count, np.int32))

    def copy_to(self, start: int, directions: np.ndarray, valid: np.ndarray) -> None:
        """Fill empty arrays with the frames from any index on, as far as the track has them."""
        inside, skipped = slice(max(start, 0), max(start + len(valid), 0)), max(-start, 0)
        place = slice(skipped, skipped + len(self.valid[inside]))
        directions[place], valid[place] = self.directions[inside], self.valid[inside]


class Viewing(NamedTuple):
    """A track, and whose it is. `viewing` counts a person's passes through the video from 0."""

    video: str
    viewer: str
    viewing: int
    track: Track


def frame_at(time: float) -> int:
    """The first frame that is not before a time."""
    return math.ceil(time * FPS - _TOLERANCE)


def longest_step(time: Float[np.ndarray, " samples"]) -> float:
    """The longest gap in a log that is bridged."""
    usual = float(np.median(np.diff(time))) if len(time) > 1 else 0
    return max(MAX_GAP_SECONDS, MAX_GAP_STEPS * usual) + _TOLERANCE


def resample(
    time: Float[np.ndarray, " samples"], directions: Float[np.ndarray, "samples 3"], first: int = 0
) -> Track:
    """Interpolate samples at rising times: linearly between vectors, then to unit length.

    Frames before the first sample and inside a long gap are not valid. The track begins with frame
    `first` and ends with the last sample.
    """
    position = time * FPS
    frame = np.arange(first, np.floor(position[-1] + _TOLERANCE) + 1)
    after = np.minimum(np.searchsorted(position, frame - _TOLERANCE), len(time) - 1)
    delay = np.ceil(position[after] - frame - _TOLERANCE).astype(np.int32)

    bridged = np.concatenate([[False], np.diff(time) <= longest_step(time)])
    valid = (delay == 0) | bridged[after]

    mixed = np.stack([np.interp(frame, position, axis) for axis in directions.T], axis=-1)
    return Track(
        np.where(valid[:, None], sphere.unit(mixed), 0).astype(np.float32),
        valid,
        np.where(valid, delay, 0),
    )

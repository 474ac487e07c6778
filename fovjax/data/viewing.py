"""Represents one person's pass through one video, on the 30 Hz clock that all data sets share."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fovjax.data import resampling
from fovjax.data.columns import Scalar, Times, certainly, median, previous, steps_to
from fovjax.data.resampling import TOLERANCE
from fovjax.geometry.frames import FPS, HELD_FRAMES

MAX_SECONDS = 24 * 3600  # No time in a video may be later.

# A step between two samples is a gap if it exceeds both limits, in seconds and in usual steps.
MAX_GAP_SECONDS = 1.0
MAX_GAP_STEPS = 3

ViewingId = tuple[str, str, int]  # The first three fields of a `Viewing`.


class Track(NamedTuple):
    """Head directions at 30 frames a second.

    Frame k is at k/30 s of video time, unless the track was resampled from a later first frame.

    Attributes:
        directions: A unit vector for each frame, or zero where the frame is not valid.
        valid: Whether each frame is covered by the log. A viewer's history never reaches back
            across a frame that is not.
        delay: The number of frames until each frame becomes known. A frame between two samples
            depends on the later one, and the delay lets a window's past leave it out until that
            sample has been taken. It is negative for a frame at which playback paused.
    """

    directions: Float[np.ndarray, "frames 3"]
    valid: Bool[np.ndarray, " frames"]
    delay: Int[np.ndarray, " frames"]

    @classmethod
    def from_frames(cls, directions: Float[np.ndarray, "frames 3"]) -> "Track":
        """Make a track from directions that were sampled at exactly 30 Hz from time 0.

        Args:
            directions: A unit vector for each frame.

        Returns:
            A track in which every frame is valid and has no delay.
        """
        count = len(directions)
        return cls(directions.astype(np.float32), np.ones(count, bool), np.zeros(count, np.int32))

    def copy_to(self, start: int, directions: np.ndarray, valid: np.ndarray) -> None:
        """Copy consecutive frames into arrays. Entries outside the track are left unchanged.

        Args:
            start: The frame that goes to index 0. It may be negative or past the track's end.
            directions: The array of shape [frames, 3] that receives the directions.
            valid: The array of shape [frames] that receives the mask.
        """
        inside, skipped = slice(max(start, 0), max(start + len(valid), 0)), max(-start, 0)
        place = slice(skipped, skipped + len(self.valid[inside]))
        directions[place], valid[place] = self.directions[inside], self.valid[inside]


class Viewing(NamedTuple):
    """One person's pass through one video.

    Attributes:
        video: The video's id.
        viewer: The person's id.
        viewing: The number of this pass among the person's passes through the video, from 0.
        track: Where the person looked.
    """

    video: str
    viewer: str
    viewing: int
    track: Track


def frame_at(time: float) -> int:
    """Return the first frame at or after a time in seconds.

    A frame's time that was rounded to float32, as 41.7 is to 41.70000076, still means that frame.
    """
    nearest = round(time * FPS)
    if float(np.float32(nearest / FPS)) == time:
        return nearest
    return math.ceil(time * FPS - TOLERANCE)


def usual_step(time: Times) -> Scalar:
    """Return the median of the seconds by which a log's time advances, or 0 if it never does."""
    steps = time[1:] - time[:-1]
    return median(steps, steps > 0, 0)


def longest_step(time: Times) -> Scalar:
    """Return the longest step between two samples, in seconds, that is no gap in a log.

    It is 1 s or three times the usual step, whichever is longer. `resample` interpolates over it.
    """
    xp, steps = time.__array_namespace__(), time[1:] - time[:-1]
    slow = xp.count_nonzero(steps > MAX_GAP_SECONDS / MAX_GAP_STEPS)
    if certainly(2 * slow < xp.count_nonzero(steps > 0)):
        return MAX_GAP_SECONDS + TOLERANCE  # Most logs are this fast, and need no median.
    return xp.maximum(MAX_GAP_SECONDS, MAX_GAP_STEPS * usual_step(time)) + TOLERANCE


def with_breaks(
    time: Float[np.ndarray, " samples"],
    values: Float[np.ndarray, "samples size"],
    breaks: Int[np.ndarray, " breaks"],
    pauses: Int[np.ndarray, " pauses"],
) -> tuple[Float[np.ndarray, " rows"], Float[np.ndarray, "rows size"]]:
    """Insert the rows of NaN by which `resample` recognises breaks and pauses.

    Args:
        time: The increasing times of the samples, in seconds.
        values: The direction of each sample.
        breaks: The indices of the samples that follow a pause, a seek or a gap.
        pauses: The indices of the samples at which playback paused.

    Returns:
        The times and the values, with a row of NaN values before each of those samples.
    """
    if not (len(breaks) or len(pauses)):
        return time, values
    marks = np.union1d(breaks, pauses)
    at = np.where(np.isin(marks, pauses), time[marks], (time[marks - 1] + time[marks]) / 2)
    return np.insert(time, marks, at), np.insert(values, marks, np.nan, axis=0)


def resample(
    time: Float[np.ndarray, " samples"], directions: Float[np.ndarray, "samples 3"], first: int = 0
) -> Track:
    """Resample a log of head directions to 30 frames a second.

    Vectors are interpolated linearly and then scaled to unit length.

    Args:
        time: The increasing times of one or more samples, in seconds of video.
        directions: The unit vector of each sample. A row of NaN between two samples marks a break,
            such as a seek. If it has the time of the sample after it, playback paused there.
        first: The frame of the video with which the track begins.

    Returns:
        The frames from `first` up to the last sample. Frames before the first sample are not valid.
            Nor are those inside a break, or inside a gap that exceeds both 1 s and three times the
            median step. A break always takes at least the frame before the sample that follows it.
    """
    marked = np.isnan(directions[:, 0])
    after_break = previous(marked, False)[~marked]
    paused = after_break & (steps_to(time) == 0)[~marked]
    time, directions = time[~marked], directions[~marked]

    position = time * FPS
    frame = np.arange(first, np.floor(position[-1] + TOLERANCE) + 1)
    after = np.minimum(np.searchsorted(position, frame - TOLERANCE), len(time) - 1)
    delay = np.ceil(position[after] - frame - TOLERANCE).astype(np.int32)

    bridged = np.concatenate([[False], np.diff(time) <= longest_step(time)]) & ~after_break
    valid = (delay == 0) | bridged[after]
    taken = np.ceil(position[after_break] - TOLERANCE).astype(int) - 1 - first
    valid[taken[taken >= 0]] = False
    delay[(delay == 0) & paused[after]] = -HELD_FRAMES

    before, share = resampling.places(position, frame)
    axes = directions.T.astype(float, order="C")
    start, end = (axes.take(k, axis=1, mode="clip") for k in (before, before + 1))
    resampled = np.where(valid[:, None], resampling.interpolate(start, end, share), 0)
    return Track(resampled.astype(np.float32, order="C"), valid, np.where(valid, delay, 0))

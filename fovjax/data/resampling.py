"""Turns samples that were taken at any rate into frames, for the corpus, for serving and for ONNX.

The functions take NumPy's arrays or JAX's, as `fovjax.data.columns` explains. A sample's position
is its time counted in frames, which need not be a whole number.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fovjax.data import columns
from fovjax.data.columns import Scalar, at
from fovjax.geometry.frames import FPS, PAST

TOLERANCE = 1e-6  # Absorbs rounding, in frames or seconds: 0.1 has no exact binary form.

_PAST_FRAMES = np.arange(1.0 - PAST * FPS, 1)  # They are counted from the last.


class Places(NamedTuple):
    """Says where some frames lie among a log's samples.

    Attributes:
        before: The index of the sample at or before each frame, or else of the first sample.
        share: How far the frame lies towards the next sample. It is 0 outside the log.
    """

    before: Int[Any, " frames"]
    share: Float[Any, " frames"]


def places(position: Float[Any, " samples"], frames: Float[Any, " frames"]) -> Places:
    """Return the sample before each of some consecutive frames, and how far on the frame lies.

    `position` has the increasing times of one or more samples, counted in frames.
    """
    xp = position.__array_namespace__()
    if xp is np:
        place = np.interp(frames, position, np.arange(len(position)))
        before = place.astype(int)
        return Places(before, place - before)
    # A graph cannot search, so it counts the samples that come before each frame.
    is_sample = columns.is_row(position)
    reached = xp.ceil(xp.where(is_sample, position, 0) - frames[0]).clip(0, len(frames))
    passed = columns.totals(reached.astype(np.int32), is_sample, len(frames) + 1)[:-1].cumsum()
    before = xp.maximum(passed.astype(np.int32) - 1, 0)
    share = (frames - at(position, before)) / at(columns.steps_from(position), before)
    return Places(before, xp.where(share > 0, share, 0))


def interpolate(
    before: Float[Any, "3 frames"], after: Float[Any, "3 frames"], share: Float[Any, " frames"]
) -> Float[Any, "frames 3"]:
    """Return the unit vectors that lie a `share` of the way from `before` to `after`.

    They are interpolated linearly, and then scaled to unit length. A share of 0 or 1 gives that
    vector exactly. The arguments have the coordinates first, as a CPU is slow on rows of three.
    """
    xp, step = before.__array_namespace__(), after - before
    is_exact, share = xp.minimum(share, 1 - share) < TOLERANCE, share[None]
    mixed = xp.where(share < 0.5, before + share * step, after - (1 - share) * step)
    length = xp.sqrt(xp.maximum(sum(axis * axis for axis in mixed), 1e-36))
    return (mixed * xp.where(is_exact, 1, 1 / length)[None]).T


def past(
    position: Float[Any, " samples"], newest: Scalar, played: Scalar
) -> tuple[Places, Bool[Any, " 300"]]:
    """Find where the 300 frames of a viewer's last 10 s lie among their samples.

    Args:
        position: The increasing times of the samples since the last pause, seek or gap. They are
            counted in frames from the last of the 300, so most are negative.
        newest: The last of those times.
        played: The number of frames from the start of the video to the last of the 300.

    Returns:
        The places of the frames, and which frames are known. Those are the frames of the video
        that lie between the first and the last sample. If there is no such frame, the last frame
        before the newest sample is known, and takes that sample's direction.
    """
    xp = position.__array_namespace__()
    low, high = (min, max) if xp is np else (xp.minimum, xp.maximum)  # Python's are faster.
    first, last = high(position[0], -played) - TOLERANCE, low((newest + TOLERANCE) // 1, 0)
    known = (low(first, last) <= _PAST_FRAMES) & (last >= _PAST_FRAMES)
    # Frames that are moved beyond the last sample all show that sample.
    beyond = (first > last) * (2.0 * PAST * FPS)
    return places(position, _PAST_FRAMES + beyond), known

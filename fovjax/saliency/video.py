"""Reduces a video to small equirectangular frames and computes the optical flow between them."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from fovjax.saliency import decoding, tags
from fovjax.saliency.layout import Layout
from fovjax.saliency.options import VideoOptions

WIDTH, HEIGHT = 256, 128  # The size in pixels at which the flow is computed.
SEAM = WIDTH // 8  # The columns to wrap around each side, for algorithms that assume a flat image.

Frame = UInt8[np.ndarray, "128 256"]
Flow = Float[np.ndarray, "128 256 2"]  # Degrees of arc a second, to the right and downward.

_COS_LAT = np.sin(np.pi * (np.arange(HEIGHT, dtype=np.float32) + 0.5) / HEIGHT)[:, None]


def frames(path: Path, options: VideoOptions | None = None) -> Iterator[tuple[float, Frame]]:
    """Yield each frame's time, in seconds from the first, and its picture in grey at 256 by 128.

    The picture is upright, and is the left eye's if the video is stereo.

    Raises:
        InputError: If the file is damaged or is not a video, if it is not equirectangular, or if
            it may be stereo and neither its tags nor `options` say how. Some of these faults are
            found only after the last frame.
    """
    with decoding.opened(path) as container:
        timed = decoding.timed_frames(container)
        start, first = next(timed)
        layout = Layout(path, tags.read(path, container, first), options or VideoOptions())
        for time, frame in itertools.chain([(start, first)], timed):
            yield time, layout.left_eye(frame, WIDTH, HEIGHT)
    layout.check_halves()


def flows(timed: Iterable[tuple[float, Frame]]) -> Iterator[tuple[float, Flow]]:
    """Yield each frame's time and the dense optical flow from the frame before to that frame.

    The flow is in degrees of arc a second. The first frame has no predecessor, so it is given the
    flow of the second.
    """
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    estimator.setFinestScale(0)  # The presets stop at a quarter of the resolution.
    padded = ((time, wrap_sides(frame)) for time, frame in timed)
    for index, ((before, previous), (time, frame)) in enumerate(itertools.pairwise(padded)):
        backward = estimator.calc(frame, previous, None)[:, SEAM:-SEAM]  # type: ignore[call-overload]
        flow = backward * np.float32(-360 / WIDTH / (time - before))
        flow[..., 0] *= _COS_LAT  # The projection stretches rows toward the poles.
        if index == 0:
            yield before, flow
        yield time, flow


def wrap_sides(image: np.ndarray, columns: int = SEAM) -> np.ndarray:
    """Pad each side of an image with columns from the opposite side, as longitude wraps."""
    return cv2.copyMakeBorder(image, 0, 0, columns, columns, cv2.BORDER_WRAP)

"""Equirectangular video as a stream of small frames, and the optical flow between them."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from fovjax.errors import InputError

WIDTH, HEIGHT = 256, 128  # Of the flow.
SEAM = WIDTH // 8  # Columns copied around, for whatever takes a picture to be flat.
_MISSING_SECONDS = 0.5  # A container's length may be that of a slightly longer sound track.

Frame = UInt8[np.ndarray, "128 256"]
Flow = Float[np.ndarray, "128 256 2"]  # Degrees of arc a second, to the right and downward.

_COS_LAT = np.sin(np.pi * (np.arange(HEIGHT, dtype=np.float32) + 0.5) / HEIGHT)[:, None]


def frames(path: Path) -> Iterator[tuple[float, Frame]]:
    """Each frame in grey, with its time in seconds from the first. A damaged file is refused."""
    # An absolute path, so that FFmpeg takes no name for a URL or one of its own protocols.
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    try:
        rate, length = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
        count, time = 0, -1.0
        while (decoded := capture.read())[0]:
            stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            if stamp <= time:
                raise InputError(f"{path} is corrupt: its clock does not advance at {time:.1f} s.")
            count, time = count + 1, stamp
            grey = cv2.cvtColor(decoded[1], cv2.COLOR_BGR2GRAY)
            # Averaging areas is several times quicker from a whole multiple of the size.
            grey = cv2.resize(grey, (4 * WIDTH, 4 * HEIGHT))
            yield time, cv2.resize(grey, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
    finally:
        capture.release()
    if count < 2:
        raise InputError(f"{path} is corrupt or not a video: it has no two frames to decode.")
    # OpenCV reports damage as an early end, so compare with the length that the file declares.
    if count < length and time + 1 / rate < length / rate - _MISSING_SECONDS:
        raise InputError(
            f"{path} is corrupt or cut off: it ends after {time:.1f} of {length / rate:.1f} s."
        )


def flows(timed: Iterable[tuple[float, Frame]]) -> Iterator[tuple[float, Flow]]:
    """How each pixel of a frame came there from the one before. The first has the second's."""
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    estimator.setFinestScale(0)  # The presets stop at a quarter of the resolution.
    padded = ((time, around(frame)) for time, frame in timed)
    for index, ((before, previous), (time, frame)) in enumerate(itertools.pairwise(padded)):
        backward = estimator.calc(frame, previous, None)[:, SEAM:-SEAM]  # type: ignore[call-overload]
        flow = backward * np.float32(-360 / WIDTH / (time - before))
        flow[..., 0] *= _COS_LAT  # The projection stretches rows toward the poles.
        if index == 0:
            yield before, flow
        yield time, flow


def around(image: np.ndarray, columns: int = SEAM) -> np.ndarray:
    """An image with columns of its left edge added on the right, and the other way round."""
    return cv2.copyMakeBorder(image, 0, 0, columns, columns, cv2.BORDER_WRAP)

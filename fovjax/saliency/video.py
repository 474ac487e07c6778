"""Decodes equirectangular video into small frames and computes the optical flow between them."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import cv2
import numpy as np
from jaxtyping import Float, UInt8

from fovjax.errors import InputError

WIDTH, HEIGHT = 256, 128  # The size in pixels at which the flow is computed.
SEAM = WIDTH // 8  # The columns to wrap around each side, for algorithms that assume a flat image.
_MISSING_SECONDS = 0.5  # A file that lacks more at its end or between two frames is damaged.

Frame = UInt8[np.ndarray, "128 256"]
Flow = Float[np.ndarray, "128 256 2"]  # Degrees of arc a second, to the right and downward.
Stamped = tuple[float | None, av.VideoFrame]  # A frame's timestamp, if it has one, and the frame.

_COS_LAT = np.sin(np.pi * (np.arange(HEIGHT, dtype=np.float32) + 0.5) / HEIGHT)[:, None]


def frames(path: Path) -> Iterator[tuple[float, Frame]]:
    """Yield each frame's time, in seconds from the first, and the frame in grey at 256 by 128.

    PyAV does the decoding, because OpenCV cannot tell a damaged file from a trimmed one.

    Raises:
        InputError: If the file is corrupt, is cut off, is not a video or has fewer than two frames.
    """
    try:
        # FFmpeg could mistake a relative path for a URL or one of its own protocols.
        with av.open(str(path.absolute())) as container:
            if not container.streams.video:
                raise _DamageError("it has no picture")
            rate = float(container.streams.video[0].guessed_rate or 30)
            yield from _timed(_decode(container), rate)
    except (av.FFmpegError, _DamageError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"{path} is corrupt, cut off or not a video: {reason}.") from error


class _DamageError(Exception):
    """Says what is wrong with a video. `frames` adds the file's name."""


def _decode(container: av.container.InputContainer) -> Iterator[Stamped]:
    video, end = container.streams.video[0], 0.0
    tick, avi = float(video.time_base or 0), container.format.name == "avi"
    # Read all streams, because the declared length may be that of a longer sound track.
    for packet in container.demux():
        if (stamp := packet.pts or packet.dts) is not None:
            end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
        for frame in video.decode(packet) if packet.stream is video else ():
            stamp = frame.dts if avi else frame.pts  # An AVI has no times of display.
            yield None if stamp is None else stamp * tick, frame
    # FFmpeg shortens an AVI's duration to fit the size of the file.
    declared = video.frames * tick if avi else (container.duration or 0) / av.time_base
    if end < declared - _MISSING_SECONDS:
        raise _DamageError(f"it ends after {end:.1f} of {declared:.1f} s")


def _timed(decoded: Iterable[Stamped], rate: float) -> Iterator[tuple[float, Frame]]:
    origin, time = None, -1 / rate
    for stamp, frame in decoded:
        previous, time = time, time + 1 / rate
        if stamp is not None:
            origin = stamp - time if origin is None else origin
            time = stamp - origin
        if frame.is_corrupt or not 0 < time - previous < _MISSING_SECONDS + 1 / rate:
            raise _DamageError(f"frames are damaged or missing after {max(previous, 0):.1f} s")
        small = frame.reformat(WIDTH, HEIGHT, "gray", interpolation="AREA")
        yield time, small.to_ndarray().astype(np.uint8)
    if time <= 0:
        raise _DamageError("it has fewer than two frames")


def flows(timed: Iterable[tuple[float, Frame]]) -> Iterator[tuple[float, Flow]]:
    """Yield each frame's time and the motion that brought its pixels from the frame before.

    The flow is in degrees of arc a second. The first frame has no predecessor, so it is given the
    flow of the second.
    """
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
    """Pad each side of an image with columns from the opposite side, as longitude wraps."""
    return cv2.copyMakeBorder(image, 0, 0, columns, columns, cv2.BORDER_WRAP)

"""Encodes one segment of a tile or of the whole picture, and measures its error."""

import io
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import av
import cv2
import numpy as np
from jaxtyping import Float

from fovjax.streaming.options import Rectangle
from fovjax.streaming.source import Picture, planes_of

# A segment is one group of pictures, and all segments of a representation have the same headers.
_X264 = "keyint=infinite:scenecut=0:stitchable=1"
_COLOURS = {"colorspace": "bt709", "color_primaries": "bt709", "color_trc": "bt709"}


class Representation(NamedTuple):
    """One tile, or the whole picture, at one level.

    Attributes:
        rectangle: Its place in the picture.
        crf: x264's constant rate factor.
        shrink: The factor by which it is made smaller along each side.
        threads: The threads of its encoder.
    """

    rectangle: Rectangle
    crf: int
    shrink: int = 1
    threads: int = 1


def encode(pictures: Sequence[Picture], kind: Representation, rate: Fraction, preset: str) -> bytes:
    """Return some pictures as an MP4 file of H.264, which begins with its only key frame."""
    (x, y, width, height), file = kind.rectangle, io.BytesIO()
    options = {"crf": str(kind.crf), "preset": preset, "x264-params": _X264, **_COLOURS}
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", rate, options | {"threads": str(kind.threads)})
        assert isinstance(stream, av.VideoStream)
        stream.width, stream.height = width // kind.shrink, height // kind.shrink
        stream.thread_type = "FRAME"  # Threads that share a frame would cut it into slices.
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame(width, height, "yuv420p")
            for k, plane, whole in zip((1, 2, 2), planes_of(frame), picture, strict=True):
                plane[:] = whole[y // k : (y + height) // k, x // k : (x + width) // k]
            frame.pts = index
            container.mux(stream.encode(frame.reformat(stream.width, stream.height)))
        container.mux(stream.encode())
    return file.getvalue()


def errors(
    file: bytes, pictures: Sequence[Picture], rectangle: Rectangle, tiles: Sequence[Rectangle]
) -> Float[np.ndarray, " tiles"]:
    """Decode a result of `encode`, and return the mean squared error of luma in each of some tiles.

    Each pixel is weighted by its area on the sphere, as in WS-PSNR. The tiles lie in `rectangle`.
    """
    left, top, width, height = rectangle
    own, total = np.s_[top : top + height, left : left + width], np.zeros((height, width), "f4")
    with av.open(io.BytesIO(file), "r") as container:
        container.streams.video[0].thread_count = 1
        for frame, (luma, *_) in zip(container.decode(video=0), pictures, strict=True):
            decoded = cv2.resize(planes_of(frame)[0], (width, height))
            cv2.accumulateSquare(cv2.absdiff(decoded, luma[own]), total)
    rows = len(pictures[0][0])
    area, means = np.sin(np.pi * (np.arange(rows) + 0.5) / rows), []
    for x, y, w, h in tiles:
        by_row = total[y - top : y - top + h, x - left : x - left + w].mean(axis=1)
        means.append(np.average(by_row, weights=area[y : y + h]))
    return np.array(means) / len(pictures)

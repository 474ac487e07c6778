"""Runs the whole pipeline on one video: decoding, optical flow and saliency detection."""

from collections.abc import Iterator
from pathlib import Path

from fovjax.saliency import detectors, video
from fovjax.saliency.maps import TimedMap
from fovjax.saliency.options import VideoOptions


def extract(
    path: Path,
    detector: detectors.Detector = detectors.spectral_residual,
    options: VideoOptions | None = None,
) -> Iterator[TimedMap]:
    """Yield the time in seconds and the saliency map of each frame of a video.

    `detector` turns one frame's optical flow into a map, which is then scaled to lie from 0 to 1.
    `options` settles how to read a video whose tags are missing or wrong.

    Raises:
        InputError: If the file is damaged, is not an equirectangular video or leaves its layout in
            doubt, or if the detector fails.
    """
    for time, flow in video.flows(video.frames(path, options)):
        yield time, detectors.detect(detector, flow)

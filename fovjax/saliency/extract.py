"""Runs the whole pipeline on one video: decoding, optical flow and saliency detection."""

from collections.abc import Iterator
from pathlib import Path

from fovjax.saliency import detectors, video
from fovjax.saliency.maps import TimedMap


def extract(
    path: Path, detector: detectors.Detector = detectors.spectral_residual
) -> Iterator[TimedMap]:
    """Yield the time in seconds and the saliency map of each frame of a video.

    `detector` turns one frame's optical flow into a map, which is then scaled to lie from 0 to 1.

    Raises:
        InputError: If the file is damaged or is not a video, or if the detector fails.
    """
    for time, flow in video.flows(video.frames(path)):
        yield time, detectors.detect(detector, flow)

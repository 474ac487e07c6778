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
    """Compute a video's saliency maps from its optical flow, one frame at a time.

    Args:
        path: An equirectangular video file.
        detector: A function from one frame's optical flow to a map, which is then scaled to 0 to 1.
        options: How to read a video whose tags are missing or wrong.

    Yields:
        Each frame's time in seconds, and its map.

    Raises:
        InputError: If the file is damaged, is not an equirectangular video or may be stereo without
            saying so, or if the detector fails.
    """
    for time, flow in video.flows(video.frames(path, options)):
        yield time, detectors.detect(detector, flow)

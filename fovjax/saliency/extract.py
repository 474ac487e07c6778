"""The whole path for one video."""

from collections.abc import Iterator
from pathlib import Path

from fovjax.saliency import detectors, video
from fovjax.saliency.maps import TimedMap


def extract(
    path: Path, detector: detectors.Detector = detectors.spectral_residual
) -> Iterator[TimedMap]:
    """One saliency map for each frame, with its time."""
    for time, flow in video.flows(video.frames(path)):
        yield time, detectors.detect(detector, flow)

"""Simulated viewings in any amount. Speed does not depend on what people look at."""

import functools
from typing import Any

import numpy as np

from fovjax import models, sphere
from fovjax.data import protocol, simulation
from fovjax.data.viewing import Track, Viewing
from fovjax.geometry.frames import FPS
from fovjax.models.base import Model
from fovjax.training.run import Run, TrainingData

_SECONDS = 35  # ModelInfo as long as a video of Shanghai.


def model(name: str, settings: dict[str, Any] | None, fused: bool) -> Model:
    """Build a model on the XLA path or on the fused kernels. A benchmark never falls back."""
    plain = models.build(name, settings)
    if (chosen := plain.with_kernels() if fused else plain) is None:
        raise ValueError(f"The fused kernels do not cover {name} at this size.")
    return chosen


def viewings(video: int, viewers: int, seconds: int) -> list[Viewing]:
    """One scene's viewers, each turned a little, and played forth and back as long as needed."""
    scene, turns = _scene(), np.random.default_rng(video).normal(0, 20, viewers)
    frame = np.abs(
        (np.arange(seconds * FPS) + scene.shape[1] - 1) % (2 * scene.shape[1] - 2)
        - scene.shape[1]
        + 1
    )
    tracks = (
        sphere.turn(scene[k % len(scene), frame], turn) for k, turn in enumerate(turns.tolist())
    )
    name = simulation.video_name(video)
    return [Viewing(name, f"viewer{k}", 0, Track.from_frames(x)) for k, x in enumerate(tracks)]


def training_data(run: Run, viewers: int, videos: int = 150) -> TrainingData:
    """As many videos as Shanghai has for training, as a small corpus would sit in the cache."""
    every = [v for video in range(videos) for v in viewings(video, viewers, _SECONDS)]
    windows = protocol.window_set(every, protocol.TRAIN)
    return TrainingData.of(windows, windows, run)


@functools.cache
def _scene() -> np.ndarray:
    return np.stack([v.track.directions for v in simulation.simulate(0, 0, 32, 40)])

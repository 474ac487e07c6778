"""Makes any number of simulated viewings cheaply. Speed does not depend on what they show."""

import functools
from typing import Any

import numpy as np

from experiments.benchmarks.transformer import Transformer
from fovjax import models, sphere
from fovjax.data import protocol, simulation
from fovjax.data.viewing import Track, Viewing
from fovjax.geometry.frames import FPS
from fovjax.models.base import Model
from fovjax.training.run import Run, TrainingData

_SECONDS = 35  # About as long as a video of Shanghai.


def model(name: str, settings: dict[str, Any] | None, fused: bool) -> Model:
    """Build a model that runs on the fused GPU kernels if `fused` is set, and otherwise without.

    Raises:
        ValueError: If `fused` is set, and there are no fused kernels for this model at this size.
    """
    plain = models.build(Transformer if name == "transformer" else name, settings)
    if (chosen := plain.with_kernels() if fused else plain) is None:
        raise ValueError(f"The fused kernels do not cover {name} at this size.")
    return chosen


def viewings(video: int, viewers: int, seconds: int) -> list[Viewing]:
    """Return a viewing for each of `viewers` viewers of the video with the number `video`.

    Each is a simulated viewing of one fixed scene, turned by a small random angle, and played
    forwards and backwards until it is `seconds` long.
    """
    scene, turns = _scene(), np.random.default_rng(video).normal(0, 20, viewers)
    frames = np.pad(np.arange(scene.shape[1]), (0, seconds * FPS), "reflect")[: seconds * FPS]
    tracks = (sphere.turn(scene[k % len(scene), frames], x) for k, x in enumerate(turns.tolist()))
    name = simulation.video_name(video)
    return [Viewing(name, f"viewer{k}", 0, Track.from_frames(x)) for k, x in enumerate(tracks)]


def training_data(run: Run, viewers: int, videos: int = 150) -> TrainingData:
    """Return simulated training data, by default with as many videos as Shanghai trains on.

    A smaller corpus would fit in the processor's cache, and make gathering look faster than it is.
    """
    every = [v for video in range(videos) for v in viewings(video, viewers, _SECONDS)]
    windows = protocol.window_set(every, protocol.TRAIN)
    return TrainingData.of(windows, windows, run)


@functools.cache
def _scene() -> np.ndarray:
    return np.stack([v.track.directions for v in simulation.simulate(0, 0, 32, 40)])

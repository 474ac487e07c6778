"""Describes a sweep to measure, and makes its data cheaply. Speed does not depend on the values."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from flax.core import FrozenDict

from experiments.benchmarks.transformer import Transformer
from fovjax import models, sphere
from fovjax.data import protocol, saliency, simulation
from fovjax.data.inputs import GivenInput
from fovjax.data.series import InputSpec, Series
from fovjax.data.viewing import Track, Viewing
from fovjax.geometry.frames import FPS, FUTURE
from fovjax.models.base import Model, specs_of
from fovjax.training.recipe import Member, Recipe
from fovjax.training.run import Run, TrainingData

SECONDS = 35  # About as long as a video of Shanghai.
LEARNING_RATE = 1e-3


class Workload(NamedTuple):
    """A sweep of one model on simulated viewings, whose members differ only in their seeds.

    Attributes:
        model: The model's name, its class, or "transformer" for the tutorial's own model.
        members: The number of members.
        recipe: The training settings that differ from the model's own.
        settings: The model's settings that differ from its defaults.
        fused: Whether to use the fused GPU kernels.
        videos: The number of videos, by default as many as Shanghai trains on. Fewer would fit in
            the processor's cache, and make gathering the windows look faster than it is.
        viewers: The number of viewers of each video.
        horizon: How many future seconds the loss covers.
    """

    model: Any
    members: int
    recipe: Mapping[str, Any] = FrozenDict(batch=32)
    settings: Mapping[str, Any] = FrozenDict()
    fused: bool = False
    videos: int = 150
    viewers: int = 34
    horizon: int = FUTURE

    def built(self) -> Model:
        """Build the model.

        Raises:
            ValueError: If `fused` is set, and there are no fused kernels for it at this size.
        """
        kind = Transformer if self.model == "transformer" else self.model
        plain = models.build(kind, self.settings)
        if (model := plain.with_kernels() if self.fused else plain) is None:
            raise ValueError(f"The fused kernels do not cover {self.model} at this size.")
        return model

    def sweep(self, bfloat16: bool, **recipe: Any) -> tuple[Run, list[Member], TrainingData]:
        """Return the first three arguments of `CompiledSweep`: the run, the members and the data.

        `bfloat16` is whether matrix products use that type, and `recipe` has further settings.
        """
        model = self.built()
        run = Run(model, Recipe(**{**model.recipe, **self.recipe, **recipe}), bfloat16)
        members = [Member(seed, LEARNING_RATE, self.horizon) for seed in range(self.members)]
        train = windows(self.videos, self.viewers, protocol.TRAIN)
        train = with_inputs(train, model)
        return run, members, TrainingData.of(train, train, run)


def with_inputs(windows: protocol.WindowSet, model: Model) -> protocol.WindowSet:
    """Return some windows with random values of each input that a model reads."""
    given = {x.name: GivenInput(x, random_series(x, windows.videos)) for x in specs_of(model)}
    return windows.with_inputs(given)


def random_series(spec: InputSpec, videos: Iterable[str]) -> dict[Any, Series]:
    """Return a series of random values for each video. Saliency maps are bytes, as in files."""
    assert spec.rate is not None
    rng, shape = np.random.default_rng(0), (round(SECONDS * spec.rate), *spec.shape)
    if spec == saliency.SPEC:
        return {
            video: saliency.as_series(rng.integers(256, size=shape, dtype=np.uint8))
            for video in videos
        }
    return {video: Series(rng.random(shape, np.float32), spec.rate) for video in videos}


def windows(videos: int, viewers: int, rule: protocol.WindowRule) -> protocol.WindowSet:
    """Return the windows that `rule` takes from so many videos, each with so many viewers."""
    every = [one for video in range(videos) for one in viewings(video, viewers, SECONDS)]
    return protocol.window_set(every, rule)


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


@functools.cache
def _scene() -> np.ndarray:
    return np.stack([v.track.directions for v in simulation.simulate(0, 0, 32, 40)])

"""Defines the validated, frozen settings that say how a model is trained."""

import itertools
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from fovjax._runtime.settings import Set, Settings, Sorted
from fovjax.data.augment import Change
from fovjax.geometry.frames import FUTURE


class Recipe(Settings, frozen=True):
    """Says how one model is trained.

    The learning rate has a linear warm-up, and then a cosine decay to zero. Training proceeds in
    rounds, each of which ends with a validation.

    Attributes:
        steps: The total number of updates.
        batch: The number of windows in one update.
        targets_per_moment: How many of a batch's windows are drawn from the same moment of the same
            video, each with its own target viewer. It must divide `batch`.
        validations: How many times the parameters are validated, at even intervals.
        validation_windows: The most windows to validate on. A larger set is thinned out evenly.
        warmup: The share of the steps over which the learning rate rises.
        clip: The largest global norm of a gradient.
        optimizer: "adam", or "muon" to use Muon for the matrices and Adam for the rest.
        weight_decay: The weight decay of the matrices, as a multiple of the learning rate.
        augment: The random changes that are made to training windows.
        even_videos: Whether to draw each video in proportion to the square root of its number of
            windows, so that long videos do not dominate.
    """

    steps: PositiveInt = 4000
    batch: PositiveInt = 128
    targets_per_moment: PositiveInt = 1
    validations: PositiveInt = 20
    validation_windows: PositiveInt = 8192
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.05
    clip: PositiveFloat = 1.0
    optimizer: Literal["adam", "muon"] = "adam"
    weight_decay: NonNegativeFloat = 0.0
    augment: Set[Change] = ()
    even_videos: bool = False

    def model_post_init(self, context: Any) -> None:
        """Raise a `ValueError` unless `targets_per_moment` divides `batch`."""
        if self.batch % self.targets_per_moment:
            raise ValueError(f"batch must be a multiple of {self.targets_per_moment} targets")

    @property
    def round_steps(self) -> int:
        """The number of steps in a round, which is the span between two validations."""
        return -(-self.steps // self.validations)

    @property
    def rounds(self) -> int:
        """The number of rounds. Any steps of the last beyond `steps` have a learning rate of 0."""
        return -(-self.steps // self.round_steps)

    def step_after(self, rounds: int) -> int:
        """Return the number of steps that are done after a number of rounds."""
        return min(rounds * self.round_steps, self.steps)


class Member(NamedTuple):
    """One run of a sweep. A field is an array if members are stacked, and None for a baseline.

    Attributes:
        seed: The seed of the initial parameters and of the batches.
        learning_rate: The peak learning rate.
        horizon: The number of future seconds that the loss counts.
    """

    seed: Any
    learning_rate: Any
    horizon: Any


BASELINE = Member(None, None, None)


class Sweep(Settings, frozen=True):
    """Lists the runs to train, one for each combination of the three fields.

    Attributes:
        seeds: The random seeds.
        learning_rates: The peak learning rates.
        horizons: The numbers of future seconds to train for.
    """

    seeds: Sorted[Annotated[int, Field(ge=0, lt=2**31)]] = (0, 1, 2)
    learning_rates: Sorted[PositiveFloat] = (3e-3,)
    horizons: Sorted[Annotated[int, Field(ge=1, le=FUTURE)]] = (FUTURE,)

    @property
    def members(self) -> list[Member]:
        """Every combination of seed, learning rate and horizon, with the horizon changing fastest.

        All arrays that have a member axis are in this order.
        """
        combinations = itertools.product(self.seeds, self.learning_rates, self.horizons)
        return [Member(*values) for values in combinations]

"""Validated, frozen settings that say how a model is trained."""

import itertools
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from fovjax._runtime.settings import Set, Settings, Sorted
from fovjax.data.augment import Change
from fovjax.geometry.frames import FUTURE


class Recipe(Settings, frozen=True):
    """How one model is trained. The learning rate has a linear warm-up and a cosine decay to zero.

    Attributes:
        steps: Updates in all.
        batch: Windows in an update.
        targets_per_moment: How many of them come from one moment of one video.
        validations: How often the parameters are validated, evenly over the steps.
        validation_windows: The most windows to validate on. More are thinned out evenly.
        warmup: The share of the steps over which the learning rate rises.
        clip: The largest global norm of a gradient.
        optimizer: Adam, or Muon for the matrices and Adam for the rest.
        weight_decay: Of the matrices, as a multiple of the learning rate.
        augment: The random changes made to training windows.
        even_videos: Draw a video by the square root of its windows, so that long ones do not rule.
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
        """Check that a batch is made of whole moments."""
        if self.batch % self.targets_per_moment:
            raise ValueError(f"batch must be a multiple of {self.targets_per_moment} targets")

    @property
    def round_steps(self) -> int:
        """Steps between two validations."""
        return -(-self.steps // self.validations)

    @property
    def rounds(self) -> int:
        """Rounds in all. Steps of the last one past `steps` have a learning rate of zero."""
        return -(-self.steps // self.round_steps)

    def step_after(self, rounds: int) -> int:
        """The steps done after so many rounds."""
        return min(rounds * self.round_steps, self.steps)


class Member(NamedTuple):
    """One run of a sweep. `horizon` is the number of future seconds that its loss counts."""

    seed: Any
    learning_rate: Any
    horizon: Any


BASELINE = Member(None, None, None)


class Sweep(Settings, frozen=True):
    """The runs to train: every combination."""

    seeds: Sorted[Annotated[int, Field(ge=0, lt=2**31)]] = (0, 1, 2)
    learning_rates: Sorted[PositiveFloat] = (3e-3,)
    horizons: Sorted[Annotated[int, Field(ge=1, le=FUTURE)]] = (FUTURE,)

    @property
    def members(self) -> list[Member]:
        """In the order of every array that has a member axis."""
        return [
            *map(Member._make, itertools.product(self.seeds, self.learning_rates, self.horizons))
        ]

"""Defines the validated, frozen settings that say how a model is trained."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np
import optax
from flax.core import FrozenDict
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)

from fovjax import models
from fovjax._runtime.settings import Set, Settings, Sorted
from fovjax.data.augment import Change
from fovjax.geometry.frames import FUTURE
from fovjax.training import functions

_Function = Annotated[str, BeforeValidator(functions.name_of)]  # A function is kept as its name.


def several(given: Any) -> Any:
    """Return the values to sweep for one setting as a tuple, given an iterable or one value."""
    is_one = isinstance(given, str | Mapping | optax.GradientTransformation)
    values = given if isinstance(given, Iterable) and not is_one else [given]
    return tuple(models.hashable(x.item() if isinstance(x, np.generic) else x) for x in values)


class Recipe(Settings, frozen=True):
    """Says how one model is trained.

    Training proceeds in rounds, each of which ends with a validation. In a config, a function is
    named as "package.module:function".

    Attributes:
        steps: The total number of updates.
        batch: The number of windows in one update.
        targets_per_moment: How many of a batch's windows are drawn from the same instant of the
            same video, each with its own target viewer. It must divide `batch`. `ame_hidden`
            encodes their audience only once, so it trains faster with more.
        validations: The most times that the parameters are validated, at even intervals.
        validation_windows: The most windows to validate on. A larger set is thinned out evenly.
        warmup: The share of the steps over which the default schedule rises.
        clip: The largest global norm of a gradient.
        optimizer: "adam", or "muon" to use Muon for the matrices and Adam for the rest. It may also
            be any function from a learning rate to an optax optimiser, such as `optax.lion` or its
            name "lion", or a ready-made optimiser that has its own rate and schedule.
        schedule: A function from the step's number to a factor on the learning rate. By default
            the factor rises linearly to 1, and then falls to 0 along a cosine.
        weight_decay: The weight decay of the matrices, as a multiple of the learning rate. It adds
            to any that the optimiser has itself. With a ready-made optimiser it must be 0.
        loss: A JAX function `loss(forecast, truth)` with a value for each of the 10 future seconds,
            like a metric. It replaces the forecast's own loss in training and validation.
        frozen: The parameters that training leaves unchanged. Each entry names an array or a
            module, as in "Dense_0", and may have wildcards, as in "encoder*".
        augment: The random changes that are made to training windows: any of "mirror", "retime",
            "reverse", "audience", "alone", "lead", "history", "recent" and "sampling".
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
    optimizer: Annotated[_Function, AfterValidator(functions.checked_optimizer)] = "adam"
    schedule: _Function | None = None
    weight_decay: NonNegativeFloat = 0.0
    loss: _Function | None = None
    frozen: Annotated[Set[str], BeforeValidator(several)] = ()
    augment: Annotated[Set[Change], BeforeValidator(several)] = ()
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

    @property
    def validation_steps(self) -> list[int]:
        """The number of steps that are done at each validation."""
        return [self.step_after(done + 1) for done in range(self.rounds)]

    def step_after(self, rounds: int) -> int:
        """Return the number of steps that are done after a number of rounds."""
        return min(rounds * self.round_steps, self.steps)


class Member(NamedTuple):
    """One training run of a sweep.

    The first three fields are None for a baseline. `sweep.stack` makes them arrays over members.

    Attributes:
        seed: The seed of the initial parameters and of the batches.
        learning_rate: The peak learning rate.
        horizon: The number of future seconds that the loss counts.
        settings: Its value of each setting that the sweep's grid has.
    """

    seed: Any
    learning_rate: Any
    horizon: Any
    settings: Mapping[str, Any] = FrozenDict()

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> "Member":
        """Return the member that was stored as these fields."""
        return cls(**fields).with_settings(fields["settings"])

    def stored(self) -> dict[str, Any]:
        """Return the member's fields as JSON values, for `of` to read."""
        return models.as_json(self._asdict())

    def with_settings(self, settings: Mapping[str, Any]) -> "Member":
        """Return the member with these settings in place of its own. They may come from JSON."""
        values = {key: models.hashable(settings[key]) for key in sorted(settings)}
        return self._replace(settings=FrozenDict(values))

    def cells(self) -> dict[str, Any]:
        """Return the member's fields for a table, with settings as text like "clip=1;width=32"."""
        text = ";".join(f"{key}={as_text(value)}" for key, value in self.settings.items())
        return self._asdict() | {"settings": text}


def as_text(value: Any) -> str:
    """Return the value of a setting as it would be typed, such as "0.1" or "(8,8)"."""
    value = models.as_json(value)
    if isinstance(value, list):
        return f"({','.join(map(as_text, value))})"
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def with_functions(
    recipe: Mapping[str, Any], grid: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any], functions.Functions]:
    """Return a recipe's values and a grid with names in place of functions, and those functions.

    Raises:
        InputError: If a name cannot be imported.
    """
    found = functions.Collected()
    named = {key: found.add(key, value) for key, value in recipe.items()}
    swept = {key: [found.add(key, x) for x in several(values)] for key, values in grid.items()}
    return named, swept, found


BASELINE = Member(None, None, None)
# For each of a member's own fields, the field of `Sweep` that lists its values.
AXES = {"seed": "seeds", "learning_rate": "learning_rates", "horizon": "horizons"}


Grid = dict[str, Annotated[tuple[Any, ...], BeforeValidator(several), Field(min_length=1)]]


class Sweep(Settings, frozen=True):
    """Lists the runs to train, one for each combination of seed, rate, horizon and grid values.

    Attributes:
        seeds: The random seeds.
        learning_rates: The peak learning rates.
        horizons: The numbers of future seconds for the loss to count, each from 1 to 10.
        grid: The values to try for settings of the model or its recipe, by name.
    """

    seeds: Sorted[Annotated[int, Field(ge=0, lt=2**31)]] = (0, 1, 2)
    learning_rates: Sorted[PositiveFloat] = (3e-3,)
    horizons: Sorted[Annotated[int, Field(ge=1, le=FUTURE)]] = (FUTURE,)
    grid: Grid = Field(default_factory=dict)

    @property
    def members(self) -> list[Member]:
        """Every combination, with the grid's values changing slowest and the horizon fastest."""
        combinations = itertools.product(self.seeds, self.learning_rates, self.horizons)
        return self._over_grid([Member(*values) for values in combinations])

    def members_of(self, learned: bool) -> list[Member]:
        """Return `members` for a learned model. A baseline gets one for each grid combination."""
        return self.members if learned else self._over_grid([BASELINE])

    def up_to(self, ahead: int) -> "Sweep":
        """Return the sweep with each horizon cut to at most `ahead` seconds."""
        horizons = tuple(sorted({min(horizon, ahead) for horizon in self.horizons}))
        return self.model_copy(update={"horizons": horizons})

    def _over_grid(self, members: list[Member]) -> list[Member]:
        points = (
            dict(zip(self.grid, x, strict=True)) for x in itertools.product(*self.grid.values())
        )
        return [member.with_settings(point) for point in points for member in members]

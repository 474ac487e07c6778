"""Every setting of an experiment with its default, and the checks that a config must pass."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

import tfds_builders
from fovjax import models
from fovjax.data.corpus import MAX_OTHERS
from fovjax.data.saliency import HOW_TO_MAKE
from fovjax.errors import InputError, unknown
from fovjax.metrics import MAX_ALPHA
from fovjax.settings import Distinct, Recipe, Settings, Sorted, Sweep


def _one_of(kind: str, names: Any) -> AfterValidator:
    def check(name: str) -> str:
        if name not in names:
            raise unknown(kind, name, names)
        return name

    return AfterValidator(check)


_TABLES = {"table1": models.TABLE_1, "table2": models.TABLE_2}

ModelName = Annotated[str, _one_of("model", [*models.MODELS, *_TABLES])]
DataSetName = Annotated[str, _one_of("data set", [*tfds_builders.RECORDED, "simulated"])]


class Simulation(Settings, frozen=True):
    """The size of the simulated audience. Twelve videos are the fewest that fill every split."""

    seed: NonNegativeInt = 0
    videos: Annotated[int, Field(ge=12, le=1000)] = 50
    viewers: PositiveInt = 20
    seconds: Annotated[int, Field(ge=20)] = 40
    saliency: bool = False  # Render the scenes as videos, and compute their maps.


class Data(Settings, frozen=True):
    """Where the traces are, and which to train on."""

    train_set: DataSetName = "simulated"
    raw_dir: Path = Path("data")
    cache_dir: Path | None = None  # None leaves it to TFDS.
    saliency_dir: Path | None = None
    max_others: PositiveInt = MAX_OTHERS
    simulated: Simulation = Simulation()


class Train(Settings, frozen=True):
    """What holds for the training of all models."""

    steps: PositiveInt | None = None  # When given, it overrides each model's own.
    cpu_hours: PositiveFloat = 12  # A run that is sure to take longer on a CPU is refused.


class Eval(Settings, frozen=True):
    """What is scored. A change here trains nothing again."""

    test_sets: Distinct[DataSetName] = ("simulated",)
    alphas: Sorted[Annotated[float, Field(gt=0, le=MAX_ALPHA)]] = (1.0, 1.25)
    swap_saliency: bool = False  # A control: also score with another video's maps.


@functools.cache
def _settings_of(name: str) -> type[Settings]:
    """A model's own arguments and, if it is learned, its recipe."""
    fields: dict[str, Any] = {f.name: (f.type, f.default) for f in models.arguments(name)}
    base = Recipe if models.model_class(name).learned else Settings
    return pydantic.create_model(name, __base__=base, **fields)


_PER_MODEL: dict[str, Any] = {n: (_settings_of(n), _settings_of(n)()) for n in models.MODELS}
PerModel = pydantic.create_model("PerModel", __base__=Settings, **_PER_MODEL)


class Config(Settings, frozen=True):
    """An experiment."""

    models: Distinct[ModelName] = ("table1",)
    data: Data = Data()
    sweep: Sweep = Sweep()
    train: Train = Train()
    eval: Eval = Eval()
    per_model: PerModel = PerModel()  # type: ignore[valid-type]

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Validate nested values. The first fault is an `InputError` that names its key."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
        key = ".".join(part for part in fault["loc"] if isinstance(part, str))
        if fault["type"] == "extra_forbidden":
            raise unknown("config key", key, flatten(cls().model_dump()))
        reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
        value = "" if isinstance(fault["input"], Mapping) else f" = {fault['input']!r}"
        raise InputError(f"Config key {key}{value}: {reason}.")

    def model_names(self) -> tuple[list[str], list[str]]:
        """The models to run, and the rows of a table that must wait for saliency maps."""
        names = dict.fromkeys(n for name in self.models for n in _TABLES.get(name, [name]))
        waiting = [n for n in names if "saliency" in models.MODELS[n].reads and not self.has_maps]
        if by_name := [name for name in waiting if name in self.models]:
            raise InputError(f"{by_name[0]} needs saliency maps. {HOW_TO_MAKE}")
        return [name for name in names if name not in waiting], waiting

    @property
    def data_sets(self) -> list[str]:
        """All that are trained or tested on."""
        return list(dict.fromkeys([self.data.train_set, *self.eval.test_sets]))

    @property
    def has_maps(self) -> bool:
        """Whether every data set has saliency maps."""
        rendered = self.data.simulated.saliency and self.data_sets == ["simulated"]
        return rendered or self.data.saliency_dir is not None

    def arguments(self, name: str) -> dict[str, Any]:
        """The arguments of a model's Flax module."""
        return getattr(self.per_model, name).model_dump(
            mode="json", exclude=set(Recipe.model_fields)
        )

    def recipe(self, name: str) -> Recipe:
        """How a learned model is trained."""
        own = getattr(self.per_model, name).model_dump(include=set(Recipe.model_fields))
        return Recipe(**own | self.train.model_dump(include={"steps"}, exclude_none=True))


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested values by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        is_group = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if is_group else {f"{prefix}{key}": value}
    return flat

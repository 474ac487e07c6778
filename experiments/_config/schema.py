"""Every setting of an experiment with its default, and the checks that a config must pass."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

import tfds_builders
from experiments._config import catalogue
from fovjax._runtime import files
from fovjax._runtime.devices import has_fast_bfloat16
from fovjax._runtime.settings import Distinct, Set, Settings, Sorted
from fovjax.data import protocol
from fovjax.data.roster import MAX_OTHERS
from fovjax.data.saliency import HOW_TO_MAKE
from fovjax.errors import InputError, unknown
from fovjax.evaluation.evaluator import ALPHAS, AUDIENCES
from fovjax.geometry.frames import FUTURE, PAST
from fovjax.geometry.views import MAX_ALPHA
from fovjax.models.base import Model
from fovjax.models.kernels import choice
from fovjax.traces.options import TableOptions
from fovjax.training.recipe import Recipe, Sweep

LocalPath = Annotated[Path, AfterValidator(files.local_path)]

DATA_SETS = (*tfds_builders.RECORDED, "simulated", "custom")


def _data_set(name: str) -> str:
    if name not in DATA_SETS:
        raise unknown("data set", name, DATA_SETS)
    return name


def _data_sets(names: str) -> str:
    return "+".join(dict.fromkeys(_data_set(name.strip()) for name in names.split("+")))


class Simulation(Settings, frozen=True):
    """The size of the simulated audience. Twelve videos are the fewest that fill every split."""

    seed: NonNegativeInt = 0
    videos: Annotated[int, Field(ge=12, le=1000)] = 50
    viewers: PositiveInt = 20
    seconds: Annotated[int, Field(ge=20)] = 40
    saliency: bool = False  # Render the scenes as videos, and compute their maps.


class Data(Settings, frozen=True):
    """Where the traces are, and which to train on."""

    train_set: Annotated[str, AfterValidator(_data_sets)] = "simulated"
    raw_dir: LocalPath = Path("data")
    cache_dir: LocalPath | None = None  # None leaves it to TFDS.
    saliency_dir: LocalPath | None = None
    max_others: PositiveInt = MAX_OTHERS
    simulated: Simulation = Simulation()
    tables: TableOptions = TableOptions()  # How `custom` is read.

    @property
    def train_sets(self) -> list[str]:
        """`train_set` may join several with +."""
        return self.train_set.split("+")


_VIDEOS: dict[str, Any] = dict.fromkeys(DATA_SETS, (Set[str], ()))
TestVideos = pydantic.create_model("TestVideos", __base__=Settings, **_VIDEOS)


class ProtocolSettings(Settings, frozen=True):
    """Which windows are scored. The defaults are the paper's. No test videos means a set's own."""

    history: Annotated[int, Field(ge=1, le=PAST)] = PAST
    ahead: Annotated[int, Field(ge=1, le=FUTURE)] = FUTURE
    stride: PositiveInt = protocol.TEST.stride
    test_videos: TestVideos = TestVideos()  # type: ignore[valid-type]

    @property
    def name(self) -> str:
        """Made from the settings, so that two protocols never share one."""
        videos = self.model_dump(exclude_defaults=True).get("test_videos")
        suffix = f"_videos_{files.digest([repr(videos).encode()])[:6]}" if videos else ""
        return protocol.name_of(self.history, self.ahead, self.stride) + suffix

    def applied_to(self, rule: protocol.WindowRule) -> protocol.WindowRule:
        """A split's own way of taking windows, with this history and future."""
        return rule._replace(history=self.history, ahead=self.ahead)


class Train(Settings, frozen=True):
    """What holds for the training of all models."""

    steps: PositiveInt | None = None  # When given, it overrides each model's own.
    cpu_hours: PositiveFloat = 12  # A run that is sure to take longer on a CPU is refused.
    products: Literal["auto", "bfloat16", "float32"] = "auto"  # Of the LSTM layers, in training.
    kernels: choice.Setting = "auto"  # Fused GPU kernels for the LSTM models, in scoring too.

    @property
    def uses_bfloat16(self) -> bool:
        """Whether `products` comes to bfloat16 on the devices at hand."""
        return has_fast_bfloat16() if self.products == "auto" else self.products == "bfloat16"


class Eval(Settings, frozen=True):
    """What is scored. A change here trains nothing again."""

    test_sets: Distinct[Annotated[str, AfterValidator(_data_set)]] = ("simulated",)
    split: Literal["test", "validation"] = "test"
    alphas: Sorted[Annotated[float, Field(gt=0, le=MAX_ALPHA)]] = ALPHAS
    audiences: Set[NonNegativeInt] = AUDIENCES
    swap_saliency: bool = False  # A control: also score with another video's maps.
    allow_seen: bool = False  # Score a model on videos that it was trained on, and mark that.


class Config(Settings, frozen=True):
    """An experiment. `with_models` gives `per_model` its keys, which depend on `models`."""

    models: Distinct[str] = ("table1",)
    init_from: str | None = None
    compare: tuple[LocalPath, ...] = ()
    data: Data = Data()
    protocol: ProtocolSettings = ProtocolSettings()
    sweep: Sweep = Sweep()
    train: Train = Train()
    eval: Eval = Eval()
    per_model: Any = None

    @classmethod
    def defaults(cls, listed: tuple[str, ...] = ()) -> dict[str, Any]:
        """Every key at its default, for fovjax's own models and any others that are listed."""
        return with_models(listed)().model_dump()

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> "Config":
        """Validate nested values. The first fault is an `InputError` that names its key."""
        listed = catalogue.listed(values.get("models", ()))
        try:
            return with_models(listed).model_validate(values)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
        key = ".".join(part for part in fault["loc"] if isinstance(part, str))
        if fault["type"] == "extra_forbidden":
            raise unknown("config key", key, flatten(cls.defaults(listed)))
        reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
        value = "" if isinstance(fault["input"], Mapping) else f" = {fault['input']!r}"
        raise InputError(f"Config key {key}{value}: {reason}.")

    def model_names(self) -> tuple[list[str], list[str]]:
        """The models to run, and the rows of a table that must wait for saliency maps."""
        names = catalogue.expanded(self.models)
        waiting = [n for n in names if "saliency" in self.class_of(n).reads and not self.has_maps]
        if by_name := [name for name in waiting if self.source_of(name) in self.models]:
            then = "Then give --config.data.saliency_dir=DIR."
            raise InputError(f"{by_name[0]} needs saliency maps. {HOW_TO_MAKE} {then}")
        return [name for name in names if name not in waiting], waiting

    def source_of(self, name: str) -> str:
        """A model as `models` lists it: `package.module:Name` for one from elsewhere."""
        return catalogue.expanded(self.models).get(name, name)

    def class_of(self, name: str) -> type[Model]:
        """The class of a model, by the name that `per_model` and the results know it by."""
        return catalogue.class_of(self.source_of(name))

    @property
    def trained_sweep(self) -> Sweep:
        """The sweep, with no horizon past what the protocol lets a model see."""
        horizons = tuple(sorted({min(h, self.protocol.ahead) for h in self.sweep.horizons}))
        return self.sweep.model_copy(update={"horizons": horizons})

    @property
    def trained_protocol(self) -> ProtocolSettings:
        """The protocol, without the parts that only scoring depends on."""
        fields = self.protocol.model_dump(exclude={"stride"})
        videos = {name: fields["test_videos"][name] for name in self.data.train_sets}
        return ProtocolSettings.model_validate(fields | {"test_videos": videos})

    def raw_path(self, name: str) -> Path:
        """Return where a data set's files are. A user's tables alone need no subfolder."""
        alone = name == "custom" and not set(self.data_sets) & set(tfds_builders.RECORDED)
        return self.data.raw_dir if alone else self.data.raw_dir / name

    @property
    def data_sets(self) -> list[str]:
        """All that are trained or tested on."""
        return list(dict.fromkeys([*self.data.train_sets, *self.eval.test_sets]))

    @property
    def has_maps(self) -> bool:
        """Whether every data set has saliency maps."""
        rendered = self.data.simulated.saliency and self.data_sets == ["simulated"]
        return rendered or self.data.saliency_dir is not None

    def arguments(self, name: str) -> dict[str, Any]:
        """The arguments of a model's Flax module."""
        return getattr(self.per_model, name).model_dump(
            mode="json", exclude={"label", *Recipe.model_fields}
        )

    def recipe(self, name: str) -> Recipe:
        """How a learned model is trained."""
        own = getattr(self.per_model, name).model_dump(include=set(Recipe.model_fields))
        if own["augment"] and set(self.class_of(name).reads) - {"others"}:
            raise InputError(f"per_model.{name}.augment works on traces, and not on maps.")
        return Recipe(**own | self.train.model_dump(include={"steps"}, exclude_none=True))


@functools.cache
def with_models(listed: tuple[str, ...]) -> type[Config]:
    """`Config`, with settings for fovjax's own models and for any others that are listed."""
    per_model = catalogue.per_model(listed)
    return pydantic.create_model("Config", __base__=Config, per_model=(per_model, per_model()))


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested values by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        is_group = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if is_group else {f"{prefix}{key}": value}
    return flat

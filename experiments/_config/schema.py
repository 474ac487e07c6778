"""Declares every setting of an experiment, with its default and the checks that it must pass."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

import tfds_builders
from experiments._config import catalogue
from fovjax._runtime import files
from fovjax._runtime.devices import has_fast_bfloat16
from fovjax._runtime.settings import Distinct, Set, Settings, Sorted, checked, flatten
from fovjax.data import protocol
from fovjax.data.roster import MAX_OTHERS
from fovjax.data.saliency import HOW_TO_MAKE
from fovjax.data.series import Kind
from fovjax.errors import InputError, unknown
from fovjax.evaluation.evaluator import ALPHAS, AUDIENCES
from fovjax.evaluation.extras import Extras
from fovjax.evaluation.own_metrics import OwnMetrics, imported
from fovjax.geometry.frames import FUTURE, PAST
from fovjax.geometry.views import MAX_ALPHA
from fovjax.models.base import Model
from fovjax.models.kernels import choice
from fovjax.tables.options import TableOptions
from fovjax.training import grid
from fovjax.training.functions import Functions
from fovjax.training.recipe import Recipe, Sweep, with_functions

LocalPath = Annotated[Path, AfterValidator(files.local_path)]

DATA_SETS = (*tfds_builders.RECORDED, "simulated", "custom")


def _data_set(name: str) -> str:
    if name not in DATA_SETS:
        raise unknown("data set", name, DATA_SETS)
    return name


def _data_sets(names: str) -> str:
    return "+".join(dict.fromkeys(_data_set(name.strip()) for name in names.split("+")))


class Simulation(Settings, frozen=True):
    """Describes the simulated data set.

    Attributes:
        seed: The seed of the scenes and the viewers.
        videos: The number of videos. Twelve are the fewest that fill every split.
        viewers: The number of viewers of each video.
        seconds: The length of each video, in seconds.
        saliency: Whether to compute saliency maps, from the rendered scenes and, for the data set
            `rcqoea`, from its video files. It is ignored if `data.saliency_dir` is given.
    """

    seed: NonNegativeInt = 0
    videos: Annotated[int, Field(ge=12, le=1000)] = 50
    viewers: PositiveInt = 20
    seconds: Annotated[int, Field(ge=20)] = 40
    saliency: bool = False

    @property
    def of_traces(self) -> dict[str, Any]:
        """The settings that the simulated traces depend on."""
        return self.model_dump(exclude={"saliency"})


class Data(Settings, frozen=True):
    """Says where the traces are, and which to train on.

    Attributes:
        train_set: The data set to train on: `simulated`, `custom` or a public one. Several names
            may be joined by +.
        raw_dir: The folder that has a subfolder for each data set, `custom` included. If no public
            set is used, it is the path of the tables of `custom` itself.
        cache_dir: The folder for the prepared data. None leaves the choice to TFDS.
        saliency_dir: The folder of the videos' saliency maps, if there are any.
        inputs: The folder of each named input, by its name. It has a file `<video>.npy` for each
            video, or `<video>/<viewer>.npy` for each viewing, and may have a subfolder for each
            data set.
        input_rates: The steps in a second of each of those inputs, or 0 for one that is shown
            whole.
        input_kinds: For an input that augmentation must mirror, "maps" or "directions".
        max_others: The most other viewers in a window. A larger audience is cut to a fixed sample.
        true_rates: Whether Shanghai's videos are trained and validated on at their true frame
            rates. Scoring always takes 30 logged rows as one second, as the paper does.
        simulated: The settings of the data set `simulated`.
        tables: How the user's own trace tables, which form the data set `custom`, are read.
    """

    train_set: Annotated[str, AfterValidator(_data_sets)] = "simulated"
    raw_dir: LocalPath = Path("data")
    cache_dir: LocalPath | None = None
    saliency_dir: LocalPath | None = None
    inputs: dict[str, LocalPath] = {}  # noqa: RUF012
    input_rates: dict[str, NonNegativeFloat] = {}  # noqa: RUF012
    input_kinds: dict[str, Kind] = {}  # noqa: RUF012
    max_others: PositiveInt = MAX_OTHERS
    true_rates: bool = False
    simulated: Simulation = Simulation()
    tables: TableOptions = TableOptions()

    @property
    def train_sets(self) -> list[str]:
        """The names of the data sets that `train_set` joins with +."""
        return self.train_set.split("+")


_IDS: dict[str, Any] = dict.fromkeys(DATA_SETS, (Set[str], ()))
IdsByDataSet = pydantic.create_model("IdsByDataSet", __base__=Settings, **_IDS)
Tenths = Annotated[int | float, AfterValidator(protocol.in_tenths)]


class ProtocolSettings(Settings, frozen=True):
    """Says how videos are cut into windows, and which videos and viewers are held out.

    The defaults are the paper's.

    Attributes:
        history: The seconds of the viewer's past that a model sees.
        ahead: How many seconds of the future are trained on and scored.
        stride: The seconds between two consecutive test windows of a viewing.
        audience_lead: For a live event, the seconds past now up to which every model is shown the
            other viewers. None shows their whole future, as for a recorded video.
        test_videos: The ids of each data set's test videos. If none are given, the data set's own
            split is used.
        test_viewers: The ids of each data set's test viewers, or by default its own, if it has any.
            They are the only targets in the test videos, and are in no audience and no other split.
        validation_viewers: The ids of each data set's validation viewers. They are the only targets
            in the validation videos, and are not trained on.
        split_by: With "viewer", every split has all videos, and only people are held out. If none
            are named, those are every fifth for testing, and every tenth of the rest to validate.
    """

    history: Annotated[Tenths, Field(ge=1, le=PAST)] = PAST
    ahead: Annotated[int, Field(ge=1, le=FUTURE)] = FUTURE
    stride: Annotated[Tenths, Field(ge=protocol.MIN_STRIDE)] = protocol.TEST.stride
    audience_lead: Annotated[int | float | None, AfterValidator(protocol.checked_lead)] = None
    test_videos: IdsByDataSet = IdsByDataSet()  # type: ignore[valid-type]
    test_viewers: IdsByDataSet = IdsByDataSet()  # type: ignore[valid-type]
    validation_viewers: IdsByDataSet = IdsByDataSet()  # type: ignore[valid-type]
    split_by: Literal["video", "viewer"] = "video"

    @property
    def name(self) -> str:
        """The protocol's name in results, such as `paper` or `1s_to_5s_stride_1`.

        It is made from the settings, so that no two protocols share one.
        """
        return protocol.name_of(self.rule, {name: self.holdout(name) for name in DATA_SETS})

    @property
    def rule(self) -> protocol.WindowRule:
        """The rule of the test windows, as far as it is the same for all data sets."""
        return self.applied_to(protocol.WindowRule(self.stride))

    def holdout(self, data_set: str) -> protocol.Holdout:
        """Return what a data set holds out, where that differs from its builder's own choice."""
        ids = (getattr(getattr(self, key), data_set) for key in protocol.HELD_OUT)
        return protocol.Holdout._make((*ids, self.split_by))

    def applied_to(self, rule: protocol.WindowRule) -> protocol.WindowRule:
        """Return a split's rule for taking windows, with this protocol's spans of time."""
        return rule._replace(**self.model_dump(include={"history", "ahead", "audience_lead"}))


class Train(Settings, frozen=True):
    """Holds the training settings that apply to all models.

    Attributes:
        steps: If given, the number of steps for every model, unless the grid has `steps`.
        cpu_hours: An experiment is refused if a CPU is sure to train for more hours than this. Only
            that of the heatmap models and `track` is estimated, and printed if it is over 15 min.
        products: The dtype in training, "bfloat16" or "float32", of the matrix products in LSTM
            layers, in `crowd`'s encoding of other viewers, and in the Muon optimiser. "auto" is
            bfloat16 on a TPU and on a GPU of compute capability 8 or more. States, parameters,
            validation and scoring stay in float32, so a checkpoint resumes under either dtype.
        kernels: Whether the LSTM models train and are scored on the fused GPU kernels: "fused",
            "xla", or "auto" to use them only if they agree with XLA and are faster.
    """

    steps: PositiveInt | None = None
    cpu_hours: PositiveFloat = 12
    products: Literal["auto", "bfloat16", "float32"] = "auto"
    kernels: choice.Setting = "auto"

    @property
    def uses_bfloat16(self) -> bool:
        """Whether `products` resolves to bfloat16 on the current devices."""
        return has_fast_bfloat16() if self.products == "auto" else self.products == "bfloat16"


class Eval(Settings, frozen=True):
    """Says on which data sets, spanning factors and audience sizes the trained models are scored.

    Changing these settings never causes a model to be trained again.

    Attributes:
        test_sets: The data sets to score on.
        split: Whether to score their "test" videos or their "validation" videos.
            `experiments.windows` and `experiments.score` follow it too.
        alphas: The viewport's spanning factors at which to score. None may exceed 3.
        audiences: The numbers of other viewers to score with, besides the whole audience. They are
            drawn at random for each window, and are the same for every model.
        audience_leads: Values of `protocol.audience_lead` to score with as well, such as (0, 2, 5).
            Each takes as long again. Those that are not shorter than the protocol's are skipped.
        swap_saliency: Whether to score again with each video given the next video's saliency maps
            and other inputs. This control shows whether a model really uses them.
        allow_seen: Whether to score a model on videos that it was trained on. Such scores are
            marked as contaminated.
        metrics: The user's own metrics, each as `package.module:function`.
        per_window: Whether to write a table with the scores of every window.
        reference: The model from which the report's differences are taken. By default, it is the
            one with the lowest MSE.
    """

    test_sets: Distinct[Annotated[str, AfterValidator(_data_set)]] = ("simulated",)
    split: Literal["test", "validation"] = "test"
    alphas: Sorted[Annotated[float, Field(gt=0, le=MAX_ALPHA)]] = ALPHAS
    audiences: Set[NonNegativeInt] = AUDIENCES
    audience_leads: Set[Annotated[Tenths, Field(ge=0, lt=FUTURE)]] = ()
    swap_saliency: bool = False
    allow_seen: bool = False
    metrics: tuple[str, ...] = ()
    per_window: bool = False
    reference: str | None = None

    def extras(self) -> Extras:
        """Import the user's metrics, and return them together with `per_window`.

        Raises:
            InputError: If a metric cannot be imported, or its name is taken.
        """
        return Extras(OwnMetrics(imported(self.metrics)), self.per_window)


class Config(Settings, frozen=True):
    """Holds all settings of an experiment.

    Attributes:
        models: The models to run. Each is a name such as `seq2seq`, a class from another package
            as `package.module:Name`, or `table1` or `table2` for all models of the paper's Table I
            or II.
        init_from: An export to fine-tune, or `pretrained` for the shipped model. The listed model
            of the same kind starts from its weights and takes its settings.
        compare: Other workdirs whose finished models join the report. They are scored on this run's
            windows, and their workdirs are only read. A name that is taken becomes `name@folder`.
        pretrained: Shipped models or exports to score as they are, in rows named like
            `shipped_crowd` or `pretrained_<folder>`. Each must have been trained on at least this
            protocol's history.
        data: Where the traces are, and which to train on.
        protocol: How videos are cut into windows (history, lead time, stride and the audience's
            lead), and which videos and viewers are held out. All but the stride affect training.
        sweep: The seeds, learning rates, horizons and grid of settings to train.
        train: The training settings that apply to all models.
        eval: The data sets, spanning factors and audience sizes on which the trained models are
            scored. None of this affects training.
        per_model: Each model's `label`, its arguments and the keys of its `Recipe`, by its name.
    """

    models: Distinct[str] = ("table1",)
    init_from: str | None = None
    compare: tuple[LocalPath, ...] = ()
    pretrained: tuple[str, ...] = ()
    data: Data = Data()
    protocol: ProtocolSettings = ProtocolSettings()
    sweep: Sweep = Sweep()
    train: Train = Train()
    eval: Eval = Eval()
    per_model: Any = None  # Its keys depend on `models`, so `with_models` gives it a type.

    @classmethod
    def defaults(cls, listed: tuple[str, ...] = ()) -> dict[str, Any]:
        """Return the default settings as nested dictionaries.

        Their `per_model` covers all of fovjax's models and those in `listed`, a config's `models`.
        """
        return with_models(listed)().model_dump()

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> "Config":
        """Validate nested values, and return them as a config.

        Raises:
            InputError: If a key is unknown or a value is invalid. It names the first such key.
        """
        listed = catalogue.listed(values.get("models", ()))
        known = flatten(cls.defaults(listed))
        return checked(with_models(listed), values, "config key", known)

    def model_names(self) -> tuple[list[str], list[str]]:
        """Return the names of the models to run, and of those skipped for lack of saliency maps.

        A model is skipped only if `models` includes it through `table1` or `table2`.

        Raises:
            InputError: If a model that is listed by its own name needs maps, and there are none.
        """
        names = catalogue.expanded(self.models)
        waiting = [n for n in names if "saliency" in self.class_of(n).reads and not self.has_maps]
        if by_name := [name for name in waiting if self.source_of(name) in self.models]:
            then = "Then give --config.data.saliency_dir=DIR."
            raise InputError(f"{by_name[0]} needs saliency maps. {HOW_TO_MAKE} {then}")
        return [name for name in names if name not in waiting], waiting

    def source_of(self, name: str) -> str:
        """Return `package.module:Name` for a model from another package, and otherwise `name`."""
        return catalogue.expanded(self.models).get(name, name)

    def class_of(self, name: str) -> type[Model]:
        """Return the class of a model, given its name in `per_model` and the results."""
        return catalogue.class_of(self.source_of(name))

    def sweep_of(self, name: str) -> Sweep | None:
        """Return `sweep` with only the grid keys that a model has, and horizons capped at `ahead`.

        The result is None for a baseline, unless the grid varies one of its settings.

        Raises:
            InputError: If a value of the grid is not valid for the model.
        """
        kind = self.class_of(name)
        sweep = grid.for_model(self.sweep.up_to(self.protocol.ahead), kind).model_dump(mode="json")
        if kind.learned:
            return Sweep(**sweep)
        return Sweep(grid=sweep["grid"]) if sweep["grid"] else None

    def functions_of(self, name: str) -> Functions:
        """Import the optimisers, schedules and losses that this config names for a model.

        Raises:
            InputError: If one cannot be imported.
        """
        if not self.class_of(name).learned:
            return {}
        sweep = self.sweep_of(name)
        return with_functions(self.recipe(name).model_dump(), sweep.grid if sweep else {})[2]

    @property
    def trained_protocol(self) -> ProtocolSettings:
        """The protocol as far as it affects training.

        The stride is reset to its default, as are the held-out ids of data sets not trained on.
        """
        fields = self.protocol.model_dump(exclude={"stride"})
        held = {key: {x: fields[key][x] for x in self.data.train_sets} for key in protocol.HELD_OUT}
        return ProtocolSettings.model_validate(fields | held)

    def raw_path(self, name: str) -> Path:
        """Return where a data set's raw files are, which is usually `data.raw_dir/<name>`.

        For `custom` it is `data.raw_dir` itself, unless the config also uses a public data set.
        """
        alone = name == "custom" and not set(self.data_sets) & set(tfds_builders.RECORDED)
        return self.data.raw_dir if alone else self.data.raw_dir / name

    @property
    def data_sets(self) -> list[str]:
        """The names of all data sets that are trained or tested on."""
        return list(dict.fromkeys([*self.data.train_sets, *self.eval.test_sets]))

    @property
    def has_maps(self) -> bool:
        """Whether every data set has saliency maps."""
        rendered = self.data.simulated.saliency and set(self.data_sets) <= {"simulated", "rcqoea"}
        return rendered or self.data.saliency_dir is not None or "saliency" in self.data.inputs

    def arguments(self, name: str) -> dict[str, Any]:
        """Return the arguments of a model's Flax module, as JSON values."""
        settings = getattr(self.per_model, name)
        return settings.model_dump(mode="json", exclude={"label", *Recipe.model_fields})

    def recipe(self, name: str) -> Recipe:
        """Return a learned model's recipe, with `train.steps` applied."""
        own = getattr(self.per_model, name).model_dump(include=set(Recipe.model_fields))
        return Recipe(**own | self.train.model_dump(include={"steps"}, exclude_none=True))


def with_models(listed: tuple[str, ...]) -> type[Config]:
    """Return a subclass of `Config` whose `per_model` has fovjax's models and the listed ones."""
    classes: tuple[Any, ...] = tuple(
        catalogue.class_of(x) for x in listed if catalogue.is_outside(x)
    )
    return _with_classes(listed, classes)


@functools.cache  # The classes are part of the key, because a notebook may define one anew.
def _with_classes(listed: tuple[str, ...], classes: tuple[Any, ...]) -> type[Config]:
    per_model = catalogue.per_model(listed)
    return pydantic.create_model("Config", __base__=Config, per_model=(per_model, per_model()))

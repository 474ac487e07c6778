"""`fovjax.fit`, which trains a sweep on traces in memory, with the code that the launcher uses."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from fovjax import exports, models
from fovjax._runtime import arrays, compilation, devices, files
from fovjax._runtime.settings import checked
from fovjax.data import protocol, provenance
from fovjax.data import saliency as saliency_maps
from fovjax.data.corpus import in_corpus_order
from fovjax.data.origins import Origins, by_set, origins_of
from fovjax.data.roster import MAX_OTHERS
from fovjax.data.viewing import Viewing
from fovjax.errors import InputError, OptionError
from fovjax.evaluation.contender import Contender
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.results import ModelInfo, Result
from fovjax.geometry.frames import FUTURE, PAST
from fovjax.models.base import Model, Params, check_model, renew
from fovjax.models.kernels import choice
from fovjax.serving.predictor import Predictor, load
from fovjax.traces import reader
from fovjax.traces.trace import Trace
from fovjax.training import grid as grids
from fovjax.training.loop import Training
from fovjax.training.recipe import Recipe, Sweep, several
from fovjax.training.run import RunState, TrainingData

Traces = Mapping[str, Mapping[str, Trace]]  # By video and then by viewer.


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """A trained sweep, as `fovjax.fit` returns it.

    Give it to `fovjax.evaluate` to score all of its members, or give `predictor` for the best one.

    Attributes:
        predictor: The best member, ready to forecast. It is the seed with the lowest validation
            loss, among those of the settings whose mean over seeds is lowest.
    """

    predictor: Predictor
    contender: Contender = dataclasses.field(repr=False)

    @property
    def members(self) -> pd.DataFrame:
        """A row for each member, with its `settings`, `seed` and `validation_loss`.

        Each swept setting also has a column of its own, beside `learning_rate` and `horizon`.
        `best` marks the predictor's row. A member that diverged comes last, and has a loss of NaN.
        """
        result = self.contender.result
        every, best = [*result.members, *result.diverged], result.best()
        table = pd.DataFrame([member.cells() for member in every])
        own = pd.DataFrame([dict(member.settings) for member in every])
        table = table.assign(
            validation_loss=pd.Series(result.curves.kept if result.curves else [], dtype=float)
        )
        return pd.concat([table.assign(best=table.index == best), own], axis=1)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the best member to a folder, as an export that `fovjax.load` opens.

        Raises:
            InputError: If there is something other than an export or an empty folder at the path.
        """
        exports.save(self.predictor.export, files.local_path(path))

    def __repr__(self) -> str:
        return f"<Fit of {self.contender.result.name}, whose `members` are>\n{self.members}"


def fit(
    model: Model | type[Model] | str,
    train: Traces,
    validation: Traces,
    *,
    seeds: int | Iterable[int] = (0,),
    learning_rates: float | Iterable[float] = Sweep().learning_rates,
    horizons: int | Iterable[int] = (FUTURE,),
    grid: Mapping[str, Any] | None = None,
    history: int | float = PAST,
    ahead: int = FUTURE,
    max_others: int = MAX_OTHERS,
    saliency: str | os.PathLike[str] | None = None,
    init_from: Predictor | str | os.PathLike[str] | None = None,
    kernels: choice.Setting = "auto",
    **recipe: Any,
) -> Fit:
    """Train a model once for each combination of seed, learning rate, horizon and grid value.

    Args:
        model: A `fovjax.Model`, its class, or the name of one of fovjax's models.
        train: The traces to train on, by video and viewer, as `fovjax.read_traces` returns them.
        validation: Traces of other videos, on which the parameters and settings are chosen.
        seeds: The random seeds.
        learning_rates: The peak learning rates.
        horizons: The numbers of future seconds for the loss to count.
        grid: The values to try for any settings of the model or its recipe, by name.
        history: How many seconds of the target's past a window shows.
        ahead: How many seconds of the target's future a window has.
        max_others: The most other viewers that a window shows.
        saliency: The folder of the videos' saliency maps, if the model reads them.
        init_from: A predictor, or what `fovjax.load` takes, to fine-tune. Its parameters are kept
            unless training lowers their validation loss.
        kernels: Whether the LSTM models use the fused GPU kernels: "auto", "fused" or "xla".
        **recipe: Settings of training, such as `steps`, `batch` and `weight_decay`. They default
            to the model's own `recipe`.

    Returns:
        The trained members, and the best of them as a predictor.

    Raises:
        InputError: If a setting is unknown or invalid, the model does not return a forecast, the
            traces are too short for a window, or every member diverges.
    """
    kind, rule = _class_of(model), protocol.checked_rule(history, ahead, stride=1)
    renew(kind)
    axes = {"seeds": seeds, "learning_rates": learning_rates, "horizons": horizons}
    sweep = checked(Sweep, {key: several(x) for key, x in axes.items()} | {"grid": grid or {}})
    grids.check_keys(sweep.grid, [kind])
    sweep = sweep.up_to(ahead).model_copy(update={"grid": grids.for_model(sweep.grid, kind)})
    recipe = {**kind.recipe, **recipe}
    settings = checked(Recipe, recipe | {"augment": several(recipe.get("augment", ()))})
    if isinstance(init_from, str | os.PathLike):
        init_from = load(init_from, None if isinstance(model, str) else model)
    start, members = init_from.export if init_from else None, sweep.members_of(kind.learned)
    model = _built(model, start, members[0].settings)
    check_model(model)
    name = models.name_of(model).rpartition(":")[2]
    if start:
        grids.check_start(start, model, members)
    if "saliency" in model.reads and saliency is None:
        raise OptionError(f"{name} needs saliency maps: give", "saliency", "DIR")
    choice.check(kernels)
    groups = grids.programs(model, members) if kind.learned else []
    programs = [grids.program(model, settings, x, devices.has_fast_bfloat16()) for x in groups]

    data = _Data(
        train, validation, rule, max_others, saliency if "saliency" in model.reads else None
    )
    evaluator = Evaluator({}, audiences=(), validation=data.validation)
    result = Result(name, ModelInfo.of(model, trained_on=data.sets), members=members)
    if kind.learned:
        states = _trained(name, programs, data, start.params if start else None, kernels)
        contender = Contender.of_training(result, model, list(zip(programs, states, strict=True)))
    else:
        contender = Contender.of_baseline(result, model, data.validation)
    if not contender.result.members:
        raise InputError(f"Every run of {name} diverged. Try lower learning_rates.")

    seen = provenance.merged(start.description.data if start else {}, data.seen())
    contender = contender.with_spread(evaluator)._replace(seen=seen if kind.learned else {})
    config = {
        "recipe": settings.model_dump() if kind.learned else None,
        "sweep": models.as_json(sweep.model_dump()),
        "data": {"train_set": "+".join(data.sets), "max_others": max_others},
        "init_from": arrays.digest(start.params) if start else None,
    }
    protocol_name = protocol.name_of(history, ahead, protocol.TEST.stride)
    return Fit(
        Predictor(contender.export(config, rule, data=seen, protocol=protocol_name)), contender
    )


class _Data:
    """Holds the windows to train and to validate on.

    Attributes:
        sets: The names of the data sets that the training videos are from.
        validation: The windows to validate on.
    """

    def __init__(
        self,
        train: Traces,
        validation: Traces,
        rule: protocol.WindowRule,
        max_others: int,
        saliency: str | os.PathLike[str] | None,
    ) -> None:
        def windows(
            viewings: list[Viewing], origins: Origins, stride: int | float
        ) -> protocol.WindowSet:
            found = protocol.window_set(viewings, rule._replace(stride=stride), max_others)
            if saliency is None:
                return found
            folder = files.local_path(saliency)
            saliency_maps.check_apart(folder, by_set(*both))
            return found.with_maps(saliency_maps.for_origins(folder, viewings, origins))

        if not isinstance(max_others, int) or max_others < 1:
            raise InputError(f"`max_others` must be a whole number above 0, not {max_others!r}.")
        viewings = [in_corpus_order(reader.as_viewings(x)) for x in (train, validation)]
        both = origins_of(train), origins_of(validation)
        self._splits, self.sets = list(zip(viewings, both, strict=True)), sorted(by_set(both[0]))
        if shared := sorted(video for video, _ in both[0].items() & both[1].items()):
            warnings.warn(
                f"The video {shared[0]!r} is in both `train` and `validation`, so the validation "
                "loss flatters a model that learns it by heart. Split the traces by video.",
                stacklevel=3,
            )
        self._train = windows(*self._splits[0], protocol.TRAIN.stride)
        self.validation = windows(*self._splits[1], protocol.VALIDATION.stride)

    def of(self, program: grids.Program) -> TrainingData:
        """Return the windows as a program trains on them."""
        return TrainingData.of(self._train, self.validation, program.run, self._splits[0][0])

    def seen(self) -> provenance.Seen:
        """Return the record by which these videos are recognised in a test set."""
        return provenance.recorded(*self._splits)


def _trained(
    name: str,
    programs: list[grids.Program],
    data: _Data,
    params: Params | None,
    kernels: choice.Setting,
) -> list[RunState]:
    """Train each program to the end, while the later ones compile."""
    trainings = [
        Training(name, *x, functools.partial(data.of, x), None, params, kernels) for x in programs
    ]
    with compilation.background() as pool:
        for training in trainings:
            training.compile_in(pool)
        return [training.finish() for training in trainings]


def _class_of(model: Any) -> type[Model]:
    kind = models.model_class(model) if isinstance(model, str | type) else type(model)
    if not issubclass(kind, Model):
        raise InputError(
            f"A model must subclass fovjax.Model, which is a Flax module. {kind.__name__} does not."
        )
    return kind


def _built(
    model: Model | type[Model] | str, start: exports.Export | None, swept: Mapping[str, Any]
) -> Model:
    """Return the model to train, whose settings can be hashed.

    One that is given by its name or class has the settings of any `start`. Otherwise it has its
    defaults, or else one point of the grid, `swept`.

    Raises:
        InputError: If a setting has no value.
    """
    kind, fields = _class_of(model), models.arguments(_class_of(model))
    if not isinstance(model, Model) and start and type(start.model) is kind:
        return start.model
    if not isinstance(model, Model):
        try:
            model = models.build(kind, {x.name: swept[x.name] for x in fields if x.name in swept})
        except TypeError as error:
            raise InputError(f"Give an instance of {kind.__name__}: {error}.") from None
    return model.clone(**{x.name: models.hashable(getattr(model, x.name)) for x in fields})

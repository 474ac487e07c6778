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
from fovjax.data.roster import MAX_OTHERS
from fovjax.data.viewing import Viewing
from fovjax.errors import InputError, OptionError
from fovjax.evaluation.contender import Contender
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.results import ModelInfo, Result
from fovjax.geometry.frames import FUTURE, PAST
from fovjax.models.base import Model, Params, check_model
from fovjax.models.kernels import choice
from fovjax.serving.predictor import Predictor
from fovjax.traces import reader
from fovjax.traces.trace import Trace
from fovjax.training import grid as grids
from fovjax.training.loop import Training
from fovjax.training.recipe import Recipe, Sweep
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
        table = table.assign(validation_loss=pd.Series(result.validation_loss, dtype=float))
        return pd.concat([table.assign(best=table.index == best), own], axis=1)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the best member to a folder, as an export that `fovjax.load` opens.

        Raises:
            InputError: If there is something other than an export or an empty folder at the path.
        """
        exports.save(self.predictor.export, files.local_path(path))

    def __repr__(self) -> str:
        result = self.contender.result
        best = ", ".join(
            f"{k}: {x}" for k, x in result.members[result.best()].cells().items() if x or x == 0
        )
        return f"<Fit of {result.name} with {len(result.members)} members. The best has {best}>"


def fit(
    model: Model | type[Model] | str,
    train: Traces,
    validation: Traces,
    *,
    seeds: Iterable[int] = (0,),
    learning_rates: Iterable[float] = Sweep().learning_rates,
    horizons: Iterable[int] = (FUTURE,),
    grid: Mapping[str, Iterable[Any]] | None = None,
    history: int = PAST,
    ahead: int = FUTURE,
    max_others: int = MAX_OTHERS,
    saliency: str | os.PathLike[str] | None = None,
    init_from: Predictor | None = None,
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
        init_from: What `fovjax.load` returned, to fine-tune its parameters. They are kept unless
            training lowers their validation loss.
        kernels: Whether the LSTM models use the fused GPU kernels: "auto", "fused" or "xla".
        **recipe: Settings of training, such as `steps`, `batch` and `weight_decay`. They default
            to the model's own `recipe`.

    Returns:
        The trained members, and the best of them as a predictor.

    Raises:
        InputError: If a setting is unknown or invalid, the model does not return a forecast, the
            traces are too short for a window, or every member diverges.
    """
    model = model if isinstance(model, Model) else _built(model, init_from)
    check_model(model)
    kind, name, rule = type(model), _name(model), protocol.checked_rule(history, ahead, stride=1)
    axes = {"seeds": seeds, "learning_rates": learning_rates, "horizons": horizons}
    sweep = checked(Sweep, axes | {"grid": grid or {}}).up_to(ahead)
    grids.check_keys(sweep.grid, [kind])
    sweep = sweep.model_copy(update={"grid": grids.for_model(sweep.grid, kind)})
    settings, members = checked(Recipe, {**kind.recipe, **recipe}), sweep.members_of(kind.learned)
    start = init_from and init_from.export
    if start:
        grids.check_start(start, model, members)
    if "saliency" in model.reads and saliency is None:
        raise OptionError(f"{name} needs saliency maps: give", "saliency", "DIR")
    choice.check(kernels)
    groups = grids.programs(model, settings, members) if kind.learned else []
    programs = [grids.program(model, settings, x, devices.has_fast_bfloat16()) for x in groups]

    data = _Data(
        train, validation, rule, max_others, saliency if "saliency" in model.reads else None
    )
    evaluator = Evaluator({}, audiences=(), validation=data.validation)
    result = Result(name, ModelInfo.of(model, trained_on=[provenance.USERS_OWN]), members=members)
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
        "data": {"train_set": provenance.USERS_OWN, "max_others": max_others},
        "init_from": arrays.digest(start.params) if start else None,
    }
    protocol_name = protocol.name_of(history, ahead, protocol.TEST.stride)
    return Fit(
        Predictor(contender.export(config, rule, data=seen, protocol=protocol_name)), contender
    )


class _Data:
    """Holds the windows to train and to validate on."""

    def __init__(
        self,
        train: Traces,
        validation: Traces,
        rule: protocol.WindowRule,
        max_others: int,
        saliency: str | os.PathLike[str] | None,
    ) -> None:
        def windows(viewings: list[Viewing], stride: int) -> protocol.WindowSet:
            found = protocol.window_set(viewings, rule._replace(stride=stride), max_others)
            if saliency is None:
                return found
            folder = files.local_path(saliency)
            return found.with_maps(saliency_maps.for_videos(folder, viewings, has_clock=True))

        if not isinstance(max_others, int) or max_others < 1:
            raise InputError(f"`max_others` must be a whole number above 0, not {max_others!r}.")
        self._viewings = [in_corpus_order(reader.as_viewings(x)) for x in (train, validation)]
        if shared := sorted(set(train) & set(validation)):
            warnings.warn(
                f"The video {shared[0]!r} is in both `train` and `validation`, so the validation "
                "loss flatters a model that learns it by heart. Split the traces by video.",
                stacklevel=3,
            )
        self._train = windows(self._viewings[0], protocol.TRAIN.stride)
        self.validation = windows(self._viewings[1], protocol.VALIDATION.stride)

    def of(self, program: grids.Program) -> TrainingData:
        """Return the windows as a program trains on them."""
        return TrainingData.of(self._train, self.validation, program.run, self._viewings[0])

    def seen(self) -> provenance.Seen:
        """Return the record by which these videos are recognised in a test set."""
        return {provenance.USERS_OWN: provenance.DataRecord().including(*self._viewings)}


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


def _built(model: Any, init_from: Predictor | None) -> Model:
    """Create a model from its name or class, with the settings of the one that it starts from."""
    if not (isinstance(model, str) or (isinstance(model, type) and issubclass(model, Model))):
        raise InputError(
            f"A model must subclass fovjax.Model, which is a Flax module. {model!r} does not."
        )
    if init_from and type(init_from.export.model) is models.model_class(model):
        return init_from.export.model
    return models.build(model)


def _name(model: Model) -> str:
    return models.name_of(model).rpartition(":")[2]

"""`fovjax.fit`, which trains a sweep on traces in memory."""

import dataclasses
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
from fovjax.data.origins import by_set, origins_of
from fovjax.data.roster import MAX_OTHERS
from fovjax.errors import InputError, OptionError
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.model_to_score import ModelToScore
from fovjax.fitting import job as jobs
from fovjax.geometry.frames import FUTURE, PAST
from fovjax.models.base import Model
from fovjax.models.checks import check_model
from fovjax.models.kernels import choice
from fovjax.models.tracing import renew
from fovjax.serving.predictor import Predictor, load
from fovjax.traces.trace import Trace, as_viewings
from fovjax.training import grid as grids
from fovjax.training.recipe import Recipe, Sweep, several
from fovjax.training.run import Run, TrainingData

Traces = Mapping[str, Mapping[str, Trace]]  # By video and then by viewer.


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """A trained sweep, as `fovjax.fit` returns it.

    Give it to `fovjax.evaluate` to score all of its members, or give `predictor` for the best one.

    Attributes:
        predictor: The best member, ready to forecast. It is the seed with the lowest validation
            loss, among those of the settings whose mean over seeds is lowest.
        scored: All members, in the form that `fovjax.evaluate` needs. It is not public.
    """

    predictor: Predictor
    scored: ModelToScore = dataclasses.field(repr=False)

    @property
    def members(self) -> pd.DataFrame:
        """A row for each member, with its `settings`, `seed` and `validation_loss`.

        Each swept setting also has a column of its own, beside `learning_rate` and `horizon`.
        `best` marks the predictor's row. A member that diverged comes last, and has a loss of NaN.
        """
        result = self.scored.result
        every, best = [*result.members, *result.diverged], result.best()
        table = pd.DataFrame([member.cells() for member in every])
        table["validation_loss"] = pd.Series(result.curves and result.curves.kept, dtype=float)
        table["best"] = table.index == best
        return pd.concat([table, pd.DataFrame([dict(member.settings) for member in every])], axis=1)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the best member to a folder, as an export that `fovjax.load` opens.

        Raises:
            InputError: If there is something other than an export or an empty folder at the path.
        """
        exports.save(self.predictor.export, files.local_path(path))

    def __repr__(self) -> str:
        return f"<Fit of {self.scored.result.name}, whose `members` are>\n{self.members}"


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
        validation: Traces of other videos, on which the parameters and settings are chosen. It
            warns if one of them is in `train` too.
        seeds: The random seeds.
        learning_rates: The peak learning rates.
        horizons: The numbers of future seconds for the loss to count.
        grid: The values to try for any settings of the model or its recipe, by name.
        history: How many seconds of the target's past a window shows.
        ahead: How many seconds of the target's future a window has.
        max_others: The most other viewers that a window shows.
        saliency: The folder of the videos' saliency maps, if the model reads them. It may have a
            subfolder for each data set.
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
    sweep = grids.for_model(sweep.up_to(ahead), kind)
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

    maps = saliency if "saliency" in model.reads else None
    splits = _Splits(train, validation, rule, max_others, maps)
    seen = provenance.merged(start.description.data if start else {}, splits.seen)
    job = jobs.Job(name, model, members, programs, seen, start.params if start else None)
    with compilation.background() as pool:
        (scored,) = jobs.train([job], splits.for_run, pool, kernels)
    if not scored.result.members:
        raise InputError(f"Every run of {name} diverged. Try lower learning_rates.")

    scored = Evaluator({}, audiences=(), validation=splits.validation).with_spread(scored)
    config = {
        "recipe": settings.model_dump() if kind.learned else None,
        "sweep": models.as_json(sweep.model_dump()),
        "data": {"train_set": "+".join(splits.train_sets), "max_others": max_others},
        "init_from": arrays.digest(start.params) if start else None,
    }
    named = protocol.name_of(rule.history, rule.ahead, protocol.TEST.stride)
    export = jobs.best_export(job, scored, config, ahead, history=rule.history, protocol=named)
    return Fit(Predictor(export), scored)


class _Splits:
    """Cuts a user's training and validation traces into windows.

    Attributes:
        train_sets: The names of the data sets that the training videos are from.
        validation: The windows to validate on.
        seen: The record by which the videos of both splits are recognised in a test set.
    """

    def __init__(
        self,
        train: Traces,
        validation: Traces,
        rule: protocol.WindowRule,
        max_others: int,
        saliency: str | os.PathLike[str] | None,
    ) -> None:
        if not isinstance(max_others, int) or max_others < 1:
            raise InputError(f"`max_others` must be a whole number above 0, not {max_others!r}.")
        viewings = [in_corpus_order(as_viewings(x)) for x in (train, validation)]
        origins = origins_of(train), origins_of(validation)
        if shared := sorted(video for video, _ in origins[0].items() & origins[1].items()):
            warnings.warn(
                f"The video {shared[0]!r} is in both `train` and `validation`, so the validation "
                "loss flatters a model that learns it by heart. Split the traces by video.",
                stacklevel=3,
            )

        def windows(split: int, stride: int | float) -> protocol.WindowSet:
            found = protocol.window_set(viewings[split], rule._replace(stride=stride), max_others)
            if saliency is None:
                return found
            folder = files.local_path(saliency)
            saliency_maps.check_apart(folder, by_set(*origins))
            maps = saliency_maps.for_origins(folder, viewings[split], origins[split])
            return found.with_maps(maps)

        self._train, self._train_viewings = windows(0, protocol.TRAIN.stride), viewings[0]
        self.validation = windows(1, protocol.VALIDATION.stride)
        self.train_sets = sorted(by_set(origins[0]))
        self.seen = provenance.recorded(*zip(viewings, origins, strict=True))

    def for_run(self, run: Run) -> TrainingData:
        """Return the windows in the batches that a run trains and validates on."""
        return TrainingData.of(self._train, self.validation, run, self._train_viewings)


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
    """Return the model to train, with its lists turned into tuples so that it can be hashed.

    A model given by name or class takes the settings of the export `start`, if that has the same
    class. Otherwise it takes its defaults, overridden by `swept`, which is one point of the grid.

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

"""`fovjax.fit`, which trains a sweep on traces in memory."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from fovjax import exports, models
from fovjax._runtime import arrays, compilation, devices, files
from fovjax._runtime.settings import checked
from fovjax.data import protocol, provenance
from fovjax.data.roster import MAX_OTHERS
from fovjax.data.splits import Values
from fovjax.errors import InputError
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.model_to_score import ModelToScore
from fovjax.fitting import job as jobs
from fovjax.fitting.resuming import in_workdir
from fovjax.fitting.training_set import TrainingSet
from fovjax.geometry.frames import FUTURE
from fovjax.models.base import Model, with_specs
from fovjax.models.checks import check_class, check_model
from fovjax.models.kernels import choice
from fovjax.models.tracing import renew
from fovjax.serving.predictor import Predictor, load
from fovjax.traces.split import Traces
from fovjax.training import grid as grids
from fovjax.training import optimizers, own_code
from fovjax.training.functions import Functions
from fovjax.training.recipe import Recipe, Sweep, several, with_functions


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
    model: Model | type | str,
    train: Traces,
    validation: Traces,
    *,
    inputs: Mapping[str, Values] | None = None,
    seeds: int | Iterable[int] = (0,),
    learning_rates: int | float | Iterable[int | float] | None = None,
    horizons: int | Iterable[int] = (FUTURE,),
    grid: Mapping[str, Any] | None = None,
    history: int | float | None = None,
    ahead: int | None = None,
    audience_lead: int | float | None = None,
    max_others: int = MAX_OTHERS,
    saliency: str | os.PathLike[str] | None = None,
    init_from: Predictor | str | os.PathLike[str] | None = None,
    workdir: str | os.PathLike[str] | None = None,
    kernels: choice.Setting = "auto",
    **recipe: Any,
) -> Fit:
    """Train a model once for each combination of seed, learning rate, horizon and grid value.

    Args:
        model: A `fovjax.Model`, its class, or the name of one of fovjax's models.
        train: A builder's `split`, which brings its own windows. It may also be traces by video and
            viewer, as `fovjax.read_traces` returns them.
        validation: A split or traces of other videos or other people, on which the parameters and
            settings are chosen. It warns if they share a video and a person with `train`.
        inputs: For each named input that the model `reads`, a dictionary with a `fovjax.Series` or
            a plain array for each video, or for each `(video, viewer)`.
        seeds: The random seeds.
        learning_rates: The peak learning rates. The default is 0.003. It is 1 for a ready-made
            optimiser, and for a schedule that stays below 0.1, as those hold the rate themselves.
        horizons: The numbers of future seconds for the loss to count.
        grid: The values to try for any settings of the model or its recipe, by name.
        history: How many seconds of the target's past a window shows. This and `ahead` default to
            the split's own, and otherwise to 10.
        ahead: How many seconds of the target's future a window has.
        audience_lead: For a live event, the seconds past now up to which a window shows the other
            viewers, in steps of 0.1. The predictor then shows the model no more than that either.
        max_others: The most other viewers that a window shows.
        saliency: The folder of the videos' saliency maps, if the model reads them. It may have a
            subfolder for each data set.
        init_from: A predictor, or what `fovjax.load` takes, to fine-tune. Its parameters are kept
            unless training lowers their validation loss.
        workdir: A folder for checkpoints and TensorBoard logs. The same call resumes from it, and
            one with more seeds, rates or grid values trains only those.
        kernels: Whether the LSTM models use the fused GPU kernels: "auto", "fused" or "xla".
        **recipe: Settings of training, such as `steps`, `batch`, `optimizer`, `schedule`, `loss`
            and `frozen`. They default to the model's own `recipe`. See `Recipe`.

    Returns:
        The trained members, and the best of them as a predictor.

    Raises:
        InputError: If a setting is unknown or invalid, the model does not return a forecast, the
            traces are too short for a window, an input is missing or misshapen, the workdir holds
            the model with other settings, or every member diverges.
    """
    kind = _class_of(model)
    renew(kind)
    choice.check(kernels)
    axes = {"seeds": seeds, "learning_rates": learning_rates, "horizons": horizons}
    settings, sweep, given = _settings(kind, recipe, axes, grid or {})
    if isinstance(init_from, str | os.PathLike):
        init_from = load(init_from, None if isinstance(model, str) else model)
    start = init_from.export if init_from else None
    model = _built(model, start, sweep.members[0].settings)
    name = models.name_of(model).rpartition(":")[2]

    spans = {"history": history, "ahead": ahead, "audience_lead": audience_lead}
    data = TrainingSet(train, validation, max_others, **spans)
    model = with_specs(model, data.find_inputs(name, model, inputs, saliency))
    check_model(model)
    sweep = sweep.up_to(data.rule.ahead)
    members = sweep.members_of(kind.learned)
    if start:
        grids.check_start(start, model, members)
    groups = grids.programs(model, members) if kind.learned else []
    programs = [
        grids.program(model, settings, x, devices.has_fast_bfloat16(), given) for x in groups
    ]
    own_code.check(programs)

    seen = provenance.merged(start.description.data if start else {}, data.seen)
    job = jobs.Job(name, model, members, programs, seen, start.params if start else None)
    config = {
        "recipe": settings.model_dump() if kind.learned else None,
        "sweep": models.as_json(sweep.model_dump()),
        "data": {"train_set": "+".join(data.train_sets), "max_others": max_others},
        "init_from": arrays.digest(start.params) if start else None,
    }
    with contextlib.ExitStack() as stack:
        folder = files.local_path(workdir) if workdir is not None and programs else None
        if folder:
            config["data"] |= data.digests()
            job = stack.enter_context(in_workdir(folder, job, config, data.for_run))
        pool = stack.enter_context(compilation.background())
        (scored,) = jobs.train(
            [job], data.for_run, pool, kernels, folder and folder / "tensorboard"
        )
    if not scored.result.members:
        advice = " Check that the loss is finite in seconds with no valid frame, too."
        advice *= any(x.run.recipe.loss for x in programs)
        raise InputError(f"Every run of {name} diverged. Try lower learning_rates.{advice}")

    scored = Evaluator({}, audiences=(), validation=data.validation).with_spread(scored)
    named = protocol.name_of(data.rule._replace(stride=protocol.TEST.stride), {})
    described: dict[str, Any] = {"history": data.rule.history, "protocol": named}
    described["audience_lead"] = data.rule.audience_lead
    return Fit(
        Predictor(jobs.best_export(job, scored, config, data.rule.ahead, **described)), scored
    )


def _settings(
    kind: type[Model], recipe: Mapping[str, Any], axes: Mapping[str, Any], grid: Any
) -> tuple[Recipe, Sweep, Functions]:
    """Check a user's recipe and sweep, and return them with the functions that they name."""
    listed = {key: several(x) for key, x in axes.items() if x is not None}
    sweep = checked(Sweep, listed | {"grid": grid})
    grids.check_keys(sweep.grid, [kind])
    named, grid, given = with_functions({**kind.recipe, **recipe}, sweep.grid)
    settings = checked(Recipe, named)
    sweep = grids.for_model(sweep.model_copy(update={"grid": grid}), kind)
    first = grids.recipe_of(settings, sweep.members[0])
    if "weight_decay" not in recipe and optimizers.is_ready_made(first, given):
        settings = settings.model_copy(update={"weight_decay": 0.0})
    if "learning_rates" not in listed and optimizers.has_own_rate(first, given):
        sweep = sweep.model_copy(update={"learning_rates": (1.0,)})
    return settings, sweep, given


def _class_of(model: Any) -> type[Model]:
    kind = models.model_class(model) if isinstance(model, str) else model
    check_class(kind := kind if isinstance(kind, type) else type(kind))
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

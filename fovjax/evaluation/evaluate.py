"""Defines `fovjax.evaluate`, which scores models on traces in memory."""

import dataclasses
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, runtime_checkable

from fovjax._runtime import files
from fovjax.data import protocol
from fovjax.data import saliency as saliency_maps
from fovjax.data.inputs import check_room
from fovjax.data.origins import USERS_OWN, by_set
from fovjax.data.splits import SplitViewings, Values
from fovjax.errors import InputError
from fovjax.evaluation.contamination import Exposure, contaminated
from fovjax.evaluation.evaluator import Evaluator, at_leads
from fovjax.evaluation.extras import Extras
from fovjax.evaluation.model_to_score import ModelToScore
from fovjax.evaluation.own_metrics import Function, OwnMetrics
from fovjax.evaluation.results import TestSet
from fovjax.evaluation.table import ResultTable
from fovjax.exports import Export
from fovjax.models.base import check_specs, input_names
from fovjax.serving.predictor import Predictor
from fovjax.traces.split import Split, Traces, inputs_of, viewings_of
from fovjax.training.recipe import several


@runtime_checkable
class Trained(Protocol):
    """The interface of `fovjax.fit`'s result: `predictor` is the best member, `scored` has all."""

    @property
    def predictor(self) -> Predictor: ...  # noqa: D102

    @property
    def scored(self) -> ModelToScore: ...  # noqa: D102


def evaluate(
    models: Mapping[str, Predictor | Trained],
    test: Traces,
    *,
    inputs: Mapping[str, Values] | None = None,
    targets: Iterable[Any] | None = None,
    metrics: Mapping[str, Function] | Iterable[Function] | None = None,
    per_window: bool = False,
    history: int | float | None = None,
    ahead: int | None = None,
    stride: int | float | None = None,
    audience_lead: int | float | None = None,
    audience_leads: Iterable[int | float] = (),
    saliency: str | os.PathLike[str] | None = None,
    allow_seen: bool = False,
) -> ResultTable:
    """Score models on the same windows, with each viewing of a video as the target in turn.

    Every model is shown the same other viewers, up to the largest `max_others` among the models.

    Args:
        models: What `fovjax.load` or `fovjax.fit` returned for each model, under the name that its
            rows are to have. All members of a fit are scored.
        test: A builder's `split`, which is scored under its own protocol. It may also be traces by
            video and viewer, as `fovjax.read_traces` returns them.
        inputs: The named inputs that the models read, as `fovjax.fit` takes them.
        targets: The ids of the people to score. The rest are their audience, and no target is in
            another's. By default all are scored, or the split's own targets.
        metrics: Your own metrics by name, or a list of them, which go by their `__name__`. Each is
            a JAX function `metric(forecast, truth)` of one window's `Forecast` and `Truth`, and
            returns one value for each of the 10 future seconds. Its name must differ from those of
            fovjax's metrics.
        per_window: Keep the values of single windows, for the result's `by_window`.
        history: How many seconds of the target's past a window shows: 1 to 10, in steps of 0.1.
            This and the next two default to the split's own, and otherwise to 10.
        ahead: How many seconds of the target's future are scored, from 1 to 10.
        stride: The seconds between two windows of one viewing, in steps of 0.1.
        audience_lead: Score as in a live event, where the other viewers are known only up to so
            many seconds past now, in steps of 0.1. By default their whole future is known.
        audience_leads: Shorter leads at which to score as well, such as (0, 2, 5). Their rows have
            a `test_set` like "custom_lead_2s", and the report draws accuracy against them.
        saliency: The folder of the videos' saliency maps, if a model reads them. It may have a
            subfolder for each data set.
        allow_seen: Score a model even on videos that it was trained on, and mark those rows. It is
            not needed if the targets are new people, and the split is by viewer or is plain traces.
            The protocol's name then ends with "_known_videos".

    Returns:
        A pandas `DataFrame` with the rows and columns of `results.csv`. Its methods `by_video`,
        `by_window` and `differences` give further tables.

    Raises:
        InputError: If no trace is long enough for a window, if a model has seen one of the videos,
            if it lacks an input or was trained on less history or a shorter `audience_lead`, or if
            a metric cannot be compiled.
    """
    if wrong := [name for name, x in models.items() if not isinstance(x, Predictor | Trained)]:
        raise InputError(f"The model {wrong[0]!r} must be what fovjax.load or fovjax.fit returns.")
    if not models:
        raise InputError("Scoring needs a model.")
    extras = Extras(OwnMetrics(() if metrics is None else metrics), per_window)
    exports = {k: (x.predictor if isinstance(x, Trained) else x).export for k, x in models.items()}
    spans = {"history": history, "ahead": ahead, "stride": stride, "audience_lead": audience_lead}
    split = viewings_of(test, protocol.TEST).with_rule(**spans)
    chosen = () if targets is None else protocol.as_ids(targets)
    split = split if targets is None else split.with_targets(chosen)
    if isinstance(test, Split):
        test_set, holdouts = TestSet(test.data_set, test.name), {test.data_set: test.holdout}
        by_viewer = test.holdout.split_by == "viewer"
    else:
        test_set, holdouts, by_viewer = TestSet(USERS_OWN), {}, True
        for name in sorted({x.name for x in split.origins.values() if x.has_protocol}):
            warnings.warn(
                f"These are plain traces of {name}, so they are not scored on its published "
                "windows and viewers. For those, give the builder's split('test').",
                stacklevel=2,
            )
    windows, named = (
        _windows(exports, split, inputs, saliency),
        protocol.name_of(split.rule, holdouts, chosen),
    )
    scored = []
    for name, x in models.items():
        own = x.scored if isinstance(x, Trained) else ModelToScore.of_export(name, x.export)
        exposure = Exposure.of(own.seen or {}, test_set, windows, by_viewer)
        if exposure.has_new_viewers and not named.endswith(protocol.KNOWN_VIDEOS):
            named += protocol.KNOWN_VIDEOS
        marked = contaminated(name, {test_set: exposure}, allow_seen)
        result = dataclasses.replace(own.result, name=name, contaminated=marked)
        scored.append(own._replace(result=result))
    tests = at_leads({test_set: windows}, several(audience_leads))
    return ResultTable.of(Evaluator(tests, extras=extras).score(scored), named)


def _windows(
    exports: Mapping[str, Export],
    split: SplitViewings,
    given: Any,
    saliency: str | os.PathLike[str] | None,
) -> protocol.WindowSet:
    """Return the windows of a split, with all the inputs that some models read."""
    for name, export in exports.items():
        export.check_protocol(name, split.rule)
    readers = {
        key: name for name, x in reversed([*exports.items()]) for key in input_names(x.model)
    }
    if saliency is not None and saliency_maps.NAME in readers:
        # The folder may also hold the maps of a model's training videos, under the same ids. The
        # user's own traces are not checked against those, as they may be of the very same videos.
        trained = (
            x.description.data for x in exports.values() if saliency_maps.NAME in x.model.reads
        )
        every = {name: x.videos for data in trained for name, x in data.items()} | by_set(
            split.origins
        )
        every.pop(USERS_OWN, None)
        saliency_maps.check_apart(files.local_path(saliency), every)
    (inputs,) = inputs_of([split], readers, given, saliency)
    for name, export in exports.items():
        check_specs(export.model, name, (x.spec for x in inputs.values()))
    check_room(inputs.values())
    return split.windows(max(x.description.max_others for x in exports.values())).with_inputs(
        inputs
    )

"""Defines `fovjax.evaluate`, and its check that a model was not trained on the test videos."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Protocol, runtime_checkable

from fovjax._runtime import files
from fovjax.data import protocol, provenance
from fovjax.data import saliency as saliency_maps
from fovjax.data.origins import USERS_OWN, by_set, origins_of
from fovjax.errors import InputError, OptionError
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.extras import Extras
from fovjax.evaluation.model_to_score import ModelToScore
from fovjax.evaluation.own_metrics import Function, OwnMetrics
from fovjax.evaluation.results import TestSet
from fovjax.evaluation.table import ResultTable
from fovjax.geometry.frames import FUTURE, PAST
from fovjax.serving.predictor import Predictor
from fovjax.traces.trace import Trace, as_viewings

Traces = Mapping[str, Mapping[str, Trace]]  # By video and then by viewer.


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
    metrics: Mapping[str, Function] | Iterable[Function] | None = None,
    per_window: bool = False,
    history: int | float = PAST,
    ahead: int = FUTURE,
    stride: int | float = protocol.TEST.stride,
    saliency: str | os.PathLike[str] | None = None,
    allow_seen: bool = False,
) -> ResultTable:
    """Score models on the same windows, with each viewing of a video as the target in turn.

    Every model is shown the same other viewers, up to the largest `max_others` among the models.

    Args:
        models: What `fovjax.load` or `fovjax.fit` returned for each model, under the name that its
            rows are to have. All members of a fit are scored.
        test: Traces by video and viewer, as `fovjax.read_traces` returns them.
        metrics: Your own metrics by name, or a list of them, which go by their `__name__`. Each is
            a JAX function `metric(forecast, truth)` of one window's `Forecast` and `Truth`, and
            returns one value for each of the 10 future seconds. Its name must differ from those of
            fovjax's metrics.
        per_window: Keep the values of single windows, for the result's `by_window`.
        history: How many seconds of the target's past a window shows: 1 to 10, in steps of 0.1.
        ahead: How many seconds of the target's future are scored, from 1 to 10.
        stride: The seconds between two windows of one viewing, in steps of 0.1.
        saliency: The folder of the videos' saliency maps, if a model reads them. It may have a
            subfolder for each data set.
        allow_seen: Score a model even on videos that it was trained on, and mark those rows.

    Returns:
        A pandas `DataFrame` with the rows and columns of `results.csv`. Its methods `by_video`,
        `by_window` and `differences` give further tables.

    Raises:
        InputError: If no trace is long enough for a window, if a model has seen one of the videos,
            if it needs maps or was trained on less history, or if a metric cannot be compiled.
    """
    if wrong := [name for name, x in models.items() if not isinstance(x, Predictor | Trained)]:
        raise InputError(f"The model {wrong[0]!r} must be what fovjax.load or fovjax.fit returns.")
    if not models:
        raise InputError("Scoring needs a model.")
    extras = Extras(OwnMetrics(() if metrics is None else metrics), per_window)
    predictors = {name: x.predictor if isinstance(x, Trained) else x for name, x in models.items()}
    rule = protocol.checked_rule(history, ahead, stride)
    tests, scored = {TestSet(USERS_OWN): _windows(predictors, test, rule, saliency)}, []
    for name, x in models.items():
        own = x.scored if isinstance(x, Trained) else ModelToScore.of_export(name, x.export)
        marked = contaminated(name, own.seen or {}, tests, allow_seen)
        result = dataclasses.replace(own.result, name=name, contaminated=marked)
        scored.append(own._replace(result=result))
    results = Evaluator(tests, extras=extras).score(scored)
    return ResultTable.of(results, protocol.name_of(rule.history, rule.ahead, rule.stride))


def contaminated(
    name: str, seen: provenance.Seen, tests: Mapping[TestSet, protocol.WindowSet], allowed: bool
) -> list[TestSet]:
    """Return the test sets that have a video which a model was trained or validated on.

    Args:
        name: The model's name, for the message.
        seen: The record of the model's videos.
        tests: The windows of each test set.
        allowed: Whether the user allows scoring on videos that the model has seen.

    Raises:
        OptionError: If a test split has such a video, and `allowed` is False.
    """
    found = []
    for test_set, windows in tests.items():
        videos = []
        sets = by_set(windows.origins or {}) or {test_set.data_set: set(windows.videos)}
        for data_set, own in sets.items():
            checksums = {video: x for video, x in windows.checksums.items() if video in own}
            videos += provenance.seen_videos(seen, data_set, checksums)
        if videos:
            found.append(test_set)
        if videos and not allowed and test_set.split == "test":
            cause = (
                f"{name} was trained or validated on {len(videos)} of the {len(windows.videos)} "
                f"videos to be scored, such as {videos[0]!r}, going by ids and traces. That would "
                "flatter it. To score it all the same, and have that marked, give"
            )
            raise OptionError(cause, "allow_seen", True)
    return found


def _windows(
    predictors: Mapping[str, Predictor],
    traces: Traces,
    rule: protocol.WindowRule,
    saliency: str | os.PathLike[str] | None,
) -> protocol.WindowSet:
    """Return the windows of some traces, with all that the predictors read of them."""
    for name, predictor in predictors.items():
        if (most := predictor.export.description.history) < rule.history:
            raise OptionError(f"{name} was trained on {most} s of history: give", "history", most)
        if "saliency" in predictor.export.model.reads and saliency is None:
            raise OptionError(f"{name} needs saliency maps: give", "saliency", "DIR")
    viewings, origins = as_viewings(traces), origins_of(traces)
    exports = [x.export for x in predictors.values()]
    most_others = max(x.description.max_others for x in exports)
    windows = protocol.window_set(viewings, rule, most_others)._replace(origins=origins)
    readers = [x.description for x in exports if "saliency" in x.model.reads]
    if saliency is None or not readers:
        return windows
    folder, tested = files.local_path(saliency), by_set(origins)
    # The folder may also hold the maps of a model's training videos, under the same ids. The user's
    # own traces are not checked against those, because they may be of the very same videos.
    every = {name: x.videos for about in readers for name, x in about.data.items()} | tested
    saliency_maps.check_apart(folder, tested)
    saliency_maps.check_apart(folder, {name: x for name, x in every.items() if name != USERS_OWN})
    return windows.with_maps(saliency_maps.for_origins(folder, viewings, origins))

"""`fovjax.evaluate`, through which every model and every file of predictions is scored."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from fovjax._runtime import compilation, files, progress
from fovjax.data import protocol, provenance
from fovjax.data import saliency as saliency_maps
from fovjax.data.origins import USERS_OWN, by_set, origins_of
from fovjax.errors import InputError, OptionError
from fovjax.evaluation.contender import Contender
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.extras import Extras
from fovjax.evaluation.own_metrics import Function, OwnMetrics
from fovjax.evaluation.results import Result, TestSet
from fovjax.evaluation.scorers import Progress
from fovjax.evaluation.scores import Scores
from fovjax.evaluation.table import ResultTable
from fovjax.geometry.frames import FUTURE, PAST
from fovjax.models.base import Model
from fovjax.serving.predictor import Predictor
from fovjax.traces import reader
from fovjax.traces.trace import Trace

Traces = Mapping[str, Mapping[str, Trace]]  # By video and then by viewer.

_log = logging.getLogger(__name__)


@runtime_checkable
class Trained(Protocol):
    """A whole sweep that can be scored, as `fovjax.fit` returns it."""

    @property
    def predictor(self) -> Predictor:
        """The best member."""

    @property
    def contender(self) -> Contender:
        """All members."""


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

    Args:
        models: Under the name that its rows are to have, what `fovjax.load` returned for each.
            What `fovjax.fit` returned has all of its members scored.
        test: Traces by video and viewer, as `fovjax.read_traces` returns them.
        metrics: Your own metrics by name, or a list of them, which go by their `__name__`. Each is
            a JAX function `metric(forecast, truth)` of one window's `Forecast` and `Truth`, and
            returns one value for each of the 10 future seconds.
        per_window: Keep the values of single windows, for the result's `by_window`.
        history: How many seconds of the target's past a window shows, in steps of 0.1.
        ahead: How many seconds of the target's future are scored.
        stride: The seconds between two windows of one viewing, in steps of 0.1.
        saliency: The folder of the videos' saliency maps, if a model reads them.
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
    evaluator = _evaluator_for(predictors, test, rule, saliency, extras)
    contenders = [_contender(name, x) for name, x in models.items()]
    return ResultTable.of(score(contenders, evaluator, allow_seen), evaluator.protocol)


def score(
    contenders: Sequence[Contender], test: Evaluator, allow_seen: bool = False
) -> list[Result]:
    """Score contenders on an evaluator's windows. This is `evaluate` without its table.

    Raises:
        InputError: If a model has seen one of the videos and `allow_seen` is not set, or if one of
            the user's metrics cannot be compiled.
    """
    seen = [contaminated(x.result.name, x.seen or {}, test.tests, allow_seen) for x in contenders]
    for contender in contenders:
        if contender.model is not None:
            test.extras.check(contender.model)

    results, size = [], sum(windows.size for windows in test.tests.values())
    with compilation.background() as pool:
        groups = [x.groups() if x.model is not None else {} for x in contenders]
        jobs = [(model, len(members)) for own in groups for model, members in own.items()]
        for job in jobs[:1] + jobs[:0:-1]:  # Baselines tend to come first, and compile quickest.
            test.compile_in(pool, *job)
        for contender, own, marked in zip(contenders, groups, seen, strict=True):
            _log.info(f"{contender.result.name}: scoring {size:,} windows")
            result = dataclasses.replace(contender.result, seen=marked)
            if contender.model is None:
                result = test.scored_forecasts(result, contender.forecasts or {})
            else:
                with progress.bar(result.name, size * len(own), "window", leave=False) as bar:
                    result = _scored(contender._replace(result=result), own, test, bar.update)
            for name in test.extras.not_finite(result):
                _log.warning(
                    f"{result.name}: the metric {name} is NaN or infinite in a valid second."
                )
            results.append(result)
    return results


def contaminated(
    name: str, seen: provenance.Seen, tests: Mapping[TestSet, protocol.WindowSet], allowed: bool
) -> list[TestSet]:
    """Return the test sets that have a video which a model was trained or validated on.

    Raises:
        OptionError: If there is one, unless that is `allowed` or the set is a validation split.
    """
    found = []
    for test_set, windows in tests.items():
        videos = []
        sets = (
            by_set(windows.origins) if windows.origins else {test_set.data_set: {*windows.videos}}
        )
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


def _scored(
    contender: Contender, groups: Mapping[Model, list[int]], test: Evaluator, told: Progress
) -> Result:
    """Score each group of members with its own model, and join their scores in the members' order.

    The first group has the best member, so its tiles and its example stand for all.
    """
    result, spread, parts = contender.result, contender.spread, []
    for model, members in groups.items():
        params = [contender.params[index] for index in members]
        parts.append(test.scored(result.only(members), model, params, spread, told))
        spread = None
    order = np.argsort(np.concatenate(list(groups.values())))
    scores = {
        key: own if key.is_of_best else Scores.joined([part.parts[key] for part in parts], order)
        for key, own in parts[0].parts.items()
    }
    return dataclasses.replace(result, parts=scores, example=parts[0].example)


def _contender(name: str, given: Predictor | Trained) -> Contender:
    if isinstance(given, Predictor):
        return Contender.of_export(name, given.export)
    return given.contender._replace(result=dataclasses.replace(given.contender.result, name=name))


def _evaluator_for(
    predictors: Mapping[str, Predictor],
    traces: Traces,
    rule: protocol.WindowRule,
    saliency: str | os.PathLike[str] | None,
    extras: Extras,
) -> Evaluator:
    for name, export in ((name, x.export) for name, x in predictors.items()):
        if (most := export.description.history) < rule.history:
            raise OptionError(f"{name} was trained on {most} s of history: give", "history", most)
        if "saliency" in export.model.reads and saliency is None:
            raise OptionError(f"{name} needs saliency maps: give", "saliency", "DIR")
    viewings, every = reader.as_viewings(traces), [x.export for x in predictors.values()]
    windows = protocol.window_set(viewings, rule, max(x.description.max_others for x in every))
    windows = windows._replace(origins=(origins := origins_of(traces)))
    if saliency is not None and (readers := [x for x in every if "saliency" in x.model.reads]):
        folder, sets = files.local_path(saliency), by_set(origins)
        # The folder may be the one that a model was trained with. Tables may be of the same videos.
        trained = {name: x.videos for one in readers for name, x in one.description.data.items()}
        saliency_maps.check_apart(folder, sets)
        saliency_maps.check_apart(
            folder, {k: x for k, x in (trained | sets).items() if k != USERS_OWN}
        )
        windows = windows.with_maps(saliency_maps.for_origins(folder, viewings, origins))
    name = protocol.name_of(rule.history, rule.ahead, rule.stride)
    return Evaluator({TestSet(USERS_OWN): windows}, protocol=name, extras=extras)

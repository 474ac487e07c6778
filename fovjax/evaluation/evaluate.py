"""`fovjax.evaluate`, through which every model and every file of predictions is scored."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fovjax._runtime import compilation, files
from fovjax.data import protocol, provenance
from fovjax.data import saliency as saliency_maps
from fovjax.errors import InputError, OptionError
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.forecasting import Forecasts
from fovjax.evaluation.results import COLUMNS, ModelInfo, Result, TestSet, all_rows
from fovjax.geometry.frames import FUTURE, PAST
from fovjax.models.base import Model, Params
from fovjax.serving.predictor import Predictor
from fovjax.traces import reader
from fovjax.traces.trace import Trace
from fovjax.training.recipe import BASELINE, Member

Traces = Mapping[str, Mapping[str, Trace]]  # By video and then by viewer.

_log = logging.getLogger(__name__)


class Contender(NamedTuple):
    """Something to score: the members of a model's sweep, or forecasts that were made elsewhere.

    Attributes:
        result: Its name, members and learning curves, with no scores yet.
        model: The model, or None if `forecasts` stands in for it.
        params: The parameters of each member.
        spread: The spread of the best member. Without one, no tiles are scored.
        seen: The data that it was trained and validated on.
        forecasts: For each test set, one forecast for each window.
    """

    result: Result
    model: Model | None = None
    params: Sequence[Params] = ({},)
    spread: np.ndarray | None = None
    seen: provenance.Seen | None = None
    forecasts: Mapping[TestSet, Forecasts] | None = None


class ResultTable(pd.DataFrame):
    """The rows of `results.csv`. Its attribute `results` has the sums that a report is made of."""

    _metadata = ["results"]  # noqa: RUF012
    results: list[Result]


def evaluate(
    models: Mapping[str, Predictor | Contender],
    test: Traces | Evaluator,
    *,
    history: int = PAST,
    ahead: int = FUTURE,
    stride: int = protocol.TEST.stride,
    saliency: str | os.PathLike[str] | None = None,
    allow_seen: bool = False,
) -> ResultTable:
    """Score models on the same windows, with each viewing of a video as the target in turn.

    Args:
        models: Under the name that its rows are to have, what `fovjax.load` returned for each.
        test: Traces by video and viewer, as `fovjax.read_traces` returns them. The launcher gives
            an `Evaluator` instead, which has its windows already and ignores the next four options.
        history: How many seconds of the target's past a window shows.
        ahead: How many seconds of the target's future are scored.
        stride: The seconds between two windows of one viewing.
        saliency: The folder of the videos' saliency maps, if a model reads them.
        allow_seen: Score a model even on videos that it was trained on, and mark those rows.

    Returns:
        A pandas `DataFrame` with the rows and columns of `results.csv`.

    Raises:
        InputError: If no trace is long enough for a window, if a model has seen one of the videos,
            or if it needs maps or was trained on less history.
    """
    if wrong := [name for name, x in models.items() if not isinstance(x, Predictor | Contender)]:
        raise InputError(f"The model {wrong[0]!r} must be what fovjax.load returns.")
    contenders = [_contender(name, x) for name, x in models.items()]
    if not isinstance(test, Evaluator):
        predictors = {name: x for name, x in models.items() if isinstance(x, Predictor)}
        rule = protocol.WindowRule(stride, history=history, ahead=ahead)
        test = _evaluator_for(predictors, test, rule, saliency)
    seen = [contaminated(x.result.name, x.seen or {}, test.tests, allow_seen) for x in contenders]

    results, size = [], sum(windows.size for windows in test.tests.values())
    with compilation.background() as pool:
        for later in contenders[:0:-1]:  # Baselines tend to come first, and compile quickest.
            if later.model is not None:
                test.compile_in(pool, later.model, len(later.params))
        for (result, model, params, spread, _, made), marked in zip(contenders, seen, strict=True):
            _log.info(f"{result.name}: scoring {size:,} windows")
            result = dataclasses.replace(result, seen=marked)
            if model is None:
                results.append(test.scored_forecasts(result, made or {}))
            else:
                results.append(test.scored(result, model, params, spread))
    table = ResultTable(all_rows(results, test.protocol), columns=COLUMNS)
    table.results = results
    return table


def contaminated(
    name: str, seen: provenance.Seen, tests: Mapping[TestSet, protocol.WindowSet], allowed: bool
) -> list[TestSet]:
    """Return the test sets that have a video which a model was trained or validated on.

    Raises:
        OptionError: If there is one, unless that is `allowed` or the set is a validation split.
    """
    found = []
    for test_set, windows in tests.items():
        if videos := provenance.seen_videos(seen, test_set.data_set, windows.checksums):
            found.append(test_set)
        if videos and not allowed and test_set.split == "test":
            cause = (
                f"{name} was trained or validated on {len(videos)} of the {len(windows.videos)} "
                f"videos to be scored, such as {videos[0]!r}, going by ids and traces. That would "
                "flatter it. To score it all the same, and have that marked, give"
            )
            raise OptionError(cause, "allow_seen", True)
    return found


def _contender(name: str, given: Predictor | Contender) -> Contender:
    if isinstance(given, Contender):
        return given
    export, said = given.export, given.export.description
    learned = export.model.learned  # A baseline has only had its spread fitted to some videos.
    member = Member(said.seed, said.learning_rate, said.horizon) if learned else BASELINE
    result = Result(name, ModelInfo.of(export.model, said.label, said.data), members=[member])
    seen = said.data if learned else {}
    return Contender(result, export.model, [export.params], export.spread, seen)


def _evaluator_for(
    predictors: Mapping[str, Predictor],
    traces: Traces,
    rule: protocol.WindowRule,
    saliency: str | os.PathLike[str] | None,
) -> Evaluator:
    spans = rule.history in range(1, PAST + 1) and rule.ahead in range(1, FUTURE + 1)
    if not (predictors and spans and rule.stride in range(1, 2**31)):
        raise InputError(
            f"Scoring needs a model, a `history` of 1 to {PAST} s, an `ahead` of 1 to {FUTURE} s "
            "and a `stride` of at least 1 s, all in whole seconds."
        )
    for name, export in ((name, x.export) for name, x in predictors.items()):
        if (most := export.description.history) < rule.history:
            raise OptionError(f"{name} was trained on {most} s of history: give", "history", most)
        if "saliency" in export.model.reads and saliency is None:
            raise OptionError(f"{name} needs saliency maps: give", "saliency", "DIR")
    viewings, every = reader.as_viewings(traces), [x.export for x in predictors.values()]
    windows = protocol.window_set(viewings, rule, max(x.description.max_others for x in every))
    if saliency is not None and any("saliency" in x.model.reads for x in every):
        maps = saliency_maps.for_videos(files.local_path(saliency), viewings, has_clock=True)
        windows = windows.with_maps(maps)
    name = protocol.name_of(rule.history, rule.ahead, rule.stride)
    return Evaluator({TestSet(provenance.USERS_OWN): windows}, protocol=name)

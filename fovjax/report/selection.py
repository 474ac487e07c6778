"""Picks from the results the metrics and the scores that tables and figures show."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from fovjax import models
from fovjax.evaluation.results import Result, ScoreKey, TestSet
from fovjax.evaluation.scores import Column, Leads, Scores
from fovjax.geometry.views import ALPHA
from fovjax.report import names, paper


def all_metrics(results: Sequence[Result], test_set: TestSet) -> list[Column]:
    """Return every metric that one of the results has on a test set, with the user's own last."""
    every = dict.fromkeys(c for result in results for c in result.scores[test_set].columns)
    return sorted(every, key=names.is_custom)


def main_metrics(
    results: Sequence[Result], test_set: TestSet, wanted: Sequence[Column] = paper.COLUMNS
) -> list[Column]:
    """Return those of the `wanted` metrics that were scored, and then the user's own.

    If no wanted hit rate was scored, the hit rates at other spanning factors take their place.
    """
    scored = all_metrics(results, test_set)
    metrics = [column for column in wanted if column in scored]
    if not any(column.metric == "hit_rate" for column in metrics):
        metrics[-1:-1] = [column for column in scored if column.metric == "hit_rate"]
    return metrics + [column for column in scored if names.is_custom(column)]


def hit_rates(results: Sequence[Result]) -> list[Column]:
    """Return the hit rates that were scored, that with α nearest to the paper's 1.25 first."""
    columns = next(iter(results[0].scores.values())).columns
    scored = (column for column in columns if column.metric == "hit_rate")
    return sorted(scored, key=lambda column: abs((column.alpha or 0) - ALPHA))


def seed_scores(
    result: Result, key: ScoreKey, column: Column, leads: Leads
) -> Float[np.ndarray, " seeds"]:
    """Return a metric's mean over some lead times, for each seed of a model's best settings.

    The values are NaN if the model lacks the scores that `key` names, or that metric.
    """
    if key not in result.parts or column not in result.parts[key].columns:
        return np.full(len(result.chosen()), np.nan)
    return result.parts[key].overall(column, leads)[result.chosen()]


def having(results: Sequence[Result], key: ScoreKey) -> list[tuple[Result, Scores]]:
    """Return each result that has the scores that `key` names, paired with those scores."""
    return [(result, result.parts[key]) for result in results if key in result.parts]


def means(
    scores: Scores, columns: Sequence[Column], seconds: int
) -> Float[np.ndarray, "members columns"]:
    """Return each member's mean of each of several metrics, up to `seconds` ahead."""
    return np.stack([scores.overall(column, seconds) for column in columns], axis=1)


def mostly_heatmaps(results: Sequence[Result]) -> bool:
    """Return whether more of the models are from the paper's Table II than from its Table I."""
    kinds = [result.info.kind for result in results]
    return sum(x in models.TABLE_2 for x in kinds) > sum(x in models.TABLE_1 for x in kinds)

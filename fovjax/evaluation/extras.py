"""What a user may ask for beyond the usual scores, and how far stored scores provide it."""

import dataclasses
from typing import Any

import numpy as np

from fovjax.evaluation.own_metrics import OwnMetrics
from fovjax.evaluation.results import Result, ScoreKey
from fovjax.evaluation.scores import Scores
from fovjax.models.base import Model, forecast_shapes


@dataclasses.dataclass(frozen=True)
class Extras:
    """The scores that are taken only on request. All of them are for the whole audience.

    Attributes:
        metrics: The user's own metrics.
        per_window: Whether to keep the values of each window, beside the sums for each video.
    """

    metrics: OwnMetrics = dataclasses.field(default_factory=OwnMetrics)
    per_window: bool = False

    def check(self, model: Model) -> None:
        """Raise an `InputError` if one of the metrics cannot be compiled for a model's forecast."""
        self.metrics.codes(self._forecast(model))

    def current(self, result: Result, model: Model | None = None) -> Result:
        """Return a stored result without the extras that are out of date or no longer wanted.

        `model` is the model that was scored, if it is at hand.
        """
        forecast = self._forecast(model)

        def kept(key: ScoreKey, scores: Scores) -> Scores:
            by_window = scores.by_window if self.per_window else None
            if key.kind == "instants":
                return scores._replace(by_window=by_window)
            is_current = self.metrics.is_current
            codes = {n: x for n, x in (scores.codes or {}).items() if is_current(n, x, forecast)}
            columns = [c for c in scores.columns if c.metric not in (scores.codes or {})]
            columns += [column for column in self.metrics.columns if column.metric in codes]
            return scores._replace(codes=codes, by_window=by_window).with_columns(columns)

        return _changed(result, {key: kept(key, x) for key, x in result.with_everyone.items()})

    def stamped(self, result: Result, model: Model) -> Result:
        """Return a new result with a record of what the user's metrics computed for its model."""
        codes = self.metrics.codes(self._forecast(model))
        parts = {ScoreKey(name): x._replace(codes=codes) for name, x in result.scores.items()}
        return _changed(result, parts)

    def missing(self, result: Result) -> list[str]:
        """Return, in words, each score that a `current` result lacks on one of its test sets."""
        every = result.scores.values()
        lacking = (c for c in self.metrics.columns if any(c not in x.columns for x in every))
        words = [f"the metric {column.metric}" for column in lacking]
        if any(ScoreKey(name, kind="instants") not in result.parts for name in result.scores):
            words.append("instants")
        if self.per_window and any(scores.by_window is None for scores in every):
            words.append("each window")
        return words

    def not_finite(self, result: Result) -> list[str]:
        """Return the user's metrics that were NaN or infinite in a second that counts."""
        return [
            column.metric
            for column in self.metrics.columns
            if not all(
                np.isfinite(x.overall(column, x.reach)).all() for x in result.scores.values()
            )
        ]

    def _forecast(self, model: Model | None) -> Any:
        return forecast_shapes(model) if model is not None and self.metrics.columns else None


NO_EXTRAS = Extras()


def _changed(result: Result, parts: dict[ScoreKey, Scores]) -> Result:
    return dataclasses.replace(result, parts={**result.parts, **parts})

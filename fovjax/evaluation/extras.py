"""Defines the optional scores, and checks whether stored ones are up to date."""

import dataclasses
from typing import Any

import numpy as np

from fovjax.evaluation.own_metrics import OwnMetrics
from fovjax.evaluation.results import Result, ScoreKey
from fovjax.models.base import Model
from fovjax.models.tracing import forecast_shapes


@dataclasses.dataclass(frozen=True)
class Extras:
    """The optional scores that a user asks for. They are computed only with the whole audience.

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
        forecast, parts = self._forecast(model), dict(result.parts)
        for key, scores in result.with_everyone.items():
            stored = scores.codes or {}
            codes = {n: x for n, x in stored.items() if self.metrics.is_current(n, x, forecast)}
            columns = [column for column in scores.columns if column.metric not in stored]
            columns += [column for column in self.metrics.columns if column.metric in codes]
            by_window = scores.by_window if self.per_window else None
            parts[key] = scores._replace(codes=codes, by_window=by_window).with_columns(columns)
        return dataclasses.replace(result, parts=parts)

    def missing(self, result: Result) -> list[str]:
        """Return a phrase, such as "the metric x", for each wanted score that a result lacks."""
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
        every = result.scores.values()
        means = {c.metric: [x.overall(c, x.reach) for x in every] for c in self.metrics.columns}
        return [name for name, values in means.items() if not np.isfinite(np.array(values)).all()]

    def _forecast(self, model: Model | None) -> Any:
        return forecast_shapes(model) if model is not None and self.metrics.columns else None


NO_EXTRAS = Extras()

"""Defines the record of what is to be scored: a trained sweep, an export or a file's forecasts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fovjax import exports
from fovjax.data import provenance
from fovjax.evaluation.forecasting import Forecasts, Members
from fovjax.evaluation.results import ModelInfo, Result, TestSet
from fovjax.forecasts.spread import Spread
from fovjax.models.base import Model, Params
from fovjax.models.identity import alike
from fovjax.training import grid
from fovjax.training.recipe import BASELINE, Member


class ModelToScore(NamedTuple):
    """A model with the parameters of each run of its sweep, or forecasts that were made elsewhere.

    Attributes:
        result: Its name, its members (the runs) and their learning curves. Scoring adds to it.
        model: The model with the best member's settings, or None if there are `forecasts` instead.
        params: The parameters of each member.
        spread: The best member's spread. Without it, no tiles are scored.
        seen: The record of the videos that it was trained and validated on.
        forecasts: For each test set that they cover, one forecast for each window.
    """

    result: Result
    model: Model | None = None
    params: Sequence[Params] = ({},)
    spread: Spread | None = None
    seen: provenance.Seen | None = None
    forecasts: Mapping[TestSet, Forecasts] | None = None

    @classmethod
    def of_export(cls, name: str, export: exports.Export) -> "ModelToScore":
        """Return an export as a sweep of one member, whose rows will have the given name."""
        about, model = export.description, export.model
        settings = about.settings | (about.config.get("recipe") or {})
        swept = (about.config.get("sweep") or {}).get("grid", ())
        run = Member(about.seed, about.learning_rate, about.horizon) if model.learned else BASELINE
        member = run.with_settings({key: settings[key] for key in swept})
        result = Result(name, ModelInfo.of(model, about.label, about.data), members=[member])
        seen = about.data if model.learned else {}  # A baseline has only had its spread fitted.
        return cls(result, model, [export.params], Spread(export.spread, export.response), seen)

    def groups(self) -> dict[Model, Members]:
        """Return the members' parameters, grouped by the model whose compiled program they share.

        There are several groups only if the sweep varies a setting of the model. The best member
        comes first in its group, and that group comes first. Forecasts from a file have no groups.
        """
        if self.model is None:
            return {}
        if len(self.params) == 1:
            return {self.model: {0: self.params[0]}}
        groups = alike([grid.model_of(self.model, member) for member in self.result.members])
        best = self.result.best()
        return {
            model: {k: self.params[k] for k in sorted(indices, key=lambda k: k != best)}
            for model, indices in sorted(groups.items(), key=lambda group: best not in group[1])
        }

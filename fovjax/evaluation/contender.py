"""Gathers what is needed to score and export a model: from training, or from an export."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from fovjax import exports
from fovjax.data.protocol import WindowRule, WindowSet
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.results import Curves, ModelInfo, Result
from fovjax.evaluation.scored_model import ScoredModel
from fovjax.models.base import Model, Params
from fovjax.models.identity import code_digest
from fovjax.training import grid, loop
from fovjax.training.recipe import Recipe
from fovjax.training.run import RunState


class Contender(ScoredModel):
    """A `ScoredModel` that can be made from training, and exported."""

    @classmethod
    def of_training(
        cls,
        result: Result,
        model: Model,
        finished: Sequence[tuple[grid.Program, RunState]],
    ) -> "Contender":
        """Return the members that did not diverge, each with the parameters that validated best.

        Args:
            result: The model's name and description, and all of its members in their order.
            model: The model, with any values of the swept settings.
            finished: Each program of the sweep, with its state at the end of training.
        """
        runs = {
            member: (program.run.recipe, state, index, lost)
            for program, state in finished
            for index, (member, lost) in enumerate(
                zip(program.members, loop.diverged(state), strict=True)
            )
        }
        kept = [member for member in result.members if not runs[member][-1]]
        steps = np.unique([step for x, _ in finished for step in x.run.recipe.validation_steps])
        train, validation = np.full((2, len(kept), len(steps)), np.nan, np.float32)
        best, params = np.zeros(len(kept), np.float32), []
        for row, (recipe, state, index, _) in enumerate(map(runs.__getitem__, kept)):
            own = row, steps.searchsorted(recipe.validation_steps)
            train[own], validation[own] = state.train_loss[index], state.validation_loss[index]
            best[row] = state.best_loss[index]
            params.append(jax.tree.map(lambda x, index=index: x[index], state.best_params))
        diverged = [member for member in result.members if runs[member][-1]]
        curves = Curves(steps, train, validation, best)
        result = dataclasses.replace(result, members=kept, curves=curves, diverged=diverged)
        return cls._with_best(result, model, params)

    @classmethod
    def of_baseline(cls, result: Result, model: Model, validation: WindowSet) -> "Contender":
        """Return the members of a model that learns nothing. Several are told apart by validation.

        `result` has the model's name and description, and a member for each value of its grid.
        """
        if result.members[0].settings:
            variants = (grid.model_of(model, member) for member in result.members)
            losses = np.array([loop.untrained_loss(x, validation) for x in variants])
            none = np.zeros((len(losses), 0))
            result = dataclasses.replace(
                result, curves=Curves(np.zeros(0, int), none, none, losses)
            )
        return cls._with_best(result, model, [{}] * len(result.members))

    @classmethod
    def _with_best(cls, result: Result, model: Model, params: Sequence[Params]) -> "Contender":
        model = grid.model_of(model, result.members[result.best()]) if result.members else model
        info = result.info._replace(settings=ModelInfo.of(model).settings)
        return cls(dataclasses.replace(result, info=info), model, params)

    def with_spread(self, evaluator: Evaluator) -> Any:
        """Return the contender with its best member's spread, fitted on validation windows."""
        return evaluator.with_spread(self)

    def export(
        self, config: Mapping[str, Any], rule: WindowRule, **described: Any
    ) -> exports.Export:
        """Return the export of the best member, once there is a spread.

        Args:
            config: What it was trained with: `recipe`, `sweep`, `data` and `init_from`, as JSON.
            rule: Its training windows' history and lead time.
            **described: Further fields of its `exports.Description`.
        """
        assert self.model is not None
        assert self.spread is not None
        result, best = self.result, self.result.best()
        member = result.members[best]
        if recipe := config["recipe"]:
            recipe = grid.recipe_of(Recipe(**recipe), member).model_dump()
        description = exports.Description.of(
            self.model,
            label=result.info.label,
            seed=member.seed,
            learning_rate=member.learning_rate,
            horizon=member.horizon or rule.ahead,
            history=rule.history,
            config={**config, "recipe": recipe},
            validation_loss=result.curves and float(result.validation_loss[best]),
            computes=None if result.info.kind else code_digest(self.model, training=False),
            **described,
        )
        return exports.Export(description, self.model, self.params[best], *self.spread)

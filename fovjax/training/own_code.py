"""Checks the optimiser, schedule, loss and frozen parameters of a run, and takes their digest."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp

from fovjax.errors import InputError
from fovjax.forecasts.truth import for_each_second
from fovjax.models import modes
from fovjax.models.base import Params, blank_window_for
from fovjax.models.identity import program_digest
from fovjax.models.tracing import forecast_shapes, param_shapes
from fovjax.training import functions, optimizers
from fovjax.training.grid import Program
from fovjax.training.optimizers import Optimizer
from fovjax.training.run import Run


def check(programs: Iterable[Program]) -> None:
    """Find the mistakes in what a user has added to some recipes, before anything is compiled.

    Raises:
        InputError: If a function fails, `frozen` matches nothing or everything, or a learning rate
            or a weight decay would be applied at the wrong scale.
    """
    kinds = set()
    for run, members, _ in programs:
        if run.recipe.frozen:
            optimizers.frozen_in(param_shapes(run.model), run.recipe.frozen)
        kinds.add(has_own_rate := optimizers.has_own_rate(run.recipe, run.functions))
        if len(kinds) > 1:
            raise InputError(
                "The grid mixes optimisers or schedules that hold the learning rate themselves "
                "with some that need one. Give them all in the same way."
            )
        decays = run.varied.get("weight_decay", [run.recipe.weight_decay])
        if optimizers.is_ready_made(run.recipe, run.functions) and any(decays):
            raise InputError(
                "`weight_decay` is a multiple of the learning rate, which a ready-made optimiser "
                "does not reveal. Set it to 0, and use an optimiser that decays, as optax.adamw."
            )
        if has_own_rate and any(member.learning_rate != 1 for member in members):
            raise InputError(
                "A ready-made optimiser, or a schedule of small values, holds the learning rate "
                "itself, so `learning_rates` must be 1. To sweep the rate, give an optimiser such "
                "as optax.lion without calling it, and a schedule whose peak is 1."
            )
        if has_functions(run):
            _traced(run)


def has_functions(run: Run) -> bool:
    """Return whether a run has any other optimiser, schedule or loss than fovjax's own."""
    return any(getattr(run.recipe, key) not in (None, "adam", "muon") for key in functions.KEYS)


def digest(run: Run) -> str:
    """Return a digest of what a run's optimiser, schedule and loss compute, for `same_code`."""
    return program_digest(_traced(run))


def _traced(run: Run) -> Any:
    """Trace one update, and one window's loss with its gradient. Explain an optimiser's failure."""
    recipe, model = run.recipe, run.model

    def computed(learned: Params, rate: Any, forecast: Any, truth: Any) -> Any:
        def loss_of(forecast: Any) -> Any:
            name = str(recipe.loss)
            return for_each_second(run.functions[name], "loss", name, forecast, truth).sum()

        loss = recipe.loss and jax.value_and_grad(loss_of, allow_int=True)(forecast)
        optimizer = Optimizer(recipe, run.functions, rate, rate, rate)
        extras = {"value": rate, "value_fn": lambda x: jnp.sum(jax.tree.leaves(x)[0])}
        try:
            state = optimizer.init(learned)
            return loss, state, optimizer.update(learned, state, learned, **extras)
        except InputError:
            raise
        except Exception as error:  # The user's own code may raise anything.
            raise InputError(
                f"The optimizer {recipe.optimizer} failed: {error!r}. It is called with a learning "
                "rate, which is a JAX array. Give it other arguments with functools.partial."
            ) from error

    learned, truth = modes.split(param_shapes(model))[0], blank_window_for(model).past
    return jax.jit(computed).trace(learned, jnp.float32(0), forecast_shapes(model), truth)

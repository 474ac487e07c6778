"""Estimates how long training would take on a CPU, and refuses it if that is too long."""

import logging
import timeit
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from fovjax.errors import InputError
from fovjax.training.run import Run

_WORTH_SAYING_HOURS = 0.25


def check_cost(runs: Sequence[Run], most_hours: float) -> None:
    """Work out the least time that a CPU needs to train some models, and log it if it is long.

    Nothing is checked on a GPU or TPU.

    Args:
        runs: The model and the recipe of each member that is to be trained.
        most_hours: The longest training time to accept, in hours.

    Raises:
        InputError: If the time is more than `most_hours`.
    """
    flops = sum(x.model.training_flops() * x.recipe.steps * x.recipe.batch for x in runs)
    if not flops or jax.default_backend() != "cpu":
        return
    rate = _matrix_rate()
    hours = flops / rate / 3600
    duration = f"{hours / 24:,.1f} days" if hours > 48 else f"{hours:.1f} hours"
    estimate = (
        f"No GPU or TPU was found, and on this CPU training would take at least {duration} "
        f"({flops / 1e15:,.1f} PFLOP at {rate / 1e9:,.0f} GFLOP/s). "
        "Narrower networks, such as those of --config=table2:small, suit a CPU."
    )
    if hours > most_hours:
        raise InputError(f"{estimate} To go on, give --config.train.cpu_hours={2 * hours + 1:.0f}.")
    if hours > _WORTH_SAYING_HOURS:
        logging.getLogger(__name__).warning(estimate)


def _matrix_rate() -> float:
    """Return the FLOP a second of a large matrix product, which no convolution beats."""
    size = 1024
    square, x = jax.jit(lambda x: x @ x), jnp.ones((size, size))
    return 2 * size**3 / min(timeit.repeat(lambda: square(x).block_until_ready(), number=1))

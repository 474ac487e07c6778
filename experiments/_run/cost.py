"""Says at once how long a CPU would need for a heavy model, and refuses days of it."""

import sys
import timeit
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from experiments._config.schema import Config
from fovjax import models
from fovjax.errors import InputError

_WORTH_SAYING_HOURS = 0.25


def check_cost(config: Config, names: Sequence[str]) -> None:
    """Compare the least time that training these models can take with `train.cpu_hours`."""
    if jax.default_backend() != "cpu":
        return
    flops = len(config.trained_sweep.members) * sum(
        models.build(config.class_of(name), config.arguments(name)).training_flops()
        * recipe.steps
        * recipe.batch
        for name in names
        if config.class_of(name).learned
        for recipe in [config.recipe(name)]
    )
    if not flops:
        return
    rate = _matrix_rate()
    hours = flops / rate / 3600
    duration = f"{hours / 24:,.1f} days" if hours > 48 else f"{hours:.1f} hours"
    estimate = (
        f"No GPU or TPU was found, and on this CPU training would take at least {duration} "
        f"({flops / 1e15:,.1f} PFLOP at {rate / 1e9:,.0f} GFLOP/s). "
        "--config=table2:small is made for a CPU."
    )
    if hours > config.train.cpu_hours:
        raise InputError(f"{estimate} To go on, give --config.train.cpu_hours={2 * hours + 1:.0f}.")
    if hours > _WORTH_SAYING_HOURS:
        print(estimate, file=sys.stderr)


def _matrix_rate() -> float:
    """FLOP a second in a large matrix product, which no convolution beats."""
    size = 1024
    square, x = jax.jit(lambda x: x @ x), jnp.ones((size, size))
    return 2 * size**3 / min(timeit.repeat(lambda: square(x).block_until_ready(), number=1))

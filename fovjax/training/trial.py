"""Compiles a sample of a sweep's work, on which the fused kernels are compared with XLA."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from fovjax.models.base import Params, param_shapes
from fovjax.models.kernels.choice import Outcome, Trial
from fovjax.training.recipe import Member
from fovjax.training.run import Run, TrainingData
from fovjax.training.sweep import stack

_MOST_WINDOWS = 2048  # One block for each core of an H100. More might not fit on a small GPU.
_WEIGHT_SCALE = 0.1  # The STD of the random weights, about that of a model's initial ones.


def compile_trial(run: Run, members: Sequence[Member], data: TrainingData) -> Trial:
    """Compile the loss and gradient of the members' first batches, and one validation batch.

    The trial takes as many members as one device would train, up to `_MOST_WINDOWS` windows. All
    weights are random, because the zeros among a model's initial weights could hide a fault.

    Returns:
        A function of no arguments that runs the trial.
    """
    count = min(-(-len(members) // jax.device_count()), max(_MOST_WINDOWS // run.recipe.batch, 1))
    rng = np.random.default_rng(0)
    zeros = jax.tree.map(lambda x: np.zeros((count, *x.shape)), param_shapes(run.model))
    params = jax.tree.map(lambda x: np.float32(rng.normal(x, _WEIGHT_SCALE)), zeros)

    def of_member(data: TrainingData, member: Member, params: Params) -> Outcome:
        key = run.key_of(member, jnp.int32(0))
        (loss, _), gradient = run.gradient(params, data, member, key)
        batches = data.validation_addresses, data.validation_real
        addresses, real = jax.tree.map(lambda x: x[:1], batches)
        first_batch = data._replace(validation_addresses=addresses, validation_real=real)
        return Outcome((loss, run.validate(first_batch, member, params)), gradient)

    inputs = jax.device_put((data, stack(members[:count], run.varied), params))
    program = jax.jit(jax.vmap(of_member, in_axes=(None, 0, 0))).lower(*inputs).compile()
    return functools.partial(program, *inputs)

"""Knows a model by what it computes, wherever its helpers, base classes and constants are defined.

A model's digest is taken from its traced programs, so comments, docstrings and the names of
variables do not count. Other libraries may trace the same model to another program, so the digest
also says which ones made it.
"""

import functools
import importlib.metadata
from pathlib import Path
from typing import Any, get_args

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from fovjax._runtime import compilation, files
from fovjax.data.roster import MAX_OTHERS
from fovjax.data.windows import Window, blank_window
from fovjax.forecasts.base import Property, optional
from fovjax.geometry.frames import Frames
from fovjax.models import modes
from fovjax.models.base import Model, Params, initial_params, param_shapes

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy")
_TRACING_OPTIONS = (
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
)


def code_digest(model: Model, training: bool = True) -> str:
    """Return a digest of a model's forecasts, to be compared with another by `same_code`.

    With `training`, it also covers the model's loss, its gradient and its initial parameters.
    """

    def computed(params: Params, window: Window, truth: Frames, key: PRNGKeyArray) -> Any:
        result = modes.infer(model, params, window)[0]
        found = [result, _members(result, window.time)]  # Any traced number does for alpha.
        if training:
            found.append(result.loss(truth))
        if training and model.learned:
            found.append(_training(model, params, window, truth, key))
        return found

    window, key = jax.eval_shape(lambda: (blank_window(MAX_OTHERS), jax.random.key(0)))
    traced = jax.jit(computed).trace(param_shapes(model), window, window.past, key)
    program = compilation.digest(traced)
    if program.startswith(compilation.UNKNOWN):
        return program
    declared = sorted(model.reads), model.reads_now, model.shares_audience, model.learned
    return f"{_tracer()}-{files.digest([f'{program} {declared}'.encode()])}"


def same_code(first: str, second: str) -> bool | None:
    """Return whether two values of `code_digest` are of one model, or None if they cannot tell.

    They cannot if they differ and were made by other libraries or on another kind of device, or if
    the model calls back into Python.
    """
    (tracer, _, program), (other_tracer, _, other) = first.partition("-"), second.partition("-")
    if program and program == other:
        return True
    return False if program and tracer == other_tracer else None


def _members(forecast: Any, alpha: Any) -> list[Any]:
    """Return all that is read from a forecast, if its type is not one of fovjax's."""
    if type(forecast).__module__.startswith("fovjax."):
        return []
    rest = [optional(forecast, name) for name in get_args(Property)]
    return [forecast.mean, forecast.std, forecast.center(alpha), forecast.tile_ranking(), *rest]


def _training(
    model: Model, params: Params, window: Window, truth: Frames, key: PRNGKeyArray
) -> Any:
    """Return the initial parameters, and the loss, statistics and gradient of one step."""
    learned, statistics = modes.split(params)

    def loss(learned: Params) -> tuple[Any, Params]:
        def of_window(key: PRNGKeyArray) -> tuple[Any, Params]:
            result, updated = modes.train(model, modes.joined(learned, statistics), window, key)
            return result.loss(truth), updated

        losses, updated = jax.vmap(of_window, axis_name=modes.BATCH)(jax.random.split(key))
        return jnp.sum(losses), updated

    step = jax.value_and_grad(loss, has_aux=True)(learned)
    return initial_params(model, key), model.in_bfloat16(learned), step


def _tracer() -> str:
    """Return a digest of all that a traced program depends on, besides the model."""
    options = [jax.default_backend(), *(jax.config.values.get(x) for x in _TRACING_OPTIONS)]
    return files.digest([f"{_installed()} {options}".encode()])


@functools.cache
def _installed() -> str:
    sources = (x.read_bytes() for x in sorted(Path(__file__).parents[1].rglob("*.py")))
    return " ".join([files.digest(sources), *map(importlib.metadata.version, _LIBRARIES)])

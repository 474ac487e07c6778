"""Identifies a model by what it computes, wherever its helpers and constants are defined.

A model's digest is taken from its traced programs, so comments, docstrings and the names of
variables do not count. Other versions of the libraries may trace the same model to another program,
so the digest also says which ones made it.
"""

import dataclasses
import functools
import importlib.metadata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from fovjax._runtime import compilation, files
from fovjax.data.model_input import EVERY_SECOND, Window
from fovjax.data.roster import MAX_OTHERS
from fovjax.forecasts.base import Property, optional
from fovjax.geometry.frames import Frames
from fovjax.models import modes
from fovjax.models.base import Model, Params, blank_window_for
from fovjax.models.tracing import initial_params, param_shapes, traced_forecast

_LARGE_AUDIENCE = 1000
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy")
_TRACING_OPTIONS = (
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
)


def code_digest(model: Model, training: bool = True) -> str:
    """Return a digest of how a model computes its forecasts, to be compared by `same_code`.

    With `training`, it also covers the model's loss, its gradient and its initial parameters.
    """

    def computed(params: Params, window: Window, truth: Frames, key: PRNGKeyArray) -> Any:
        result = modes.infer(model, params, window)[0]
        found = [result, _outputs(result, window.time)]  # Any traced number does for alpha.
        if training:
            found.append(result.loss(truth))
        if training and model.learned:
            found.append(_training(model, params, window, truth, key))
        return found

    window, key = jax.eval_shape(lambda: (blank_window_for(model, MAX_OTHERS), jax.random.key(0)))
    traced = jax.jit(computed).trace(param_shapes(model), window, window.past, key)
    declared = sorted(model.reads), model.reads_now, model.shares_audience, model.learned
    if model.heatmap_seconds != EVERY_SECOND:
        return program_digest(traced, (*declared, model.heatmap_seconds))
    return program_digest(traced, declared)


def program_digest(traced: Any, facts: Any = ()) -> str:
    """Return a digest of a traced program and of some facts, to be compared by `same_code`."""
    program = compilation.digest(traced)
    if program.startswith(compilation.UNKNOWN):
        return program
    return f"{_environment()}-{files.digest([f'{program} {facts}'.encode()])}"


def same_code(first: str, second: str) -> bool | None:
    """Return whether two values of `code_digest` come from the same code, or None if unknown.

    It is unknown if the model has a Python callback. It is also unknown if the programs differ and
    so do the library versions, the JAX options or the kind of device that they were traced with.
    """
    environment, _, program = first.partition("-")
    other_environment, _, other_program = second.partition("-")
    if program and program == other_program:
        return True
    return False if program and environment == other_environment else None


def alike(variants: Sequence[Model]) -> dict[Model, list[int]]:
    """Group the variants of a model that give the same forecasts from the same parameters.

    Variants that differ only in their dropout rate do, for example, and can be scored together.

    A setting may act only on a large audience, as the k of k nearest neighbours does. So the
    programs are traced with a large audience, and only float settings may differ within a group.

    Returns:
        A dict from the first variant of each group to the indices of all variants in that group.
    """

    @functools.cache
    def key(model: Model) -> tuple[Any, ...]:
        traced = traced_forecast(model, _LARGE_AUDIENCE)
        settings = [getattr(model, field.name) for field in dataclasses.fields(model)]
        return (
            compilation.digest(traced),
            str(param_shapes(model)),
            str(jax.tree.structure(traced.out_info)),
            *(float if isinstance(value, float) else value for value in settings),
        )

    groups, differ = dict[Any, list[int]](), len(set(variants)) > 1
    for index, model in enumerate(variants):
        groups.setdefault(key(model) if differ else (), []).append(index)
    return {variants[indices[0]]: indices for indices in groups.values()}


def _outputs(forecast: Any, alpha: Any) -> list[Any]:
    """Return all that fovjax reads from a user-defined forecast, or [] for a built-in type."""
    if type(forecast).__module__.startswith("fovjax."):
        return []
    rest = [optional(forecast, name) for name in get_args(Property)]
    return [forecast.mean, forecast.std, forecast.center(alpha), forecast.tile_ranking(), *rest]


def _training(
    model: Model, params: Params, window: Window, truth: Frames, key: PRNGKeyArray
) -> Any:
    """Return initial and bfloat16 parameters, and one step's loss, statistics and gradient."""
    learned, statistics = modes.split(params)

    def loss(learned: Params) -> tuple[Any, Params]:
        def of_window(key: PRNGKeyArray) -> tuple[Any, Params]:
            result, updated = modes.train(model, modes.joined(learned, statistics), window, key)
            return result.loss(truth), updated

        losses, updated = jax.vmap(of_window, axis_name=modes.BATCH)(jax.random.split(key))
        return jnp.sum(losses), updated

    step = jax.value_and_grad(loss, has_aux=True)(learned)
    return initial_params(model, key), model.in_bfloat16(learned), step


def _environment() -> str:
    """Return a digest of all that a traced program depends on, besides the model."""
    options = [jax.default_backend(), *(jax.config.values.get(x) for x in _TRACING_OPTIONS)]
    return files.digest([f"{installed()} {options}".encode()])


@functools.cache
def installed() -> str:
    """Return a digest of fovjax's source, followed by the versions of the `_LIBRARIES`."""
    sources = (x.read_bytes() for x in sorted(Path(__file__).parents[1].rglob("*.py")))
    return " ".join([files.digest(sources), *map(importlib.metadata.version, _LIBRARIES)])

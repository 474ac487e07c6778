"""Traces a model to initialise it, and to learn its shapes without computing anything.

JAX caches each trace by the model, so all callers share it.
"""

import functools
from typing import Any

import jax
from jax.extend.core import subjaxprs
from jaxtyping import PRNGKeyArray

from fovjax._runtime import compilation
from fovjax.data.model_input import Window
from fovjax.models import modes
from fovjax.models.base import Model, Params, blank_window_for

# For each class from outside fovjax, the number of calls of `renew` after the first.
_revisions: dict[type, int] = {}


@functools.partial(jax.jit, static_argnums=0)
def initial_params(model: Model, key: PRNGKeyArray) -> Params:
    """Draw a model's initial parameters at random. Any statistics that it keeps are among them."""
    return _initialise(model, key)[1]


@functools.partial(jax.jit, static_argnums=0)
def _initialise(model: Model, key: PRNGKeyArray) -> tuple[Any, Params]:
    return modes.initialise(model, key, blank_window_for(model))


# Unused parameters are kept in the program, as two models may differ only in which ones they use.
@functools.partial(jax.jit, static_argnums=0, keep_unused=True)
def jitted_forecast(model: Model, params: Params, window: Window) -> Any:
    """Return a model's output for one window, which is a `Forecast` unless the model is faulty."""
    return modes.infer(model, params, window)[0]


def traced_forecast(model: Model, slots: int = 1) -> Any:
    """Return the traced program that forecasts one window with `slots` other viewers."""
    window = jax.eval_shape(lambda: blank_window_for(model, slots))
    return jitted_forecast.trace(model, param_shapes(model), window)


def param_shapes(model: Model) -> Params:
    """Return the shape and dtype of each of a model's parameters."""
    return jax.eval_shape(lambda: initial_params(model, jax.random.key(0)))


def forecast_shapes(model: Model) -> Any:
    """Return a forecast of the model's type, with shapes and dtypes in place of arrays."""
    return compilation.shapes_of(traced_forecast(model).out_info)


@functools.cache
def convolves(model: Model) -> bool:
    """Return whether a model has a convolution."""

    def is_in(jaxpr: Any) -> bool:
        primitives = {equation.primitive for equation in jaxpr.eqns}
        return jax.lax.conv_general_dilated_p in primitives or any(map(is_in, subjaxprs(jaxpr)))

    return is_in(_initialise.trace(model, jax.eval_shape(jax.random.key, 0)).jaxpr)


def side_by_side(model: Model, platform: str) -> bool:
    """Return whether a sweep's members should run together under `vmap`, rather than in turn.

    They run in turn if `platform` is "cpu", as its cache holds one member but not several. They
    also run in turn if the model has a convolution, because `vmap` over members makes it a grouped
    convolution, whose backward pass is slow on any device.
    """
    return platform != "cpu" and not convolves(model)


def renew(kind: type[Model]) -> None:
    """Clear all cached traces if `kind` is a user's class that an earlier call was given too.

    Since then, a notebook may have redefined a function that the model calls. JAX would not notice,
    and would go on running the old code.
    """
    if not kind.__module__.startswith("fovjax."):
        _revisions[kind] = _revisions.get(kind, -1) + 1
    if _revisions.get(kind):
        cached: tuple[Any, ...] = initial_params, _initialise, jitted_forecast
        for jitted in cached:
            jitted.clear_cache()
        convolves.cache_clear()


def revision(model: Model) -> int:
    """Return a number that rises when `renew` clears a model's traces, to key other caches by."""
    return _revisions.get(type(model), 0)

"""Finds the usual mistakes in a user's own model before it is trained."""

import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np

from fovjax.data.model_input import Others
from fovjax.errors import InputError
from fovjax.models import modes
from fovjax.models.base import Model, blank_window_for
from fovjax.models.tracing import forecast_shapes, jitted_forecast, param_shapes


def check_class(kind: type) -> None:
    """Raise an `InputError` unless a class is a `Model`. That for an NNX module says what to do."""
    if any(base.__module__.startswith("flax.nnx") for base in kind.__mro__):
        raise InputError(
            f"{kind.__name__} is an NNX module. Call it from a fovjax.Model, through "
            'nnx.bridge.to_linen: see "An NNX model" in docs/add_a_model.md.'
        )
    if not issubclass(kind, Model):
        raise InputError(
            f"{kind.__name__} must be a subclass of fovjax.Model, which is a Flax module."
        )


def check_model(model: Model) -> None:
    """Check that a model maps a window to a forecast.

    Raises:
        InputError: If it needs other arguments, returns something else, changes its statistics
            while it forecasts, is `learned` but has no parameters, or can see the target's future.
    """
    name, arguments = type(model).__name__, inspect.signature(type(model).__call__).parameters
    for key, x in list(arguments.items())[2:]:
        is_required = x.default is x.empty and x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)
        if is_required and key not in modes.FLAGS:
            raise InputError(f"{name} is called with a window and `training`, and not with {key}.")
    if not {"mean", "std", "center", "tile_ranking", "loss"} <= set(dir(forecast_shapes(model))):
        raise InputError(
            f"{name} must return a forecast, such as fovjax.Moments(array) for an array of shape "
            "[10, 6]."
        )
    if model.learned and not modes.split(param_shapes(model))[0]:
        raise InputError(f"{name} has no parameters to train. Give its class `learned = False`.")
    is_built_in = type(model).__module__.startswith("fovjax.")  # The tests check those.
    if model.shares_audience and not is_built_in and _reads_masked_slots(model):
        raise InputError(
            f"The forecast of {name} depends on a slot of `others` that is masked. With "
            "`shares_audience = True`, such a slot holds the target's own future. Mask the others "
            "with `others.valid`, or leave out `shares_audience`."
        )


def _reads_masked_slots(model: Model) -> bool:
    """Return whether a masked slot's values change the forecast, with random parameters."""
    rng, window = np.random.default_rng(0), blank_window_for(model, 4)
    learned, statistics = modes.split(param_shapes(model))
    params = modes.joined(
        jax.tree.map(
            lambda x: rng.normal(0.2 * (x.ndim < 2), 0.2, x.shape).astype(x.dtype), learned
        ),
        jax.tree.map(lambda x: np.ones(x.shape, x.dtype), statistics),
    )
    past = jax.tree.map(jnp.ones_like, window.past)
    window = window._replace(past=past._replace(directions=past.directions / 3**0.5))
    moments, forecasts = rng.uniform(0, 0.5, window.others.moments.shape).astype(np.float32), []
    for _ in range(2):
        moments[1] = 0.5 - moments[1]
        others = Others(jnp.array(moments), ~window.others.recorded, jnp.arange(4) != 1)
        forecasts.append(jitted_forecast(model, params, window._replace(others=others)))
    same = functools.partial(np.allclose, atol=1e-6, equal_nan=True)
    return not jax.tree.all(jax.tree.map(same, *forecasts))

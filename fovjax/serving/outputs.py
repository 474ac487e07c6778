"""Runs a model on one window, for a `Prediction` and for the exports to ONNX and StableHLO."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax.data.model_input import Window
from fovjax.exports import Export
from fovjax.forecasts import spread
from fovjax.forecasts.base import Forecast, optional
from fovjax.forecasts.paths import path_of
from fovjax.forecasts.situation import Situation
from fovjax.forecasts.spans import Second
from fovjax.geometry import instants
from fovjax.geometry.frames import FUTURE
from fovjax.geometry.tiles import Grid
from fovjax.models.base import Params, forecast


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Answer:
    """What the device returns for one request, and a `Prediction` presents.

    Attributes:
        seconds: A packed `Second` for each second that the model was trained to forecast.
        forecast: The model's `Forecast`, or None if that is a `Mixture`, which `seconds` hold.
        has_own_mixture: Whether the distribution is the forecast's own. If not, it was made from
            the model's errors on validation videos.
    """

    seconds: Any
    forecast: Any
    has_own_mixture: bool = dataclasses.field(metadata={"static": True})


def answer(export: Export, params: Params, window: Window, delay: Float[Array, ""]) -> Answer:
    """Return a model's forecast in the form that a `Prediction` takes.

    Args:
        export: The model.
        params: Its parameters, on the device.
        window: Its input.
        delay: The seconds from the window's last past frame to the beginning of the forecast.
    """
    result, seconds = _run(export, params, window, delay)
    packed, own = seconds.pack()[: export.description.horizon], optional(result, "mixture")
    return Answer(packed, None if own is result else result, own is not None)


def exported(
    export: Export, window: Window, delay: Float[Array, ""], grid: Grid, alpha: float
) -> dict[str, Array]:
    """Return `mean`, `centers`, `path` and `tiles` by name, as a `Prediction` would give them.

    Args:
        export: The model.
        window: Its input.
        delay: The seconds from the window's last past frame to the beginning of the forecast.
        grid: The tiles and the headset's field of view.
        alpha: The spanning factor of the viewports whose centres are returned.
    """
    (result, seconds), rows = _run(export, export.params, window, delay), export.description.horizon
    within = jnp.tile(jnp.float32(instants.LEADS[: instants.PER_SECOND + 1]), (FUTURE, 1))
    along = seconds.along(within)[:rows]  # Each second ends with the instant that begins the next.
    path = jnp.concatenate([along[:, :-1].reshape(-1, 3), along[-1:, -1]])
    return {
        "mean": result.mean[:rows],
        "centers": jnp.stack(sphere.to_lonlat(result.center(jnp.float32(alpha))), axis=-1)[:rows],
        "path": jnp.stack(sphere.to_lonlat(path), axis=-1),
        "tiles": seconds.mixture.tiles(grid)[:rows],
    }


def _run(
    export: Export, params: Params, window: Window, delay: Float[Array, ""]
) -> tuple[Forecast, Second]:
    """Return the model's forecast, and its ten seconds with a distribution and a path for each."""
    result, horizon = forecast(export.model, params, window), export.description.horizon
    if (mixture := optional(result, "mixture")) is None:
        weights = export.part_weights.weights(result, Situation.of(window))
        mixture = spread.distribution(result, weights)
    path = path_of(result, window.present, horizon)
    return result, Second.of(result, mixture, path, delay, window.present.any(), horizon)

"""The metrics. Each scores one forecast against one true future, second by second."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax.forecasts.base import Forecast
from fovjax.geometry import frustum, heatmaps, selection
from fovjax.geometry.frames import Frames
from fovjax.geometry.views import VIEWPORT_FOV


def mse(forecast: Forecast, truth: Frames) -> Float[Array, " seconds"]:
    """Squared distance between the predicted and the true mean, summed over x, y and z."""
    return jnp.sum((forecast.mean - truth.seconds().moments[:, :3]) ** 2, axis=-1)


def std_error(forecast: Forecast, truth: Frames) -> Float[Array, " seconds"]:
    """As `mse`, for the STD."""
    return jnp.sum((forecast.std - truth.seconds().moments[:, 3:]) ** 2, axis=-1)


def frame_angles(forecast: Forecast, truth: Frames) -> Float[Array, "seconds 30"]:
    """Great-circle degrees between the predicted centre and each true frame."""
    return sphere.great_circle(forecast.center(jnp.float32(1))[:, None], truth.directions)


def angle_error(forecast: Forecast, truth: Frames) -> Float[Array, " seconds"]:
    """The mean of `frame_angles`."""
    return _over_frames(frame_angles(forecast, truth), truth)


def hit_rate(
    forecast: Forecast, truth: Frames, alpha: Float[Array, ""]
) -> Float[Array, " seconds"]:
    """The share of the true FoV inside the viewport, as boxes in the lon/lat plane (section V-A).

    The boxes wrap in longitude and are not clipped at the poles.
    """

    def overlap(gap: Float[Array, "seconds 30"]) -> Float[Array, "seconds 30"]:
        return jnp.clip((1 + alpha) / 2 - jnp.abs(gap) / VIEWPORT_FOV, 0, jnp.minimum(alpha, 1))

    lon, lat = sphere.to_lonlat(forecast.center(alpha)[:, None])
    true_lon, true_lat = sphere.to_lonlat(truth.directions)
    gap = jnp.abs(lon - true_lon)
    # The boxes can meet either way around the circle, and from α = 2 on both ways at once.
    return _over_frames((overlap(gap) + overlap(360 - gap)) * overlap(lat - true_lat), truth)


def coverage(
    forecast: Forecast, truth: Frames, alpha: Float[Array, ""]
) -> Float[Array, " seconds"]:
    """What `hit_rate` approximates: the share of the FoV's solid angle inside the viewport."""
    viewport = forecast.center(alpha)[:, None]
    return _over_frames(
        frustum.shared_fraction(truth.directions, VIEWPORT_FOV, viewport, VIEWPORT_FOV * alpha),
        truth,
    )


def tile_overlap(forecast: Forecast, truth: Frames) -> Float[Array, " seconds"]:
    """The share of the N bins that were in view among the N that rank highest (section V-A).

    Bins that tie for the last places share them equally, so their position does not matter.
    """
    seen = (heatmaps.share_in_view(truth) > 0).reshape(len(truth.valid), -1)
    ranking = forecast.tile_ranking().reshape(seen.shape)
    count = jnp.maximum(jnp.float32(seen).sum(axis=-1), 1)
    chosen = jax.vmap(selection.highest, (0, None, 0))(ranking, jnp.ones(seen.shape[1]), count)
    return jnp.sum(chosen * seen, axis=-1) / count


def _over_frames(values: Float[Array, "seconds 30"], truth: Frames) -> Float[Array, " seconds"]:
    return jnp.sum(values, axis=-1, where=truth.valid) / jnp.maximum(truth.valid.sum(axis=-1), 1)


class Metric(NamedTuple):
    """A metric and, if it takes a spanning factor, the α from which it is not defined."""

    function: Callable[..., Float[Array, " seconds"]]
    alpha_below: float | None = None


METRICS = {
    "mse": Metric(mse),
    "hit_rate": Metric(hit_rate, alpha_below=math.inf),
    "tile_overlap": Metric(tile_overlap),
    "angle_error": Metric(angle_error),
    "coverage": Metric(coverage, alpha_below=180 / VIEWPORT_FOV),  # No frustum spans 180°.
    "std_error": Metric(std_error),
}

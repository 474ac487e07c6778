"""Defines the metrics, each of which scores one forecast against the target's true future.

A metric returns one value for each future second. The values of seconds that are not in
`truth.valid_seconds` mean nothing, and the caller must mask them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax.forecasts.base import Forecast
from fovjax.forecasts.truth import Truth
from fovjax.geometry import frustum, heatmaps, selection, trigonometry
from fovjax.geometry.frames import Frames
from fovjax.geometry.views import VIEWPORT_FOV


def mse(forecast: Forecast, truth: Frames) -> Float[Array, " seconds"]:
    """Return the squared error of each second's mean direction, from 0 to 4. Lower is better.

    mse = |μ' - μ|², summed over x, y and z. Here μ' is `forecast.mean`, and μ is the mean of the
    second's valid true frames.
    """
    return jnp.sum((forecast.mean - truth.seconds().moments[:, :3]) ** 2, axis=-1)


def std_error(forecast: Forecast, truth: Frames) -> Float[Array, " seconds"]:
    """Return the squared error of each second's STD of direction. Lower is better.

    std_error = |σ' - σ|², summed over x, y and z. Here σ' is `forecast.std`, and σ is the STD of
    the second's valid true frames.
    """
    return jnp.sum((forecast.std - truth.seconds().moments[:, 3:]) ** 2, axis=-1)


def angle_error(forecast: Forecast, truth: Frames) -> Float[Array, " seconds"]:
    """Return each second's mean angle between forecast and truth, in degrees. Lower is better.

    angle_error is the mean of arccos(c · v) over the directions v of the second's valid frames,
    where c is `forecast.center(1)`.
    """
    centres = forecast.center(jnp.float32(1))[:, None]
    return _frame_mean(trigonometry.angle_between(centres, truth.directions), truth)


def hit_rate(
    forecast: Forecast, truth: Frames, alpha: Float[Array, ""]
) -> Float[Array, " seconds"]:
    """Return the share of the true view that lies inside the predicted viewport (section V-A).

    The view is a box of 120° x 120° in the longitude-latitude plane, and the viewport is a box of
    120α x 120α around `forecast.center(alpha)`. For a frame whose direction is Δlon and Δlat
    degrees from that centre:

        hit_rate = (f(Δlon) + f(360 - |Δlon|)) f(Δlat)
        f(d) = clip((1 + α) / 2 - |d| / 120, 0, min(α, 1))

    The second term wraps the boxes in longitude. They are not clipped at the poles.

    Args:
        forecast: The forecast for one window.
        truth: The target's true future frames.
        alpha: The spanning factor α, which is the viewport's width divided by the view's.

    Returns:
        The mean over each second's valid frames, from 0 to 1. Higher is better.
    """

    def overlap(gap: Float[Array, "seconds 30"]) -> Float[Array, "seconds 30"]:
        return jnp.clip((1 + alpha) / 2 - jnp.abs(gap) / VIEWPORT_FOV, 0, jnp.minimum(alpha, 1))

    lon, lat = sphere.to_lonlat(forecast.center(alpha)[:, None])
    true_lon, true_lat = sphere.to_lonlat(truth.directions)
    gap = jnp.abs(lon - true_lon)
    # The boxes can meet either way around the circle, and from α = 2 on both ways at once.
    return _frame_mean((overlap(gap) + overlap(360 - gap)) * overlap(lat - true_lat), truth)


def coverage(
    forecast: Forecast, truth: Frames, alpha: Float[Array, ""]
) -> Float[Array, " seconds"]:
    """Return the share of the true view's solid angle that lies inside the predicted viewport.

    coverage = Ω(view ∩ viewport) / Ω(view), where Ω is the solid angle. Both are square frusta
    without roll: the view spans 120°, and the viewport spans 120α degrees around
    `forecast.center(alpha)`. This is the exact quantity that `hit_rate` approximates.

    Args:
        forecast: The forecast for one window.
        truth: The target's true future frames.
        alpha: The spanning factor α. It must be below 1.5, because no frustum spans 180°.

    Returns:
        The mean over each second's valid frames, from 0 to 1. Higher is better.
    """
    viewport = forecast.center(alpha)[:, None]
    shares = frustum.shared_fraction(truth.directions, VIEWPORT_FOV, viewport, VIEWPORT_FOV * alpha)
    return _frame_mean(shares, truth)


def tile_overlap(forecast: Forecast, truth: Frames) -> Float[Array, " seconds"]:
    """Return the share of the bins in view that the forecast ranks highest (section V-A).

    tile_overlap = |S ∩ T| / |S|, from 0 to 1, and higher is better. S is the set of heatmap bins
    that are in view in any valid frame of the second. T is the |S| bins that are highest in
    `forecast.tile_ranking()`. Bins that tie for the last places share them equally, so their
    position does not matter.
    """
    seen = heatmaps.ever_in_view(truth).reshape(len(truth.valid), -1)
    return selection.among_highest(forecast.tile_ranking().reshape(seen.shape), seen)


def _frame_mean(values: Float[Array, "seconds 30"], truth: Frames) -> Float[Array, " seconds"]:
    return Truth(*truth).average(values)


class Metric(NamedTuple):
    """An entry of `METRICS`.

    Attributes:
        function: The metric. It takes a forecast, the truth and, if `alpha_below` is set, α.
        alpha_below: The metric is defined for spanning factors below this. It is None for a metric
            that takes no spanning factor.
    """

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

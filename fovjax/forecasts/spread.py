"""Gives a point or heatmap forecast a distribution, from its errors on validation videos.

A model's spread holds, for each lead time, quantiles of the angle between forecast and truth. It is
turned into a mixture of normal shapes of fixed sizes, all centred on the forecast. The shapes are
weighted so that the mixture's angles from its centre are distributed as the errors were.
"""

import functools
import statistics

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax.forecasts.base import Forecast, optional
from fovjax.forecasts.mixture import MAX_SPREAD, MIN_SPREAD, Mixture
from fovjax.geometry.frames import FUTURE
from fovjax.geometry.harmonics import Normal

QUANTILES = (np.arange(64) + 0.5) / 64
# The spread of a forecast that knows nothing, for which the truth is uniform on the sphere.
UNINFORMED = np.tile(np.rad2deg(np.arccos(1 - 2 * QUANTILES)), (FUTURE, 1))

# Heads stay near the equator, so a wide shape is much wider than it is tall.
_LON_STDS = np.geomspace(MIN_SPREAD, MAX_SPREAD, 8)
_LAT_STDS = np.maximum(20 * np.tanh(_LON_STDS / 45), MIN_SPREAD)
_ANGLE_BINS = np.concatenate([[0], np.geomspace(2, 140, 16), [181]])  # Their edges, in degrees.


def weights(spread: Float[np.ndarray, "10 64"]) -> Float[np.ndarray, "10 shapes"]:
    """Fit the weight of each shape at each lead time to a spread, by expectation maximisation."""
    seen = np.stack([np.histogram(angles, _ANGLE_BINS)[0] / len(angles) for angles in spread])
    weight = np.full((len(spread), len(_LON_STDS)), 1 / len(_LON_STDS))
    for _ in range(200):
        weight *= seen / (weight @ _histograms() + 1e-12) @ _histograms().T
    return weight.astype(np.float32)


def distribution(forecast: Forecast, weight: Float[Array, "10 shapes"]) -> Mixture:
    """Return a forecast's own mixture or, if it has none, the shapes centred on its mean.

    Args:
        forecast: The forecast for one window.
        weight: The shapes' weights, as `weights` returns them.
    """
    if (own := optional(forecast, "mixture")) is not None:
        return own
    lon, lat = (
        Normal(*jnp.broadcast_arrays(centre[:, None], jnp.float32(std)[None]))
        for centre, std in zip(sphere.to_lonlat(forecast.mean), (_LON_STDS, _LAT_STDS), strict=True)
    )
    return Mixture(jnp.log(weight + 1e-12), lon, lat, jnp.zeros((len(weight), 2)))


@functools.cache
def _histograms() -> Float[np.ndarray, "shapes bins"]:
    """Return, for each shape, the histogram of its angles from its centre."""
    lon, lat = np.meshgrid(*[[statistics.NormalDist().inv_cdf(q) for q in QUANTILES]] * 2)
    points = sphere.from_lonlat(np.outer(_LON_STDS, lon), np.outer(_LAT_STDS, lat))
    angles = sphere.great_circle(points, np.eye(3)[:1, None])
    return np.stack([np.histogram(x, _ANGLE_BINS)[0] / len(x) for x in angles])

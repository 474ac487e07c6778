"""Gives a point or heatmap forecast a distribution, from how far off it was on validation videos.

A spread holds, for each lead time, quantiles of the angle between forecast and truth. It becomes
a mixture of fixed shapes around the forecast, weighted so that their angles are distributed alike.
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
# The spread of knowing nothing: the truth is anywhere on the sphere.
UNINFORMED = np.tile(np.rad2deg(np.arccos(1 - 2 * QUANTILES)), (FUTURE, 1))

# Heads stay near the horizon, so a wide shape is much wider than it is tall.
_ACROSS = np.geomspace(MIN_SPREAD, MAX_SPREAD, 8)
_UP = np.maximum(20 * np.tanh(_ACROSS / 45), MIN_SPREAD)
_EDGES = np.concatenate([[0], np.geomspace(2, 140, 16), [181]])  # Of a histogram of angles.


def weights(spread: Float[np.ndarray, "10 64"]) -> Float[np.ndarray, "10 shapes"]:
    """The most likely weight of each shape at each lead time, by expectation maximisation."""
    seen = np.stack([np.histogram(angles, _EDGES)[0] / len(angles) for angles in spread])
    weight = np.full((len(spread), len(_ACROSS)), 1 / len(_ACROSS))
    for _ in range(200):
        weight *= seen / (weight @ _histograms() + 1e-12) @ _histograms().T
    return weight.astype(np.float32)


def distribution(forecast: Forecast, weight: Float[Array, "10 shapes"]) -> Mixture:
    """The forecast itself if it is a distribution, or else the shapes around its centre."""
    if (own := optional(forecast, "mixture")) is not None:
        return own
    lon, lat = (
        Normal(*jnp.broadcast_arrays(centre[:, None], jnp.float32(std)[None]))
        for centre, std in zip(sphere.to_lonlat(forecast.mean), (_ACROSS, _UP), strict=True)
    )
    return Mixture(jnp.log(weight + 1e-12), lon, lat, jnp.zeros((len(weight), 2)))


@functools.cache
def _histograms() -> Float[np.ndarray, "shapes bins"]:
    lon, lat = np.meshgrid(*[[statistics.NormalDist().inv_cdf(q) for q in QUANTILES]] * 2)
    angles = sphere.great_circle(
        sphere.from_lonlat(np.outer(_ACROSS, lon), np.outer(_UP, lat)), np.eye(3)[:1, None]
    )
    return np.stack([np.histogram(x, _EDGES)[0] / len(x) for x in angles])

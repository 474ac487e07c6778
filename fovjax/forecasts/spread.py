"""Gives a point or heatmap forecast a distribution, from its model's errors on validation videos.

A model's spread holds, for each lead time, quantiles of the angle between forecast and truth. It is
turned into a mixture of normal distributions (parts) of fixed sizes, centred on the forecast. The
parts are weighted so that the mixture's angles from its centre are distributed as the errors were.

A restless viewer is harder to forecast than a calm one. So a regression, the `Response`, adjusts
the weights to each window's `Situation`. It is fitted on the same validation windows. It may also
move weight to copies of the wide parts that lie nearer to the equator, to which heads return.
"""

import functools
import statistics
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax.forecasts.base import Forecast, optional
from fovjax.forecasts.mixture import LIKELIHOOD_FRAMES, MAX_STD, MIN_STD, Mixture
from fovjax.forecasts.response import Response
from fovjax.forecasts.situation import FEATURES, Situation
from fovjax.geometry.frames import FUTURE, Frames
from fovjax.geometry.harmonics import Normal

QUANTILES = (np.arange(64) + 0.5) / 64
# The spread of a forecast that knows nothing, for which the truth is uniform on the sphere.
UNINFORMED = np.tile(np.rad2deg(np.arccos(1 - 2 * QUANTILES)), (FUTURE, 1))

# Heads stay near the equator, so a wide part is much wider than it is tall.
_LON_STDS = np.geomspace(MIN_STD, MAX_STD, 8)
_LAT_STDS = np.maximum(20 * np.tanh(_LON_STDS / 45), MIN_STD)
# There is a part of each size at the forecast's latitude. Then come copies of the widest ones,
# whose latitude is only a share of the forecast's.
_COPIES = 4
_SIZES = np.r_[: len(_LON_STDS), -_COPIES:0]
_LAT_SHARES = np.r_[np.ones_like(_LON_STDS), 0.5, 0.25, 0, 0]
_ANGLE_BINS = np.concatenate([[0], np.geomspace(2, 140, 16), [181]])  # Their edges, in degrees.

_ZEROS = np.zeros((FUTURE, FEATURES), np.float32)
# The response that leaves the weights as they are.
FLAT = Response(_ZEROS, _ZEROS + 1, np.zeros((FUTURE, FEATURES + 1, len(_SIZES)), np.float32))


class Errors(NamedTuple):
    """How far one window's forecast was from the truth, for `Spread.fit`.

    Attributes:
        angles: The degrees from the forecast's centre to each true frame, or NaN for a gap.
        features: `Situation.features`, or None if the forecast has its own distribution.
        densities: Each part's density at the true direction in the `LIKELIHOOD_FRAMES` of each
            second, or NaN for a gap. It is None whenever `features` is.
    """

    angles: Any
    features: Any = None
    densities: Any = None

    @classmethod
    def of(cls, forecast: Forecast, truth: Frames, situation: Situation) -> "Errors":
        """Compare one window's forecast with its truth."""
        angles = sphere.great_circle(forecast.center(jnp.float32(1))[:, None], truth.directions)
        angles = jnp.where(truth.valid, angles, jnp.nan)
        if optional(forecast, "mixture") is not None:
            return cls(angles)
        mixture = distribution(forecast, jnp.ones((FUTURE, len(_SIZES))))
        logs = jax.vmap(mixture.part_log_densities, 1, 1)(truth.directions[:, LIKELIHOOD_FRAMES])
        densities = jnp.where(truth.valid[:, LIKELIHOOD_FRAMES, None], jnp.exp(logs), jnp.nan)
        return cls(angles, situation.features(forecast), densities)


class Spread(NamedTuple):
    """The fitted record of a model's errors on validation videos.

    Attributes:
        quantiles: For each lead time, the `QUANTILES` of the angle to the truth, in degrees.
        response: The regression on a window's features, or None to treat all windows alike.
    """

    quantiles: Float[np.ndarray, "10 64"]
    response: Response | None = None

    @classmethod
    def fit(cls, errors: Errors) -> "Spread":
        """Fit the errors of many windows, which lie along the first axis of each array.

        A lead time that no window reaches gets the quantiles of a truth that is uniform on the
        sphere.
        """
        quantiles = UNINFORMED.astype(np.float32)
        for second, every in enumerate(errors.angles.swapaxes(0, 1)):
            if (known := every[~np.isnan(every)]).size:
                # NumPy sorts faster than it selects this many order statistics.
                quantiles[second] = np.quantile(np.sort(known), QUANTILES)
        if errors.features is None:
            return cls(quantiles)
        overall = cls(quantiles, FLAT).part_weights().overall
        return cls(quantiles, Response.fit(np.asarray(overall), errors.features, errors.densities))

    def part_weights(self) -> "PartWeights":
        """Fit the weights of the parts to the quantiles, once for all windows."""
        overall = weights(self.quantiles)
        if self.response:  # Start the regression with half of each wide part's weight on its copy.
            overall[:, -2 * _COPIES :] = np.tile(overall[:, -2 * _COPIES : -_COPIES] / 2, 2)
            overall += 1e-3  # The regression only scales weights, so none may be zero.
        return PartWeights(overall, self.response or FLAT)


class PartWeights(NamedTuple):
    """The weights of the parts that are put around a point or heatmap forecast.

    Attributes:
        overall: Each part's weight at each lead time, over all validation windows.
        response: The regression that adjusts those weights to one window.
    """

    overall: Float[np.ndarray | Array, "10 parts"]
    response: Response

    def weights(self, forecast: Forecast, situation: Situation) -> Float[Array, "10 parts"]:
        """Return the weight of each part for one window's forecast."""
        if optional(forecast, "mixture") is not None:  # Its own distribution is used instead.
            return jnp.asarray(self.overall)
        offsets = self.response.offsets(situation.features(forecast))
        return jax.nn.softmax(jnp.log(self.overall + 1e-12) + offsets)


def weights(quantiles: Float[np.ndarray, "10 64"]) -> Float[np.ndarray, "10 parts"]:
    """Fit the weight of each part at each lead time to quantiles, by expectation maximisation.

    The parts that lie nearer to the equator get none.
    """
    seen = np.stack([np.histogram(angles, _ANGLE_BINS)[0] / len(angles) for angles in quantiles])
    weight = np.full((len(quantiles), len(_LON_STDS)), 1 / len(_LON_STDS))
    for _ in range(200):
        weight *= seen / (weight @ _histograms() + 1e-12) @ _histograms().T
    return np.pad(weight, ((0, 0), (0, _COPIES))).astype(np.float32)


def distribution(forecast: Forecast, weight: Float[Array, "seconds parts"]) -> Mixture:
    """Return a forecast's own mixture or, if it has none, the fixed parts around its mean.

    Args:
        forecast: The forecast for one window.
        weight: The parts' weights, as `PartWeights.weights` returns them.
    """
    if (own := optional(forecast, "mixture")) is not None:
        return own
    lons, lats = sphere.to_lonlat(forecast.mean)
    lats = jnp.outer(lats, jnp.asarray(_LAT_SHARES))
    lon, lat = (
        Normal(*jnp.broadcast_arrays(centre, jnp.float32(std[_SIZES])[None]))
        for centre, std in ((lons[:, None], _LON_STDS), (lats, _LAT_STDS))
    )
    return Mixture(jnp.log(weight + 1e-12), lon, lat, jnp.zeros((len(weight), 2)))


@functools.cache
def _histograms() -> Float[np.ndarray, "parts bins"]:
    """Return, for each part, the histogram of its angles from its centre."""
    lon, lat = np.meshgrid(*[[statistics.NormalDist().inv_cdf(q) for q in QUANTILES]] * 2)
    points = sphere.from_lonlat(np.outer(_LON_STDS, lon), np.outer(_LAT_STDS, lat))
    angles = sphere.great_circle(points, np.eye(3)[:1, None])
    return np.stack([np.histogram(x, _ANGLE_BINS)[0] / len(x) for x in angles])

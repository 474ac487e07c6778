"""Gives a point or heatmap forecast a distribution, from its errors on validation videos.

A model's spread holds, for each lead time, quantiles of the angle between forecast and truth. It is
turned into a mixture of normal shapes of fixed sizes, all centred on the forecast. The shapes are
weighted so that the mixture's angles from its centre are distributed as the errors were.

A restless viewer is harder to forecast than a calm one. So the weights also follow the signs in
each window's `Situation`, by a multinomial regression that is fitted on the same validation
windows.
"""

import functools
import statistics
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax.forecasts.base import Forecast, optional
from fovjax.forecasts.mixture import MAX_SPREAD, MIN_SPREAD, Mixture
from fovjax.forecasts.situation import SIGNS, Situation
from fovjax.geometry.frames import FUTURE
from fovjax.geometry.harmonics import Normal
from fovjax.sphere import Arr

QUANTILES = (np.arange(64) + 0.5) / 64
# The spread of a forecast that knows nothing, for which the truth is uniform on the sphere.
UNINFORMED = np.tile(np.rad2deg(np.arccos(1 - 2 * QUANTILES)), (FUTURE, 1))

# Heads stay near the equator, so a wide shape is much wider than it is tall.
_LON_STDS = np.geomspace(MIN_SPREAD, MAX_SPREAD, 8)
_LAT_STDS = np.maximum(20 * np.tanh(_LON_STDS / 45), MIN_SPREAD)
_ANGLE_BINS = np.concatenate([[0], np.geomspace(2, 140, 16), [181]])  # Their edges, in degrees.
_MOST_DEVIATIONS = 3  # A sign that is further than this from its mean counts as only so far.
_PRIOR_WINDOWS = 4.0  # The slopes are drawn towards zero with about the weight of so many windows.
_FIT_STEPS = 40


class Response(NamedTuple):
    """Says how the shapes' weights follow the signs of a window, at each lead time.

    Attributes:
        usual: The mean of each sign on the validation windows. It stands in for an unknown one.
        scale: The STD of each sign there.
        slopes: What is added to each shape's log weight for one STD of each sign. The last row is
            added always.
    """

    usual: Float[np.ndarray | Array, "10 signs"]
    scale: Float[np.ndarray | Array, "10 signs"]
    slopes: Float[np.ndarray | Array, "10 inputs shapes"]

    @classmethod
    def flat(cls) -> "Response":
        """Return the response that leaves the weights as they are."""
        zeros = np.zeros((FUTURE, SIGNS), np.float32)
        return cls(zeros, zeros + 1, np.zeros((FUTURE, SIGNS + 1, len(_LON_STDS)), np.float32))


class Spread(NamedTuple):
    """How far off a model was on validation videos.

    Attributes:
        quantiles: For each lead time, the `QUANTILES` of the angle to the truth, in degrees.
        response: How that follows a window's signs. With None, it is the same for all windows.
    """

    quantiles: Float[np.ndarray, "10 64"]
    response: Response | None = None

    @classmethod
    def fit(
        cls,
        angles: Float[np.ndarray, "windows 10 30"],
        signs: Float[np.ndarray, "windows 10 signs"] | None,
    ) -> "Spread":
        """Fit the degrees from each window's forecast to its true frames, which are NaN in a gap.

        A lead time that no window reaches gets the quantiles of knowing nothing. Without `signs`,
        there is no response.
        """
        quantiles = UNINFORMED.astype(np.float32)
        for second, every in enumerate(angles.swapaxes(0, 1)):
            if (known := every[~np.isnan(every)]).size:
                # NumPy sorts faster than it selects so many order statistics.
                quantiles[second] = np.quantile(np.sort(known), QUANTILES)
        if signs is None:
            return cls(quantiles)
        return cls(quantiles, _fit_response(weights(quantiles), angles, signs))

    def shapes(self) -> "Shapes":
        """Return the spread in the form that gives each window's weights quickly."""
        return Shapes(weights(self.quantiles), self.response or Response.flat())


class Shapes(NamedTuple):
    """The weight of each shape over all windows, and how a single window's differ from that."""

    overall: Float[np.ndarray | Array, "10 shapes"]
    response: Response

    def weights(self, forecast: Forecast, situation: Situation) -> Float[Array, "10 shapes"]:
        """Return the weight of each shape for one window's forecast."""
        if optional(forecast, "mixture") is not None:  # It has no use for them.
            return jnp.asarray(self.overall)
        inputs = _standardised(situation.signs(forecast), *map(jnp.asarray, self.response[:2]))
        tilt = jnp.sum(inputs[..., None] * self.response.slopes, axis=-2)
        return jax.nn.softmax(jnp.log(self.overall + 1e-12) + tilt)


def weights(spread: Float[np.ndarray, "10 64"]) -> Float[np.ndarray, "10 shapes"]:
    """Fit the weight of each shape at each lead time to quantiles, by expectation maximisation."""
    seen = np.stack([np.histogram(angles, _ANGLE_BINS)[0] / len(angles) for angles in spread])
    weight = np.full((len(spread), len(_LON_STDS)), 1 / len(_LON_STDS))
    for _ in range(200):
        weight *= seen / (weight @ _histograms() + 1e-12) @ _histograms().T
    return weight.astype(np.float32)


def distribution(forecast: Forecast, weight: Float[Array, "10 shapes"]) -> Mixture:
    """Return a forecast's own mixture or, if it has none, the shapes centred on its mean.

    Args:
        forecast: The forecast for one window.
        weight: The shapes' weights, as `Shapes.weights` returns them.
    """
    if (own := optional(forecast, "mixture")) is not None:
        return own
    lon, lat = (
        Normal(*jnp.broadcast_arrays(centre[:, None], jnp.float32(std)[None]))
        for centre, std in zip(sphere.to_lonlat(forecast.mean), (_LON_STDS, _LAT_STDS), strict=True)
    )
    return Mixture(jnp.log(weight + 1e-12), lon, lat, jnp.zeros((len(weight), 2)))


def _standardised(
    signs: Float[Arr, "*batch signs"],
    usual: Float[Arr, "*#batch signs"],
    scale: Float[Arr, "*#batch signs"],
) -> Float[Arr, "*batch inputs"]:
    """Return the signs in STDs from their means, with 0 for an unknown one, followed by a 1."""
    xp = signs.__array_namespace__()
    deviations = xp.clip(
        xp.nan_to_num((signs - usual) / scale), -_MOST_DEVIATIONS, _MOST_DEVIATIONS
    )
    return xp.concatenate([deviations, xp.ones_like(signs[..., :1])], axis=-1)


def _fit_response(
    overall: Float[np.ndarray, "10 shapes"],
    angles: Float[np.ndarray, "windows 10 30"],
    signs: Float[np.ndarray, "windows 10 signs"],
) -> Response:
    """Find the slopes under which the angles are most likely, with a ridge penalty."""
    from scipy.optimize import minimize  # Forecasting should not wait for this import.

    signs, masked = signs.swapaxes(0, 1), np.ma.masked_invalid(signs)
    # A sign that hardly varies, as the length of a unit vector, must not amplify its rounding.
    usual, scale = masked.mean(axis=0).filled(0), np.maximum(masked.std(axis=0).filled(1), 0.05)
    inputs = _standardised(signs, usual[:, None], scale[:, None]).astype(np.float32)
    below = np.stack(
        [np.mean(angles < edge, axis=-1, dtype=np.float32).T for edge in _ANGLE_BINS], -1
    )
    seen, histograms = np.diff(below), _histograms().astype(np.float32) + 1e-6
    start, logs = Response.flat().slopes, np.log(overall + 1e-12)[:, None]

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        slopes = flat.reshape(start.shape).astype(np.float32)
        weight = np.exp(logs + inputs @ slopes)
        weight /= weight @ np.ones((len(_LON_STDS), 1), np.float32)
        chance = weight @ histograms
        gradient = weight * (below[..., -1:] - seen / chance @ histograms.T)
        value = _PRIOR_WINDOWS / 2 * flat @ flat - np.sum(seen * np.log(chance), dtype=float)
        return value, (inputs.swapaxes(1, 2) @ gradient).ravel() + _PRIOR_WINDOWS * flat

    options = {"maxiter": _FIT_STEPS}
    best = minimize(cost, np.ravel(start), jac=True, method="L-BFGS-B", options=options).x
    return Response(*(x.astype(np.float32) for x in (usual, scale, best.reshape(start.shape))))


@functools.cache
def _histograms() -> Float[np.ndarray, "shapes bins"]:
    """Return, for each shape, the histogram of its angles from its centre."""
    lon, lat = np.meshgrid(*[[statistics.NormalDist().inv_cdf(q) for q in QUANTILES]] * 2)
    points = sphere.from_lonlat(np.outer(_LON_STDS, lon), np.outer(_LAT_STDS, lat))
    angles = sphere.great_circle(points, np.eye(3)[:1, None])
    return np.stack([np.histogram(x, _ANGLE_BINS)[0] / len(x) for x in angles])

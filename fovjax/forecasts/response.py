"""Fits the regression that makes a forecast's distribution narrower or wider in each window."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax.sphere import Arr

_MOST_DEVIATIONS = 3  # A feature is clipped to this many STDs from its mean.
_LEAST_SCALE = 0.05  # A feature that hardly varies must not have its rounding amplified.
_PRIOR_WINDOWS = 4.0  # The ridge penalty on the slopes weighs about as much as this many windows.
_LEAST_DENSITY = 1e-4  # Per square radian. It keeps an outlier from dominating the fit.
_FIT_STEPS = 40


class Response(NamedTuple):
    """A multinomial regression from a window's features to the weights of a mixture's parts.

    The features are those of `Situation.features`, and the parts are those that `spread` puts
    around a forecast. Each of the 10 future seconds has a regression of its own.

    Attributes:
        usual: The mean of each feature on the validation windows. It stands in for an unknown one.
        scale: The STD of each feature there.
        slopes: What is added to each part's log weight for one STD of each feature. The last row is
            the intercept.
    """

    usual: Float[np.ndarray | Array, "10 features"]
    scale: Float[np.ndarray | Array, "10 features"]
    slopes: Float[np.ndarray | Array, "10 inputs parts"]

    def offsets(self, features: Float[Array, "10 features"]) -> Float[Array, "10 parts"]:
        """Return what to add to each part's log weight, for a window with these features."""
        inputs = _standardised(features, jnp.asarray(self.usual), jnp.asarray(self.scale))
        return jnp.sum(inputs[..., None] * self.slopes, axis=-2)

    @classmethod
    def fit(
        cls,
        overall: Float[np.ndarray, "10 parts"],
        features: Float[np.ndarray, "windows 10 features"],
        densities: Float[np.ndarray, "windows 10 frames parts"],
    ) -> "Response":
        """Find the slopes under which the true frames are most likely, with a ridge penalty.

        Args:
            overall: The parts' weights over all windows, to whose logarithms `offsets` are added.
            features: Each window's features, with NaN for those that are not known.
            densities: Each part's density at some true frames of each second, or NaN for a gap.
        """
        from scipy.optimize import minimize  # Forecasting should not wait for this import.

        known = np.ma.masked_invalid(features)
        usual = known.mean(axis=0).filled(0).astype(np.float32)
        scale = np.maximum(known.std(axis=0).filled(1), _LEAST_SCALE).astype(np.float32)
        inputs = _standardised(features.swapaxes(0, 1), usual[:, None], scale[:, None])
        # A frame that is missing is equally likely under all parts, and so says nothing.
        densities = np.nan_to_num(densities.transpose(2, 1, 0, 3), nan=1) + _LEAST_DENSITY
        shape, logs = (len(overall), inputs.shape[-1], overall.shape[-1]), np.log(overall)[:, None]
        ones = np.ones((shape[-1], 1), np.float32)  # NumPy sums a short axis faster as a product.

        def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
            logits = logs + inputs @ flat.reshape(shape).astype(np.float32)
            # A line search may try slopes whose weights would overflow. The copy is for speed.
            weight = np.exp(logits - logits.mT.copy().max(axis=1)[..., None])
            weight /= weight @ ones
            chance = (joint := weight * densities) @ ones
            gradient = inputs.swapaxes(1, 2) @ (weight - np.mean(joint / chance, axis=0))
            likelihood = np.sum(np.log(chance), dtype=float) / len(chance)
            pull = _PRIOR_WINDOWS * flat
            return pull @ flat / 2 - likelihood, gradient.ravel() + pull

        start, options = np.zeros(shape).ravel(), {"maxiter": _FIT_STEPS}
        best = minimize(cost, start, jac=True, method="L-BFGS-B", options=options).x
        return cls(usual, scale, best.reshape(shape).astype(np.float32))


def _standardised(
    features: Float[Arr, "*batch features"],
    usual: Float[Arr, "*#batch features"],
    scale: Float[Arr, "*#batch features"],
) -> Float[Arr, "*batch inputs"]:
    """Return the features in STDs from their means, with 0 for an unknown one, followed by a 1."""
    xp = features.__array_namespace__()
    deviations = xp.nan_to_num((features - usual) / scale).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    return xp.concatenate([deviations, xp.ones_like(features[..., :1])], axis=-1)

"""Lets the weights of a spread's shapes follow the signs of a window, by multinomial regression."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax.sphere import Arr

_MOST_DEVIATIONS = 3  # A sign that is further than this from its mean counts as only so far.
_LEAST_SCALE = 0.05  # A sign that hardly varies must not have its rounding amplified.
_PRIOR_WINDOWS = 4.0  # The slopes are drawn towards zero with about the weight of so many windows.
_LEAST_DENSITY = 1e-4  # Per square radian. It keeps a wild frame from deciding the fit.
_FIT_STEPS = 40


class Response(NamedTuple):
    """Says how the shapes' weights follow `Situation.signs`, at each lead time.

    Attributes:
        usual: The mean of each sign on the validation windows. It stands in for an unknown one.
        scale: The STD of each sign there.
        slopes: What is added to each shape's log weight for one STD of each sign. The last row is
            added always.
    """

    usual: Float[np.ndarray | Array, "10 signs"]
    scale: Float[np.ndarray | Array, "10 signs"]
    slopes: Float[np.ndarray | Array, "10 inputs shapes"]

    def tilt(self, signs: Float[Array, "10 signs"]) -> Float[Array, "10 shapes"]:
        """Return what to add to each shape's log weight, for a window with these signs."""
        inputs = _standardised(signs, jnp.asarray(self.usual), jnp.asarray(self.scale))
        return jnp.sum(inputs[..., None] * self.slopes, axis=-2)

    @classmethod
    def fit(
        cls,
        overall: Float[np.ndarray, "10 shapes"],
        signs: Float[np.ndarray, "windows 10 signs"],
        densities: Float[np.ndarray, "windows 10 frames shapes"],
    ) -> "Response":
        """Find the slopes under which the true frames are most likely, with a ridge penalty.

        Args:
            overall: The shapes' weights before they are tilted.
            signs: Each window's signs, with NaN for those that are not known.
            densities: Each shape's density at some true frames of each second, or NaN for a gap.
        """
        from scipy.optimize import minimize  # Forecasting should not wait for this import.

        known = np.ma.masked_invalid(signs)
        usual = known.mean(axis=0).filled(0).astype(np.float32)
        scale = np.maximum(known.std(axis=0).filled(1), _LEAST_SCALE).astype(np.float32)
        inputs = _standardised(signs.swapaxes(0, 1), usual[:, None], scale[:, None])
        # A frame that is missing is equally likely under all shapes, and so says nothing.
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
    signs: Float[Arr, "*batch signs"],
    usual: Float[Arr, "*#batch signs"],
    scale: Float[Arr, "*#batch signs"],
) -> Float[Arr, "*batch inputs"]:
    """Return the signs in STDs from their means, with 0 for an unknown one, followed by a 1."""
    xp = signs.__array_namespace__()
    deviations = xp.nan_to_num((signs - usual) / scale).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    return xp.concatenate([deviations, xp.ones_like(signs[..., :1])], axis=-1)

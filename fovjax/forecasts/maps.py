"""A forecast that is one heatmap for each second."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from fovjax.geometry import heatmaps
from fovjax.geometry.frames import FUTURE, Frames


class Heatmaps(NamedTuple):
    """The paper's heatmap forecast (section IV), as the logits of heatmap / 30."""

    logits: Float[Array, "10 18 36"]

    @classmethod
    def from_values(cls, values: Float[Array, "#10 18 36"]) -> "Heatmaps":
        """From values in [0, 1]: one heatmap for each second, or one for all."""
        logits = jax.scipy.special.logit(jnp.clip(values, 1e-12, 1 - 1e-6))
        return cls(jnp.broadcast_to(logits, (FUTURE, *logits.shape[1:])))

    @property
    def heatmaps(self) -> Float[Array, "10 18 36"]:
        """The share of each second for which a bin is expected in view, blurred."""
        return jax.nn.sigmoid(self.logits)

    @property
    def mean(self) -> Float[Array, "10 3"]:
        """The paper's centre estimate, which has unit length."""
        return heatmaps.center(self.heatmaps)

    @property
    def std(self) -> Float[Array, "10 3"]:
        """Zero: a heatmap does not tell movement within a second from doubt."""
        return jnp.zeros_like(self.mean)

    def center(self, alpha: Float[Array, ""]) -> Float[Array, "10 3"]:
        """The centre estimate, whatever the viewport's size."""
        return self.mean

    def tile_ranking(self) -> Float[Array, "10 18 36"]:
        """The heatmap's own order."""
        return self.logits

    def loss(self, truth: Frames) -> Float[Array, " 10"]:
        """Cross-entropy with the true heatmap, averaged over the bins."""
        losses = optax.sigmoid_binary_cross_entropy(self.logits, heatmaps.draw(truth))
        return losses.mean(axis=(-2, -1))

"""What a model returns for one window.

Every kind of forecast answers the same questions, so neither the training loop nor the evaluator
asks which model it has.
"""

from typing import NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from fovjax import heatmaps, sphere
from fovjax.data.frames import FUTURE, Frames


@runtime_checkable
class Forecast(Protocol):
    """A pytree that describes the next 10 seconds."""

    @property
    def mean(self) -> Float[Array, "10 3"]:
        """The expected mean of each second's directions. It is shorter than 1 where in doubt."""

    @property
    def std(self) -> Float[Array, "10 3"]:
        """The expected STD of each second's directions."""

    def center(self, alpha: Float[Array, ""]) -> Float[Array, "10 3"]:
        """Where to point a viewport that is `alpha` times as wide as the FoV, as unit vectors."""

    def tile_ranking(self) -> Float[Array, "10 18 36"]:
        """A value for each bin of the heatmap grid, higher where it is more likely in view."""

    def loss(self, truth: Frames) -> Float[Array, " 10"]:
        """What training minimises, for each second. The caller masks the seconds."""


class Moments(NamedTuple):
    """The paper's trajectory forecast: (μ, σ) for each second (section III)."""

    moments: Float[Array, "10 6"]

    @property
    def mean(self) -> Float[Array, "10 3"]:
        """μ."""
        return self.moments[..., :3]

    @property
    def std(self) -> Float[Array, "10 3"]:
        """σ. A linear output layer can undershoot zero, which no STD does."""
        return jnp.maximum(self.moments[..., 3:], 0)

    def center(self, alpha: Float[Array, ""]) -> Float[Array, "10 3"]:
        """The direction of μ, whatever the viewport's size."""
        return sphere.unit(self.mean)

    def tile_ranking(self) -> Float[Array, "10 18 36"]:
        """Outward from μ."""
        return heatmaps.nearness(self.mean)

    def loss(self, truth: Frames) -> Float[Array, " 10"]:
        """Squared error, summed over the 6 outputs."""
        return jnp.sum((self.moments - truth.seconds().moments) ** 2, axis=-1)


class Heatmaps(NamedTuple):
    """The paper's heatmap forecast (section IV), as the logits of heatmap / 30."""

    logits: Float[Array, "10 18 36"]

    @classmethod
    def from_values(cls, values: Float[Array, "#10 18 36"]) -> "Heatmaps":
        """From values in [0, 1]: one heatmap for each second, or one for all."""
        logits = jax.scipy.special.logit(jnp.clip(values, 1e-12, 1 - 1e-6))
        return cls(jnp.broadcast_to(logits, (FUTURE, *logits.shape[1:])))

    @property
    def values(self) -> Float[Array, "10 18 36"]:
        """The share of each second for which a bin is expected in view, blurred."""
        return jax.nn.sigmoid(self.logits)

    @property
    def mean(self) -> Float[Array, "10 3"]:
        """The paper's centre estimate, which has unit length."""
        return heatmaps.center(self.values)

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

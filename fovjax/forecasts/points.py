"""Defines the forecast that is one point for each second."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax.geometry import heatmaps
from fovjax.geometry.frames import Frames


class Moments(NamedTuple):
    """A forecast of the mean μ and STD σ of each future second's directions (section III).

    Attributes:
        moments: For each second, the mean of x, y and z, followed by their STDs.
    """

    moments: Float[Array, "10 6"]

    @property
    def mean(self) -> Float[Array, "10 3"]:
        """The forecast mean μ of each second, which need not have unit length."""
        return self.moments[..., :3]

    @property
    def std(self) -> Float[Array, "10 3"]:
        """The forecast STD σ of each second, clipped at 0 because a linear layer can undershoot."""
        return jnp.maximum(self.moments[..., 3:], 0)

    def center(self, alpha: Float[Array, ""]) -> Float[Array, "10 3"]:
        """Return μ scaled to unit length, whatever the spanning factor is."""
        return sphere.unit(self.mean)

    def tile_ranking(self) -> Float[Array, "10 18 36"]:
        """Rank bins by the size of the view-shaped box around the mean that first reaches them."""
        return heatmaps.nearness(self.mean)

    def loss(self, truth: Frames) -> Float[Array, " 10"]:
        """Return each second's squared error, |μ - μ_true|² + |σ - σ_true|², with σ unclipped."""
        return jnp.sum((self.moments - truth.seconds().moments) ** 2, axis=-1)

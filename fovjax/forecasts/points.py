"""A forecast that is one point for each second."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax.geometry import heatmaps
from fovjax.geometry.frames import Frames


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

"""Defines the forecast that is one mean direction, with its STD, for each second."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax.geometry import heatmaps
from fovjax.geometry.frames import Frames


class Moments(NamedTuple):
    """A forecast of the mean μ and STD σ of each future second's directions (paper, section III).

    Attributes:
        moments: For each second, the mean of x, y and z, followed by their STDs.
    """

    moments: Float[Array, "seconds 6"]

    @property
    def mean(self) -> Float[Array, "seconds 3"]:
        """The forecast mean direction (x, y, z) of each second, which need not have unit length."""
        return self.moments[..., :3]

    @property
    def std(self) -> Float[Array, "seconds 3"]:
        """The forecast STD of x, y and z in each second, with any negative value raised to 0."""
        return jnp.maximum(self.moments[..., 3:], 0)

    def center(self, alpha: Float[Array, ""]) -> Float[Array, "seconds 3"]:
        """Return where to point a viewport: `mean` as a unit vector, for any `alpha`."""
        return sphere.unit(self.mean)

    def tile_ranking(self) -> Float[Array, "10 18 36"]:
        """Return a value for each bin that is higher the nearer it is to the mean direction.

        Nearness is measured by how far a box of the view's shape must grow to reach the bin.
        """
        return heatmaps.nearness(self.mean)

    def loss(self, truth: Frames) -> Float[Array, " 10"]:
        """Return each second's squared error, |μ - μ_true|² + |σ - σ_true|², with σ unclipped."""
        return jnp.sum((self.moments - truth.seconds().moments) ** 2, axis=-1)

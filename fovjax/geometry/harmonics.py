"""Computes expectations under a mixture of normals on the sphere, as Fourier series.

Longitude and latitude are both taken around a full circle, so a latitude past the pole comes down
on the far side. How much of a tile or a viewport is in view depends on the head's offset from it,
so each expectation is a convolution. In the Fourier domain that is a product, and a few matrix
products give a whole grid.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax.geometry import trigonometry

EXACT = jax.lax.Precision.HIGHEST  # Accelerators round a product's inputs unless told not to.


class Normal(NamedTuple):
    """A batch of normal distributions of an angle, each wrapped around the circle.

    Attributes:
        mean: The mean angle, in degrees.
        std: The STD before wrapping, in degrees. It has the same shape as `mean`.
    """

    mean: Float[Array, "*batch"]
    std: Float[Array, "*batch"]

    @property
    def damping(self) -> Float[Array, "*batch"]:
        """The ratio E[cos θ] / cos(mean), which is exp(-std² / 2) with the STD in radians."""
        return jnp.exp(-0.5 * jnp.deg2rad(self.std) ** 2)

    def waves(self, count: int) -> Float[Array, "*batch 2*{count}"]:
        """Return the distributions' first `count` Fourier coefficients.

        Returns:
            Along a new last axis, E[cos nθ] for n from 0 to count - 1, and then E[sin nθ] likewise.
        """
        shape = (1,) * self.mean.ndim + (-1,)
        lag, n = (jnp.float32(x).reshape(shape) for x in np.divmod(np.arange(2 * count), count))
        damping = jnp.exp(-0.5 * (n * jnp.deg2rad(self.std[..., None])) ** 2)
        return damping * trigonometry.cos(n * self.mean[..., None] - 90 * lag)


def spectrum(
    weight: Float[Array, "seconds parts"], lon: Normal, lat: Normal, across: int, up: int
) -> Float[Array, "seconds lon_waves lat_waves"]:
    """Return the two-dimensional Fourier coefficients of a mixture of normals, for each second.

    Each part of the mixture has a `weight`, and independent normals of longitude and latitude. A
    coefficient is the weighted sum of one of `lon.waves(across)` times one of `lat.waves(up)`.
    """
    weighted = weight[..., None] * lat.waves(up)
    return jnp.einsum("skb,ska->sba", lon.waves(across), weighted, precision=EXACT)


def box(width: float | Float[Array, ""], count: int) -> Float[Array, " count"]:
    """Return the first `count` Fourier coefficients of a moving average over `width` degrees."""
    return jnp.sinc(jnp.arange(count) * width / 360)


def series(
    kernel: Float[Array, " count"], at: Float[Array, " angles"]
) -> Float[Array, "2*count angles"]:
    """Return the matrix that sums a Fourier series at some angles, after smoothing it.

    `Normal.waves` times this matrix is the smoothed density, scaled so that a uniform one is 1.

    Args:
        kernel: The Fourier coefficients of a symmetric smoothing kernel, such as `box` returns.
        at: The angles at which to evaluate the density, in degrees.
    """
    count = len(kernel)
    factor = jnp.tile(jnp.where(jnp.arange(count) > 0, 2, 1) * kernel, 2)
    return factor[:, None] * Normal(at, jnp.zeros_like(at)).waves(count).T

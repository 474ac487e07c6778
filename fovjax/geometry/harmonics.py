"""Expectations under a mixture of normals in longitude and latitude, as Fourier series.

Both angles are taken around a full circle: a latitude past the pole comes down on the far side.
What a forecast is asked depends on the head's offset from a tile or a viewport, so each answer is
a convolution. Over harmonics that is a product, and a few matrix products give a whole grid.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

EXACT = jax.lax.Precision.HIGHEST  # Accelerators round a product's inputs unless told not to.


class Normal(NamedTuple):
    """Normal distributions of an angle, wrapped around the circle. Both fields are degrees."""

    mean: Float[Array, "*batch"]
    std: Float[Array, "*batch"]

    @property
    def damping(self) -> Float[Array, "*batch"]:
        """E[cos θ] over cos E[θ]."""
        return jnp.exp(-0.5 * jnp.deg2rad(self.std) ** 2)

    def waves(self, count: int) -> Float[Array, "*batch 2*{count}"]:
        """E[cos nθ] and then E[sin nθ], for n < count."""
        lag, n = (
            jnp.float32(x).reshape(*(1,) * self.mean.ndim, -1)
            for x in np.divmod(np.arange(2 * count), count)
        )
        damping = jnp.exp(-0.5 * (n * jnp.deg2rad(self.std[..., None])) ** 2)
        return damping * _cosine(n * (self.mean[..., None] / 360) - lag / 4)


def spectrum(
    weight: Float[Array, "seconds parts"], lon: Normal, lat: Normal, count: int
) -> Float[Array, "seconds lon_waves lat_waves"]:
    """The expected product of each wave of latitude with each wave of longitude."""
    weighted = weight[..., None] * lat.waves(count)
    return jnp.einsum("skb,ska->sba", lon.waves(count), weighted, precision=EXACT)


def box(width: float | Float[Array, ""], count: int) -> Float[Array, " count"]:
    """The harmonics of an average over so many degrees."""
    return jnp.sinc(jnp.arange(count) * width / 360)


def series(
    kernel: Float[Array, " count"], at: Float[Array, " angles"]
) -> Float[Array, "2*count angles"]:
    """Takes `waves` to their density at some angles, per turn, once smoothed by an even kernel."""
    count = len(kernel)
    factor = jnp.tile(jnp.where(jnp.arange(count) > 0, 2, 1) * kernel, 2)
    return factor[:, None] * Normal(at, jnp.zeros_like(at)).waves(count).T


def _cosine(turns: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Taylor's series, good to 1e-7. `jnp.cos` does not vectorise on a CPU, and is 5x slower."""
    x = 2 * jnp.pi * (0.25 - jnp.abs(turns - jnp.floor(turns + 0.5)))
    total = jnp.zeros_like(x)
    for power in range(11, 0, -2):
        total = 1 / math.factorial(power) - x * x * total
    return x * total

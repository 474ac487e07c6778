"""Presents the mixtures of a prediction's rows as NumPy arrays, and draws from them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax._runtime import devices
from fovjax.forecasts.mixture import ABSENT, Mixture
from fovjax.geometry.frames import FUTURE
from fovjax.geometry.harmonics import Normal

_DRAWS_AT_ONCE = 1024  # Samples are drawn in blocks of this size, so that no count recompiles.
_POOLED_PARTS = 1024  # A segment's mixture is padded to a multiple of this, for the same reason.


class MixtureParts(NamedTuple):
    """The distribution of each row of a `Prediction`, as a weighted sum of parts, in NumPy.

    A part's longitude and latitude are independent and normal. Longitude wraps around, and a
    latitude past a pole comes down on the far side. The number of parts depends on the model, and
    those that are not in use have a weight of 0.

    Attributes:
        weights: Each part's probability. Those of one row sum to 1.
        lon: The longitude of each part's centre, in degrees from -180 to 180.
        lat: The latitude of each part's centre, in degrees from -90 to 90.
        lon_std: The standard deviation of each part's longitude, from 2° to 120°.
        lat_std: The standard deviation of each part's latitude, from 2° to 120°.
    """

    weights: Float[np.ndarray, "rows parts"]
    lon: Float[np.ndarray, "rows parts"]
    lat: Float[np.ndarray, "rows parts"]
    lon_std: Float[np.ndarray, "rows parts"]
    lat_std: Float[np.ndarray, "rows parts"]

    @property
    def directions(self) -> Float[np.ndarray, "rows parts 3"]:
        """The centre of each part, as a unit vector (x, y, z)."""
        return sphere.from_lonlat(self.lon, self.lat)

    @property
    def concentrations(self) -> Float[np.ndarray, "rows parts 2"]:
        """Each part's 1/σ² in longitude and in latitude, with the STD σ in radians.

        For a narrow part, that is the κ of the von Mises distribution that resembles it.
        """
        return np.deg2rad(np.stack([self.lon_std, self.lat_std], axis=-1)) ** -2.0


def padded_mixture(parts: Float[np.ndarray, "rows 5 parts"], is_segment: bool) -> Mixture:
    """Convert the output of `rows.distribution` to a `Mixture` on the device.

    A segment's parts, or otherwise the rows, are padded with zeros, so that few shapes compile.
    """
    rows, _, count = parts.shape
    more_rows, more_parts = (0, -count % _POOLED_PARTS) if is_segment else (FUTURE - rows, 0)
    devices.refuse_after_fork()
    return _as_mixture(np.pad(parts, [(0, more_rows), (0, 0), (0, more_parts)]))


def draws(mixture: Mixture, count: int, seed: int) -> Float[np.ndarray, "rows {count} 3"]:
    """Draw unit vectors from each row of a mixture. The first ones do not depend on `count`."""
    blocks = np.arange(-(-count // _DRAWS_AT_ONCE), dtype=np.uint32)
    drawn = [_block_of_draws(mixture, np.uint32(seed), block) for block in blocks]
    return np.concatenate(drawn, axis=1, dtype=float)[:, :count]


@jax.jit
def _as_mixture(parts: Float[Array, "rows 5 parts"]) -> Mixture:
    weights, *angles = jnp.unstack(parts, axis=1)
    logits, movement = jnp.maximum(jnp.log(weights), ABSENT), jnp.zeros((len(weights), 2))
    return Mixture(logits, Normal(*angles[:2]), Normal(*angles[2:]), movement)


@jax.jit
def _block_of_draws(mixture: Mixture, seed: Array, block: Array) -> Float[Array, "rows draws 3"]:
    return mixture.sample(jax.random.fold_in(jax.random.key(seed), block), _DRAWS_AT_ONCE)

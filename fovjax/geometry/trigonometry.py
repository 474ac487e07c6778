"""Computes trigonometric functions as polynomials, to the precision of float32.

XLA's own do not vectorise on a CPU, and take five to ten times as long. Angles are in degrees.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# The coefficients of arctan(t) / t in degrees, as a polynomial in t² for t from 0 to 1.
_ARCTAN = np.polynomial.Chebyshev.interpolate(
    lambda square: np.rad2deg(np.arctan(square**0.5)) / square**0.5, 8, domain=[0, 1]
).convert(kind=np.polynomial.Polynomial)


@jax.jit  # With `jit`, it is traced once for each shape, and not at each call.
def cos(degrees: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Return the cosine of some angles, by the Taylor series of the sine of their complement."""
    x = jnp.deg2rad(90 - jnp.abs(degrees - 360 * jnp.floor(degrees / 360 + 0.5)))
    total = jnp.zeros_like(x)
    for power in range(11, 0, -2):
        total = 1 / math.factorial(power) - x * x * total
    return x * total


def sin(degrees: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Return the sine of some angles."""
    return cos(degrees - 90)


@jax.jit
def arctan2(y: Float[Array, "*batch"], x: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Return the angle of each point (x, y), from -180° to 180°. That of the origin is 0."""
    across, up = jnp.abs(x), jnp.abs(y)
    ratio = jnp.minimum(across, up) / jnp.maximum(jnp.maximum(across, up), 1e-30)
    total = jnp.zeros_like(ratio)
    for coefficient in _ARCTAN.coef[::-1].tolist():
        total = coefficient + ratio * ratio * total
    angle = jnp.where(up > across, 90 - ratio * total, ratio * total)
    angle = jnp.where(x < 0, 180 - angle, angle)
    return jnp.where(y < 0, -angle, angle)


def angle_between(
    a: Float[Array, "*#batch 3"], b: Float[Array, "*#batch 3"]
) -> Float[Array, "*batch"]:
    """Return the angle between two directions, as `sphere.great_circle` does, but faster."""
    (x, y, z), (u, v, w) = jnp.unstack(a, axis=-1), jnp.unstack(b, axis=-1)
    sine = jnp.sqrt((y * w - z * v) ** 2 + (z * u - x * w) ** 2 + (x * v - y * u) ** 2)
    return arctan2(sine, x * u + y * v + z * w)

"""Selects the highest of many values without sorting, which is slow on any device."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32


def highest(
    values: Float[Array, " count"], weights: Float[Array, " count"], total: Float[Array, ""]
) -> Float[Array, " count"]:
    """Take values from the highest down, until their weights add up to `total`.

    The lowest value to take is found by a binary search, one bit at a time.

    Returns:
        1 for each value that is taken, and 0 for the rest. Values that tie for the last places
        share them equally, so their position does not matter.
    """
    rank = _ordinal(_computed_once(values))

    def refine(found: Array, bit: Array) -> tuple[Array, None]:
        enough = jnp.sum(jnp.where(rank >= (found | bit), weights, 0)) >= total
        return jnp.where(enough, found | bit, found), None

    bits = np.uint32(1) << np.arange(32, dtype=np.uint32)[::-1]
    last = jax.lax.scan(refine, jnp.uint32(0), jnp.asarray(bits))[0]
    above, tied = rank > last, rank == last
    count = jnp.maximum(jnp.sum(tied, dtype=jnp.float32), 1)
    each = jnp.maximum(jnp.sum(tied * weights) / count, 1e-30)
    places = jnp.clip(jnp.ceil((total - jnp.sum(above * weights)) / each), 1, count)
    return above + tied * (places / count)


def _computed_once(values: Float[Array, " count"]) -> Float[Array, " count"]:
    """Return the values unchanged, and make XLA compute them only once.

    XLA would otherwise compute them at every use, and can round them differently each time. A value
    could then count both as tied with the last one and as above it. The division prevents that on
    a CPU, and the barrier does elsewhere.
    """
    values, one = jax.lax.optimization_barrier((values, jnp.float32(1)))
    return values / one


def _ordinal(values: Float[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """Return integers in the same order as the floats."""
    bits = jnp.abs(values).view(jnp.uint32)
    return jnp.where(values < 0, jnp.uint32(2**31) - bits, jnp.uint32(2**31) + bits)

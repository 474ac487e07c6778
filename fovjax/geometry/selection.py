"""Selects the highest of many values. JAX does so without sorting, which is slow on any device."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped, UInt32

from fovjax.sphere import Arr

_FOLDS = 9  # A long sum begins by adding up to so many slices. See `_sum`.


def until(
    values: Float[Arr, "*batch count"],
    weights: Float[Arr, "*batch count"],
    total: Float[Arr, "*batch"] | np.floating,
) -> Bool[Arr, "*batch count"]:
    """Take values from the highest down, until their weights add up to `total`.

    Of values that tie for the last places, the earlier ones are taken.
    """
    xp, count = values.__array_namespace__(), values.shape[-1]
    rank = values if xp is np else _ordinal(values)
    last = _lowest_taken(rank, weights, total)
    above, tied = rank > last, rank == last
    if xp is np and np.count_nonzero(tied) == last.size:  # Nothing ties, as is usual.
        return above | tied
    earliness = xp.where(tied, xp.broadcast_to(xp.arange(count, 0, -1), tied.shape), 0)
    left = total - xp.sum(above * weights, axis=-1)
    return above | (tied & (earliness >= _lowest_taken(earliness, tied * weights, left, count)))


def highest(
    values: Float[Array, "*batch count"], places: Float[Array, "*batch"]
) -> Float[Array, "*batch count"]:
    """Return 1 for each of the `places` highest values, and 0 for the rest.

    Values that tie for the last places share them equally, so their position does not matter.
    """
    rank = _ordinal(values)
    last = _lowest_taken(rank, None, places)
    above, tied = rank > last, rank == last
    share = (places - _sum(jnp.float32(above))) / jnp.maximum(_sum(jnp.float32(tied)), 1)
    return above + tied * share[..., None]


def _lowest_taken(
    rank: Shaped[Arr, "*batch count"],
    weights: Float[Arr, "*batch count"] | None,
    total: Float[Arr, "*batch"] | np.floating,
    most: int = 2**32 - 1,
) -> Shaped[Arr, "*batch 1"]:
    """Return the highest rank at and above which the weights add up to `total`.

    NumPy sorts. JAX finds that rank one bit at a time, so it needs whole numbers from 0 to `most`.
    Only JAX takes None for weights of 1.
    """
    if isinstance(rank, np.ndarray):
        first = np.arange(0, rank.size, rank.shape[-1]).reshape(*rank.shape[:-1], 1)
        order = first + (-rank).argsort()
        short = np.asarray(weights).take(order[..., :-1]).cumsum(axis=-1) < total[..., None]
        return rank.take(order.take(first + short.sum(axis=-1, keepdims=True)))

    def refine(found: Array, bit: Array) -> tuple[Array, None]:
        counted = jnp.where(rank >= (found | bit), 1.0 if weights is None else weights, 0)
        return jnp.where((_sum(counted) >= total)[..., None], found | bit, found), None

    bits = jnp.asarray(1 << np.arange(most.bit_length())[::-1], rank.dtype)
    return jax.lax.scan(refine, jnp.zeros_like(rank[..., :1]), bits)[0]


def _sum(terms: Float[Array, "*batch count"]) -> Float[Array, "*batch"]:
    """Sum the last axis. Adding slices of it first vectorises, and is far faster on a CPU."""
    first, *rest = jnp.split(terms, math.gcd(terms.shape[-1], _FOLDS), axis=-1)
    return sum(rest, first).sum(axis=-1)


def _ordinal(values: Float[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """Return integers in the same order as the floats, and make XLA compute them only once.

    XLA would otherwise compute the floats at every use, and can round them differently each time. A
    value could then count both as tied with the last one and as above it. The division prevents
    that on a CPU, and the barrier does elsewhere.
    """
    values, one = jax.lax.optimization_barrier((values, jnp.float32(1)))
    values /= one
    bits = jnp.abs(values).view(jnp.uint32)
    return jnp.where(values < 0, jnp.uint32(2**31) - bits, jnp.uint32(2**31) + bits)

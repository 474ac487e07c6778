"""Selects the highest of many values. JAX does so without sorting, which is slow on any device."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped, UInt32

from fovjax._runtime import devices
from fovjax.sphere import Arr

_MOST_SLICES = 27


def until(
    values: Float[Arr, "*#batch count"],
    weights: Float[Arr, "*#batch count"],
    total: Float[Arr, "*batch"] | np.floating,
) -> Bool[Arr, "*batch count"]:
    """Return a mask of the highest values, taking as many as make their weights add up to `total`.

    Of values that tie for the last places, the earlier ones are taken.
    """
    xp, count = values.__array_namespace__(), values.shape[-1]
    rank, sizes, wanted = _in_whole_numbers(values, weights, total)
    last = _lowest_taken(rank, sizes, wanted)
    above, tied = rank > last, rank == last

    def with_earliest() -> Any:
        earliness = xp.where(tied, xp.broadcast_to(xp.arange(count, 0, -1), tied.shape), 0)
        left = wanted - xp.sum(above * sizes, axis=-1)
        return above | (tied & (earliness >= _lowest_taken(earliness, tied * sizes, left, count)))

    has_ties = xp.count_nonzero(tied) != last.size  # That is rare.
    if xp is np:
        return with_earliest() if has_ties else above | tied
    return jax.lax.cond(has_ties, with_earliest, lambda: above | tied)


def among_highest(
    values: Float[Array, "*batch count"], marked: Bool[Array, "*batch count"]
) -> Float[Array, "*batch"]:
    """Return the share of the marked values that are among the n highest, if n are marked.

    Values that tie for the last places share them equally, so their position does not matter.
    """
    rank, ones = _ordinal(values), jnp.ones(values.shape, jnp.int32)
    marks = jnp.int32(_computed_once(jnp.float32(marked)))
    places = jnp.maximum(marks.sum(axis=-1), 1)
    last = _lowest_taken(rank, ones, places)
    above, reached = (_weight_from(rank, ones, least) for least in (last + 1, last))
    marked_above, marked_reached = (_weight_from(rank, marks, least) for least in (last + 1, last))
    share = (places - above) / jnp.maximum(reached - above, 1)
    return (marked_above + share * (marked_reached - marked_above)) / places


def _lowest_taken(
    rank: Any, weights: Any, total: Any, most: int = 2**32 - 1
) -> Shaped[Array | np.ndarray, "*batch 1"]:
    """Return the highest threshold for which the weights of ranks at or above it reach `total`.

    NumPy sorts. JAX finds the threshold bit by bit, so it needs integer ranks from 0 to `most`.
    """
    if isinstance(rank, np.ndarray):
        first = np.arange(0, rank.size, rank.shape[-1]).reshape(*rank.shape[:-1], 1)
        order = first + (-rank).argsort()
        short = weights.take(order[..., :-1]).cumsum(axis=-1) < total[..., None]
        return rank.take(order.take(first + short.sum(axis=-1, keepdims=True)))

    def refine(found: Array, bit: Array) -> tuple[Array, None]:
        is_enough = _weight_from(rank, weights, found | bit) >= total
        return jnp.where(is_enough[..., None], found | bit, found), None

    bits = jnp.asarray(1 << np.arange(most.bit_length())[::-1], rank.dtype)
    return jax.lax.scan(refine, jnp.zeros((*total.shape, 1), rank.dtype), bits)[0]


def _in_whole_numbers(values: Any, weights: Any, total: Any) -> tuple[Any, Any, Any]:
    """Return the arguments of `until` as whole numbers for JAX, and as they are for NumPy.

    Sums of whole numbers do not depend on their order, and XLA's code for them is faster.
    """
    if isinstance(values, np.ndarray):
        return values, weights, total
    scale = 2**30 / jnp.maximum(weights.sum(axis=-1), 1e-20)
    sizes, wanted = jnp.round(weights * scale[..., None]), jnp.ceil(total * scale)
    return _ordinal(values), jnp.int32(sizes), jnp.int32(wanted)


@jax.jit  # With `jit`, its many slices are traced once, and not at each call.
def _weight_from(rank: Array, weights: Array, least: Array) -> Int[Array, "*batch"]:
    """Sum the weights whose rank is at least `least`.

    On a CPU the last axis is split into slices, because adding those is far faster than reducing.
    """
    count = math.gcd(rank.shape[-1], _MOST_SLICES) if devices.platform() == "cpu" else 1
    slices = (jnp.split(x, count, axis=-1) for x in (rank, weights))
    return jnp.sum(sum(jnp.where(r >= least, w, 0) for r, w in zip(*slices, strict=True)), axis=-1)


def _computed_once(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return the values unchanged, and make XLA compute them only once.

    XLA would otherwise compute them at every use, and can round them differently each time. A value
    could then count both as tied with the last one and as above it. The division prevents that on
    a CPU, and the barrier does elsewhere.
    """
    values, one = jax.lax.optimization_barrier((values, jnp.float32(1)))
    return values / one


def _ordinal(values: Float[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """Map floats to unsigned integers that sort in the same order."""
    values = _computed_once(values)
    bits = jnp.abs(values).view(jnp.uint32)
    return jnp.where(values < 0, jnp.uint32(2**31) - bits, jnp.uint32(2**31) + bits)

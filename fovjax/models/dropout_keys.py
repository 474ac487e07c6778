"""Provides the random keys from which Flax's dropout layers draw their masks.

A mask takes a random number for every activation. JAX's own generator spends over a hundred
operations on each, which slows training on a CPU.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl, threefry_prng_impl
from jaxtyping import Array, PRNGKeyArray, UInt, UInt32

_MULTIPLIERS = np.uint32(0x85EBCA6B), np.uint32(0xC2B2AE35)  # Those of MurmurHash3's finaliser.


def hashed_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """Return a key that splits as `key` does, but draws random bits by a far cheaper hash."""
    return jax.random.wrap_key_data(jax.random.key_data(key)[:2], impl=_HASHED)


def _hashed_bits(
    words: UInt32[Array, " 2"], width: int, shape: tuple[int, ...]
) -> UInt[Array, "..."]:
    """Return random integers of `width` bits. Those of 32 bits hash their index with the key."""
    if width != 32:
        return threefry_prng_impl.random_bits(words, width, shape)
    bits = jnp.arange(math.prod(shape), dtype=jnp.uint32)
    for word in words:
        bits += word
        bits = (bits ^ bits >> 16) * _MULTIPLIERS[0]
        bits = (bits ^ bits >> 13) * _MULTIPLIERS[1]
        bits ^= bits >> 16
    return bits.reshape(shape)


_HASHED = define_prng_impl(
    key_shape=threefry_prng_impl.key_shape,
    seed=threefry_prng_impl.seed,
    split=threefry_prng_impl.split,
    fold_in=threefry_prng_impl.fold_in,
    random_bits=_hashed_bits,
    name="hashed",
    tag="hash",
)

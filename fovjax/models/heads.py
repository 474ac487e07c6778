"""The heads, which turn a linear readout of the decoder's hidden state into one second's output.

A head has no weights: what it needs of them is worked into its two arguments beforehand. The first
is the readout, which begins with the decoder's guess of (μ, σ). The second is what is known of that
second.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Head = Callable[[Float[Array, " readout"], Any], Float[Array, " 6"]]


def unmixed(guess: Float[Array, " 6"], known: None) -> Float[Array, " 6"]:
    """Return the guess as it is."""
    return guess


def affine(
    guess: Float[Array, " 6"], known: tuple[Float[Array, " 36"], Float[Array, " 6"]]
) -> Float[Array, " 6"]:
    """Return guess · slope + offset, where the slope is a flattened 6 x 6 matrix."""
    slope, offset = known
    return sum((x * row for x, row in zip(guess, slope.reshape(6, 6), strict=True)), offset)


def by_location(
    readout: Float[Array, " 12"], known: tuple[Float[Array, "6 others"], Bool[Array, " others"]]
) -> Float[Array, " 6"]:
    """Attend with the query that follows the guess. Each viewer's key is their own (μ, σ)."""
    (guess, query), (moments, valid) = jnp.split(readout, 2), known
    return attend(guess, query @ moments - query @ guess, moments, valid)


def by_hidden_state(
    readout: Float[Array, " readout"],
    known: tuple[
        Float[Array, "others embedding"], Float[Array, "6 others"], Bool[Array, " others"]
    ],
) -> Float[Array, " 6"]:
    """Attend with the query that follows the guess, and given keys. The guess's is the query."""
    (guess, query), (keys, moments, valid) = jnp.split(readout, [6]), known
    return attend(guess, keys @ query - query @ query, moments, valid)


def attend(
    guess: Float[Array, " 6"],
    lead: Float[Array, " others"],
    moments: Float[Array, "6 others"],
    valid: Bool[Array, " others"],
) -> Float[Array, " 6"]:
    """y = Σ α_i x_i with α = softmax(u_i · u_tar), over the guess and the valid others.

    `lead` is each other's similarity less that of the guess itself.
    """
    # Others on the last axis and a product, not a sum, for the mean: twice as fast on a CPU.
    lead = jnp.where(valid, lead, -jnp.inf)
    top = jax.lax.stop_gradient(jnp.max(lead, initial=0))
    own, weights = jnp.exp(-top), jnp.exp(lead - top)
    return (own * guess + moments @ weights) / (own + weights.sum())

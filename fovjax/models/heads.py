"""Defines the heads, which turn the decoder's state into one second's mean and STD, (μ, σ).

A head takes two arguments. The first is a linear readout of the decoder's hidden state, which
begins with the decoder's own estimate of (μ, σ), called its *guess*. The second holds what is
*known* of that second in advance, such as the other viewers' moments. A head has no weights,
because the model applies them to the two arguments beforehand.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


class Mixed(NamedTuple):
    """What a head returns for one second.

    Attributes:
        output: The second's (μ, σ).
        attention: The weight of each other viewer in the output, and last that of the guess. It is
            None if the head does not attend. XLA does not compute it unless a caller uses it.
    """

    output: Float[Array, " 6"]
    attention: Float[Array, " experts"] | None = None


Head = Callable[[Float[Array, " readout"], Any], Mixed]


def unmixed(guess: Float[Array, " 6"], known: None) -> Mixed:
    """Return the decoder's guess of a second's mean and STD unchanged, using no other viewer."""
    return Mixed(guess)


def affine(
    guess: Float[Array, " 6"], known: tuple[Float[Array, " 36"], Float[Array, " 6"]]
) -> Mixed:
    """Return guess · slope + offset, where the slope is a flattened 6 x 6 matrix.

    `guess` is the decoder's mean and STD for one second, and `known` is the pair (slope, offset).
    """
    slope, offset = known
    return Mixed(sum((x * row for x, row in zip(guess, slope.reshape(6, 6), strict=True)), offset))


def by_location(
    readout: Float[Array, " 12"], known: tuple[Float[Array, "6 others"], Bool[Array, " others"]]
) -> Mixed:
    """Mix the decoder's guess with the others by attention, with their moments as the keys.

    Args:
        readout: The decoder's own (μ, σ), followed by the query.
        known: The others' moments in this second, and which of them are valid.
    """
    (guess, query), (moments, valid) = jnp.split(readout, 2), known
    return attend(guess, query @ moments - query @ guess, moments, valid)


def by_hidden_state(
    readout: Float[Array, " readout"],
    known: tuple[
        Float[Array, "others embedding"], Float[Array, "6 others"], Bool[Array, " others"]
    ],
) -> Mixed:
    """Mix the decoder's guess with the others by attention, with their LSTM states as the keys.

    Args:
        readout: The decoder's own (μ, σ), followed by the query, which is also that guess's key.
        known: The others' keys and moments in this second, and which of them are valid.
    """
    (guess, query), (keys, moments, valid) = jnp.split(readout, [6]), known
    return attend(guess, keys @ query - query @ query, moments, valid)


def attend(
    guess: Float[Array, " 6"],
    scores: Float[Array, " others"],
    moments: Float[Array, "6 others"],
    valid: Bool[Array, " others"],
) -> Mixed:
    """Return a softmax-weighted mean of the valid other viewers and the guess, and its weights.

    y = Σ α_i x_i, where α is the softmax of the similarities u_i · u_tar to the target.

    The others are on the last axis so that the sum is a matrix product, which is fast on a CPU.

    Args:
        guess: The decoder's own (μ, σ).
        scores: Each other viewer's similarity u_i · u_tar, minus the guess's own similarity.
        moments: Each other viewer's (μ, σ), which is x_i.
        valid: Which of the others may be used.
    """
    scores = jnp.where(valid, scores, -jnp.inf)
    top = jax.lax.stop_gradient(jnp.max(scores, initial=0))
    own, weights = jnp.exp(-top), jnp.exp(scores - top)
    weighted, total = own * guess + moments @ weights, own + weights.sum()
    return Mixed(weighted / total, jnp.append(weights, own) / total)

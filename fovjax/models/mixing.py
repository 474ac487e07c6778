"""Prediction with the help of other viewers (section III-B).

Each model corrects the seq2seq decoder's guess with where the others look in that second.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from pydantic import PositiveInt

from fovjax.data.frames import PAST
from fovjax.data.windows import Window
from fovjax.forecasts import Moments
from fovjax.models.layers import Linear
from fovjax.models.seq2seq import Recurrent

_FARTHEST = 5.0  # Beyond any squared distance between two means.


class MLPMixing(Recurrent):
    """One dense layer over the guess and a fixed number of others (Figure 1).

    The slots are filled by nearness to the target in the last past second, and viewers repeat when
    there are too few. Where a slot's viewer has no data, the guess stands in.
    """

    label = "MLP mixing"
    reads = ("others",)

    slots: PositiveInt = 33

    @nn.compact
    def __call__(self, window: Window) -> Moments:
        """y_t = W [guess, x_1, ..., x_slots] + b."""
        moments, valid = window.others.moments, window.others.valid
        distance = jnp.sum((moments[:, PAST - 1, :3] - window.last_moments[None, :3]) ** 2, axis=-1)
        useful = valid[:, PAST:].any(axis=1)
        distance = jnp.where(valid[:, PAST - 1], distance, _FARTHEST)
        # Ties, as among those who join only now, are settled by value and not by the order given.
        tiebreak = jnp.sum(moments[:, PAST:], axis=(1, 2))
        order = jnp.lexsort([tiebreak, jnp.where(useful, distance, jnp.inf)])
        chosen = order[jnp.arange(self.slots) % jnp.maximum(useful.sum(), 1)]
        layer = Linear.declare(self, "mixing", 6 * (1 + self.slots), 6, _half_own_half_others)

        def mix(guess: Array, hidden: Array, second: tuple[Array, Array]) -> Array:
            moments, valid = second
            others = jnp.where(valid[:, None], moments, guess[None])
            return layer(jnp.concatenate([guess, others.ravel()]))

        return self.seq2seq(window, mix, _by_future_second(moments[chosen], valid[chosen]))


class AMELocation(Recurrent):
    """An attentive mixture of experts, whose similarity is that of locations."""

    label = "AME (location)"
    reads = ("others",)

    embedding: PositiveInt = 16

    @nn.compact
    def __call__(self, window: Window) -> Moments:
        """u_i = embed(x_i) and u_tar = embed(guess)."""
        layer = Linear.declare(self, "embedding", 6, self.embedding)
        moments, valid = _by_future_second(window.others.moments, window.others.valid)

        def mix(guess: Array, hidden: Array, second: tuple[Array, Array]) -> Array:
            query = layer(guess)
            # u_i · u_tar = x_i · (W u_tar) + b · u_tar, so no other viewer needs embedding.
            similarity = (layer.kernel @ query) @ second[0]
            return attend(guess, query @ query, similarity + layer.bias @ query, *second)

        return self.seq2seq(window, mix, (moments.mT, valid))


class AMEHidden(Recurrent):
    """An attentive mixture of experts, whose similarity is that of LSTM states."""

    label = "AME (hidden state)"
    reads = ("others",)
    shares_audience = True

    embedding: PositiveInt = 16

    @nn.compact
    def __call__(self, window: Window) -> Moments:
        """u_i = embed(h_i), from one LSTM along each other's past and future; u_tar = embed(h)."""
        others = window.others
        layer = Linear.declare(self, "embedding", self.width, self.embedding)
        _, states = jax.vmap(self.lstm("others", 6).run)(
            jnp.where(others.recorded[..., None], others.moments, 0)
        )

        def mix(guess: Array, hidden: Array, second: tuple[Array, Array, Array]) -> Array:
            keys, moments, valid = second
            query = layer(hidden)
            return attend(guess, query @ query, keys @ query, moments, valid)

        states, moments, valid = _by_future_second(states, others.moments, others.valid)
        return self.seq2seq(window, mix, (layer(states), moments.mT, valid))


def attend(
    guess: Float[Array, " 6"],
    own_similarity: Float[Array, ""],
    similarity: Float[Array, " others"],
    moments: Float[Array, "6 others"],
    valid: Bool[Array, " others"],
) -> Float[Array, " 6"]:
    """y = Σ α_i x_i with α = softmax(u_i · u_tar), over the guess and the valid others."""
    # Others on the last axis and a product, not a sum, for the mean: twice as fast on a CPU.
    lead = jnp.where(valid, similarity - own_similarity, -jnp.inf)
    top = jax.lax.stop_gradient(jnp.max(lead, initial=0))
    own, weights = jnp.exp(-top), jnp.exp(lead - top)
    return (own * guess + moments @ weights) / (own + weights.sum())


def _by_future_second(*arrays: Array) -> tuple[Array, ...]:
    """From [others, 20, ...] to [10, others, ...]."""
    return tuple(x[:, PAST:].swapaxes(0, 1) for x in arrays)


def _half_own_half_others(
    key: Any, shape: Any, dtype: Any = None, out_sharding: Any = None
) -> Array:
    """A mixing kernel that starts as a plain average, and not as noise over 200 inputs."""
    slots = shape[0] // 6 - 1
    weights = jnp.concatenate([jnp.ones(1), jnp.ones(slots) / slots]) / 2
    return jnp.kron(weights[:, None], jnp.eye(6))

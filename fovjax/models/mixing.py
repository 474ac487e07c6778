"""Implements the models that also use other viewers' trajectories (section III-B).

In each future second, the seq2seq decoder makes a *guess* of the target's mean and STD, (μ, σ).
Each model here corrects that guess with where the others look in that second. All of them also have
the settings of `Recurrent`.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from pydantic import PositiveInt

from fovjax.data.model_input import Others, Window
from fovjax.forecasts.points import Moments
from fovjax.geometry.frames import FUTURE, PAST
from fovjax.models import heads, kernels
from fovjax.models.base import Model
from fovjax.models.layers import Linear
from fovjax.models.seq2seq import Recurrent, decode

_FARTHEST = 5.0  # This exceeds any squared distance between two means.


class MLPMixing(Recurrent):
    """Mixes the seq2seq decoder's guess with some other viewers in one dense layer (Figure 1).

    The others fill the layer's slots in order of their distance from the target in the last past
    second. Viewers repeat if there are too few. In a second for which a slot's viewer has no data,
    the guess takes their place.

    Attributes:
        slots: The number of other viewers that the dense layer takes.
    """

    label = "MLP mixing"
    reads = ("others",)
    shares_audience = True

    slots: PositiveInt = 33

    @nn.compact
    def __call__(self, window: Window) -> Moments:
        """Return y_t = W [guess, x_1, ..., x_slots] + b, where x_i is a viewer's (μ, σ) at t."""
        moments, valid = window.others.moments, window.others.valid
        distance = jnp.sum((moments[:, PAST - 1, :3] - window.last_moments[None, :3]) ** 2, axis=-1)
        useful = valid[:, PAST:].any(axis=1)
        distance = jnp.where(valid[:, PAST - 1], distance, _FARTHEST)
        # Ties, such as among viewers who join only now, are broken by value and not by slot order.
        recorded = window.others.recorded[:, PAST:, None]
        tiebreak = jnp.sum(moments[:, PAST:], axis=(1, 2), where=recorded)
        order = jnp.lexsort([tiebreak, jnp.where(useful, distance, jnp.inf)])
        chosen = order[jnp.arange(self.slots) % jnp.maximum(useful.sum(), 1)]
        layer = Linear.declare(self, "mixing", 6 * (1 + self.slots), 6, _half_own_half_others)

        # Each second's output is affine in the guess, with coefficients that are known beforehand.
        moments, valid = _by_future_second(jax.tree.map(lambda x: x[chosen], window.others))
        own, by_slot = jnp.split(layer.kernel, [6])
        offset = Linear(by_slot, layer.bias)((moments * valid[..., None]).reshape(FUTURE, -1))
        slope = Linear(by_slot.reshape(self.slots, -1), own.ravel())(jnp.float32(~valid))
        decoder, state = self.encode(window)
        return decode(decoder, state, window, self.projection(), heads.affine, (slope, offset))


class AMELocation(Recurrent):
    """An attentive mixture of experts (AME) that weights viewers by where they look.

    Attributes:
        embedding: The size of the vectors whose dot product is a viewer's similarity to the target.
    """

    label = "AME (location)"
    reads = ("others",)
    shares_audience = True

    embedding: PositiveInt = 16

    @nn.compact
    def __call__(self, window: Window) -> Moments:
        """Mix each guess with the others' (μ, σ), x_i, with weights softmax(u_i · u_tar).

        Here u_i = embed(x_i) and u_tar = embed(guess). If W is the embedding's kernel, then (u_i -
        u_tar) · u_tar = (x_i - guess) · W u_tar, so no other viewer needs to be embedded. The query
        W u_tar is linear in the hidden state, as the guess is, so one layer reads out both.
        """
        embed = Linear.declare(self, "embedding", 6, self.embedding)
        moments, valid = _by_future_second(window.others)
        decoder, state = self.encode(window)
        guess, kernel = self.projection(), embed.kernel
        to_query = Linear(_inner(kernel, kernel), _inner(embed.bias, kernel))
        query = jax.tree.map(lambda x: _inner(x, to_query.kernel), guess)  # It is symmetric.
        readout = _join_outputs(guess, query._replace(bias=query.bias + to_query.bias))
        return decode(decoder, state, window, readout, heads.by_location, (moments.mT, valid), self)


class AMEHidden(Recurrent):
    """An attentive mixture of experts (AME) that weights viewers by their LSTM states.

    Attributes:
        embedding: The size of the vectors whose dot product is a viewer's similarity to the target.
    """

    label = "AME (hidden state)"
    kernels_cover = f"{Recurrent.kernels_cover}, and an embedding up to {kernels.MOST_EMBEDDING}"
    reads = ("others",)
    shares_audience = True

    embedding: PositiveInt = 16

    @nn.nowrap
    def with_kernels(self) -> Model | None:
        """Return the model on the fused kernels, or None if they do not cover its size.

        The embedding is limited too, because the keys must fit in a GPU's registers.
        """
        return super().with_kernels() if self.embedding <= kernels.MOST_EMBEDDING else None

    @nn.compact
    def __call__(self, window: Window) -> Moments:
        """Mix each guess with the others' (μ, σ), with weights softmax(u_i · u_tar).

        Here u_i = embed(h_i), where h_i is the state of one shared LSTM that reads viewer i's past
        and future. u_tar = embed(h), where h is the decoder's state.
        """
        others = window.others
        embed = Linear.declare(self, "embedding", self.width, self.embedding)
        read = functools.partial(self.lstm("others", 6).run, kept=FUTURE)
        _, states = jax.vmap(read)(jnp.where(others.recorded[..., None], others.moments, 0))
        moments, valid = _by_future_second(others)
        decoder, state = self.encode(window)
        readout = _join_outputs(self.projection(), embed)
        known = embed(states).swapaxes(0, 1), moments.mT, valid
        return decode(decoder, state, window, readout, heads.by_hidden_state, known, self)


def _inner(x: Float[Array, "*rows inner"], y: Float[Array, "columns inner"]) -> Array:
    """Return the small product x yᵀ as a sum, which a GPU fuses with the work around it."""
    return jnp.sum(x[..., None, :] * jnp.broadcast_to(y, (*x.shape[:-1], *y.shape)), axis=-1)


def _join_outputs(*layers: Linear) -> Linear:
    """Join layers that have the same input into one."""
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-1), *layers)


def _by_future_second(
    others: Others,
) -> tuple[Float[Array, "10 others 6"], Bool[Array, "10 others"]]:
    """Return the others' moments in each future second, and their mask."""
    # `Others.valid` would make XLA gather their past as well.
    valid = others.recorded[:, PAST:] & others.present[:, None]
    return others.moments[:, PAST:].swapaxes(0, 1), valid.T


def _half_own_half_others(
    key: Any, shape: Any, dtype: Any = None, out_sharding: Any = None
) -> Array:
    """Initialise the mixing kernel to the average of the guess and the others' mean.

    A random kernel would start as noise over some 200 inputs.
    """
    slots = shape[0] // 6 - 1
    weights = jnp.concatenate([jnp.ones(1), jnp.ones(slots) / slots]) / 2
    return jnp.kron(weights[:, None], jnp.eye(6))

"""Defines the transformer of the researchers' tutorial, which stands for a user's own model."""

import flax.linen as nn
import jax.numpy as jnp

import fovjax


class Transformer(fovjax.Model):
    """One layer over a token for each past and future second, written as a user would write it.

    Attributes:
        width: The number of features in a token.
        dropout: The share of each residual branch that is dropped in training.
    """

    reads = ("others",)

    width: int = 32
    dropout: float = 0.1

    @nn.compact
    def __call__(self, window: fovjax.Window, training: bool) -> fovjax.Moments:  # type: ignore[override]
        """Return the last second's moments, plus a correction for each future second."""
        stay = jnp.tile(window.last_moments, (10, 1))  # [10, 6]
        viewers = window.others.valid.sum(axis=0)[:, None]  # [20, 1]
        audience = window.others.moments.sum(axis=0) / jnp.maximum(viewers, 1)  # [20, 6]
        tokens = jnp.concatenate([jnp.concatenate([window.past_moments, stay]), audience], axis=-1)

        x = nn.Dense(self.width)(tokens) + nn.Embed(20, self.width)(jnp.arange(20))
        drop = nn.Dropout(self.dropout, deterministic=not training)
        x += drop(nn.MultiHeadAttention(num_heads=2)(nn.LayerNorm()(x)))
        hidden = nn.gelu(nn.Dense(2 * self.width)(nn.LayerNorm()(x)))
        x += drop(nn.Dense(self.width)(hidden))
        return fovjax.Moments(stay + nn.Dense(6, kernel_init=nn.initializers.zeros)(x[10:]))

"""Models such as users write, with randomness and batch statistics."""

import flax.linen as nn
import jax
import jax.numpy as jnp

import fovjax


class Noisy(fovjax.Model):
    width: int = 4
    rate: float = 0.2

    @nn.compact
    def __call__(self, window, training):
        x = nn.Dense(self.width, use_bias=False)(window.last_moments)
        x = nn.BatchNorm(use_running_average=not training, momentum=0.5)(x)
        x = nn.Dropout(self.rate, deterministic=not training)(x)
        x += 0.1 * jax.random.normal(self.make_rng("latent"), x.shape)
        return fovjax.Moments(jnp.tile(window.last_moments + 0.1 * nn.Dense(6)(x), (10, 1)))

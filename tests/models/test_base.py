"""What is checked of a user's own model."""

import flax.linen as nn
import jax.numpy as jnp
import pytest

import fovjax
from fovjax.models.base import check_model


class Sharing(fovjax.Model):
    reads = ("others",)
    shares_audience = True

    mask: str = "valid"

    @nn.compact
    def __call__(self, window):
        encoded = nn.Dense(6, kernel_init=nn.initializers.zeros)(window.others.moments[:, 10:])
        mask = getattr(window.others, self.mask)[:, 10:, None]
        return fovjax.Moments(jnp.sum(encoded * mask, axis=0))


def test_a_model_that_would_see_the_targets_future_among_the_others_is_refused():
    check_model(Sharing("valid"))
    with pytest.raises(fovjax.InputError, match="target's own future"):
        check_model(Sharing("recorded"))

"""What is checked of a user's own model."""

import flax.linen as nn
import jax.numpy as jnp
import pytest

import fovjax
from fovjax.models.checks import check_model


class Sharing(fovjax.Model):
    reads = ("others",)
    shares_audience = True

    mask: str = "valid"
    only_std: bool = False

    @nn.compact
    def __call__(self, window):
        encoded = nn.Dense(6, kernel_init=nn.initializers.zeros)(window.others.moments[:, 10:])
        mask = getattr(window.others, self.mask)[:, 10:, None]
        return fovjax.Moments(jnp.sum(encoded * mask, axis=0).at[:, : 3 * self.only_std].set(1))


@pytest.mark.parametrize("only_std", [False, True])
def test_a_model_that_would_see_the_targets_future_among_the_others_is_refused(only_std):
    check_model(Sharing("valid", only_std))
    with pytest.raises(fovjax.InputError, match="target's own future"):
        check_model(Sharing("recorded", only_std))


def test_a_model_that_cannot_forecast_is_told_why():
    class Always(fovjax.Model):
        @nn.compact
        def __call__(self, window):
            return fovjax.Moments(nn.BatchNorm(use_running_average=False)(window.past_moments))

    class Fixed(fovjax.Model):
        def __call__(self, window):
            return fovjax.Moments(window.past_moments)

    class Raw(fovjax.Model):
        def __call__(self, window):
            return window.past_moments

    class Demanding(Fixed):
        def __call__(self, window, training, scale):
            raise NotImplementedError

    with pytest.raises(fovjax.InputError, match="and not with scale"):
        check_model(Demanding())
    with pytest.raises(fovjax.InputError, match=r"batch_stats while it forecasts.*`training`"):
        check_model(Always())
    with pytest.raises(fovjax.InputError, match=r"must return a forecast, such as fovjax\.Moments"):
        check_model(Raw())
    with pytest.raises(fovjax.InputError, match="learned = False"):
        check_model(Fixed())

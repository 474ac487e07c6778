"""Models with dropout, sampled latents and batch statistics, and settings that are swept."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fovjax
from fovjax import InputError
from fovjax.data import protocol, simulation
from fovjax.data.windows import Address, gather_window
from fovjax.models import modes
from fovjax.models.base import alike, check_model, forecast
from fovjax.training import grid
from fovjax.training.recipe import Member, Recipe, Sweep
from fovjax.training.run import Run, TrainingData
from tests.helpers import tiny
from tests.own_models import Noisy

MEMBER = Member(0, 0.01, 10)


@pytest.fixture(scope="module")
def windows():
    return protocol.window_set(simulation.simulate(0, 0, 4, 22), protocol.TRAIN)


class Bare(fovjax.Model):
    """It has no `training` argument, and does not tell its layers their mode."""

    @nn.compact
    def __call__(self, window):
        self.sow("losses", "record", 1.0)
        calls = self.variable("counters", "calls", jnp.zeros, (), int)
        if self.is_mutable_collection("counters") and not self.is_initializing():
            calls.value += 1
        x = nn.Dropout(0.5)(nn.BatchNorm(momentum=0.0)(window.last_moments))
        return fovjax.Moments(jnp.tile(x, (10, 1)))


@pytest.mark.slow
def test_batch_statistics_are_those_of_the_whole_batch_and_are_not_learned(windows):
    run = Run(Bare(), Recipe(batch=8, targets_per_moment=2, weight_decay=0.5))
    data, state, step = TrainingData.of(windows, windows, run), run.start(MEMBER), jnp.int32(3)
    (params, _), _ = jax.jit(run.step)(data, MEMBER, (state.params, state.optimizer), step)
    video, now, viewing = run.sample(data, run.key_of(MEMBER, step))
    batch = Address(video.repeat(2), now.repeat(2), viewing.ravel())
    inputs = jax.jit(jax.vmap(lambda x: gather_window(data.train, x, ()).last_moments))(batch)
    statistics = modes.split(params)[1]
    assert statistics.keys() == {"batch_stats", "counters"}
    assert statistics["counters"]["calls"] == 1
    assert_allclose(statistics["batch_stats"]["BatchNorm_0"]["mean"], inputs.mean(0), atol=1e-6)
    assert_allclose(statistics["batch_stats"]["BatchNorm_0"]["var"], inputs.var(0), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("model", [Bare(), Noisy()], ids=["bare", "noisy"])
def test_training_is_random_by_its_key_and_forecasting_is_not(windows, model):
    window = gather_window(windows.corpus, jax.tree.map(lambda x: x[0], windows.addresses), ())
    params = jax.tree.map(lambda x: x + 1, Run(model, Recipe()).start(MEMBER).params)

    def trained(key):
        return modes.train(model, params, window, key)[0].moments

    keys = jax.vmap(jax.random.key)(jnp.array([0, 0, 1]))
    first, again, other = jax.jit(jax.vmap(trained, axis_name=modes.BATCH))(keys)
    assert_array_equal(first, again)
    assert not np.allclose(first, other)
    once, twice = (forecast(model, params, window).moments for _ in range(2))
    assert_array_equal(once, twice)
    assert np.all(once != 0)


def test_a_model_that_cannot_forecast_is_told_why():
    class Always(fovjax.Model):
        @nn.compact
        def __call__(self, window):
            return fovjax.Moments(nn.BatchNorm(use_running_average=False)(window.past_moments))

    class Raw(fovjax.Model):
        def __call__(self, window):
            return window.past_moments

    with pytest.raises(InputError, match=r"batch_stats while it forecasts.*`training`"):
        check_model(Always())
    with pytest.raises(InputError, match=r"must return a forecast, such as fovjax\.Moments"):
        check_model(Raw())


class Knobs(fovjax.Model):
    rate: float = 0.1
    attention: float = 0.1
    scale: float = 1.0
    ratio: float = 1.0
    extra: float = 0.0

    @nn.compact
    def __call__(self, window, training):
        x = nn.Dense(int(4 * self.ratio))(window.past_moments) * self.scale
        x = nn.MultiHeadAttention(1, dropout_rate=self.attention, deterministic=not training)(x)
        x = nn.Dropout(self.rate, deterministic=not training)(x)
        return fovjax.Moments(nn.Dense(6)(jnp.tanh(x) if self.extra > 0 else x))


@pytest.mark.parametrize(
    ("values", "count"),
    [
        ({"weight_decay": (0, 0.1), "clip": (1, 2), "rate": (0, 0.1, 0.5)}, 1),
        ({"attention": (0, 0.1), "scale": (0, 2)}, 1),
        ({"extra": (0.5, 1)}, 1),
        ({"extra": (0, 1)}, 2),  # The model itself branches on it.
        ({"rate": (0.5, 1)}, 2),
        ({"ratio": (1, 2), "rate": (0.1, 0.2)}, 2),
        ({"steps": (5, 9), "optimizer": ("adam", "muon"), "clip": (1, 2)}, 4),
    ],
    ids=str,
)
def test_values_that_leave_the_program_alone_share_it(values, count):
    members = Sweep(seeds=(0, 1), grid=grid.for_model(values, Knobs)).members
    groups = grid.programs(Knobs(), Recipe(), members)
    assert len(groups) == count
    assert sorted(map(members.index, sum(groups, []))) == list(range(len(members)))  # noqa: RUF017


def test_models_are_scored_together_only_if_they_forecast_alike():
    variants = [Knobs(), Knobs(scale=2.0), Knobs(rate=0.3, attention=0.0), Knobs(scale=2.0)]
    assert alike(variants) == {Knobs(): [0, 2], Knobs(scale=2.0): [1, 3]}


def test_a_grid_has_the_types_of_its_settings():
    given = {"width": ("64", "8"), "clip": ("1", 2), "augment": ("mirror", ()), "other": (1,)}
    typed = grid.for_model(given, type(tiny("seq2seq")))
    assert typed == {"augment": ((), ("mirror",)), "clip": (1.0, 2.0), "width": (8, 64)}
    assert Sweep(grid=typed).members[-1].cells()["settings"] == "augment=(mirror);clip=2;width=64"

"""Models with dropout, sampled latents and batch statistics, and settings that are swept."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fovjax
from fovjax import models
from fovjax.data import protocol, simulation
from fovjax.data.model_input import blank_window
from fovjax.data.windows import Address, gather_window
from fovjax.models import modes, swept
from fovjax.models.base import forecast
from fovjax.models.identity import alike
from fovjax.models.tracing import param_shapes
from fovjax.training import grid
from fovjax.training.recipe import Member, Recipe, Sweep
from fovjax.training.run import Run, TrainingData
from tests.arrays import assert_allclose, assert_array_equal
from tests.helpers import random_params, tiny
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
        x = nn.BatchNorm(momentum=0.0)(window.last_moments)
        return fovjax.Moments(nn.Dropout(0.5)(jnp.tile(x, (10, 1))))


@pytest.mark.slow
def test_batch_statistics_are_those_of_the_whole_batch_and_are_not_learned(windows):
    run = Run(Bare(), Recipe(batch=8, targets_per_moment=2, weight_decay=0.5))

    @jax.jit
    def first_step(data):
        state, drawn = run.start(MEMBER), run.draw(data, MEMBER, jnp.int32(3))
        carry, _ = run.step(data, MEMBER, run.carry(state.params, state.optimizer), drawn)
        video, now, viewing = drawn.batch
        batch = Address(video.repeat(2), now.repeat(2), viewing.ravel())
        inputs = jax.vmap(lambda x: gather_window(data.train, x, ()).last_moments)(batch)
        return carry.params, inputs

    params, inputs = jax.device_get(first_step(TrainingData.of(windows, windows, run)))
    statistics = modes.split(params)[1]
    assert statistics.keys() == {"batch_stats", "counters"}
    assert statistics["counters"]["calls"] == 1
    assert_allclose(statistics["batch_stats"]["BatchNorm_0"]["mean"], inputs.mean(0), atol=1e-6)
    assert_allclose(statistics["batch_stats"]["BatchNorm_0"]["var"], inputs.var(0), atol=1e-6)


@pytest.mark.parametrize("model", [Bare(), Noisy()], ids=["bare", "noisy"])
def test_training_is_random_by_its_key_and_forecasting_is_not(model):
    @jax.jit
    def outputs(params, seeds):
        def trained(seed):
            return modes.train(model, params, blank_window(), jax.random.key(seed))[0].moments

        forecasts = [forecast(model, params, blank_window()).moments for _ in range(2)]
        return jax.vmap(trained, axis_name=modes.BATCH)(seeds), forecasts

    params = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), param_shapes(model))
    (first, again, other), (once, twice) = jax.device_get(outputs(params, np.array([0, 0, 1])))
    assert_array_equal(first, again)
    assert not np.allclose(first, other)
    assert_array_equal(once, twice)
    assert np.all(once != 0)


class Knobs(fovjax.Model):
    rate: float = 0.1
    attention: float = 0.1
    scale: float = 1.0
    ratio: float = 1.0
    extra: float = 0.0
    slope: float = 0.1

    @nn.compact
    def __call__(self, window, training):
        x = nn.Dense(int(4 * self.ratio))(window.past_moments) * self.scale
        x = nn.leaky_relu(x, self.slope) * jnp.exp(
            self.slope if isinstance(self.slope, float) else 0
        )
        x = nn.MultiHeadAttention(1, dropout_rate=self.attention, deterministic=not training)(x)
        x = nn.Dropout(self.rate, deterministic=not training)(x)
        return fovjax.Moments(nn.Dense(6)(jnp.tanh(x) if self.extra > 0 else x))


@pytest.mark.parametrize(
    ("values", "count"),
    [
        ({"weight_decay": (0, 0.1), "clip": (1, 2), "rate": (0, 0.1, 0.5)}, 1),
        ({"attention": (0, 0.1), "scale": (0, 2)}, 1),
        ({"extra": (0.5, 1), "slope": (0, 0.2)}, 1),
        ({"extra": (0, 1)}, 2),  # The model itself branches on it.
        ({"rate": (0, 1)}, 2),
        ({"ratio": (1, 2), "rate": (0.1, 0.2)}, 2),
        ({"steps": (5, 9), "optimizer": ("adam", "muon"), "clip": (1, 2)}, 4),
    ],
    ids=str,
)
def test_values_that_leave_the_program_alone_share_it(values, count):
    members = grid.for_model(Sweep(seeds=(0, 1), grid=values), Knobs).members
    groups = grid.programs(Knobs(), members)
    assert len(groups) == count
    assert sorted(map(members.index, sum(groups, []))) == list(range(len(members)))  # noqa: RUF017


def test_models_are_scored_together_only_if_they_forecast_alike():
    variants = [Knobs(), Knobs(scale=2.0), Knobs(rate=0.3, attention=0.0), Knobs(scale=2.0)]
    assert alike(variants) == {Knobs(): [0, 2], Knobs(scale=2.0): [1, 3]}


def test_models_that_read_other_parameters_are_scored_apart():
    class Heads(fovjax.Model):
        head: str = "a"
        unused: int = 1

        @nn.compact
        def __call__(self, window):
            nn.Dense(self.unused)(window.past_moments)
            heads = {name: nn.Dense(6, name=name)(window.past_moments) for name in "ab"}
            return fovjax.Moments(heads[self.head])

    assert len(alike([Heads(), Heads(head="b"), Heads(unused=2)])) == 3


def test_settings_that_act_only_on_a_large_audience_are_scored_apart():
    class Part(fovjax.Model):
        reads, learned = ("others",), False
        most: int = 5000
        share: float = 0.5

        def __call__(self, window):
            moments = window.others.erased().moments
            count = min(self.most, 1 + int(self.share * len(moments)))
            return fovjax.Moments(moments[:count, 10:].mean(0))

    assert len(alike([Part(), Part(most=6000), Part(share=0.51)])) == 3
    assert len(alike([models.build("knn", {"k": k}) for k in (1, 5, 10)])) == 3


def test_a_swept_setting_computes_as_the_number_does():
    window, model = blank_window(), Knobs(rate=0.0, attention=0.3, slope=0.2)
    params = random_params(model)
    values = {"rate": (0.0, 0.5), "attention": (0.0, 0.3), "slope": (0.2, 0.4)}

    def trained(model):
        return modes.train(model, params, window, jax.random.key(0))[0].moments

    own = {key: getattr(model, key) for key in values}
    varied = jax.jit(lambda own: trained(swept.with_arrays(Knobs(), values, own)))(own)
    assert_allclose(varied, jax.jit(trained, static_argnums=0)(model), atol=1e-5)


def test_a_named_stream_differs_at_each_step_of_a_scan_and_any_flag_gives_the_mode():
    class Cell(nn.Module):
        def __call__(self, carry, x):
            return carry, x + jax.random.normal(self.make_rng("latent"), x.shape)

    class Recurrent(fovjax.Model):
        @nn.compact
        def __call__(self, window, deterministic=True):
            self.variable("state", "pair", lambda: (jnp.zeros(1), jnp.ones(1)))
            _, x = nn.scan(Cell, split_rngs={"params": False, "latent": True})()(
                0, jnp.zeros((10, 6))
            )
            return fovjax.Moments(0 * x if deterministic else x)

    @jax.jit
    def both_modes(key):
        trained, params = modes.initialise(Recurrent(), key, blank_window())
        return trained.moments, forecast(Recurrent(), params, blank_window()).moments

    trained, inferred = jax.device_get(both_modes(jax.random.key(0)))
    assert len(np.unique(trained)) == 60
    assert not inferred.any()


def test_a_masked_batch_norm_counts_each_valid_row_once():
    class Masked(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.BatchNorm(momentum=0.0, axis=1)(x, mask=x > 0)

    @jax.jit
    def trained(batch):
        _, params = modes.initialise(Masked(), key := jax.random.key(0), batch[0])
        each = jax.vmap(lambda x: modes.train(Masked(), params, x, key), axis_name=modes.BATCH)
        return each(batch)

    outputs, statistics = trained(batch := np.float32([[[1], [2]], [[6], [0]], [[0], [0]]]))
    assert_allclose(statistics["batch_stats"]["BatchNorm_0"]["mean"], 3)
    assert_allclose(outputs, (batch - 3) / np.std([1, 2, 6]), atol=1e-4)


def test_a_grid_has_the_types_of_its_settings():
    given = {"width": ("64", "8"), "clip": ("1", 2), "augment": ("mirror", ()), "other": (1,)}
    typed = grid.for_model(Sweep(grid=given), type(tiny("seq2seq")))
    assert typed.grid == {"augment": ((), ("mirror",)), "clip": (1.0, 2.0), "width": (8, 64)}
    assert typed.members[-1].cells()["settings"] == "augment=(mirror);clip=2;width=64"

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fovjax import models, sphere
from fovjax.data.viewing import Track
from fovjax.models.base import forecast
from tests.arrays import assert_allclose, assert_array_equal
from tests.helpers import random_params, truth_of, wandering, window_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fully_optimised")]

VIEWINGS = [wandering(f"p{k}", k, frames=400 if k == 1 else 600) for k in range(5)]


@functools.cache
def mean_of(compass):
    model = models.build("crowd", {"width": 8, "compass": compass})
    params = jax.tree.map(lambda x: x / 3, random_params(model))
    return jax.jit(lambda window: forecast(model, params, window).mean)


@pytest.mark.parametrize("now", [0, 300])
def test_without_a_compass_the_forecast_turns_with_the_scene(now):
    turned = [
        v._replace(track=Track.from_frames(sphere.turn(v.track.directions, 133.0)))
        for v in VIEWINGS
    ]
    for compass in (False, True):
        before, after = (mean_of(compass)(window_of(x, now)) for x in (VIEWINGS, turned))
        assert np.allclose(sphere.turn(before, 133.0), after, atol=1e-4) != compass


def test_the_time_matters_for_the_first_minute_only():
    means = [
        mean_of(True)(window_of(VIEWINGS)._replace(time=jnp.float32(t))) for t in (5, 60, 7200)
    ]
    assert not np.allclose(means[0], means[1])
    assert_array_equal(means[1], means[2])


@pytest.mark.parametrize(("others", "slots"), [(0, 0), (4, 3000)])
def test_empty_slots_change_nothing(others, slots):
    window = window_of(VIEWINGS[: 1 + others])
    padded = jax.tree.map(
        lambda x: jnp.pad(x, [(0, slots)] + [(0, 0)] * (x.ndim - 1))[:slots], window.others
    )
    assert_allclose(mean_of(True)(window._replace(others=padded)), mean_of(True)(window), atol=1e-5)


def test_the_gradient_is_finite_with_nothing_to_go_on():
    model, truth = models.build("crowd", {"width": 8}), truth_of(VIEWINGS)
    empty = jax.tree.map(jnp.zeros_like, window_of(VIEWINGS))
    gradient = jax.jit(jax.grad(lambda params: forecast(model, params, empty).loss(truth).sum()))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(gradient(random_params(model))))


def test_caution_widens_the_forecast_only_without_an_audience():
    model = models.build("crowd", {"width": 8})
    params = random_params(model)
    run = jax.jit(
        lambda window: [forecast(x, params, window) for x in (model, model.clone(caution=1.5))]
    )
    window = window_of(VIEWINGS)
    nobody = window._replace(others=window.others._replace(present=window.others.present & False))
    for given, factor in ((window, 1), (nobody, 1.5)):
        plain, cautious = run(given)
        assert_allclose(cautious.lon.std, factor * plain.lon.std, rtol=1e-6)
        assert_array_equal(cautious.paths, plain.paths)

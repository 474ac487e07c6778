import itertools

import jax
import numpy as np
import pytest

from fovjax import models, sphere
from fovjax._runtime import devices
from fovjax.data.viewing import Track
from fovjax.models import swept
from fovjax.models.base import forecast
from tests.arrays import assert_allclose, assert_array_equal
from tests.helpers import looking, random_params, wandering
from tests.models import quick
from tests.models.quick import window_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fully_optimised")]

VIEWINGS = [wandering(f"p{k}", k, frames=400 if k == 1 else 600) for k in range(5)]
MODEL = models.build("crowd", {"width": 8})


def predictor(model, jit):
    """The function from a window and a value of `caution` to a forecast and its mean."""
    params = jax.tree.map(lambda x: np.asarray(x) / 3, random_params(model))

    @jit
    def predict(params, window, caution):
        varied = swept.with_arrays(model, {"caution": (1.0, 1.5)}, {"caution": caution})
        result = forecast(varied, params, window)
        return result, result.mean

    return lambda window, caution=1.0: jax.device_get(predict(params, window, caution))


@pytest.fixture(scope="module")
def predict(fully_optimised):
    return predictor(MODEL, jax.jit)


def test_only_without_a_compass_does_the_forecast_turn_with_the_scene(predict):
    turned = [
        v._replace(track=Track.from_frames(sphere.turn(v.track.directions, 133.0)))
        for v in VIEWINGS
    ]
    without = predictor(MODEL.clone(compass=False), quick.jit)
    for function, now in itertools.product((predict, without), (0, 300)):
        before, after = (function(window_of(x, now))[1] for x in (VIEWINGS, turned))
        assert np.allclose(sphere.turn(before, 133.0), after, atol=1e-4) == (function is without)


def test_the_time_matters_for_the_first_minute_only(predict):
    means = [predict(window_of(VIEWINGS)._replace(time=np.float32(t)))[1] for t in (5, 60, 7200)]
    assert not np.allclose(means[0], means[1])
    assert_array_equal(means[1], means[2])


def without_others(window):
    return window._replace(others=jax.tree.map(np.zeros_like, window.others))


@pytest.mark.parametrize("slots", [0, 3000])
def test_empty_slots_change_nothing(slots, predict):
    window = window_of(VIEWINGS) if slots else without_others(window_of(VIEWINGS))
    padded = jax.tree.map(
        lambda x: np.pad(x, [(0, slots)] + [(0, 0)] * (x.ndim - 1))[:slots], window.others
    )
    found = predictor(MODEL, quick.jit)(window._replace(others=padded))
    assert_allclose(found[1], predict(window)[1], atol=1e-5)


def test_the_gradient_is_finite_with_nothing_to_go_on():
    gradient = jax.grad(lambda params, x, truth: forecast(MODEL, params, x).loss(truth).sum())
    empty = jax.tree.map(np.zeros_like, window_of(VIEWINGS))
    found = quick.jit(gradient)(random_params(MODEL), empty, looking(30))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(found))


def test_caution_widens_the_forecast_only_without_an_audience(predict):
    window = window_of(VIEWINGS)
    for given, factor in ((window, 1), (without_others(window), 1.5)):
        (plain, _), (cautious, _) = predict(given), predict(given, 1.5)
        assert_allclose(cautious.lon.std, factor * plain.lon.std, rtol=1e-6)
        assert_array_equal(cautious.paths, plain.paths)


def test_an_accelerator_forecasts_as_a_cpu_does(predict, monkeypatch):
    expected = predict(window := window_of(VIEWINGS))
    monkeypatch.setattr(devices, "platform", lambda: "gpu")
    found = predictor(MODEL, quick.jit)(window)
    jax.tree.map(lambda a, b: assert_allclose(a, b, 1e-3, 1e-3), found, expected)

"""A spread that follows how much the viewer and the audience move."""

import jax
import numpy as np
import pytest
import scipy.optimize

from fovjax import exports, models, sphere
from fovjax.forecasts import spread
from fovjax.forecasts.response import Response
from fovjax.forecasts.situation import FEATURES, Situation
from fovjax.geometry.frames import Frames
from tests.arrays import assert_allclose, assert_array_equal
from tests.helpers import direction, pointing, still, wandering, window_of

CALM = [still(f"p{k}", 0) for k in range(5)]
RESTLESS = [wandering(f"p{k}", k) for k in range(5)]
# The first 300 windows are calm and have small errors, and the other 300 are restless.
STDS = np.repeat([[7, 70], [3, 18]], 300, axis=1)
TRUE = np.float32(direction(*STDS * np.random.default_rng(0).normal(size=STDS.shape)))


@jax.jit
def features_of(window):
    return Situation.of(window).features(pointing(0))


@pytest.fixture(scope="module")
def fitted():
    truths = Frames(np.tile(TRUE[:, None, None], (10, 30, 1)), np.ones((600, 10, 30), bool))
    kinds = (jax.jit(Situation.of)(window_of(x)) for x in (CALM, RESTLESS))
    situations = jax.tree.map(lambda *x: np.repeat(x, 300, axis=0), *kinds)
    errors = jax.jit(jax.vmap(spread.Errors.of, (None, 0, 0)))(pointing(0), truths, situations)
    return spread.Spread.fit(jax.device_get(errors))


@jax.jit
def around(forecast, shapes, window):
    """A forecast's parts in a window, and 500 draws from them."""
    mixture = spread.distribution(forecast, shapes.weights(forecast, Situation.of(window)))
    return mixture.parts, mixture.sample(jax.random.key(0), 500)


def median_angle(fitted, window):
    drawn = around(pointing(0), fitted.part_weights(), window)[1]
    return np.median(sphere.great_circle(np.array(drawn), direction([[0.0]])))


def test_each_window_gets_the_errors_of_its_kind(fitted):
    true = np.median(sphere.great_circle(TRUE, direction([0.0])).reshape(2, 300), axis=1)
    assert_allclose([median_angle(fitted, window_of(x)) for x in (CALM, RESTLESS)], true, 0.2)


def test_without_a_response_every_window_gets_the_same(fitted):
    flat = fitted._replace(response=None)
    assert median_angle(flat, window_of(CALM)) == median_angle(flat, window_of(RESTLESS))


def test_what_is_unknown_counts_as_usual(fitted):
    nothing = window_of(CALM[:2], now=0)  # There is no history, and a single other viewer.
    assert np.isnan(features_of(nothing)).sum() == 10 * (FEATURES - 1)  # Only the time is known.
    assert 5 < median_angle(fitted, nothing._replace(time=window_of(CALM).time)) < 50


def test_only_with_a_response_do_wide_shapes_lie_nearer_to_the_equator(fitted):
    def latitude(fitted):
        weights, _, lat = around(pointing(0, 60), fitted.part_weights(), window_of(RESTLESS))[0]
        return np.sum(weights * lat.mean) / 10

    assert latitude(fitted) < 50
    assert_allclose(latitude(fitted._replace(response=None)), 60, atol=1e-3)


def test_the_response_is_stored_with_an_export(fitted, tmp_path):
    model = models.build("persistence")
    exports.save(exports.Export(exports.Description.of(model), model, {}, *fitted), tmp_path / "x")
    jax.tree.map(assert_array_equal, exports.load(tmp_path / "x").response, fitted.response)


@pytest.mark.filterwarnings("error")
def test_the_fit_of_a_response_comes_back_from_slopes_that_would_overflow(monkeypatch):
    rng, minimize = np.random.default_rng(0), scipy.optimize.minimize

    def from_afar(cost, start, **options):
        return minimize(cost, start + rng.normal(0, 50, start.shape), **options)

    monkeypatch.setattr(scipy.optimize, "minimize", from_afar)
    features, densities = rng.normal(size=(50, 10, FEATURES)), np.ones((50, 10, 2, 3), np.float32)
    fitted = Response.fit(np.full((10, 3), 1 / 3, np.float32), np.float32(features), densities)
    assert_allclose(fitted.slopes, 0, atol=1e-2)  # No shape is likelier than another.

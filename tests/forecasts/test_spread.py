"""A spread that follows how much the viewer and the audience move."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fovjax import exports, models, sphere
from fovjax.forecasts import spread
from fovjax.forecasts.situation import SIGNS, Situation
from tests.helpers import direction, pointing, still, wandering, window_of

pytestmark = pytest.mark.usefixtures("compiled_briefly")

CALM = [still(f"p{k}", 0) for k in range(5)]
RESTLESS = [wandering(f"p{k}", k) for k in range(5)]


@jax.jit
def signs_of(window):
    return Situation.of(window).signs(pointing(0))


@pytest.fixture(scope="module")
def fitted():
    """The errors are 5° in half of the windows, which are calm, and 50° in the rest."""
    rng = np.random.default_rng(0)
    signs = np.repeat([signs_of(window_of(x)) for x in (CALM, RESTLESS)], 300, axis=0)
    sizes = np.repeat([5, 50], 300)[:, None, None]
    return spread.Spread.fit(sizes * np.exp(rng.normal(0, 0.3, (600, 10, 30))), signs)


def median_angle(fitted, window):
    weights = fitted.shapes().weights(pointing(0), Situation.of(window))
    drawn = spread.distribution(pointing(0), weights).sample(jax.random.key(0), 500)
    return np.median(sphere.great_circle(np.array(drawn), direction([[0.0]])))


def test_each_window_gets_the_errors_of_its_kind(fitted):
    assert_allclose([median_angle(fitted, window_of(x)) for x in (CALM, RESTLESS)], [5, 50], 0.25)


def test_without_a_response_every_window_gets_the_same(fitted):
    flat = fitted._replace(response=None)
    assert median_angle(flat, window_of(CALM)) == median_angle(flat, window_of(RESTLESS))


def test_what_is_unknown_counts_as_usual(fitted):
    nothing = window_of(CALM[:2], now=0)  # There is no history, and a single other viewer.
    assert np.isnan(signs_of(nothing)).sum() == 10 * SIGNS
    assert 5 < median_angle(fitted, nothing) < 50


def test_the_response_is_stored_with_an_export(fitted, tmp_path):
    model = models.build("persistence")
    exports.save(exports.Export(exports.Description.of(model), model, {}, *fitted), tmp_path / "x")
    jax.tree.map(
        np.testing.assert_array_equal, exports.load(tmp_path / "x").response, fitted.response
    )

"""A prediction's mixture and its samples describe the distribution that its tiles come from."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fovjax import Heatmaps, InputError, Moments, Prediction, sphere
from fovjax.forecasts import spread
from fovjax.forecasts.spans import Second
from fovjax.serving.outputs import Answer
from tests.arrays import assert_allclose, assert_array_equal
from tests.forecasts.views import tiles_seen
from tests.serving.common import AUDIENCE, ME, SPREAD, load

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def crowd():
    return load("crowd").predict(ME, AUDIENCE, 12.0)


def mean_of(mixture):
    """The expected direction, worked out from the documented fields alone."""
    across, up = np.moveaxis(np.exp(-0.5 / mixture.concentrations), -1, 0)
    shrunk = mixture.directions * np.stack([across * up, across * up, up], axis=-1)
    return np.einsum("rp,rpx->rx", mixture.weights, shrunk)


@jax.jit
def seconds_of(forecast):
    mixture = spread.distribution(forecast, jnp.asarray(spread.weights(SPREAD)))
    return Second.of(forecast, mixture, jnp.ones((51, 3)), jnp.zeros(()), jnp.bool(True), 10).pack()


def assert_consistent(forecast):
    mixture, draws = forecast.mixture, forecast.sample(30_000, seed=1)
    assert draws.shape == (len(forecast.times), 30_000, 2)
    assert_allclose(mixture.weights.sum(axis=1), 1)
    heads = sphere.from_lonlat(draws[..., 0], draws[..., 1])
    assert_allclose(heads.mean(axis=1), mean_of(mixture), atol=0.015)
    assert_allclose(tiles_seen(heads[-1], 3, 4), forecast.tiles(3, 4)[-1], atol=0.015)


def test_a_mixture_model_and_its_segments(crowd):
    for forecast in (crowd, crowd.during(12.5, 15.0)):
        assert_consistent(forecast)
        assert_allclose(mean_of(forecast.mixture), forecast.mean, atol=1e-5)


@pytest.mark.parametrize("kind", [Moments, Heatmaps])
def test_a_point_or_a_heatmap_is_sampled_around_its_centre(kind):
    values = np.tile([-0.2, 0.01, 0.9, 0, 0, 0], (10, 1))  # Near the seam and the pole.
    values = values if kind is Moments else np.tile(20 * np.eye(18, 36) - 10, (10, 1, 1))
    whole = kind(np.float32(values))
    forecast = Prediction(Answer(np.array(seconds_of(whole)), whole, False), 0.0)
    assert_consistent(forecast)
    angles = sphere.great_circle(forecast.mixture.directions, forecast.mean[:, None])
    assert angles[forecast.mixture.weights > 1e-9].max() < 0.01


def test_a_shorter_horizon_has_fewer_rows(crowd):
    short = Prediction(Answer(crowd._answer.seconds[:3], None, True), 12.0)
    assert_array_equal(short.sample(5), crowd.sample(5)[:3])
    assert_array_equal(short.mixture.lon, crowd.mixture.lon[:3])


def test_a_centre_past_a_pole_is_folded(crowd):
    seconds = crowd._answer.seconds.copy()
    np.split(Second.unpacked(seconds).parts, 5, axis=1)[3][:] = 100
    mixture = Prediction(Answer(seconds, None, True), 12.0).mixture
    assert_allclose(mixture.lat, 80)
    assert_allclose(abs(sphere.wrap(mixture.lon - crowd.mixture.lon)), 180)


def test_the_seed_decides_the_draws_and_no_count_compiles(crowd, caplog):
    draws = crowd.sample(3000, seed=7)
    with jax.log_compiles():
        assert_array_equal(crowd.sample(np.int64(5), seed=np.uint32(7)), draws[:, :5])
        assert not np.isin(crowd.sample(5, seed=8), draws).any()
    assert "Compiling" not in caplog.text
    assert len(np.unique(draws[0], axis=0)) == 3000
    for count, seed, message in [(0, 0, "count"), (1, -1, "seed"), (1, 2**32, "seed")]:
        with pytest.raises(InputError, match=message):
            crowd.sample(count, seed)

import jax
import numpy as np
import pytest

from fovjax import models
from fovjax.models.base import forecast
from tests.arrays import assert_allclose
from tests.helpers import direction, still, viewing, wandering
from tests.models.quick import window_of

pytestmark = pytest.mark.usefixtures("fully_optimised")

PAST, AHEAD = np.linspace(-10, 0, 300), np.linspace(0, 10, 300)


def predict(name, viewings, **settings):
    model = models.build(name, settings)
    return np.asarray(jax.jit(lambda x: forecast(model, {}, x).mean)(window_of(viewings)))


def per_second(line):
    return line.clip(-1, 1).reshape(10, 30, -1).mean(axis=1).squeeze()


def test_persistence_repeats_the_last_frame():
    me = wandering("me", 0)
    assert_allclose(predict("persistence", [me]), np.tile(me.track.directions[299], (10, 1)))


def test_linear_is_a_clipped_least_squares_line():
    me = wandering("me", 3)
    slope, intercept = np.polyfit(PAST, me.track.directions[:300], 1)
    expected = per_second(AHEAD[:, None] * slope + intercept)
    assert_allclose(predict("linear", [me]), expected, atol=1e-5)


def test_truncated_linear_fits_each_axiss_own_last_run():
    x = 0.05 * np.abs(PAST - PAST[200])  # Falls, then rises from frame 200.
    y = np.r_[np.linspace(-1, 0, 281), -0.01 * np.repeat(np.arange(1, 11), 2)[:19]]  # With rests.
    z = np.full(300, 0.3)
    predicted = predict("truncated_linear", [viewing("me", np.stack([x, y, z], axis=-1))])
    assert_allclose(predicted[:, 0], per_second(0.05 * (AHEAD - PAST[200])), atol=1e-5)
    falling = np.polyval(np.polyfit(PAST[280:], y[280:], 1), AHEAD)
    assert_allclose(predicted[:, 1], per_second(falling), atol=1e-4)
    assert_allclose(predicted[:, 2], 0.3, atol=1e-5)


def test_average_works_across_the_seam():
    predicted = predict("average", [still("me", 0), still("a", 170), still("b", -170)])
    assert_allclose(predicted, np.tile([np.cos(np.deg2rad(170)), 0, 0], (10, 1)), atol=1e-6)


def test_knn_advances_from_its_own_prediction():
    # Second 1 follows `a` and `b` to 90°. There `c` and `d` are the nearest, and go on to 150°.
    paths = {"a": (5, 50, 0), "b": (-5, 130, 0), "c": (170, 85, 150), "d": (-170, 95, 150)}
    others = [viewing(k, direction(np.repeat(lon, (300, 30, 270)))) for k, lon in paths.items()]
    predicted = predict("knn", [still("me", 0), *others], k=2)
    assert_allclose(predicted[0], direction([50, 130]).mean(axis=0), atol=1e-6)
    assert_allclose(predicted[1], direction(150), atol=1e-6)


@pytest.mark.parametrize("name", ["knn", "average"])
def test_when_everyone_has_left_the_prediction_stays(name):
    predicted = predict(name, [still("me", 0), still("a", 90, frames=390)])
    assert_allclose(predicted, np.tile(direction(90), (10, 1)), atol=1e-6)

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fovjax import sphere
from fovjax.evaluation import metrics
from fovjax.forecasts.maps import Heatmaps
from fovjax.geometry import heatmaps
from tests.arrays import assert_allclose
from tests.helpers import direction, looking, pointing, still, truth_of, wandering, window_of

pytestmark = pytest.mark.usefixtures("fully_optimised")


def test_a_box_is_12_by_9_from_the_top_left_and_wraps_in_longitude_only():
    expected = np.zeros((18, 36))
    expected[2:11, 21:33] = 1
    assert_allclose(heatmaps.share_in_view(looking(91, 26))[0], expected, atol=1e-6)
    expected = np.zeros((18, 36))
    expected[12:, :5] = expected[12:, 29:] = 1
    assert_allclose(heatmaps.share_in_view(looking(171, -79))[0], expected, atol=1e-6)
    assert_allclose(heatmaps.share_in_view(looking(0, 0))[0].sum(), 108, 1e-6)


def test_the_blur_widens_toward_the_poles_and_stays_in_its_row():
    blurred = np.asarray(heatmaps.blur(jnp.zeros((18, 36)).at[:, 0].set(1)))
    assert_allclose(blurred.sum(axis=1), 1, 1e-5)
    sigma = np.sqrt(blurred @ sphere.wrap(np.arange(36) * 10.0) ** 2)
    assert_allclose(sigma[2:16], 10 / np.cos(np.deg2rad(heatmaps.LAT[2:16])), 1e-3)


@pytest.mark.parametrize("lon", [0, 70, -180])
def test_the_centre_of_a_heatmap_is_where_the_head_points(lon):
    centre = heatmaps.center(heatmaps.draw(looking(lon + 1, 4)))
    assert sphere.great_circle(np.float64(centre), direction([lon], 4)).max() < 1.5


def test_the_centre_weights_rows_by_their_area():
    heatmap = jnp.zeros((18, 36)).at[np.array([0, 8]), 18].set(1)
    expected = np.cos(np.deg2rad([85, 5])) @ direction(5, [85, 5])
    assert_allclose(heatmaps.center(heatmap), sphere.unit(expected), atol=1e-6)


def test_the_others_average_counts_each_person_who_has_that_second():
    others = [still("a", 91), still("b", -89, frames=350)]
    average = window_of([still("me", 1), *others]).others_heatmap
    a, b = (heatmaps.draw(looking(lon))[0] for lon in (91, -89))
    assert_allclose(average[:12], np.broadcast_to((a + b) / 2, (12, 18, 36)), atol=1e-5)
    assert_allclose(average[12:], np.broadcast_to(a, (8, 18, 36)), atol=1e-5)
    assert not window_of([still("me", 1)]).others_heatmap.any()


def test_tile_overlap_of_points_and_of_ties():
    overlap, truth = jax.jit(metrics.tile_overlap), looking(1, 4)
    assert_allclose(overlap(pointing(0, 5), truth), 1)
    assert_allclose(overlap(pointing(60, 5), truth), 0.5)
    assert_allclose(overlap(Heatmaps(jnp.zeros((10, 18, 36))), truth), 108 / 648, 1e-6)


def test_tile_overlap_equals_a_plain_sort():
    truth = truth_of([wandering("a", 0)])
    logits = np.float32(np.random.default_rng(0).normal(size=(10, 648)))
    seen = np.asarray(heatmaps.share_in_view(truth)).reshape(10, -1) > 0
    expected = [s[np.argsort(-x)[: s.sum()]].mean() for s, x in zip(seen, logits, strict=True)]
    forecast = Heatmaps(jnp.asarray(logits.reshape(10, 18, 36)))
    assert_allclose(metrics.tile_overlap(forecast, truth), expected, 1e-6)


def test_the_loss_is_least_at_the_true_heatmap():
    truth = truth_of([wandering("a", 0)])
    true = Heatmaps.from_values(heatmaps.draw(truth))
    gradient = jax.grad(lambda forecast: forecast.loss(truth).sum())(true)
    assert_allclose(gradient.logits, 0, atol=1e-8)
    assert (true.loss(truth) < Heatmaps(true.logits + 1).loss(truth)).all()

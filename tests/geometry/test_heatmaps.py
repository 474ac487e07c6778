import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fovjax import sphere
from fovjax.evaluation import metrics
from fovjax.forecasts.maps import Heatmaps
from fovjax.forecasts.points import Moments
from fovjax.geometry import heatmaps
from fovjax.geometry.frames import Frames
from tests.arrays import assert_allclose
from tests.data.padded import window_of
from tests.helpers import direction, looking, still, wandering

pytestmark = pytest.mark.usefixtures("fully_optimised")

share_in_view, draw, center = map(jax.jit, (heatmaps.share_in_view, heatmaps.draw, heatmaps.center))
tile_overlap = jax.jit(metrics.tile_overlap)


def wandering_truth():
    directions = wandering("a", 0, 300).track.directions.reshape(10, 30, 3)
    return Frames(*jax.device_put((directions, np.ones((10, 30), bool))))


def test_a_box_is_12_by_9_from_the_top_left_and_wraps_in_longitude_only():
    expected = np.zeros((18, 36))
    expected[2:11, 21:33] = 1
    assert_allclose(share_in_view(looking(91, 26))[0], expected, atol=1e-6)
    expected = np.zeros((18, 36))
    expected[12:, :5] = expected[12:, 29:] = 1
    assert_allclose(share_in_view(looking(171, -79))[0], expected, atol=1e-6)
    assert_allclose(share_in_view(looking(0, 0))[0].sum(), 108, 1e-6)


def test_the_blur_widens_toward_the_poles_and_stays_in_its_row():
    blurred = np.asarray(heatmaps.blur(jax.device_put(np.tile(np.eye(1, 36), (18, 1)))))
    assert_allclose(blurred.sum(axis=1), 1, 1e-5)
    sigma = np.sqrt(blurred @ sphere.wrap(np.arange(36) * 10.0) ** 2)
    assert_allclose(sigma[2:16], 10 / np.cos(np.deg2rad(heatmaps.LAT[2:16])), 1e-3)


@pytest.mark.parametrize("lon", [0, 70, -180])
def test_the_centre_of_a_heatmap_is_where_the_head_points(lon):
    centre = center(draw(looking(lon + 1, 4)))
    assert sphere.great_circle(np.float64(centre), direction([lon], 4)).max() < 1.5


def test_the_centre_weights_rows_by_their_area():
    heatmap = np.zeros((10, 18, 36), np.float32)
    heatmap[:, [0, 8], 18] = 1
    expected = np.cos(np.deg2rad([85, 5])) @ direction(5, [85, 5])
    assert_allclose(np.asarray(center(heatmap))[0], sphere.unit(expected), atol=1e-6)


def test_the_others_average_counts_each_person_who_has_that_second():
    others = [still("a", 91), still("b", -89, frames=350)]
    average = window_of([still("me", 1), *others]).others_heatmap
    a, b = (draw(looking(lon))[0] for lon in (91, -89))
    assert_allclose(average[:12], np.broadcast_to((a + b) / 2, (12, 18, 36)), atol=1e-5)
    assert_allclose(average[12:], np.broadcast_to(a, (8, 18, 36)), atol=1e-5)
    assert not window_of([still("me", 1)]).others_heatmap.any()


def test_tile_overlap_of_points_and_of_ties():
    truth = looking(1, 4)
    for lon, expected in ((0, 1), (60, 0.5)):
        moments = np.tile(np.float32([*direction(lon, 5), 0, 0, 0]), (10, 1))
        assert_allclose(tile_overlap(Moments(jax.device_put(moments)), truth), expected)
    assert_allclose(tile_overlap(Heatmaps(jnp.zeros((10, 18, 36))), truth), 108 / 648, 1e-6)


def test_tile_overlap_equals_a_plain_sort():
    truth = wandering_truth()
    logits = np.float32(np.random.default_rng(0).normal(size=(10, 648)))
    seen = np.asarray(share_in_view(truth)).reshape(10, -1) > 0
    expected = [s[np.argsort(-x)[: s.sum()]].mean() for s, x in zip(seen, logits, strict=True)]
    forecast = Heatmaps(jnp.asarray(logits.reshape(10, 18, 36)))
    assert_allclose(tile_overlap(forecast, truth), expected, 1e-6)


def test_the_loss_is_least_at_the_true_heatmap():
    def losses(truth):
        true = Heatmaps.from_values(draw(truth))
        gradient = jax.grad(lambda forecast: forecast.loss(truth).sum())(true)
        return gradient.logits, true.loss(truth), Heatmaps(true.logits + 1).loss(truth)

    gradient, least, higher = jax.device_get(jax.jit(losses)(wandering_truth()))
    assert_allclose(gradient, 0, atol=1e-8)
    assert (least < higher).all()

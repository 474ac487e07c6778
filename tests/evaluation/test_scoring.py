import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from fovjax import models
from fovjax.data.protocol import TEST, TRAIN, window_set
from fovjax.evaluation import fetching, scoring
from fovjax.evaluation.scoring import Column
from tests.helpers import direction, viewing

PERSISTENCE = models.build("persistence")
COLUMNS = scoring.columns_for((1.0, 1.5))


def turning(viewer, video, lon, seconds):
    """Looks at 0 for 10 s, then at `lon`."""
    return viewing(viewer, direction(np.repeat([0, lon], [300, 30 * seconds])), video)


def test_scores_are_sums_over_each_videos_valid_seconds():
    viewings = [turning("a", "v1", 60, 10), turning("b", "v1", 0, 4), turning("a", "v2", 180, 2)]
    scores = scoring.score(PERSISTENCE, [{}], window_set(viewings, TEST), COLUMNS)
    assert scores.windows == 3
    assert_array_equal(scores.counts, [[2] * 4 + [1] * 6, [1] * 2 + [0] * 8])
    assert_allclose(scores.by_second(Column("mse"))[0], [5 / 3] * 2 + [0.5] * 2 + [1] * 6, 1e-5)
    assert_allclose(scores.overall(Column("mse"), 10), 18 / 16, 1e-5)
    assert_allclose(scores.overall(Column("hit_rate", 1.0), 1), 1.5 / 3, 1e-5)
    assert_allclose(scores.overall(Column("hit_rate", 1.5), 1), 1.75 / 3, 1e-5)
    assert [c.alpha for c in scores.columns if c.metric == "coverage"] == [1.0]


def test_no_window_is_lost_or_counted_twice_across_batches():
    windows = window_set([turning("a", "v", 0, 150)], TRAIN)
    scores = scoring.score(PERSISTENCE, [{}], windows, COLUMNS)
    assert_array_equal(scores.counts[0], 150 - np.arange(10))


def test_the_spread_is_the_quantiles_of_the_angle():
    viewings = [turning("a", "v", 20, 5), turning("b", "v", 100, 5)]
    spread = scoring.fit_spread(PERSISTENCE, {}, window_set(viewings, TEST))
    assert_allclose(spread[:5, [10, 50]], [[20, 100]] * 5, atol=1e-3)
    assert_allclose(spread[5:].mean(axis=1), 90, atol=1e-3)  # Never seen: anywhere on the sphere.


def test_a_smaller_audience_is_a_random_part_of_the_whole():
    viewings = [turning(f"p{k}", "v", 0 if k else 180, 150) for k in range(5)]
    windows, average = window_set(viewings, TRAIN), models.build("average")

    def x_of_the_others(size):
        batches = scoring.forecasts(average, {}, windows, size)
        return np.concatenate([batch.moments[:, 0, 0] for batch in batches])[: windows.size]

    assert set(np.round(x_of_the_others(None), 3)) == {0.5, 1}
    assert set(np.round(x_of_the_others(2), 3)) == {0, 1}
    assert_allclose(np.mean(x_of_the_others(1) < 0), 1 / 5, atol=0.04)
    assert (x_of_the_others(2)[x_of_the_others(1) < 0] < 0.01).all()
    assert_array_equal(x_of_the_others(9), x_of_the_others(None))


def test_fetching_scores_the_tiles_that_a_user_would_be_given():
    windows = window_set([turning("a", "v1", 0, 10), turning("a", "v2", 180, 10)], TEST)
    scores = fetching.Fetching(windows).score(PERSISTENCE, {}, np.ones((10, 64), np.float32))
    index = fetching.PERCENTS.index(90)
    held, fetched = (
        scores.by_video(c[index], 10)[0] / 10 for c in (fetching.HELD, fetching.FETCHED)
    )
    assert_allclose(held, [0.905, 0], atol=0.015)
    view = np.arcsin(np.sin(np.pi / 3) * np.sin(np.pi / 4)) / np.pi  # Of the sphere.
    assert_allclose(fetched, 0.93 * view, atol=0.01)

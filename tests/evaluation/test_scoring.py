import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from fovjax import models
from fovjax.data.protocol import TEST, TRAIN, window_set
from fovjax.evaluation import scoring
from fovjax.evaluation.scoring import Column
from tests.helpers import direction, viewing

PERSISTENCE = models.build("persistence")


def turning(viewer, video, lon, seconds):
    """Looks at 0 for 10 s, then at `lon`."""
    return viewing(viewer, direction(np.repeat([0, lon], [300, 30 * seconds])), video)


def test_scores_are_sums_over_each_videos_valid_seconds():
    viewings = [turning("a", "v1", 60, 10), turning("b", "v1", 0, 4), turning("a", "v2", 180, 2)]
    scores = scoring.score(PERSISTENCE, [{}], window_set(viewings, TEST), (1.0, 1.5))
    assert scores.windows == 3
    assert_array_equal(scores.counts, [[2] * 4 + [1] * 6, [1] * 2 + [0] * 8])
    assert_allclose(scores.by_second(Column("mse"))[0], [5 / 3] * 2 + [0.5] * 2 + [1] * 6, 1e-5)
    assert_allclose(scores.overall(Column("mse"), 10), 18 / 16, 1e-5)
    assert_allclose(scores.overall(Column("hit_rate", 1.0), 1), 1.5 / 3, 1e-5)
    assert_allclose(scores.overall(Column("hit_rate", 1.5), 1), 1.75 / 3, 1e-5)
    assert [c.alpha for c in scores.columns if c.metric == "coverage"] == [1.0]


def test_no_window_is_lost_or_counted_twice_across_batches():
    windows = window_set([turning("a", "v", 0, 150)], TRAIN)
    scores = scoring.score(PERSISTENCE, [{}], windows, (1.0, 1.5))
    assert_array_equal(scores.counts[0], 150 - np.arange(10))


def test_the_spread_is_the_quantiles_of_the_angle():
    viewings = [turning("a", "v", 20, 5), turning("b", "v", 100, 5)]
    spread = scoring.fit_spread(PERSISTENCE, {}, window_set(viewings, TEST))
    assert_allclose(spread[:5, [10, 50]], [[20, 100]] * 5, atol=1e-3)
    assert_allclose(spread[5:].mean(axis=1), 90, atol=1e-3)  # Never seen: anywhere on the sphere.

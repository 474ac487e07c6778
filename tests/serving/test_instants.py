"""Forecasts for single instants, and for spans that are shorter than a second."""

import numpy as np
import pytest

from fovjax import Audience, InputError, Trace, sphere
from tests.arrays import assert_allclose, assert_array_equal
from tests.serving.common import apart, load, turning


@pytest.mark.parametrize("rate", [5, 30, 90])
@pytest.mark.parametrize("now", [4.0, 6.2, 41.713, 7200.051])
def test_the_baselines_start_from_the_newest_sample(now, rate):
    me, leads = turning(now, rate), np.array([0, 0.05, 0.2, 0.9, 3, 10])
    held, kept_turning = (load(x).predict(me).at(now + leads) for x in ("persistence", "velocity"))
    assert apart(held, np.array([170, 0])).max() < 0.01
    assert apart(kept_turning, np.c_[170 + 40 * leads, 0 * leads]).max() < 0.1


def test_a_model_of_whole_seconds_goes_from_the_viewer_through_each_centre():
    others = [Trace(np.arange(30), 3.0 * np.arange(30), np.full(30, 10), k) for k in range(3)]
    forecast = load("average").predict(Trace([11, 12], [-50, -50], [0, 0]), Audience(others))
    middles = forecast.times[1:-1] + 29 / 60  # The mean time of a second's frames.
    assert apart(forecast.at(middles), forecast.centers(1.0)[1:-1]).max() < 0.05
    gone = apart(forecast.at(12 + np.arange(5) / 10), np.array([-50, 0]))
    assert gone[0] < 6
    assert (np.diff(gone) > 10).all()


def test_without_a_history_the_first_centre_is_held():
    others = [Trace([0, 1, 2], [60] * 3, [10] * 3, k) for k in range(3)]
    forecast = load("average").predict(None, Audience(others), 0.0)
    assert_allclose(forecast.at([0, 0.2]), [[60, 10]] * 2, atol=1e-3)


@pytest.mark.parametrize("rate", [5, 30, 90])
def test_crowd_carries_on_a_turn_and_slows_it_down(rate):
    lon = load("crowd").predict(turning(20.0, rate)).at([20, 20.2, 21])[:, 0]
    now, soon, later = sphere.wrap(lon - 170)
    assert abs(now) < 0.01
    assert 6 < soon < 9
    assert 12 < later < 45


def test_the_answer_has_the_shape_of_the_times():
    forecast = load("velocity").predict(turning(41.7))
    assert forecast.at(42).shape == (2,)
    assert forecast.at([]).shape == (0, 2)
    grid = np.float32([[41.7, 42], [43, 51.7]])
    assert_array_equal(forecast.at(grid)[1, 0], forecast.at(43))
    assert_array_equal(forecast.during(42, 44).at([43]), forecast.at([43]))


@pytest.mark.parametrize("times", [[0.2], [21, 30.1], [np.nan], ["21"], [None]])
def test_a_time_that_is_not_covered_is_refused(times):
    with pytest.raises(InputError, match=r"covers 20 to 30 s|must be numbers"):
        load("velocity").predict(turning(20.0)).at(times)


@pytest.mark.parametrize("name", ["crowd", "velocity", "truncated_linear"])
def test_a_short_span_is_centred_where_the_head_will_be_then(name):
    forecast = load(name).predict(turning(20.0, rate=30))
    early, late = (forecast.during(start, start + 0.2) for start in (20, 20.8))
    assert apart(early.centers(1.0)[0], forecast.at(20.1)) < 1
    assert apart(late.centers(1.0)[0], forecast.at(20.9)) < 4
    assert apart(early.centers(1.0), late.centers(1.0)) > 10
    assert apart(np.column_stack(sphere.to_lonlat(early.mean)), forecast.at(20.1)) < 1
    fetched = [x.select_tiles(18, 36, 0.99)[0].sum() for x in (early, forecast, late)]
    assert fetched == sorted(set(fetched))


@pytest.mark.parametrize("name", ["crowd", "velocity"])
def test_a_span_that_nearly_fills_a_second_is_nearly_that_second(name):
    forecast = load(name).predict(turning(20.0))
    for second in (0, 4):
        nearly = forecast.during(20.002 + second, 21 + second)
        assert_allclose(nearly.tiles(6, 12)[0], forecast.tiles(6, 12)[second], atol=3e-3)
        assert_allclose(nearly.mean[0], forecast.mean[second], atol=3e-3)
        assert_allclose(nearly.std[0], forecast.std[second], atol=3e-3)


@pytest.mark.parametrize("name", ["persistence", "knn", "last_heatmap"])
def test_a_baseline_fetches_more_for_a_restless_viewer_and_audience(name):
    def fetched(size):
        rng, time = np.random.default_rng(0), np.arange(150) / 5
        walks = (rng.normal(0, size, (2, 150)).cumsum(axis=1) for _ in range(20))
        traces = [Trace(time, lon, 20 * np.tanh(lat / 99), k) for k, (lon, lat) in enumerate(walks)]
        return load(name).predict(traces[0], Audience(traces), 15.0).select_tiles(18, 36).mean()

    assert fetched(12) > 1.3 * fetched(0.3)

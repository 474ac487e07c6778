"""The error at each instant, and the windows that the later papers take it on."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fovjax
from fovjax import InputError, Trace
from fovjax.data.protocol import WindowRule, window_set
from fovjax.evaluation import at_instants, exchange
from fovjax.evaluation.results import ScoreKey, TestSet
from fovjax.evaluation.scores import Column, Scores
from fovjax.models import build
from fovjax.report import instants
from fovjax.report.figures.instants import error_by_instant
from fovjax.report.styles import styles_of
from tests.arrays import assert_allclose
from tests.evaluation.scoring import SET, parts_of, scores_of_arrays
from tests.helpers import direction, looking, still

LEADS = np.arange(1, 16) / 5
RULE = WindowRule(0.2, history=1, ahead=3, margin=90)


@pytest.mark.slow
def test_the_rows_of_instants_have_the_angle_that_the_head_has_turned():
    time = np.arange(36) / 5
    traces = {"v": {"a": Trace(time, 20 * time, 0 * time)}}
    models = {name: fovjax.load(name) for name in ("persistence", "velocity")}
    scores = fovjax.evaluate(models, traces, history=1.8, ahead=3, stride=0.2, per_window=True)
    assert set(scores.protocol) == {"1.8s_to_3s_stride_0.2"}
    for table in (scores, scores.by_video(by_second=True), scores.by_window()):
        rows = table.query("metric == 'instant_error'").dropna(subset="second")
        held = rows.query("model == 'persistence'")
        assert_allclose(sorted(set(held.second)), LEADS)
        assert_allclose(held.value, 20 * held.second, atol=1e-2)
        assert rows.query("model == 'velocity'").value.max() < 1e-2

    # Late windows lack their last instants, and count at the others only.
    overall, *each = scores.query(
        "metric == 'instant_error' and model == 'persistence'"
    ).itertuples()
    assert [row.windows for row in each] == [24, 24, 24, *range(23, 11, -1)]
    mean = np.average([row.value for row in each], weights=[row.windows for row in each])
    (gap,) = scores.differences("velocity").query("metric == 'instant_error'").difference
    assert_allclose([overall.value, gap], mean, atol=1e-2)
    shown = instants.table(scores.results, TestSet("custom"))
    assert shown.header[2:] == ["At 0.2 s", "Up to 1 s", "Up to 3 s"]
    assert shown.rows[0][:3] == ["persistence", "alone", "4.00"]
    assert set(shown.best) == {(1, 2), (1, 3), (1, 4)}
    (plot,) = error_by_instant(scores.results, styles_of(scores.results))
    assert_allclose(plot.figure.axes[0].lines[0].get_xydata(), np.c_[LEADS, 20 * LEADS], atol=1e-2)


def test_a_model_of_whole_seconds_is_interpolated_from_where_the_viewer_looks():
    viewings = [still("me", 0, frames=150), still("other", 20, frames=150)]
    windows = window_set(viewings, RULE, held_out={("v", "me")})
    parts = parts_of(build("average"), [{}], windows, None)
    errors = parts[ScoreKey(SET, kind="instants")].by_second(at_instants.ERROR)[0, :15]
    assert_allclose(errors, 20 * np.minimum(LEADS * 60 / 31, 1), atol=0.1)
    assert parts[ScoreKey(SET, 0, kind="instants")].overall(at_instants.ERROR, 3) < 1e-3


def test_seconds_past_the_horizon_neither_bend_the_path_nor_choose_the_best():
    truth, present, horizon = looking(0), jnp.float32(direction(0)), jnp.int32(2)
    wild, errors = np.zeros((10, 6), np.float32), jax.jit(at_instants.errors)
    wild[:, :3] = direction(np.where(np.arange(10) < 2, 0, 120))
    assert errors(fovjax.Moments(wild), truth, present, horizon)[0, :10].max() < 1e-3
    lons = [np.where(np.arange(51) <= 10, 1, 120), np.full(51, 10)]
    several = fovjax.Trajectories(jnp.float32(direction(lons)))
    assert_allclose(errors(several, truth, present, horizon)[1, :10], 1, atol=1e-3)


def predicted(tmp_path, windows, directions):
    exchange.write_windows(tmp_path / "w.npz", windows, "test", with_future=False)
    with np.load(tmp_path / "w.npz") as written:
        keys = {key: written[key] for key in exchange.KEYS}
    every = np.broadcast_to(directions, (windows.size, *directions.shape))
    np.savez(tmp_path / "p.npz", directions=every, **keys)
    forecasts = exchange.read_predictions(tmp_path / "p.npz", windows)
    return scores_of_arrays(forecasts, windows, (Column("angle_error"),))


def test_the_best_of_several_is_one_whole_trajectory(tmp_path):
    windows = window_set([still("me", 0, frames=150)], RULE)
    near_at_first, near_overall = np.where(LEADS < 1, 0, 50), np.full(15, -10)
    seconds, timed = predicted(tmp_path, windows, 3 * direction([near_at_first, near_overall]))
    assert timed.columns == (at_instants.ERROR, Column("instant_error_best_of_2"))
    assert_allclose(timed.by_second(timed.columns[1])[0, :15], 10, atol=1e-3)
    between = np.abs(near_at_first + near_overall) / 2
    assert_allclose(timed.by_second(at_instants.ERROR)[0, :15], between, atol=1e-3)
    assert_allclose(seconds.by_second(Column("angle_error"))[0, 1:3], 20, atol=1e-3)


@pytest.mark.parametrize(
    ("directions", "message"),
    [
        (np.ones((3, 3)), r"must be numbers of shape \(5, 15, 3\)"),
        (np.ones((15, 3)) * (LEADS != 0.4)[:, None], r"vector of zeros .* 0\.4 s ahead"),
        (np.full((2, 50, 3), np.nan), r"NaN .* 0\.2 s ahead"),
    ],
)
def test_wrong_directions_are_named(tmp_path, directions, message):
    with pytest.raises(InputError, match=message):
        predicted(tmp_path, window_set([still("me", 0, frames=150)], RULE), directions)


def test_members_with_other_numbers_of_trajectories_keep_their_own_columns():
    def scores(*columns):
        return Scores(("v",), columns, np.ones((1, 1, len(columns), 50)), np.ones((1, 50), int), 1)

    five = at_instants.best_of(5)
    blocks = [([1], scores(at_instants.ERROR)), ([0], scores(at_instants.ERROR, five))]
    assert_allclose(Scores.joined(blocks).overall(five, 10), [1, np.nan], equal_nan=True)


@pytest.mark.parametrize(("key", "value"), [("stride", 0.25), ("stride", 0), ("history", 0.5)])
def test_seconds_that_are_no_tenths_or_too_few_are_refused(key, value):
    with pytest.raises(InputError, match=r"0\.1 s"):
        fovjax.evaluate({"held": fovjax.load("persistence")}, {}, **{key: value})

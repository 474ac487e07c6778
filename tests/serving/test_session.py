"""Sessions, and the segments that only they answer for."""

import copy
import io
import pickle
import warnings

import jax
import jaxtyping
import numpy as np
import pytest

import fovjax
from experiments.benchmarks import calibration
from fovjax import Audience, InputError, Trace
from fovjax.forecasts.mixture import Mixture
from fovjax.geometry import tiles
from tests.arrays import assert_allclose, assert_array_equal
from tests.forecasts.test_mixture import CASES, samples
from tests.helpers import direction
from tests.serving.common import AUDIENCE, ME, SIZES, apart, load, session_of, turning
from tests.traces.test_live import eventful

pytestmark = pytest.mark.slow


def watching(lon, count, seconds=99):
    time = np.arange(seconds)
    return Audience([Trace(time, lon + k % 5 + 0 * time, 0 * time, k) for k in range(count)])


@pytest.mark.filterwarnings("ignore:.*Dropped")
def test_a_log_fed_sample_by_sample_gives_the_forecasts_of_its_table():
    rows = eventful(1, ["pause", "back", "zeros", "stall", "nan", "forward"], rate=10).T
    predictor, lines = load("crowd"), [",".join(map(repr, row)) for row in rows.tolist()]
    session = predictor.session(AUDIENCE, "me")
    for count, row in enumerate(rows, 1):
        session.add(*row)
        if count % 23 == 0:
            table = io.StringIO("\nv,me,".join(["video,viewer,time,lon,lat", *lines[:count]]))
            expected = predictor.predict(fovjax.read_traces(table)["v"]["me"], AUDIENCE)
            assert_allclose(session.predict().times, expected.times, atol=1e-9)
            assert_allclose(session.predict().mean, expected.mean, atol=1e-5)


@pytest.mark.parametrize("name", ["crowd", "linear"])
@pytest.mark.parametrize("now", [0.0, 17.0, 35.0, 45.0, 90.0])
def test_a_forecast_for_a_seek_starts_from_the_newest_direction_held_still(name, now):
    me = turning(40.0)
    still = Trace([now] * 30, [me.lon[-1]] * 30, [me.lat[-1]] * 30)
    found, paused = session_of(me, name=name).predict(now), load(name).predict(still)
    assert_array_equal(found.times, paused.times)
    assert_allclose(found.mean, paused.mean, atol=1e-5)
    assert apart(found.at(now), np.array([me.lon[-1], me.lat[-1]])) < 1


@pytest.mark.parametrize("late", [-0.001, 0.05, 0.9, 2.0, 4.0])
def test_after_a_seek_back_the_earlier_pass_is_not_taken_for_the_present(late):
    session, time = load("persistence").session(), np.arange(300) / 30
    session.add(time, 100 + time, time)
    session.add(5.01, -40, 9)
    assert_allclose(session.predict(5.01 + late).centers()[0], [-40, 9], atol=0.01)


@pytest.mark.parametrize(
    ("filler", "seconds", "is_real"),
    [
        (0, 1, False),
        (0, 3, True),
        (0, 36, True),
        (-1, 36, False),
        (np.nan, 5, False),
        (999, 36, False),
    ],
)
def test_the_clock_runs_on_and_a_view_that_stays_reset_is_real(filler, seconds, is_real):
    session, time = load("persistence").session(), np.arange(30 * (4 + seconds)) / 30
    rows = np.c_[time, 100 + np.sin(time) / 9, 10 + np.cos(time) / 9]
    rows[120:, 1:] = filler
    for part in np.array_split(rows, 9):
        session.add(*part.T)
        forecast = session.predict()
        assert forecast.times[0] == part[-1, 0]
    assert_allclose(forecast.centers()[0], [0, 0] if is_real else [100, 10], atol=0.2)
    with warnings.catch_warnings(action="ignore"):
        assert_array_equal(load("persistence").predict(Trace(*rows.T)).mean, forecast.mean)


def test_every_form_of_sample_means_what_it_does_in_a_trace():
    rng, time = np.random.default_rng(0), 1000 * np.arange(9.0)
    values = 0.3 + rng.normal(0, 0.01, (9, 4))
    for form, arguments, options in [
        ("quaternions", [values], {"preset": "webxr"}),
        ("vectors", [values[:, :3]], {"preset": "unity-skybox"}),
        ("angles", values.T[:2], {"unit": "fractions", "positive_pitch": "down"}),
    ]:
        session = load("crowd").session(time_unit="ms", **options)
        getattr(session, f"add_{form}")(time[:5], *(x[:5] for x in arguments))
        for row in range(5, 9):  # As lists and as arrays in turn.
            own = (x[row].tolist() if row % 2 else x[row] for x in arguments)
            getattr(session, f"add_{form}")(time[row], *own)
        whole = getattr(Trace, f"from_{form}")(time, *arguments, time_unit="ms", **options)
        for column in ("time", "lon", "lat"):
            assert_allclose(getattr(session.trace, column), getattr(whole, column))


def test_a_refused_sample_leaves_the_session_as_it_was():
    session, buffer = load("crowd").session(), np.array([1.0, 2.0])
    assert_array_equal(session.predict().times, np.arange(10))
    with pytest.raises(InputError, match="name the convention"):
        session.add_quaternions(0, [0, 0, 0, 1])
    session.add(buffer, buffer, buffer)
    buffer += 50  # A player may fill the same buffer again.
    for call, message in [
        (lambda: session.add([3, 4], [0], [0]), "one value of each"),
        (lambda: session.add(np.nan, 0, 0), "not a finite number"),
        (lambda: session.add(1.7e9, 0, 0), "past the limit"),
        (lambda: session.add_vectors(3, [1, 0, 0]), "same form"),
        (lambda: load("crowd").session(presets="webxr"), "nearest is 'preset'"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert session.trace.lon.tolist() == [1, 2]


def test_a_segment_that_is_playing_is_what_is_left_of_it():
    forecast = session_of(turning(21.3)).predict()
    assert_array_equal(forecast.during(20, 22).tiles(6, 12), forecast.during(21.3, 22).tiles(6, 12))
    assert forecast.during(20, 22).times.tolist() == [21.3]
    for span, message in [((19, 21.3), "begins at 21.3 s"), ((30, 91), "may last 60 s")]:
        with pytest.raises(InputError, match=message):
            forecast.during(*span)
    for span in [(25, 25), (np.nan, 30), (30, np.nan), (30, np.inf)]:
        with pytest.raises(InputError):
            forecast.during(*span)


@pytest.mark.parametrize("name", ["crowd", "persistence"])
def test_past_the_horizon_the_audience_leads_and_doubt_is_admitted(name):
    me = turning(20.0, speed=0)
    alone, few, many = (session_of(me, watching(-30, n), name).predict() for n in (0, 2, 50))
    far = [forecast.during(43.5, 45.5) for forecast in (alone, few, many)]
    lengths = [segment.mean[0] @ direction(-28) for segment in far]
    assert lengths[0] < min(lengths[1], 0)
    assert max(lengths[1], 0) < lengths[2] < 0.9
    assert apart(far[2].at(44), np.array([-28, 0])) < 15
    agreed = session_of(me, watching(168, 50), name).predict().during(43.5, 45.5)
    fetched = [x.select_tiles(6, 12)[-1].sum() for x in (far[0], agreed, alone)]
    assert fetched[0] > max(fetched[1:])
    assert far[2].tiles(6, 12)[0, 2:4].min() > 0.02  # Even fifty who agree rule out no longitude.

    across, parts = many.during(29, 32), (many.during(29, 30), many.during(30, 32))
    for get in (lambda x: x.mean, lambda x: x.tiles(6, 12)):
        assert_allclose(get(across), (get(parts[0]) + 2 * get(parts[1])) / 3, atol=1e-5)
    assert_allclose(across.mixture.weights.sum(), 1)


def test_past_the_horizon_a_viewer_who_has_moved_more_is_less_certain():
    time = np.arange(100, 201) / 10
    still, lively = (Trace(time, size * np.sin(time), np.cos(time)) for size in (2, 80))
    far = [session_of(x).predict().during(36, 38) for x in (still, lively)]
    assert far[0].seen(6, 12).max() > far[1].seen(6, 12).max() + 0.15


def test_past_the_horizon_a_live_viewer_counts_for_less_the_longer_they_are_unknown():
    def towards_them(known_until):
        time = np.arange(0, known_until, 0.2)
        others = Audience(Trace(time, 80 + k + 0 * time, 0 * time) for k in range(20))
        return session_of(turning(20.0, speed=0), others).predict().during(34, 35).mean[0, 1]

    assert towards_them(40) > towards_them(32) > towards_them(26)


def test_past_the_horizon_a_viewer_is_not_their_own_audience():
    whole = Trace(np.arange(300) / 5, np.sin(np.arange(300)), np.zeros(300), "me")
    me = Trace(whole.time[:100], whole.lon[:100], whole.lat[:100])
    with_self, alone = (session_of(me, x).predict() for x in (Audience([whole]), None))
    assert_array_equal(with_self.during(40, 42).mean, alone.during(40, 42).mean)


@pytest.mark.parametrize("case", list(CASES)[:3])
def test_the_chance_of_touching_the_view_agrees_with_monte_carlo(case):
    touched = calibration.in_view(samples(CASES[case], 3000)).any(axis=-1).mean(axis=0)
    found = jax.jit(Mixture.touching, static_argnums=1)(CASES[case], tiles.Grid(6, 12))
    assert_allclose(found[0], touched, atol=0.04)


def test_a_tile_is_seen_more_often_than_it_is_in_view_and_more_in_a_longer_span():
    forecast = session_of(turning(20.0), AUDIENCE).predict()
    seen, in_view = forecast.seen(6, 12), forecast.tiles(6, 12)
    assert seen.shape == (10, 6, 12)
    assert (seen > in_view - 0.01).all()
    assert seen[(in_view > 0.15) & (in_view < 0.25)].mean() > 0.45
    assert_allclose(forecast.during(23, 24).seen(6, 12)[0], seen[3], atol=1e-6)
    longer = np.concatenate([forecast.during(23, end).seen(6, 12) for end in (24, 24.5, 25, 33)])
    assert (np.diff(longer, axis=0) > -0.01).all()
    assert (np.diff(longer.sum(axis=(1, 2))) > 0.1).all()
    assert (longer[2] > seen[3:5].max(axis=0) - 1e-6).all()


def test_a_plan_puts_the_bits_where_the_view_is_expected():
    forecast = session_of(turning(20.0, speed=0)).predict()
    segment = forecast.during(20.5, 22.5)
    levels, (in_view,) = segment.plan(SIZES, 1500), segment.tiles(6, 12)
    assert 1490 < SIZES[0, 0, levels].sum() <= 1500
    assert (levels[2:4, 11].tolist(), levels[:, 3:8].max()) == ([3, 3], 0)
    assert (np.diff(levels[2, in_view[2].argsort()]) >= 0).all()
    assert segment.plan(SIZES, 1500, quality=[0, 9, 9.1, 9.2]).astype(bool).sum() > 30
    with pytest.raises(InputError, match="call `during"):
        forecast.plan(SIZES, 1500)


def test_mixed_segments_in_a_batch_are_as_one_by_one_and_compile_nothing_new(caplog):
    sessions = [session_of(turning(20.0 + k / 7), AUDIENCE if k % 2 else None) for k in range(20)]
    forecasts = [session.predict() for session in sessions]
    forecasts.append(load("persistence").predict(ME, now=20.0))
    segments = [x.during(41 - k, 41.3 - k + k % 4) for k, x in enumerate(forecasts)]
    mixed, budgets = [*segments, forecasts[0]], 720 + 99 * np.arange(21)
    in_view, seen = fovjax.tiles_batch(mixed, 6, 12), fovjax.seen_batch(mixed, 6, 12)
    with jax.log_compiles():
        for forecast, *expected in zip(mixed, in_view, seen, strict=True):
            assert_allclose([forecast.tiles(6, 12), forecast.seen(6, 12)], expected, atol=1e-6)
        plans = [x.plan(SIZES, budget) for x, budget in zip(segments, budgets, strict=True)]
        assert_array_equal(fovjax.plan_batch(segments, SIZES, budgets), plans)
    assert "Compiling" not in caplog.text
    assert fovjax.tiles_batch([], 6, 12) == []
    assert fovjax.plan_batch([], SIZES, 1).shape == (0, 6, 12)


def test_a_session_moves_to_another_worker_with_its_samples_and_audience():
    session = session_of(ME, AUDIENCE)
    moved = pickle.loads(pickle.dumps(session))
    with pytest.raises(InputError, match=r"session\.predictor"):
        moved.predict()
    moved.predictor = session.predictor
    for own in (session, moved):
        own.add(ME.now + 0.1, ME.lon[-1] + 1, ME.lat[-1])
    assert_allclose(moved.predict().mean, session.predict().mean, atol=1e-6)


@pytest.mark.parametrize("way", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_session_has_its_model_and_goes_its_own_way(way):
    session = session_of(ME, AUDIENCE)
    other, expected = way(session), session.predict().mean
    assert_allclose(other.predict().mean, expected, atol=1e-6)
    other.add(ME.now + 0.1, ME.lon[-1] + 9, ME.lat[-1])
    assert_array_equal(session.predict().mean, expected)


@pytest.mark.parametrize("fov", [100, None, ("wide", 90)])
def test_a_field_of_view_that_is_not_two_numbers_is_refused(fov, monkeypatch):
    forecast = session_of(ME).predict()
    monkeypatch.setattr(jaxtyping.config, "jaxtyping_disable", True)  # As it is for users.
    with pytest.raises(InputError, match="two numbers"):
        forecast.tiles(6, 12, fov)

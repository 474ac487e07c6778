import jax
import numpy as np
import pytest

import fovjax
from fovjax import Audience, InputError, Trace, models, sphere
from fovjax.data import protocol, saliency
from fovjax.forecasts import spread
from fovjax.geometry import tiles
from fovjax.saliency import maps
from fovjax.traces.trace import as_viewings
from tests.arrays import assert_allclose, assert_array_equal
from tests.evaluation.scoring import forecasts_of
from tests.helpers import direction
from tests.serving.common import AUDIENCE, ME, OTHERS, SPREAD, load, made, part, paused, trace

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shipped():
    return load("crowd")


@pytest.mark.parametrize(
    ("name", "history"),
    [("crowd", 10), ("linear", 1), ("mlp_mixing", 10), ("convlstm_mixing_saliency", 10)],
)
def test_what_is_returned_is_what_is_scored(name, history, tmp_path):
    """With slow logs, a gap, a pause, a second viewing, early leavers, and too many others."""
    rng = np.random.default_rng(0)
    maps.write(
        tmp_path / "v.npz",
        ((k / 10, rng.uniform(size=(18, 36)).astype(np.float32)) for k in range(300)),
    )
    traces = {
        "me": paused(part(ME, (ME.time < 13) | (ME.time > 15), "me"), 95),
        "me#2": trace("me", 9),
    } | OTHERS
    viewings = as_viewings({"v": traces})
    predictor = load(name) if name == "crowd" else made(name, history=history)
    rule, most = protocol.WindowRule(7, history=history), predictor.export.description.max_others
    windows = protocol.window_set(viewings, rule, max_others=most)
    windows = windows.with_inputs(
        {"saliency": saliency.as_input(saliency.for_videos(tmp_path, viewings, True))}
    )
    audience = Audience(traces, saliency=tmp_path / "v.npz")
    # Such a model is asked at its window's last past frame, and so knows no later sample.
    earlier = int(predictor.export.model.reads_now)
    delay = windows.corpus.delay + earlier
    windows = windows._replace(corpus=windows.corpus._replace(delay=delay))
    scored = forecasts_of(predictor.export.model, predictor.export.params, windows)

    assert windows.size > 12
    for row, (_, now, viewing) in enumerate(zip(*jax.device_get(windows.addresses), strict=True)):
        _, viewer, number = windows.ids[viewing]
        me = traces["me#2" if number else viewer]
        answer = predictor.predict(me, audience, (now - earlier) / 30)
        forecast = jax.tree.map(lambda x, row=row: x[row], scored)
        mean, std, centre, in_view = read_off(forecast, spread.weights(SPREAD))
        assert_allclose([answer.mean, answer.std], [mean, std], atol=2e-4)
        assert sphere.great_circle(direction(*answer.centers(1.25).T), np.array(centre)).max() < 0.1
        assert_allclose(answer.tiles(6, 12), in_view, atol=1e-3)


@jax.jit
def read_off(forecast, weights):
    in_view = spread.distribution(forecast, weights).tiles(tiles.Grid(6, 12))
    return forecast.mean, forecast.std, forecast.center(jax.numpy.float32(1.25)), in_view


@pytest.mark.parametrize("now", [0.07, 0.1, 3.333, 12.0, 12.069, 12.26])
@pytest.mark.parametrize("name", ["crowd", "persistence"])
def test_no_sample_after_now_is_used(name, now):
    predict, later = load(name).predict, ME.time > now
    swerving = Trace(ME.time, ME.lon + 90 * later, ME.lat, "me")
    whole = predict(ME, AUDIENCE, now)
    assert_array_equal(whole.times, now + np.arange(10))
    for other in (swerving, part(ME, ~later, "me")):
        assert_array_equal(predict(other, AUDIENCE, now).mean, whole.mean)


def test_a_single_sample_is_a_history():
    assert_allclose(
        load("persistence").predict(Trace([5.01], [40], [10])).centers()[0],
        [40, 10],
        atol=1e-3,
    )


def test_a_viewer_is_never_in_their_own_audience(shipped):
    expected, anonymous = shipped.predict(ME, AUDIENCE, 12.0).mean, part(ME, slice(None))
    for me, own in [
        (ME, {"me": trace(None, 50)}),  # The same id, as a key.
        (ME, {"again": trace("me", 50)}),
        (anonymous, {"x": anonymous}),
        (anonymous, {"x": Trace(*np.float32([ME.time, ME.lon, ME.lat]))}),
        # A growing copy gives away the id.
        (part(ME, ME.time <= 12), {"x": ME, "y": trace("me", 50)}),
    ]:
        assert_allclose(shipped.predict(me, Audience(OTHERS | own), 12.0).mean, expected, atol=1e-6)
    assert not np.allclose(
        shipped.predict(ME, Audience(OTHERS | {"x": trace("x", 50)}), 12.0).mean, expected
    )


def test_more_others_than_a_model_reads_may_come_in_any_order(shipped):
    crowd = [trace(None, k, end=4, rate=2) for k in range(1, 200)]
    forward, backward = (shipped.predict(ME, Audience(x), 1.0).mean for x in (crowd, crowd[::-1]))
    assert_array_equal(forward, backward)


@pytest.mark.parametrize("name", ["crowd", "knn"])
def test_a_segment_of_whole_seconds_is_their_mean(name):
    forecast = load(name).predict(ME, AUDIENCE, 12.0)
    segment, second = forecast.during(13.0, 15.0), forecast.during(21.0, 22.0)
    assert segment.times.tolist() == [13.0]
    for get in (lambda x: x.mean, lambda x: x.tiles(6, 12)):
        assert_allclose(get(segment), [(get(forecast)[1] + get(forecast)[2]) / 2], atol=1e-5)
    assert_allclose(second.centers(), forecast.centers()[9:], atol=0.05)
    assert segment.select_tiles(6, 12).shape == (1, 6, 12)


def test_a_model_answers_only_for_the_seconds_that_it_was_trained_for():
    forecast = made("persistence", horizon=3).predict(ME, now=12.0)
    assert len(forecast.mean) == len(forecast.centers()) == len(forecast.tiles(6, 12)) == 3
    assert forecast.during(12.0, 15.0).mean.shape == (1, 3)
    with pytest.raises(InputError, match="covers 12 to 15 s"):
        forecast.during(14.0, 16.0)


@pytest.mark.parametrize("name", [name for name, x in models.MODELS.items() if not x.learned])
def test_every_baseline_loads_by_name(name):
    still = [Trace(np.arange(30), np.full(30, 60), np.full(30, 5), k) for k in range(3)]
    centers = load(name).predict(still[0], Audience(still), 12.0).centers()
    assert_allclose(centers, [[60, 5]] * 10, atol=3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: load("knn").predict(ME, Audience([ME]), 5.0), "knn needs an audience"),
        (lambda p: load("persistence").predict(None), "needs the viewer's history"),
        (
            lambda p: load("persistence").predict(ME, now=100.0),
            "no sample in the 10 s up to 100",
        ),
        (lambda p: made("convlstm_saliency").predict(ME), "needs saliency maps"),
        (lambda p: load("seq2seq"), "No weights are shipped"),
        (lambda p: p.predict(ME, now=float("nan")), "seconds of video"),
        (lambda p: p.predict(ME).tiles(10**6, 4), "1 to 180 rows"),
        (lambda p: p.predict(ME).tiles(6, 12, fov=(2.1, 1.6)), "degrees"),
        (lambda p: p.predict(ME).select_tiles(6, 12, coverage=90.0), "such as 0.9"),
        (lambda p: p.predict(ME).centers(0.0), "alpha"),
    ],
)
def test_a_request_that_cannot_be_served_says_why(shipped, call, message):
    with pytest.raises(InputError, match=message):
        call(shipped)


def test_the_shipped_model_uses_the_pictures_centre_only_if_it_is_told_to():
    def drift(predictor, lon):
        me = Trace(np.arange(100, 201) / 10, lon + np.sin(np.arange(101) / 9), np.zeros(101))
        return sphere.to_lonlat(predictor.predict(me).mean)[0][-1] - lon

    assert_allclose(drift(load("crowd"), 90), drift(load("crowd"), -90), atol=0.01)
    told = fovjax.load(compass=True)
    assert drift(told, 90) < -3
    assert drift(told, -90) > 3
    with pytest.raises(InputError, match="knn cannot forecast with compass=True"):
        fovjax.load("knn", compass=True)

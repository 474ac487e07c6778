"""Named inputs through `fit`, `evaluate`, exports, predictors and sessions."""

import copy
import functools
import json
import pickle

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fovjax
import tfds_builders
from fovjax import InputError, Series, Trace
from fovjax.geometry.tiles import Grid
from fovjax.serving import stablehlo
from fovjax.serving.onnx import writer
from tests import docs
from tests.arrays import assert_allclose, assert_array_equal
from tests.test_fitting import RECIPE, TEST, TRAIN, VALIDATION

pytestmark = pytest.mark.slow

EVERY = TRAIN | VALIDATION | TEST
PAIRS = [(video, viewer) for video in EVERY for viewer in EVERY[video]]
((VIDEO, OWN),) = TEST.items()
VIEWER, ME = next(iter(OWN.items()))


class Reader(fovjax.Model):
    reads = ("flow", "eyes", "person")

    @nn.compact
    def __call__(self, window):
        flat = jnp.concatenate([jnp.ravel(x) for own in window.inputs.values() for x in own])
        return fovjax.Moments(window.past_moments + 0.1 * nn.Dense(6)(flat)[None])


class Clock(fovjax.Model):
    """Forecasts the video's clock at now and the viewing's newest, in hundreds of seconds."""

    reads, learned = ("video", "viewing"), False

    def __call__(self, window):
        times = window.inputs["video"].values[50], window.inputs["viewing"].values[-1]
        return fovjax.Moments(jnp.tile(jnp.array([*times, 50, 1, 1, 1]) / 100, (10, 1)))


class ClockAtNow(Clock):
    reads_now = True


def random_inputs(seed):
    rng = np.random.default_rng(seed)
    return {
        "flow": {video: Series(rng.normal(size=(110, 2, 2)), 5) for video in EVERY},
        "eyes": {pair: Series(rng.normal(size=(1100, 2)), 50) for pair in PAIRS},
        "person": {pair: rng.normal(size=3) for pair in PAIRS},
    }


def of_me(inputs):
    return {name: x.get(VIDEO, x.get((VIDEO, VIEWER))) for name, x in inputs.items()}


INPUTS = random_inputs(0)
MINE = of_me(INPUTS)


@pytest.fixture(scope="module")
def run():
    options = RECIPE | {"learning_rates": 1e-4, "augment": ("mirror", "retime")}
    return fovjax.fit(Reader, TRAIN, VALIDATION, inputs=INPUTS, **options)


def forecast_x(forecast, truth):
    return forecast.mean[:, 0]


def forecast_y(forecast, truth):
    return forecast.mean[:, 1]


def scored(model, inputs, **options):
    """The x and y of each window's forecast, by viewer and time."""
    options |= {"metrics": [forecast_x, forecast_y], "per_window": True, "inputs": inputs}
    rows = fovjax.evaluate({"model": model}, TEST, **options).by_window().query("second == 1")
    table = rows.pivot_table("value", ["viewer", "time"], "metric")
    return table[["forecast_x", "forecast_y"]]


def changed_after(series, time, seed):
    values, later = series.values.copy(), np.arange(len(series)) / series.rate > time + 1e-9
    values[later] = np.random.default_rng(seed).normal(size=values[later].shape)
    return Series(values, series.rate)


@pytest.mark.parametrize("kind", [Clock, ClockAtNow])
def test_a_clock_is_aligned_in_scoring_and_in_serving(kind):
    video, viewing = (Series(np.arange(22 * rate) / rate, rate) for rate in (5, 100))
    inputs = {"video": dict.fromkeys(EVERY, video), "viewing": dict.fromkeys(PAIRS, viewing)}
    predictor = fovjax.fit(kind, TRAIN, VALIDATION, inputs=inputs).predictor
    table = 100 * scored(predictor, inputs, stride=1)
    time = table.index.get_level_values("time").to_numpy()
    assert_allclose(table.to_numpy(), np.c_[time, time - 0.04], atol=1e-4)

    nows = np.r_[12, 12.2, np.random.default_rng(0).uniform(10, 21, 30)]
    forecasts = predictor.predict_batch([ME] * len(nows), now=nows, inputs=of_me(inputs))
    first, newest = 100 * np.array([x.mean[0, :2] for x in forecasts]).T
    future = np.ceil(nows * 30 - 1e-6) + kind.reads_now  # The first frame after the head's past.
    past_ends = nows if kind.reads_now else (future - 1) / 30
    assert_allclose(first, np.ceil(future / 6) / 5, atol=1e-4)
    assert_allclose(newest, np.floor(100 * past_ends + 1e-6) / 100, atol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_nothing_in_a_viewings_series_after_now_changes_a_forecast(run, seed):
    now = np.random.default_rng(seed).uniform(1, 21)

    def forecast(name, since):
        inputs = MINE | {name: changed_after(MINE[name], since, seed)}
        return run.predictor.predict(ME, now=now, inputs=inputs).mean

    usual = forecast("eyes", 99)
    assert_array_equal(forecast("eyes", now), usual)
    assert (forecast("eyes", now - 0.06) != usual).any()
    assert (forecast("flow", now) != usual).any()


def test_nor_does_it_change_a_score_and_scoring_forecasts_as_serving_does(run):
    later = {pair: changed_after(x, 15 - 1 / 30, 0) for pair, x in INPUTS["eyes"].items()}
    usual, changed = (scored(run, x, stride=1) for x in (INPUTS, INPUTS | {"eyes": later}))
    is_same = (usual == changed).all(axis=1)
    assert is_same.tolist() == (usual.index.get_level_values("time") <= 15).tolist()
    served = run.predictor.predict(ME, now=13, inputs=MINE).mean[0, :2]
    assert_allclose(usual.loc[VIEWER, 13].to_numpy(), served, atol=1e-5)


def test_an_export_and_a_session_with_only_the_last_steps_forecast_alike(run, tmp_path):
    run.save(tmp_path)
    predictor, seen = fovjax.load(tmp_path, model=Reader), ME.time <= 14
    session = predictor.session(inputs=MINE)
    session.add(ME.time[seen], ME.lon[seen], ME.lat[seen])
    session.inputs["eyes"] = Series(MINE["eyes"].values[150:701], 50, start=3)
    moved = pickle.loads(pickle.dumps(session))
    moved.predictor = predictor
    expected = run.predictor.predict(ME, now=14, inputs=MINE).mean
    for forecast in (session.predict(), *predictor.predict_batch([moved, copy.copy(session)])):
        assert_allclose(forecast.mean, expected, atol=1e-5)
    assert (session.predict(inputs={"person": np.zeros(3)}).mean != expected).any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"flow": None}, "Reader reads 'flow'"),
        ({"flow": INPUTS["flow"]}, "'flow' must be that of this one video"),
        ({"flow": Series(np.zeros((110, 4)), 5)}, r"'flow' is .*\[steps, 4\].* trained on"),
        ({"flow": Series(np.zeros((110, 2, 2)), 4)}, "'flow' is .* 4 steps a second"),
        ({"flow": Series(np.zeros((50, 2, 2)), 5)}, "'flow' runs from 0 to 10 s, but `now` is 15"),
        ({"eyes": Series(np.zeros((500, 2)), 50)}, "'eyes' runs from 0 to 10 s"),
        ({"eyes": Series(np.zeros((500, 2)), 50, start=30)}, "'eyes' runs from 30 to 40 s"),
        ({"eyes": np.zeros((500, 2))}, "'eyes' is a plain array"),
        ({"person": [1, np.inf, 2]}, "'person' has infinity"),
    ],
)
def test_a_request_with_a_faulty_input_is_refused_by_name(run, changes, message):
    with pytest.raises(InputError, match=message):
        run.predictor.predict(ME, now=15, inputs=MINE | changes)
    with pytest.raises(fovjax.BatchError) as raised:
        run.predictor.predict_batch([ME, ME], now=15, inputs=[MINE, MINE | changes])
    assert list(raised.value.refused) == [1]


def test_scoring_and_fine_tuning_refuse_inputs_of_another_form(run):
    wide = INPUTS | {"person": dict.fromkeys(PAIRS, np.zeros(4))}
    with pytest.raises(InputError, match=r"'person' is a plain array of \[4\], but mine was"):
        fovjax.evaluate({"mine": run}, TEST, inputs=wide)
    with pytest.raises(InputError, match=r"'person' is .*, but init_from was trained on"):
        fovjax.fit(Reader, TRAIN, VALIDATION, inputs=wide, init_from=run.predictor)
    with pytest.raises(InputError, match="mine reads 'eyes', which `inputs` lacks"):
        fovjax.evaluate({"mine": run}, TEST)


def test_stablehlo_takes_the_inputs_and_onnx_says_that_it_cannot(run, tmp_path):
    export = run.predictor.export
    stablehlo.write(export, tmp_path, Grid(2, 4), 1.25, "cpu")
    names = [x["name"] for x in json.loads((tmp_path / "signature.json").read_text())["inputs"]]
    arrays = {
        "past": ME.track().directions[:300].reshape(10, 30, 3),
        "past_valid": np.ones((10, 30), bool),
        "time": np.float32(10),
        "input_eyes": MINE["eyes"].values[np.arange(-1, 499)],
        "valid_eyes": np.arange(500) > 0,
        "input_flow": MINE["flow"].values[:100],
        "valid_flow": np.ones(100, bool),
        "input_person": MINE["person"],
        "valid_person": True,
    }
    call = jax.export.deserialize(bytearray((tmp_path / "model.jaxexport").read_bytes())).call
    mean = call(*(jnp.asarray(arrays[name])[None] for name in names))[0]
    assert_allclose(mean[0], run.predictor.predict(ME, now=10, inputs=MINE).mean, atol=1e-4)
    with pytest.raises(InputError, match="reads eyes and flow and person"):
        writer.write(export, tmp_path / "onnx")


def test_a_persons_second_viewing_has_its_own_series_and_shares_their_plain_array(run):
    again = Trace(ME.time, -ME.lon, ME.lat, VIEWER)
    evaluate = functools.partial(fovjax.evaluate, {"m": run}, {VIDEO: {**OWN, "again": again}})
    with pytest.raises(InputError, match="'eyes' of viewer 'again'"):
        evaluate(inputs=INPUTS)
    scores = evaluate(inputs=INPUTS | {"eyes": INPUTS["eyes"] | {(VIDEO, "again"): MINE["eyes"]}})
    assert scores["windows"].iloc[0] == 8


def test_the_manuals_examples_run(tmp_path, monkeypatch, capsys):
    fit, small = fovjax.fit, {"videos": 12, "viewers": 3, "seconds": 20, "data_dir": tmp_path}
    builder = tfds_builders.Simulated(**small)
    monkeypatch.setattr(fovjax, "fit", lambda *x, **named: fit(*x, **named | RECIPE | {"seeds": 0}))
    monkeypatch.setattr(tfds_builders, "Shanghai", lambda raw_dir: builder)
    exec(docs.blocks("docs/inputs.md")[-1], cells := {"__name__": "__main__"})
    assert r"Minus Plain" in capsys.readouterr().out
    splits = [builder.traces(name) for name in ("train", "test")]
    given = fovjax.evaluate(cells["runs"], splits[1], inputs={"habits": fovjax.habits(*splits)})
    assert_allclose(given["value"], cells["scores"]["value"])


def test_series_that_far_outlast_their_traces_are_warned_of(run):
    long = {"flow": {VIDEO: Series(np.zeros((600, 2, 2)), 5)}}
    with pytest.warns(UserWarning, match="'flow' lasts far longer than its traces"):
        fovjax.evaluate({"mine": run}, TEST, inputs=INPUTS | long)

"""The attention that is reported is the model's own, under the right viewers' ids."""

import functools
import io

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import fovjax
from fovjax import Audience, InputError, Predictor, Trace, sphere
from fovjax.cli import main
from fovjax.data.model_input import blank_window
from fovjax.exports import Description, Export
from fovjax.models.attention import attention_of
from fovjax.models.recurrence import LSTM, Memory
from fovjax.models.tracing import param_shapes
from tests.arrays import assert_allclose
from tests.helpers import direction, tiny
from tests.serving.common import AUDIENCE, ME, OTHERS, SPREAD, load, made

pytestmark = pytest.mark.slow

GUESS = np.float32([0.2, -0.5, 0.3, 0, 0, 0])


@pytest.fixture(scope="module")
def forecast():
    return load("crowd").predict(ME, AUDIENCE, 12.0)


@functools.cache
def predictor_of(name):
    if name == "crowd":
        return load("crowd")
    export = made(name, config={}).export
    if name == "ame_location":  # Its own guess is fixed, so that a test can know it.
        kernel = np.zeros(export.params["projection_kernel"].shape, np.float32)
        export.params.update(projection_kernel=kernel, projection_bias=GUESS)
    return Predictor(export)


def still(lon, viewer=None, end=30):
    return Trace(np.arange(end + 1), np.full(end + 1, lon), np.zeros(end + 1), viewer)


class Pointer(nn.Module):
    @nn.compact
    def __call__(self, weights):
        self.sow("intermediates", "attention", weights)


class Echo(fovjax.Model):
    """Its attention to a viewer is their longitude, as the mean of two heads and two layers."""

    reads = ("others",)
    can_lack = ("history", "audience")
    seconds: int = 10

    @nn.compact
    def __call__(self, window):
        lon = sphere.to_lonlat(window.others.moments[:, -self.seconds :, :3])[0].T
        Pointer()(jnp.stack([lon, 3 * lon]))
        Pointer()(jnp.stack([lon, -lon]))
        return fovjax.Moments(window.past_moments)


def own_model(model, **description):
    return Predictor(Export(Description.of(model, **description), model, {}, SPREAD))


@pytest.fixture(scope="module")
def echo():
    return own_model(Echo(), horizon=3)


@pytest.mark.parametrize("name", ["crowd", "ame_location", "ame_hidden"])
def test_rows_sum_to_one_over_those_who_watch_in_any_order(name):
    table = predictor_of(name).attention(ME, Audience(OTHERS | {"me": ME}), 12.0)
    assert list(table) == ["(own)", *OTHERS]
    assert table.index.tolist() == list(range(12, 22))
    assert_allclose(table.sum(axis=1), 1, atol=1e-6)
    for viewer, trace in OTHERS.items():
        after = table.loc[table.index > trace.time[-1], viewer]
        assert ((after > 0) == (name == "crowd")).all()  # Only `crowd` holds the last known place.
        assert (table.loc[table.index < trace.time[-1] - 1, viewer] > 0).all()
    # Other ids put the viewers into other slots.
    renamed = {f"x{9 - k}": Trace(x.time, x.lon, x.lat) for k, x in enumerate(OTHERS.values())}
    again = predictor_of(name).attention(ME, Audience(renamed), 12.0)
    assert_allclose(again[["(own)", *renamed]], table, atol=1e-5)
    backward = Audience(list(OTHERS.values())[::-1])
    assert_frame_equal(predictor_of(name).attention(ME, backward, 12.0), table)


def test_the_weights_of_ame_location_give_its_forecast():
    predictor = predictor_of("ame_location")
    lons, ends = [0, 50, -120], [30, 14, 18]
    audience = Audience([still(lon, k, ends[k]) for k, lon in enumerate(lons)])
    table = predictor.attention(ME, audience, 12.0)
    experts = np.vstack([GUESS[:3], direction(lons)])
    assert_allclose(table @ experts, predictor.predict(ME, audience, 12.0).mean, atol=1e-5)


def test_the_weights_of_crowd_are_those_of_its_mixture_and_its_heads(forecast):
    crowd = predictor_of("crowd")
    table, weights = crowd.attention(ME, AUDIENCE, 12.0).to_numpy(), forecast.mixture.weights
    assert_allclose(table[:, 0], weights[:, :6].sum(axis=1), atol=1e-5)
    assert_allclose(np.sort(table[:, 1:]), np.sort(weights[:, 6:12]), atol=1e-5)
    assert crowd.attention().to_dict("list") == {"(own)": pytest.approx([1] * 10)}

    heads = crowd.attention(ME, AUDIENCE, 26.0, by="head")  # p1 left over 10 s before.
    assert (heads.index.name, len(heads)) == ("head", 4)
    assert_allclose(heads.sum(axis=1), 1, atol=1e-6)
    assert heads.columns[(heads == 0).all()].tolist() == ["p1"]


def test_a_model_on_fused_kernels_gives_attention_through_xla(monkeypatch):
    model, state = tiny("ame_location"), (Memory(jnp.zeros(8), jnp.zeros(8)),)
    monkeypatch.setattr(LSTM, "run", lambda self, xs: (state, None))  # The encoder needs Triton.
    read = functools.partial(attention_of, model.clone(fused=True))
    traced = jax.make_jaxpr(read)(param_shapes(model), blank_window())
    assert [x.shape for x in traced.out_avals] == [(10, 2)]


def test_ids_are_right_in_a_large_audience_that_holds_the_target(echo):
    traces = {f"v{k}": still(k, f"v{k}") for k in range(1, 151)}
    first = echo.attention(None, Audience(traces), 5.0)
    target = first.columns[10]
    table = echo.attention(traces[target], Audience(traces), 5.0)
    assert table.shape == first.shape == (3, 64)
    assert target not in table
    for found in (first, table):
        numbers = [int(name[1:]) for name in found]
        assert numbers == sorted(numbers)
        assert_allclose(found, [numbers] * 3, atol=1e-3)


def test_a_missing_or_repeated_id_gets_its_position(echo):
    traces = [Trace([], [], []), still(10), still(20, "a"), still(30, "b"), still(40, "a")]
    found = echo.attention(None, Audience(traces), 5.0).iloc[0].to_dict()
    assert found == pytest.approx({"[1]": 10, "a[2]": 20, "b": 30, "a[4]": 40}, abs=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: load("persistence").attention(ME), "persistence has no attention"),
        (lambda: load("knn").attention(ME, AUDIENCE, 5.0), "knn has no attention"),
        (lambda: own_model(Echo()).attention(by="head"), 'sow."intermediates", "attention_heads"'),
        (lambda: own_model(Echo()).attention(by="heads"), "The nearest is 'head'"),
        (lambda: own_model(Echo(seconds=4)).attention(), r"must all end in \[10, 64\]"),
        (lambda: fovjax.draw_attention(own_model(Echo()).attention()), "no attention to draw"),
    ],
)
def test_attention_that_cannot_be_given_says_why(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_figure_leads_with_the_most_followed_and_loses_no_weight():
    traces = {f"$v{k}": still(12 * k) for k in range(20)}
    table = predictor_of("crowd").attention(ME, Audience(traces), 12.0)
    figure = fovjax.draw_attention(table, traces, ME)
    figure.savefig(pdf := io.BytesIO(), format="pdf")
    assert b"/CIDFontType2" in pdf.getvalue()
    assert b"/Type3" not in pdf.getvalue()
    grid, paths = figure.axes
    labels = [label.get_text().replace(r"\$", "$") for label in grid.get_yticklabels()]
    assert labels == ["(own)", *table.iloc[:, 1:].mean().nlargest(12).index, "8 more"]
    assert_allclose(sum(x.get_array().filled(0) for x in grid.images).sum(axis=0), 1, atol=1e-5)
    assert_allclose(paths.collections[0].get_offsets()[:, 1], traces[labels[1]].lon[0])
    with pytest.raises(InputError, match="has no viewer"):
        fovjax.draw_attention(table, {})


def test_the_command_draws_the_attention(tmp_path, monkeypatch):
    compiled = predictor_of("crowd")
    monkeypatch.setattr(fovjax, "load", lambda name, compass: compiled)
    rows = [f"v,{k},{t},{30 * k + t},0" for k in range(3) for t in range(20)]
    (tmp_path / "t.csv").write_text("\n".join(["video,viewer,time,lon,lat", *rows]))
    picture = tmp_path / "attention.png"
    main(["predict", str(tmp_path / "t.csv"), "--viewer=1", "--now=5", f"--attention={picture}"])
    assert picture.read_bytes().startswith(b"\x89PNG")

"""The ONNX export: agreement with `predict`, refusals, and the translation of primitives."""

import contextlib
import json
import os
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax

import fovjax
from fovjax.cli import main
from fovjax.exports import Description, Export
from fovjax.forecasts.spread import UNINFORMED
from fovjax.geometry.tiles import Grid
from fovjax.serving.onnx import history, vectors, writer
from fovjax.serving.onnx.graph import Graph
from fovjax.serving.onnx.translation import translate
from tests import docs
from tests.arrays import assert_allclose
from tests.helpers import random_params
from tests.serving.common import load

# This follows the docs' Python client. It also runs the test vectors, and saves all answers.
CLIENT = """
import json
answers = dict(mean=mean, centers=centers, path=path, tiles=tiles)
def read(type, shape, offset):
    return np.fromfile("crowd_onnx/vectors.bin", type, np.prod(shape), "", offset).reshape(shape)
for case in json.load(open("crowd_onnx/vectors.json"))["cases"]:
    feeds = {name: read(**x) for name, x in case["inputs"].items()}
    for name, x in case["outputs"].items():
        answers[f"{name} {case['name']}"] = [session.run([name], feeds)[0], read(**x)]
np.savez("answers.npz", **answers)
"""


def assert_agree(name, actual, expected):
    gap = actual - expected
    is_angle = name.startswith(("centers", "path"))
    assert np.abs(np.deg2rad((gap + 180) % 360 - 180) if is_angle else gap).max() < 1e-3, name


def export_of(model, **fields):
    return Export(Description.of(model, **fields), model, random_params(model), UNINFORMED)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder in which the docs' command has been run."""
    with contextlib.chdir(home := tmp_path_factory.mktemp("onnx")):
        main(*docs.commands("docs/onnx.md", "fovjax"))
    return home


@pytest.mark.slow
def test_the_shipped_model_agrees_with_predict_given_only_onnxruntime_and_numpy(home, monkeypatch):
    monkeypatch.chdir(home)
    time = np.arange(600) / 10
    traces = [fovjax.Trace(time, 25 * k + 9 * time, 20 * np.sin(time + k), k) for k in range(9)]
    fovjax.Audience(traces).save("coaster.npz")
    server, client, _ = docs.blocks("docs/onnx.md")
    exec(server, {})
    blocked = "import sys; sys.modules.update(fovjax=None, jax=None, flax=None, onnx=None)\n"
    subprocess.run([sys.executable, "-c", blocked + client + CLIENT], check=True)

    answers = dict(np.load("answers.npz"))
    me = fovjax.Trace([41.6, 41.8, 42.0], [10, 14, 19], [0, 1, 1])
    live = load("crowd").predict(me, fovjax.Audience(traces))
    expected = live.mean, live.centers(), live.at(42 + np.arange(51) / 5), live.tiles(6, 12)
    for name, values in zip(("mean", "centers", "path", "tiles"), expected, strict=True):
        assert_agree(name, answers.pop(name), values)
    assert len(answers) == 4 * 34
    for name, pair in answers.items():
        assert_agree(name, *pair)


@pytest.mark.slow
def test_the_file_is_standard_and_small_and_has_the_terms_but_no_path(home):
    content = (home / "crowd_onnx/model.onnx").read_bytes()
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    assert len(content) < 1.5e6
    # Unity's runtime has no loops, no branches and no constants of 16 bits.
    assert not {x.op_type for x in model.graph.node} & {"If", "Loop"}
    assert onnx.TensorProto.INT16 not in {x.data_type for x in model.graph.initializer}
    assert not any(os.fsencode(x) in content for x in (home, docs.ROOT, sys.prefix, ".py"))
    signature = json.loads((home / "crowd_onnx/signature.json").read_text())
    assert json.loads(model.metadata_props[0].value) == signature
    data = fovjax.exports.describe("crowd").data
    assert data
    assert all(signature["terms"][name]["terms"] == x.terms for name, x in data.items())


@pytest.mark.slow
def test_a_long_log_keeps_its_last_rows_and_an_impossible_time_gives_nan(home):
    session = onnxruntime.InferenceSession(home / "crowd_onnx/model.onnx")
    time = np.arange(40_000) / 100
    log = np.column_stack([time, 50 * np.sin(time), 10 * np.cos(time)])

    def mean(samples, now=time[-1]):
        nobody = np.zeros((0, 902, 2), np.int16)
        return session.run(None, {"samples": samples, "now": [now], "audience": nobody})[0]

    assert_allclose(mean(log), mean(log[-1100:]), atol=1e-6)
    assert all(np.isnan(mean(log, now)).all() for now in (-1.0, 1e300, np.nan))


@pytest.mark.slow
def test_a_slice_for_another_stretch_is_not_used_and_one_with_no_mark_is(home):
    session, time = (
        onnxruntime.InferenceSession(home / "crowd_onnx/model.onnx"),
        np.arange(600) / 10,
    )
    audience = fovjax.Audience([fovjax.Trace(time, 9 * time + k, 0 * time + k) for k in range(5)])

    def mean(others):
        inputs = {"samples": np.array([[42.0, 19, 1]]), "now": [42.0], "audience": others}
        return session.run(["mean"], inputs)[0]

    right, alone = mean(audience.slice(42)), mean(audience.slice(42)[:0])
    assert np.abs(right - alone).max() > 0.1
    for stale in (audience.slice(0), audience.slice(39.9), audience.slice(50)[2:4]):
        assert_allclose(mean(stale), alone, atol=1e-6)
    unmarked = audience.slice(42)
    unmarked[:, -1] = unmarked[:, -2]  # As commit 9c12629 wrote it.
    assert_allclose(mean(unmarked), right, atol=1e-6)


class Recurrent(fovjax.Model):
    """Needs a history and an audience, ends its past before `now`, and draws random numbers."""

    reads = ("others",)

    @nn.compact
    def __call__(self, window):
        own = nn.RNN(nn.GRUCell(6))(window.past_moments[None])[0]
        others = window.others.erased().moments[:, 10:].mean(axis=0)
        return fovjax.Moments(own + others + jax.random.uniform(self.make_rng("latent"), (10, 6)))


@pytest.mark.slow
def test_a_model_of_ones_own_keeps_its_limits_and_a_wrong_graph_is_refused(tmp_path, monkeypatch):
    export = export_of(Recurrent(), horizon=3, history=2.5, config={"data": {"max_others": 4}})
    requests = vectors.cases(export, Grid(2, 4), 1.25)
    monkeypatch.setattr(vectors, "cases", lambda *_: requests)  # Both checks below share them.
    assert writer.write(export, tmp_path / "mine", Grid(2, 4)) < 1e-3
    cases = json.loads((tmp_path / "mine/vectors.json").read_text())["cases"]
    shapes = [x["shape"] for x in cases[0]["outputs"].values()]
    assert shapes == [[3, 3], [3, 2], [16, 2], [3, 2, 4]]
    values = np.fromfile(tmp_path / "mine/vectors.bin", np.float32)
    refused = {x["name"] for x in cases if np.isnan(values[x["outputs"]["mean"]["offset"] // 4])}
    assert refused == {"no sample", "no audience"}

    graph = onnx.load(tmp_path / "mine/model.onnx")
    for node in graph.graph.node:
        node.op_type = node.op_type.replace("Ceil", "Floor")
    monkeypatch.setattr(writer.function, "build", lambda *_: graph)
    with pytest.raises(fovjax.InputError, match=r"off the model's in the case .* Nothing was"):
        writer.write(export, tmp_path / "wrong", Grid(2, 4))
    assert not (tmp_path / "wrong").exists()


class Spectral(fovjax.Model):
    learned = False

    def __call__(self, window):
        spectrum = jnp.abs(jnp.fft.fft(window.past_moments))
        return fovjax.Moments(spectrum + jnp.tanh(spectrum.astype(jnp.bfloat16)))


@pytest.mark.parametrize(
    ("model", "fields", "message"),
    [
        (Spectral(), {}, "`fft`, `tanh` of bfloat16"),
        (fovjax.models.build("others_heatmap"), {}, "reads others_heatmap"),
        (fovjax.models.build("knn"), {"config": {"data": {"max_others": 65}}}, "up to 65 other"),
    ],
)
def test_a_model_that_cannot_be_exported_is_told_why(model, fields, message, tmp_path, monkeypatch):
    def log_of(graph, samples):  # The rules of playback take seconds to translate.
        return history.Log(graph.input([9, 5], float), *[graph.input([], float)] * 2)

    monkeypatch.setattr(writer.function, "log_of", log_of)
    with pytest.raises(fovjax.InputError, match=message):
        writer.write(export_of(model, **fields), tmp_path / "new", Grid(2, 4))
    assert not (tmp_path / "new").exists()


def test_the_command_refuses_a_used_folder_a_platform_and_a_missing_extra(tmp_path, monkeypatch):
    command = ["export", "persistence", "--format=onnx", f"--out={tmp_path}"]
    (tmp_path / "model.mlirbc").touch()
    with pytest.raises(SystemExit, match="would be overwritten"):
        main(command)
    with pytest.raises(SystemExit, match="Leave out --platform"):
        main([*command, "--platform=cuda"])
    monkeypatch.delitem(sys.modules, "fovjax.serving.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(SystemExit, match=r"needs onnx.*pip install '\.\[onnx\]'"):
        main(command)


def arithmetic(x, k):
    y = jnp.round(x)  # It has ties and zeros.
    return (
        *(jnp.arctan2(a, y[::-1]) for a in (x, y + 0.5)),
        *(f(x) for f in (nn.softplus, nn.elu, nn.gelu, lax.erfc, jnp.cbrt, jnp.exp2, lax.round)),
        *(x**-2, x % 0.7, k // 2, k % 3, k & 6, jnp.isfinite(1 / y), (x > 0) != (y > 0)),
        lax.select_n(jnp.abs(k) % 3, k, 2 * k, -k),
        jnp.einsum("abc,adc->dba", x, x[:, :2]),
        *(x.prod(axis=0), (x > 1).any(axis=(0, 2)), y.argmin(axis=1), x[:0].sum(axis=0)),
        *(lax.cummin(x, 2, reverse=True), jnp.cumprod(x, 1), lax.cumsum(x, 1, reverse=True)),
        *(jnp.argsort(y, axis=1), jnp.lexsort([x[0, 0], y[1, 0]]), *lax.top_k(y + 1, 2)),
    )


def indexing(x, k):
    return (
        *(x[k], x[:, k, ::-2], x[k, :, k[::-1]], x.at[:, k].get(mode="fill", fill_value=7)),
        jnp.take_along_axis(x, x.argsort(axis=1), axis=1),
        jax.vmap(lambda start: lax.dynamic_slice(x, (1, start, start), (2, 2, 3)))(k),
        lax.dynamic_slice_in_dim(x, k[2], 2, axis=1),
        lax.dynamic_update_slice(x, -x[:2, :2, :2], (k[0], k[2], k[1])),
        *(x.at[:, k].add(1.5), x.at[k, 1].max(0.5, mode="clip"), x.at[1:, ::2].set(x[:2, :2])),
        lax.pad(x, x[0, 0, 0], [(1, -1, 0), (-1, 2, 2), (0, 0, 1)]),
        *(jnp.tile(x, (1, 2, 1)), jnp.repeat(x, 3, axis=2), jnp.stack(jnp.unstack(x), axis=2)),
    )


def layers(x, k):
    numbers, kernel = ("NWC", "WIO", "NWC"), x[:2, :2, :4]
    return (
        lax.conv_general_dilated(x[..., :4], kernel, [2], [(1, 2)], [2], [3], numbers, 2),
        nn.max_pool(x, (3,), (2,), "SAME"),
        nn.avg_pool(x, (2, 2)),
        nn.dot_product_attention(x, x[::-1], x, mask=(k[:3] > 0)[None, None]),
        *lax.scan(lambda c, row: (c * x[0] + row, c.sum()), jnp.ones((4, 5)), x, reverse=True),
        lax.while_loop(lambda c: c.sum() < 9 * k[2], lambda c: c + jnp.abs(x[0]), x[1]),
        lax.switch(k[0], [jnp.sin, jnp.cos, jax.checkpoint(jnp.tanh)], x),
    )


@pytest.mark.parametrize("function", [arithmetic, indexing, layers])
def test_translated_primitives_give_what_jax_gives(function):
    x = np.random.default_rng(0).normal(size=(3, 4, 5)).astype(np.float32)
    k = np.array([2, -1, 9, 0, 2], np.int32)  # As indices, they repeat and go out of range.
    graph = Graph()
    inputs = graph.input(x.shape, x.dtype, "x"), graph.input(k.shape, k.dtype, "k")
    outputs = translate(graph, function, *inputs)
    model = graph.model({f"y{n}": y for n, y in enumerate(outputs)})
    onnx.checker.check_model(model, full_check=True)
    actual = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x, "k": k})
    for n, (a, b) in enumerate(zip(actual, jax.jit(function)(x, k), strict=True)):
        assert_allclose(a, np.asarray(b), rtol=1e-5, atol=1e-5, strict=True, err_msg=f"output {n}")

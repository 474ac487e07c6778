"""The ONNX export: agreement with `predict` and with a session, and refusals."""

import contextlib
import copy
import functools
import itertools
import json
import os
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest

import fovjax
from fovjax.cli import main
from fovjax.data import corpus, windows
from fovjax.exports import Description, Export
from fovjax.forecasts.spread import UNINFORMED
from fovjax.geometry.frames import FPS, HELD_FRAMES, complete
from fovjax.geometry.tiles import Grid
from fovjax.serving.onnx import function, history, vectors, writer
from fovjax.serving.onnx.graph import Graph
from fovjax.serving.onnx.translation import translate
from fovjax.traces.trace import as_viewings
from tests import docs
from tests.arrays import assert_allclose
from tests.helpers import random_params
from tests.serving.common import load
from tests.serving.live_logs import EVENTS, SEEDS, assert_same, live_log, read, served, session_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*Dropped")]

# This follows the docs' Python client. It also runs the test vectors, and saves all answers.
CLIENT = """
import json
answers = dict(mean=mean, centers=centers, path=path, tiles=tiles)
def read(type, shape, offset):
    return np.fromfile("crowd_onnx/vectors.bin", type, np.prod(shape), "", offset).reshape(shape)
for case in json.load(open("crowd_onnx/vectors.json"))["cases"]:
    feeds = {name: read(**x) for name, x in case["inputs"].items()}
    for (name, x), found in zip(case["outputs"].items(), session.run([*case["outputs"]], feeds)):
        answers[f"{name} {case['name']}"] = [found, read(**x)]
np.savez("answers.npz", **answers)
"""


def assert_agree(name, actual, expected):
    gap = actual - expected
    is_angle = name.startswith(("centers", "path"))
    assert np.abs(np.deg2rad((gap + 180) % 360 - 180) if is_angle else gap).max() < 1e-3, name


def export_of(model, **fields):
    return Export(Description.of(model, **fields), model, random_params(model), UNINFORMED)


@pytest.fixture(scope="module", autouse=True)
def shared_rules():
    """Translate the rules of playback once. They take seconds, and every graph begins with them."""
    log_of, first = function.log_of, {}

    def shared(graph, samples):
        if not first:
            first.update(log=log_of(graph, samples), count=next(graph._numbers))
            first["tables"] = {k: copy.copy(x) for k, x in vars(graph).items() if type(x) is dict}
        vars(graph).update({k: copy.copy(x) for k, x in first["tables"].items()})
        graph._numbers = itertools.count(first["count"])
        return first["log"]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(function, "log_of", shared)
        yield


@pytest.fixture(scope="module")
def shipped(home):
    return writer._open((home / "crowd_onnx/model.onnx").read_bytes())


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder in which the docs' command has been run."""
    with contextlib.chdir(home := tmp_path_factory.mktemp("onnx")):
        main(*docs.commands("docs/onnx.md", "fovjax"))
    return home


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


def test_a_long_log_keeps_its_last_rows_and_an_impossible_time_gives_nan(shipped):
    time = np.arange(40_000) / 100
    log = np.column_stack([time, 50 * np.sin(time), 10 * np.cos(time)])

    def mean(samples, now=time[-1]):
        nobody = np.zeros((0, 902, 2), np.int16)
        return shipped.run(None, {"samples": samples, "now": [now], "audience": nobody})[0]

    assert_allclose(mean(log), mean(log[-1100:]), atol=1e-6)
    assert all(np.isnan(mean(log, now)).all() for now in (-1.0, 1e300, np.nan))


def test_a_slice_for_another_stretch_is_not_used_and_one_with_no_mark_is(shipped):
    time = np.arange(600) / 10
    audience = fovjax.Audience([fovjax.Trace(time, 9 * time + k, 0 * time + k) for k in range(5)])

    def mean(others):
        inputs = {"samples": np.array([[42.0, 19, 1]]), "now": [42.0], "audience": others}
        return shipped.run(["mean"], inputs)[0]

    right, alone = mean(audience.slice(42)), mean(audience.slice(42)[:0])
    assert np.abs(right - alone).max() > 0.1
    for stale in (audience.slice(0), audience.slice(39.9), audience.slice(50)[2:4]):
        assert_allclose(mean(stale), alone, atol=1e-6)
    unmarked = audience.slice(42)
    unmarked[:, -1] = unmarked[:, -2]  # As release 0.3.0 wrote it.
    assert_allclose(mean(unmarked), right, atol=1e-6)


class Recurrent(fovjax.Model):
    """Needs a history and an audience, ends its past before `now`, and draws random numbers."""

    reads = ("others",)

    @nn.compact
    def __call__(self, window):
        own = nn.RNN(nn.GRUCell(6))(window.past_moments[None])[0]
        others = window.others.erased().moments[:, 10:].mean(axis=0)
        own += nn.Dense(6)(jnp.ones(3) / 3)[None]  # This product is computed during the export.
        return fovjax.Moments(own + others + jax.random.uniform(self.make_rng("latent"), (10, 6)))


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    """An export of `Recurrent`, and the folder of its graph."""
    export = export_of(Recurrent(), horizon=3, history=2.5, config={"data": {"max_others": 4}})
    folder = tmp_path_factory.mktemp("mine")
    assert writer.write(export, folder, Grid(2, 4)) < 1e-3
    return export, folder


@pytest.fixture
def three_cases(monkeypatch):
    every = vectors._requests
    monkeypatch.setattr(vectors, "_requests", lambda rng: itertools.islice(every(rng), 3))


def test_a_model_of_ones_own_keeps_its_limits(mine):
    _, folder = mine
    cases = json.loads((folder / "vectors.json").read_text())["cases"]
    shapes = [x["shape"] for x in cases[0]["outputs"].values()]
    assert shapes == [[3, 3], [3, 2], [16, 2], [3, 2, 4]]
    values = np.fromfile(folder / "vectors.bin", np.float32)
    refused = {x["name"] for x in cases if np.isnan(values[x["outputs"]["mean"]["offset"] // 4])}
    assert refused == {"no sample", "no audience"}


def test_the_files_are_the_same_where_products_are_rounded(mine, three_cases, tmp_path):
    export, folder = mine
    with jax.default_matmul_precision("F16_F16_F16"):  # Even a CPU rounds them under this setting.
        writer.write(export, tmp_path, Grid(2, 4))
    assert (folder / "model.onnx").read_bytes() == (tmp_path / "model.onnx").read_bytes()
    assert (folder / "vectors.bin").read_bytes().startswith((tmp_path / "vectors.bin").read_bytes())


def test_a_wrong_graph_is_refused(tmp_path, monkeypatch):
    graph, zeros = Graph(), np.zeros(2, np.float32)
    now = graph.cast(graph.input([1], float, "now"), np.float32)
    model = graph.model(dict.fromkeys(function.OUTPUTS, now))
    monkeypatch.setattr(function, "build", lambda *_: model)
    for outputs, message in [
        ({"mean": zeros}, r"mean is 0.002 off the model's in the case .late.\. Nothing was"),
        ({"mean": zeros * np.nan}, "mean is nan off"),
        ({}, 'answers the case "late", which the model refuses'),
    ]:
        case = vectors.Case("late", {"now": np.array([0.002])}, outputs)
        monkeypatch.setattr(vectors, "cases", lambda *_, case=case: [case])
        with pytest.raises(fovjax.InputError, match=message):
            writer.write(load("persistence").export, tmp_path / "wrong")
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
def test_a_model_that_cannot_be_exported_is_told_why(model, fields, message, tmp_path):
    with pytest.raises(fovjax.InputError, match=message):
        writer.write(export_of(model, **fields), tmp_path / "new", Grid(2, 4))
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("form", "name"), [("onnx", "model.onnx"), ("stablehlo", "model.jaxexport")]
)
def test_a_users_own_model_file_is_not_taken_for_an_earlier_export(form, name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(SystemExit, match=f"{name} would be overwritten"):
        main(["export", "crowd", f"--format={form}", f"--out={tmp_path}"])
    assert (tmp_path / name).read_text() == "mine"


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


@pytest.fixture(scope="module")
def graph():
    """The part of the ONNX graph that makes the past, in ONNX Runtime."""
    graph, past_of = Graph(), functools.partial(history.past_of, 10, True)
    samples, now = graph.input(["count", 3], float, "samples"), graph.input([1], float, "now")
    with jax.enable_x64(True):
        past, known, paused, *_ = translate(graph, past_of, function.log_of(graph, samples), now)
    model = graph.model({"past": past, "known": known, "paused": paused})
    session = writer._open(model.SerializeToString())

    def run(rows, now):
        past, known, paused = session.run(None, {"samples": rows, "now": np.array([now])})
        return complete(past, known, paused=paused)

    return run


def test_a_session_a_table_the_corpus_and_the_graph_get_the_same_past(graph):
    logs = [live_log(seed) for seed in SEEDS]
    tables = read(rows for rows, _, _ in logs)
    packed = corpus.pack(as_viewings(read(np.r_[rows, rest] for rows, rest, _ in logs)))
    # The window's past ends at the frame, so a sample that is taken after it is not yet known.
    packed, each = packed._replace(delay=packed.delay + 1), np.arange(len(logs))
    addresses = windows.Address(each, np.array([frame + 1 for _, _, frame in logs]), each)
    gather = jax.jit(jax.vmap(lambda x, address: windows.gather_window(x, address, ()), (None, 0)))
    trained = jax.device_get(gather(packed, addresses).past)

    for seed, (rows, _, frame) in enumerate(logs):
        session, table = session_of(rows), tables[f"{seed:03}"]["me"]
        assert session.trace.now == table.now == pytest.approx(frame / FPS)
        expected = served(session)
        assert_same(served(table), expected, f"table {seed}")
        assert_same(graph(rows, table.now), expected, f"graph {seed}")
        assert_same(type(trained)(*(x[seed] for x in trained)), expected, f"corpus {seed}")
    assert {HELD_FRAMES, 300} < set(trained.valid.sum(axis=(1, 2)).tolist())


def test_the_graph_follows_a_session_at_any_time_and_on_any_clock(graph):
    for seed in SEEDS:
        rng, (rows, _, _) = np.random.default_rng(seed), live_log(seed)
        rows[:, 0] = [rows[:, 0], np.floor(rows[:, 0] * 4) / 4, np.float32(rows[:, 0])][
            seed // len(EVENTS) % 3
        ]
        session = session_of(rows)
        for now in session.trace.now + rng.uniform([-1, 0, 0, 0], [0, 0.1, 4, 30]):
            assert_same(graph(rows, now), served(session, now), f"{seed} at {now}")


@pytest.mark.parametrize("filler", [np.nan, -1])
def test_the_graph_follows_a_session_through_a_long_loss_and_to_a_short_loops_start(graph, filler):
    time = np.arange(4000) / 100
    rows = np.c_[time, 100 + 9 * time, np.cos(time)]
    assert_same(graph(rows[:900], 0.0), served(session_of(rows[:900]), 0.0), "loop")
    rows[900:, 1:] = filler
    assert_same(graph(rows, time[-1]), served(session_of(rows)), "lost")

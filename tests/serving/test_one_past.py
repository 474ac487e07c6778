"""A session, a table, the training corpus and the ONNX graph get the same past from a live log."""

import functools

import jax
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import fovjax
from fovjax.data import corpus, windows
from fovjax.geometry.frames import FPS, HELD_FRAMES, complete
from fovjax.serving.onnx import function, history
from fovjax.serving.onnx.graph import Graph
from fovjax.serving.onnx.translation import translate
from fovjax.serving.predictor import _request
from fovjax.traces import reader
from tests.arrays import assert_allclose, assert_array_equal
from tests.serving.common import load

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*Dropped")]

FILLERS = {"zeros": 0, "nan": np.nan, "code": -999}
EVENTS = ("pause", "creep", "back", "forward", "late", "twice", "headset off", *FILLERS)
SEEDS = range(40)


def live_log(seed):
    """Return the rows that have come by a frame of the video, and those of the next seconds."""
    rng, rows, tick = np.random.default_rng(seed), [], 0
    rate = rng.choice([5, 10, 30, 60, 90, 300])

    def play(fifths, speed=1, filler=None, creep=0.0):
        nonlocal tick
        count = fifths * rate // 5
        for k in range(count):
            tick, wave = tick + speed, seed + len(rows) / rate
            head = [100 + 60 * np.sin(wave / 2), 20 * np.cos(wave / 1.3)]
            time = tick / rate + creep * min(k, count - 1 - k)
            rows.append([time, *(head if filler is None else [filler] * 2)])

    play(70)
    for event in [*rng.choice(EVENTS, 3), EVENTS[seed % len(EVENTS)]]:
        play(rng.integers(8, 20))
        if event == "headset off":
            play(rng.integers(8, 12), speed=0, filler=np.nan)
            play(1)
        elif event in ("pause", "creep"):
            play(rng.integers(5, 9), speed=0, creep=1e-7 * (event == "creep"))
        elif event in FILLERS:
            play(rng.choice([2, 8]), filler=FILLERS[event])
        elif event in ("back", "forward"):
            tick += rate * (-3 if event == "back" else 7)
            play(rng.choice([1, 3]))
        else:
            packet = rows[-rate : -rate // 2]
            rows[-rate : -rate // 2] = packet * (event == "twice")
            rows += packet
    play(rng.choice([0, 0, 1, 9]))
    count, frame = len(rows), tick * FPS // rate
    play(20)
    return np.array(rows[:count]), np.array(rows[count:]), frame


@pytest.fixture(scope="module")
def graph():
    """The part of the ONNX graph that makes the past, in ONNX Runtime."""
    graph, past_of = Graph(), functools.partial(history.past_of, 10, True)
    samples, now = graph.input(["n", 3], float, "samples"), graph.input([1], float, "now")
    with jax.enable_x64(True):
        past, known, paused, *_ = translate(graph, past_of, function.log_of(graph, samples), now)
    model = graph.model({"past": past, "known": known, "paused": paused})
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def run(rows, now):
        past, known, paused = session.run(None, {"samples": rows, "now": np.array([now])})
        return complete(past, known, paused=paused)

    return run


def served(me, now=None):
    packer, request = load("persistence")._packer, _request(me, None, now)
    inputs = packer.empty([request])
    packer.pack(request, inputs)
    return past_on_device(inputs, packer)


@functools.partial(jax.jit, static_argnums=1)
def past_on_device(inputs, packer):
    return packer.unpack(inputs)[0].past


def session_of(rows):
    session = load("persistence").session()
    for packet in np.array_split(rows, 4):
        session.add(*packet.T)
        assert session.trace
    return session


def read(logs):
    tables = (pd.DataFrame(x, columns=["time", "lon", "lat"]) for x in logs)
    whole = pd.concat(x.assign(video=f"{k:03}", viewer="me") for k, x in enumerate(tables))
    return fovjax.read_traces(whole, clock="video")


def assert_same(found, expected, message):
    assert_array_equal(found.valid, expected.valid, message)
    assert_allclose(found.directions, expected.directions, atol=2e-5, err_msg=message)


def test_all_four_get_the_same_past(graph):
    logs = [live_log(seed) for seed in SEEDS]
    tables = read(rows for rows, _, _ in logs)
    packed = corpus.pack(reader.as_viewings(read(np.r_[rows, rest] for rows, rest, _ in logs)))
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

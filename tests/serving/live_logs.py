"""Generated logs of a live player, and the past that a model is shown of them."""

import functools

import jax
import numpy as np
import pandas as pd

import fovjax
from fovjax.geometry.frames import FPS
from fovjax.serving.predictor import _request
from tests.arrays import assert_allclose, assert_array_equal
from tests.serving.common import load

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


def served(me, now=None):
    packer, request = load("persistence")._packer, _request(me, None, now, None)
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

"""The traces and predictors that the tests of serving share, so that each compiles only once."""

import functools

import jax
import numpy as np

import fovjax
from fovjax import Audience, Predictor, Trace, sphere
from fovjax.exports import Description, Export
from tests.helpers import direction, random_params, tiny

SPREAD = np.tile(np.linspace(1, 90, 64, dtype=np.float32), (10, 1))

load = functools.cache(fovjax.load)


def made(name, **description):
    """A small model with random parameters, which reads four other viewers."""
    model = tiny(name)
    params = jax.tree.map(lambda x: np.asarray(x) / 2, random_params(model))
    fields = {"config": {"data": {"max_others": 4}}} | description
    return Predictor(Export(Description.of(model, **fields), model, params, SPREAD))


def trace(viewer, seed, start=0.0, end=30.0, rate=5):
    rng, time = np.random.default_rng(seed), np.arange(start, end, 1 / rate)
    lon, lat = (rng.normal(0, size, len(time)).cumsum() for size in (8, 1))
    return Trace(time, lon + 170, lat, viewer)


def turning(now, rate=5, speed=40, viewer="me"):
    """A head that turns right along the equator, and is at longitude 170 at the time `now`."""
    time = now - np.arange(round(min(now, 4) * rate), -1, -1) / rate
    return Trace(time, 170 + speed * (time - now), 0 * time, viewer)


def part(whole, kept, viewer=None):
    return Trace(whole.time[kept], whole.lon[kept], whole.lat[kept], viewer)


def paused(whole, at):
    rows = np.c_[whole.time, whole.lon, whole.lat]
    rows = np.insert(rows, at, rows[at] + np.array([[0, 90, 0]] * 9), axis=0)
    return Trace(*rows.T, whole.viewer)


def session_of(trace, audience=None, name="crowd"):
    session = load(name).session(audience, trace.viewer)
    session.add(trace.time, trace.lon, trace.lat)
    return session


def apart(first, second):
    """The degrees between directions that are given as longitude and latitude."""
    return sphere.great_circle(*(direction(*np.atleast_2d(x).T) for x in (first, second)))


ME = trace("me", 0, start=0.07)
OTHERS = {f"p{k}": trace(f"p{k}", k, 0.01 * k, 12 + 3 * k, 5 * k) for k in range(1, 7)}
AUDIENCE = Audience(OTHERS)
SIZES = np.tile([10, 20, 40, 80], (6, 12, 1))

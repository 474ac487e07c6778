"""Times the shipped model on one core, as a streaming server would call it."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np

import fovjax
from experiments.benchmarks import live_events, process, workload
from experiments.benchmarks.bench import Bench, Measurement, Row
from experiments.benchmarks.timing import peak_host_bytes, summary, timed
from fovjax import Audience, Prediction, Session, Trace, sphere

OTHERS, VIEWERS, ROUNDS = 50, 256, 8
RATE, SEGMENT, BUFFER = 30, 2, 3  # Samples a second, and the seconds of a segment and before it.
TILES, LEVELS = (6, 12), 5
BUDGETS = 1.5, 8  # Each request has a random budget between these multiples of the lowest levels.

_RESTART = """
import sys, fovjax
session = fovjax.load().session(fovjax.Audience.load(sys.argv[1]))
session.add([19.8, 20.0], [10, 14], [0, 1])
forecast = session.predict()
print(f"first forecast {forecast.mean[0, 0]}", flush=True)
print(f"first plan {forecast.during(23, 25).plan([[[1, 2]] * 12] * 6, 100).sum()}", flush=True)
"""


def predictor(bench: Bench) -> Iterator[Row]:
    """Time the shipped model as a server on one CPU core: requests, audiences and restarts."""
    measurements: dict[str, Measurement] = {
        "samples to plan, video of 1 minute": partial(requests, 60),
        "samples to plan, video of 2 hours": partial(requests, 7200),
        "video of 2 hours": new_places,
        "live event of 1,000 sharing sessions": live_events.requests,
        "audience of 10,000": partial(audiences, 10_000),
        "new process": restarts,
    }
    for work, measurement in measurements.items():
        pinned = partial(_on_one_core, measurement)
        yield from bench.measure(work, pinned, {"JAX_PLATFORMS": "cpu"}, device="1 CPU core")


def live_hour(bench: Bench) -> Iterator[Row]:
    """Measure the memory of an hour of 1,000 sharing sessions. This takes a quarter of an hour."""
    pinned = partial(_on_one_core, live_events.memory)
    yield from bench.measure("live event", pinned, {"JAX_PLATFORMS": "cpu"}, device="1 CPU core")


def requests(seconds: int) -> Iterator[Row]:
    """Time requests from samples to a plan, for viewers all over a video of `seconds`.

    In each round, every viewer reports the samples of one more segment, and gets the plan for a
    later one. The first round compiles, and is not timed.

    Yields:
        The rate in batches and the latency of single requests, with a session for each viewer and
        with a new `Trace` for each request.
    """
    model, rng = fovjax.load(), np.random.default_rng(0)
    *others, live = simulated(OTHERS + 1, seconds)
    audience = Audience(others)
    sizes = (1e4 * rng.lognormal(0, 0.5, (*TILES, 1)) * 2 ** np.arange(LEVELS)).round()
    budgets = sizes[..., 0].sum() * rng.permutation(np.geomspace(*BUDGETS, num=VIEWERS))
    starts = rng.integers(10 * RATE, (seconds - 10 - ROUNDS * SEGMENT) * RATE, VIEWERS)
    rounds = [(starts + k * SEGMENT * RATE).tolist() for k in range(ROUNDS)]  # Samples so far.

    def new_sessions() -> list[Session]:
        sessions = [model.session(audience, f"live{k}") for k in range(VIEWERS)]
        for session, start in zip(sessions, starts.tolist(), strict=True):
            session.add(*_samples(live, start - SEGMENT * RATE, 10 - SEGMENT))
        return sessions

    def viewer(session: Session | None, end: int) -> Session | Trace:
        if session is None:
            return Trace(*_samples(live, end, 10))
        session.add(*_samples(live, end, SEGMENT))
        return session

    def segment(forecast: Prediction, end: int) -> Prediction:
        start = end // RATE + BUFFER  # Segments begin on whole seconds, and requests do not.
        return forecast.during(start, start + SEGMENT)

    def serve_one(session: Session | None, end: int, budget: float) -> None:
        segment(model.predict(viewer(session, end), audience), end).plan(sizes, budget)

    def serve_batch(sessions: list[Session] | list[None], ends: list[int]) -> None:
        forecasts = model.predict_batch(map(viewer, sessions, ends), audience)
        fovjax.plan_batch(map(segment, forecasts, ends), sizes, budgets)

    for given, make in (("sessions", new_sessions), ("traces", lambda: [None] * VIEWERS)):
        sessions = make()
        rates = [VIEWERS / timed(serve_batch, sessions, ends)[1] for ends in rounds]
        row = {"work": f"{given}, in batches", "unit": "viewers/s", "target": 2000}
        yield row | summary(rates[1:]) | {"peak_bytes": peak_host_bytes()}
        sessions = make()
        every = (x for ends in rounds for x in zip(sessions, ends, budgets, strict=True))
        latencies = [timed(serve_one, *request)[1] for request in every]
        yield _latency(f"{given}, one at a time", latencies[VIEWERS:]) | {"target": 1.5}


def new_places() -> Iterator[Row]:
    """Time forecasts in a two-hour video, each at a video time that no earlier request covered."""
    *others, live = simulated(OTHERS + 1, 7200)
    model, audience = fovjax.load(), Audience(others)
    ends = range(20 * RATE, 7100 * RATE, 40 * RATE + 1)
    recent = (Trace(*_samples(live, end, 10)) for end in ends)
    latencies = [timed(lambda x: model.predict(x, audience).mean, x)[1] for x in recent]
    yield _latency("a forecast at a new place", latencies[1:])


def audiences(viewers: int) -> Iterator[Row]:
    """Time building, extending, saving and loading an audience of many viewings of a minute."""
    traces, model = simulated(viewers + 100, 60), fovjax.load()
    audience, building = timed(Audience, traces[:viewers])
    predict = partial(model.predict, None, audience, 20.0)
    predict()
    pairs = [(timed(audience.add, trace)[1], timed(predict)[1]) for trace in traces[viewers:]]
    yield _latency("adding a viewer", [adding for adding, _ in pairs]) | {"target": 10}
    yield _latency("the forecast after that", [predicting for _, predicting in pairs])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "audience.npz")
        saving, loading = timed(audience.save, path)[1], timed(Audience.load, path)[1]
    for work, seconds in {"building": building, "saving": saving, "loading": loading}.items():
        yield {"work": work, "median": seconds, "unit": "s"}


def restarts(count: int = 5) -> Iterator[Row]:
    """Time new processes up to their first forecast and plan: one uncached, and `count` cached."""
    with tempfile.TemporaryDirectory() as folder:
        Audience(simulated(OTHERS, 60)).save(path := Path(folder, "audience.npz"))
        env = process.with_caches_in(Path(folder))
        runs = [process.run(["-c", _RESTART, str(path)], 600, env) for _ in range(1 + count)]
    for work, target in (("first forecast", {"target": 3}), ("first plan", {})):
        empty, *warm = (next(time for time, text in run if work in text) for run in runs)
        yield {"work": f"{work}, empty cache", "unit": "s", "median": empty}
        yield {"work": f"{work}, warm cache", "unit": "s"} | summary(warm) | target


def _on_one_core(measurement: Measurement) -> Iterator[Row]:
    if hasattr(os, "sched_setaffinity"):  # JAX counts the cores when it first computes something.
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    return (row | {"version": f"jax {jax.__version__}"} for row in measurement())


def _latency(work: str, seconds: list[float]) -> Row:
    """Return a row with the median and the 5th and 95th percentile of some times."""
    return {"work": work, "unit": "ms"} | summary([1e3 * x for x in seconds], tail=5)


def simulated(count: int, seconds: int) -> list[Trace]:
    """Return the traces of some simulated viewers of one video."""
    time = np.arange(RATE * seconds) / RATE
    viewings = workload.viewings(0, count, seconds)
    return [Trace(time, *sphere.to_lonlat(v.track.directions), v.viewer) for v in viewings]


def _samples(trace: Trace, end: int, seconds: int) -> list[np.ndarray]:
    """Return a trace's times, longitudes and latitudes in some seconds before the index `end`."""
    return [column[end - seconds * RATE : end] for column in (trace.time, trace.lon, trace.lat)]

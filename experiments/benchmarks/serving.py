"""Times the shipped model on one core, as a streaming server would call it."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmarks.measure import Figures, peak_host_bytes, timed

OTHERS, VIEWERS, ROUNDS = 50, 256, 8
RATE, SEGMENT, BUFFER = 30, 2, 3  # Samples a second, and the seconds of a segment and before it.
GRID, LEVELS = (6, 12), 5
BUDGETS = 1.5, 8  # Each request has a random budget between these multiples of the lowest levels.

_RESTART = """
import sys, fovjax
session = fovjax.load().session(fovjax.Audience.load(sys.argv[1]))
session.add([19.8, 20.0], [10, 14], [0, 1])
forecast = session.predict()
print(forecast.mean[0, 0], flush=True)
print(forecast.during(23, 25).plan([[[1, 2]] * 12] * 6, 100).sum(), flush=True)
"""


def requests(seconds: int) -> Figures:
    """Time requests from samples to a plan, for viewers all over a video of `seconds`.

    In each round, every viewer reports the samples of one more segment, and gets the plan for a
    later one. The first round fills the sessions, and is not timed.

    Returns:
        By a name for each interface, its `median`, `low` and `high` figures and their `unit`. A
        latency has the 5th and 95th percentiles, and a rate the slowest and the fastest round.
    """
    _use_one_core()
    import jax

    import fovjax

    predictor, rng = fovjax.load(), np.random.default_rng(0)
    *others, me = _traces(OTHERS + 1, seconds)
    audience = fovjax.Audience(others)
    sizes = (1e4 * rng.lognormal(0, 0.5, (*GRID, 1)) * 2 ** np.arange(LEVELS)).round()
    budgets = sizes[..., 0].sum() * rng.permutation(np.geomspace(*BUDGETS, num=VIEWERS))
    starts = rng.integers(10 * RATE, (seconds - 10 - ROUNDS * SEGMENT) * RATE, VIEWERS)

    def samples(end: int, count: int) -> list[np.ndarray]:
        return [column[end - count : end] for column in (me.time, me.lon, me.lat)]

    def segment(forecast: Any, end: int) -> Any:
        start = end // RATE + BUFFER  # Segments begin on whole seconds, and requests do not.
        return forecast.during(start, start + SEGMENT)

    def of_sessions() -> Callable[[int, int], Any]:
        sessions = [predictor.session(audience, f"live{k}") for k in range(VIEWERS)]
        for session, start in zip(sessions, starts, strict=True):
            session.add(*samples(start - SEGMENT * RATE, (10 - SEGMENT) * RATE))

        def fed(k: int, end: int) -> Any:
            sessions[k].add(*samples(end, SEGMENT * RATE))
            return sessions[k]

        return fed

    def of_traces() -> Callable[[int, int], Any]:
        return lambda k, end: fovjax.Trace(*samples(end, 10 * RATE))

    def singly(viewer: Callable[[int, int], Any], ends: list[int]) -> list[float]:
        def serve(k: int) -> None:
            forecast = predictor.predict(viewer(k, ends[k]), audience)
            segment(forecast, ends[k]).plan(sizes, budgets[k])

        return [1e3 * timed(functools.partial(serve, k))[1] for k in range(VIEWERS)]

    def batched(viewer: Callable[[int, int], Any], ends: list[int]) -> list[float]:
        def serve() -> None:
            forecasts = predictor.predict_batch(map(viewer, range(VIEWERS), ends), audience)
            fovjax.plan_batch(map(segment, forecasts, ends), sizes, budgets)

        return [VIEWERS / timed(serve)[1]]

    def rounds() -> Iterator[list[int]]:
        return ((starts + k * SEGMENT * RATE).tolist() for k in range(ROUNDS))

    figures = {}
    for given, viewers in (("sessions", of_sessions), ("traces", of_traces)):
        for how, serve, unit, ends in (
            ("in batches", batched, "viewers/s", (0, 100)),
            ("one at a time", singly, "ms", (5, 95)),
        ):
            viewer = viewers()
            _, *each = (serve(viewer, own) for own in rounds())
            figures[f"{given}, {how}"] = _spread(np.ravel(each), *ends) | {"unit": unit}
    shared = {"peak_bytes": peak_host_bytes(), "version": f"jax {jax.__version__}"}
    return {name: x | shared for name, x in figures.items()}


def new_places() -> Figures:
    """Time forecasts where no request has been in a two-hour video, in the form of `requests`."""
    _use_one_core()
    import fovjax

    *others, me = _traces(OTHERS + 1, 7200)
    predictor, audience = fovjax.load(), fovjax.Audience(others)

    def forecast(end: int) -> float:
        recent = fovjax.Trace(*(x[end - 10 * RATE : end] for x in (me.time, me.lon, me.lat)))
        return 1e3 * timed(lambda: predictor.predict(recent, audience).mean)[1]

    _, *each = map(forecast, range(20 * RATE, 7100 * RATE, 40 * RATE + 1))
    return {"a forecast at a new place": _spread(np.array(each), 5, 95) | {"unit": "ms"}}


def audiences(viewers: int = 10_000) -> Figures:
    """Time the work on an audience of many viewings of a minute, in the form of `requests`."""
    _use_one_core()
    import fovjax

    traces, predictor = _traces(viewers + 100, 60), fovjax.load()
    audience, building = timed(lambda: fovjax.Audience(traces[:viewers]))
    predict = functools.partial(predictor.predict, None, audience, 20.0)
    predict()
    calls = ((functools.partial(audience.add, trace), predict) for trace in traces[viewers:])
    adding, after = np.transpose([[timed(call)[1] for call in pair] for pair in calls])
    with tempfile.TemporaryDirectory() as folder:
        _, saving = timed(lambda: audience.save(Path(folder, "audience.npz")))
        _, loading = timed(lambda: fovjax.Audience.load(Path(folder, "audience.npz")))
    once = {"building": building, "saving": saving, "loading": loading}
    each = {"adding a viewer": adding, "the forecast after that": after}
    figures = {name: {"median": x, "unit": "s"} for name, x in once.items()}
    return figures | {name: _spread(1e3 * x, 0, 100) | {"unit": "ms"} for name, x in each.items()}


def restarts(count: int = 5) -> Figures:
    """Time new processes up to their first forecast and plan, in the form of `requests`."""
    _use_one_core()
    import fovjax

    with tempfile.TemporaryDirectory() as folder:
        fovjax.Audience(_traces(OTHERS, 60)).save(path := Path(folder, "audience.npz"))
        env = {key: x for key, x in os.environ.items() if "COMPILATION_CACHE" not in key}
        env |= {"XDG_CACHE_HOME": folder, "PYTHONDONTWRITEBYTECODE": ""}

        def restart() -> np.ndarray:
            command = [sys.executable, "-c", _RESTART, str(path)]
            with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as process:
                assert process.stdout is not None
                seconds = np.cumsum([timed(process.stdout.readline)[1] for _ in range(2)])
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, command)
            return seconds

        cold, *warm = (restart() for _ in range(1 + count))
    figures = {}
    for index, name in enumerate(("forecast", "plan")):
        figures[f"first {name}, empty cache"] = {"median": cold[index]}
        figures[f"first {name}, warm cache"] = _spread(np.array(warm)[:, index], 0, 100)
    return {name: x | {"unit": "s"} for name, x in figures.items()}


def _use_one_core() -> None:
    if hasattr(os, "sched_setaffinity"):  # This must happen before JAX counts the cores.
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])


def _traces(count: int, seconds: int) -> list[Any]:
    import fovjax
    from experiments.benchmarks import workload
    from fovjax import sphere

    time = np.arange(RATE * seconds) / RATE
    viewings = workload.viewings(0, count, seconds)
    return [fovjax.Trace(time, *sphere.to_lonlat(v.track.directions), v.viewer) for v in viewings]


def _spread(values: np.ndarray, low: int, high: int) -> Figures:
    percentiles = np.percentile(values, [50, low, high]).tolist()
    return dict(zip(("median", "low", "high"), percentiles, strict=True))

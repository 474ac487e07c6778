"""Times a model that reads 384 values at 5 Hz, and measures the memory that those values take."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

import fovjax
from experiments.benchmarks import training, workload
from experiments.benchmarks.bench import Bench, Row
from experiments.benchmarks.timing import peak_host_bytes, rates, summary, timed
from fovjax.data import simulation
from fovjax.data.origins import Origin
from fovjax.data.series import InputSpec
from fovjax.geometry.frames import FUTURE, PAST
from fovjax.traces.resampled import as_traces

SPEC = InputSpec("features", (384,), 5.0)
VIDEOS = 208  # As many as Shanghai has.


class Reader(fovjax.Model):
    """Projects each step of the input to 16 values, and forecasts from those and the viewer's past.

    It does little else, so that gathering the input is as large a share of its time as it can be.
    """

    reads = (SPEC.name,)

    @nn.compact
    def __call__(self, window: fovjax.Window) -> fovjax.Moments:
        """Return the viewer's last second, corrected by an MLP."""
        seconds = nn.relu(nn.Dense(16)(self.features(window))).reshape(PAST + FUTURE, -1)
        hidden = nn.relu(nn.Dense(64)(jnp.append(seconds.mean(axis=0), window.past_moments)))
        return fovjax.Moments(window.last_moments[None] + nn.Dense(60)(hidden).reshape(FUTURE, 6))

    @nn.nowrap
    def features(self, window: fovjax.Window) -> Any:
        """Return the input's 100 steps."""
        return window.inputs[SPEC.name].values


class NonReader(Reader):
    """Does the arithmetic of a `Reader` on values that it makes up, and gathers no input."""

    reads = ()  # type: ignore[assignment]

    @nn.nowrap
    def features(self, window: fovjax.Window) -> Any:
        """Return an array of the input's shape that differs between windows."""
        return window.time + np.random.default_rng(0).random((SPEC.steps, SPEC.size), np.float32)


def inputs(bench: Bench) -> Iterator[Row]:
    """Time a model that reads 384 values at 5 Hz, and measure the memory of those values."""
    changes = {"batch": 64, "augment": ("mirror", "retime", "reverse")}
    for name, recipe in (("training", {"batch": 64}), ("augmented training", changes)):
        for kind, specs in ((Reader, (SPEC,)), (NonReader, ())):
            sweep = workload.Workload(kind, 2, recipe, {"input_specs": specs})
            work = f"inputs, {name}{', made up by the model' * (not specs)}"
            yield from bench.measure(work, partial(training.train, sweep, 50))
    yield from bench.measure("inputs", use)
    for videos in (VIDEOS, 10 * VIDEOS):
        work = f"inputs, memory of fit and evaluate, {videos:,} videos"
        both = [bench.measure(work, partial(peak, kind, videos))[0] for kind in (Reader, NonReader)]
        if failed := [row for row in both if "note" in row]:
            yield failed[0]
        else:
            added = (both[0]["peak_bytes"] - both[1]["peak_bytes"]) / both[0]["size"]
            yield both[0] | {"median": added, "unit": "bytes/byte", "target": 1}


def use() -> Iterator[Row]:
    """Time scoring, one forecast, and the refusal of a terabyte of values."""
    traces, given = _data(VIDEOS, viewers=32)
    few = [{video: traces[video]} for video in list(traces)[:2]]
    predictor = fovjax.fit(Reader, *few, inputs=given, steps=1).predictor
    options: dict[str, Any] = {"inputs": given, "stride": 1, "allow_seen": True}
    score = partial(fovjax.evaluate, {"": predictor}, traces, **options)
    windows = int(score()["windows"].iloc[0])
    yield {"work": "evaluate", "unit": "windows/s"} | rates(score, windows, 3)

    video, me = next((video, x) for video, own in traces.items() for x in own.values())
    predict = partial(predictor.predict, me, inputs={SPEC.name: given[SPEC.name][video]})
    latencies = [1e3 * timed(partial(predict, now=10 + k / 50))[1] for k in range(1000)]
    yield {"work": "predict", "unit": "ms"} | summary(latencies[1:], tail=5)

    huge = fovjax.Series(np.broadcast_to(np.float32(0), (5 * workload.SECONDS, 10**9)), 5)

    def refuse() -> None:
        with contextlib.suppress(fovjax.InputError):
            fovjax.fit(Reader, *few, inputs={SPEC.name: dict.fromkeys(traces, huge)})

    yield {"work": "refusing 1.4 TB", "unit": "s", "median": timed(refuse)[1]}


def peak(kind: type[Reader], videos: int) -> Iterator[Row]:
    """Train and score on some videos, and yield the process's peak memory and the input's size."""
    traces, given = _data(videos, viewers=2)
    first, *rest = traces
    train = {video: traces[video] for video in rest}
    run = fovjax.fit(kind, train, {first: traces[first]}, inputs=given, steps=20, seeds=(0, 1))
    fovjax.evaluate({"": run}, train, inputs=given, allow_seen=True)
    size = sum(series.values.nbytes for series in given[SPEC.name].values())
    yield {"peak_bytes": peak_host_bytes(), "size": size}


def _data(videos: int, viewers: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return simulated traces, and the argument `inputs` with random values for their videos."""
    # Each video has its own scene. Copies of one would swamp the check for contamination.
    every = (x for k in range(videos) for x in simulation.simulate(0, k, viewers, workload.SECONDS))
    traces = as_traces(every, Origin())
    return traces, {SPEC.name: workload.random_series(SPEC, traces)}

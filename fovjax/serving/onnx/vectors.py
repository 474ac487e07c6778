"""Makes the test vectors: generated requests for the graph, with the answers of `predict`."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from fovjax import sphere
from fovjax.errors import InputError
from fovjax.exports import Export
from fovjax.geometry import instants
from fovjax.geometry.tiles import Grid
from fovjax.serving import portable, slices
from fovjax.serving.audience import Audience
from fovjax.serving.predictor import Predictor
from fovjax.traces.trace import Trace

Samples = Float[np.ndarray, "rows 3"]  # Video time, longitude and latitude.

_ALIGNMENT = 8  # JavaScript can view bytes as float64 only from a multiple of this.
_LATE = 5 * 3600.0  # At this video time, neighbouring float32 values are 2 ms apart.


class Case(NamedTuple):
    """One request to the graph.

    Attributes:
        name: What is special about it.
        inputs: The graph's inputs, by name.
        outputs: What `predict` answers, by the names of the graph's outputs. It is empty if
            `predict` refuses the request.
    """

    name: str
    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]


def cases(export: Export, grid: Grid, alpha: float) -> list[Case]:
    """Return varied requests with a model's answers. The requests are the same for every model."""
    predictor, found = Predictor(export), list[Case]()
    for name, samples, now, audience in _requests(np.random.default_rng(0)):
        others = audience.slice(now)
        # One case keeps the empty slots, to show that they may stay.
        others = others[(others[..., 1] != slices.NO_DATA).any(axis=1)] if found else others
        inputs = {"samples": samples, "now": np.array([now], float), "audience": others}
        found.append(Case(name, inputs, _answer(predictor, samples, now, audience, grid, alpha)))
    return found


def as_files(cases: Sequence[Case], format_version: int) -> tuple[bytes, bytes]:
    """Return the content of `vectors.json`, and that of `vectors.bin`, into which it points."""
    arrays, offsets = bytearray(), dict[bytes, int]()
    # No model refuses the first case, so its outputs give the shapes.
    refused = {key: x * np.nan for key, x in cases[0].outputs.items()}

    def stored(array: np.ndarray) -> dict[str, Any]:
        content = array.astype(array.dtype.newbyteorder("<")).tobytes()
        if content not in offsets:  # Many cases share a slice.
            offsets[content] = len(arrays)
            arrays.extend(content + bytes(-len(content) % _ALIGNMENT))
        return {"type": array.dtype.name, "shape": array.shape, "offset": offsets[content]}

    entries = [
        {
            "name": name,
            "inputs": {key: stored(x) for key, x in inputs.items()},
            "outputs": {k: stored(x.astype(np.float32)) for k, x in (outputs or refused).items()},
        }
        for name, inputs, outputs in cases
    ]
    index = {"format_version": format_version, "tolerance": portable.TOLERANCE, "cases": entries}
    return json.dumps(index, indent=1).encode(), bytes(arrays)


def _answer(
    predictor: Predictor, samples: Samples, now: float, audience: Audience, grid: Grid, alpha: float
) -> dict[str, np.ndarray]:
    """Return what `predict` gives for each of the graph's outputs, or nothing if it refuses."""
    session = predictor.session()
    session.add(*samples.T)
    # Unlike a session, the graph looks back to any time that its samples cover.
    me = Trace(*samples.T) if len(samples) and samples[0, 0] <= now < samples[-1, 0] else session
    try:
        forecast = predictor.predict(me, audience, now)
    except InputError:
        return {}
    return {
        "mean": forecast.mean,
        "centers": forecast.centers(alpha),
        "path": forecast.at(now + instants.LEADS[: len(forecast.times) * instants.PER_SECOND + 1]),
        "tiles": forecast.tiles(grid.rows, grid.columns, grid.fov),
    }


def _requests(rng: np.random.Generator) -> Iterator[tuple[str, Samples, float, Audience]]:
    """Yield each request's name, samples, `now` and audience."""
    few, many, late = _audience(rng, 12), _audience(rng, 70), _audience(rng, 5, _LATE)

    def clock(start: int | float, end: int | float, rate: int = 60) -> np.ndarray:
        return start + np.arange(round((end - start) * rate) + 1) / rate

    def log(*times: np.ndarray, rate: int = 60) -> Samples:
        """Return samples of a head that keeps moving, even where the times pause or jump."""
        time = np.concatenate(times)
        return np.column_stack([time, _head(rng, np.arange(len(time)) / rate)])

    uneven = 9 + rng.uniform(0.004, 0.03, 700).cumsum()
    lost, swapped = log(clock(12, 23)), log(clock(12, 23))
    lost[rng.uniform(size=len(lost)) < 0.1, 1:] = lost[-20:-10, 1] = lost[-2:, 2] = np.nan
    swapped[[-9, -6]] = swapped[[-6, -9]]
    pause = clock(12, 21.5), np.full(40, 21.5)
    leap, stall = log(*pause, clock(21.52, 22.3)), log(clock(12, 21.5), clock(21.5, 22))
    leap[leap[:, 0] > 21.5, 1] += 90
    stall[-31:, 1] += 90
    repeated = log(clock(12, 23, 10), rate=10)
    packets = np.split(log(clock(12, 23)), [590, 620, 650])
    coded, zeros, reset, creeping = *(log(clock(12, 23)) for _ in range(3)), log(*pause)
    coded[-3:, 1:], zeros[-50:-30, 1:], reset[-150:, 1:] = 999, 0, 0
    creeping[-40:, 0] += 1e-5 * np.arange(40)
    logs = {
        "60 samples a second": log(clock(12, 23.4)),
        "uneven steps": log(uneven),
        "a float32 clock": log(np.float32(clock(12, 21.7, 30)).astype(float), rate=30),
        "a clock that ticks slower than the samples": log(clock(12, 23, 25).repeat(3), rate=75),
        "lost tracking": lost,
        "lost tracking as a code": coded,
        "lost tracking as zeros": zeros,
        "a view that was reset": reset,
        "two rows out of order": swapped,
        "a late packet": np.concatenate([packets[k] for k in (0, 2, 1, 3)]),
        "a packet that came twice": np.concatenate([packets[k] for k in (0, 1, 2, 1, 3)]),
        "a clock that creeps in a pause": creeping,
        "300 samples a second": log(clock(12, 23, 300), rate=300),
        "one sample": log(np.array([17.01])),
        "the start of the video": log(clock(-0.2, 1.3)),
        "after a seek ahead": log(clock(2, 9), clock(20.01, 22)),
        "after a seek back": log(clock(14, 25), clock(19.005, 21)),
        "during a pause": log(*pause),
        "after a pause": log(*pause, clock(21.52, 22.3)),
        "a leap at the end of a pause": leap,
        "a turn within a stall of one row": stall,
        "one row saved three times": np.insert(repeated, [-5, -5], repeated[-5], axis=0),
    }
    for name, samples in logs.items():
        yield name, samples, float(samples[-1, 0]), few
    yield "5 samples a second, the last 0.13 s ago", log(clock(3, 16, 5), rate=5), 16.13, few
    yield "a sample every 2 s", log(clock(2, 16, 1)[::2], rate=1), 16.5, few
    yield "now rounded up from the last sample", log(clock(12, 23)), 23 + 2e-6, few
    yield "samples after now", log(clock(5, 25)), 18.21, few
    yield "the end of a stretch", log(clock(8, 19.99)), 19.99, few
    yield "the start of a stretch", log(clock(8, 20)), 20.0, few
    yield "no sample", np.zeros((0, 3)), 0.0, few
    yield "the target of a seek", log(clock(1, 3)), 25.0, few
    yield "the start of a loop", log(clock(20, 31)), 0.0, few
    yield "no audience", log(clock(12, 23)), 23.0, Audience()
    yield "more than 64 others", log(clock(3, 14.5)), 14.5, many
    yield "five hours in", log(clock(_LATE + 3.007, _LATE + 14, 90), rate=90), _LATE + 14.01, late


def _audience(rng: np.random.Generator, size: int, start: float = 0.0) -> Audience:
    """Return `size` viewers of the 40 s from `start`. Some begin late, stop early or have a gap.

    Each viewer has samples in every stretch of 10 s. Otherwise `predict` and the graph might choose
    different viewers for a model with few slots.
    """
    traces = {}
    for viewer in range(size):
        time, missed, gap = np.arange(0, 40, 0.1), rng.uniform(2, 9), rng.uniform(10, 30)
        kinds = time >= 0, time > missed, time < 40 - missed, np.abs(time - gap) > missed / 2
        time = time[kinds[viewer % len(kinds)]]
        traces[viewer] = Trace(start + time, *_head(rng, time).T)
    return Audience(traces)


def _head(
    rng: np.random.Generator, seconds: Float[np.ndarray, " rows"]
) -> Float[np.ndarray, "rows 2"]:
    """Return the longitude and latitude of a head that wanders smoothly, as a sum of waves."""
    speeds = np.array([0.1, 0.4, 1.1, 2.9]) * rng.uniform(0.7, 1.3, (2, 4))
    waves = np.sin(seconds[:, None, None] * speeds + rng.uniform(0, 2 * np.pi, (2, 4)))
    return sphere.wrap(np.sum(waves * np.array([[150, 40, 12, 3], [20, 10, 4, 1]]), axis=-1))

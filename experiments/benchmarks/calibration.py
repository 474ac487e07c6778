"""Checks the calibration of the shipped model's forecasts on each data set's test videos."""

import collections
import functools
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

import fovjax
import tfds_builders
from experiments.benchmarks.bench import Bench, Row, not_measured
from fovjax import sphere
from fovjax.geometry import tiles
from fovjax.geometry.frames import FPS
from fovjax.geometry.views import HEADSET_FOV

Traces = Mapping[str, Mapping[str, fovjax.Trace]]  # By video and then by viewer.

ROWS, COLUMNS = 6, 12

_POINTS = 15  # A tile is probed at every 2° of its edges and of its inside.
_REACH = 20  # The seconds ahead up to which segments past the horizon are checked.


def calibration(bench: Bench) -> Iterator[Row]:
    """Check `Prediction.seen`, and coverage past the horizon, on real data. It needs --raw_dir."""
    if bench.raw_dir is None:
        yield {"work": "calibration"} | not_measured("needs --raw_dir")
        return
    for folder in sorted(bench.raw_dir.iterdir()):
        if folder.name in tfds_builders.RECORDED:
            yield from bench.measure(folder.name, functools.partial(_rows, folder), unit="share")


def check(predictor: fovjax.Predictor, videos: Traces, count: int = 1000) -> dict[str, float]:
    """Measure how well a model's tile probabilities are calibrated, with and without the audience.

    Args:
        predictor: The model.
        videos: The traces to check it on.
        count: How many sessions to open, each at a random time of a random viewing.

    Returns:
        Figures by name. A "gap" is the `largest_gap` of `Prediction.seen` over random segments.
        "Held" is the share of the view in the tiles that `select_tiles` chose for 90%, and
        "fetched" is their share of the sphere. Both are for 2 s segments that end 12 to 20 s ahead.
    """
    rng, area = np.random.default_rng(1), tiles.area(ROWS, COLUMNS)
    chances, shares = collections.defaultdict(list), collections.defaultdict(list)
    for session, now, future in itertools.islice(_sessions(predictor, videos), count):
        alone = predictor.predict(session, fovjax.Audience(), now)
        forecasts = {"": session.predict(now), ", alone": alone}
        for seconds, earliest, latest in ((1, 0, 10), (2, 0, 10), (2, 10, _REACH)):
            if (last := min(latest * FPS, len(future)) - seconds * FPS) < earliest * FPS:
                continue
            frame = int(rng.integers(earliest * FPS, last + 1))
            points = in_view(future[frame : frame + seconds * FPS])
            seen, view = points.any(axis=(0, 3)).ravel(), points.mean(axis=(0, 3)) * area
            for given, forecast in forecasts.items():
                segment = forecast.during(now + frame / FPS, now + frame / FPS + seconds)
                work = f"{seconds} s{', past the horizon' * bool(earliest)}{given}"
                chances[work].append(np.stack([segment.seen(ROWS, COLUMNS).ravel(), seen]))
                if earliest:
                    (chosen,) = segment.select_tiles(ROWS, COLUMNS)
                    shares[f"view held, {work}"].append(view[chosen].sum() / view.sum())
                    shares[f"sphere fetched, {work}"].append(area[chosen].sum())
    gaps = {f"gap of seen, {work}": largest_gap(*np.hstack(x)) for work, x in chances.items()}
    return gaps | {name: float(np.mean(each)) for name, each in shares.items()}


def in_view(heads: Float[np.ndarray, "frames 3"]) -> Bool[np.ndarray, "frames rows columns points"]:
    """Return which points of each tile are inside the view's frustum in each frame."""
    return in_frustum(heads, _points(), HEADSET_FOV).reshape(len(heads), ROWS, COLUMNS, -1)


def in_frustum(
    heads: Float[np.ndarray, "frames 3"],
    points: Float[np.ndarray, "points 3"],
    fov: tuple[float, float],
) -> Bool[np.ndarray, "frames points"]:
    """Return which of some directions are in view in each frame, for a field of view in degrees."""
    ahead, right, up = (axis.astype(np.float32) @ points.T for axis in sphere.view_axes(heads))
    across, tall = np.tan(np.deg2rad(fov) / 2).tolist()
    return (abs(right) <= across * ahead) & (abs(up) <= tall * ahead)


def largest_gap(chance: Float[np.ndarray, " tiles"], seen: Float[np.ndarray, " tiles"]) -> float:
    """Return the maximum calibration error of the probabilities `chance`, over five equal bins."""
    bins = np.linspace(0, 1, 6)
    counts, errors = (np.histogram(chance, bins, weights=x)[0] for x in (None, chance - seen))
    return float(np.abs(errors / np.maximum(counts, 1)).max())


def _rows(folder: Path) -> Iterator[Row]:
    videos = tfds_builders.RECORDED[folder.name](raw_dir=folder).traces("test")
    return ({"work": name, "median": x} for name, x in check(fovjax.load(), videos).items())


def _sessions(
    predictor: fovjax.Predictor, videos: Traces
) -> Iterator[tuple[fovjax.Session, float, Float[np.ndarray, "frames 3"]]]:
    """Yield (session, now, future) without end, each for a random viewing and a random time `now`.

    The session has the samples up to `now`. `future` has at least 2 s of the directions after it.
    """
    rng, audience = np.random.default_rng(0), functools.cache(lambda x: fovjax.Audience(videos[x]))
    viewings = [(video, trace) for video, traces in videos.items() for trace in traces.values()]
    while True:
        video, trace = viewings[rng.integers(len(viewings))]
        now = float(rng.choice(trace.time))
        first = round(now * FPS) + 1
        track = trace.track(first, slice(0, trace.time.searchsorted(now + _REACH + 1)))
        future = track.directions[: np.append(track.valid, False).argmin()]
        if now >= 0 and len(future) >= 2 * FPS:
            session, past = predictor.session(audience(video), trace.viewer), trace.time <= now
            session.add(trace.time[past], trace.lon[past], trace.lat[past])
            yield session, now, future


@functools.cache
def _points() -> Float[np.ndarray, "points 3"]:
    """Return a lattice of directions for each tile in turn, with its edges."""
    within = np.linspace(0, 1, _POINTS + 1)
    lon = (np.arange(COLUMNS)[:, None] + within) * 360 / COLUMNS - 180
    lat = 90 - (np.arange(ROWS)[:, None] + within) * 180 / ROWS
    angles = np.broadcast_arrays(lon[None, :, None, :], lat[:, None, :, None])
    return sphere.from_lonlat(*angles).reshape(-1, 3).astype(np.float32)

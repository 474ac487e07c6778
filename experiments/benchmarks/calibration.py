"""Checks what a session promises against what real viewers did, on each data set's test videos."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

import fovjax
import tfds_builders
from experiments.benchmarks.measure import Figures
from fovjax import sphere
from fovjax.geometry import tiles
from fovjax.geometry.frames import FPS
from fovjax.geometry.views import HEADSET_FOV

ROWS, COLUMNS = 6, 12
MOMENTS = 1000
FIFTHS = np.linspace(0, 1, 6)

_POINTS = 15  # A tile is probed at every 2° of its edges and of its inside.
_REACH = 20  # The seconds ahead up to which segments past the horizon are checked.


class Moment(NamedTuple):
    """A live viewer at a random time, with the video's audience and what the viewer did next."""

    session: fovjax.Session
    now: float
    future: Float[np.ndarray, "frames 3"]  # It ends at the first gap.


def moments(
    predictor: fovjax.Predictor, videos: Mapping[str, Mapping[str, fovjax.Trace]], count: int
) -> Iterator[Moment]:
    """Yield `count` moments, drawn evenly over viewings, that have at least 2 s of future."""
    rng, audience = np.random.default_rng(0), functools.cache(lambda x: fovjax.Audience(videos[x]))
    viewings = [(video, trace) for video, traces in videos.items() for trace in traces.values()]
    while count:
        video, trace = viewings[rng.integers(len(viewings))]
        now = float(rng.choice(trace.time))
        first = round(now * FPS) + 1
        track = trace.track(first, slice(0, trace.time.searchsorted(now + _REACH + 1)))
        future = track.directions[: np.append(track.valid, False).argmin()]
        if now >= 0 and len(future) >= 2 * FPS:
            session, past = predictor.session(audience(video), trace.viewer), trace.time <= now
            session.add(trace.time[past], trace.lon[past], trace.lat[past])
            count -= 1
            yield Moment(session, now, future)


def in_view(heads: Float[np.ndarray, "frames 3"]) -> Bool[np.ndarray, "frames rows columns points"]:
    """Return which points of each tile are inside the view's frustum in each frame."""
    ahead, right, up = (axis.astype(np.float32) @ _points().T for axis in sphere.view_axes(heads))
    across, tall = np.tan(np.deg2rad(HEADSET_FOV) / 2).tolist()
    inside = (abs(right) <= across * ahead) & (abs(up) <= tall * ahead)
    return inside.reshape(len(heads), ROWS, COLUMNS, -1)


def check(folder: str, split: str = "test", model: str = "crowd") -> Figures:
    """Measure a model's calibration on the data set in a folder, with the audience and alone.

    Returns:
        By a name for each figure, its value, or nothing if the folder has no data set's name. A gap
        is the largest difference, over the fifths of the range of `seen`, between its mean and the
        share of those tiles that were seen. The segments begin at a random time within the horizon.
        "Held" is the share of the view in the tiles that `select_tiles` chose for 90%, in segments
        of 2 s that end 12 to 20 s ahead.
    """
    if (name := Path(folder).name) not in tfds_builders.RECORDED:
        return {}
    builder = tfds_builders.RECORDED[name](raw_dir=folder)
    predictor, rng = fovjax.load(model), np.random.default_rng(1)
    chances: dict[str, list[np.ndarray]] = {}
    held: dict[str, list[tuple[float, float]]] = {}
    for session, now, future in moments(predictor, builder.traces(split), MOMENTS):
        alone = predictor.predict(session, fovjax.Audience(), now)
        forecasts = {"": session.predict(now), ", alone": alone}
        for seconds, earliest, latest in ((1, 0, 10), (2, 0, 10), (2, 10, _REACH)):
            if (last := min(latest * FPS, len(future)) - seconds * FPS) < earliest * FPS:
                continue
            frame = int(rng.integers(earliest * FPS, last + 1))
            points = in_view(future[frame : frame + seconds * FPS])
            for given, forecast in forecasts.items():
                segment = forecast.during(now + frame / FPS, now + frame / FPS + seconds)
                work = f"{seconds} s{', past the horizon' * bool(earliest)}{given}"
                pair = segment.seen(ROWS, COLUMNS).ravel(), points.any(axis=(0, 3)).ravel()
                chances.setdefault(work, []).append(np.stack(pair))
                if earliest:
                    area, (chosen,) = tiles.area(ROWS, COLUMNS), segment.select_tiles(ROWS, COLUMNS)
                    view = points.mean(axis=(0, 3)) * area
                    shares = view[chosen].sum() / view.sum(), area[chosen].sum()
                    held.setdefault(work, []).append(shares)
    figures = {f"gap of seen, {k}": largest_gap(*np.hstack(x)) for k, x in chances.items()}
    for work, every in held.items():
        means = np.mean(every, axis=0).tolist()
        figures |= {f"view held, {work}": means[0], f"sphere fetched, {work}": means[1]}
    return figures


def largest_gap(chance: Float[np.ndarray, " tiles"], seen: Float[np.ndarray, " tiles"]) -> float:
    """Return the largest difference between mean chance and frequency, over fifths of 0 to 1."""
    counts, errors = (np.histogram(chance, FIFTHS, weights=x)[0] for x in (None, chance - seen))
    return float(np.abs(errors / np.maximum(counts, 1)).max())


@functools.cache
def _points() -> Float[np.ndarray, "points 3"]:
    """Return a lattice of directions for each tile in turn, with its edges."""
    within = np.linspace(0, 1, _POINTS + 1)
    lon = (np.arange(COLUMNS)[:, None] + within) * 360 / COLUMNS - 180
    lat = 90 - (np.arange(ROWS)[:, None] + within) * 180 / ROWS
    angles = np.broadcast_arrays(lon[None, :, None, :], lat[:, None, :, None])
    return sphere.from_lonlat(*angles).reshape(-1, 3).astype(np.float32)

"""Measures the bits that planned tiles save on real encodes, with the videos' real viewers.

A viewer's error in a segment is the mean of the errors of what was fetched for each tile, weighted
by the tile's share of their true view. PSNR in view is that of the mean error over all viewings and
segments, so that a bad miss counts in full.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

import fovjax
import tfds_builders
from experiments.benchmarks.bench import Bench, Row, not_measured
from experiments.benchmarks.calibration import in_frustum
from experiments.benchmarks.timing import peak_host_bytes, timed
from fovjax import Layout, Trace, sphere
from fovjax.geometry.frames import FPS
from fovjax.saliency.options import VideoOptions
from fovjax.streaming.options import TileOptions
from fovjax.streaming.stream import MEDIA, Stream, Wish, bits_for, psnr

FOV = 100.0, 90.0
LEADS = 1, 4, 8  # The seconds from a plan to the beginning of its segment.
RATES = tuple(range(42, 21, -2))  # Each budget is the untiled stream's size at this rate factor.
HIGH_RATE = 26

_VIEWINGS = 2  # Of each person's eight viewings of a video, so many are targets.
_POINTS = 20_000  # The true view is probed at so many points of the sphere, 10 times a second.


def streams(bench: Bench) -> Iterator[Row]:
    """Tile the videos of rcqoea, and compare bits at equal PSNR in view. It needs --raw_dir."""
    if bench.raw_dir is None:
        yield {"work": "streams"} | not_measured("needs --raw_dir")
        return
    yield from bench.measure("streams", functools.partial(_rows, bench.raw_dir, bench.folder))


def curves(stream: Stream, traces: Mapping[str, Trace]) -> pd.DataFrame:
    """Return the rate and the PSNR in view of each forecaster, at each lead and each budget.

    The column `saved` is the share of bits saved against the untiled stream of the same PSNR.
    """
    by_person = itertools.groupby(sorted(traces.values(), key=_person), _person)
    targets = [x for _, own in by_person for x in itertools.islice(own, _VIEWINGS)]
    cases = [
        (trace, segment, view)
        for trace in targets
        for segment in range(len(stream.bits))
        if stream.span(segment)[0] > max(LEADS)
        and (view := _true_view(stream, trace, segment)) is not None
    ]
    viewers, segments, views = zip(*cases, strict=True)
    true, spans = np.array(views), np.array([stream.span(x) for x in segments])
    mbit = 1e6 * np.diff(spans).sum()
    untiled_bits = stream.untiled_bits[list(segments)].sum(axis=0)
    untiled = np.mean(list(map(stream.untiled_in_view, segments, views)), axis=0)
    rows = [
        ("untiled", 0, rate, bits / mbit, psnr(error), 0.0)
        for rate, bits, error in zip(stream.crf, untiled_bits[1:], untiled[1:], strict=True)
    ]
    expected, crowd = {("oracle", 0): true}, fovjax.load()
    for lead, (name, model, audience) in itertools.product(
        LEADS,
        (
            ("persistence", fovjax.load("persistence"), None),
            ("crowd alone", crowd, None),
            ("crowd", crowd, fovjax.Audience(traces)),
        ),
    ):
        forecasts = model.predict_batch(viewers, audience, spans[:, 0] - lead)
        during = (x.during(*span) for x, span in zip(forecasts, spans, strict=True))
        expected[name, lead] = np.concatenate(fovjax.tiles_batch(during, stream.layout, fov=FOV))
    for ((name, lead), in_view), rate in itertools.product(expected.items(), RATES):
        bits, error = _fetched(stream, segments, in_view, true, rate)
        saved = 1 - bits / bits_for(error, untiled_bits, untiled)
        rows.append((name, lead, rate, bits / mbit, psnr(error), saved))
    return pd.DataFrame(rows, columns=["forecast", "lead", "rate", "mbit_per_s", "psnr", "saved"])


def _rows(raw_dir: Path, folder: Path) -> Iterator[Row]:
    from fovjax.streaming import dash  # It needs the extra `serve`.

    builder = tfds_builders.RECORDED["rcqoea"](raw_dir=raw_dir / "rcqoea")
    videos = builder.traces("test")
    for video in videos:
        arguments = (
            builder.video_file(video),
            folder / "site" / video,
            TileOptions(),
            VideoOptions(),
        )
        row = {"work": f"tiling {video}", "unit": "s", "median": timed(dash.tile, *arguments)[1]}
        yield row | {"peak_bytes": peak_host_bytes()}
    yield from _savings(videos, folder)


def _savings(videos: Mapping[str, Mapping[str, Trace]], folder: Path) -> Iterator[Row]:
    """Write the curves of the videos in `folder`/site, and yield the savings at two rates."""
    tables = {x: curves(Stream.load(folder / "site" / x / MEDIA), videos[x]) for x in videos}
    table = pd.concat(tables, names=["video"]).droplevel(1).reset_index()
    table.to_csv(folder / "streams.csv", index=False)
    _draw(table, folder / "streams.png")
    planned = table[table.forecast != "untiled"]
    for (name, lead), own in planned.groupby(["forecast", "lead"]):
        by_video = own.pivot(index="rate", columns="video", values="saved")
        worst = by_video.mean(axis=1).idxmin()
        for label, rate in (("a high rate", HIGH_RATE), ("the worst rate", worst)):
            saved = 100 * by_video.loc[rate]
            row = {"work": f"{name}, {lead} s ahead, at {label}", "unit": "% of bits saved"}
            yield row | {"median": saved.mean(), "low": saved.min(), "high": saved.max()}


def _person(trace: Trace) -> str:
    return str(trace.viewer)


def _true_view(stream: Stream, trace: Trace, segment: int) -> Float[np.ndarray, " tiles"] | None:
    """Return the mean share of each tile that was in view, or None if the viewing has a gap."""
    first, last = (round(FPS * time) for time in stream.span(segment))
    directions, valid = (x[: last - first] for x in trace.track(first)[:2])
    if len(valid) < last - first or not valid.all():
        return None
    points, tile = _points(stream.layout)
    inside = in_frustum(directions[::3], points, FOV)
    return np.bincount(tile, inside.mean(axis=0)) / np.bincount(tile)


@functools.cache
def _points(layout: Layout) -> tuple[Float[np.ndarray, "points 3"], Int[np.ndarray, " points"]]:
    """Return directions that cover the sphere evenly, and the tile that each lies in."""
    k = np.arange(_POINTS) + 0.5
    x, y = k * (np.sqrt(5) - 1) / 2 % 1, np.arccos(1 - 2 * k / _POINTS) / np.pi
    left, top, width, height = layout.rectangles.T[..., None]
    inside = (left <= x) & (x < left + width) & (top <= y) & (y < top + height)
    return sphere.from_lonlat(360 * x - 180, 90 - 180 * y).astype(np.float32), inside.argmax(axis=0)


def _fetched(
    stream: Stream,
    segments: Sequence[int],
    expected: Float[np.ndarray, "cases tiles"],
    true: Float[np.ndarray, "cases tiles"],
    rate: int,
) -> tuple[float, float]:
    """Return all the bits that the plans for some segments take, and their mean error in view."""
    sizes = np.log(stream.untiled_bits[:, :0:-1])
    budgets = [np.exp(np.interp(rate, stream.crf[::-1], x)).round() for x in sizes]
    plans = stream.plans(expected, [Wish(x, budgets[x]) for x in segments])
    tile, errors = np.arange(len(stream.tiles)), []
    for segment, (untiled, plan), view in zip(segments, plans, true, strict=True):
        own, behind = stream.errors[segment, tile, plan.levels], stream.untiled_errors[segment]
        shown = np.where(plan.levels < 0, behind[untiled], own)
        errors.append(np.average(shown, weights=view * stream.layout.area))
    return sum(plan.bits for _, plan in plans), float(np.mean(errors))


def _draw(table: pd.DataFrame, path: Path) -> None:
    """Draw PSNR in view against the rate, with a column for each video and a row for each lead."""
    from matplotlib.figure import Figure

    figure = Figure((10, 8), layout="constrained")
    grid = figure.subplots(len(LEADS), table.video.nunique(), sharex="col", sharey="col")
    for lead, row in zip(LEADS, grid, strict=True):
        for (video, own), axes in zip(table.groupby("video"), row, strict=True):
            for name, curve in own[own.lead.isin([0, lead])].groupby("forecast", sort=False):
                style = {"untiled": "k.-", "oracle": "k:"}.get(str(name), "-")
                axes.plot(curve.mbit_per_s, curve.psnr, style, label=name)
            axes.set(title=f"{video}, {lead} s ahead", xscale="log")
            axes.set_xticks([0.5, 1, 2, 4], ["0.5", "1", "2", "4"])
            axes.minorticks_off()
            axes.grid(alpha=0.3)
    grid[0, 0].legend()
    figure.supxlabel("Mbit/s")
    figure.supylabel("PSNR in view (dB)")
    figure.savefig(path, dpi=90)

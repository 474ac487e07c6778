"""Draws traces and forecasts on the equirectangular plane."""

import itertools
import math
from collections.abc import Iterable, Mapping

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from fovjax.geometry.frames import FUTURE, PAST
from fovjax.geometry.views import VIEWPORT_FOV
from fovjax.report.drawing import TrueTypeFigure
from fovjax.serving.prediction import Prediction
from fovjax.traces.trace import Trace

_MOST_PANELS = 12
_MOST_OTHERS = 200
_EXTENT = (-180, 180, -90, 90)


def viewing_time(
    traces: Iterable[Trace], rows: int, columns: int
) -> Float[np.ndarray, "rows columns"]:
    """Return the share of all viewing time that heads point at each cell of a grid.

    The grid covers the equirectangular picture from its top left. Each sample is weighted by the
    time until the next one, up to 1 s, so that the rate of a log does not matter.
    """
    total = np.zeros((rows, columns))
    for trace in traces:
        held = np.minimum(np.diff(trace.time, append=trace.time[-1] + 1e-3), 1)
        ranges = [_EXTENT[2:], _EXTENT[:2]]
        total += np.histogram2d(-trace.lat, trace.lon, total.shape, ranges, weights=held)[0]
    return total / total.sum()


def draw_viewing_time(traces: Mapping[str, Mapping[str, Trace]]) -> Figure:
    """Draw where people look, in all videos together and then in each of the first 11.

    `traces` is keyed by video and then by viewer.
    """
    groups = [(video, list(viewers.values())) for video, viewers in traces.items()]
    if len(groups) > 1:
        groups.insert(0, ("All videos", [trace for _, own in groups for trace in own]))
    groups = groups[:_MOST_PANELS]
    rows, columns = math.ceil(len(groups) / 3), min(len(groups), 3)
    figure = TrueTypeFigure(figsize=(4.6 * columns, 2.7 * rows), layout="constrained")
    for index, (title, own) in enumerate(groups, start=1):
        axes = _label_plane(figure.add_subplot(rows, columns, index), title[:60])
        axes.imshow(np.sqrt(viewing_time(own, 36, 72)), extent=_EXTENT, cmap="magma")
    return figure


def draw_forecast(
    title: str, me: Trace | None, others: Iterable[Trace], prediction: Prediction, alpha: float
) -> Figure:
    """Draw a viewer's history, the audience and a forecast, on a map of the expected view.

    Args:
        title: The figure's title.
        me: The viewer's trace, or None if there is none.
        others: The other viewers' traces, of which the first 200 are drawn.
        prediction: The forecast.
        alpha: The spanning factor of the viewports, which are drawn for the first and last second.
    """
    now, end = prediction.times[0], prediction.times[-1] + 1
    figure = TrueTypeFigure(figsize=(10, 5.6), layout="constrained")
    axes = _label_plane(figure.add_subplot(), title)
    in_view = prediction.during(now, end).tiles(90, 180)[0]
    image = axes.imshow(in_view, extent=_EXTENT, cmap="Oranges", vmin=0, vmax=1.6)
    bar = figure.colorbar(image, shrink=0.6, boundaries=np.linspace(0, 1, 101), ticks=[0, 0.5, 1])
    bar.set_label(f"Expected in view, next {end - now:g} s")

    for index, trace in enumerate(itertools.islice(others, _MOST_OTHERS)):
        _, lon, lat = line_of(trace, now, now + FUTURE)
        label = None if index else f"Audience, next {FUTURE} s"
        axes.plot(lon, lat, color="0.45", lw=0.7, alpha=0.6, label=label)
    if me is not None:
        _, lon, lat = line_of(me, now - PAST, now)
        axes.plot(lon, lat, color="C0", lw=2.5, label=f"History, last {PAST} s")
    lon, lat = prediction.centers(alpha).T
    axes.plot(*_broken_at_seam([lon, lat], lon), "ko-", markersize=4, label="Forecast")
    for k, style in {len(lon) - 1: ":", 0: "--"}.items():
        axes.annotate(f"{k + 1} s", (lon[k], lat[k]), (5, 5), textcoords="offset points")
        x, y = VIEWPORT_FOV * alpha / 2 * np.array([[-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1]])
        for turn in (-360, 0, 360):
            label = None if turn else f"Viewport at {k + 1} s, α={alpha:g}"
            axes.plot(lon[k] + turn + x, lat[k] + y, color="black", lw=1, ls=style, label=label)
    figure.legend(loc="outside lower center", ncols=5, frameon=False, fontsize="small")
    return figure


def line_of(trace: Trace, start: float, end: float) -> Float[np.ndarray, "3 points"]:
    """Return a trace's times, longitudes and latitudes between two times, to draw as a line."""
    samples = np.stack([trace.time, trace.lon, trace.lat])
    inside = samples[:, (trace.time >= start) & (trace.time <= end)]
    return _broken_at_seam(inside, inside[1])


def _broken_at_seam(points: ArrayLike, lon: np.ndarray) -> Float[np.ndarray, "coordinates points"]:
    """Insert NaN into a line where its longitude crosses ±180°, so that it is not drawn across."""
    return np.insert(points, np.flatnonzero(np.abs(np.diff(lon)) > 180) + 1, np.nan, axis=1)


def _label_plane(axes: Axes, title: str) -> Axes:
    """Set up longitude and latitude axes. The title may be from a user's file, so is plain text."""
    axes.set(xlim=_EXTENT[:2], xticks=range(-180, 181, 90), xlabel="Longitude (°)")
    axes.set(ylim=_EXTENT[2:], yticks=range(-90, 91, 45), ylabel="Latitude (°)")
    axes.set_title("".join(filter(str.isprintable, title)), parse_math=False)
    return axes

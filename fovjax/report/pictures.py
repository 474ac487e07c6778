"""Draws traces and forecasts on the equirectangular plane."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fovjax.errors import InputError
from fovjax.geometry.frames import FUTURE, PAST
from fovjax.geometry.views import VIEWPORT_FOV
from fovjax.report import drawing
from fovjax.serving.prediction import Prediction
from fovjax.traces.trace import Trace

MOST_VIDEOS = 12
_MOST_OTHERS = 200
_EXTENT = (-180, 180, -90, 90)


def viewing_time(
    traces: Iterable[Trace], rows: int, columns: int
) -> Float[np.ndarray, "rows columns"]:
    """Return the share of all viewing time that heads point at each cell of a grid.

    Each sample is weighted by the time until the next one, up to 1 s, so that the rate of a log
    does not matter.

    The grid covers the equirectangular picture from its top left, and the shares sum to 1.
    """
    total = np.zeros((rows, columns))
    for trace in traces:
        held = np.minimum(np.diff(trace.time, append=trace.time[-1] + 1e-3), 1)
        ranges = [_EXTENT[2:], _EXTENT[:2]]
        total += np.histogram2d(-trace.lat, trace.lon, total.shape, ranges, weights=held)[0]
    return total / total.sum()


def draw_viewing_time(traces: Mapping[str, Mapping[str, Trace]]) -> Figure:
    """Draw where people look, in all videos together and then in each of the first few.

    `traces` is keyed by video and then by viewer. The figure has at most 12 panels.
    """
    groups = [(video, list(viewers.values())) for video, viewers in traces.items()]
    if len(groups) > 1:
        groups = [("All videos", [t for _, own in groups for t in own]), *groups[: MOST_VIDEOS - 1]]
    columns = min(len(groups), 3)
    rows = -(-len(groups) // columns)
    figure = drawing.TrueTypeFigure(figsize=(4.6 * columns, 2.7 * rows), layout="constrained")
    for index, (title, own) in enumerate(groups):
        axes = _label_plane(figure.add_subplot(rows, columns, index + 1), title[:60])
        axes.imshow(np.sqrt(viewing_time(own, 36, 72)), extent=_EXTENT, cmap="magma")
    return figure


def draw_forecast(
    title: str, me: Trace | None, others: Iterable[Trace], prediction: Prediction, alpha: float
) -> Figure:
    """Draw a viewer's history, the audience and a forecast, over what is expected in view.

    Args:
        title: The figure's title.
        me: The viewer's trace, or None if there is none.
        others: The other viewers' traces, of which the first 200 are drawn.
        prediction: The forecast.
        alpha: The spanning factor of the viewports, which are drawn for the first and last second.
    """
    now, end = prediction.times[0], prediction.times[-1] + 1
    figure = drawing.TrueTypeFigure(figsize=(10, 5.6), layout="constrained")
    axes = _label_plane(figure.add_subplot(), title)
    in_view = prediction.during(now, end).tiles(90, 180)[0]
    image = axes.imshow(in_view, extent=_EXTENT, cmap="Oranges", vmin=0, vmax=1.6)
    bar = figure.colorbar(image, shrink=0.6, boundaries=np.linspace(0, 1, 101), ticks=[0, 0.5, 1])
    bar.set_label(f"Expected in view, next {end - now:g} s")

    for index, trace in zip(range(_MOST_OTHERS), others, strict=False):
        label = None if index else f"Audience, next {FUTURE} s"
        _draw_trace(axes, trace, now, now + FUTURE, color="0.45", lw=0.7, alpha=0.6, label=label)
    if me is not None:
        _draw_trace(axes, me, now - PAST, now, color="C0", lw=2.5, label=f"History, last {PAST} s")
    lon, lat = prediction.centers(alpha).T
    _draw_path(axes, lon, lat, color="black", marker="o", markersize=4, label="Forecast")
    for k, style in {len(lon) - 1: ":", 0: "--"}.items():
        axes.annotate(f"{k + 1} s", (lon[k], lat[k]), (5, 5), textcoords="offset points")
        x, y = VIEWPORT_FOV * alpha / 2 * np.array([[-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1]])
        for turn in (-360, 0, 360):
            label = None if turn else f"Viewport at {k + 1} s, α={alpha:g}"
            axes.plot(lon[k] + turn + x, lat[k] + y, color="black", lw=1, ls=style, label=label)
    figure.legend(loc="outside lower center", ncols=5, frameon=False, fontsize="small")
    return figure


def save(figure: Figure, path: Path, dpi: int = 110) -> None:
    """Write a figure in the format that the path's extension names.

    Raises:
        InputError: If the path is a folder, or does not end in .png, .pdf or .svg.
    """
    if path.suffix.lower() not in (".png", ".pdf", ".svg") or path.is_dir():
        raise InputError(f"{path} must be a file that ends in .png, .pdf or .svg.")
    drawing.save(figure, path, dpi)


def _label_plane(axes: Axes, title: str) -> Axes:
    """Set up longitude and latitude axes. The title may be from a user's file, so is plain text."""
    axes.set(xlim=_EXTENT[:2], xticks=range(-180, 181, 90), xlabel="Longitude (°)")
    axes.set(ylim=_EXTENT[2:], yticks=range(-90, 91, 45), ylabel="Latitude (°)")
    axes.set_title("".join(filter(str.isprintable, title)), parse_math=False)
    return axes


def _draw_trace(axes: Axes, trace: Trace, start: float, end: float, **style: Any) -> None:
    inside = (trace.time >= start) & (trace.time <= end)
    _draw_path(axes, trace.lon[inside], trace.lat[inside], **style)


def _draw_path(axes: Axes, lon: np.ndarray, lat: np.ndarray, **style: Any) -> None:
    """Draw a line that is broken where it crosses longitude ±180°."""
    axes.plot(*broken_at_seam(lon, lat), **style)


def broken_at_seam(lon: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a line's two coordinates, with NaN inserted where it crosses longitude ±180°."""
    seams = np.flatnonzero(np.abs(np.diff(lon)) > 180) + 1
    return np.insert(lon, seams, np.nan), np.insert(other, seams, np.nan)

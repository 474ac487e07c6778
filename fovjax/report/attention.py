"""Draws the attention that a model pays to the other viewers in one forecast."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fovjax import sphere
from fovjax.errors import InputError
from fovjax.geometry.frames import PAST
from fovjax.report import drawing, pictures
from fovjax.serving.attention import OWN
from fovjax.traces.trace import Trace

_MOST_VIEWERS = 12  # The rest share one line of the grid.
_COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7")  # For the most followed viewers.
_LONGEST_ID = 16
_LEAST_WRITTEN = 0.005  # A smaller share would be written as 0.
_FULL_DOT = 350  # The area, in square points, of the dot for a weight of 1.
_HISTORY: dict[str, Any] = {"label": "The target's history", "color": "black", "lw": 1.8}


def draw_attention(
    attention: pd.DataFrame,
    traces: Mapping[Any, Trace] | None = None,
    me: Trace | None = None,
    title: str = "",
) -> Figure:
    """Draw a grid of the weights of the most followed viewers, and beside it where they look.

    Args:
        attention: A table from `Predictor.attention`.
        traces: The audience's traces by id. If they are given and the table is by second, a second
            panel shows each viewer's longitude, with dots whose areas are the weights.
        me: The target viewer's trace, whose history is added to that panel.
        title: The figure's title.

    Returns:
        A Matplotlib figure, as wide as a paper's column or, with two panels, as its page.

    Raises:
        InputError: If the table is empty, or `traces` lacks one of its viewers.
    """
    if attention.empty:
        raise InputError("There is no attention to draw, as the table has no viewers or no rows.")
    others = attention.drop(columns=OWN, errors="ignore")
    others = others[others.mean().sort_values(ascending=False, kind="stable").index]
    with_paths = traces is not None and attention.index.name == "time"
    colours = dict(zip(others, _COLOURS, strict=False)) if with_paths else {}
    with drawing.house_style():
        sheet = drawing.Sheet(1 + with_paths, height=2.9, title=title)
        _draw_grid(sheet.panels[0], attention, others, colours)
        if traces is not None and with_paths:
            by_id = {str(key): trace for key, trace in traces.items()}
            _draw_paths(sheet.panels[1], others, by_id, me, colours)
            sheet.legend = {} if me is None else {_HISTORY["label"]: _HISTORY}
        return sheet.finish()


def _draw_grid(
    axes: Axes, attention: pd.DataFrame, others: pd.DataFrame, colours: dict[str, str]
) -> None:
    """Draw a line of percentages for the target, for each of the first others, and for the rest."""
    count = _MOST_VIEWERS + (others.shape[1] == _MOST_VIEWERS + 1)  # One viewer is not a "rest".
    shown, rest = others.iloc[:, :count], others.iloc[:, count:]
    lines = [(OWN, attention[OWN])] if OWN in attention else []
    lines += shown.items()
    lines += [] if rest.empty else [(f"{rest.shape[1]} more", rest.sum(axis=1))]
    shares = np.array([values for _, values in lines])

    # The scale ends at the largest single viewer, or the target's share would wash out all others.
    top = max(shown.to_numpy().max(initial=0), _LEAST_WRITTEN)
    pooled = np.broadcast_to([[name not in shown] for name, _ in lines], shares.shape)
    for hidden, palette, most in (pooled, "Blues", top), (~pooled, "Greys", 1.5):
        axes.imshow(np.ma.array(shares, mask=hidden), palette, vmin=0, vmax=most, aspect="auto")
    for row, column in np.argwhere(shares >= _LEAST_WRITTEN):
        dark = shares[row, column] > 0.6 * (1.5 if pooled[row, column] else top)
        style: dict[str, Any] = {"color": "white" if dark else "black", "size": 7}
        axes.text(
            column, row, f"{100 * shares[row, column]:.0f}", ha="center", va="center", **style
        )

    by_second = attention.index.name == "time"
    # Seconds count from the table's first row, because late video times are too long to fit.
    ticks = np.rint(attention.index - attention.index[0] + 1) if by_second else attention.index
    axes.set_xticks(range(len(attention)), [f"{tick:g}" for tick in ticks])
    axes.set_yticks(range(len(lines)), [_label(name) for name, _ in lines])
    for label, (name, _) in zip(axes.get_yticklabels(), lines, strict=True):
        if name in colours:
            label.set(color=colours[name], weight="bold")
    axes.set(xlabel="Lead time (s)" if by_second else "Attention head", ylabel="Viewer")
    axes.set_title("Weight (%)")
    axes.grid(False)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def _draw_paths(
    axes: Axes,
    others: pd.DataFrame,
    traces: Mapping[str, Trace],
    me: Trace | None,
    colours: dict[str, str],
) -> None:
    """Draw longitude against time, with a dot for each weight in the middle of its second."""
    if missing := [name for name in others if name not in traces]:
        raise InputError(
            f"`traces` has no viewer {missing[0]!r}. Give the audience's traces by their ids."
        )
    seconds = others.index.to_numpy()
    now, end = seconds[0], seconds[-1] + 1
    start = max(now - PAST / 2, 0)
    for name, weights in others.items():
        trace, colour, named = traces[str(name)], colours.get(str(name), "0.6"), name in colours
        style: dict[str, Any] = {"color": colour, "zorder": 2 + named}
        _draw_longitude(axes, trace, start, end, lw=1.0 if named else 0.35, **style)
        middle = np.interp(seconds + 0.5, trace.time, np.unwrap(trace.lon, period=360))
        axes.scatter(
            seconds + 0.5, sphere.wrap(middle), _FULL_DOT * weights, alpha=0.6, lw=0, **style
        )
    if me is not None:
        _draw_longitude(axes, me, start, now, zorder=4, **_HISTORY)
    axes.axvline(now, color="black", lw=0.6, ls=":")
    axes.set(xlim=(start, end), ylim=(-180, 180), yticks=range(-180, 181, 90))
    axes.set(xlabel="Video time (s)", ylabel="Longitude (°)")
    axes.locator_params(axis="x", integer=True, nbins=6)
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.set_title("Where they look (dot area is weight)")


def _draw_longitude(axes: Axes, trace: Trace, start: float, end: float, **style: Any) -> None:
    """Draw a trace's longitude against time, from `start` to `end` in seconds."""
    inside = (trace.time >= start) & (trace.time <= end)
    lon, time = pictures.broken_at_seam(trace.lon[inside], trace.time[inside])
    axes.plot(time, lon, **style)


def _label(name: Any) -> str:
    """Return an id as one short line. Its middle is cut, as ids often differ only at one end."""
    text, half = str(name), _LONGEST_ID // 2
    text = text if len(text) <= _LONGEST_ID else f"{text[:half]}…{text[-half:]}"
    return drawing.plain(text, math.inf)

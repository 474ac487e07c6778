"""Draws the attention that a model pays to the other viewers in one forecast."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fovjax import sphere
from fovjax.errors import InputError
from fovjax.geometry.frames import PAST
from fovjax.report import drawing, pictures
from fovjax.serving.attention import OWN
from fovjax.traces.trace import Trace

_MOST_VIEWERS = 12  # Any further viewers are summed in one row of the grid.
_COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7")  # For the most followed viewers.
_LONGEST_ID = 16
_LEAST_WRITTEN = 0.005  # A smaller weight would be written as 0%.
_BLACK = 1.5  # The weight that the grey rows would show as black. No weight reaches it.
_FULL_DOT = 350  # The area, in square points, of the dot for a weight of 1.
_HISTORY: dict[str, Any] = {"label": "The target's history", "color": "black", "lw": 1.8}


def draw_attention(
    attention: pd.DataFrame,
    traces: Mapping[Any, Trace] | None = None,
    me: Trace | None = None,
    title: str = "",
) -> Figure:
    """Draw the attention weights of the most followed viewers, and beside them where they look.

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
    if attention.index.name != "time":
        traces = None
    colours = {} if traces is None else dict(zip(others, _COLOURS, strict=False))
    with drawing.paper_style():
        plot = drawing.Plot(title=title, height=2.9)
        _add_weights(plot, attention, others, colours)
        if traces is not None:
            _add_longitudes(plot, others, {str(k): x for k, x in traces.items()}, me, colours)
        return plot.finish()


def _add_weights(
    plot: drawing.Plot, attention: pd.DataFrame, others: pd.DataFrame, colours: dict[str, str]
) -> None:
    """Add a grid of weights, with rows for the target, the top viewers and the sum of the rest."""
    count = _MOST_VIEWERS + (others.shape[1] == _MOST_VIEWERS + 1)  # Never sum a single viewer.
    shown, rest = others.iloc[:, :count], others.iloc[:, count:]
    rows = [*attention.filter([OWN]).items(), *shown.items()]
    rows += [] if rest.empty else [(f"{rest.shape[1]} more", rest.sum(axis=1))]
    weights = np.array([values for _, values in rows])
    by_second = attention.index.name == "time"
    axes = plot.panel("Weight (%)", "Lead time (s)" if by_second else "Attention head", "Viewer")

    # Single viewers are blue, on a scale of their own, as the two grey rows are often far larger.
    top = max(shown.to_numpy().max(initial=0), _LEAST_WRITTEN)
    grey = np.broadcast_to([[name not in shown] for name, _ in rows], weights.shape)
    for hidden, palette, most in (grey, "Blues", top), (~grey, "Greys", _BLACK):
        axes.imshow(np.ma.array(weights, mask=hidden), palette, vmin=0, vmax=most, aspect="auto")
    for y, x in np.argwhere(weights >= _LEAST_WRITTEN).tolist():
        ink = "white" if weights[y, x] > 0.6 * (_BLACK if grey[y, x] else top) else "black"
        axes.text(x, y, f"{100 * weights[y, x]:.0f}", ha="center", va="center", color=ink, size=7)

    # Seconds count from the table's first row, because late video times are too long to fit.
    ticks = np.rint(attention.index - attention.index[0] + 1) if by_second else attention.index
    axes.set_xticks(range(len(attention)), [f"{tick:g}" for tick in ticks])
    axes.set_yticks(range(len(rows)), [_label(name) for name, _ in rows])
    for label, (name, _) in zip(axes.get_yticklabels(), rows, strict=True):
        if name in colours:
            label.set(color=colours[name], weight="bold")
    axes.grid(False)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def _add_longitudes(
    plot: drawing.Plot,
    others: pd.DataFrame,
    traces: Mapping[str, Trace],
    me: Trace | None,
    colours: dict[str, str],
) -> None:
    """Add a panel of longitude against time, with a dot for each weight in each second."""
    if missing := [name for name in others if name not in traces]:
        raise InputError(
            f"`traces` has no viewer {missing[0]!r}. Give the audience's traces by their ids."
        )
    middles = others.index.to_numpy() + 0.5
    now, end = others.index[0], others.index[-1] + 1
    start = max(now - PAST / 2, 0)
    axes = plot.panel("Where they look (dot area is weight)", "Video time (s)", "Longitude (°)")
    for name, weights in others.items():
        trace, coloured = traces[str(name)], name in colours
        style: dict[str, Any] = {"color": colours.get(str(name), "0.6"), "zorder": 2 + coloured}
        axes.plot(*pictures.line_of(trace, start, end)[:2], lw=1.0 if coloured else 0.35, **style)
        lon = sphere.wrap(np.interp(middles, trace.time, np.unwrap(trace.lon, period=360)))
        axes.scatter(middles, lon, _FULL_DOT * weights, alpha=0.6, lw=0, **style)
    if me is not None:
        time, lon, _ = pictures.line_of(me, start, now)
        plot.line(time, lon[None], _HISTORY, zorder=4)
    axes.axvline(now, color="black", lw=0.6, ls=":")
    axes.set(xlim=(start, end), ylim=(-180, 180), yticks=range(-180, 181, 90))
    axes.locator_params(axis="x", integer=True, nbins=6)
    axes.ticklabel_format(axis="x", useOffset=False)


def _label(name: Any) -> str:
    """Return an id as one short line. Its middle is cut, as ids often differ only at one end."""
    text, half = str(name), _LONGEST_ID // 2
    return drawing.literal(text if len(text) <= _LONGEST_ID else f"{text[:half]}…{text[-half:]}")

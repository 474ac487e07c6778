"""Provides what the report's figures share: panels, a legend and a line style for each model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fovjax.evaluation.results import Result
from fovjax.models import MODELS, OURS

Styles = dict[str, dict[str, Any]]  # Matplotlib's line properties, by the name of a result.

_MARKERS = "osD^v<>PXh"


class Plot(NamedTuple):
    """A figure of the report.

    Attributes:
        name: The name of its files, without an extension.
        caption: The text under it in the page.
        figure: The drawing itself.
    """

    name: str
    caption: str
    figure: Figure


def styles_of(results: Sequence[Result]) -> Styles:
    """Return the label and line style of each result, by its name.

    Each of fovjax's models looks the same in every report. Any other model gets a style that none
    of those uses. Baselines are dashed.

    A style is a dict of keyword arguments for Matplotlib's `plot`.
    """
    outside = [result.name for result in results if result.name not in MODELS]
    styles = {}
    for result in results:
        lap, index = divmod([*MODELS, *outside].index(result.name), len(_MARKERS))
        renamed = result.info.kind and result.name != result.info.kind
        label = result.name if renamed else result.info.label
        styles[result.name] = {
            "label": label.replace("$", r"\$"),  # Matplotlib would read $...$ as mathematics.
            "color": "black" if result.name in OURS else f"C{index}",
            "marker": _MARKERS[(index + 3 * (lap > 1)) % len(_MARKERS)],
            "fillstyle": "none" if lap else "full",
            "markersize": 4,
            "linewidth": 2 if result.info.kind in OURS else 1.3,
            "linestyle": "-" if result.info.trained_on else "--",
        }
    return styles


def panels(
    count: int, width: float = 4.6, height: float = 3.9, per_row: int = 3
) -> tuple[Figure, list[Axes]]:
    """Return a figure with room for a legend on its right, and its `count` empty panels.

    `width` and `height` are those of one panel, in inches.
    """
    columns, rows = min(count, per_row), -(-count // per_row)
    figure = Figure(figsize=(width * columns + 2.4, height * rows), layout="constrained")
    grid = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in grid:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def with_legend(figure: Figure) -> Figure:
    """Add a legend with one entry for each label in any panel, and return the figure."""
    pairs = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    entries = {label: handle for panel in pairs for handle, label in panel}
    figure.legend(
        entries.values(), entries, loc="outside right center", frameon=False, fontsize="small"
    )
    return figure


def band(
    axes: Axes, x: np.ndarray, values: Float[np.ndarray, "seeds points"], **style: Any
) -> None:
    """Draw the mean over seeds as a line, on a band from the lowest seed to the highest."""
    (line,) = axes.plot(x, values.mean(axis=0), **style)
    low, high = values.min(axis=0), values.max(axis=0)
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)

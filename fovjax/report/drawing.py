"""Provides what the report's figures share: their size, fonts, grid of panels and legend."""

import dataclasses
import functools
import math
import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.style
import numpy as np
from jaxtyping import Float
from matplotlib import font_manager, layout_engine, textpath
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D

from fovjax._runtime import files
from fovjax.errors import InputError
from fovjax.report import names
from fovjax.report.styles import Style

_COLUMN_WIDTH, _PAGE_WIDTH = 3.4, 7.0  # Inches, in a paper of two columns.
_FONTS = ["STIXGeneral", "DejaVu Sans"]  # Both come with Matplotlib. The first matches Times.
_SMALL, _LARGE = 8, 9  # Points: for ticks and legends, and for titles and the labels of axes.
_LEGEND_KEY = 0.42  # The inches that a legend's entry takes besides its text.
_PANEL_GAP = 0.3  # The inches between two panels, into which a title must not reach.
_LINE = 0.16  # The height of a line of text, in inches.
_PAPER_STYLE: dict[str, Any] = {
    "font.family": _FONTS,
    "font.size": _SMALL,
    "mathtext.fontset": "stix",
    "text.hinting": "no_hinting",  # Text then has the same width in the layout, a PNG and a PDF.
    "axes.titlesize": _LARGE,
    "axes.titley": 1.0,  # Or Matplotlib searches for a place at every drawing, which is slow.
    "axes.titlepad": 4,
    "axes.labelsize": _LARGE,
    "axes.labelpad": 3,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.9",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.0,
    "lines.markersize": 3.2,
    "lines.markeredgewidth": 0.7,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0.3,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 2.2,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
    **{f"{axis}tick.major.{key}": 2.5 for axis in "xy" for key in ("size", "pad")},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
}


class TrueTypeFigure(Figure):
    """A figure whose PDF embeds TrueType fonts, as IEEE and ACM reject Matplotlib's Type 3."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        """Save the figure, with the arguments of Matplotlib's `savefig`."""
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*args, **kwargs)


@dataclasses.dataclass
class Plot:
    """A figure for a paper, with a grid of panels and one legend under them.

    Under `paper_style`, add each panel with `panel` and draw in it, and then call `finish` once.
    Titles, labels of the x axis, categories and legend entries may be any text from a user.

    Attributes:
        name: The name of its files, without an extension.
        section: The id of the section of `report.html` that shows it, such as "accuracy".
        caption: The text under it in that page.
        title: The text above all panels.
        per_row: The most panels in one row.
        height: The height of a row of panels in inches, labels included.
        wide: Whether a single panel is as wide as the paper's page, as several panels always are.
            Otherwise it is as wide as a column.
        categories: Labels for y = 0, 1, ... from the top of each panel. They override `height`.
        same_ticks: Whether all panels have the same ticks, so that only outer ones are labelled.
        legend: The style of each line that the legend shows, by its label.
        figure: Matplotlib's figure, whose axes are the panels.
    """

    name: str = ""
    section: str = ""
    caption: str = ""
    title: str = ""
    per_row: int = 3
    height: float = 2.2
    wide: bool = False
    categories: Sequence[str] = ()
    same_ticks: bool = False
    legend: dict[str, Style] = dataclasses.field(default_factory=dict)
    figure: Figure = dataclasses.field(default_factory=TrueTypeFigure)

    def panel(self, title: str, xlabel: str = "", ylabel: str = "", **properties: Any) -> Axes:
        """Add an empty panel and return it. `properties` are passed to Matplotlib's `Axes.set`."""
        return self.figure.add_subplot(title=title, xlabel=xlabel, ylabel=ylabel, **properties)

    def line(
        self, x: np.ndarray, values: Float[np.ndarray, "seeds points"], style: Style, **more: Any
    ) -> None:
        """In the newest panel, draw the mean over seeds as a line, and their range as a band.

        `more` are further arguments of Matplotlib's `plot`, which the legend does not show.
        """
        axes, self.legend[style["label"]] = self.figure.axes[-1], style
        axes.plot(x, values.mean(axis=0), **style, **more)
        if len(values) > 1:
            low, high = values.min(axis=0), values.max(axis=0)
            axes.fill_between(x, low, high, color=style["color"], alpha=0.18, linewidth=0)

    def finish(self) -> Figure:
        """Arrange the panels, add the title above and the legend below, and return the figure."""
        width = _PAGE_WIDTH if self.wide or len(self.figure.axes) > 1 else _COLUMN_WIDTH
        height, title = self._arrange_panels(width), literal(self.title, width - 0.2)
        above = _LINE * len(title.splitlines())
        below = self._add_legend(width) if self.legend else 0.0
        self.figure.set_size_inches(width, total := below + height + above)
        # The constrained layout would be slower, because it measures all text twice.
        room = (0, below / total, 1, 1 - above / total)
        layout = layout_engine.TightLayoutEngine(pad=0.3, h_pad=0.9, w_pad=0.9, rect=room)
        layout.execute(self.figure)
        if title:
            self.figure.text(0.5, 1 - 0.03 / total, title, ha="center", va="top", size=_LARGE)
        return self.figure

    def _arrange_panels(self, width: float) -> float:
        """Put the panels in a grid that is `width` inches wide, and return its height.

        The label of an axis that all panels have in common is kept only at the grid's edge.
        """
        panels, labels = self.figure.axes, [row_label(text) for text in self.categories]
        rows = math.ceil(len(panels) / self.per_row)
        columns = math.ceil(len(panels) / rows)
        grid = self.figure.add_gridspec(rows, columns)
        labels_width = max((_width(label, _SMALL) for label in labels), default=0)
        room = max((width - labels_width) / columns - _PANEL_GAP, 0.8)
        same_x = len({axes.get_xlabel() for axes in panels}) == 1
        same_y = len({axes.get_ylabel() for axes in panels}) == 1
        for index, axes in enumerate(panels):
            bottom, left = index + columns >= len(panels), index % columns == 0
            axes.set_subplotspec(grid[index])
            axes.set_title("\n".join(literal(x, room) for x in axes.get_title().split("\n")))
            axes.set_xlabel(literal(axes.get_xlabel(), room) if bottom or not same_x else "")
            axes.set_ylabel(axes.get_ylabel() if left or not same_y else "")
            if self.same_ticks:
                axes.tick_params(labelbottom=bottom, labelleft=left)
            if labels:
                shown = labels if left else []
                axes.set_yticks(range(len(shown)), shown)
                axes.set_ylim(len(labels) - 0.4, -0.6)
                axes.tick_params(axis="y", length=0)
                axes.grid(False, axis="y")
        return rows * (0.7 + labels_height(labels) if labels else self.height)

    def _add_legend(self, width: float) -> float:
        """Add a legend with the fewest rows that fit in `width` inches, and return its height."""
        labels = [literal(label, width - _LEGEND_KEY, _SMALL) for label in self.legend]
        widths = np.array([_width(label, _SMALL) + _LEGEND_KEY for label in labels])
        fitting = [
            count
            for count in range(1, len(labels) + 1)
            if sum(column.max() for column in np.array_split(widths, count)) <= width
        ]
        columns = min(fitting, key=lambda count: math.ceil(len(labels) / count), default=1)
        keys = [Line2D([], [], **style) for style in self.legend.values()]
        # Before 3.10, Matplotlib leaves out an entry whose label begins with an underscore.
        legend = self.figure.legend(keys, ["-"] * len(keys), loc="lower center", ncols=columns)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)
        return legend.get_window_extent().height / self.figure.dpi + 0.1


def paper_style() -> AbstractContextManager[None]:
    """Return a context in which figures get a paper's fonts, whatever the user's `rcParams` are."""
    return matplotlib.style.context(_PAPER_STYLE, after_reset=True)


def literal(text: str, inches: float = math.inf, points: int = _LARGE) -> str:
    """Escape a user's text, so that Matplotlib reads no mathematics into it, and wrap it.

    The lines are at most `inches` wide at a font size of `points`. A character that the fonts lack
    is replaced by its code point, so that names stay distinct.
    """
    shown = "".join(c if c.isprintable() and _in_fonts(c) else names.code_point(c) for c in text)
    letters, lines = len(shown), shown
    while letters > 1 and _width(lines, points) > inches:
        lines = textwrap.fill(shown, letters := int(0.9 * letters))
    return lines.replace("$", r"\$")


def row_label(text: str) -> str:
    """Escape a user's text for Matplotlib, and wrap it to the width of a tick's label."""
    return literal(text, 1.5, _SMALL)


def labels_height(labels: Sequence[str]) -> float:
    """Return the height in inches of a panel that has room for these labels on its y axis."""
    return _LINE * max(label.count("\n") + 1 for label in labels) * len(labels)


def save(figure: Figure, path: Path, dpi: int) -> None:
    """Write a figure in the format that the path's extension names.

    Raises:
        InputError: If the path is a folder, or does not end in .png, .pdf or .svg.
    """
    if path.suffix.lower() not in (".png", ".pdf", ".svg") or path.is_dir():
        raise InputError(f"{path} must be a file that ends in .png, .pdf or .svg.")
    with files.replacing(path) as partial:
        figure.savefig(partial, dpi=dpi)


@functools.cache
def _in_fonts(character: str) -> bool:
    paths = (font_manager.findfont(FontProperties(family=[family])) for family in _FONTS)
    return any(font_manager.get_font(path).get_char_index(ord(character)) for path in paths)


@functools.lru_cache(maxsize=1024)
def _width(text: str, points: int) -> float:
    """Return the width in inches of a text's longest line, at a font size of `points`."""
    measure = textpath.text_to_path.get_text_width_height_descent
    font = FontProperties(family=_FONTS, size=points)
    return max((measure(line, font, False)[0] for line in text.splitlines()), default=0) / 72

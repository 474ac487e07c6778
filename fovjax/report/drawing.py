"""Provides what the report's figures share: their size, their type, their panels and legend."""

import functools
import math
import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import matplotlib.style
import numpy as np
from jaxtyping import Float
from matplotlib import font_manager, layout_engine, textpath
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fovjax._runtime import files
from fovjax.report import names
from fovjax.report.styles import Style

COLUMN_WIDTH, PAGE_WIDTH = 3.4, 7.0  # Inches, in a paper of two columns.

_FONTS = ["STIXGeneral", "DejaVu Sans"]  # Both come with Matplotlib. The first matches Times.
_SMALL, _LARGE = 8, 9  # Points: for ticks and legends, and for titles and the labels of axes.
_LEGEND_KEY = 0.42  # The inches that a legend's entry takes besides its text.
_AXIS = 0.3  # The inches between two panels that a title must not take.
_LINE = 0.16  # The height of a line of text, in inches.
_HOUSE_STYLE: dict[str, Any] = {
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


class Plot(NamedTuple):
    """A figure of the report.

    Attributes:
        name: The name of its files, without an extension.
        section: The part of the page that shows it: "overview", "differences", "accuracy", "tiles"
            or "training".
        caption: The text under it in the page.
        figure: The drawing itself.
    """

    name: str
    section: str
    caption: str
    figure: Figure


class Sheet:
    """A figure in the making, which is as wide as a paper's column, or its page for several panels.

    Draw in its `panels`, and then call `finish`. Pass all text from users through `plain`, except
    the labels of styles.

    Attributes:
        figure: The figure.
        panels: Its axes, row by row.
        legend: The style of each line that the legend is to show, by its label.
    """

    def __init__(
        self,
        count: int,
        per_row: int = 3,
        height: float = 2.2,
        title: str = "",
        categories: Sequence[str] = (),
    ) -> None:
        """Make `count` empty panels, in rows that are `height` inches high, labels included.

        A row has at most `per_row` panels. `title` is plain text to put above them all.

        If `categories` are given, each panel has these labels at y = 0, 1, ... from the top, and is
        as high as they need.
        """
        if labels := [row_label(category) for category in categories]:
            height = 0.7 + labels_height(labels)
        rows = math.ceil(count / per_row)
        self._columns = math.ceil(count / rows)
        width = PAGE_WIDTH if count > 1 else COLUMN_WIDTH
        self.figure = TrueTypeFigure(figsize=(width, height * rows))
        grid = self.figure.add_gridspec(rows, self._columns)
        self.panels = [self.figure.add_subplot(grid[index]) for index in range(count)]
        self.legend: dict[str, Style] = {}
        self._title = title
        self._row_labels_width = max((_width(label, _SMALL) for label in labels), default=0)
        for index, axes in enumerate(self.panels if labels else ()):
            shown = [] if index % self._columns else labels
            axes.set_yticks(range(len(shown)), shown)
            axes.set_ylim(len(labels) - 0.4, -0.6)
            axes.tick_params(axis="y", length=0)
            axes.grid(False, axis="y")

    def fitted(self, text: str) -> str:
        """Return a user's text as `plain` does, in lines that fit the width of one panel."""
        beside = self._row_labels_width + _AXIS * self._columns
        return plain(text, max((self.figure.get_figwidth() - beside) / self._columns, 0.8))

    def line(
        self,
        axes: Axes,
        x: np.ndarray,
        values: Float[np.ndarray, "seeds points"],
        style: Style,
        **more: Any,
    ) -> None:
        """Draw the mean over seeds as a line, on a band from the lowest seed to the highest.

        `more` are further arguments of Matplotlib's `plot`, which the legend does not show.
        """
        self.legend[style["label"]] = style
        axes.plot(x, values.mean(axis=0), **style, **more)
        if len(values) > 1:
            low, high = values.min(axis=0), values.max(axis=0)
            axes.fill_between(x, low, high, color=style["color"], alpha=0.18, linewidth=0)

    def label_edges(self, x: str, y: str, same_scales: bool = False) -> None:
        """Label the axes of the panels at the bottom and on the left, for all of the panels.

        If the panels have the `same_scales`, the others need no labels at their ticks either.
        """
        for index, axes in enumerate(self.panels):
            bottom, left = index + self._columns >= len(self.panels), index % self._columns == 0
            axes.set(xlabel=x if bottom else "", ylabel=y if left else "")
            if same_scales:
                axes.tick_params(labelbottom=bottom, labelleft=left)

    def finish(self) -> Figure:
        """Add the title above the panels and the legend below, and return the figure.

        The figure grows to make room for them, so the panels keep their size.
        """
        width, height = self.figure.get_size_inches()
        title, below = plain(self._title, width - 0.2), self._add_legend()
        above = _LINE * len(title.splitlines())
        total = below + height + above
        self.figure.set_figheight(total)
        # The constrained layout would measure all text twice, in a third of the report's time.
        room = (0, below / total, 1, 1 - above / total)
        layout_engine.TightLayoutEngine(pad=0.3, h_pad=0.9, w_pad=0.9, rect=room).execute(
            self.figure
        )
        if title:
            self.figure.text(0.5, 1 - 0.03 / total, title, ha="center", va="top", size=_LARGE)
        return self.figure

    def _add_legend(self) -> float:
        """Add a legend with as many columns as fit, and return its height in inches."""
        if not self.legend:
            return 0.0
        width = self.figure.get_figwidth()
        labels = [plain(label, width - _LEGEND_KEY, _SMALL) for label in self.legend]
        widths = np.array([_width(label, _SMALL) + _LEGEND_KEY for label in labels])
        fitting = [
            count
            for count in range(1, len(labels) + 1)
            if sum(column.max() for column in np.array_split(widths, count)) <= width
        ]
        rows = math.ceil(len(labels) / max(fitting, default=1))
        columns = min((n for n in fitting if n * rows >= len(labels)), default=1)
        keys = [Line2D([], [], **style) for style in self.legend.values()]
        # Before 3.10, Matplotlib leaves out an entry whose label begins with an underscore.
        legend = self.figure.legend(keys, ["-"] * len(keys), loc="lower center", ncols=columns)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)
        return legend.get_window_extent().height / self.figure.dpi + 0.1


def house_style() -> AbstractContextManager[None]:
    """Return a context in which to draw and save figures, whatever the user's `rcParams` are."""
    return matplotlib.style.context(_HOUSE_STYLE, after_reset=True)


def plain(text: str, inches: float, points: int = _LARGE) -> str:
    """Return a user's text in a form that Matplotlib shows as it is.

    It is broken into lines that are at most `inches` wide at a size of `points`.
    A character that the fonts lack is replaced by its code point, so that names stay distinct.
    """
    shown = "".join(c if c.isprintable() and _in_fonts(c) else names.code_point(c) for c in text)
    letters, lines = len(shown), shown
    while letters > 1 and _width(lines, points) > inches:
        lines = textwrap.fill(shown, letters := int(0.9 * letters))
    return lines.replace("$", r"\$")


def row_label(text: str) -> str:
    """Return a user's text as `plain` does, in lines that fit to the left of a panel."""
    return plain(text, 1.5, _SMALL)


def labels_height(labels: Sequence[str]) -> float:
    """Return the inches that some values of `row_label` need, evenly spaced one under another."""
    return _LINE * max(label.count("\n") + 1 for label in labels) * len(labels)


def save(figure: Figure, path: Path, dpi: int) -> None:
    """Write a figure in the format that the path's extension names."""
    with files.replacing(path) as partial:
        figure.savefig(partial, dpi=dpi)


@functools.cache
def _in_fonts(character: str) -> bool:
    paths = (font_manager.findfont(_font(family)) for family in _FONTS)
    return any(font_manager.get_font(path).get_char_index(ord(character)) for path in paths)


def _font(*families: str) -> font_manager.FontProperties:
    return font_manager.FontProperties(family=list(families), size=1)


@functools.lru_cache(maxsize=1024)
def _width(text: str, points: int) -> float:
    """Return the width in inches of a text's longest line, at a size of type."""
    measure, font = textpath.text_to_path.get_text_width_height_descent, _font(*_FONTS)
    return max((measure(x, font, False)[0] for x in text.splitlines()), default=0) * points / 72

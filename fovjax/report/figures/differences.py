"""Draws the differences between models, with their intervals."""

from collections.abc import Iterator, Sequence

import numpy as np

from fovjax.evaluation.results import Result
from fovjax.report import names
from fovjax.report.comparison import Comparison
from fovjax.report.drawing import Plot, Sheet
from fovjax.report.styles import Styles

_HINTS = {names.HIGHER: "better →", names.LOWER: "← better", names.UNKNOWN: ""}


def gaps(comparison: Comparison, _: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield each model's difference from the reference, with a panel for each metric."""
    if not comparison.gaps:
        return
    labels = [styles[result.name]["label"] for result in comparison.others]
    reference = styles[comparison.reference.name]["label"]
    title = f"{names.set_title(comparison.test_set)}: difference from {reference}"
    sheet = Sheet(len(comparison.gaps), per_row=5, title=title, categories=labels)
    for axes, (column, by_name) in zip(sheet.panels, comparison.gaps.items(), strict=True):
        axes.axvline(0, color="0.2", linewidth=0.8)
        for row, result in enumerate(comparison.others):
            if (gap := by_name.get(result.name)) is None:
                continue
            style, y = styles[result.name], np.full(len(gap.spread), row)
            if comparison.has_intervals:
                axes.plot(gap.spread, y, "|-", color=style["color"], markersize=4, linewidth=1.2)
            else:
                axes.plot(gap.spread, y, "|", color=style["color"], markersize=7)
            axes.plot(gap.mean, row, markersize=4, **style)
        for row in range(0, len(labels), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="0.96", linewidth=0, zorder=0)
        axes.spines["left"].set_visible(False)
        axes.locator_params(axis="x", nbins=3)
        axes.set(title=sheet.fitted(names.title(column)), xlabel=_HINTS[names.better(column)])
    key = "" if comparison.has_intervals else " A marker is the mean, and a stroke is one video."
    yield Plot(comparison.name, "differences", f"{comparison.caption}.{key}", sheet.finish())

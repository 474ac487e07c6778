"""Draws the differences between models, with their confidence intervals."""

from collections.abc import Iterator

from fovjax.report import names
from fovjax.report.comparison import Comparison
from fovjax.report.drawing import Plot
from fovjax.report.styles import Styles

_HINTS = {names.HIGHER: "better →", names.LOWER: "← better", names.UNKNOWN: ""}


def from_reference(comparison: Comparison, styles: Styles) -> Iterator[Plot]:
    """Yield each model's difference from the reference model, with a panel for each metric."""
    labels = [styles[result.name]["label"] for result in comparison.others]
    reference = styles[comparison.reference.name]["label"]
    title = f"{names.set_title(comparison.test_set)}: difference from {reference}"
    caption = f"{comparison.caption}."
    plot = Plot(comparison.name, "differences", caption, title, per_row=5, categories=labels)
    for column, by_name in comparison.differences.items():
        axes = plot.panel(names.title(column), _HINTS[names.better(column)])
        axes.axvline(0, color="0.2", linewidth=0.8)
        for row, result in enumerate(comparison.others):
            if row % 2 == 0:
                axes.axhspan(row - 0.5, row + 0.5, color="0.96", linewidth=0, zorder=0)
            if result.name in by_name:
                gap, style = by_name[result.name], styles[result.name]
                axes.plot(gap.interval(), [row, row], "|-", c=style["color"], ms=4, lw=1.2)
                axes.plot(gap.mean, row, markersize=4, **style)
        axes.spines["left"].set_visible(False)
        axes.locator_params(axis="x", nbins=3)
    yield plot

"""Draws the report's figures.

To add one, write a function that takes the results and their styles, draws on a `drawing.Sheet` and
yields a `Plot` if there is something to show. Then list that function in `DRAWERS`.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

from fovjax.evaluation.results import Result
from fovjax.report.comparison import Comparison
from fovjax.report.drawing import Plot, house_style
from fovjax.report.figures import accuracy, differences, instants, tiles, training
from fovjax.report.styles import Styles, styles_of

Drawer = Callable[[Sequence[Result], Styles], Iterator[Plot]]

DRAWERS: tuple[Drawer, ...] = (  # Within a section of the page, figures have this order.
    accuracy.hit_rate_by_second,
    accuracy.angle_error_by_second,
    accuracy.hit_rate_by_alpha,
    accuracy.by_audience,
    accuracy.example_heatmaps,
    instants.error_by_instant,
    tiles.quality_by_budget,
    tiles.calibration,
    tiles.cost_of_coverage,
    training.learning_curves,
    training.validation_loss_by_setting,
    training.hit_rate_by_horizon,
)


def plots(
    results: Sequence[Result], comparisons: Sequence[Comparison] = (), only: slice = slice(None)
) -> Iterator[list[Plot]]:
    """Yield the figures of each drawer, and then of each comparison, or of a slice of those.

    A drawer has no figures if the results lack its data.
    """
    styles = styles_of(results)
    of_comparisons: list[Drawer] = [functools.partial(differences.gaps, x) for x in comparisons]
    for draw in (*DRAWERS, *of_comparisons)[only]:
        with house_style():  # It must not stay in force while the caller runs.
            drawn = list(draw(results, styles))
        yield drawn

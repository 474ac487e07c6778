"""Draws the report's figures.

To add one, write a generator that takes the results and their styles and yields a `drawing.Plot`,
and list it in `PLOTTERS`. A plot that has no panels is left out of the report.
"""

from collections.abc import Iterator, Sequence

from fovjax.evaluation.results import Result
from fovjax.report.comparison import Comparison
from fovjax.report.drawing import Plot
from fovjax.report.figures import accuracy, differences, instants, tiles, training
from fovjax.report.styles import styles_of

PLOTTERS = (  # Within a section of the page, figures have this order.
    accuracy.hit_rate_by_second,
    accuracy.angle_error_by_second,
    accuracy.hit_rate_by_alpha,
    accuracy.by_audience,
    accuracy.by_audience_lead,
    accuracy.example_heatmaps,
    instants.error_by_instant,
    tiles.quality_by_budget,
    tiles.calibration,
    tiles.cost_of_coverage,
    training.learning_curves,
    training.validation_loss_by_setting,
    training.hit_rate_by_horizon,
)


def jobs(results: Sequence[Result], comparisons: Sequence[Comparison]) -> list[Iterator[Plot]]:
    """Return one generator of plots for each plotter, and one for each comparison of models.

    A generator draws nothing until it is iterated, so each process can run only some of them.
    """
    styles = styles_of(results)
    of_results = [plotter(results, styles) for plotter in PLOTTERS]
    return of_results + [differences.from_reference(x, styles) for x in comparisons]

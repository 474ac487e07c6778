"""Draws the error at each instant against the lead time."""

from collections.abc import Iterator, Sequence

from fovjax.evaluation.at_instants import ERROR
from fovjax.evaluation.results import Result, common_seconds, test_sets_of
from fovjax.report import instants, names
from fovjax.report.drawing import Plot
from fovjax.report.styles import Styles


def error_by_instant(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield the error against lead time, with panels for models without and with other viewers."""
    caption = "The great-circle angle between the forecast and the true direction, every 0.2 s."
    plot = Plot("instant_error", "instants", caption, per_row=2)
    for test_set in test_sets_of(results):
        for given, group in instants.by_audience(results, test_set).items():
            title = f"{names.set_title(test_set)}, {given}"
            plot.panel(title, "Lead time (s)", "Instant error (°)")
            for result, key in group:
                scores = result.parts[key]
                shown, step = scores.leads <= common_seconds([result]), scores.per_second
                leads, values = scores.leads[shown], scores.by_second(ERROR)[result.chosen()]
                plot.line(leads, values[:, shown], styles[result.name], markevery=(step - 1, step))
    top = max((axes.get_ylim()[1] for axes in plot.figure.axes), default=0)
    for axes in plot.figure.axes:
        axes.set(xlim=(0, None), ylim=(0, top))
    yield plot

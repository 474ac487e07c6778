"""Draws the error at each instant against the lead time."""

from collections.abc import Iterator, Sequence

from fovjax.evaluation.at_instants import ERROR
from fovjax.evaluation.results import Result, common_seconds, test_sets_of
from fovjax.report import instants, names
from fovjax.report.drawing import Plot, Sheet
from fovjax.report.styles import Styles


def error_by_instant(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield a figure with a panel for the models alone, and one for those with the audience."""
    panels = {
        f"{names.set_title(test_set)}, {given}": lines
        for test_set in test_sets_of(results)
        for alone, given in instants.AUDIENCES.items()
        if (lines := [(r, x) for r in results if (x := instants.scores_of(r, test_set, alone))])
    }
    if not panels:
        return
    sheet = Sheet(len(panels), per_row=2)
    for axes, (title, lines) in zip(sheet.panels, panels.items(), strict=True):
        for result, scores in lines:
            shown, step = scores.leads <= common_seconds([result]), scores.per_second
            values = scores.by_second(ERROR)[result.chosen()][:, shown]
            on_seconds = {"markevery": (step - 1, step)}
            sheet.line(axes, scores.leads[shown], values, styles[result.name], **on_seconds)
        axes.set_title(sheet.fitted(title))
    top = max(axes.get_ylim()[1] for axes in sheet.panels)
    for axes in sheet.panels:
        axes.set(xlim=(0, None), ylim=(0, top))
    sheet.label_edges("Lead time (s)", "Instant error (°)")
    caption = "The great-circle angle between the forecast and the true direction, every 0.2 s."
    yield Plot("instant_error", "instants", caption, sheet.finish())

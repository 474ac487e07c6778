"""Draws how well fetched tiles cover the view, how many they are, and the quality of plans."""

from collections.abc import Iterator, Sequence

import numpy as np

from fovjax.evaluation import bitrates, fetching
from fovjax.evaluation.results import Result, ScoreKey, common_seconds, test_sets_of
from fovjax.report import names
from fovjax.report.drawing import Plot
from fovjax.report.selection import having, means
from fovjax.report.styles import Styles

_ORACLE = {"label": "(oracle)", "color": "0.6", "linewidth": 3}
_EVEN = {"label": names.EVEN_PLAN, "color": "0.82", "linewidth": 3}


def calibration(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield the share of the view that the chosen tiles held, against the share asked for.

    Shares are averaged over the lead times that all models have in common.
    """
    caption = (
        "Calibration: the share of the view that 18x36 tiles held, against the coverage that they "
        "were chosen for. On the grey line, the two are equal."
    )
    plot = Plot("calibration", "tiles", caption)
    seconds, asked = common_seconds(results), np.array(fetching.PERCENTS) / 100
    for test_set in test_sets_of(results):
        if scored := having(results, ScoreKey(test_set, kind="tiles")):
            axes = plot.panel(names.set_title(test_set), "Coverage asked for", "View held")
            axes.plot([asked[0], 1], [asked[0], 1], color="0.78", linewidth=3)
            for result, scores in scored:
                plot.line(asked, means(scores, fetching.HELD, seconds), styles[result.name])
    yield plot


def cost_of_coverage(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield, for each test set, the share of the sphere fetched against that of the view covered.

    There is one panel for each lead time. Each point of a line is one coverage that was asked for.
    """
    seconds = common_seconds(results)
    for test_set in test_sets_of(results):
        if not (scored := having(results, ScoreKey(test_set, kind="tiles"))):
            continue
        name, title = names.file_name("fetching", test_set.name), names.set_title(test_set)
        caption = (
            f"{title}: the share of the sphere to fetch against the share of the view that it "
            "covers, for each lead time. Lower is better."
        )
        height = 1.7 if seconds > 3 else 2.2
        plot = Plot(name, "tiles", caption, title, per_row=5, height=height, same_ticks=True)
        for index in range(seconds):
            axes = plot.panel(f"{index + 1} s ahead", "View covered", "Sphere fetched")
            axes.set(xlim=(0.6, 1), xticks=(0.6, 0.8, 1), ylim=(0, 1), yticks=np.linspace(0, 1, 5))
            for result, scores in scored:
                held = np.array([scores.by_second(x)[0, index] for x in fetching.HELD])
                fetched = np.array([scores.by_second(x)[0, index] for x in fetching.FETCHED])
                plot.line(held, fetched[None], styles[result.name] | {"markersize": 2.6})
        yield plot


def quality_by_budget(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield the quality that viewers saw under each model's bitrate plans, against the budget.

    Qualities are averaged over the lead times that all models have in common.
    """
    caption = (
        "The mean level of what the viewer saw, from 0 to 4, if each second is planned from a "
        "model's forecast. The 6x12 tiles have a made-up ladder, on which each level takes twice "
        "the bits of the one below. The oracle knows where the viewer will look."
    )
    plot = Plot("quality_by_budget", "tiles", caption)
    seconds, budgets = common_seconds(results), np.array(bitrates.PERCENTS) / 100
    for test_set in test_sets_of(results):
        if scored := having(results, ScoreKey(test_set, kind="plans")):
            title = names.set_title(test_set)
            axes = plot.panel(title, "Budget, in lowest levels", "Quality in view", xscale="log")
            axes.set_xticks(budgets, [f"{budget:g}" for budget in budgets])
            axes.minorticks_off()
            plot.line(budgets, means(scored[0][1], bitrates.ORACLE, seconds), _ORACLE)
            plot.line(budgets, bitrates.EVEN[None], _EVEN)
            for result, scores in scored:
                plot.line(budgets, means(scores, bitrates.PLANNED, seconds), styles[result.name])
    yield plot

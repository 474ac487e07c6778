"""Draws how well the tiles that a player would fetch cover the view, what they cost, and plans."""

from collections.abc import Iterator, Sequence

import numpy as np

from fovjax.evaluation import bitrates, fetching
from fovjax.evaluation.results import Kind, Result, ScoreKey, TestSet, common_seconds
from fovjax.evaluation.scores import Column, Scores
from fovjax.report import names
from fovjax.report.drawing import Plot, Sheet
from fovjax.report.styles import Styles


def calibration(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield the share of the view that the chosen tiles held, against the coverage asked for.

    Shares are averaged over the lead times that all models have in common.
    """
    if not (by_set := _tile_scores(results)):
        return
    seconds, asked = common_seconds(results), np.array(fetching.PERCENTS) / 100
    sheet = Sheet(len(by_set))
    for axes, (test_set, by_name) in zip(sheet.panels, by_set.items(), strict=True):
        axes.plot([asked[0], 1], [asked[0], 1], color="0.78", linewidth=3)
        for name, scores in by_name.items():
            held = np.stack([scores.overall(c, seconds) for c in fetching.HELD], axis=1)
            sheet.line(axes, asked, held, styles[name])
        axes.set_title(sheet.fitted(names.set_title(test_set)))
    sheet.label_edges("Coverage asked for", "View held")
    caption = (
        "Calibration: the share of the view that 18x36 tiles held, against the coverage that they "
        "were chosen for. On the grey line, a model keeps its promise."
    )
    yield Plot("calibration", "tiles", caption, sheet.finish())


def cost_of_coverage(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield, for each test set, the share of the sphere fetched against that of the view covered.

    There is one panel for each lead time. Each point of a line is one coverage that was asked for.
    """
    seconds = common_seconds(results)
    for test_set, by_name in _tile_scores(results).items():
        title = names.set_title(test_set)
        sheet = Sheet(seconds, per_row=5, height=1.7 if seconds > 3 else 2.2, title=title)
        for name, scores in by_name.items():
            held = np.concatenate([scores.by_second(column) for column in fetching.HELD]).T
            fetched = np.concatenate([scores.by_second(column) for column in fetching.FETCHED]).T
            for axes, x, y in zip(sheet.panels, held, fetched, strict=False):
                sheet.line(axes, x, y[None], styles[name] | {"markersize": 2.6})
        for index, axes in enumerate(sheet.panels):
            axes.set(title=f"{index + 1} s ahead", xlim=(0.6, 1), ylim=(0, 1))
            axes.set(xticks=(0.6, 0.8, 1), yticks=(0, 0.25, 0.5, 0.75, 1))
        sheet.label_edges("View covered", "Sphere fetched", same_scales=True)
        caption = (
            f"{title}: the share of the sphere to fetch against the share of the view that it "
            "covers, for each lead time. Lower is better."
        )
        yield Plot(names.file_name("fetching", test_set.name), "tiles", caption, sheet.finish())


def quality_by_budget(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield the quality in view that each model's plans gave, against the budget of bits.

    Qualities are averaged over the lead times that all models have in common.
    """
    if not (by_set := _tile_scores(results, "plans")):
        return
    seconds, budgets = common_seconds(results), np.array(bitrates.PERCENTS) / 100
    sheet = Sheet(len(by_set))

    def means(scores: Scores, columns: Sequence[Column]) -> np.ndarray:
        return np.stack([scores.overall(column, seconds) for column in columns], axis=1)

    for axes, (test_set, by_name) in zip(sheet.panels, by_set.items(), strict=True):
        oracle = means(next(iter(by_name.values())), bitrates.ORACLE)
        sheet.line(axes, budgets, oracle, {"label": "(oracle)", "color": "0.6", "linewidth": 3})
        even = {"label": "(even spread)", "color": "0.82", "linewidth": 3}
        sheet.line(axes, budgets, bitrates.EVEN[None], even)
        for name, scores in by_name.items():
            sheet.line(axes, budgets, means(scores, bitrates.PLANNED), styles[name])
        axes.set_xscale("log")
        axes.set_xticks(budgets, [f"{budget:g}" for budget in budgets])
        axes.minorticks_off()
        axes.set_title(sheet.fitted(names.set_title(test_set)))
    sheet.label_edges("Budget, in lowest levels", "Quality in view")
    caption = (
        "The mean level of what the viewer saw, from 0 to 4, if each second is planned from a "
        "model's forecast. The 6x12 tiles have a made-up ladder, on which each level takes twice "
        "the bits of the one below. The oracle knows where the viewer will look."
    )
    yield Plot("quality_by_budget", "tiles", caption, sheet.finish())


def _tile_scores(
    results: Sequence[Result], kind: Kind = "tiles"
) -> dict[TestSet, dict[str, Scores]]:
    """Return the scores of tiles or of plans with the whole audience, by test set and by model."""
    found: dict[TestSet, dict[str, Scores]] = {}
    for result in results:
        for part, scores in result.parts.items():
            if part == ScoreKey(part.test_set, kind=kind):
                found.setdefault(part.test_set, {})[result.name] = scores
    return found

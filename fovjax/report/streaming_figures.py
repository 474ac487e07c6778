"""The figures that a streaming engineer decides by."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from fovjax.evaluation import fetching
from fovjax.evaluation.results import Result, ScoreKey, TestSet, common_seconds, on
from fovjax.evaluation.scores import Column, Scores
from fovjax.report import tables
from fovjax.report.drawing import Plot, Styles, band, panels, styles_of, with_legend
from fovjax.report.figures import hit_rates_of


def plots(results: Sequence[Result]) -> Iterator[Plot]:
    """Every figure that these results have the data for."""
    styles, parts = styles_of(results), [part for result in results for part in result.parts]
    if test_sets := list(dict.fromkeys(p.test_set for p in parts if p.audience is not None)):
        caption = "Accuracy against the number of other viewers, who are drawn at random."
        yield Plot("accuracy_by_audience", caption, against_audience(results, test_sets, styles))
    if test_sets := list(dict.fromkeys(part.test_set for part in parts if part.tiles)):
        caption = (
            "Calibration: the share of the view that 18x36 tiles held, against the coverage that "
            "they were chosen for. On the grey line, a model keeps its promise."
        )
        yield Plot("calibration", caption, calibration(results, test_sets, styles))
        for test_set in test_sets:
            caption = (
                f"{tables.set_title(test_set)}: the share of the sphere to fetch against the share "
                "of the view that it covers, for each lead time. Lower is better."
            )
            yield Plot(
                f"fetching_{test_set.name}", caption, cost_of_coverage(results, test_set, styles)
            )


def against_audience(results: Sequence[Result], test_sets: list[TestSet], styles: Styles) -> Figure:
    """A model that takes no notice of others is a level line."""
    sizes = sorted({p.audience for r in results for p in r.parts if p.audience is not None})
    seconds, columns = common_seconds(results), (Column("mse"), hit_rates_of(results)[0])
    figure, grid = panels(2 * len(test_sets), per_row=2)
    for axes, (test_set, column) in zip(grid, itertools.product(test_sets, columns), strict=True):
        for result in on(results, test_set):
            whole = result.scores[test_set]
            scores = [result.parts.get(ScoreKey(test_set, n)) for n in sizes]
            if not result.info.reads_audience:
                scores = [whole] * len(sizes)
            elif not any(scores):
                continue
            unknown = np.full(len(result.members), np.nan)
            means = [x.overall(column, seconds) if x else unknown for x in (*scores, whole)]
            values = np.stack(means, axis=1)[result.chosen()]
            band(axes, np.arange(len(sizes) + 1), values, **styles[result.name])
        axes.set_xticks(range(len(sizes) + 1), [*map(str, sizes), "all"])
        axes.set(
            title=tables.set_title(test_set), xlabel="Other viewers", ylabel=tables.title(column)
        )
    return with_legend(figure)


def calibration(results: Sequence[Result], test_sets: list[TestSet], styles: Styles) -> Figure:
    """Over the lead times that all models share."""
    seconds, asked = common_seconds(results), np.array(fetching.PERCENTS) / 100
    figure, grid = panels(len(test_sets))
    for axes, test_set in zip(grid, test_sets, strict=True):
        axes.plot([asked[0], 1], [asked[0], 1], color="0.75", linewidth=4)
        for name, scores in _tile_scores(results, test_set):
            axes.plot(asked, [scores.overall(c, seconds)[0] for c in fetching.HELD], **styles[name])
        axes.set(title=tables.set_title(test_set), xlabel="Coverage asked for", ylabel="View held")
    return with_legend(figure)


def cost_of_coverage(results: Sequence[Result], test_set: TestSet, styles: Styles) -> Figure:
    """One panel for each lead time. The points of a line are the coverages asked for."""
    figure, grid = panels(common_seconds(results), width=2.5, height=2.9, per_row=5)
    for name, scores in _tile_scores(results, test_set):
        held, fetched = (
            np.concatenate([scores.by_second(column) for column in columns]).T
            for columns in (fetching.HELD, fetching.FETCHED)
        )
        for axes, x, y in zip(grid, held, fetched, strict=False):
            axes.plot(x, y, **styles[name])
    for index, axes in enumerate(grid):
        axes.set(title=f"{index + 1} s ahead", xlim=(0.6, 1), ylim=(0, 1))
    figure.suptitle(tables.set_title(test_set))
    figure.supxlabel("Share of the view covered", size="medium")
    figure.supylabel("Share of the sphere fetched", size="medium")
    return with_legend(figure)


def _tile_scores(results: Sequence[Result], test_set: TestSet) -> list[tuple[str, Scores]]:
    part = ScoreKey(test_set, tiles=True)
    return [(result.name, result.parts[part]) for result in results if part in result.parts]

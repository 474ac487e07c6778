"""Draws the report's figures: the paper's, the sweep's, and those about streaming tiles."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fovjax.evaluation import fetching
from fovjax.evaluation.results import Result, ScoreKey, TestSet, common_seconds, on, test_sets_of
from fovjax.evaluation.scores import Column, Scores
from fovjax.geometry.frames import FUTURE
from fovjax.geometry.views import ALPHA
from fovjax.models import OURS
from fovjax.report import tables
from fovjax.report.drawing import Plot, Styles, band, panels, styles_of, with_legend


def plots(results: Sequence[Result]) -> Iterator[Plot]:
    """Yield every figure that the results have the data for."""
    styles, hit_rates = styles_of(results), _hit_rates(results)
    learned = [result for result in results if result.curves is not None]

    if points := [result for result in results if result.example is None]:
        caption = "Hit rate against lead time, as in the paper's Figure 4."
        yield Plot("hit_rate_by_second", caption, against_lead_time(points, hit_rates[:1], styles))
    if maps := [result for result in results if result.example is not None]:
        caption = "Heatmap models against lead time, as in the paper's Figure 5."
        ours = [result for result in results if result.info.kind in OURS]
        figure = against_lead_time(maps + ours, [Column("tile_overlap"), hit_rates[0]], styles)
        yield Plot("heatmap_models_by_second", caption, figure)
        caption = (
            "True and predicted heatmaps over 10 seconds, as in the paper's Figure 6, for the "
            "middle window of the test set. Dark is 0 and yellow is 1."
        )
        yield Plot("heatmaps", caption, example_heatmaps(maps, styles))
    caption = "Hit rate against the viewport's spanning factor α."
    yield Plot("hit_rate_by_alpha", caption, against_alpha(results, sorted(hit_rates), styles))
    if learned:
        caption = (
            "Hit rate against the trained horizon, with one line for each lead time. No model is "
            "scored past its horizon."
        )
        if all(len(result.horizons) == 1 for result in learned):
            caption += " This run trained one horizon: give sweep.horizons several to compare them."
        yield Plot("hit_rate_by_horizon", caption, against_horizon(learned, hit_rates[0], styles))
        caption = "Learning curves, for the longest horizon and its chosen learning rate."
        yield Plot("learning_curves", caption, learning_curves(learned, styles))

    parts = [part for result in results for part in result.parts]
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
            figure = cost_of_coverage(results, test_set, styles)
            yield Plot(f"fetching_{test_set.name}", caption, figure)


def _hit_rates(results: Sequence[Result]) -> list[Column]:
    """Return the hit rate columns that were scored, the nearest to the paper's α = 1.25 first."""
    columns = next(iter(results[0].scores.values())).columns
    hit_rates = (column for column in columns if column.metric == "hit_rate")
    return sorted(hit_rates, key=lambda column: abs((column.alpha or 0) - ALPHA))


def against_lead_time(results: list[Result], columns: list[Column], styles: Styles) -> Figure:
    """Draw each model's score against lead time, in a panel for each test set and column."""
    pairs = list(itertools.product(test_sets_of(results), columns))
    figure, grid = panels(len(pairs), per_row=2 if len(columns) > 1 else 3)
    for axes, (test_set, column) in zip(grid, pairs, strict=True):
        for result in on(results, test_set):
            seconds = np.arange(1, common_seconds([result]) + 1)
            values = result.scores[test_set].by_second(column)[result.chosen(), : len(seconds)]
            band(axes, seconds, values, **styles[result.name])
        axes.set(title=tables.set_title(test_set), ylabel=tables.title(column))
        last = max(common_seconds([result]) for result in results)
        axes.set(xlabel="Lead time (s)", xticks=range(1, last + 1))
    return with_legend(figure)


def against_alpha(results: Sequence[Result], columns: Sequence[Column], styles: Styles) -> Figure:
    """Draw hit rate against the spanning factor, averaged over the lead times all models share.

    `columns` has the hit rate at each spanning factor. There is one panel for each test set.
    """
    seconds, alphas = common_seconds(results), np.array([column.alpha for column in columns])
    figure, grid = panels(len(test_sets_of(results)))
    for axes, test_set in zip(grid, test_sets_of(results), strict=True):
        for result in on(results, test_set):
            values = [result.scores[test_set].overall(column, seconds) for column in columns]
            band(axes, alphas, np.stack(values, axis=1)[result.chosen()], **styles[result.name])
        axes.set(title=tables.set_title(test_set), ylabel=f"Hit rate, up to {seconds} s ahead")
        axes.set(xlabel="Spanning factor α", xticks=alphas)
    return with_legend(figure)


def against_horizon(learned: Sequence[Result], column: Column, styles: Styles) -> Figure:
    """Draw a score against the trained horizon, with one colour for each lead time.

    The figure shows whether training further ahead costs accuracy at short lead times.
    """
    horizons = sorted({horizon for result in learned for horizon in result.horizons})
    figure, grid = panels(len(test_sets_of(learned)))
    for axes, test_set in zip(grid, test_sets_of(learned), strict=True):
        leads = enumerate(sorted({1, *horizons}))
        for result, (colour, lead) in itertools.product(on(learned, test_set), leads):
            means = result.scores[test_set].by_second(column)[:, lead - 1]
            if trained := [horizon for horizon in result.horizons if horizon >= lead]:
                seeds = [means[result.chosen(horizon)] for horizon in trained]
                mean, low, high = np.array([(x.mean(), x.min(), x.max()) for x in seeds]).T
                label = f"{styles[result.name]['label']}, {lead} s ahead"
                style: dict[str, Any] = {**styles[result.name], "color": f"C{colour}"}
                style["label"] = label
                axes.errorbar(trained, mean, np.abs([mean - low, high - mean]), **style)
        axes.set(title=tables.set_title(test_set), ylabel=tables.title(column))
        axes.set(xlabel="Trained horizon (s)", xticks=horizons)
    return with_legend(figure)


def example_heatmaps(results: Sequence[Result], styles: Styles) -> Figure:
    """Draw one window's true heatmaps, and under them each model's, up to its horizon."""
    examples = [(result, result.example) for result in results if result.example is not None]
    rows = {"Truth": examples[0][1].true}
    rows |= {styles[r.name]["label"]: x.predicted[: common_seconds([r])] for r, x in examples}
    figure = Figure(figsize=(12, 0.56 * len(rows) + 0.6), layout="constrained")
    figure.suptitle(tables.set_title(next(iter(results[0].scores))))
    for row, (label, maps) in enumerate(rows.items()):
        for second, heatmap in enumerate(maps):
            axes = figure.add_subplot(len(rows), FUTURE, row * FUTURE + second + 1)
            axes.imshow(heatmap, vmin=0, vmax=1)
            axes.set(xticks=[], yticks=[])
            axes.set_title("" if row else f"{second + 1} s", size="medium")
            axes.set_ylabel("" if second else label, rotation=0, ha="right", va="center")
    return figure


def learning_curves(learned: Sequence[Result], styles: Styles) -> Figure:
    """Draw training and validation loss, in a panel for each model because their losses differ."""
    figure, grid = panels(len(learned), width=3.2, height=2.7)
    for axes, result in zip(grid, learned, strict=True):
        assert result.curves is not None
        steps, train, validation, _ = result.curves
        band(axes, steps, train[result.chosen()], label="Training", marker=".")
        band(axes, steps, validation[result.chosen()], label="Validation", marker=".")
        axes.set(title=styles[result.name]["label"], xlabel="Step", ylabel="Loss")
    sets = dict.fromkeys(tables.data_title(result.info.trained_on) for result in learned)
    figure.suptitle(f"Trained on: {'; '.join(sets)}")
    return with_legend(figure)


def against_audience(results: Sequence[Result], test_sets: list[TestSet], styles: Styles) -> Figure:
    """Draw MSE and hit rate against the number of other viewers.

    A model that does not read the audience appears as a level line.
    """
    sizes = sorted({p.audience for r in results for p in r.parts if p.audience is not None})
    seconds, columns = common_seconds(results), (Column("mse"), _hit_rates(results)[0])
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
        axes.set(title=tables.set_title(test_set), ylabel=tables.title(column))
        axes.set_xlabel("Other viewers")
    return with_legend(figure)


def calibration(results: Sequence[Result], test_sets: list[TestSet], styles: Styles) -> Figure:
    """Draw the share of the view that the chosen tiles held, against the coverage asked for.

    Shares are averaged over the lead times that all models have in common.
    """
    seconds, asked = common_seconds(results), np.array(fetching.PERCENTS) / 100
    figure, grid = panels(len(test_sets))
    for axes, test_set in zip(grid, test_sets, strict=True):
        axes.plot([asked[0], 1], [asked[0], 1], color="0.75", linewidth=4)
        for name, scores in _tile_scores(results, test_set):
            axes.plot(asked, [scores.overall(c, seconds)[0] for c in fetching.HELD], **styles[name])
        axes.set(title=tables.set_title(test_set), xlabel="Coverage asked for", ylabel="View held")
    return with_legend(figure)


def cost_of_coverage(results: Sequence[Result], test_set: TestSet, styles: Styles) -> Figure:
    """Draw the share of the sphere fetched against the share of the view covered.

    There is one panel for each lead time. Each point of a line is one coverage that was asked for.
    """
    figure, grid = panels(common_seconds(results), width=2.5, height=2.9, per_row=5)
    for name, scores in _tile_scores(results, test_set):
        held = np.concatenate([scores.by_second(column) for column in fetching.HELD]).T
        fetched = np.concatenate([scores.by_second(column) for column in fetching.FETCHED]).T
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

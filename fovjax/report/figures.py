"""The paper's figures, and those of the sweep."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from fovjax.evaluation.results import Result, common_seconds, on, test_sets_of
from fovjax.evaluation.scores import Column
from fovjax.geometry.frames import FUTURE
from fovjax.models import OURS
from fovjax.report import tables
from fovjax.report.drawing import Plot, Styles, band, panels, styles_of, with_legend


def plots(results: Sequence[Result]) -> Iterator[Plot]:
    """Every figure that these results have the data for."""
    styles, hit_rates = styles_of(results), hit_rates_of(results)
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


def hit_rates_of(results: Sequence[Result]) -> list[Column]:
    """The hit rates that were scored, the nearest to the paper's α = 1.25 first."""
    columns = next(iter(results[0].scores.values())).columns
    hit_rates = (column for column in columns if column.metric == "hit_rate")
    return sorted(hit_rates, key=lambda column: abs((column.alpha or 0) - 1.25))


def against_lead_time(
    results: Sequence[Result], columns: Sequence[Column], styles: Styles
) -> Figure:
    """One panel for each test set and column, one line for each model."""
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
    """Means over the lead times that all models share."""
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
    """Whether training further ahead costs accuracy nearby. Colours are lead times."""
    horizons = sorted({horizon for result in learned for horizon in result.horizons})
    figure, grid = panels(len(test_sets_of(learned)))
    for axes, test_set in zip(grid, test_sets_of(learned), strict=True):
        leads = enumerate(sorted({1, *horizons}))
        for result, (colour, lead) in itertools.product(on(learned, test_set), leads):
            means = result.scores[test_set].by_second(column)[:, lead - 1]
            if trained := [horizon for horizon in result.horizons if horizon >= lead]:
                seeds = [means[result.chosen(horizon)] for horizon in trained]
                mean, low, high = np.array([(x.mean(), x.min(), x.max()) for x in seeds]).T
                style = styles[result.name]
                style = style | {
                    "color": f"C{colour}",
                    "label": f"{style['label']}, {lead} s ahead",
                }
                axes.errorbar(trained, mean, np.abs([mean - low, high - mean]), **style)
        axes.set(title=tables.set_title(test_set), ylabel=tables.title(column))
        axes.set(xlabel="Trained horizon (s)", xticks=horizons)
    return with_legend(figure)


def example_heatmaps(results: Sequence[Result], styles: Styles) -> Figure:
    """A row for the truth and one for each model, which ends at the model's horizon."""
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
    """One panel for each model, as their losses need not be of one kind."""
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

"""Draws accuracy against lead time, the viewport's size, and the audience's size and lead."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from fovjax.evaluation.results import Result, ScoreKey, common_seconds, on, test_sets_of
from fovjax.evaluation.scores import Column
from fovjax.models import TABLE_1
from fovjax.report import names
from fovjax.report.drawing import Plot, labels_height, row_label
from fovjax.report.selection import hit_rates, means, seed_scores
from fovjax.report.styles import Styles

_GUTTER = 1  # The bins between two heatmaps.


def hit_rate_by_second(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield hit rate against lead time, for models of directions and for models of heatmaps."""
    hit_rate = hit_rates(results)[0]
    of_directions = [result for result in results if result.example is None]
    caption = "Hit rate against lead time, as in the paper's Figure 4."
    plot = Plot("hit_rate_by_second", "accuracy", caption)
    yield _against_lead_time(plot, of_directions, [hit_rate], styles)
    if shown := [result for result in results if result.example is not None]:
        shown += [result for result in of_directions if result.info.kind not in TABLE_1]
        caption = "Heatmap models against lead time, as in the paper's Figure 5."
        plot = Plot("heatmap_models_by_second", "accuracy", caption, per_row=2)
        yield _against_lead_time(plot, shown, [Column("tile_overlap"), hit_rate], styles)


def angle_error_by_second(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield the angle error of every model against lead time."""
    caption = (
        "Angle error against lead time. It is the great-circle distance from the forecast to each "
        "true frame."
    )
    plot, column = Plot("angle_error_by_second", "accuracy", caption), Column("angle_error")
    scored = [x for x in results if all(column in scores.columns for scores in x.scores.values())]
    yield _against_lead_time(plot, scored, [column], styles)


def _against_lead_time(
    plot: Plot, results: list[Result], columns: list[Column], styles: Styles
) -> Plot:
    """Add a panel for each test set and metric to a plot, with each model's score by lead time.

    If only the first second was scored, each model gets a bar, with a line over its seeds' range.
    """
    last = max((common_seconds([result]) for result in results), default=0)
    for test_set, column in itertools.product(test_sets_of(results), columns):
        title, metric = names.set_title(test_set), names.title(column)
        if last == 1:
            plot.categories = [styles[result.name]["label"] for result in results]
            axes = plot.panel(title, f"{metric}, {names.ahead(1)}")
            for row, result in enumerate(results):
                seeds = seed_scores(result, ScoreKey(test_set), column, 1)
                axes.barh(row, seeds.mean(), height=0.65, color=styles[result.name]["color"])
                axes.plot([seeds.min(), seeds.max()], [row, row], color="0.3")
        else:
            plot.panel(title, "Lead time (s)", metric, xticks=range(1, last + 1))
            for result in on(results, test_set):
                leads = np.arange(1, common_seconds([result]) + 1)
                values = result.scores[test_set].by_second(column)[result.chosen(), : len(leads)]
                plot.line(leads, values, styles[result.name])
    return plot


def hit_rate_by_alpha(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield hit rate against the viewport's spanning factor α, if more than one α was scored."""
    columns, seconds = sorted(hit_rates(results)), common_seconds(results)
    if len(columns) < 2:
        return
    caption = "Hit rate against the viewport's spanning factor α."
    plot, alphas = Plot("hit_rate_by_alpha", "accuracy", caption), [x.alpha for x in columns]
    for test_set in test_sets_of(results):
        title = names.set_title(test_set)
        plot.panel(title, "Spanning factor α", f"Hit rate, {names.ahead(seconds)}")
        for result in on(results, test_set):
            values = means(result.scores[test_set], columns, seconds)[result.chosen()]
            plot.line(np.array(alphas), values, styles[result.name])
    yield plot


def by_audience(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield MSE and hit rate against the number of other viewers that a model was given.

    A model that does not read the audience appears as a horizontal line.
    """
    caption = "Accuracy against the number of other viewers, who are drawn at random."
    plot = Plot("accuracy_by_audience", "accuracy", caption, per_row=2)
    keys = [key for result in results for key in result.parts if key.audience is not None]
    sizes, seconds = sorted({key.audience or 0 for key in keys}), common_seconds(results)
    test_sets = dict.fromkeys(key.test_set.at_lead(None) for key in keys)
    places = np.arange(len(sizes) + 1)
    for test_set, column in itertools.product(test_sets, (Column("mse"), hit_rates(results)[0])):
        axes = plot.panel(names.set_title(test_set), "Other viewers", names.title(column))
        axes.set_xticks(places, [*map(str, sizes), "all"])
        for result in on(results, test_set):
            given = [*sizes, None] if result.info.reads_audience else [None] * len(places)
            values = [seed_scores(result, ScoreKey(test_set, n), column, seconds) for n in given]
            if not np.isnan(np.stack(values[:-1])).all():
                plot.line(places, np.stack(values, axis=1), styles[result.name])
    yield plot


def by_audience_lead(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield MSE and hit rate against how far past now the other viewers were known."""
    caption = (
        "Accuracy in a live event, against how far past now the other viewers are known. A dot on "
        "the left is a model's score with no audience, and the right end has the report's protocol."
    )
    plot = Plot("accuracy_by_audience_lead", "accuracy", caption, per_row=2)
    live = [name for result in results for name in result.scores if name.audience_lead is not None]
    leads, seconds = sorted({name.audience_lead or 0 for name in live}), common_seconds(results)
    test_sets, places = dict.fromkeys(x.at_lead(None) for x in live), np.arange(len(leads) + 1)
    for test_set, column in itertools.product(test_sets, (Column("mse"), hit_rates(results)[0])):
        axes = plot.panel(names.set_title(test_set), "Audience's lead (s)", names.title(column))
        axes.set_xticks([-1, *places], ["alone", *map(str, leads), "full"])
        for result in on(results, test_set):
            keys = [ScoreKey(test_set, 0), *(ScoreKey(test_set.at_lead(x)) for x in (*leads, None))]
            alone, *values = (seed_scores(result, key, column, seconds) for key in keys)
            if not np.isnan(np.stack(values[:-1])).all():
                plot.line(places, np.stack(values, axis=1), styles[result.name])
                axes.plot(-1, alone.mean(), "o", color=styles[result.name]["color"])
    yield plot


def example_heatmaps(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield one window's true heatmaps, and under them each model's, up to its horizon."""
    examples = [(result, result.example) for result in results if result.example is not None]
    if not examples:
        return
    labels = ["Truth", *(row_label(styles[result.name]["label"]) for result, _ in examples)]
    rows = [x.predicted[: common_seconds([result])] for result, x in examples]
    seconds = max(map(len, rows))
    rows.insert(0, examples[0][1].true[:seconds])
    # One image for all the maps is drawn many times faster than a panel for each.
    height, width = np.add(rows[0].shape[1:], _GUTTER)
    mosaic = np.full((len(rows), height, seconds, width), np.nan)
    for row, maps in enumerate(rows):
        mosaic[row, :-_GUTTER, : len(maps), :-_GUTTER] = np.swapaxes(maps, 0, 1)
    caption = (
        "True and predicted heatmaps at each lead time, as in the paper's Figure 6, for the middle "
        "window of the test set. Dark is 0 and yellow is 1."
    )
    title = names.set_title(next(iter(examples[0][0].scores)))
    inches = 0.25 + max(0.3 * len(rows), labels_height(labels))
    plot = Plot("heatmaps", "accuracy", caption, title, height=inches, wide=seconds > 3)
    axes = plot.panel("", frame_on=False)
    image, extent = mosaic.reshape(-1, seconds * width), (0.5, seconds + 0.5, len(rows), 0)
    axes.imshow(image, vmin=0, vmax=1, extent=extent, aspect=height / width, interpolation="none")
    axes.set_xticks(range(1, seconds + 1), [f"{k + 1} s" for k in range(seconds)])
    axes.set_yticks(np.arange(len(rows)) + 0.5, labels)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.grid(False)
    yield plot

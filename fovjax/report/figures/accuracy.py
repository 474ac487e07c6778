"""Draws accuracy against lead time, the viewport's size and the audience's size."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fovjax.evaluation.results import Result, ScoreKey, TestSet, common_seconds, on, test_sets_of
from fovjax.evaluation.scores import Column
from fovjax.geometry.views import ALPHA
from fovjax.models import TABLE_1
from fovjax.report import names, tables
from fovjax.report.drawing import PAGE_WIDTH, Plot, Sheet, labels_height, row_label
from fovjax.report.styles import Styles

_GUTTER = 1  # The bins between two heatmaps.


def hit_rates(results: Sequence[Result]) -> list[Column]:
    """Return the hit rate columns that were scored, the nearest to the paper's α = 1.25 first."""
    columns = next(iter(results[0].scores.values())).columns
    scored = (column for column in columns if column.metric == "hit_rate")
    return sorted(scored, key=lambda column: abs((column.alpha or 0) - ALPHA))


def hit_rate_by_second(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield the paper's Figures 4 and 5. The one that suits the main table opens the report."""
    hit_rate = hit_rates(results)[0]
    points = [result for result in results if result.example is None]
    maps = [result for result in results if result.example is not None]
    maps_first = bool(maps) and (not points or tables.mostly_heatmaps(results))
    if points:
        caption = "Hit rate against lead time, as in the paper's Figure 4."
        figure = _against_lead_time(points, [hit_rate], styles)
        yield Plot("hit_rate_by_second", "accuracy" if maps_first else "overview", caption, figure)
    if maps:
        caption = "Heatmap models against lead time, as in the paper's Figure 5."
        shown = maps + [result for result in points if result.info.kind not in TABLE_1]
        figure = _against_lead_time(shown, [Column("tile_overlap"), hit_rate], styles)
        section = "overview" if maps_first else "accuracy"
        yield Plot("heatmap_models_by_second", section, caption, figure)


def angle_error_by_second(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield the angle error of every model against lead time."""
    column = Column("angle_error")
    if scored := [x for x in results if all(column in s.columns for s in x.scores.values())]:
        caption = (
            "Angle error against lead time. It is the great-circle distance from the forecast to "
            "each true frame."
        )
        figure = _against_lead_time(scored, [column], styles)
        yield Plot("angle_error_by_second", "accuracy", caption, figure)


def hit_rate_by_alpha(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield hit rate against the spanning factor, if more than one was scored."""
    columns, test_sets = sorted(hit_rates(results)), test_sets_of(results)
    if len(columns) < 2:
        return
    seconds, alphas = common_seconds(results), np.array([column.alpha for column in columns])
    sheet = Sheet(len(test_sets))
    for axes, test_set in zip(sheet.panels, test_sets, strict=True):
        for result in on(results, test_set):
            values = [tables.of_seeds(result, test_set, column, seconds) for column in columns]
            sheet.line(axes, alphas, np.stack(values, axis=1), styles[result.name])
        axes.set_title(sheet.fitted(names.set_title(test_set)))
    sheet.label_edges("Spanning factor α", f"Hit rate, {names.ahead(seconds)}")
    caption = "Hit rate against the viewport's spanning factor α."
    yield Plot("hit_rate_by_alpha", "accuracy", caption, sheet.finish())


def by_audience(results: Sequence[Result], styles: Styles) -> Iterator[Plot]:
    """Yield MSE and hit rate against the number of other viewers.

    A model that does not read the audience appears as a level line.
    """
    parts = [part for result in results for part in result.parts if part.audience is not None]
    if not parts:
        return
    sizes = sorted({part.audience or 0 for part in parts})
    test_sets = dict.fromkeys(part.test_set for part in parts)
    pairs = list(itertools.product(test_sets, (Column("mse"), hit_rates(results)[0])))
    sheet, seconds = Sheet(len(pairs), per_row=2), common_seconds(results)
    for axes, (test_set, column) in zip(sheet.panels, pairs, strict=True):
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
            sheet.line(axes, np.arange(len(sizes) + 1), values, styles[result.name])
        axes.set_xticks(range(len(sizes) + 1), [*map(str, sizes), "all"])
        axes.set_title(sheet.fitted(names.set_title(test_set)))
        axes.set(xlabel="Other viewers", ylabel=names.title(column))
    caption = "Accuracy against the number of other viewers, who are drawn at random."
    yield Plot("accuracy_by_audience", "accuracy", caption, sheet.finish())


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
    title = names.set_title(next(iter(examples[0][0].scores)))
    sheet = Sheet(1, height=0.25 + max(0.3 * len(rows), labels_height(labels)), title=title)
    if seconds > 3:
        sheet.figure.set_figwidth(PAGE_WIDTH)
    (axes,) = sheet.panels
    image, extent = mosaic.reshape(-1, seconds * width), (0.5, seconds + 0.5, len(rows), 0)
    axes.imshow(image, vmin=0, vmax=1, extent=extent, aspect=height / width, interpolation="none")
    axes.set_xticks(range(1, seconds + 1), [f"{k + 1} s" for k in range(seconds)])
    axes.set_yticks(np.arange(len(rows)) + 0.5, labels)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.set_frame_on(False)
    axes.grid(False)
    caption = (
        "True and predicted heatmaps at each lead time, as in the paper's Figure 6, for the middle "
        "window of the test set. Dark is 0 and yellow is 1."
    )
    yield Plot("heatmaps", "accuracy", caption, sheet.finish())


def _against_lead_time(results: list[Result], columns: list[Column], styles: Styles) -> Figure:
    """Draw each model's score against lead time, in a panel for each test set and column.

    If only one lead time was scored, each model gets a bar instead of a line.
    """
    pairs = list(itertools.product(test_sets_of(results), columns))
    last, per_row = max(common_seconds([x]) for x in results), 2 if len(columns) > 1 else 3
    labels = [styles[result.name]["label"] for result in results]
    sheet = Sheet(len(pairs), per_row, categories=labels if last == 1 else ())
    for axes, (test_set, column) in zip(sheet.panels, pairs, strict=True):
        axes.set_title(sheet.fitted(names.set_title(test_set)))
        if last == 1:
            _bars(axes, results, test_set, column, styles)
            continue
        for result in on(results, test_set):
            seconds = np.arange(1, common_seconds([result]) + 1)
            values = result.scores[test_set].by_second(column)[result.chosen(), : len(seconds)]
            sheet.line(axes, seconds, values, styles[result.name])
        axes.set(xlabel="Lead time (s)", xticks=range(1, last + 1), ylabel=names.title(column))
    if last > 1 and len(columns) == 1:
        sheet.label_edges("Lead time (s)", names.title(columns[0]))
    return sheet.finish()


def _bars(
    axes: Axes, results: list[Result], test_set: TestSet, column: Column, styles: Styles
) -> None:
    """Draw each model's score at 1 s as a bar, with a line from its lowest seed to its highest."""
    for row, result in enumerate(results):
        if test_set in result.scores:
            seeds = tables.of_seeds(result, test_set, column, 1)
            axes.barh(row, seeds.mean(), height=0.65, color=styles[result.name]["color"])
            axes.plot([seeds.min(), seeds.max()], [row, row], color="0.3")
    axes.set_xlabel(f"{names.title(column)}, {names.ahead(1)}")

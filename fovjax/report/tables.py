"""Formats results as tables of text, for both the terminal and the HTML page."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tabulate
from jaxtyping import Float

from fovjax import models
from fovjax.evaluation import fetching
from fovjax.evaluation.intervals import FEWEST_VIDEOS, Difference
from fovjax.evaluation.results import Result, ScoreKey, TestSet, common_seconds
from fovjax.evaluation.scores import Column
from fovjax.geometry.frames import FUTURE
from fovjax.report import paper

_TITLES = {
    "mse": "MSE",
    "hit_rate": "Hit rate",
    "tile_overlap": "Tile overlap",
    "angle_error": "Angle error (°)",
    "coverage": "Coverage",
    "std_error": "STD error",
}


class Table(NamedTuple):
    """A table of text, which `str` lays out for a terminal.

    Attributes:
        caption: The line above the table.
        header: The title of each column.
        rows: The cells. The first cell of a row names that row.
    """

    caption: str
    header: list[str]
    rows: list[list[str]]

    @property
    def has_paper(self) -> bool:
        """Whether any column holds values that were published in the paper."""
        return "paper" in self.header

    def __str__(self) -> str:
        body = tabulate.tabulate(self.rows, self.header, disable_numparse=True)
        return f"{self.caption}\n{body}"


def title(column: Column) -> str:
    """Return the heading of a metric in tables and figures, such as "Hit rate α=1.25"."""
    return _TITLES[column.metric] + ("" if column.alpha is None else f" α={column.alpha:g}")


def data_title(data_sets: str) -> str:
    """Turn names of data sets that are joined by + into a title, such as "Shanghai + Tsinghua".

    The data set `simulated` is called "Simulated audience".
    """
    names = data_sets.split("+")
    return " + ".join("Simulated audience" if n == "simulated" else n.capitalize() for n in names)


def set_title(test_set: TestSet) -> str:
    """Return what captions call a test set, such as "Shanghai, validation videos".

    It is the data set's title, with a note if the videos are those for validation, and another if
    each was given another video's saliency maps.
    """
    split = ", validation videos" * (test_set.split == "validation")
    return data_title(test_set.data_set) + split + ", another video's maps" * test_set.swapped_maps


def row_title(result: Result, test_set: TestSet) -> str:
    """Return the first cell of a model's row in a table, such as "crowd (ours)".

    "(ours)" marks a model that fovjax adds to the paper's. "[saw these videos]" marks one that was
    trained or validated on a video of the test set.
    """
    ours = " (ours)" if result.info.kind in models.OURS else ""
    return result.name + ours + (" [saw these videos]" if test_set in result.seen else "")


def headline(result: Result, test_set: TestSet, wanted: Sequence[Column]) -> list[Column]:
    """Return the metrics for a main table: those in `wanted` that a result has on a test set.

    If none of the wanted hit rates was scored, the hit rates at other spanning factors stand in.
    """
    scored = result.scores[test_set].columns
    columns = [column for column in wanted if column in scored]
    if not any(column.metric == "hit_rate" for column in columns):
        columns[-1:-1] = [column for column in scored if column.metric == "hit_rate"]
    return columns


def score_table(
    results: Sequence[Result],
    test_set: TestSet,
    columns: Sequence[Column],
    waiting: Sequence[str] = (),
) -> Table:
    """Return a table of each model's mean ± STD over seeds, at the lead times that all share.

    Args:
        results: The models, one for each row.
        test_set: The test set whose scores are shown.
        columns: The metrics to show.
        waiting: The models that could not run for lack of saliency maps. Each gets a row that says
            so.
    """
    seconds, scores = common_seconds(results), results[0].scores[test_set]
    rows = [[row_title(result, test_set)] for result in results]
    for row, result in zip(rows, results, strict=True):
        for column in columns:
            values = result.scores[test_set].overall(column, seconds)[result.chosen()]
            row.append(_mean_and_std(values, 2 if column.metric == "angle_error" else 4))
    rows += [[name, "needs the videos", *[""] * (len(columns) - 1)] for name in waiting]
    caption = f"{set_title(test_set)}: {scores.windows:,} test windows, {_ahead(seconds)}"
    return Table(caption, ["Model", *map(title, columns)], rows)


def paper_table(
    results: Sequence[Result],
    test_set: TestSet,
    wanted: Sequence[Column],
    waiting: Sequence[str] = (),
) -> Table:
    """Return a table of the models' scores, with the paper's value beside each comparable one.

    `wanted` lists the metrics to show, and `waiting` names the models that could not run for lack
    of saliency maps.

    Scores are comparable if they reach 10 s ahead, on a test set that the paper used. If a model is
    in neither of the paper's tables, a last row gives the paper's best values.
    """
    columns = headline(results[0], test_set, wanted)
    table = score_table(results, test_set, columns, waiting)
    windows = results[0].scores[test_set].windows
    if windows != paper.WINDOWS.get(test_set.name, windows):
        complete = f" (the complete download gives {paper.WINDOWS[test_set.name]:,})"
        table = table._replace(caption=table.caption + complete)
    if common_seconds(results) < FUTURE or test_set.name not in paper.WINDOWS:
        return table
    kinds = [*(result.info.kind for result in results), *waiting]
    if not set(kinds) <= {*models.TABLE_1, *models.TABLE_2}:
        kinds.append(paper.BEST)
        table.rows.append([paper.BEST, *[""] * len(columns)])
    for index, column in reversed(list(enumerate(columns))):
        published = [paper.FIGURES.get((kind, test_set.name, column)) for kind in kinds]
        if any(published):
            table.header.insert(index + 2, "paper")
            for row, value in zip(table.rows, published, strict=True):
                row.insert(index + 2, "" if value is None else f"{value:.4f}")
    return table


def difference_tables(
    results: Sequence[Result], test_set: TestSet, reference: str | None = None
) -> list[Table]:
    """Return a table of each model's scores minus those of the model named `reference`.

    If none of the results has that name, the model with the lowest MSE takes its place.

    The table has 95% intervals over videos, or lists each video if there are too few for that. The
    list holds that one table, or is empty if there is only one model.
    """
    seconds = common_seconds(results)
    errors = [r.scores[test_set].overall(Column("mse"), seconds)[r.chosen()] for r in results]
    best = min(zip(results, errors, strict=True), key=lambda pair: pair[1].mean())[0]
    best = next((result for result in results if result.name == reference), best)
    rest, columns = [r for r in results if r is not best], headline(best, test_set, paper.COLUMNS)
    if not rest:
        return []
    names = [row_title(result, test_set) for result in rest]
    grid = [[Difference.of(r, best, test_set, c, seconds) for c in columns] for r in rest]
    videos, caption = grid[0][0].videos, f"{set_title(test_set)}: each model minus {best.name}"
    if len(videos) >= FEWEST_VIDEOS:
        rows = [
            [name, *("{:+.4f} [{:+.4f}, {:+.4f}]".format(d.mean, *d.interval()) for d in row)]
            for name, row in zip(names, grid, strict=True)
        ]
        caption += f", with 95% intervals over {len(videos)} videos"
        return [Table(caption, ["Model", *map(title, columns)], rows)]
    rows = [
        [name, title(column), *(f"{x:+.4f}" for x in (d.mean, *(d.sums / d.counts)))]
        for name, row in zip(names, grid, strict=True)
        for column, d in zip(columns, row, strict=True)
    ]
    caption += ", on each video, as they are too few for an interval"
    return [Table(caption, ["Model", "Metric", "All", *(f"Video {v}" for v in videos)], rows)]


def fetching_table(results: Sequence[Result], test_set: TestSet) -> Table:
    """Return a table of the view held and the sphere fetched by tiles chosen for 90% coverage.

    It has the mean over lead times, and the first, middle and last lead time.
    """
    seconds, index = common_seconds(results), fetching.PERCENTS.index(90)
    columns = fetching.HELD[index], fetching.FETCHED[index]
    leads = np.unique([1, -(-seconds // 2), seconds])
    rows = []
    for result in results:
        for audience, suffix in ((None, ""), (0, ", no others")):
            if scores := result.parts.get(ScoreKey(test_set, audience, tiles=True)):
                held, fetched = (
                    [scores.overall(c, seconds)[0], *scores.by_second(c)[0, leads - 1]]
                    for c in columns
                )
                cells = [f"{a:.1%} for {b:.1%}" for a, b in zip(held, fetched, strict=True)]
                rows.append([row_title(result, test_set) + suffix, *cells])
    caption = f"{set_title(test_set)}: share of the view held, for the share of the sphere fetched"
    return Table(caption, ["Model", _ahead(seconds), *(f"At {lead} s" for lead in leads)], rows)


def choices_table(results: Sequence[Result]) -> Table:
    """Return a table of each learned model's settings and its learning rate at each horizon."""
    rows = []
    for result in results:
        if result.curves is None:
            continue
        size = f"steps={result.curves.steps[-1]} {result.info.settings}"
        data = data_title(result.info.trained_on)
        for horizon in result.horizons:
            chosen = result.chosen(horizon)
            rate = f"{result.members[chosen[0]].learning_rate:g}"
            loss = _mean_and_std(result.validation_loss[chosen], 4)
            rows.append([result.name, data, str(horizon), rate, str(len(chosen)), loss, size])
    header = [
        "Model",
        "Trained on",
        "Horizon (s)",
        "Learning rate",
        "Seeds",
        "Validation loss",
        "Settings",
    ]
    return Table("Learning rates are chosen on validation videos", header, rows)


def divergences(results: Sequence[Result]) -> list[str]:
    """Return one sentence for each member of a sweep that diverged."""
    return [
        f"{result.name} diverged with seed {member.seed}, learning rate {member.learning_rate:g} "
        f"and horizon {member.horizon}. That run is left out."
        for result in results
        for member in result.diverged
    ]


def _ahead(seconds: int) -> str:
    return f"1 to {seconds} s ahead" if seconds > 1 else "1 s ahead"


def _mean_and_std(values: Float[np.ndarray, " seeds"], digits: int) -> str:
    spread = f" ± {values.std(ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{spread}"

"""Formats results as tables of text, for the terminal, the HTML page and LaTeX."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tabulate
from jaxtyping import Float

from fovjax import models
from fovjax.data.origins import USERS_OWN
from fovjax.data.protocol import PAPER
from fovjax.evaluation import bitrates, fetching
from fovjax.evaluation.results import Result, ScoreKey, TestSet, common_seconds, on, test_sets_of
from fovjax.evaluation.scores import Column
from fovjax.geometry.frames import FUTURE
from fovjax.report import names, paper
from fovjax.training.recipe import as_text

NOT_SCORED = "–"


class Table(NamedTuple):
    """A table of text, which `str` lays out for a terminal.

    Attributes:
        name: The name of its LaTeX file, without an extension.
        caption: The line above the table.
        header: The title of each column.
        rows: The cells. The first cell of a row names that row.
        best: The row and the column of each cell that has the best score in its column.
        published: The columns that hold values from the paper.
        words: The columns that hold words. The others hold numbers.
        heading: Which of the main tables it is, such as "Table I", if it is one.
        note: What a reader must know of this table alone.
    """

    name: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    best: Collection[tuple[int, int]] = ()
    published: Collection[int] = ()
    words: Collection[int] = (0,)
    heading: str = ""
    note: str = ""

    @property
    def title(self) -> str:
        """The caption, after the heading if there is one."""
        return f"{self.heading}. {self.caption}" if self.heading else self.caption

    def __str__(self) -> str:
        body = tabulate.tabulate(self.rows, self.header, disable_numparse=True)
        return "\n".join(filter(None, [self.title, body, self.note]))


def scored_columns(results: Sequence[Result], test_set: TestSet) -> list[Column]:
    """Return every metric that one of the results has on a test set, with the user's own last."""
    every = dict.fromkeys(c for result in results for c in result.scores[test_set].columns)
    return sorted(every, key=names.is_users)


def headline(
    results: Sequence[Result], test_set: TestSet, wanted: Sequence[Column] = paper.COLUMNS
) -> list[Column]:
    """Return the metrics for a main table: those in `wanted` that were scored, and the user's own.

    If none of the wanted hit rates was scored, the hit rates at other spanning factors stand in.
    """
    scored = scored_columns(results, test_set)
    columns = [column for column in wanted if column in scored]
    if not any(column.metric == "hit_rate" for column in columns):
        columns[-1:-1] = [column for column in scored if column.metric == "hit_rate"]
    return columns + [column for column in scored if names.is_users(column)]


def of_seeds(
    result: Result, test_set: TestSet, column: Column, seconds: int
) -> Float[np.ndarray, " seeds"]:
    """Return each chosen seed's score up to a lead time. It is empty if that was not scored."""
    scores = result.scores[test_set]
    if column not in scores.columns:
        return np.empty(0)
    return scores.overall(column, seconds)[result.chosen()]


def decimals(column: Column, values: Sequence[float]) -> int:
    """Return how many decimals to show of a metric. For a user's own, its `values` decide."""
    if not names.is_users(column):
        return 2 if column.metric == "angle_error" else 4
    largest = max((abs(x) for x in values if x and math.isfinite(x)), default=1)
    return int(np.clip(3 - math.floor(math.log10(largest)), 0, 12))  # Four significant digits.


def main_tables(
    results: Sequence[Result], protocol: str, waiting: Sequence[str] = ()
) -> list[Table]:
    """Return the tables of the chief scores. The first is the report's main table.

    Under the paper's protocol these are its Tables I and II on each test set, and a model that
    belongs to neither appears in both. The one with more models comes first. Under another
    protocol, or on the user's own traces, they are plain scores.

    `waiting` names the models that could not run for lack of saliency maps.
    """
    by_set = {test_set: on(results, test_set) for test_set in test_sets_of(results)}
    if protocol != PAPER or list(by_set) == [TestSet(USERS_OWN)]:
        return [
            score_table(rows, test_set, headline(rows, test_set), waiting)._replace(
                heading="Scores"
            )
            for test_set, rows in by_set.items()
        ]
    papers = [
        ("Table I", "table_1", models.TABLE_1, models.TABLE_2, paper.TABLE_1_COLUMNS),
        ("Table II", "table_2", models.TABLE_2, models.TABLE_1, paper.TABLE_2_COLUMNS),
    ]
    if mostly_heatmaps(results):
        papers.reverse()
    main = []
    for heading, kind, own, other, columns in papers:
        for test_set, every in by_set.items():
            if rows := [result for result in every if result.info.kind not in other]:
                table = paper_table(rows, test_set, columns, [x for x in waiting if x in own])
                name = names.file_name(kind, test_set.name)
                main.append(table._replace(name=name, heading=heading))
    return main


def mostly_heatmaps(results: Sequence[Result]) -> bool:
    """Return whether more of the models are from the paper's Table II than from its Table I."""
    kinds = [result.info.kind for result in results]
    return sum(x in models.TABLE_2 for x in kinds) > sum(x in models.TABLE_1 for x in kinds)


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
    rows = [[names.row_title(result, test_set)] for result in results]
    flattered = [names.is_flattered(result, test_set) for result in results]
    best = []
    for place, column in enumerate(columns, start=1):
        values = [of_seeds(result, test_set, column, seconds) for result in results]
        means = {row: float(seeds.mean()) for row, seeds in enumerate(values) if len(seeds)}
        digits = decimals(column, list(means.values()))
        for cells, seeds in zip(rows, values, strict=True):
            cells.append(mean_and_std(seeds, digits))
        rivals = {row: round(mean, digits) for row, mean in means.items() if not flattered[row]}
        best += [(row, place) for row in best_rows(rivals, names.better(column))]
    rows += [[name, "needs the videos", *[""] * (len(columns) - 1)] for name in waiting]
    windows = f"{scores.windows:,} test windows"
    caption = f"{names.set_title(test_set)}: {windows}, {names.ahead(seconds)}"
    header = ["Model", *map(names.title, columns)]
    return Table(names.file_name("scores", test_set.name), caption, header, rows, best)


def complete_table(results: Sequence[Result], test_set: TestSet) -> Table:
    """Return a table of every metric that was scored on a test set."""
    table = score_table(results, test_set, scored_columns(results, test_set))
    return table._replace(name=names.file_name("all_metrics", test_set.name))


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
    columns = headline(results, test_set, wanted)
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
    best, added = table.best, list[int]()
    for index, column in enumerate(columns):
        published = [paper.FIGURES.get((kind, test_set.name, column)) for kind in kinds]
        if any(published):
            added.append(place := index + 2 + len(added))
            best = [(row, k + (k >= place)) for row, k in best]
            table.header.insert(place, "paper")
            for row, value in zip(table.rows, published, strict=True):
                row.insert(place, "" if value is None else f"{value:.4f}")
    return table._replace(best=best, published=added)


def fetching_table(results: Sequence[Result], test_set: TestSet) -> Table:
    """Return a table of the view held and the sphere fetched by tiles chosen for 90% coverage.

    It has the mean over lead times, and the first, middle and last lead time.
    """
    seconds, index = common_seconds(results), fetching.PERCENTS.index(90)
    columns = fetching.HELD[index], fetching.FETCHED[index]
    leads = np.unique([1, -(-seconds // 2), seconds])
    leads = leads if seconds > 1 else leads[:0]  # A single lead time would repeat the mean.
    rows = []
    for result in results:
        for audience, suffix in ((None, ""), (0, ", no others")):
            if scores := result.parts.get(ScoreKey(test_set, audience, kind="tiles")):
                held, fetched = (
                    [scores.overall(c, seconds)[0], *scores.by_second(c)[0, leads - 1]]
                    for c in columns
                )
                cells = [f"{a:.1%} for {b:.1%}" for a, b in zip(held, fetched, strict=True)]
                rows.append([names.row_title(result, test_set) + suffix, *cells])
    caption = (
        f"{names.set_title(test_set)}: share of the view held, for the share of the sphere "
        "fetched, by tiles chosen for 90% coverage"
    )
    header = ["Model", names.ahead(seconds), *(f"At {lead} s" for lead in leads)]
    return Table(names.file_name("fetching", test_set.name), caption, header, rows)


def plan_table(results: Sequence[Result], test_set: TestSet) -> Table:
    """Return a table of the quality in view that each model's plans gave, at each budget."""
    seconds, key = common_seconds(results), ScoreKey(test_set, kind="plans")
    scored = [(names.row_title(x, test_set), x.parts[key]) for x in results if key in x.parts]
    rows = [(title, [x.overall(c, seconds)[0] for c in bitrates.PLANNED]) for title, x in scored]
    for _, scores in scored[:1]:
        oracle = [scores.overall(column, seconds)[0] for column in bitrates.ORACLE]
        rows += [("(even spread)", bitrates.EVEN.tolist()), ("(oracle)", oracle)]
    caption = (
        f"{names.set_title(test_set)}: mean level in view, from 0 to 4, for budgets in multiples "
        f"of the lowest level, {names.ahead(seconds)}"
    )
    header = ["Model", *(f"{percent / 100:g}x" for percent in bitrates.PERCENTS)]
    cells = [[title, *(f"{value:.3f}" for value in values)] for title, values in rows]
    return Table(names.file_name("quality", test_set.name), caption, header, cells)


def choices_table(results: Sequence[Result]) -> Table:
    """Return a table of each model's settings, and of what was chosen for each horizon."""
    rows = []
    for result in results:
        if result.curves is None:
            continue
        data = names.data_title(result.info.trained_on)
        fixed = dict(
            x.partition("=")[::2] for x in re.split(r" (?=\w+=)", result.info.settings) if x
        )
        for horizon in result.horizons:
            chosen = result.chosen(horizon)
            member, steps = (
                result.members[chosen[0]],
                result.curves.steps[result.curves.validated(chosen[0])],
            )
            settings = {"steps": steps[-1]} | fixed if len(steps) else dict(fixed)
            settings |= {key: as_text(value) for key, value in member.settings.items()}
            size = " ".join(f"{key}={value}" for key, value in settings.items())
            rate = NOT_SCORED if member.learning_rate is None else f"{member.learning_rate:g}"
            loss = mean_and_std(result.validation_loss[chosen], 4)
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
    caption = "The learning rates and settings that were chosen on validation videos"
    return Table("training", caption, header, rows, words=(0, 1, len(header) - 1))


def divergences(results: Sequence[Result]) -> list[str]:
    """Return one sentence for each member of a sweep that diverged."""
    return [
        f"{result.name} diverged with seed {member.seed}, learning rate {member.learning_rate:g} "
        f"and horizon {member.horizon}{f' at {settings}' if settings else ''}. "
        "That run is left out."
        for result in results
        for member in result.diverged
        for settings in [member.cells()["settings"]]
    ]


def best_rows(means: Mapping[int, float], better: int) -> list[int]:
    """Return the rows that tie for the best mean. There is none if no row is worse than another."""
    signed = {row: mean * better for row, mean in means.items() if math.isfinite(mean)}
    if len(set(signed.values())) < 2:
        return []
    return [row for row, mean in signed.items() if mean == max(signed.values())]


def mean_and_std(values: Float[np.ndarray, " seeds"], digits: int) -> str:
    """Return a cell such as "0.41 ± 0.01". A single seed has no STD."""
    if np.isnan(values).all():
        return NOT_SCORED
    spread = f" ± {values.std(ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{spread}"

"""Formats results as tables of text, for the terminal, the HTML page and LaTeX."""

import itertools
import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import tabulate
from jaxtyping import Float

from fovjax import models
from fovjax.data.origins import USERS_OWN
from fovjax.data.protocol import KNOWN_VIDEOS, PAPER
from fovjax.evaluation import bitrates, fetching
from fovjax.evaluation.results import Result, ScoreKey, TestSet, common_seconds, on, test_sets_of
from fovjax.evaluation.scores import Column
from fovjax.geometry.frames import FUTURE
from fovjax.report import names, paper, selection
from fovjax.training.recipe import as_text

NO_SCORE = "–"

Seeds = Float[np.ndarray, " _seeds"]  # Models may differ in their number of seeds.


class Table(NamedTuple):
    """A table of text, which `str` lays out for a terminal.

    Attributes:
        name: The name of its LaTeX file, without an extension.
        caption: The line above the table.
        header: The title of each column.
        rows: The cells. The first cell of a row names that row.
        best: The row and the column of each cell that has the best score in its column.
        published: The indices of the columns that hold values from the paper.
        words: The indices of the columns that hold words. The others hold numbers.
        heading: Which of the main tables it is, such as "Table I", if it is one.
        note: A remark to print under the table.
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


def main_tables(
    results: Sequence[Result], protocol: str, waiting: Sequence[str] = ()
) -> list[Table]:
    """Return the tables of the chief scores. The first is the report's main table.

    Under the paper's protocol these are its Tables I and II on each test set, and a model that
    belongs to neither appears in both. The table with more models comes first. Under another
    protocol, or on the user's own traces, there is one table for each test set.

    `waiting` names the models that could not run for lack of saliency maps.
    """
    by_set = {test_set: on(results, test_set) for test_set in test_sets_of(results)}
    if protocol != PAPER or list(by_set) == [TestSet(USERS_OWN)]:
        plain = (
            score_table(x, s, selection.main_metrics(x, s), waiting) for s, x in by_set.items()
        )
        return [labelled(table, protocol)._replace(heading="Scores") for table in plain]
    papers = [
        ("Table I", "table_1", models.TABLE_1, models.TABLE_2, paper.TABLE_1_COLUMNS),
        ("Table II", "table_2", models.TABLE_2, models.TABLE_1, paper.TABLE_2_COLUMNS),
    ]
    if selection.mostly_heatmaps(results):
        papers.reverse()
    main = []
    for heading, kind, own, other, wanted in papers:
        for test_set, every in by_set.items():
            if rows := [result for result in every if result.info.kind not in other]:
                metrics = selection.main_metrics(rows, test_set, wanted)
                missing = [name for name in waiting if name in own]
                table = score_table(rows, test_set, metrics, missing, with_paper=True)
                name = names.file_name(kind, test_set.name)
                main.append(table._replace(name=name, heading=heading))
    return main


def labelled(table: Table, protocol: str) -> Table:
    """Return a table whose caption says so, if its protocol has videos that were trained on."""
    known = ", new viewers on known videos" * protocol.endswith(KNOWN_VIDEOS)
    return table._replace(caption=table.caption + known)


def complete_table(results: Sequence[Result], test_set: TestSet) -> Table:
    """Return a table of every metric that was scored on a test set."""
    table = score_table(results, test_set, selection.all_metrics(results, test_set))
    return table._replace(name=names.file_name("all_metrics", test_set.name))


def score_table(
    results: Sequence[Result],
    test_set: TestSet,
    metrics: Sequence[Column],
    waiting: Sequence[str] = (),
    with_paper: bool = False,
) -> Table:
    """Return a table of each model's mean ± STD over seeds, at the lead times that all share.

    Args:
        results: The models, one for each row.
        test_set: The test set whose scores are shown.
        metrics: The metrics to show.
        waiting: The models that could not run for lack of saliency maps. Their rows say so.
        with_paper: Whether to add the paper's values, if the scores reach 10 s ahead on one of its
            test sets. If any model is not in the paper, a last row shows the paper's best values.
    """
    seconds, windows = common_seconds(results), results[0].scores[test_set].windows
    caption = f"{names.set_title(test_set)}: {windows:,} test windows, {names.ahead(seconds)}"
    in_paper = paper.WINDOWS.get(test_set.name) if with_paper else None
    if in_paper and windows != in_paper:
        caption += f" (the complete download gives {in_paper:,})"
    columns = [["Model", *(names.row_title(result, test_set) for result in results), *waiting]]
    kinds = [*(x.info.kind for x in results), *waiting] if in_paper and seconds == FUTURE else []
    if not set(kinds) <= {*models.TABLE_1, *models.TABLE_2}:
        kinds.append(paper.BEST)
        columns[0].append(paper.BEST)
    best, published = [], []
    for metric in metrics:
        seeds = [selection.seed_scores(x, ScoreKey(test_set), metric, seconds) for x in results]
        digits = decimals(metric, [own.mean() for own in seeds])
        cells, winners = score_cells(results, test_set, seeds, digits, names.better(metric))
        best += [(row, len(columns)) for row in winners]
        columns.append([names.title(metric), *cells])
        if any(values := [paper.SCORES.get((kind, test_set.name, metric)) for kind in kinds]):
            published.append(len(columns))
            columns.append(["paper", *(f"{value:.4f}" if value else "" for value in values)])
    columns[1] += ["needs the videos"] * len(waiting)
    header, *rows = map(list, itertools.zip_longest(*columns, fillvalue=""))
    return Table(names.file_name("scores", test_set.name), caption, header, rows, best, published)


def fetching_table(results: Sequence[Result], test_set: TestSet) -> Table:
    """Return a table of how much of the view and of the sphere lay in the tiles that were fetched.

    The tiles were chosen to hold 90% of the view. The columns are the mean over lead times, and the
    first, middle and last lead time.
    """
    seconds, index = common_seconds(results), fetching.PERCENTS.index(90)
    leads = sorted({1, math.ceil(seconds / 2), seconds}) if seconds > 1 else []
    rows = []
    for result, (audience, suffix) in itertools.product(results, ((None, ""), (0, ", no others"))):
        if scores := result.parts.get(ScoreKey(test_set, audience, kind="tiles")):
            held, fetched = (
                [scores.overall(x, seconds)[0], *(scores.by_second(x)[0, k - 1] for k in leads)]
                for x in (fetching.HELD[index], fetching.FETCHED[index])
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
    """Return a table of the quality that viewers saw under each model's plans, at each budget."""
    seconds, rows = common_seconds(results), {}
    if scored := selection.having(results, ScoreKey(test_set, kind="plans")):
        for result, scores in scored:
            levels = selection.means(scores, bitrates.PLANNED, seconds)[0]
            rows[names.row_title(result, test_set)] = levels
        rows[names.EVEN_PLAN] = bitrates.EVEN
        rows["(oracle)"] = selection.means(scored[0][1], bitrates.ORACLE, seconds)[0]
    caption = (
        f"{names.set_title(test_set)}: mean level in view, from 0 to 4, for budgets in multiples "
        f"of the lowest level, {names.ahead(seconds)}"
    )
    header = ["Model", *(f"{percent / 100:g}x" for percent in bitrates.PERCENTS)]
    cells = [[title, *(f"{level:.3f}" for level in levels)] for title, levels in rows.items()]
    return Table(names.file_name("quality", test_set.name), caption, header, cells)


def training_table(results: Sequence[Result]) -> Table:
    """Return a table of each model's best learning rate and settings, at each of its horizons."""
    rows = []
    for result in results:
        if (curves := result.curves) is None:
            continue
        data = names.data_title(result.info.trained_on)
        fixed = dict(re.findall(r"(\w+)=(.*?)(?= \w+=|$)", result.info.settings, re.DOTALL))
        for horizon in result.horizons:
            chosen = result.chosen(horizon)
            member, steps = result.members[chosen[0]], curves.steps[curves.validated(chosen[0])]
            swept = {key: as_text(value) for key, value in member.settings.items()}
            settings = ({"steps": steps[-1]} if len(steps) else {}) | fixed | swept
            text = " ".join(f"{key}={value}" for key, value in settings.items())
            rate = NO_SCORE if member.learning_rate is None else f"{member.learning_rate:g}"
            loss = _mean_and_std(result.validation_loss[chosen], 4)
            rows.append([result.name, data, str(horizon), rate, str(len(chosen)), loss, text])
    header = ["Model", "Trained on", "Horizon (s)", "Learning rate", "Seeds", "Validation loss"]
    caption = "The learning rates and settings that were chosen on validation videos"
    return Table("training", caption, [*header, "Settings"], rows, words=(0, 1, len(header)))


def score_cells(
    results: Sequence[Result], test_set: TestSet, seeds: Sequence[Seeds], digits: int, better: int
) -> tuple[list[str], list[int]]:
    """Format one column of scores, and find the best of them.

    Args:
        results: The model of each row. One that was trained on the test videos cannot be the best.
        test_set: The test set of the scores.
        seeds: The scores of each model's seeds.
        digits: The decimals to show. Means that look the same with these tie for the best.
        better: `names.HIGHER`, `names.LOWER` or `names.UNKNOWN`.

    Returns:
        Each row's mean ± STD, and the indices of the best rows. If all rows tie, none is the best.
    """
    merits = {
        row: better * round(float(own.mean()), digits)
        for row, (result, own) in enumerate(zip(results, seeds, strict=True))
        if np.isfinite(own.mean())
        if not (test_set.split == "test" and test_set in result.contaminated)
    }
    best = [row for row, merit in merits.items() if merit == max(merits.values())]
    return [_mean_and_std(own, digits) for own in seeds], best if len(best) < len(merits) else []


def decimals(column: Column, values: Sequence[float]) -> int:
    """Return how many decimals to show of a metric.

    A user's own metric gets as many as show four significant digits of the largest of its `values`.
    """
    if not names.is_custom(column):
        return 2 if "(°)" in names.title(column) else 4
    largest = max((abs(x) for x in values if x and math.isfinite(x)), default=1)
    return int(np.clip(3 - math.floor(math.log10(largest)), 0, 12))


def _mean_and_std(seeds: Seeds, digits: int) -> str:
    """Return a cell such as "0.41 ± 0.01". A single seed has no STD."""
    if np.isnan(seeds).all():
        return NO_SCORE
    std = f" ± {seeds.std(ddof=1):.{digits}f}" if len(seeds) > 1 else ""
    return f"{seeds.mean():.{digits}f}{std}"

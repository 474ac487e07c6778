"""Compares each model with a reference model, for a table and a figure of the differences."""

from collections.abc import Sequence

import numpy as np

from fovjax.evaluation.intervals import FEWEST_VIDEOS, Difference
from fovjax.evaluation.results import Result, ScoreKey, TestSet, common_seconds
from fovjax.evaluation.scores import Column
from fovjax.report import names, selection, tables


class Comparison:
    """Each model's scores minus those of a reference model, in the metrics of the main table.

    Args:
        results: Two or more models.
        test_set: The test set on which they are compared.
        reference: The name of the model to subtract. If no result has that name, the model with the
            lowest MSE is subtracted.

    Attributes:
        reference: The model that is subtracted.
        others: The other models.
        videos: The test videos that have windows.
        has_intervals: Whether those are enough for confidence intervals.
        differences: By metric and then by model's name, the mean difference followed by the two
            ends of its 95% interval. Without intervals, each video's difference follows instead.
        name: The name of the files of its table and its figure.
        caption: What its table and its figure show.
    """

    def __init__(
        self, results: Sequence[Result], test_set: TestSet, reference: str | None = None
    ) -> None:
        seconds, key = common_seconds(results), ScoreKey(test_set)
        errors = [selection.seed_scores(x, key, Column("mse"), seconds).mean() for x in results]
        best = results[np.argsort(errors)[0]]  # Unlike `argmin`, this puts NaN last.
        self.test_set = test_set
        self.reference = next((result for result in results if result.name == reference), best)
        self.others = [result for result in results if result is not self.reference]
        scores = self.reference.parts[key]
        self.videos = [scores.videos[k] for k in np.flatnonzero(scores.counts_up_to(seconds))]
        self.has_intervals = len(self.videos) >= FEWEST_VIDEOS

        self.differences: dict[Column, dict[str, list[float]]] = {}
        for column in selection.main_metrics([self.reference], test_set):
            for result in (x for x in self.others if column in x.parts[key].columns):
                gap = Difference.of(result, self.reference, test_set, column, seconds)
                if not np.isnan(gap.mean):  # It is NaN if one of the two lacks a user's metric.
                    details = gap.interval() if self.has_intervals else gap.sums / gap.counts
                    self.differences.setdefault(column, {})[result.name] = [gap.mean, *details]

        self.name = names.file_name("differences", test_set.name)
        self.caption = f"{names.set_title(test_set)}: each model minus {self.reference.name}, "
        if self.has_intervals:
            self.caption += f"with 95% intervals over {len(self.videos)} videos"
        else:
            self.caption += "on each video, as they are too few for an interval"

    def table(self) -> tables.Table:
        """Return a table with the intervals, or with a column for each video if there are none."""
        titles = {x.name: names.row_title(x, self.test_set) for x in self.others}
        cells: dict[str, dict[Column, list[str]]] = {name: {} for name in titles}
        for column, by_name in self.differences.items():
            digits = tables.decimals(column, [numbers[0] for numbers in by_name.values()])
            for name, numbers in by_name.items():
                cells[name][column] = [f"{x:+.{digits}f}" for x in numbers]
        if not self.has_intervals:
            header = ["Model", "Metric", "All", *(f"Video {video}" for video in self.videos)]
            rows = [[titles[x], names.title(c), *cells[x][c]] for x in titles for c in cells[x]]
            return tables.Table(self.name, self.caption, header, rows, words=(0, 1))
        header, rows = ["Model", *map(names.title, self.differences)], []
        for name, own in cells.items():
            texts = {column: "{} [{}, {}]".format(*numbers) for column, numbers in own.items()}
            rows.append([titles[name], *(texts.get(x, tables.NO_SCORE) for x in self.differences)])
        return tables.Table(self.name, self.caption, header, rows)

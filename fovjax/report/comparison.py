"""Compares each model with a reference model, for a table and a figure of the differences."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fovjax.evaluation.intervals import FEWEST_VIDEOS, Difference
from fovjax.evaluation.results import Result, TestSet, common_seconds
from fovjax.evaluation.scores import Column
from fovjax.report import names, tables
from fovjax.report.tables import Table


class Gap(NamedTuple):
    """One model's score minus the reference's.

    Attributes:
        mean: The difference over all windows.
        spread: The two ends of its 95% interval. If the videos are too few for an interval, it is
            the difference on each video.
    """

    mean: float
    spread: Float[np.ndarray, " values"]


class Comparison(NamedTuple):
    """The differences between some models and a reference, on one test set.

    Attributes:
        test_set: The videos that the scores were taken on.
        reference: The model whose scores are subtracted.
        others: The other models.
        videos: The videos that have windows.
        gaps: The differences, by metric and then by the name of each model that has that metric.
        note: A sentence to say that the reference is not the one asked for, or nothing.
    """

    test_set: TestSet
    reference: Result
    others: list[Result]
    videos: list[str]
    gaps: dict[Column, dict[str, Gap]]
    note: str

    @property
    def has_intervals(self) -> bool:
        """Whether the videos are enough for intervals."""
        return len(self.videos) >= FEWEST_VIDEOS

    @property
    def name(self) -> str:
        """The name of the files of its table and its figure."""
        return names.file_name("differences", self.test_set.name)

    @property
    def caption(self) -> str:
        """What its table and its figure show."""
        caption = f"{names.set_title(self.test_set)}: each model minus {self.reference.name}"
        if self.has_intervals:
            return f"{caption}, with 95% intervals over {len(self.videos)} videos"
        return f"{caption}, on each video, as they are too few for an interval"

    def table(self) -> Table:
        """Return a table with the intervals, or with a column for each video if there are none."""
        cells = {}
        for column, gaps in self.gaps.items():
            digits = tables.decimals(column, [gap.mean for gap in gaps.values()])
            for name, gap in gaps.items():
                cells[name, column] = [f"{x:+.{digits}f}" for x in (gap.mean, *gap.spread)]
        titles = {x.name: names.row_title(x, self.test_set) for x in self.others}
        if self.has_intervals:
            text = {key: "{} [{}, {}]".format(*numbers) for key, numbers in cells.items()}
            rows = [
                [title, *(text.get((name, column), tables.NOT_SCORED) for column in self.gaps)]
                for name, title in titles.items()
            ]
            return Table(self.name, self.caption, ["Model", *map(names.title, self.gaps)], rows)
        rows = [
            [title, names.title(column), *cells[name, column]]
            for name, title in titles.items()
            for column in self.gaps
            if (name, column) in cells
        ]
        header = ["Model", "Metric", "All", *(f"Video {video}" for video in self.videos)]
        return Table(self.name, self.caption, header, rows, words=(0, 1))


def compare(
    results: Sequence[Result], test_set: TestSet, reference: str | None = None
) -> Comparison:
    """Compare two or more results on a test set, in the metrics of the main table.

    `reference` names the model whose scores are subtracted. If none of the results has that name,
    it is the one with the lowest MSE.
    """
    seconds, note = common_seconds(results), ""
    base = next((result for result in results if result.name == reference), None)
    if base is None:
        errors = [tables.of_seeds(x, test_set, Column("mse"), seconds).mean() for x in results]
        base = results[np.argsort(errors)[0]]  # Unlike `argmin`, this puts NaN last.
        if reference is not None:
            note = (
                f"The reference {reference} has no scores on {names.set_title(test_set)}, so the "
                f"models are compared there with {base.name}."
            )
    others, videos = [result for result in results if result is not base], []
    gaps: dict[Column, dict[str, Gap]] = {}
    for column in tables.headline([base], test_set):
        for result in (x for x in others if column in x.scores[test_set].columns):
            difference = Difference.of(result, base, test_set, column, seconds)
            if np.isnan(difference.mean):  # One of the two models lacks a user's metric.
                continue
            enough = len(videos := difference.videos) >= FEWEST_VIDEOS
            spread = difference.interval() if enough else difference.sums / difference.counts
            gaps.setdefault(column, {})[result.name] = Gap(difference.mean, spread)
    return Comparison(test_set, base, others, videos, gaps, note)

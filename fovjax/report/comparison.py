"""Compares each model with a reference model, and with itself on another video's inputs."""

from collections.abc import Mapping, Sequence

import numpy as np

from fovjax.evaluation import at_instants, intervals
from fovjax.evaluation.intervals import Difference
from fovjax.evaluation.results import Result, ScoreKey, TestSet, common_seconds
from fovjax.evaluation.scores import Column
from fovjax.report import names, selection, tables

Differences = Mapping[Column, Mapping[str, Difference]]  # By metric, and then by model.

_MOST_LISTED_VIDEOS = 9  # A table has room for a column for each of so many.


class Comparison:
    """Each model's scores minus those of a reference model, in the metrics of the main table.

    Args:
        results: Two or more models.
        test_set: The test set on which they are compared.
        reference: The name of the model to subtract. If no result has that name, the model with the
            lowest MSE is subtracted.
        instants: Whether to compare their errors at instants too.

    Attributes:
        reference: The model that is subtracted.
        others: The other models.
        differences: Their differences from it.
        name: The name of the files of its table and its figure.
        caption: What its table and its figure show.
    """

    def __init__(
        self,
        results: Sequence[Result],
        test_set: TestSet,
        reference: str | None = None,
        instants: bool = False,
    ) -> None:
        seconds, key = common_seconds(results), ScoreKey(test_set)
        errors = [selection.seed_scores(x, key, Column("mse"), seconds).mean() for x in results]
        best = results[np.argsort(errors)[0]]  # Unlike `argmin`, this puts NaN last.
        self.test_set = test_set
        self.reference = next((result for result in results if result.name == reference), best)
        self.others = [result for result in results if result is not self.reference]
        pairs = [((x, test_set), (self.reference, test_set)) for x in self.others]
        self.differences = _differences(pairs, seconds, instants)
        self.name = names.file_name("differences", test_set.name)
        self._title = f"{names.set_title(test_set)}: each model minus {self.reference.name}"
        self.caption = _caption(self._title, self.differences)

    def table(self) -> tables.Table:
        """Return a table of the differences and their intervals."""
        return _table(self.name, self.caption, self.others, self.test_set, self.differences)

    def table_by_video(self) -> tables.Table:
        """Return a table of the differences on each video. With many videos it has no rows."""
        videos, rows = self.reference.scores[self.test_set].videos, []
        for result in self.others if 1 < len(videos) <= _MOST_LISTED_VIDEOS else ():
            for column, by_name in self.differences.items():
                if gap := by_name.get(result.name):
                    digits = tables.decimals(column, [x.mean for x in by_name.values()])
                    sums, counts = (
                        np.bincount(gap.video, x, len(videos)) for x in (gap.sums, gap.counts)
                    )
                    cells = (
                        f"{x / n:+.{digits}f}" if n else tables.NO_SCORE
                        for x, n in zip(sums, counts, strict=True)
                    )
                    rows.append(
                        [names.row_title(result, self.test_set), names.title(column), *cells]
                    )
        header = ["Model", "Metric", *(f"Video {video}" for video in videos)]
        name = names.file_name("differences_by_video", self.test_set.name)
        return tables.Table(name, f"{self._title}, on each video", header, rows, words=(0, 1))


def control_table(results: Sequence[Result], swapped: TestSet, instants: bool) -> tables.Table:
    """Return a table of how each model's scores change when it gets another video's inputs.

    A model that reads no video's input has the same scores, and is left out.
    """
    own = swapped._replace(swapped_maps=False)
    both = [x for x in results if own in x.scores]
    readers = [x for x in both if not np.array_equal(x.scores[own].sums, x.scores[swapped].sums)]
    found = _differences(
        [((x, swapped), (x, own)) for x in readers], common_seconds(results), instants
    )
    title = f"{names.set_title(own)}: each model on another video's maps, minus on the right ones"
    return _table(names.file_name("control", own.name), _caption(title, found), readers, own, found)


def cell(gap: Difference | None, digits: int) -> str:
    """Return a cell such as "+0.41 [-0.10, +0.92]"."""
    if gap is None or np.isnan(gap.mean):
        return tables.NO_SCORE
    mean, low, high = (f"{x:+.{digits}f}" for x in (gap.mean, *gap.interval()))
    return f"{mean} [{low}, {high}]" if gap.covers else mean


def coverage(gap: Difference) -> str:
    """Return the words that say what a difference's interval covers."""
    sizes = " and ".join(f"{count:,} {name}" for name, count in gap.sizes.items())
    if not sizes:
        return "with no intervals, as there is one video and one viewer"
    return f"with 95% intervals for {gap.covers}, from {sizes}"


def _differences(
    pairs: Sequence[Sequence[tuple[Result, TestSet]]], seconds: int, instants: bool
) -> Differences:
    """Return the first minus the second of each pair, in the main metrics that both have."""
    found: dict[Column, dict[str, Difference]] = {}
    for pair in pairs:
        metrics = selection.main_metrics([pair[1][0]], pair[1][1])
        for column in [at_instants.ERROR] * instants + metrics:
            first, second = ((x, intervals.key_of(x, name, column)) for x, name in pair)
            gap = intervals.between(first, second, column, (0, seconds))
            if gap and not np.isnan(gap.mean):
                found.setdefault(column, {})[first[0].name] = gap
    return found


def _caption(title: str, differences: Differences) -> str:
    every = [gap for by_name in differences.values() for gap in by_name.values()]
    return f"{title}, {coverage(min(every, key=lambda x: len(x.sizes)))}" if every else title


def _table(
    name: str, caption: str, results: Sequence[Result], test_set: TestSet, differences: Differences
) -> tables.Table:
    rows = [[names.row_title(result, test_set)] for result in results]
    for column, by_name in differences.items():
        digits = tables.decimals(column, [gap.mean for gap in by_name.values()])
        for row, result in zip(rows, results, strict=True):
            row.append(cell(by_name.get(result.name), digits))
    return tables.Table(name, caption, ["Model", *map(names.title, differences)], rows)

"""Computes the difference between two models' scores, and its confidence interval.

Windows of one video are far from independent, so the bootstrap resamples whole videos.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from fovjax.errors import unknown
from fovjax.evaluation import at_instants
from fovjax.evaluation.results import Kind, Result, ScoreKey, TestSet, common_seconds, on
from fovjax.evaluation.scores import Column

FEWEST_VIDEOS = 10  # With fewer, a bootstrap's interval is too narrow.
COLUMNS = (
    *("model", "reference", "test_set", "metric", "alpha", "difference", "low", "high"),
    *("videos", "seconds", "contaminated"),
)
_DRAWS = 4000


class Difference(NamedTuple):
    """One model's score minus another's, as sums and counts for each video that has windows."""

    videos: list[str]
    sums: Float[np.ndarray, " videos"]
    counts: np.ndarray

    @classmethod
    def of(
        cls, a: Result, b: Result, test_set: TestSet, column: Column, seconds: int
    ) -> "Difference":
        """Return `a` minus `b` in the metric `column`, over lead times 1 to `seconds`.

        Each model's score is the mean over the seeds of its best learning rate and settings.
        """
        kind: Kind = "instants" if at_instants.trajectories_in(column.metric) else "seconds"
        key = ScoreKey(test_set, kind=kind)
        sums = (x.parts[key].by_video(column, seconds)[x.chosen()] for x in (a, b))
        first, second = (of_seeds.mean(axis=0) for of_seeds in sums)
        scores = a.parts[key]
        counts = scores.counts_up_to(seconds)
        kept = np.flatnonzero(counts)
        return cls([scores.videos[k] for k in kept], (first - second)[kept], counts[kept])

    @property
    def mean(self) -> float:
        """The mean difference over all windows."""
        return float(self.sums.sum() / self.counts.sum())

    def interval(self) -> Float[np.ndarray, " 2"]:
        """Return the low and the high end of the mean difference's 95% confidence interval.

        It comes from a paired bootstrap, which draws the same random videos for both models.
        """
        count = len(self.videos)
        times = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _DRAWS)
        return np.quantile(times @ self.sums / (times @ self.counts), [0.025, 0.975])


def check_reference(reference: str | None, names: Sequence[str]) -> None:
    """Raise an `InputError` if a reference model is given, and is none of the models in `names`."""
    if reference is not None and reference not in names:
        raise unknown("reference model", str(reference), names)


def against(results: Sequence[Result], reference: str) -> Iterator[tuple[Any, ...]]:
    """Yield each other model's difference from the model `reference`, in each metric and test set.

    Each row has the values of `COLUMNS`. With too few videos, the interval's ends are NaN.

    Raises:
        InputError: If no result has that name.
    """
    check_reference(str(reference), [result.name for result in results])
    base = next(result for result in results if result.name == reference)
    for key, scores in base.with_everyone.items():
        test_set, seconds = key.test_set, common_seconds(on(results, key.test_set))
        others = [result for result in results if result is not base and key in result.parts]
        for result, column in ((r, c) for r in others for c in r.parts[key].columns):
            if column in scores.columns:
                gap = Difference.of(result, base, test_set, column, seconds)
                ends = gap.interval() if len(gap.videos) >= FEWEST_VIDEOS else (np.nan, np.nan)
                names = result.name, reference, test_set.name, *column
                contaminated = "yes" * (test_set in (*result.contaminated, *base.contaminated))
                yield *names, gap.mean, *ends, len(gap.videos), seconds, contaminated

"""Confidence intervals for the difference between two models.

Windows of one video are far from independent, so it is the videos that are resampled.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fovjax.evaluation.results import Result, TestSet
from fovjax.evaluation.scores import Column

FEWEST_VIDEOS = 10  # With fewer, a bootstrap's interval is too narrow.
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

        Each model's score is the mean over the seeds of its best learning rate.
        """
        sums = (x.scores[test_set].by_video(column, seconds)[x.chosen()] for x in (a, b))
        first, second = (of_seeds.mean(axis=0) for of_seeds in sums)
        scores = a.scores[test_set]
        counts = scores.counts[:, :seconds].sum(axis=1)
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

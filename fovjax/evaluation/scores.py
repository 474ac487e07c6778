"""Scores as sums for each video, from which every mean and interval follows."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fovjax.evaluation import metrics


class Column(NamedTuple):
    """A metric and, if it takes one, its spanning factor."""

    metric: str
    alpha: float | None = None


class Scores(NamedTuple):
    """Sums and counts for each video, from which every mean and interval follows."""

    videos: tuple[str, ...]
    columns: tuple[Column, ...]
    sums: Float[np.ndarray, "members videos columns 10"]
    counts: Int[np.ndarray, "videos 10"]  # Windows in which that second is valid.
    windows: int

    @property
    def reach(self) -> int:
        """The longest lead time that was scored."""
        return int(np.flatnonzero(self.counts.any(axis=0))[-1]) + 1

    def by_second(self, column: Column) -> Float[np.ndarray, "members 10"]:
        """The mean at each lead time. NaN where no window reaches it."""
        counts = self.counts.sum(axis=0)
        return self._totals(column) / np.where(counts, counts, np.nan)

    def by_video(self, column: Column, seconds: int) -> Float[np.ndarray, "members videos"]:
        """Each video's sum over the valid seconds up to a lead time."""
        return self.sums[:, :, self.columns.index(column), :seconds].sum(axis=-1)

    def overall(self, column: Column, seconds: int) -> Float[np.ndarray, " members"]:
        """The mean over the valid seconds up to a lead time."""
        return self.by_video(column, seconds).sum(axis=1) / self.counts[:, :seconds].sum()

    def _totals(self, column: Column) -> Float[np.ndarray, "members 10"]:
        return self.sums[:, :, self.columns.index(column)].sum(axis=1)


class Example(NamedTuple):
    """One window's heatmaps, to look at."""

    true: Float[np.ndarray, "10 18 36"]
    predicted: Float[np.ndarray, "10 18 36"]


def columns_for(
    alphas: Sequence[float], names: Collection[str] = metrics.METRICS
) -> tuple[Column, ...]:
    """These metrics, or all, at each of the spanning factors for which they are defined."""
    return tuple(
        Column(name, alpha)
        for name, (_, below) in metrics.METRICS.items()
        for alpha in ([None] if below is None else [a for a in alphas if a < below])
        if name in names
    )

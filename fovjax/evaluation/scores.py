"""Scores are kept as sums for each video, from which every mean and interval follows."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fovjax.evaluation import metrics


class Column(NamedTuple):
    """A metric and, if it takes one, its spanning factor."""

    metric: str
    alpha: float | None = None


class MetricCode(NamedTuple):
    """Identifies what a user's metric computed, so that a stored score is known to be current.

    Attributes:
        forecast: The name of the type of forecast that it was traced on. It is never imported.
        shapes: The shapes of that forecast's arrays.
        digest: A digest of the traced program.
    """

    forecast: str
    shapes: Sequence[Sequence[int]]
    digest: str


class WindowScores(NamedTuple):
    """The values of single windows, which are sorted by video and then by time.

    Attributes:
        video: The index of each window's video in `Scores.videos`.
        viewer: The id of its target.
        viewing: The number of the target's pass through the video.
        time: The second of video at which its future begins.
        values: Each member's value of each of `Scores.columns`, at each lead time.
        valid: The seconds that count.
    """

    video: Int[np.ndarray, " windows"]
    viewer: Sequence[str]
    viewing: Int[np.ndarray, " windows"]
    time: Float[np.ndarray, " windows"]
    values: Float[np.ndarray, "members windows columns 10"]
    valid: Bool[np.ndarray, "windows 10"]


class Scores(NamedTuple):
    """The scores of a model's members on one test set.

    Attributes:
        videos: The ids of the test videos.
        columns: The metrics that were taken.
        sums: Each metric summed over a video's windows, for each member and lead time.
        counts: For each video and lead time, the windows in which that second is valid.
        windows: How many windows were scored in all.
        codes: What each of the user's own metrics computed, by its name.
        by_window: The values of single windows, if they were asked for.
    """

    videos: tuple[str, ...]
    columns: tuple[Column, ...]
    sums: Float[np.ndarray, "members videos columns 10"]
    counts: Int[np.ndarray, "videos 10"]
    windows: int
    codes: Mapping[str, MetricCode] | None = None
    by_window: WindowScores | None = None

    @classmethod
    def joined(cls, groups: Sequence["Scores"], order: Int[np.ndarray, " members"]) -> "Scores":
        """Join the scores that groups of members have on one test set, and put them in order."""
        first, each = groups[0], [x.by_window.values for x in groups if x.by_window]
        windows = first.by_window and first.by_window._replace(values=np.concatenate(each)[order])
        sums = np.concatenate([scores.sums for scores in groups])[order]
        return first._replace(sums=sums, by_window=windows)

    @property
    def reach(self) -> int:
        """The longest lead time that was scored, in seconds."""
        return int(np.flatnonzero(self.counts.any(axis=0))[-1]) + 1

    def by_second(self, column: Column) -> Float[np.ndarray, "members 10"]:
        """Return each member's mean at each lead time, or NaN where no window reaches it."""
        counts = self.counts.sum(axis=0)
        totals = self.sums[:, :, self.columns.index(column)].sum(axis=1)
        return totals / np.where(counts, counts, np.nan)

    def by_video(self, column: Column, seconds: int) -> Float[np.ndarray, "members videos"]:
        """Return each member's sum for each video, over the first `seconds` lead times."""
        return self.sums[:, :, self.columns.index(column), :seconds].sum(axis=-1)

    def overall(self, column: Column, seconds: int) -> Float[np.ndarray, " members"]:
        """Return each member's mean of a metric over all windows, at lead times 1 to `seconds`.

        Only valid seconds count.
        """
        return self.by_video(column, seconds).sum(axis=1) / self.counts[:, :seconds].sum()

    def with_columns(self, columns: Sequence[Column]) -> "Scores":
        """Return the scores with only these of their columns, in this order."""
        if tuple(columns) == self.columns:
            return self
        index, kept = [self.columns.index(column) for column in columns], self.by_window
        kept = kept and kept._replace(values=kept.values[:, :, index])
        return self._replace(columns=tuple(columns), sums=self.sums[:, :, index], by_window=kept)


class Example(NamedTuple):
    """The true and the predicted heatmaps of one window, for the report to draw."""

    true: Float[np.ndarray, "10 18 36"]
    predicted: Float[np.ndarray, "10 18 36"]


def columns_for(
    alphas: Sequence[float], names: Collection[str] = metrics.METRICS
) -> tuple[Column, ...]:
    """Return a column for each named metric and each spanning factor at which it is defined."""
    return tuple(
        Column(name, alpha)
        for name, (_, below) in metrics.METRICS.items()
        for alpha in ([None] if below is None else [a for a in alphas if a < below])
        if name in names
    )

"""Defines scores, which are sums for each video. Every mean and interval follows from them."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fovjax.evaluation import metrics
from fovjax.geometry.frames import FUTURE


class Column(NamedTuple):
    """A metric's name and, if it takes one, its spanning factor (viewport over view, in width)."""

    metric: str
    alpha: float | None = None


class MetricCode(NamedTuple):
    """Identifies the code of a user's metric, to tell whether its stored scores are out of date.

    Attributes:
        forecast: The name of the class of forecast that it was traced on. It is never imported.
        shapes: The shapes of that forecast's arrays.
        digest: A digest of the traced program.
    """

    forecast: str
    shapes: Sequence[Sequence[int]]
    digest: str


class WindowScores(NamedTuple):
    """The scores of single windows, which are sorted by video and then by time.

    Attributes:
        video: The index of each window's video in `Scores.videos`.
        viewer: The id of its target, the viewer who is forecast.
        viewing: The number of the target's pass through the video.
        time: The second of video at which its future begins.
        values: Each member's value of each of `Scores.columns`, at each lead time.
        valid: The lead times that count.
    """

    video: Int[np.ndarray, " windows"]
    viewer: Sequence[str]
    viewing: Int[np.ndarray, " windows"]
    time: Float[np.ndarray, " windows"]
    values: Float[np.ndarray, "members windows columns times"]
    valid: Bool[np.ndarray, "windows times"]


class Scores(NamedTuple):
    """The scores of a model's members on one test set.

    The lead times are either the 10 future seconds, or the 50 instants that lie 0.2 s apart.

    Attributes:
        videos: The ids of the test videos.
        columns: The metrics that were taken.
        sums: Each metric summed over a video's windows, for each member and lead time.
        counts: For each video and lead time, the windows in which it is valid.
        windows: How many windows were scored in all.
        codes: What identifies the code of each of the user's own metrics, by its name.
        by_window: The values of single windows, if they were asked for.
    """

    videos: tuple[str, ...]
    columns: tuple[Column, ...]
    sums: Float[np.ndarray, "members videos columns times"]
    counts: Int[np.ndarray, "videos times"]
    windows: int
    codes: Mapping[str, MetricCode] | None = None
    by_window: WindowScores | None = None

    @classmethod
    def joined(cls, blocks: Sequence[tuple[Sequence[int], "Scores"]]) -> "Scores":
        """Join scores on the same windows, each of which has some members and some columns.

        Each block comes with the indices of its members. A member gets NaN in a column that only
        other members have.
        """
        first, count = blocks[0][1], 1 + max(max(members) for members, _ in blocks)
        columns = tuple(dict.fromkeys(column for _, x in blocks for column in x.columns))

        def join(arrays: Sequence[np.ndarray]) -> np.ndarray:
            _, rows, _, times = arrays[0].shape
            whole = np.full((count, rows, len(columns), times), np.nan, arrays[0].dtype)
            for (members, block), values in zip(blocks, arrays, strict=True):
                own = [columns.index(column) for column in block.columns]
                whole[np.ix_(members, range(rows), own)] = values
            return whole

        sums = join([x.sums for _, x in blocks])
        values = [x.by_window.values for _, x in blocks if x.by_window]
        kept = first.by_window and first.by_window._replace(values=join(values))
        return first._replace(columns=columns, sums=sums, by_window=kept)

    def with_columns(self, columns: Sequence[Column]) -> "Scores":
        """Return the scores with these columns, in this order. Any that they lack are NaN."""
        if tuple(columns) == self.columns:
            return self
        index = [self.columns.index(x) if x in self.columns else -1 for x in columns]

        def picked(values: np.ndarray) -> np.ndarray:
            return np.concatenate([values, values[:, :, :1] * np.nan], axis=2)[:, :, index]

        kept = self.by_window and self.by_window._replace(values=picked(self.by_window.values))
        return self._replace(columns=tuple(columns), sums=picked(self.sums), by_window=kept)

    @property
    def per_second(self) -> int:
        """The number of lead times in a second."""
        return self.counts.shape[1] // FUTURE

    @property
    def leads(self) -> np.ndarray:
        """Each lead time in seconds. For whole seconds it is the end of that second."""
        number = np.arange(1, self.counts.shape[1] + 1)
        return number if self.per_second == 1 else number / self.per_second

    def counts_up_to(self, seconds: int) -> Int[np.ndarray, " videos"]:
        """Return how many values each video has in the first `seconds`."""
        return self.counts[:, : seconds * self.per_second].sum(axis=1)

    @property
    def reach(self) -> int:
        """The longest lead time that was scored, in seconds."""
        return math.ceil(self.leads[self.counts.any(axis=0)].max(initial=1))

    def by_second(self, column: Column) -> Float[np.ndarray, "members times"]:
        """Return each member's mean at each lead time, or NaN where no window reaches it."""
        counts = self.counts.sum(axis=0)
        totals = self.sums[:, :, self.columns.index(column)].sum(axis=1)
        return totals / np.where(counts, counts, np.nan)

    def by_video(self, column: Column, seconds: int) -> Float[np.ndarray, "members videos"]:
        """Return each member's sum for each video, over the first `seconds`."""
        return self.sums[:, :, self.columns.index(column), : seconds * self.per_second].sum(axis=-1)

    def overall(self, column: Column, seconds: int) -> Float[np.ndarray, " members"]:
        """Return each member's mean over all windows, at the valid lead times up to `seconds`."""
        count = self.counts_up_to(seconds).sum() or np.nan
        return self.by_video(column, seconds).sum(axis=1) / count


class Example(NamedTuple):
    """The true and the predicted heatmaps of one window, for the report to draw."""

    true: Float[np.ndarray, "10 18 36"]
    predicted: Float[np.ndarray, "10 18 36"]


def columns_for(
    alphas: Sequence[float], names: Collection[str] = metrics.METRICS
) -> tuple[Column, ...]:
    """Return a column for each named metric, and for each of `alphas` that the metric takes."""
    return tuple(
        Column(name, alpha)
        for name, (_, below) in metrics.METRICS.items()
        for alpha in ([None] if below is None else [a for a in alphas if a < below])
        if name in names
    )

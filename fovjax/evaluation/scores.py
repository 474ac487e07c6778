"""Defines scores, the sums for each video and viewer from which means and intervals follow."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fovjax.evaluation import metrics
from fovjax.geometry.frames import FUTURE

Leads = int | tuple[int | float, int | float]  # The last lead time, or the first and the last.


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


class ViewerScores(NamedTuple):
    """The sums for each pair of a video and a target, sorted by both, from which intervals come.

    Attributes:
        video: The index of each pair's video in `Scores.videos`.
        viewer: The id of its target.
        sums: Each of `Scores.columns` summed over the pair's windows, at each lead time. It is the
            mean over the seeds of the model's best settings.
        counts: The windows in which each lead time is valid.
    """

    video: Int[np.ndarray, " pairs"]
    viewer: Sequence[str]
    sums: Float[np.ndarray, "pairs columns times"]
    counts: Int[np.ndarray, "pairs times"]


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
        by_viewer: The sums for each video and target. They are kept for the whole audience and for
            none, but not for tiles and plans, nor in files before format 5.
    """

    videos: tuple[str, ...]
    columns: tuple[Column, ...]
    sums: Float[np.ndarray, "members videos columns times"]
    counts: Int[np.ndarray, "videos times"]
    windows: int
    codes: Mapping[str, MetricCode] | None = None
    by_window: WindowScores | None = None
    by_viewer: ViewerScores | None = None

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
        if pairs := first.by_viewer:
            pairs = pairs._replace(sums=np.zeros((len(pairs.video), *sums.shape[2:]), np.float32))
            for block in (x for _, x in blocks if x.by_viewer):
                assert block.by_viewer is not None
                pairs.sums[:, list(map(columns.index, block.columns))] += block.by_viewer.sums
        return first._replace(columns=columns, sums=sums, by_window=kept, by_viewer=pairs)

    def of_members(self, members: Sequence[int]) -> "Scores":
        """Return the scores of only some members, among which must be those of `by_viewer`."""
        kept = self.by_window and self.by_window._replace(values=self.by_window.values[members])
        return self._replace(sums=self.sums[members], by_window=kept)

    def with_columns(self, columns: Sequence[Column]) -> "Scores":
        """Return the scores with these columns, in this order. Any that they lack are NaN."""
        if tuple(columns) == self.columns:
            return self
        index = [self.columns.index(x) if x in self.columns else -1 for x in columns]

        def picked(values: np.ndarray) -> np.ndarray:
            return np.concatenate([values, values[..., :1, :] * np.nan], axis=-2)[..., index, :]

        kept = self.by_window and self.by_window._replace(values=picked(self.by_window.values))
        pairs = self.by_viewer and self.by_viewer._replace(sums=picked(self.by_viewer.sums))
        sums = picked(self.sums)
        return self._replace(columns=tuple(columns), sums=sums, by_window=kept, by_viewer=pairs)

    @property
    def per_second(self) -> int:
        """The number of lead times in a second."""
        return self.counts.shape[1] // FUTURE

    @property
    def leads(self) -> np.ndarray:
        """Each lead time in seconds. For whole seconds it is the end of that second."""
        number = np.arange(1, self.counts.shape[1] + 1)
        return number if self.per_second == 1 else number / self.per_second

    def at(self, leads: Leads) -> Bool[np.ndarray, " times"]:
        """Return the mask of the lead times up to some seconds, or from a first to a last."""
        first, last = leads if isinstance(leads, tuple) else (0, leads)
        return (self.leads > first - 1e-6) & (self.leads < last + 1e-6)

    @property
    def reach(self) -> int:
        """The longest lead time that was scored, in seconds."""
        return math.ceil(self.leads[self.counts.any(axis=0)].max(initial=1))

    def by_second(self, column: Column) -> Float[np.ndarray, "members times"]:
        """Return each member's mean at each lead time, or NaN where no window reaches it."""
        counts = self.counts.sum(axis=0)
        totals = self.sums[:, :, self.columns.index(column)].sum(axis=1)
        return totals / np.where(counts, counts, np.nan)

    def overall(self, column: Column, leads: Leads) -> Float[np.ndarray, " members"]:
        """Return each member's mean over all windows, and over some of their lead times."""
        totals = self.sums[:, :, self.columns.index(column)][..., self.at(leads)].sum(axis=-1)
        return totals.sum(axis=1) / (self.counts[:, self.at(leads)].sum() or np.nan)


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

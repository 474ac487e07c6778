"""Adds up metrics by video: within a batch on the devices, and over all batches on the host."""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from fovjax.data.protocol import WindowSet
from fovjax.evaluation.batches import Batch
from fovjax.evaluation.results import Kind, ScoreKey, TestSet
from fovjax.evaluation.scores import Column, MetricCode, Scores, ViewerScores, WindowScores
from fovjax.geometry.frames import FPS
from fovjax.geometry.harmonics import EXACT

_COARSE = 64  # 1,024 angles of up to 180°, in steps of 1/64, still sum exactly in 24 bits.


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Label:
    """Names the metrics in a `Sums`. It is a static pytree, so a jitted function can return it."""

    kind: Kind
    columns: tuple[Column, ...]


class Sums(NamedTuple):
    """What the devices return of a batch: each metric summed over the windows of each video.

    Each value is split into a multiple of 1/64 and a small remainder. The multiples add up exactly
    in float32, so a score hardly depends on how the windows fall into batches or onto devices.

    Attributes:
        label: The metrics.
        coarse: The sums of the multiples.
        rest: The sums of the remainders.
        counts: The number of windows that are valid at each lead time.
        by_window: On request, each window's own values and the mask of its valid lead times.
        of_chosen: Each window's values, as a weighted sum over the members, and the same mask.
    """

    label: Label
    coarse: Float[Array | np.ndarray, "sums audiences members columns times"]
    rest: Float[Array | np.ndarray, "sums audiences members columns times"]
    counts: Float[Array | np.ndarray, "sums times"]
    by_window: tuple[Any, Any] | None = None
    of_chosen: tuple[Any, Any] | None = None

    @classmethod
    def of(
        cls,
        label: Label,
        values: Float[Array, "windows audiences members columns times"],
        valid: Bool[Array, "windows times"],
        of_video: Bool[Array, "windows sums"],
        per_window: bool = False,
        weights: Float[Array, " members"] | None = None,
    ) -> "Sums":
        """Sum the `values` at the `valid` lead times by video, as `Batch.of_video` groups them."""
        by_window = (values, valid) if per_window else None
        values = jnp.where(valid[:, None, None, None], values, 0)
        of_chosen = None
        if weights is not None:
            share = weights[None, None, :, None, None]
            of_chosen = jnp.sum(values * share, axis=2, where=share > 0), valid

        def by_video(terms: Array) -> Array:
            return jnp.tensordot(jnp.float32(of_video.T), jnp.float32(terms), 1, precision=EXACT)

        # In a matrix product, a NaN would reach every video's sum, and not only its own.
        broken = ~jnp.isfinite(values)
        values = jnp.where(broken, 0, values)
        coarse = jnp.round(values * _COARSE) / _COARSE
        rest = jnp.where(by_video(broken) > 0, jnp.nan, by_video(values - coarse))
        return cls(label, by_video(coarse), rest, by_video(valid), by_window, of_chosen)


class Tally:
    """Adds up the `Sums` of one test set's batches, in float64.

    Args:
        name: The test set.
        windows: Its windows.
        chosen: The indices of the members whose mean is also added up for each viewer.

    Attributes:
        blocks: The totals so far, by `ScoreKey` and then by the pair of member indices and `Label`.
    """

    def __init__(self, name: TestSet, windows: WindowSet, chosen: Sequence[int] = (0,)) -> None:
        self._name, self._windows, self._chosen = name, windows, chosen
        self.blocks = collections.defaultdict[ScoreKey, dict[Any, Scores]](dict)

    def weights(self, members: Sequence[int], size: int) -> Float[np.ndarray, " {size}"]:
        """Return each of some members' share of the chosen ones' mean, padded with zeros."""
        shares = np.isin(members, self._chosen) / len(self._chosen)
        return np.pad(shares, (0, size - len(members))).astype(np.float32)

    def add(self, batch: Batch, sums: Sums, audiences: Sequence[int | None] = (None,)) -> None:
        """Add a batch's sums. `audiences` gives their audience sizes, with None for everyone."""
        members, block = len(batch.members), (batch.members, sums.label)
        for index, audience in enumerate(audiences):
            blocks = self.blocks[ScoreKey(self._name, audience, sums.label.kind)]
            scores = blocks.get(block) or self._zeros(sums, members, not audience)
            for row in np.flatnonzero(sums.counts.any(axis=1)):
                video, own = batch.videos[row], (row, index, slice(members))
                scores.sums[:, video] += sums.coarse[own].astype(float) + sums.rest[own]
                scores.counts[video] += sums.counts[row].astype(int)
            if sums.by_window and scores.by_window:
                values, valid = (x[batch.real] for x in sums.by_window)
                windows = batch.indices[batch.real]
                scores.by_window.values[:, windows] = values[:, index, :members].swapaxes(0, 1)
                scores.by_window.valid[windows] = valid
            if sums.of_chosen and scores.by_viewer:
                (values, valid), pair = sums.of_chosen, self._pairs[2][batch.indices[batch.real]]
                _add_rows(scores.by_viewer.sums, pair, values[batch.real, index])
                _add_rows(scores.by_viewer.counts, pair, valid[batch.real])
            blocks[block] = scores._replace(windows=scores.windows + int(batch.real.sum()))

    def _zeros(self, sums: Sums, members: int, by_viewer: bool) -> Scores:
        (*_, columns, times), videos = sums.rest.shape, self._windows.videos
        by_window = None
        if sums.by_window:
            values = np.zeros((members, self._windows.size, columns, times), np.float32)
            by_window = WindowScores(*self._ids, values, np.zeros((values.shape[1], times), bool))
        totals = np.zeros((members, len(videos), columns, times))
        counts = np.zeros((len(videos), times), int)
        pairs = None
        if sums.of_chosen and by_viewer:
            video, viewer, _ = self._pairs
            zeros = np.zeros((len(video), columns, times), np.float32)
            pairs = ViewerScores(video, viewer, zeros, np.zeros((len(video), times), np.int32))
        return Scores(videos, sums.label.columns, totals, counts, 0, None, by_window, pairs)

    @functools.cached_property
    def _pairs(self) -> tuple[Any, Any, Any]:
        """The video and the viewer of each pair that has windows, and each window's pair."""
        video, _, viewing = jax.device_get(self._windows.addresses)
        people, person = np.unique([x[1] for x in self._windows.ids], return_inverse=True)
        pairs, index = np.unique(
            np.int64(video) * len(people) + person[viewing], return_inverse=True
        )
        return pairs // len(people), people[pairs % len(people)].tolist(), index

    @functools.cached_property
    def _ids(self) -> tuple[Any, Any, Any, Any]:
        """The video, viewer, viewing and time of each window."""
        video, now, own = jax.device_get(self._windows.addresses)
        _, viewer, viewing = zip(*(self._windows.ids[index] for index in own), strict=True)
        return video, viewer, np.array(viewing), now / FPS


def _add_rows(total: np.ndarray, index: np.ndarray, rows: np.ndarray) -> None:
    """Add each row to the one at its index in `total`, as `np.add.at` does, but faster."""
    order = np.argsort(index, kind="stable")
    places, starts = np.unique(index[order], return_index=True)
    total[places] += np.add.reduceat(rows[order], starts, dtype=total.dtype)


def joined(tallies: Sequence[Tally], codes: Mapping[str, MetricCode]) -> dict[ScoreKey, Scores]:
    """Return one test set's scores for all members of a sweep, in the order of `results.csv`.

    Args:
        tallies: One for each group of members. The first has the best member.
        codes: What identifies the user's metrics, to be kept beside their scores.
    """
    parts = {}
    for key in sorted(tallies[0].blocks, key=lambda key: get_args(Kind).index(key.kind)):
        blocks = (item for tally in tallies for item in tally.blocks[key].items())
        scores = Scores.joined([(members, scores) for (members, _), scores in blocks])
        parts[key] = scores._replace(codes=codes) if key == ScoreKey(key.test_set) else scores
    return parts

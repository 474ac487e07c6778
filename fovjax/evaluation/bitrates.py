"""Scores the bitrate plans that a player would make, by the quality that the viewer then saw.

The ladder is made up: each of 6 x 12 tiles has five levels, and each level takes twice the bits of
the one below. A segment is one second. Its quality is Σ w q, where w is the share of the true view
that a tile filled, and q is the tile's level from 0 to 4.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from fovjax.evaluation.batches import Batch
from fovjax.evaluation.scores import Column, Scores
from fovjax.geometry import tiles
from fovjax.geometry.frames import FUTURE
from fovjax.serving.ladders import Ladder
from fovjax.serving.planning import Upgrades

GRID = tiles.Grid(6, 12)
MOST_WINDOWS = 512
SIZES = 2.0 ** np.arange(5)
PERCENTS = (150, 200, 300, 400, 600, 800)  # The budgets, relative to the lowest level of all tiles.
PLANNED = tuple(Column(f"plan_quality_{percent}") for percent in PERCENTS)
ORACLE = tuple(Column(f"oracle_quality_{percent}") for percent in PERCENTS)
# The quality if the bits are spread evenly, with some tiles a level above the rest if need be.
EVEN = np.interp(np.array(PERCENTS) / 100, SIZES, np.arange(len(SIZES)))

_LADDER = Ladder.of(np.broadcast_to(SIZES, (GRID.rows, GRID.columns, 5)), None, None)
_AT_ONCE = 256  # So many segments' arrays fit in a processor's cache.


class Views(NamedTuple):
    """The share of each tile that a model expected in view, and the share that truly was."""

    expected: Float[Array | np.ndarray, "places 10 6 12"]
    true: Float[Array | np.ndarray, "places 10 6 12"]
    valid: Bool[Array | np.ndarray, "places 10"]


class PlanTally:
    """Collects the views of some windows from the batches of a set, and scores plans for them.

    Args:
        videos: The ids of the set's videos.
        windows: The indices of the windows to score.
        oracles: A cache of the oracle's scores on this set, which all models share.
    """

    def __init__(
        self,
        videos: tuple[str, ...],
        windows: Int[np.ndarray, " windows"],
        oracles: dict[bytes, np.ndarray],
    ) -> None:
        self._videos, self._windows, self._oracles = videos, windows, oracles
        self._batches: list[tuple[Batch, Any]] = []

    def add(self, batch: Batch, views: Any) -> None:
        """Keep a batch's `Views`, without waiting for the device."""
        self._batches.append((batch, views))

    def scores(self) -> Scores:
        """Return the sums of `PLANNED` and then of `ORACLE`, for one member."""
        kept = []
        for batch, views in self._batches:
            wanted = batch.real & np.isin(batch.windows, self._windows)
            arrays: tuple[Any, ...] = batch.windows, batch.addresses.video, *jax.device_get(views)
            kept.append([x[wanted] for x in arrays])
        windows, video, expected, true, valid = map(np.concatenate, zip(*kept, strict=True))
        if (key := windows.tobytes()) not in self._oracles:
            self._oracles[key] = quality(true[valid], true[valid])
        values = np.hstack([quality(expected[valid], true[valid]), self._oracles[key]])
        window, second = np.nonzero(valid)
        sums = np.zeros((len(self._videos), FUTURE, values.shape[1]))
        counts = np.zeros(sums.shape[:2], int)
        np.add.at(sums, (video[window], second), values)
        np.add.at(counts, (video[window], second), 1)
        return Scores(self._videos, PLANNED + ORACLE, sums.swapaxes(1, 2)[None], counts, len(video))


def quality(
    expected: Float[np.ndarray, "segments 6 12"], true: Float[np.ndarray, "segments 6 12"]
) -> Float[np.ndarray, "segments budgets"]:
    """Return the quality in view of each segment's plan, at each of the budgets.

    A forecast that is not finite gets NaN.
    """
    weights = true * tiles.area(GRID.rows, GRID.columns)
    weights /= weights.sum(axis=(1, 2), keepdims=True)
    values = np.zeros((len(true), len(PERCENTS)))
    for rows in (slice(start, start + _AT_ONCE) for start in range(0, len(true), _AT_ONCE)):
        upgrades = Upgrades(expected[rows], _LADDER)
        for column, percent in enumerate(PERCENTS):
            levels = upgrades.plan(_LADDER.lowest[0] * percent / 100)
            values[rows, column] = (levels * weights[rows]).sum(axis=(1, 2))
    return np.where(np.isfinite(expected).all(axis=(1, 2))[:, None], values, np.nan)

"""Scores the tiles that a player would fetch: their share of the sphere, and of the true view."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax._runtime import groups, sharded
from fovjax.data.protocol import evenly
from fovjax.evaluation import bitrates
from fovjax.evaluation.batches import Batch
from fovjax.evaluation.forecasting import Forecasts, Step
from fovjax.evaluation.scorers import Scorer
from fovjax.evaluation.scores import Column
from fovjax.evaluation.tally import Label, Sums, Tally
from fovjax.forecasts import spread
from fovjax.forecasts.base import Forecast
from fovjax.forecasts.situation import Situation
from fovjax.forecasts.spread import PartWeights
from fovjax.geometry import tiles
from fovjax.geometry.frames import Frames
from fovjax.geometry.harmonics import EXACT, Normal

GRID = tiles.Grid(18, 36)
MOST_WINDOWS = 4096  # Tiles are scored on at most this many windows of each test set.
PERCENTS = (30, 50, 70, 80, 90, 95, 98)  # The share of the view that the tiles are to hold.
HELD = tuple(Column(f"view_held_{percent}") for percent in PERCENTS)
FETCHED = tuple(Column(f"sphere_fetched_{percent}") for percent in PERCENTS)

_AREA = tiles.area(GRID.rows, GRID.columns).astype(np.float32)


def _pooling(sizes: Float[np.ndarray, " small"], count: int) -> Float[np.ndarray, "small large"]:
    """Return the matrix that averages cells, weighted by `sizes`, into `count` larger ones."""
    weights = np.eye(count, dtype=np.float32).repeat(len(sizes) // count, axis=0) * sizes[:, None]
    return weights / weights.sum(axis=0)


_POOLING = _pooling(_AREA[:, 0], bitrates.GRID.rows), _pooling(_AREA[0], bitrates.GRID.columns)


class TiledWindows:
    """Chooses the windows of a test set whose tiles are scored, and makes their scorers.

    What depends only on the true views is computed once for each batch, and kept for all models.

    Attributes:
        indices: The windows whose tiles are scored, evenly spaced among the set's `size` windows.
            Bitrate plans are scored on an evenly spaced subset of them.
    """

    def __init__(self, size: int) -> None:
        self.indices = evenly(size, MOST_WINDOWS)
        self._planned = self.indices[evenly(len(self.indices), bitrates.MOST_WINDOWS)]
        self._true_views: dict[bytes, Array] = {}
        self._oracles: dict[bytes, np.ndarray] = {}

    def scorer(self, tally: Tally, parts: PartWeights, audience: int | None) -> Scorer:
        """Return a scorer of the best member's tiles and, with the whole audience, of its plans.

        Args:
            tally: Where the scores are added up.
            parts: The part weights that turn a point or heatmap forecast into a mixture.
            audience: None to score the forecasts made with the whole audience, or 0 for no
                audience.
        """

        def start(step: Step) -> Any:
            if not step.of_best:
                return None
            truth = self._true_view(step), step.truths, step.batch.of_video
            return _measure(parts, (*step.of_best[audience], *truth))

        def collect(batch: Batch, measured: Any) -> None:
            (sums, views), batch = measured, batch._replace(members=(0,))
            tally.add(batch, sums, [audience])
            if audience is None:
                tally.add(*self._plans(batch, *views))

        return Scorer(start, collect)

    def _true_view(self, step: Step) -> Any:
        cache = {} if sharded.is_only_compiling() else self._true_views
        if (key := step.batch.indices.tobytes()) not in cache:
            cache[key] = _truly_in_view(None, step.truths)
        return cache[key]

    def _plans(
        self, batch: Batch, expected: np.ndarray, true: np.ndarray, valid: np.ndarray
    ) -> tuple[Batch, Sums]:
        """Score the bitrate plans of a batch, and return what `Tally.add` takes.

        The `Sums` have a row for each window, which `Tally.add` then adds to that window's video.
        """
        wanted = batch.real & np.isin(batch.indices, self._planned)
        valid = valid & wanted[:, None]
        if (key := batch.indices.tobytes()) not in self._oracles:
            self._oracles[key] = bitrates.quality(true[valid], true[valid])
        label = Label("plans", bitrates.PLANNED + bitrates.ORACLE)
        values = np.zeros((*valid.shape, len(label.columns)))
        planned = bitrates.quality(expected[valid], true[valid])
        values[valid] = np.hstack([planned, self._oracles[key]])
        values = values.mT[:, None, None]
        batch = batch._replace(real=wanted, videos=np.asarray(batch.addresses.video))
        return batch, Sums(label, values, np.zeros_like(values), valid)


def held_and_fetched(
    expected: Float[Array, "10 18 36"], true: Float[Array, "10 18 36"]
) -> Float[Array, "columns 10"]:
    """Score the tiles that `tiles.select` takes in each second, for each of `PERCENTS`.

    held = Σ chosen · area · true / Σ area · true, and fetched = Σ chosen · area. The sums are over
    the tiles, `chosen` is 1 or 0, and `area` is a tile's share of the sphere.

    Args:
        expected: The share of each tile that the forecast expects in view.
        true: The share that was in view.

    Returns:
        The values of `HELD`, and then those of `FETCHED`.
    """
    chosen = tiles.select(expected[:, None], jnp.array([PERCENTS]) / 100)
    area, true = _AREA.reshape(1, -1), true.reshape(len(true), -1)
    true = true * area / jnp.maximum(jnp.sum(true * area, axis=-1, keepdims=True), 1e-9)
    flat = jnp.float32(chosen).reshape(*chosen.shape[:2], -1)
    held = jnp.einsum("spt,st->ps", flat, true, precision=EXACT)
    return jnp.concatenate([held, jnp.matmul(flat, area[0], precision=EXACT).T])


@sharded.WindowProgram
def _measure(
    parts: PartWeights, batch: tuple[Forecasts, Situation, Array, Frames, Array]
) -> tuple[Sums, tuple[Array, Array, Array]]:
    """Return the sums of the tiles' scores, and the expected and true views that plans need."""

    def one(forecast: Forecast, situation: Situation, true: Array) -> tuple[Array, ...]:
        expected = spread.distribution(forecast, parts.weights(forecast, situation)).tiles(GRID)
        return held_and_fetched(expected, true), _coarsened(expected), _coarsened(true)

    *arguments, truths, of_video = batch
    values, expected, true = groups.in_cached_groups(lambda x: one(*x), arguments, 1)
    label, valid = Label("tiles", HELD + FETCHED), truths.valid_seconds
    return Sums.of(label, values[:, None, None], valid, of_video), (expected, true, valid)


@sharded.WindowProgram
def _truly_in_view(_: None, truths: Frames) -> Float[Array, "windows 10 18 36"]:
    """Return the share of each tile that was truly in view, on average over a second's frames."""

    def one(truth: Frames) -> Float[Array, "10 18 36"]:
        # The valid frames of a second are a mixture too, whose parts have no width.
        weight = truth.valid / jnp.maximum(truth.valid.sum(axis=-1, keepdims=True), 1)
        lon, lat = (Normal(x, jnp.zeros_like(x)) for x in sphere.to_lonlat(truth.directions))
        return GRID.in_view(weight, lon, lat)

    return groups.in_cached_groups(one, truths, 1)


def _coarsened(shares: Float[Array, "10 18 36"]) -> Float[Array, "10 6 12"]:
    """Return the share in view of each tile of `bitrates.GRID`, from those of its smaller tiles."""
    return jnp.einsum("src,ri,cj->sij", shares, *_POOLING, precision=EXACT)

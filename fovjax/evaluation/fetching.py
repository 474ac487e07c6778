"""Scores the tiles that a player would fetch: their share of the sphere, and of the true view."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax._runtime import devices
from fovjax.data.protocol import WindowSet, evenly
from fovjax.evaluation import bitrates
from fovjax.evaluation.batches import Batch, Sums, Tally
from fovjax.evaluation.forecasting import Forecasted, Forecasts
from fovjax.evaluation.scorers import Parts
from fovjax.evaluation.scores import Column
from fovjax.forecasts import spread
from fovjax.forecasts.base import Forecast
from fovjax.forecasts.situation import Situation
from fovjax.forecasts.spread import Shapes
from fovjax.geometry import tiles
from fovjax.geometry.frames import Frames
from fovjax.geometry.harmonics import EXACT, Normal

GRID = tiles.Grid(18, 36)
MOST_WINDOWS = 4096
PERCENTS = (30, 50, 70, 80, 90, 95, 98)  # The coverage that is asked of `tiles.select`.
HELD = tuple(Column(f"view_held_{percent}") for percent in PERCENTS)
FETCHED = tuple(Column(f"sphere_fetched_{percent}") for percent in PERCENTS)

_AREA = tiles.area(GRID.rows, GRID.columns).astype(np.float32)


def _pooling(sizes: Float[np.ndarray, " small"], count: int) -> Float[np.ndarray, "small large"]:
    """Return each row's or column's share of the larger one that it lies in, by their sizes."""
    weights = np.eye(count, dtype=np.float32).repeat(len(sizes) // count, axis=0) * sizes[:, None]
    return weights / weights.sum(axis=0)


_POOLING = _pooling(_AREA[:, 0], bitrates.GRID.rows), _pooling(_AREA[0], bitrates.GRID.columns)


class TiledWindows:
    """The windows of a set whose tiles are scored, and what all models share of their truth.

    Attributes:
        windows: The set.
        tiled: The indices of the windows whose tiles are scored.
        planned: The indices of those among them whose plans are scored too.
    """

    def __init__(self, windows: WindowSet) -> None:
        self.windows, self.tiled = windows, evenly(windows.size, MOST_WINDOWS)
        self.planned = self.tiled[evenly(len(self.tiled), bitrates.MOST_WINDOWS)]
        self._in_view: dict[bytes, Any] = {}
        self._oracles: dict[bytes, np.ndarray] = {}

    def in_view(self, made: Forecasted) -> Any:
        """Return the share of each tile that was truly in view in a batch."""
        if devices.is_only_compiling():
            return _truly_in_view(None, made.truths)
        if (key := made.batch.windows.tobytes()) not in self._in_view:
            self._in_view[key] = _truly_in_view(None, made.truths)
        return self._in_view[key]

    def oracle(self, windows: np.ndarray, true: np.ndarray) -> np.ndarray:
        """Return the quality of the plans that know the `true` views in a batch of windows."""
        if (key := windows.tobytes()) not in self._oracles:
            self._oracles[key] = bitrates.quality(true, true)
        return self._oracles[key]


class _Views(NamedTuple):
    """The share of each tile of `bitrates.GRID` that was expected in view, and that truly was."""

    expected: Any
    true: Any
    valid: Any


class TileScorer:
    """Scores the tiles of the first member's forecasts and, with the whole audience, its plans.

    Args:
        shared: The windows.
        shapes: The member's spread.
        audience: None for the whole audience, or 0 for none.
    """

    def __init__(self, shared: TiledWindows, shapes: Shapes, audience: int | None) -> None:
        self._shared, self._shapes, self._audience = shared, shapes, audience
        self._tiles = Tally(shared.windows, HELD + FETCHED)
        self._plans = Tally(shared.windows, bitrates.PLANNED + bitrates.ORACLE)

    def measure(self, made: Forecasted) -> tuple[Sums, _Views] | None:
        """Return the sums of `HELD` and `FETCHED`, and the views to plan for."""
        if made.member:
            return None
        true = self._shared.in_view(made), made.truths, made.batch.of_video
        return _measure(self._shapes, (*made.of_first[self._audience], *true))

    def add(self, batch: Batch, member: int, measured: tuple[Sums, _Views]) -> None:
        """Add the sums to their tally, and make and score the batch's plans all at once."""
        sums, (expected, true, valid) = measured
        self._tiles.add(batch, sums)
        if self._audience is None:
            wanted = batch.real & np.isin(batch.windows, self._shared.planned)
            valid = valid & wanted[:, None]
            oracle = self._shared.oracle(batch.windows, true[valid])
            values = np.zeros((*valid.shape, 2 * len(bitrates.PERCENTS)))
            values[valid] = np.hstack([bitrates.quality(expected[valid], true[valid]), oracle])
            # Each window is a sum of its own.
            own = batch._replace(real=wanted, videos=np.asarray(batch.addresses.video))
            values = values.mT[:, None, None]
            self._plans.add(own, Sums(values, np.zeros_like(values), valid))

    def parts(self) -> Parts:
        """Return the scores."""
        parts: Parts = {(self._audience, "tiles"): self._tiles.scores()[0]}
        return (
            parts | {(None, "plans"): self._plans.scores()[0]} if self._audience is None else parts
        )


def held_and_fetched(
    expected: Float[Array, "10 18 36"], true: Float[Array, "10 18 36"]
) -> Float[Array, "columns 10"]:
    """Score the tiles that `tiles.select` takes in each second, for each of `PERCENTS`.

    With a the tiles' areas and s the choice (1 or 0), held = Σ s a true / Σ a true, and fetched =
    Σ s a.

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


@devices.WindowProgram
def _measure(
    shapes: Shapes, batch: tuple[Forecasts, Situation, Array, Frames, Array]
) -> tuple[Sums, _Views]:
    def one(forecast: Forecast, situation: Situation, true: Array) -> tuple[Array, ...]:
        expected = spread.distribution(forecast, shapes.weights(forecast, situation)).tiles(GRID)
        return held_and_fetched(expected, true), _coarsened(expected), _coarsened(true)

    *arguments, truths, of_video = batch
    values, expected, true = devices.in_cached_groups(lambda x: one(*x), arguments, 1)
    valid = truths.valid_seconds
    return Sums.of(values[:, None, None], valid, of_video), _Views(expected, true, valid)


@devices.WindowProgram
def _truly_in_view(_: None, truths: Frames) -> Float[Array, "places 10 18 36"]:
    """Return the share of each tile that was truly in view, on average over a second's frames."""

    def one(truth: Frames) -> Float[Array, "10 18 36"]:
        # The valid frames of a second are a mixture too, whose parts have no width.
        weight = truth.valid / jnp.maximum(truth.valid.sum(axis=-1, keepdims=True), 1)
        lon, lat = (Normal(x, jnp.zeros_like(x)) for x in sphere.to_lonlat(truth.directions))
        return GRID.in_view(weight, lon, lat)

    return devices.in_cached_groups(one, truths, 1)


def _coarsened(shares: Float[Array, "10 18 36"]) -> Float[Array, "10 6 12"]:
    """Return the share in view of each tile of `bitrates.GRID`, from those of its smaller tiles."""
    return jnp.einsum("src,ri,cj->sij", shares, *_POOLING, precision=EXACT)

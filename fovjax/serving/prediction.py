"""A forecast as a streaming server uses it: times, viewports and tiles, as NumPy arrays."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from fovjax import sphere
from fovjax.errors import InputError
from fovjax.forecasts import spread
from fovjax.forecasts.base import Forecast, optional
from fovjax.geometry.tiles import Grid, select
from fovjax.geometry.views import ALPHA, HEADSET_FOV, check_alpha

_SLACK = 1e-6  # Seconds: now + 10 - now is not always 10.


@dataclasses.dataclass(frozen=True, eq=False)
class Prediction:
    """Row k covers the video time from `times[k]`: one second, or the span given to `during`.

    Attributes:
        times: Where each row begins, in seconds of video.
        mean: The expected direction. It is shorter than 1 where the model is in doubt.
        std: The expected STD of the directions within a row.
    """

    times: Float[np.ndarray, " rows"]
    mean: Float[np.ndarray, "rows 3"]
    std: Float[np.ndarray, "rows 3"]
    _forecast: Any = dataclasses.field(repr=False)  # The model's `Forecast`, on the host.
    _spread: np.ndarray = dataclasses.field(repr=False)  # As `spread.weights`.
    _share: np.ndarray | None = dataclasses.field(default=None, repr=False)  # Of each second.

    def centers(self, alpha: float = ALPHA) -> Float[np.ndarray, "rows 2"]:
        """Longitude and latitude of the viewport to send, which is `alpha` times 120° wide."""
        check_alpha(alpha)
        directions = np.asarray(_centers(self._forecast, self._share, np.float32(alpha)), float)
        return np.stack(sphere.to_lonlat(directions[: len(self.times)]), axis=-1)

    def tiles(
        self, rows: int, cols: int, fov: Sequence[float] = HEADSET_FOV
    ) -> Float[np.ndarray, "rows tile_rows tile_columns"]:
        """For each tile, the expected share of its area that a headset of `fov` degrees shows."""
        grid = Grid(rows, cols, tuple(map(float, fov)))  # type: ignore[arg-type]
        by_second = np.array(_tiles(self._forecast, self._spread, grid))
        if self._share is None:
            return by_second[: len(self.times)]
        return np.tensordot(self._share, by_second, axes=1)[None].clip(0, 1)

    def select_tiles(
        self, rows: int, cols: int, coverage: float = 0.9, fov: Sequence[float] = HEADSET_FOV
    ) -> Bool[np.ndarray, "rows tile_rows tile_columns"]:
        """What to fetch: the best tiles, until they are expected to hold `coverage` of the view."""
        return select(self.tiles(rows, cols, fov), float(coverage))

    def during(self, start: float, end: float) -> "Prediction":
        """One row for a media segment, in which each second counts by its overlap with it."""
        if self._share is not None:
            raise InputError("Call `during` on the forecast that `predict` returned.")
        first, last = self.times[0], self.times[-1] + 1
        if not first - _SLACK <= start < end <= last + _SLACK or end - start < 2 * _SLACK:
            raise InputError(
                f"This forecast covers {first:g} to {last:g} s, and cannot answer for "
                f"{start:g} to {end:g} s."
            )
        overlap = np.maximum(np.minimum(end, self.times + 1) - np.maximum(start, self.times), 0)
        share = (overlap / overlap.sum()).astype(np.float32)
        mean = share @ self.mean
        std = np.sqrt(share @ (self.std**2 + (self.mean - mean) ** 2))
        share = np.pad(share, (0, len(self._spread) - len(share)))
        return Prediction(
            np.array([start], float), mean[None], std[None], self._forecast, self._spread, share
        )


@jax.jit
def _centers(forecast: Forecast, share: Array | None, alpha: Array) -> Float[Array, "rows 3"]:
    if share is None:
        return forecast.center(alpha)
    if (mixture := optional(forecast, "mixture")) is not None:
        return mixture.pooled(share).center(alpha)
    return (share[:, None] * forecast.center(alpha)).sum(axis=0, keepdims=True)


@functools.partial(jax.jit, static_argnums=2)
def _tiles(forecast: Forecast, weights: Array, grid: Grid) -> Float[Array, "10 rows columns"]:
    return spread.distribution(forecast, weights).tiles(grid)

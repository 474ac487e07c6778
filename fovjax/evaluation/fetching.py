"""What a player gets for the tiles it fetches: their share of the sphere, and of the true view."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax import harmonics, sphere, spread, tiles
from fovjax.data.frames import Frames
from fovjax.data.protocol import WindowSet
from fovjax.evaluation import scoring
from fovjax.evaluation.scoring import Column, Forecasts, Scores
from fovjax.harmonics import Normal
from fovjax.models.base import Model, Params

GRID = tiles.Grid(18, 36)
MOST_WINDOWS = 4096
PERCENTS = (30, 50, 70, 80, 90, 95, 98)  # The coverage that is asked of `tiles.select`.
HELD = tuple(Column(f"view_held_{percent}") for percent in PERCENTS)
FETCHED = tuple(Column(f"sphere_fetched_{percent}") for percent in PERCENTS)

_AREA = tiles.area(GRID.rows, GRID.columns).ravel().astype(np.float32)


class Fetching:
    """Scores tiles on one test set. What was truly in view is worked out once for all models."""

    def __init__(self, windows: WindowSet) -> None:
        self._windows = windows.thinned(MOST_WINDOWS)

    def score(
        self, model: Model, params: Params, fitted: np.ndarray, audience: int | None = None
    ) -> Scores:
        """`HELD` and `FETCHED`, for a model and the spread that was fitted for it."""
        weights = spread.weights(fitted)
        forecasts = scoring.forecasts(model, params, self._windows, audience)
        values = (
            _held_and_fetched(np.asarray(_expected(batch, weights)), true)[None]
            for batch, true in zip(forecasts, self._true, strict=True)
        )
        return scoring.summed(values, self._windows, HELD + FETCHED)

    @functools.cached_property
    def _true(self) -> list[np.ndarray]:
        return [np.asarray(_in_view(truth)) for truth in scoring.truths(self._windows)]


def _held_and_fetched(
    expected: Float[np.ndarray, "batch 10 18 36"], true: Float[np.ndarray, "batch 10 18 36"]
) -> Float[np.ndarray, "batch columns 10"]:
    order, before = tiles.ranked(expected)
    last = np.stack([np.sum(before < percent / 100, axis=-1) for percent in PERCENTS], -1) - 1
    fetched = _AREA[order]
    held = (fetched * np.take_along_axis(true.reshape(order.shape), order, axis=-1)).cumsum(-1)
    held, fetched = held / np.maximum(held[..., -1:], 1e-9), fetched.cumsum(axis=-1)
    return np.concatenate([np.take_along_axis(x, last, -1) for x in (held, fetched)], -1).mT


@jax.jit
def _expected(forecasts: Forecasts, weights: Array) -> Float[Array, "batch 10 18 36"]:
    return jax.lax.map(
        lambda one: spread.distribution(one, weights).tiles(GRID), forecasts, batch_size=4
    )


@jax.jit
def _in_view(truths: Frames) -> Float[Array, "batch 10 18 36"]:
    """The valid frames of a second are a mixture too, whose parts have no width."""

    def one(truth: Frames) -> Float[Array, "10 18 36"]:
        weight = truth.valid / jnp.maximum(truth.valid.sum(axis=-1, keepdims=True), 1)
        lon, lat = (Normal(x, jnp.zeros_like(x)) for x in sphere.to_lonlat(truth.directions))
        return GRID.in_view(harmonics.spectrum(weight, lon, lat, tiles.HARMONICS))

    return jax.lax.map(one, truths, batch_size=4)

"""Presents a forecast as a streaming server uses it: times, viewports and tiles, in NumPy."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex

import jax
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from fovjax import sphere
from fovjax.errors import InputError
from fovjax.forecasts import spans, spread
from fovjax.forecasts.base import Forecast, optional
from fovjax.forecasts.mixture import Mixture, Parts
from fovjax.geometry import instants
from fovjax.geometry.tiles import Grid, select
from fovjax.geometry.views import ALPHA, HEADSET_FOV, check_alpha
from fovjax.serving import clock
from fovjax.serving.parts import MixtureParts

_SHORTEST_SPAN = 1e-6  # Seconds. A shorter overlap with the rows is rounding, and counts as empty.
_DRAWS_AT_ONCE = 1024  # Samples are drawn in blocks of this size, so that no count recompiles.


class Answer(NamedTuple):
    """What the compiled model returns for one request, for all 10 seconds.

    Attributes:
        forecast: The model's `Forecast`.
        mean: Its mean in each second.
        std: Its STD in each second.
        weights: The weights of its spread's shapes.
        path: Its direction at each of `instants.LEADS`.
        is_current: Whether the viewer's direction at the first of those is known.
    """

    forecast: Any
    mean: Any
    std: Any
    weights: Any
    path: Any
    is_current: Any


class _Span(NamedTuple):
    """A span of time, as `Prediction.during` pools it.

    Attributes:
        end: The video time at which it ends.
        share: The share of it that lies in each of the 10 seconds.
        forecast: A forecast for the part of each second that it covers.
        distribution: What the tiles of those parts come from.
    """

    end: float
    share: Float[np.ndarray, " 10"]
    forecast: Any
    distribution: Any


@dataclasses.dataclass(frozen=True, eq=False)
class Prediction:
    """Says where one viewer is expected to look in each of the coming seconds.

    `Predictor.predict` returns one. Row k covers the second of video that begins at `times[k]`.
    There are 10 rows, or as many as the model was trained for. The result of `during` has a single
    row, which covers the span that was asked for.

    Attributes:
        times: The video time at which each row begins, in seconds.
        mean: The expected view direction in each row, as (x, y, z). The vector is shorter than 1
            where the model is in doubt.
        std: The expected standard deviation of x, y and z within each row.
    """

    times: Float[np.ndarray, " rows"]
    mean: Float[np.ndarray, "rows 3"]
    std: Float[np.ndarray, "rows 3"]
    _answer: Answer = dataclasses.field(repr=False)
    _origin: float = dataclasses.field(repr=False)  # The video time of the lead time 0.
    _span: _Span | None = dataclasses.field(default=None, repr=False)  # Set by `during`.

    def at(self, times: ArrayLike | SupportsFloat) -> Float[np.ndarray, "*times 2"]:
        """Return the best guess of the view direction at some instants.

        For `crowd` that is the direction with the least expected angle to the true one. A model
        that forecasts only whole seconds is interpolated, from where the viewer is looking through
        the centre of each second.

        Args:
            times: A video time in seconds, or an array of them, from the beginning of the first row
                to the end of the last. They may have been rounded to float32.

        Returns:
            The longitude and latitude at each time in degrees, along a new last axis.

        Raises:
            InputError: If a time is not a number, or lies outside the rows.
        """
        given = np.asarray(times)
        if given.dtype.kind not in "iuf":
            raise InputError(f"`times` must be numbers of seconds, not {times!r}.")
        flat, (first, last, slack) = given.astype(float).ravel(), self._limits
        if (outside := ~((flat >= first - slack) & (flat <= last + slack))).any():
            raise self._refusal(f"{flat[outside][0]:.8g} s")
        path = np.asarray(self._answer.path, float)
        directions = instants.interpolate(path, instants.LEADS, flat - self._origin)
        return np.stack(sphere.to_lonlat(directions), axis=-1).reshape(*given.shape, 2)

    @property
    def mixture(self) -> MixtureParts:
        """The distribution of the view direction in each row, which `tiles` and `sample` use.

        A model that predicts a point or a heatmap has no distribution of its own. It gets one
        around its centre, which is as wide as its errors on validation videos were.
        """
        _, parts = _distribution(*self._spread_out, self._share)
        weights, lon, lat = jax.tree.map(lambda x: np.array(x, float)[: len(self.times)], parts)
        # Going through a vector folds a centre that lies past a pole.
        centres = sphere.to_lonlat(sphere.from_lonlat(lon.mean, lat.mean))
        return MixtureParts(weights / weights.sum(axis=-1)[:, None], *centres, lon.std, lat.std)

    def sample(
        self, count: SupportsIndex, seed: SupportsIndex = 0
    ) -> Float[np.ndarray, "rows count 2"]:
        """Draw view directions at random from each row's `mixture`.

        All draws are independent, so the draws at one index do not form a path.

        Args:
            count: The number of draws for each row.
            seed: A whole number below 2³². The same seed gives the same draws, and a larger `count`
                only adds to them.

        Returns:
            The longitude and latitude of each draw, in degrees.

        Raises:
            InputError: If `count` is below 1, or `seed` is out of range.
        """
        count, seed = operator.index(count), operator.index(seed)
        if count < 1:
            raise InputError(f"`count` is the number of draws for each row, from 1: not {count}.")
        if not 0 <= seed < 2**32:
            raise InputError(f"`seed` is a whole number from 0 to {2**32 - 1}: not {seed}.")
        mixture, _ = _distribution(*self._spread_out, self._share)
        draw = functools.partial(_draws, mixture, np.uint32(seed))
        blocks = [draw(np.uint32(block)) for block in range(-(-count // _DRAWS_AT_ONCE))]
        directions = np.concatenate(blocks, axis=1, dtype=float)[: len(self.times), :count]
        return np.stack(sphere.to_lonlat(directions), axis=-1)

    def centers(self, alpha: float = ALPHA) -> Float[np.ndarray, "rows 2"]:
        """Return the centre of the viewport to send for each row.

        Args:
            alpha: The spanning factor. The viewport is `alpha` times 120° wide and tall.

        Returns:
            The longitude and latitude of each centre, in degrees.

        Raises:
            InputError: Unless `alpha` is above 0 and at most 3.
        """
        check_alpha(alpha)
        forecast = (self._span or self._answer).forecast
        directions = np.asarray(_centers(forecast, self._share, np.float32(alpha)), float)
        return np.stack(sphere.to_lonlat(directions[: len(self.times)]), axis=-1)

    def tiles(
        self, rows: int, cols: int, fov: Sequence[float] = HEADSET_FOV
    ) -> Float[np.ndarray, "rows tile_rows tile_columns"]:
        """Return the share of each tile's area that is expected to be in view.

        Args:
            rows: The number of rows of tiles in the equirectangular picture, from 1 to 180.
            cols: The number of columns of tiles, from 1 to 360.
            fov: The headset's horizontal and vertical field of view, each from 10° to under 180°.

        Returns:
            A grid of values from 0 to 1 for each row of the forecast. A grid begins at the top left
            of the picture.

        Raises:
            InputError: If `rows`, `cols` or `fov` is out of range.
        """
        grid = Grid(rows, cols, tuple(map(float, fov)))  # type: ignore[arg-type]
        by_second = np.array(_tiles(*self._spread_out, grid))
        if self._share is None:
            return by_second[: len(self.times)]
        return np.tensordot(self._share, by_second, axes=1)[None].clip(0, 1)

    def select_tiles(
        self, rows: int, cols: int, coverage: float = 0.9, fov: Sequence[float] = HEADSET_FOV
    ) -> Bool[np.ndarray, "rows tile_rows tile_columns"]:
        """Choose the tiles to fetch, best first, until they are expected to cover enough.

        Args:
            rows: The number of rows of tiles in the equirectangular picture, from 1 to 180.
            cols: The number of columns of tiles, from 1 to 360.
            coverage: The share of the view's solid angle that the tiles should hold, above 0 and at
                most 1.
            fov: The headset's horizontal and vertical field of view, each from 10° to under 180°.

        Returns:
            A grid for each row of the forecast, which is True at the tiles to fetch.

        Raises:
            InputError: If an argument is out of range.
        """
        return select(self.tiles(rows, cols, fov), float(coverage))

    def during(self, start: SupportsFloat, end: SupportsFloat) -> "Prediction":
        """Pool the rows into one forecast for a span of time, such as a media segment.

        Args:
            start: The video time at which the span begins, in seconds.
            end: The video time at which it ends. Either time may have been rounded to float32.

        Returns:
            A prediction with one row, in which each second is weighted by its overlap with the
            span. Where the span covers only a part of a second, the forecast is for that part.

        Raises:
            InputError: If the span is empty or reaches outside the rows, or if this prediction is
                itself a result of `during`.
        """
        if self._share is not None:
            raise InputError("Call `during` on the forecast that `predict` returned.")
        start, end = clock.seconds("start", start), clock.seconds("end", end)
        first, last, slack = self._limits
        overlap = np.maximum(np.minimum(end, self.times + 1) - np.maximum(start, self.times), 0)
        if not first - slack <= start < end <= last + slack or overlap.sum() < _SHORTEST_SPAN:
            raise self._refusal(f"{start:.8g} to {end:.8g} s")
        forecast, means, stds, weights, path, is_current = self._answer
        distribution = forecast
        if ((overlap > slack) & (overlap < 1 - slack)).any():
            covered = spans.Covered.of(path, first - self._origin, start - first, end - first)
            forecast, distribution, *moments = _narrowed(
                forecast, weights, covered, is_current, len(self.times)
            )
            means, stds = jax.device_get(moments)
        share = np.pad(overlap / overlap.sum(), (0, len(means) - len(overlap))).astype(np.float32)
        mean = share @ means
        std = np.sqrt(share @ (stds**2 + (means - mean) ** 2))
        span = _Span(end, share, forecast, distribution)
        return Prediction(
            np.array([start]), mean[None], std[None], self._answer, self._origin, span
        )

    @property
    def _share(self) -> np.ndarray | None:
        return self._span.share if self._span else None

    @property
    def _spread_out(self) -> tuple[Any, np.ndarray]:
        """The arguments of `spread.distribution`."""
        return (
            self._span.distribution if self._span else self._answer.forecast,
            self._answer.weights,
        )

    @property
    def _limits(self) -> tuple[float, float, float]:
        """The video times at which the rows begin and end, and how far rounding may move a time."""
        last = self._span.end if self._span else float(self.times[-1]) + 1
        return float(self.times[0]), last, max(clock.slack(last), _SHORTEST_SPAN)

    def _refusal(self, asked: str) -> InputError:
        first, last, _ = self._limits
        return InputError(
            f"This forecast covers {first:.8g} to {last:.8g} s, and cannot answer for {asked}."
        )


@jax.jit
def _narrowed(*arguments: Any) -> tuple[Any, Mixture, Array, Array]:
    forecast, distribution = spans.narrowed(*arguments)
    return forecast, distribution, forecast.mean, forecast.std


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


@jax.jit
def _distribution(forecast: Forecast, weights: Array, share: Array | None) -> tuple[Mixture, Parts]:
    mixture = spread.distribution(forecast, weights)
    mixture = mixture if share is None else mixture.pooled(share)
    return mixture, mixture.parts


@jax.jit
def _draws(mixture: Mixture, seed: Array, block: Array) -> Float[Array, "rows draws 3"]:
    return mixture.sample(jax.random.fold_in(jax.random.key(seed), block), _DRAWS_AT_ONCE)

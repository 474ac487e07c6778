"""Presents a forecast as a streaming server uses it: times, viewports and tiles, in NumPy."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from fovjax import sphere
from fovjax._runtime import devices
from fovjax.data.viewing import MAX_SECONDS
from fovjax.errors import InputError
from fovjax.forecasts.base import Forecast
from fovjax.forecasts.mixture import ABSENT, Mixture
from fovjax.forecasts.spans import HEAD, Second
from fovjax.geometry.frames import FUTURE
from fovjax.geometry.harmonics import Normal
from fovjax.geometry.tiles import Grid, select
from fovjax.geometry.views import ALPHA, HEADSET_FOV, check_alpha
from fovjax.serving import clock, pieces
from fovjax.serving.ladders import Ladder
from fovjax.serving.parts import MixtureParts
from fovjax.serving.pieces import Piece, Row
from fovjax.serving.planning import Upgrades

LONGEST_SPAN = 60  # In seconds.

_SHORTEST_SPAN = 1e-6  # Seconds. A shorter overlap with the rows is rounding, and counts as empty.
_DRAWS_AT_ONCE = 1024  # Samples are drawn in blocks of this size, so that no count recompiles.
_POOLED_PARTS = 1024  # A segment's mixture is padded to a multiple of this, for the same reason.


class Answer(NamedTuple):
    """What a model has answered to one request.

    Attributes:
        now: The video time at which the first second begins.
        seconds: A packed `Second` for each that the model was trained for.
        is_own: Whether the distribution is the forecast's own, and not from the model's spread.
        forecast: The model's `Forecast`, or None if that is nothing but the distribution.
        distant: For a session, it returns the packed `Second` at any later index.
    """

    now: float
    seconds: Float[np.ndarray, "rows size"]
    is_own: bool
    forecast: Any = None
    distant: Callable[[int], np.ndarray] | None = None

    def piece(self, index: int, begin: float = 0.0, end: float = 1.0) -> Piece:
        """Return the second at an index, or a part of it."""
        if self.distant and index >= len(self.seconds):
            return Piece(self.distant(index), self.now + index, True, begin, end)
        return Piece(self.seconds[index], self.now + index, self.is_own, begin, end)


class Prediction:
    """Says where one viewer is expected to look in each of the coming seconds.

    `Predictor.predict` and `Session.predict` return one. Row k covers the second of video that
    begins at `times[k]`. There are 10 rows, or as many as the model was trained for. The result of
    `during` has a single row, which covers the span that was asked for.
    """

    def __init__(self, answer: Answer, span: tuple[float, float, Row] | None = None) -> None:
        self._answer, self._span = answer, span

    def __repr__(self) -> str:
        return "<Prediction from {:g} to {:g} s>".format(*self._limits)

    @property
    def times(self) -> Float[np.ndarray, " rows"]:
        """The video time at which each row begins, in seconds."""
        return self._limits[0] + np.arange(len(self.pieces))

    @property
    def mean(self) -> Float[np.ndarray, "rows 3"]:
        """The expected direction (x, y, z) in each row. Doubt makes it shorter than 1."""
        return self._moments[0]

    @property
    def std(self) -> Float[np.ndarray, "rows 3"]:
        """The expected standard deviation of x, y and z within each row."""
        return self._moments[1]

    @property
    def pieces(self) -> list[Row]:
        """The seconds, or parts of seconds, that make up each row. This is for fovjax's own use."""
        if self._span:
            return [self._span[2]]
        return [[self._answer.piece(index)] for index in range(len(self._answer.seconds))]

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
        every = [piece for row in self.pieces for piece in row]
        starts = np.array([piece.time for piece in every])
        index = starts[1:].searchsorted(flat, side="right")
        heads = np.array([piece.second[:HEAD] for piece in every], float)
        directions = Second.unpacked(heads[index]).along((flat - starts[index])[:, None])
        return np.stack(sphere.to_lonlat(directions), axis=-1).reshape(*given.shape, 2)

    @property
    def mixture(self) -> MixtureParts:
        """The distribution of the view direction in each row, which `tiles` and `sample` use.

        A model that predicts a point or a heatmap has no distribution of its own. It gets one
        around its centre, which is as wide as its errors on validation videos were.
        """
        weights, lon, lon_std, lat, lat_std = self._parts.astype(float)
        # Going through a vector folds a centre that lies past a pole.
        centres = sphere.to_lonlat(sphere.from_lonlat(lon, lat))
        return MixtureParts(weights / weights.sum(axis=-1)[:, None], *centres, lon_std, lat_std)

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
        devices.refuse_after_fork()
        draw = functools.partial(_draws, self._padded_mixture, np.uint32(seed))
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
        devices.refuse_after_fork()
        forecast, factor, rows = self._answer.forecast, np.float32(alpha), self.pieces
        if forecast is None or (self._span and any(piece.is_own for piece in rows[0])):
            directions = np.asarray(_centers(self._padded_mixture, factor))
        else:
            directions = np.asarray(_centers(forecast, factor))
            if self._span:  # A part of a second is centred on its own mean.
                whole = [directions[round(piece.time - self._answer.now)] for piece in rows[0]]
                narrow = sphere.unit(np.array([second.mean for second in self._narrowed]))
                is_part = np.array([[piece.end - piece.begin < 1] for piece in rows[0]])
                directions = (pieces.shares(rows[0]) @ np.where(is_part, narrow, whole))[None]
        return np.stack(sphere.to_lonlat(directions[: len(rows)].astype(float)), axis=-1)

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
        return pieces.in_view(self.pieces, Grid.of(rows, cols, fov))

    def seen(
        self, rows: int, cols: int, fov: Sequence[float] = HEADSET_FOV
    ) -> Float[np.ndarray, "rows tile_rows tile_columns"]:
        """Return the chance that any part of each tile comes into view, at any time in a row.

        This is how likely the viewer is to notice a missing tile. It takes the arguments of
        `tiles`, and its values are higher.
        """
        return pieces.seen(self.pieces, Grid.of(rows, cols, fov))

    def plan(
        self,
        sizes: ArrayLike,
        budget: SupportsFloat,
        quality: ArrayLike | None = None,
        fov: Sequence[float] = HEADSET_FOV,
    ) -> Int[np.ndarray, "tile_rows tile_columns"]:
        """Choose a level for every tile of a segment, for the best expected quality in view.

        That is Σ w q, where w is the share of the view that a tile is expected to fill, and q is
        the quality of its level. The plan's gain over the lowest levels is within 1% of the best
        that the budget allows. Call this on the result of `during`.

        Args:
            sizes: The bits of each tile at each level, as [rows, cols, levels], lowest level first.
            budget: The most bits that all tiles may take together.
            quality: What each level is worth, such as its VMAF: [levels], or the shape of `sizes`.
                By default it is the level's number, so that every step up counts the same.
            fov: The headset's horizontal and vertical field of view, each from 10° to under 180°.

        Returns:
            The level of each tile, from 0 for the lowest.

        Raises:
            InputError: If the budget is less than the lowest levels take, an array has a wrong
                shape or falls from one level to the next, or the prediction has several rows.
        """
        return plans([self], sizes, budget, quality, fov, None)[0]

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
        if not 0 < (share := float(coverage)) <= 1:
            raise InputError(f"coverage is a share above 0 and up to 1, such as 0.9: not {share}.")
        return select(self.tiles(rows, cols, fov), share)

    def during(self, start: SupportsFloat, end: SupportsFloat) -> "Prediction":
        """Pool the rows into one forecast for a span of time, such as a media segment.

        Args:
            start: The video time at which the span begins, in seconds.
            end: The video time at which it ends. Either time may have been rounded to float32.

        Returns:
            A prediction with one row, in which each second is weighted by its overlap with the
            span. Where the span covers only a part of a second, the forecast is for that part. A
            session's forecast leaves out what has been played already, and takes the seconds past
            its last row from the audience.

        Raises:
            InputError: If the span is empty, or if this prediction is itself a result of `during`.
                Also if the span reaches outside the rows or, for a session's forecast, if it has
                ended or is longer than 60 s.
        """
        if self._span:
            raise InputError("Call `during` on the forecast that `predict` returned.")
        start, end = clock.seconds("start", start), clock.seconds("end", end)
        asked, (first, last, slack) = f"{start:.8g} to {end:.8g} s", self._limits
        if self._answer.distant:
            start, last = max(start, first), max(end, first)
            if end - start > LONGEST_SPAN or end > MAX_SECONDS + LONGEST_SPAN:
                limits = f"last {LONGEST_SPAN} s, within a video's first 24 hours"
                raise InputError(f"A segment may {limits}, and not {asked}.")
        if not first - slack <= start < end <= last + slack:
            raise self._refusal(asked)
        begin, stop, row = max(start, first) - first, min(end, last) - first, []
        if stop - begin < _SHORTEST_SPAN:
            raise self._refusal(asked)
        for index in range(int(begin), math.ceil(stop - _SHORTEST_SPAN / 2)):
            own = max(begin - index, 0.0), min(stop - index, 1.0)
            row.append(self._answer.piece(index, *(own if own[1] - own[0] < 1 - slack else ())))
        return Prediction(self._answer, (start, end, row))

    @functools.cached_property
    def _narrowed(self) -> list[Second]:
        return pieces.narrowed([piece for row in self.pieces for piece in row])

    @functools.cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        if not self._span:
            every = Second.unpacked(self._answer.seconds)
            return np.array(every.mean), np.array(every.std)
        means, stds = np.array([(x.mean, x.std) for x in self._narrowed]).swapaxes(0, 1)
        share = np.array([pieces.shares(self._span[2])], np.float32)
        return share @ means, np.sqrt(share @ (stds**2 + (means - share @ means) ** 2))

    @property
    def _parts(self) -> Float[np.ndarray, "5 rows parts"]:
        """The parts' weights, and their means and STDs in longitude and then in latitude."""
        parts = [np.array(second.parts).reshape(5, 1, -1) for second in self._narrowed]
        if not self._span:
            return np.concatenate(parts, axis=1)
        for own, share in zip(parts, pieces.shares(self._span[2]), strict=True):
            own[0] *= share
        return np.concatenate(parts, axis=2)

    @property
    def _padded_mixture(self) -> Mixture:
        """The rows' distribution, in one of few shapes. The padding has no weight."""
        _, rows, count = (parts := self._parts).shape
        padding = (0, -count % _POOLED_PARTS) if self._span else (FUTURE - rows, 0)
        return _as_mixture(np.pad(parts, [(0, 0), *((0, x) for x in padding)]))

    @property
    def _limits(self) -> tuple[float, float, float]:
        """The video times at which the rows begin and end, and how far rounding may move a time."""
        now, seconds = self._answer[:2]
        first, last = self._span[:2] if self._span else (now, now + len(seconds))
        return first, last, max(clock.slack(last), _SHORTEST_SPAN)

    def _refusal(self, asked: str) -> InputError:
        first, last, _ = self._limits
        covers = f"covers {first:.8g} to {last:.8g} s"
        if self._answer.distant and not self._span and " to " in asked:
            covers = f"begins at {first:.8g} s"
        return InputError(f"This forecast {covers}, and cannot answer for {asked}.")


def plans(
    segments: Sequence[Prediction],
    sizes: ArrayLike,
    budget: Any,
    quality: ArrayLike | None,
    fov: Sequence[float],
    count: int | None,
) -> Int[np.ndarray, "segments rows cols"]:
    """Return the plans of some segments. If `count` is given, each may have its own sizes."""
    ladder, rows = Ladder.of(sizes, quality, count), [x.pieces for x in segments]
    grid = Grid.of(*ladder.grid, fov)
    if any(len(own) > 1 for own in rows):
        raise InputError("A plan is for one segment: call `during(start, end)` first.")
    if not rows:
        return np.zeros((0, grid.rows, grid.columns), int)
    return Upgrades(pieces.in_view([row for (row,) in rows], grid), ladder).plan(budget)


@jax.jit
def _as_mixture(parts: Float[Array, "5 rows parts"]) -> Mixture:
    weights, *angles = parts
    logits, movement = jnp.maximum(jnp.log(weights), ABSENT), jnp.zeros((len(weights), 2))
    return Mixture(logits, Normal(*angles[:2]), Normal(*angles[2:]), movement)


@jax.jit
def _centers(forecast: Forecast, alpha: Array) -> Float[Array, "rows 3"]:
    return forecast.center(alpha)


@jax.jit
def _draws(mixture: Mixture, seed: Array, block: Array) -> Float[Array, "rows draws 3"]:
    return mixture.sample(jax.random.fold_in(jax.random.key(seed), block), _DRAWS_AT_ONCE)

"""Presents a forecast as a streaming server uses it: times, viewports and tiles, in NumPy."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import SupportsFloat, SupportsIndex

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from fovjax import sphere
from fovjax._runtime import devices
from fovjax.data.viewing import MAX_SECONDS
from fovjax.errors import InputError
from fovjax.forecasts.base import Forecast
from fovjax.forecasts.mixture import Mixture
from fovjax.forecasts.spans import HEAD, Second
from fovjax.geometry.layouts import Layout, tiling_of
from fovjax.geometry.tiles import select
from fovjax.geometry.views import ALPHA, HEADSET_FOV, check_alpha
from fovjax.serving import clock
from fovjax.serving.later_seconds import LaterSeconds
from fovjax.serving.mixtures import MixtureParts, draws, padded_mixture
from fovjax.serving.outputs import Answer
from fovjax.serving.plans import Plan, plans
from fovjax.serving.rows import Overlap, Row, distribution, in_view, seen, shares

_LONGEST_SPAN = 60  # In seconds.
_SHORTEST_SPAN = 1e-6  # In seconds. A shorter span is rounding, and counts as empty.


class Prediction:
    """Says where one viewer is expected to look in each of the coming seconds.

    `Predictor.predict` and `Session.predict` return one. Row k covers the second of video that
    begins at `times[k]`. There are 10 rows, or as many as the model was trained for. The result of
    `during` is called a segment. It has a single row, which covers the span that was asked for.
    """

    def __init__(
        self,
        answer: Answer,
        now: float,
        later: LaterSeconds | None = None,
        segment: tuple[float, float, Row] | None = None,
    ) -> None:
        """Wrap a model's answer.

        Args:
            answer: The answer, in NumPy arrays.
            now: The video time at which the answer's first second begins.
            later: For a session's forecast, the source of the seconds past the horizon.
            segment: For the result of `during`, the span's start and end, and its only `Row`.
        """
        self._answer, self._now, self._later = answer, now, later
        self._start, self._end = segment[:2] if segment else (now, now + len(answer.seconds))
        self._segment = segment[2] if segment else None
        self._count = 1 if segment else len(answer.seconds)  # The number of rows.

    def __repr__(self) -> str:
        return f"<Prediction from {self._start:g} to {self._end:g} s>"

    @property
    def times(self) -> Float[np.ndarray, " rows"]:
        """The video time at which each row begins, in seconds."""
        return self._start + np.arange(self._count)

    @property
    def mean(self) -> Float[np.ndarray, "times 3"]:
        """The expected direction (x, y, z) in each row. Uncertainty makes it shorter than 1."""
        return self._moments[0]

    @property
    def std(self) -> Float[np.ndarray, "times 3"]:
        """The expected standard deviation of the direction's x, y and z within each row."""
        return self._moments[1]

    def at(self, times: ArrayLike | SupportsFloat) -> Float[np.ndarray, "*times 2"]:
        """Return the best guess of the view direction at some instants.

        For `crowd` that is the direction with the least expected angle to the true one, and for
        `velocity` and `dvms` it is their trajectory. The path of a model that forecasts only whole
        seconds starts where the viewer is looking, and passes through each second's centre in the
        middle of that second. A path has a direction every 0.2 s, and is interpolated in between.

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
        flat = given.astype(float).ravel()
        inside = (flat >= self._start - self._slack) & (flat <= self._end + self._slack)
        if not inside.all():
            raise InputError(
                f"{self._range_in_words}, and cannot answer for {flat[~inside][0]:.8g} s."
            )
        overlaps = [overlap for row in self._rows for overlap in row]
        starts = np.array([self._now + x.lead for x in overlaps])
        index = starts[1:].searchsorted(flat, side="right")
        seconds = Second.unpacked(np.array([x.second[:HEAD] for x in overlaps], float)[index])
        return _degrees(seconds.along((flat - starts[index])[:, None])).reshape(*given.shape, 2)

    @property
    def mixture(self) -> MixtureParts:
        """The distribution of the view direction in each row, which `tiles` and `sample` use.

        A model that predicts a point or a heatmap has no distribution of its own, so one is placed
        around its centre. The width comes from the model's errors on similar validation windows,
        and is larger if the viewer has been moving much or the audience is scattered.
        """
        weights, lon, lon_std, lat, lat_std = self._distribution[2].swapaxes(0, 1).astype(float)
        # Going through a vector folds a centre that lies past a pole.
        centres = sphere.to_lonlat(sphere.from_lonlat(lon, lat))
        return MixtureParts(weights / weights.sum(axis=-1)[:, None], *centres, lon_std, lat_std)

    def sample(
        self, count: SupportsIndex, seed: SupportsIndex = 0
    ) -> Float[np.ndarray, "times count 2"]:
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
        return _degrees(draws(self._padded_mixture(), count, seed)[: self._count])

    def centers(self, alpha: float = ALPHA) -> Float[np.ndarray, "times 2"]:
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
        forecast, segment = self._answer.forecast, self._segment
        if forecast is None or (segment and any(x.has_own_mixture for x in segment)):
            forecast, segment = self._padded_mixture(), None
        centres = np.asarray(_centers(forecast, np.float32(alpha)))
        if segment:
            # The centres of its seconds are averaged. A fraction of one is centred on its mean.
            means = sphere.unit(distribution([[x] for x in segment])[0])
            is_fraction = np.array([[x.end - x.begin < 1] for x in segment])
            of_seconds = centres[[x.lead for x in segment]]
            centres = [shares(segment)] @ np.where(is_fraction, means, of_seconds)
        return _degrees(centres[: self._count])

    def tiles(
        self,
        rows: int | Layout | None = None,
        cols: int | None = None,
        fov: Sequence[float] = HEADSET_FOV,
        *,
        layout: Layout | None = None,
    ) -> Float[np.ndarray, "times *tiles"]:
        """Return the share of each tile's area that is expected in view, in each second or span.

        The view is a frustum without roll. The values agree with a Monte Carlo estimate to 0.01. A
        forecast that is sharper than an STD of 2° is treated as having that STD.

        Args:
            rows: The number of rows of tiles in the equirectangular picture, from 1 to 180.
            cols: The number of columns of tiles, from 1 to 360.
            fov: The headset's horizontal and vertical field of view, each from 10° to under 180°.
            layout: The tiles, in place of `rows` and `cols`. It may also be the first argument.

        Returns:
            A grid of values from 0 to 1 for each row of the forecast. A grid begins at the top left
            of the picture. With a layout, each row has one value for each of its rectangles.

        Raises:
            InputError: If `rows`, `cols` or `fov` is out of range.
        """
        return in_view(self._rows, tiling_of(rows, cols, fov, layout))

    def seen(
        self,
        rows: int | Layout | None = None,
        cols: int | None = None,
        fov: Sequence[float] = HEADSET_FOV,
        *,
        layout: Layout | None = None,
    ) -> Float[np.ndarray, "times *tiles"]:
        """Return the chance that any part of each tile comes into view, at any time in a row.

        This is how likely the viewer is to notice a missing tile, and is higher than `tiles`.

        Args:
            rows: The number of rows of tiles in the equirectangular picture, from 1 to 180.
            cols: The number of columns of tiles, from 1 to 360.
            fov: The headset's horizontal and vertical field of view, each from 10° to under 180°.
            layout: The tiles, in place of `rows` and `cols`. It may also be the first argument.

        Returns:
            A grid of chances for each row of the forecast, laid out as in `tiles`.

        Raises:
            InputError: If `rows`, `cols` or `fov` is out of range.
        """
        return seen(self._rows, tiling_of(rows, cols, fov, layout))

    def plan(
        self,
        sizes: ArrayLike,
        budget: SupportsFloat,
        quality: ArrayLike | None = None,
        fov: Sequence[float] = HEADSET_FOV,
        *,
        layout: Layout | None = None,
        have: ArrayLike | int | None = None,
        fallback: ArrayLike | SupportsFloat | None = None,
        spend_all: bool = True,
    ) -> Int[np.ndarray, "*tiles"]:
        """Choose a level for every tile of a segment, for the best expected quality in view.

        That is Σ w q, where w is the share of the view that a tile is expected to fill, and q is
        the quality of its level. The plan's gain over the cheapest plan is within 1% of the best
        that the budget allows. A level is skipped if it is missing, or is no better than a smaller
        one. Call this on the result of `during`.

        Args:
            sizes: The bits of each tile at each level, as [rows, cols, levels], or as
                [tiles, levels] with a layout. NaN or None marks a missing level. There may be up to
                32 levels. Any other unit will do if `budget` has it too.
            budget: The most bits that all tiles may take together, beyond what has been fetched.
            quality: What each level is worth, such as its VMAF: [levels], or the shape of `sizes`.
                By default it is the level's number, so that every step up counts the same.
            fov: The headset's horizontal and vertical field of view, each from 10° to under 180°.
            layout: The tiles, unless they are an even grid on an equirectangular picture.
            have: The level that has been fetched for each tile, or -1 for none. That level costs
                nothing, and a better one costs its whole size.
            fallback: The quality of a coarse picture of the whole sphere that lies behind the
                tiles: one number, or one for each tile. Tiles may then be left out, except where it
                is NaN. Take the picture's own bits off the budget.
            spend_all: Whether bits that no likely tile can use go to unlikely ones. If False, a
                tile of which less than 0.1% is expected in view keeps its cheapest level.

        Returns:
            The level of each tile, from 0 for the first, or -1 if it is left to the fallback.

        Raises:
            InputError: If the budget is less than the smallest levels take, an array has a wrong
                shape, a tile has no level and no fallback, or the prediction has several rows.
        """
        given = sizes, budget, quality, fov, layout, have, fallback, spend_all
        return plans([self._rows], None, *given).levels[0]

    def detailed_plan(
        self,
        sizes: ArrayLike,
        budget: SupportsFloat,
        quality: ArrayLike | None = None,
        fov: Sequence[float] = HEADSET_FOV,
        *,
        layout: Layout | None = None,
        have: ArrayLike | int | None = None,
        fallback: ArrayLike | SupportsFloat | None = None,
        spend_all: bool = True,
    ) -> Plan:
        """Return the levels of `plan` with their bits, their expected quality and an order.

        The arguments and the errors are those of `plan`.
        """
        given = sizes, budget, quality, fov, layout, have, fallback, spend_all
        return plans([self._rows], None, *given).detailed(0)

    def select_tiles(
        self, rows: int, cols: int, coverage: float = 0.9, fov: Sequence[float] = HEADSET_FOV
    ) -> Bool[np.ndarray, "times tile_rows tile_columns"]:
        """Choose the tiles to fetch, best first, until they are expected to cover enough.

        Of tiles that tie for the last places, the earlier ones are chosen, row by row.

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
            span. A second that is only partly covered is forecast for just that part. A session's
            forecast leaves out what has been played already, and predicts the seconds past its last
            row from where the audience looked. It reads the audience when it first needs those.

        Raises:
            InputError: If the span is empty, or if this prediction is itself a result of `during`.
                A trace's forecast also refuses a span outside its rows, and a session's forecast
                refuses a span that is already over or is longer than 60 s.
        """
        if self._segment:
            raise InputError("Call `during` on the forecast that `predict` returned.")
        start, end = clock.seconds("start", start), clock.seconds("end", end)
        asked, slack = f"{start:.8g} to {end:.8g} s", self._slack
        if end <= start:
            raise InputError(f"A segment must end after it starts, and not last from {asked}.")
        first, last = self._start, self._end
        if self._later:
            start, last = max(start, first), max(end, first)
            if end - start > _LONGEST_SPAN or end > MAX_SECONDS + _LONGEST_SPAN:
                limits = f"last {_LONGEST_SPAN} s, within a video's first 24 hours"
                raise InputError(f"A segment may {limits}, and not {asked}.")
        begin, stop = max(start, first) - first, min(end, last) - first
        if not first - slack <= start < end <= last + slack or stop - begin < _SHORTEST_SPAN:
            known = (
                f"This forecast begins at {first:.8g} s" if self._later else self._range_in_words
            )
            raise InputError(f"{known}, and cannot answer for {asked}.")
        row = []
        for lead in range(int(begin), math.ceil(stop - _SHORTEST_SPAN / 2)):
            low, high = max(begin - lead, 0.0), min(stop - lead, 1.0)
            is_whole = high - low >= 1 - slack
            row.append(self._overlap(lead) if is_whole else self._overlap(lead, low, high))
        return Prediction(self._answer, self._now, segment=(start, end, row))

    def _overlap(self, lead: int, begin: float = 0.0, end: float = 1.0) -> Overlap:
        """Return the second that begins `lead` seconds into the forecast, or a fraction of it."""
        if self._later and lead >= len(self._answer.seconds):
            return Overlap(lead, self._later.second(lead), True, begin, end)
        return Overlap(lead, self._answer.seconds[lead], self._answer.has_own_mixture, begin, end)

    @property
    def _rows(self) -> list[Row]:
        if self._segment:
            return [self._segment]
        return [[self._overlap(lead)] for lead in range(len(self._answer.seconds))]

    @functools.cached_property
    def _distribution(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return distribution(self._rows)

    @functools.cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        if self._segment:
            return self._distribution[:2]
        seconds = Second.unpacked(self._answer.seconds)  # Whole seconds need no work on the device.
        return np.array(seconds.mean), np.array(seconds.std)

    def _padded_mixture(self) -> Mixture:
        return padded_mixture(self._distribution[2], bool(self._segment))

    @property
    def _slack(self) -> float:
        """The seconds by which a caller's time may be off through rounding."""
        return max(clock.slack(self._end), _SHORTEST_SPAN)

    @property
    def _range_in_words(self) -> str:
        return f"This forecast covers {self._start:.8g} to {self._end:.8g} s"


def _degrees(directions: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 2"]:
    """Return the longitude and latitude of some directions, along the last axis."""
    return np.stack(sphere.to_lonlat(directions.astype(float)), axis=-1)


@jax.jit
def _centers(forecast: Forecast, alpha: Array) -> Float[Array, "times 3"]:
    return forecast.center(alpha)

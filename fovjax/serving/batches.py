"""Gives the tiles and plans of many predictions at once, which is faster than one by one."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsFloat

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from fovjax.errors import BatchError, InputError
from fovjax.geometry.layouts import Layout, Tiling, tiling_of
from fovjax.geometry.views import HEADSET_FOV
from fovjax.serving.plans import plans
from fovjax.serving.prediction import Prediction
from fovjax.serving.rows import Row, in_view, seen, starts


def tiles_batch(
    forecasts: Iterable[Prediction],
    rows: int | Layout | None = None,
    cols: int | None = None,
    fov: Sequence[float] = HEADSET_FOV,
    *,
    layout: Layout | None = None,
) -> list[Float[np.ndarray, "_ *tiles"]]:
    """Return `Prediction.tiles` for each of some predictions.

    Args:
        forecasts: The results of `predict` or of `Prediction.during`, in any mix.
        rows: The number of rows of tiles.
        cols: The number of columns of tiles.
        fov: The headset's horizontal and vertical field of view, in degrees.
        layout: The tiles, in place of `rows` and `cols`.

    Returns:
        One array for each prediction, in the same order.

    Raises:
        InputError: If an item is not a `Prediction`, or `rows`, `cols` or `fov` is out of range.
    """
    return _for_each(in_view, forecasts, tiling_of(rows, cols, fov, layout))


def seen_batch(
    forecasts: Iterable[Prediction],
    rows: int | Layout | None = None,
    cols: int | None = None,
    fov: Sequence[float] = HEADSET_FOV,
    *,
    layout: Layout | None = None,
) -> list[Float[np.ndarray, "_ *tiles"]]:
    """Return `Prediction.seen` for each of some predictions.

    Args:
        forecasts: The results of `predict` or of `Prediction.during`, in any mix.
        rows: The number of rows of tiles.
        cols: The number of columns of tiles.
        fov: The headset's horizontal and vertical field of view, in degrees.
        layout: The tiles, in place of `rows` and `cols`.

    Returns:
        One array for each prediction, in the same order.

    Raises:
        InputError: If an item is not a `Prediction`, or `rows`, `cols` or `fov` is out of range.
    """
    return _for_each(seen, forecasts, tiling_of(rows, cols, fov, layout))


def plan_batch(
    segments: Iterable[Prediction],
    sizes: ArrayLike,
    budget: ArrayLike | SupportsFloat,
    quality: ArrayLike | None = None,
    fov: Sequence[float] = HEADSET_FOV,
    *,
    layout: Layout | None = None,
    have: ArrayLike | int | None = None,
    fallback: ArrayLike | SupportsFloat | None = None,
    spend_all: bool = True,
) -> Int[np.ndarray, "segments *tiles"]:
    """Return `Prediction.plan` for each of some segments.

    `sizes`, `budget`, `quality`, `have` and `fallback` hold for all segments. Each may instead have
    a value for every segment along a new first axis, with its other axes in full.

    Args:
        segments: The results of `Prediction.during`.
        sizes: The bits of each tile at each level.
        budget: The most bits to spend on a segment.
        quality: What each level is worth.
        fov: The headset's horizontal and vertical field of view, in degrees.
        layout: The tiles, unless they are an even grid on an equirectangular picture.
        have: The level that has been fetched for each tile, or -1 for none.
        fallback: The quality of a coarse picture behind the tiles.
        spend_all: Whether bits that no likely tile can use go to unlikely ones.

    Returns:
        The level of each tile of each segment.

    Raises:
        InputError: If an item is not a `Prediction`, or an array does not match the segments.
        BatchError: If `Prediction.plan` would refuse any segment. The error holds the other plans.
    """
    segments = list(segments)
    rows = _rows_of(segments)
    try:
        shared = sizes, budget, quality, fov, layout, have, fallback, spend_all
        return plans(rows, len(segments), *shared).levels
    except InputError as error:
        whole = error
    # The segments are now planned one by one, to find which of them are at fault.
    try:  # An argument has one axis more if each segment has its own.
        tile_axes = 2 if layout is None else 1
        given: Any = zip(
            (sizes, budget, quality, have, fallback),
            (tile_axes + 1, 0, tile_axes + 1, tile_axes, tile_axes),
            strict=True,
        )
        own = [x if np.ndim(x) > axes else [x] * len(segments) for x, axes in given]
        items = list(zip(segments, *own, strict=True))
    except ValueError:
        raise whole from None
    refused, answers = {}, list[Any]()
    for index, (segment, *arguments, held, coarse) in enumerate(items):
        try:
            options = {"layout": layout, "have": held, "fallback": coarse, "spend_all": spend_all}
            answers.append(segment.plan(*arguments, fov, **options))
        except InputError as error:
            refused[index] = error
            answers.append(None)
    raise BatchError(refused, answers) if refused else whole


def _rows_of(forecasts: Sequence[Any]) -> list[list[Row]]:
    for index, item in enumerate(forecasts):
        if not isinstance(item, Prediction):
            raise InputError(f"Item {index} is {item!r}, and not a forecast. Leave it out.")
    return [forecast._rows for forecast in forecasts]


def _for_each(
    compute: Callable[..., np.ndarray], forecasts: Iterable[Prediction], grid: Tiling
) -> list[np.ndarray]:
    """Compute tiles for the rows of all predictions at once, and split them by prediction."""
    if not (rows := _rows_of(list(forecasts))):
        return []
    return np.split(compute([row for own in rows for row in own], grid), starts(rows)[1:])

"""Gives the tiles and plans of many predictions at once, which is faster than one by one."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsFloat

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from fovjax.errors import BatchError, InputError
from fovjax.geometry.tiles import Grid
from fovjax.geometry.views import HEADSET_FOV
from fovjax.serving.ladders import Ladder
from fovjax.serving.prediction import Prediction
from fovjax.serving.rows import Row, in_view, plans, seen, starts


def tiles_batch(
    forecasts: Iterable[Prediction], rows: int, cols: int, fov: Sequence[float] = HEADSET_FOV
) -> list[Float[np.ndarray, "_ tile_rows tile_columns"]]:
    """Return `Prediction.tiles` for each of some predictions.

    Args:
        forecasts: The results of `predict` or of `Prediction.during`, in any mix.
        rows: The number of rows of tiles.
        cols: The number of columns of tiles.
        fov: The headset's horizontal and vertical field of view, in degrees.

    Returns:
        One array for each prediction, in the same order.

    Raises:
        InputError: If an item is not a `Prediction`, or `rows`, `cols` or `fov` is out of range.
    """
    return _for_each(in_view, forecasts, Grid.of(rows, cols, fov))


def seen_batch(
    forecasts: Iterable[Prediction], rows: int, cols: int, fov: Sequence[float] = HEADSET_FOV
) -> list[Float[np.ndarray, "_ tile_rows tile_columns"]]:
    """Return `Prediction.seen` for each of some predictions.

    Args:
        forecasts: The results of `predict` or of `Prediction.during`, in any mix.
        rows: The number of rows of tiles.
        cols: The number of columns of tiles.
        fov: The headset's horizontal and vertical field of view, in degrees.

    Returns:
        One array for each prediction, in the same order.

    Raises:
        InputError: If an item is not a `Prediction`, or `rows`, `cols` or `fov` is out of range.
    """
    return _for_each(seen, forecasts, Grid.of(rows, cols, fov))


def plan_batch(
    segments: Iterable[Prediction],
    sizes: ArrayLike,
    budget: ArrayLike | SupportsFloat,
    quality: ArrayLike | None = None,
    fov: Sequence[float] = HEADSET_FOV,
) -> Int[np.ndarray, "segments rows cols"]:
    """Return `Prediction.plan` for each of some segments.

    Args:
        segments: The results of `Prediction.during`.
        sizes: The bits of each tile at each level: [rows, cols, levels] for all segments, or
            [segments, rows, cols, levels].
        budget: The most bits to spend on a segment: one number for all, or one for each.
        quality: What each level is worth: [levels], [rows, cols, levels] or the shape of `sizes`.
        fov: The headset's horizontal and vertical field of view, in degrees.

    Returns:
        The level of each tile of each segment.

    Raises:
        InputError: If an item is not a `Prediction`, or an array does not match the segments.
        BatchError: If `Prediction.plan` would refuse any segment. The error holds the other plans.
    """
    segments = list(segments)
    rows = _rows_of(segments)
    try:
        return plans(rows, Ladder.of(sizes, quality, len(segments)), budget, fov)
    except InputError as error:
        whole = error
    # The segments are now planned one by one, to find which of them are at fault.
    try:  # An argument has one axis more if each segment has its own.
        given: Any = (sizes, 3), (budget, 0), (quality, 3)
        own = [x if np.ndim(x) > axes else [x] * len(segments) for x, axes in given]
        items = list(zip(segments, *own, strict=True))
    except ValueError:
        raise whole from None
    refused, answers = {}, list[Any]()
    for index, (segment, *arguments) in enumerate(items):
        try:
            answers.append(segment.plan(*arguments, fov=fov))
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
    compute: Callable[..., np.ndarray], forecasts: Iterable[Prediction], grid: Grid
) -> list[np.ndarray]:
    """Compute tiles for the rows of all predictions at once, and split them by prediction."""
    if not (rows := _rows_of(list(forecasts))):
        return []
    return np.split(compute([row for own in rows for row in own], grid), starts(rows)[1:])

"""Checks the sizes and qualities of a segment's tiles, and prepares them for planning.

A tile's rungs are the choices that are worth planning with, from the cheapest to the best. A level
that is missing is no rung, and nor is one that is no better than a smaller one. A level that has
been fetched is a rung that costs nothing, and so is leaving the tile to a fallback picture.
"""

import functools
import math
from typing import Any, NamedTuple, SupportsFloat

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from fovjax.errors import InputError

MOST_LEVELS = 32
NO_LEVEL = -1  # The level of a tile that is not fetched.
NEVER = 1e200  # The bits of a step that no budget allows. Unlike infinity, it can be times 0.

_ROUNDING = 1e-12  # The share of a budget that is held back if sums of the sizes are not exact.
_LEAST_STEP = 1e-30  # The fewest bits that a step counts as, so that its slope is finite.
_UNLIMITED = 1e100  # The bits to spare if a budget allows the highest rungs.
_MOST_CACHED = 4096  # Ladders of up to so many sizes are cached, as many viewers share a segment.


class Ladder(NamedTuple):
    """The rungs of the tiles of one segment, or of each of several.

    A tile with fewer rungs than others repeats its highest, at a cost of `NEVER`.

    Attributes:
        shape: The shape in which the caller gave the tiles: (rows, columns) or (tiles,).
        levels: The caller's level for each rung, or `NO_LEVEL`.
        bits: The bits that each rung takes.
        quality: Its quality.
        costs: The bits that each rung takes beyond those of its tile's lowest.
        gains: The quality that each rung has beyond that of its tile's lowest.
        steps: The bits from each rung to the next. From the highest, they are `NEVER`.
        slopes: The quality gained for each bit at each of those steps. See `_slopes`.
        least_step: The fewest bits that any step takes.
        lowest: The bits of each segment with all tiles at their lowest rung.
        highest: The bits of each segment with all tiles at their highest rung.
        is_exact: Whether all sizes are whole numbers, whose sums do not round.
    """

    shape: tuple[int, ...]
    levels: Int[np.ndarray, "segments tiles rungs"]
    bits: Float[np.ndarray, "segments tiles rungs"]
    quality: Float[np.ndarray, "segments tiles rungs"]
    costs: Float[np.ndarray, "segments tiles rungs"]
    gains: Float[np.ndarray, "segments tiles rungs"]
    steps: Float[np.ndarray, "segments tiles rungs"]
    slopes: Float[np.ndarray, "segments tiles rungs"]
    least_step: float
    lowest: list[float]
    highest: list[float]
    is_exact: bool

    @staticmethod
    def of(
        sizes: ArrayLike,
        quality: ArrayLike | None,
        segments: int | None,
        tiles: int | None = None,
        have: ArrayLike | int | None = None,
        fallback: ArrayLike | SupportsFloat | None = None,
    ) -> "Ladder":
        """Check the arguments of `Prediction.plan`, or of `plan_batch` for `segments`.

        `tiles` is the number of tiles of the caller's layout, or None if they form a grid.

        Raises:
            InputError: If an array has a wrong shape or wrong values, or a tile has no level.
        """
        bits = _numbers("sizes", sizes)
        axes, names = (3, "rows, cols, levels") if tiles is None else (2, f"{tiles} tiles, levels")
        is_shaped = bits.ndim >= axes and bits.shape[:-axes] in ((), (segments,)) and bits.size
        if not is_shaped or tiles not in (None, bits.shape[-2]):
            each = f", or [{segments}, {names}]" * (segments is not None)
            raise InputError(f"`sizes` must be [{names}]{each}, not {list(bits.shape)}.")
        shape, levels = bits.shape[-axes:-1], bits.shape[-1]
        if levels > MOST_LEVELS:
            raise InputError(f"A tile may have up to {MOST_LEVELS} levels, not {levels}.")
        values = np.arange(float(levels)) if quality is None else _numbers("quality", quality)
        if values.shape not in ((levels,), (*shape, levels), (segments, *shape, levels)):
            raise InputError(
                f"`quality` must have one value for each of the {levels} levels, or the shape of "
                f"`sizes`, not {list(values.shape)}."
            )
        given: list[np.ndarray | None] = [bits, values]
        for name, x in (("have", have), ("fallback", fallback)):
            given.append(array := None if x is None else _numbers(name, x))
            if array is not None and array.shape not in ((), shape, (segments, *shape)):
                raise InputError(
                    f"`{name}` must be one number, or one for each tile as {list(shape)}, not "
                    f"{list(array.shape)}."
                )
        is_small = max(x.size for x in given if x is not None) <= _MOST_CACHED
        prepare = _prepared if is_small else _prepared.__wrapped__
        return prepare(shape, *(None if x is None else (x.tobytes(), x.shape) for x in given))

    def spare(self, budget: Any, count: int) -> Float[np.ndarray, " {count}"]:
        """Return the bits that each of `count` segments may spend beyond its lowest levels.

        Raises:
            InputError: If `budget` is not one number or one for each, or if one is too low.
        """
        given = np.asarray(budget)
        is_numbers = given.dtype.kind in "iuf" and given.shape in ((), (count,))
        repeats = 1 if given.ndim else len(self.lowest)
        budgets = given.ravel().tolist() * repeats if is_numbers else [np.nan]
        spare = []
        for k, bits in enumerate(budgets):
            lowest, highest = self.lowest[k % len(self.lowest)], self.highest[k % len(self.lowest)]
            if bits != bits:
                each = f", or one for each of the {count} segments" * (count > 1)
                raise InputError(f"`budget` must be a number of bits{each}.")
            if bits < lowest:
                raise InputError(
                    f"A budget of {bits:,.12g} bits is below the {lowest:,.12g} that the smallest "
                    "level of every tile takes."
                )
            usable = bits if self.is_exact else max(bits * (1 - _ROUNDING), lowest)
            spare.append(_UNLIMITED if bits >= highest else usable - lowest)
        return np.full(count, spare)


def _numbers(name: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` must be an array of numbers: {error}.") from None


@functools.lru_cache(maxsize=256)
def _prepared(shape: tuple[int, ...], *given: tuple[bytes, tuple[int, ...]] | None) -> Ladder:
    """Check and build a ladder. The arrays are passed as bytes, so that the cache can hash them."""
    arrays = (None if x is None else np.frombuffer(x[0]).reshape(x[1]) for x in given)
    bits, quality, levels = _choices(*arrays)
    bits, quality = (x.reshape(-1, math.prod(shape), len(levels)) for x in (bits, quality))
    is_rung = None
    if (bits[..., 1:] > bits[..., :-1]).all() and (quality[..., 1:] > quality[..., :-1]).all():
        levels = np.tile(levels, (*bits.shape[:2], 1))  # Most ladders need no sorting.
    else:
        rungs, is_rung = _rungs(bits, quality)
        levels, bits, quality = levels[rungs % len(levels)], bits.take(rungs), quality.take(rungs)
    if np.isinf(bits[..., 0]).any():
        place = np.unravel_index(bits[..., 0].argmax() % math.prod(shape), shape)
        raise InputError(
            f"Every level of the tile at {list(map(int, place))} is missing. Give it one, or give "
            "a `fallback`."
        )
    costs, gains = bits - bits[..., :1], quality - quality[..., :1]
    steps, slopes = np.full(bits.shape, NEVER), np.zeros(bits.shape)
    steps[..., :-1] = np.maximum(costs[..., 1:] - costs[..., :-1], _LEAST_STEP)
    slopes[..., :-1] = _slopes(steps[..., :-1], gains)
    if is_rung is not None:
        repeats = ~is_rung[..., 1:]
        costs[..., 1:][repeats] = steps[..., :-1][repeats] = NEVER
        slopes[..., :-1][repeats] = 0
    lowest, highest = (bits[..., rung].sum(axis=1).tolist() for rung in (0, -1))
    is_exact, least = bool((bits == bits.round()).all()), float(steps.min())
    return Ladder(
        shape, levels, bits, quality, costs, gains, steps, slopes, least, lowest, highest, is_exact
    )


def _choices(sizes: Any, quality: Any, have: Any, fallback: Any) -> tuple[np.ndarray, ...]:
    """Return the bits, the quality and the level of all that a plan could do with each tile.

    What is missing takes infinite bits, and has a quality of minus infinity.
    """
    if (sizes < 0).any():
        raise InputError("`sizes` are numbers of bits, and cannot be negative.")
    levels = np.arange(sizes.shape[-1])
    if have is not None:
        if not np.isin(have, [NO_LEVEL, *levels]).all():
            raise InputError(f"`have` must be levels from 0 to {levels[-1]}, or -1 for none.")
        sizes = np.where(have[..., None] == levels, 0, sizes)
    if fallback is not None:
        sizes, quality, fallback = np.broadcast_arrays(sizes, quality, fallback[..., None])
        sizes = np.concatenate([sizes, np.zeros_like(sizes[..., :1])], axis=-1)
        quality = np.concatenate([quality, fallback[..., :1]], axis=-1)
        levels = np.append(levels, NO_LEVEL)
    if np.isposinf(quality).any():
        raise InputError("A quality must be finite. Give a lossless level a large number.")
    if np.isfinite(sizes).all() and np.isfinite(quality).all():
        return *np.broadcast_arrays(sizes, quality), levels
    exists = np.isfinite(sizes) & np.isfinite(quality)
    return np.where(exists, sizes, np.inf), np.where(exists, quality, -np.inf), levels


def _rungs(
    bits: Float[np.ndarray, "segments tiles choices"],
    quality: Float[np.ndarray, "segments tiles choices"],
) -> tuple[Int[np.ndarray, "segments tiles rungs"], np.ndarray]:
    """Return the flat index of the choice that each rung is, and which rungs are not repeats."""
    starts = np.arange(0, bits.size, bits.shape[-1]).reshape(*bits.shape[:-1], 1)
    by_size = starts + np.lexsort((-quality, bits))
    best = np.maximum.accumulate(quality.take(by_size), axis=-1)
    is_better = np.ones(bits.shape, bool)
    is_better[..., 1:] = best[..., 1:] > best[..., :-1]
    count = is_better.sum(axis=-1, keepdims=True)
    rung, firsts = np.arange(count.max()), count.cumsum().reshape(count.shape) - count
    return by_size[is_better][firsts + np.minimum(rung, count - 1)], rung < count


def _slopes(
    steps: Float[np.ndarray, "segments tiles steps"],
    gains: Float[np.ndarray, "segments tiles levels"],
) -> Float[np.ndarray, "segments tiles steps"]:
    """Return the gain for each bit at each step up a tile's ladder, along its concave hull.

    A poor level may lie on the way to a good one, and then both steps get their common slope. The
    slopes fall strictly from step to step, so a sort keeps a tile's steps in their order.
    """
    steps, gains = steps.T.copy(), gains.T.copy()
    slopes = np.full(steps.shape, np.inf)
    for start in range(len(steps)):
        onward = (gains[start + 1 :] - gains[start]) / steps[start:].cumsum(axis=0)
        np.minimum(slopes[start:], np.maximum.accumulate(onward[::-1])[::-1], out=slopes[start:])
    return np.maximum(slopes.T, 1e-100, order="C") * (1 - 1e-9 * np.arange(len(steps)))

"""Checks the sizes and qualities of a segment's tiles, and prepares them for planning."""

import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from fovjax.errors import InputError

MOST_LEVELS = 32

_ROUNDING = 1e-12  # The share of a budget that is held back if sums of the sizes are not exact.
_LEAST_STEP = 1e-30  # A step that is free counts as so many bits, so that its slope is finite.
_UNLIMITED = np.finfo(float).max  # The bits to spare if a budget allows the highest levels.
_MOST_CACHED = 4096  # Ladders of up to so many sizes are cached, as many viewers share a segment.


class Ladder(NamedTuple):
    """The levels at which the tiles of one segment, or of each of several, are encoded.

    Attributes:
        grid: The number of rows and of columns of tiles.
        costs: The bits that each level takes beyond those of its tile's lowest level.
        gains: The quality that each level has beyond that of its tile's lowest level.
        steps: The bits from each level to the next. From the top level, they are infinite.
        slopes: The quality gained for each bit at each of those steps. See `_slopes`.
        least_step: The fewest bits that any step takes.
        lowest: The bits of each segment with all tiles at their lowest level.
        highest: The bits of each segment with all tiles at their highest level.
        is_exact: Whether all sizes are whole numbers, whose sums do not round.
    """

    grid: tuple[int, int]
    costs: Float[np.ndarray, "segments tiles levels"]
    gains: Float[np.ndarray, "segments tiles levels"]
    steps: Float[np.ndarray, "segments tiles levels"]
    slopes: Float[np.ndarray, "segments tiles levels"]
    least_step: float
    lowest: list[float]
    highest: list[float]
    is_exact: bool

    @staticmethod
    def of(sizes: ArrayLike, quality: ArrayLike | None, segments: int | None) -> "Ladder":
        """Check the `sizes` and `quality` of `Prediction.plan`, or of `plan_batch` for `segments`.

        Raises:
            InputError: If either has a wrong shape, or falls from one level to the next.
        """
        bits = _numbers("sizes", sizes)
        if bits.ndim < 3 or bits.shape[:-3] not in ((), (segments,)) or not bits.size:
            each = f", or [{segments}, rows, cols, levels]" * (segments is not None)
            raise InputError(f"`sizes` must be [rows, cols, levels]{each}, not {list(bits.shape)}.")
        if (levels := bits.shape[-1]) > MOST_LEVELS:
            raise InputError(f"A tile may have up to {MOST_LEVELS} levels, not {levels}.")
        values = np.arange(float(levels)) if quality is None else _numbers("quality", quality)
        if values.shape not in ((levels,), bits.shape[-3:], bits.shape):
            raise InputError(
                f"`quality` must have one value for each of the {levels} levels, or the shape of "
                f"`sizes`, not {list(values.shape)}."
            )
        prepare = _prepared if bits.size <= _MOST_CACHED else _prepared.__wrapped__
        return prepare(bits.tobytes(), bits.shape, values.tobytes(), values.shape)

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
                    f"A budget of {bits:,.12g} bits is below the {lowest:,.12g} that the lowest "
                    "level of every tile takes."
                )
            usable = bits if self.is_exact else max(bits * (1 - _ROUNDING), lowest)
            # Free steps must fit too.
            spare.append(_UNLIMITED if bits >= highest else usable - lowest + _LEAST_STEP**0.5)
        return np.full(count, spare)


def _numbers(name: str, values: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` must be an array of numbers: {error}.") from None


@functools.lru_cache(maxsize=256)
def _prepared(
    sizes: bytes, shape: tuple[int, ...], quality: bytes, quality_shape: tuple[int, ...]
) -> Ladder:
    """Check and build a ladder. The arrays are passed as bytes, so that the cache can hash them."""
    bits = np.frombuffer(sizes).reshape(shape)
    values = np.frombuffer(quality).reshape(quality_shape)
    for name, x in (("sizes", bits), ("quality", values)):
        if not np.isfinite(x).all():
            raise InputError(f"`{name}` must be finite numbers.")
        if (falls := x[..., 1:] < x[..., :-1]).any():
            *place, level = np.argwhere(falls)[0].tolist()
            raise InputError(
                f"`{name}` must rise from level to level, lowest first, but it falls at "
                f"{[*place, level + 1]}."
            )
    if bits.min() < 0:
        raise InputError("`sizes` are numbers of bits, and cannot be negative.")
    rows, columns, levels = shape[-3:]
    values = np.broadcast_to(values, shape).reshape(-1, rows * columns, levels)
    bits = bits.reshape(values.shape)
    costs, gains = bits - bits[..., :1], values - values[..., :1]
    steps = np.maximum(costs[..., 1:] - costs[..., :-1], _LEAST_STEP)
    lowest, highest = (bits[..., level].sum(axis=1).tolist() for level in (0, -1))
    is_exact = bool((bits == bits.round()).all())
    slopes, top = _slopes(steps, gains), np.zeros((*steps.shape[:2], 1))
    steps, slopes = np.concatenate([steps, top + np.inf], 2), np.concatenate([slopes, top], 2)
    least = float(steps.min())
    return Ladder((rows, columns), costs, gains, steps, slopes, least, lowest, highest, is_exact)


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

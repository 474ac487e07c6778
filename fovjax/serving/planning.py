"""Chooses a quality level for every tile, within a budget of bits.

The aim is the highest Σ w q, where w is the share of the view that a tile is expected to fill and q
is the quality of its level. That is a multiple-choice knapsack problem. Taking the upgrades with
the most gain for each bit first nearly solves it, and also bounds what any plan can reach. Where
that bound leaves room for a better plan, a search of the doubtful tiles follows.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from fovjax.errors import InputError
from fovjax.geometry import tiles

MOST_LEVELS = 32

# A plan's gain over the lowest levels is short of the best by at most the sum of these shares.
_BOUND_TOLERANCE, _SEARCH_TOLERANCE = 0.008, 0.001
_LEAST_WEIGHT = 1e-7  # Bits that no tile in view can use still go to the others.
_ROUNDING = 1e-12  # The share of a budget that is held back if sums of the sizes are not exact.


class Ladder(NamedTuple):
    """The levels at which the tiles of some segments are encoded.

    Attributes:
        sizes: The bits of each tile at each level.
        quality: Its quality at each level.
    """

    sizes: Float[np.ndarray, "#segments rows columns levels"]
    quality: Float[np.ndarray, "#segments rows columns levels"]

    @classmethod
    def of(cls, sizes: ArrayLike, quality: ArrayLike | None, segments: int | None) -> "Ladder":
        """Check a caller's sizes and qualities. With a number of `segments`, each may have its own.

        Raises:
            InputError: If either has a wrong shape, or falls from one level to the next.
        """
        bits = _finite("sizes", sizes)
        if bits.ndim < 3 or bits.shape[:-3] not in ((), (segments,)) or not bits.size:
            each = f", or [{segments}, rows, cols, levels]" * (segments is not None)
            raise InputError(f"`sizes` must be [rows, cols, levels]{each}, not {list(bits.shape)}.")
        if (levels := bits.shape[-1]) > MOST_LEVELS:
            raise InputError(f"A tile may have up to {MOST_LEVELS} levels, not {levels}.")
        if bits.min() < 0:
            raise InputError("`sizes` are numbers of bits, and cannot be negative.")
        values = np.arange(float(levels)) if quality is None else _finite("quality", quality)
        if values.shape not in ((levels,), bits.shape[-3:], bits.shape):
            raise InputError(
                f"`quality` must have one value for each of the {levels} levels, or the shape of "
                f"`sizes`, not {list(values.shape)}."
            )
        for name, x in (("sizes", bits), ("quality", values)):
            if (falls := x[..., 1:] < x[..., :-1]).any():
                *place, level = np.argwhere(falls)[0].tolist()
                raise InputError(
                    f"`{name}` must rise from level to level, lowest first, but it falls at "
                    f"{[*place, level + 1]}."
                )
        bits = bits.reshape(-1, *bits.shape[-3:])
        return cls(bits, np.broadcast_to(values, bits.shape))


def plan(
    in_view: Float[np.ndarray, "segments rows columns"], ladder: Ladder, budget: ArrayLike
) -> Int[np.ndarray, "segments rows columns"]:
    """Return the level of each tile that gives the best expected quality in view, to within 1%.

    Args:
        in_view: The share of each tile's area that is expected in view.
        ladder: The tiles' sizes and qualities.
        budget: The most bits for all tiles of a segment: one number, or one for each segment.

    Raises:
        InputError: If a budget is no number, or is less than the lowest levels take.
    """
    count, *grid = in_view.shape
    sizes, quality = (x.reshape(len(x), -1, x.shape[-1]) for x in ladder)
    spare = _spare(sizes, budget, count)
    if sizes.shape[-1] == 1:
        return np.zeros(in_view.shape, int)
    weights = ((in_view + _LEAST_WEIGHT) * tiles.area(*grid)).reshape(count, -1, 1)
    costs, gains = sizes - sizes[..., :1], quality - quality[..., :1]
    slopes = weights * _slopes(costs, gains)
    steps = costs[..., 1:] - costs[..., :-1]
    steps = steps if len(steps) == count else steps.repeat(count, axis=0)
    gains = weights * gains
    levels, left, price = _greedy(steps, slopes, spare)
    # If bits cost `price`, no plan gains more than the spare bits are worth plus each tile's
    # profit.
    profits = gains - price[:, None, None] * costs
    bound = _at(profits, levels).sum(axis=1) + price * np.minimum(spare, steps.sum(axis=(1, 2)))
    _fill(levels, left, steps, gains)
    reached = _at(gains, levels).sum(axis=1)
    for k in np.flatnonzero(reached < (1 - _BOUND_TOLERANCE) * bound):
        room = bound[k] - reached[k] / (1 - _BOUND_TOLERANCE)
        found = _search(costs[k % len(costs)], gains[k], profits[k], spare[k], room, reached[k])
        if found is not None:
            levels[k], left[k] = found
    _fill(levels, left, steps, gains)
    return levels.reshape(in_view.shape)


def _finite(name: str, values: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` must be an array of numbers: {error}.") from None
    if not np.isfinite(array).all():
        raise InputError(f"`{name}` must be finite numbers.")
    return array


def _spare(
    sizes: Float[np.ndarray, "#segments tiles levels"], budget: ArrayLike, count: int
) -> Float[np.ndarray, " {count}"]:
    """Return the bits that each segment has left once every tile has its lowest level."""
    given = np.asarray(budget)
    if given.dtype.kind not in "iuf" or given.shape not in ((), (count,)) or np.isnan(given).any():
        each = f", or one for each of the {count} segments" * (count > 1)
        raise InputError(f"`budget` must be a number of bits{each}.")
    budgets = np.full(count, given, float)
    lowest, highest = sizes[..., 0].sum(axis=1), sizes[..., -1].sum(axis=1)
    if (short := budgets < lowest).any():
        k = short.argmax()
        raise InputError(
            f"A budget of {budgets[k]:,.12g} bits is below the {lowest[k % len(lowest)]:,.12g} "
            "that the lowest level of every tile takes."
        )
    if (sizes != sizes.round()).any():
        return np.where(budgets >= highest, np.inf, (budgets * (1 - _ROUNDING) - lowest).clip(0))
    return budgets - lowest


def _slopes(
    costs: Float[np.ndarray, "*batch levels"], gains: Float[np.ndarray, "*batch levels"]
) -> Float[np.ndarray, "*batch steps"]:
    """Return the gain for each bit at each step up a tile's ladder, along its concave hull.

    A poor level may lie on the way to a good one, and then both steps get their common slope. The
    slopes fall strictly from step to step, so a sort keeps a tile's steps in their order.
    """
    steps = costs.shape[-1] - 1
    costs, gains = (np.moveaxis(x, -1, 0).copy() for x in (costs, gains))
    slopes = np.full(costs[1:].shape, np.inf)
    for start in range(steps):
        spent = np.maximum(costs[start + 1 :] - costs[start], 1e-30)
        onward = (gains[start + 1 :] - gains[start]) / spent
        np.minimum(slopes[start:], np.maximum.accumulate(onward[::-1])[::-1], out=slopes[start:])
    return np.maximum(np.moveaxis(slopes, 0, -1), 1e-100) * (1 - 1e-9 * np.arange(steps))


def _greedy(
    steps: Float[np.ndarray, "segments tiles steps"],
    slopes: Float[np.ndarray, "segments tiles steps"],
    spare: Float[np.ndarray, " segments"],
) -> tuple[np.ndarray, ...]:
    """Take the steepest steps, up to the first that does not fit.

    Returns:
        Each tile's level, the bits that are left, and the slope of that step, or 0 if all fit.
    """
    count, size = len(steps), steps[0].size
    order = np.argsort(-slopes.reshape(count, size)) + size * np.arange(count)[:, None]
    fits = steps.take(order).cumsum(axis=1) <= spare[:, None]
    taken = np.zeros(steps.shape, bool)
    taken.put(order, fits)
    price = np.where(taken, 0, slopes).max(axis=(1, 2))
    levels = taken @ np.ones(steps.shape[-1], int)
    return levels, spare - (steps * taken).sum(axis=(1, 2)), price


def _fill(
    levels: Int[np.ndarray, "segments tiles"],
    left: Float[np.ndarray, " segments"],
    steps: Float[np.ndarray, "segments tiles steps"],
    gains: Float[np.ndarray, "segments tiles levels"],
) -> None:
    """Spend the bits that are left on single steps, the greatest gain first, in place."""
    active, top = np.arange(len(levels)), steps.shape[-1]
    tile = np.arange(levels.shape[1])
    while True:
        own = levels[active]
        place = active[:, None], tile, np.minimum(own, top - 1)
        cost = np.where(own < top, steps[place], np.nan)
        fits = cost <= left[active, None]
        if not (going := fits.any(axis=1)).any():
            return
        gain = gains[..., 1:][place] - gains[place]
        best = np.where(fits, gain, -1).argmax(axis=1)[going]
        active = active[going]
        left[active] -= cost[going, best]
        levels[active, best] += 1


def _search(
    costs: Float[np.ndarray, "tiles levels"],
    gains: Float[np.ndarray, "tiles levels"],
    profits: Float[np.ndarray, "tiles levels"],
    spare: Any,
    room: Any,
    reached: Any,
) -> tuple[Int[np.ndarray, " tiles"], float] | None:
    """Look for a plan that gains more than `reached`, and return it with the bits that it leaves.

    A level's regret is how much less profit it has than its tile's best. A plan is below the bound
    by at least the sum of its regrets, so one with more than `room` is not worth finding. That
    settles most tiles. The others are added in turn to all partial plans that no other outdoes.
    """
    regrets = profits.max(axis=1, keepdims=True) - profits
    levels, allowed = regrets.argmin(axis=1), regrets <= room
    is_open = allowed.sum(axis=1) > 1
    cost, gain = (_at(x, levels)[~is_open].sum(keepdims=True) for x in (costs, gains))
    regret, trail = np.zeros(1), []
    grain = max(_SEARCH_TOLERANCE * reached / max(is_open.sum(), 1), 1e-300)
    for tile in np.flatnonzero(is_open):
        cost = (cost[:, None] + costs[tile]).ravel()
        gain = (gain[:, None] + gains[tile]).ravel()
        regret = (regret[:, None] + regrets[tile]).ravel()
        kept = np.flatnonzero((regret <= room) & (cost <= spare))
        # Of the plans that gain about the same, the cheapest stays, which bounds their number.
        kept = kept[np.lexsort((-gain[kept], cost[kept]))]
        grade = np.floor(gain[kept] / grain)
        kept = kept[np.append(True, grade[1:] > np.maximum.accumulate(grade)[:-1])[: len(kept)]]
        cost, gain, regret = cost[kept], gain[kept], regret[kept]
        trail.append((tile, kept))
    if not len(gain) or gain[-1] <= reached or cost[-1] > spare:
        return None
    state = -1
    for tile, kept in reversed(trail):
        state, levels[tile] = divmod(kept[state], costs.shape[1])
    return levels, float(spare - cost[-1])


def _at(
    values: Float[np.ndarray, "*batch levels"], levels: Int[np.ndarray, "*batch"]
) -> Float[np.ndarray, "*batch"]:
    """Return each tile's value at its level."""
    return values.take(levels + np.arange(0, values.size, values.shape[-1]).reshape(levels.shape))

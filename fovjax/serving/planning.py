"""Chooses a quality level for every tile, within a budget of bits.

The aim is the highest Σ w q, where w is the share of the view that a tile is expected to fill and q
is the quality of its level. That is a multiple-choice knapsack problem. Taking the upgrades with
the most gain for each bit first nearly solves it, and also bounds what any plan can reach. Where
that bound leaves room for a better plan, a search of the doubtful tiles follows.
"""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from fovjax.geometry import tiles
from fovjax.serving.ladders import Ladder

# A plan's gain over the lowest levels is short of the best by at most the sum of these shares.
_BOUND_TOLERANCE, _SEARCH_TOLERANCE = 0.008, 0.001
_LEAST_WEIGHT = 1e-7  # Bits that no tile in view can use still go to the others.


class Upgrades:
    """Ranks every step up a tile's ladder by its expected gain for each bit, for some segments.

    Args:
        in_view: The share of each tile's area that is expected in view, in each segment.
        ladder: The tiles' sizes and qualities.
    """

    def __init__(self, in_view: Float[np.ndarray, "segments rows columns"], ladder: Ladder) -> None:
        count, self._ladder = len(in_view), ladder
        # NaN becomes the least weight too, or the steps would be sorted in any order.
        weights = (np.fmax(in_view, _LEAST_WEIGHT) * tiles.area(*ladder.grid)).reshape(count, -1, 1)
        slopes, own = (weights * ladder.slopes).reshape(count, -1), np.arange(count)[:, None]
        steps = ladder.steps.reshape(len(ladder.steps), -1)
        self._order, self._gains = (-slopes).argsort(), weights * ladder.gains
        self._slopes, self._costs = slopes[own, self._order], steps[own % len(steps), self._order]
        self._spent = self._costs.cumsum(axis=1)
        self._gained = (self._costs * self._slopes).cumsum(axis=1)

    def plan(self, budget: Any) -> Int[np.ndarray, "segments rows columns"]:
        """Return each tile's level for the best expected quality in view, to within 1%.

        Args:
            budget: The most bits for all tiles of a segment: one number, or one for each segment.

        Raises:
            InputError: If a budget is no number, or is less than the lowest levels take.
        """
        ladder, order, costs, count = self._ladder, self._order, self._costs, len(self._order)
        spare, (_, tile_count, top) = ladder.spare(budget, count), ladder.steps.shape
        plans, (prices, bounds) = np.full((count, tile_count), top), np.zeros((2, count))
        for k, bits in enumerate(spare):
            # Take the steepest steps up to the first that does not fit, and then any that still do.
            if (taken := int(self._spent[k].searchsorted(bits, "right"))) == tile_count * top:
                continue
            spent = self._spent.item(k, taken - 1) if taken else 0
            gained = self._gained.item(k, taken - 1) if taken else 0
            prices[k] = price = self._slopes.item(k, taken)
            bounds[k] = gained + price * (bits - spent)
            plans[k] = np.bincount(order[k, :taken] // top, minlength=tile_count)
            if bits - spent >= ladder.least_step:
                _fill(plans[k], bits - spent, order[k, taken:], costs[k, taken:], top)
        reached = _at(self._gains, plans).sum(axis=1)
        rooms = bounds - reached / (1 - _BOUND_TOLERANCE)
        for k in (rooms > 0).nonzero()[0]:
            options = ladder.costs[k % len(ladder.costs)], self._gains[k]
            if found := _search(*options, prices[k], spare[k], rooms[k], reached[k]):
                plans[k] = found[0]
                _fill(plans[k], found[1], order[k], costs[k], top)
        return plans.reshape(count, *ladder.grid)


def _fill(
    levels: Int[np.ndarray, " tiles"],
    left: float,
    steps: Int[np.ndarray, " steps"],
    costs: Float[np.ndarray, " steps"],
    top: int,
) -> None:
    """Spend the bits that are left on each of some steps that comes next for its tile, in place."""
    while len(fits := (costs <= left).nonzero()[0]):
        for place in fits.tolist():
            tile, level = divmod(steps.item(place), top)
            if levels.item(tile) == level:
                break
        else:
            return
        levels[tile], left = level + 1, left - costs.item(place)
        steps, costs = steps[place + 1 :], costs[place + 1 :]


def _search(
    costs: Float[np.ndarray, "tiles levels"],
    gains: Float[np.ndarray, "tiles levels"],
    price: Any,
    spare: Any,
    room: Any,
    reached: Any,
) -> tuple[Int[np.ndarray, " tiles"], float] | None:
    """Look for a plan that gains more than `reached`, and return it with the bits that it leaves.

    A level's profit is its gain less its bits at the `price` of the step that did not fit, and its
    regret is how much less that is than its tile's best. A plan is below the bound by at least the
    sum of its regrets, so one with more than `room` is not worth finding. That settles most tiles.
    The others are added in turn to all partial plans that no other outdoes.
    """
    profits = gains - price * costs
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

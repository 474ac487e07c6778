"""Chooses a quality level for every tile, within a budget of bits.

The aim is the highest Σ w q, where w is the share of the view that a tile is expected to fill and q
is the quality of its level. That is a multiple-choice knapsack problem. Taking the upgrades with
the most gain for each bit first nearly solves it, and also bounds what any plan can reach. Where
that bound leaves room for a better plan, the tiles whose level is not yet certain are searched.
"""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from fovjax.serving.ladders import NEVER, Ladder

# A plan's gain over the lowest levels is short of the best by at most the sum of these shares.
_BOUND_TOLERANCE, _SEARCH_TOLERANCE = 0.008, 0.001
_LEAST_WEIGHT = 1e-7  # Bits that no tile in view can use still go to the others.
_UNSEEN = 0.001  # A tile gains nothing if less than this share of it is expected in view.
_NO_RANK = np.int32(2**31 - 1)


class Upgrades:
    """Ranks every step up a tile's ladder by its expected gain for each bit, for some segments.

    Args:
        in_view: The share of each tile's area that is expected in view, in each segment.
        area: Each tile's share of the sphere's area.
        ladder: The tiles' sizes and qualities.
        spend_all: Whether the tiles that are not expected in view may be upgraded too.
    """

    def __init__(
        self,
        in_view: Float[np.ndarray, "segments *tiles"],
        area: Float[np.ndarray, "*tiles"],
        ladder: Ladder,
        spend_all: bool = True,
    ) -> None:
        count, (_, tile_count, levels) = len(in_view), ladder.steps.shape
        # NaN becomes the least weight too, or the steps would be sorted in any order.
        weights = (np.fmax(in_view, _LEAST_WEIGHT) * area).reshape(count, -1, 1)
        self._steps = ladder.steps.repeat(count // len(ladder.steps), axis=0)
        if not spend_all:
            is_unseen = (in_view < _UNSEEN).reshape(count, -1)
            weights[is_unseen], self._steps[is_unseen] = 0, NEVER
        slopes, self._gains, self._ladder = weights * ladder.slopes, weights * ladder.gains, ladder
        self._weights = weights
        # Arrays of [segments, tiles, levels] are read by flat index, which NumPy does fastest.
        self._lowest = np.arange(0, slopes.size, levels).reshape(count, tile_count)
        # The steps from the top levels come last, and the first of them stands for them all.
        order = (-slopes).reshape(count, -1).argsort()[:, : tile_count * (levels - 1) + 1]
        order += self._lowest[:, :1]
        self._ranks = np.full(slopes.shape, _NO_RANK)
        self._ranks.ravel()[order[:, :-1]] = np.arange(order.shape[1] - 1)
        self._ranks_by_level = self._ranks.transpose(2, 0, 1).copy()
        self._slopes, costs = slopes.take(order), self._steps.take(order[:, :-1])
        # These add up all the steps before each one.
        self._spent, self._gained = np.zeros((2, *order.shape))
        costs.cumsum(axis=1, out=self._spent[:, 1:])
        (costs * self._slopes[:, :-1]).cumsum(axis=1, out=self._gained[:, 1:])

    def plan(self, budget: Any, rivals: Any = None) -> Int[np.ndarray, "segments tiles"]:
        """Return each tile's rung for the best expected quality in view, to within 1%.

        Args:
            budget: The most bits for all tiles of a segment: one number, or one for each segment.
            rivals: A group's number from 0 for each segment, if only the best plan of each group
                will be used. No time is then spent on improving a plan that cannot be the best.

        Returns:
            The flat index of each rung in the arrays of the `Ladder`.

        Raises:
            InputError: If a budget is no number, or is less than the lowest levels take.
        """
        ladder, (count, ranks) = self._ladder, self._spent.shape
        spare = ladder.spare(budget, count)
        # Take the steepest steps up to the first that does not fit, and then any that still do.
        taken = ((self._spent > spare[:, None]).argmax(axis=1) - 1) % ranks
        is_taken = self._ranks_by_level < taken.astype(_NO_RANK.dtype)[:, None]
        places = self._lowest + is_taken.sum(axis=0, dtype=np.int8)
        unfit = np.arange(0, count * ranks, ranks) + taken
        prices, left = self._slopes.take(unfit), spare - self._spent.take(unfit)
        bounds = self._gained.take(unfit) + prices * left
        self._fill(places, left)
        reached = self._gains.take(places).sum(axis=1)
        rooms = bounds - reached / (1 - _BOUND_TOLERANCE)
        if rivals is not None:
            lowest = (self._weights * ladder.quality[..., :1]).sum(axis=(1, 2))
            np.maximum.at(best := np.full(count, -np.inf), rivals, lowest + reached)
            rooms[lowest + bounds <= best[rivals]] = 0
        for k in (rooms > 0).nonzero()[0]:
            options = ladder.costs[k % len(ladder.costs)], self._gains[k]
            if found := _search(*options, prices[k], spare[k], rooms[k], reached[k]):
                places[k] = self._lowest[k] + found[0]
                self._fill(places[k, None], np.array([found[1]]))
        return places if len(ladder.steps) == count else places - self._lowest[:, :1]

    def _fill(
        self, places: Int[np.ndarray, "segments tiles"], left: Float[np.ndarray, " segments"]
    ) -> None:
        """Spend the leftover bits on the upgrades that fit, those with the most gain per bit first.

        `places` holds the flat index of each tile's level. It and `left` are updated in place.
        """
        while len(rows := (left >= self._ladder.least_step).nonzero()[0]):
            own = places.take(rows, axis=0)
            fits = self._steps.take(own) <= left[rows, None]
            tile = np.where(fits, self._ranks.take(own), _NO_RANK).argmin(axis=1)
            chosen = rows * own.shape[1] + tile
            left[rows] -= self._steps.take(places.take(chosen))  # Below 0 if no step fitted.
            places.ravel()[chosen] += left[rows] >= 0


def _search(
    costs: Float[np.ndarray, "tiles levels"],
    gains: Float[np.ndarray, "tiles levels"],
    price: Any,
    spare: Any,
    room: Any,
    reached: Any,
) -> tuple[Int[np.ndarray, " tiles"], float] | None:
    """Return levels that gain more than `reached` and the bits left over, or None on failure.

    A level's profit is its gain less `price` times its bits, and its regret is how far that falls
    short of its tile's best profit. A plan's gain is below the greedy upper bound by at least the
    sum of its regrets, so `room` leaves most tiles one possible level. The other tiles are added
    one at a time, by dynamic programming over the Pareto front of cost and gain.

    Args:
        costs: The bits of each level, beyond those of its tile's lowest.
        gains: The expected quality in view of each level, beyond that of its tile's lowest.
        price: The gain for each bit of the first step that did not fit.
        spare: The bits that may be spent.
        room: The largest sum of regrets with which a plan is still worth finding.
        reached: The gain of the best plan so far.
    """
    profits = gains - price * costs
    regrets = profits.max(axis=1, keepdims=True) - profits
    levels, allowed = regrets.argmin(axis=1), regrets <= room
    is_open = allowed.sum(axis=1) > 1
    cost, gain = (x[~is_open, levels[~is_open]].sum(keepdims=True) for x in (costs, gains))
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

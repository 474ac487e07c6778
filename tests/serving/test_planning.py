"""Plans against an exhaustive search, and against an exact dynamic programme on a full grid."""

import itertools

import numpy as np
import pytest

from fovjax import InputError
from fovjax.geometry import tiles
from fovjax.serving.ladders import Ladder
from fovjax.serving.planning import Upgrades
from tests.arrays import assert_array_equal


def plans(in_view, ladder, budget, spend_all=True):
    upgrades = Upgrades(in_view, tiles.area(*in_view.shape[1:]), ladder, spend_all)
    return ladder.levels.take(upgrades.plan(budget)).reshape(in_view.shape)


def plan(in_view, sizes, budget, quality=None, spend_all=True, **options):
    return plans(in_view[None], Ladder.of(sizes, quality, None, **options), budget, spend_all)[0]


def total(values, levels):
    return np.take_along_axis(values, levels[..., None], -1).sum()


def gains_of(in_view, quality):
    return (in_view * tiles.area(*in_view.shape))[..., None] * (quality - quality[..., :1])


def case(rng, rows, columns, levels):
    """Ladders that double, are ragged, tie or stand still, and forecasts from sharp to flat."""
    shape = rows, columns, levels
    sizes = [
        rng.integers(1, 9, (rows, columns, 1)) * 2.0 ** np.arange(levels),
        rng.integers(0, 12, shape).cumsum(axis=-1).astype(float),
        np.broadcast_to(np.arange(1.0, levels + 1), shape),
    ][rng.integers(3)]
    quality = [np.arange(levels), rng.exponential(size=shape).round(1).cumsum(-1)][rng.integers(2)]
    in_view = rng.uniform(size=(rows, columns)) ** rng.choice([0, 1, 6])
    return in_view, sizes, np.broadcast_to(quality, shape)


def test_small_plans_keep_the_budget_and_are_within_one_percent_of_the_best():
    rng = np.random.default_rng(0)
    for _ in range(400):
        rows, columns, levels = [(1, 2, 5), (2, 2, 4), (2, 3, 3), (2, 4, 2)][rng.integers(4)]
        in_view, sizes, quality = case(rng, rows, columns, levels)
        budget = rng.integers(sizes[..., 0].sum(), sizes[..., -1].sum() + 2)
        if rng.uniform() < 0.3:  # Sums of tenths round.
            sizes, budget = sizes * 0.1, max(budget * 0.1 + 1e-3, sizes[..., 0].sum() * 0.1)
        every = np.array(list(itertools.product(range(levels), repeat=rows * columns)))
        gains = gains_of(in_view, quality)
        cost, gain = (x.reshape(-1, levels)[range(rows * columns), every] for x in (sizes, gains))
        found = plan(in_view, sizes, budget, quality)
        assert total(sizes, found) <= budget
        assert total(gains, found) >= 0.99 * gain.sum(1)[cost.sum(1) <= budget].max() - 1e-6


def test_plans_of_real_ladders_are_within_one_percent_of_the_best():
    """Levels are missing or out of order, some are fetched, and there may be a fallback."""
    rng, tile = np.random.default_rng(3), np.arange(4)
    every = np.array(list(itertools.product(range(-1, 4), repeat=4)))
    for _ in range(400):
        sizes, quality = rng.integers(0, 20, (2, 2, 2, 4)).astype(float)
        sizes[..., 1:][rng.uniform(size=(2, 2, 3)) < 0.3] = rng.choice([np.nan, np.inf])
        have = rng.integers(-1, 4, (2, 2)) if rng.uniform() < 0.5 else None
        fallback = rng.integers(0, 12, (2, 2)) if rng.uniform() < 0.5 else None
        in_view = rng.uniform(size=(2, 2))
        # The last column is that of the level -1.
        costs = np.c_[sizes.reshape(4, 4), np.full(4, np.nan if fallback is None else 0)]
        values = np.c_[quality.reshape(4, 4), np.zeros(4) if fallback is None else fallback.ravel()]
        if have is not None:
            costs[tile[have.ravel() >= 0], have[have >= 0]] = 0
        cost, value = costs[tile, every].sum(axis=1), values[tile, every] @ in_view.ravel()
        budget = np.nanmin(cost) + rng.integers(0, 40)
        least, best = value[cost == np.nanmin(cost)].max(), value[cost <= budget].max()
        found = plan(in_view, sizes, budget, quality, have=have, fallback=fallback).ravel()
        assert costs[tile, found].sum() <= budget
        assert values[tile, found] @ in_view.ravel() - least >= 0.99 * (best - least) - 1e-9
        is_cheaper = costs < costs[tile, found, None]
        assert not (is_cheaper & (values >= values[tile, found, None])).any()


def test_full_grids_are_within_one_percent_of_an_exact_programme():
    rng = np.random.default_rng(1)
    for _ in range(30):
        in_view, sizes, quality = case(rng, 6, 12, 4)
        costs, gains = (sizes - sizes[..., :1]).astype(int), gains_of(in_view, quality)
        spare = int(costs[..., -1].sum() * rng.uniform() ** 3)
        best = np.zeros(spare + 1)  # For each number of bits.
        for options in zip(costs.reshape(72, -1), gains.reshape(72, -1), strict=True):
            pairs = zip(*options, strict=True)
            best = np.max([np.r_[[-np.inf] * c, best + g][: spare + 1] for c, g in pairs], axis=0)
        found = plan(in_view, sizes, spare + sizes[..., 0].sum(), quality)
        assert total(costs, found) <= spare
        assert total(gains, found) >= 0.99 * best[-1] - 1e-6


def test_a_batch_is_its_plans_one_by_one():
    rng = np.random.default_rng(2)
    in_view, sizes, quality = map(
        np.array, zip(*(case(rng, 3, 4, 4) for _ in range(40)), strict=True)
    )
    budgets = sizes[..., 0].sum(axis=(1, 2)) * rng.uniform(1, 4, 40)
    found = plans(in_view, Ladder.of(sizes, quality, 40), budgets)
    assert_array_equal(found, list(map(plan, in_view, sizes, budgets, quality)))


SIZES = np.tile([0.1, 0.3, 0.7], (2, 3, 1))
IN_VIEW = np.eye(2, 3)


def test_the_ends_of_the_range_and_tiles_that_nobody_will_see():
    assert not plan(IN_VIEW, SIZES, SIZES[..., 0].sum()).any()
    assert not plan(IN_VIEW, SIZES[..., :1], 5).any()
    for budget in (SIZES[..., 2].sum(), 10**18, np.inf):
        assert (plan(IN_VIEW, SIZES, budget) == 2).all()
    assert (plan(IN_VIEW * np.nan, SIZES, 2.05) == 1).all()  # With no forecast, bits are spread.
    found = plan(IN_VIEW, SIZES, 2.05)
    assert (found[IN_VIEW > 0].tolist(), found[IN_VIEW == 0].sum()) == ([2, 2], 1)


def test_bits_that_would_gain_nothing_may_stay_unspent():
    for budget in (2.05, np.inf):
        assert_array_equal(plan(IN_VIEW + 0.0005, SIZES, budget, spend_all=False), 2 * IN_VIEW)
    assert_array_equal(plan(IN_VIEW, SIZES, 9, spend_all=False, fallback=-1), 3 * IN_VIEW - 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"have": [0, 1]}, r"`have` must be one number, or one for each tile as \[2, 3\]"),
        ({"have": 3}, "levels from 0 to 2, or -1"),
        ({"have": 0.5}, "levels from 0 to 2, or -1"),
        ({"fallback": np.inf}, "must be finite"),
        ({"tiles": 5}, r"must be \[5 tiles, levels\], not \[2, 3, 3\]"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        plan(IN_VIEW, SIZES, 9, **options)


@pytest.mark.parametrize(
    ("sizes", "budget", "quality", "message"),
    [
        (SIZES * 1e6, 5e5, None, "500,000 bits is below the 600,000"),
        (SIZES, np.nan, None, "number of bits"),
        (SIZES, "9", None, "number of bits"),
        (SIZES, [9, 9], None, "number of bits"),
        (SIZES[0], 9, None, r"must be \[rows, cols, levels\], not \[3, 3\]"),
        (SIZES[None], 9, None, r"must be \[rows, cols, levels\]"),
        (SIZES[..., :0], 9, None, r"must be \[rows, cols, levels\]"),
        ([[[1, 2], [1]]], 9, None, "array of numbers"),
        (SIZES - 1, 9, None, "negative"),
        (SIZES * np.inf, 9, None, r"Every level of the tile at \[0, 0\] is missing"),
        (np.ones((2, 3, 33)), 9, None, "up to 32 levels"),
        (SIZES, 9, [1, 2], "each of the 3 levels"),
        (SIZES, 9, [1, 2, np.inf], "quality must be finite"),
    ],
)
def test_what_cannot_be_planned_says_why(sizes, budget, quality, message):
    with pytest.raises(InputError, match=message):
        plan(IN_VIEW, sizes, budget, quality)

"""Scores the bitrate plans that a player would make, by the quality that the viewer then saw.

The ladder is made up: each of 6 x 12 tiles has five levels, and each level takes twice the bits of
the one below. A segment is one second. Its quality is Σ w q, where w is the share of the true view
that a tile filled, and q is the tile's level from 0 to 4.
"""

import numpy as np
from jaxtyping import Float

from fovjax.evaluation.scores import Column
from fovjax.geometry import tiles
from fovjax.serving.ladders import Ladder
from fovjax.serving.planning import Upgrades

GRID = tiles.Grid(6, 12)
MOST_WINDOWS = 512  # Plans are scored on at most this many windows of each test set.
SIZES = 2.0 ** np.arange(5)
PERCENTS = (150, 200, 300, 400, 600, 800)  # The budgets, relative to the lowest level of all tiles.
PLANNED = tuple(Column(f"plan_quality_{percent}") for percent in PERCENTS)
# The quality of a plan that knows the true view.
ORACLE = tuple(Column(f"oracle_quality_{percent}") for percent in PERCENTS)
# The quality with equal levels, where any bits that are left raise some tiles by one level.
EVEN = np.interp(np.array(PERCENTS) / 100, SIZES, np.arange(len(SIZES)))

_LADDER = Ladder.of(np.broadcast_to(SIZES, (GRID.rows, GRID.columns, 5)), None, None)
_AT_ONCE = 256  # This many segments' arrays fit in a processor's cache.


def quality(
    expected: Float[np.ndarray, "segments 6 12"], true: Float[np.ndarray, "segments 6 12"]
) -> Float[np.ndarray, "segments budgets"]:
    """Return the quality in view of each segment's plan, at each of the budgets.

    `expected` and `true` are the share of each tile that the forecast expects in view, and that was
    in view. A forecast that is not finite gets NaN.
    """
    weights = true * GRID.area
    weights /= weights.sum(axis=(1, 2), keepdims=True)
    values = np.zeros((len(true), len(PERCENTS)))
    for rows in (slice(start, start + _AT_ONCE) for start in range(0, len(true), _AT_ONCE)):
        upgrades = Upgrades(expected[rows], GRID.area, _LADDER)
        for column, percent in enumerate(PERCENTS):
            rungs = upgrades.plan(_LADDER.lowest[0] * percent / 100)
            levels = _LADDER.levels.take(rungs).reshape(-1, *_LADDER.shape)
            values[rows, column] = (levels * weights[rows]).sum(axis=(1, 2))
    return np.where(np.isfinite(expected).all(axis=(1, 2))[:, None], values, np.nan)

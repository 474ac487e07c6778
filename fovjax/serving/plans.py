"""Plans some segments from a caller's arguments, and says what the plans cost and give."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fovjax.errors import InputError
from fovjax.geometry.layouts import tiling_of
from fovjax.geometry.tiles import Grid
from fovjax.serving.ladders import NO_LEVEL, Ladder
from fovjax.serving.planning import Upgrades
from fovjax.serving.rows import Row, in_view


class Plan(NamedTuple):
    """A segment's plan in detail, as `Prediction.detailed_plan` returns it.

    Attributes:
        levels: The level of each tile, as `Prediction.plan` returns it.
        bits: The bits that are still to be fetched.
        quality: The expected quality in view: the tiles' mean, weighted by their shares of it.
        order: The tiles that are still to be fetched, with those that are most in view first. A
            grid's tiles are counted row by row.
    """

    levels: Int[np.ndarray, "*tiles"]
    bits: float
    quality: float
    order: Int[np.ndarray, " fetched"]


@dataclasses.dataclass
class Plans:
    """The plans of several segments.

    Attributes:
        in_view: The share of each tile's area that is expected in view.
        area: Each tile's share of the sphere's area.
        ladder: The tiles' rungs.
        rungs: The flat index in `ladder` of the rung that was chosen for each tile.
        have: The levels that have been fetched, in an array that broadcasts against `in_view`.
    """

    in_view: Float[np.ndarray, "segments *tiles"]
    area: Float[np.ndarray, "*tiles"]
    ladder: Ladder
    rungs: Int[np.ndarray, "segments count"]
    have: Any

    @property
    def levels(self) -> Int[np.ndarray, "segments *tiles"]:
        """The level of each tile."""
        return self.ladder.levels.take(self.rungs).reshape(self.in_view.shape)

    @functools.cached_property
    def quality(self) -> Float[np.ndarray, " segments"]:
        """The expected quality in view."""
        weights = (np.fmax(self.in_view, 1e-12) * self.area).reshape(self.rungs.shape)
        return (weights * self.ladder.quality.take(self.rungs)).sum(axis=1) / weights.sum(axis=1)

    def detailed(self, index: int) -> Plan:
        """Return the plan of one segment."""
        rungs, shares = self.rungs[index], self.in_view[index]
        have = np.broadcast_to(NO_LEVEL if self.have is None else self.have, self.in_view.shape)
        levels = self.ladder.levels.take(rungs).reshape(shares.shape)
        wanted = np.flatnonzero((levels != NO_LEVEL) & (levels != have[index]))
        order = wanted[(-shares.take(wanted)).argsort(kind="stable")]
        bits, quality = self.ladder.bits.take(rungs).sum(), self.quality[index]
        return Plan(levels, float(bits), float(quality), order)


def plans(
    segments: Sequence[Sequence[Row]],
    count: int | None,
    sizes: Any,
    budget: Any,
    quality: Any,
    fov: Sequence[float],
    layout: Any,
    have: Any,
    fallback: Any,
    spend_all: bool,
) -> Plans:
    """Plan some predictions, given the rows of each and the arguments of `Prediction.plan`.

    `count` is their number if each may have arrays of its own, and otherwise None.
    """
    view = None if layout is None else tiling_of(None, None, fov, layout)
    tiles = None if layout is None else len(layout)
    ladder = Ladder.of(sizes, quality, count, tiles, have, fallback)
    view = view or Grid.of(ladder.shape[0], ladder.shape[1], fov)
    if any(len(rows) > 1 for rows in segments):
        raise InputError("A plan is for one segment: call `during(start, end)` first.")
    if not segments:
        none = np.zeros((0, view.area.size), int)
        return Plans(np.zeros((0, *ladder.shape)), view.area, ladder, none, have)
    shares = in_view([row for (row,) in segments], view)
    rungs = Upgrades(shares, view.area, ladder, spend_all).plan(budget)
    return Plans(shares, view.area, ladder, rungs, have)

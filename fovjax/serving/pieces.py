"""Computes tiles and distributions for pieces of forecasts, and for no second beside them.

A piece is a second of a forecast, or a part of one. A row of a `Prediction` is one piece or, for a
segment, several. The pieces of any number of predictions go to the device together. Its programs
loop over as many as there are, so no segment and no size of batch compiles anything new.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from fovjax._runtime import devices
from fovjax.forecasts import sightings
from fovjax.forecasts.mixture import Mixture
from fovjax.forecasts.points import Moments
from fovjax.forecasts.spans import Second
from fovjax.geometry.tiles import Grid

_AT_ONCE = 48  # The most pieces in one call of a program.
_GROUP = 3  # They are computed so many at a time. A segment of 2 s usually has three.


class Piece(NamedTuple):
    """A second of a forecast, or a part of one.

    Attributes:
        second: The packed `Second`.
        time: The video time at which that second begins.
        is_own: Whether its distribution is the forecast's own, and not from the model's spread.
        begin: The seconds from `time` to the beginning of the piece.
        end: Those to its end.
    """

    second: Float[np.ndarray, " size"]
    time: float
    is_own: bool
    begin: float = 0.0
    end: float = 1.0


Row = Sequence[Piece]
_Reading = Callable[[Second, Moments, Mixture, Array, Any], Array]


def in_view(rows: Sequence[Row], grid: Grid) -> Float[np.ndarray, "rows tile_rows tile_columns"]:
    """Return the share of each tile that is expected in view, on average over each row."""
    pieces, starts = _flattened(rows)
    weights = np.array([share for row in rows for share in shares(row)], np.float32)
    pooled = np.add.reduceat(_read(_in_view, pieces, grid) * weights[:, None, None], starts)
    return np.minimum(pooled, 1)


def seen(rows: Sequence[Row], grid: Grid) -> Float[np.ndarray, "rows tile_rows tile_columns"]:
    """Return the chance that any part of each tile comes into view during each row."""
    pieces, starts = _flattened(rows)
    seconds = np.array([piece.end - piece.begin for piece in pieces], np.float32)
    return sightings.pooled(_read(_seen, pieces, grid), seconds, starts)


def narrowed(row: Row) -> list[Second]:
    """Return each piece as a `Second` whose moments and parts are those of the piece alone."""
    found: dict[int, Second] = {}
    for places in _by_layout(row):
        values = _read(_described, [row[place] for place in places], None)
        found |= dict(zip(places, map(Second.unpacked, values), strict=True))
    return [found[place] for place in range(len(row))]


def shares(row: Row) -> list[float]:
    """Return the share of a row's time that each of its pieces has."""
    seconds = [piece.end - piece.begin for piece in row]
    total = sum(seconds)
    return [length / total for length in seconds]


def _flattened(rows: Sequence[Row]) -> tuple[Row, Int[np.ndarray, " rows"]]:
    """Return the pieces of some rows, and the index of each row's first."""
    starts = [0, *itertools.accumulate(map(len, rows[:-1]))]
    return [piece for row in rows for piece in row], np.array(starts)


def _by_layout(pieces: Row) -> list[list[int]]:
    """Group the indices of pieces that can share a program, and split them into calls."""
    groups = defaultdict(list)
    for place, piece in enumerate(pieces):
        groups[len(piece.second), piece.is_own].append(place)
    return [x[k : k + _AT_ONCE] for x in groups.values() for k in range(0, len(x), _AT_ONCE)]


def _read(reading: _Reading, pieces: Row, grid: Grid | None) -> np.ndarray:
    """Return what `reading` gives for each piece, along the first axis."""
    devices.refuse_after_fork()
    calls, results = _by_layout(pieces), []
    for places in calls:
        own = [pieces[place] for place in places]
        # The last row holds the number of groups, which saves a transfer.
        table = np.zeros((_AT_ONCE + 1, 2 + len(own[0].second)), np.float32)
        table[: len(own), :2] = [(piece.begin, piece.end) for piece in own]
        table[: len(own), 2:] = [piece.second for piece in own]
        table[-1, 0] = -(-len(own) // _GROUP)
        results.append(_program(reading, own[0].is_own, grid)(table))
    values = [np.asarray(x)[: len(places)] for x, places in zip(results, calls, strict=True)]
    if len(values) == 1:
        return values[0]
    return np.concatenate(values)[np.argsort(np.concatenate(calls))]


@functools.lru_cache(maxsize=256)
def _program(reading: _Reading, is_own: bool, grid: Grid | None) -> Callable[..., Array]:
    def of_piece(row: Float[Array, " size"]) -> Array:
        second = Second.unpacked(row[2:])
        return reading(second, *second.narrowed(row[0], row[1], is_own), row[1] - row[0], grid)

    def read_pieces(table: Float[Array, "places size"]) -> Array:
        of_group = jax.jit(jax.vmap(of_piece))  # It is traced once, for its shape and for the loop.
        zeros = jnp.zeros((_AT_ONCE, *jax.eval_shape(of_group, table[:_GROUP]).shape[1:]))

        def step(group: Array, results: Array) -> Array:
            values = of_group(jax.lax.dynamic_slice_in_dim(table, _GROUP * group, _GROUP))
            return jax.lax.dynamic_update_slice_in_dim(results, values, _GROUP * group, 0)

        return jax.lax.fori_loop(0, jnp.int32(table[-1, 0]), step, zeros)

    return jax.jit(read_pieces)


def _in_view(second: Second, _: Moments, mixture: Mixture, seconds: Array, grid: Grid) -> Array:
    return mixture.tiles(grid)[0]


def _seen(second: Second, _: Moments, mixture: Mixture, seconds: Array, grid: Grid) -> Array:
    return sightings.within_second(mixture.touching(grid)[0], seconds, jnp.asarray(second.leads[1]))


def _described(second: Second, moments: Moments, mixture: Mixture, *_: object) -> Array:
    weights, lon, lat = mixture.parts
    parts = jnp.concatenate([weights, *lon, *lat], axis=-1)
    return second._replace(mean=moments.mean[0], std=moments.std[0], parts=parts[0]).pack()

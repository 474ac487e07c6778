"""Computes the tiles and the distributions of the rows of predictions.

A row of a `Prediction` covers a span of time, and so overlaps one or more of the forecast's
seconds. Each overlap is computed by itself, and the results are then pooled for the row. The
overlaps go to the device in tables of a fixed size, and a loop there skips the unused entries. A
new segment length or batch size therefore needs no compilation.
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
from fovjax.forecasts import visibility
from fovjax.forecasts.mixture import Mixture
from fovjax.forecasts.points import Moments
from fovjax.forecasts.spans import Second
from fovjax.geometry.layouts import Tiling

_PER_CALL = 48  # The most overlaps in one call of a program.
_PER_STEP = 3  # The overlaps in one step of its loop. A segment of 2 s usually has three.


class Overlap(NamedTuple):
    """The span of time that a row shares with one second of a forecast, which may be all of it.

    Attributes:
        lead: The whole seconds from the beginning of the forecast to that of this second.
        second: That second's forecast, as `Second.pack` returns it.
        has_own_mixture: Whether its distribution is the forecast's own, and not from the spread.
        begin: The seconds from the beginning of this second to that of the overlap.
        end: The seconds from the beginning of this second to the end of the overlap.
    """

    lead: int
    second: Float[np.ndarray, " size"]
    has_own_mixture: bool
    begin: float = 0.0
    end: float = 1.0


Row = Sequence[Overlap]
# The arguments are the whole second, the overlap's moments, mixture and length, and the grid.
_Quantity = Callable[[Second, Moments, Mixture, Array, Any], Array]


def in_view(rows: Sequence[Row], grid: Tiling) -> Float[np.ndarray, "rows *tiles"]:
    """Return the share of each tile that is expected in view, on average over each row."""
    weights = np.array([share for row in rows for share in shares(row)], np.float32)
    values = (np.array(_computed(_in_view, rows, grid)).T * weights).T
    return np.minimum(np.add.reduceat(values, starts(rows)), 1)


def seen(rows: Sequence[Row], grid: Tiling) -> Float[np.ndarray, "rows *tiles"]:
    """Return the chance that any part of each tile comes into view during each row."""
    lengths = np.array([x.end - x.begin for row in rows for x in row], np.float32)
    return visibility.pooled(np.array(_computed(_seen, rows, grid)), lengths, starts(rows))


def distribution(
    rows: Sequence[Row],
) -> tuple[
    Float[np.ndarray, "rows 3"], Float[np.ndarray, "rows 3"], Float[np.ndarray, "rows 5 parts"]
]:
    """Return the mean and STD of the direction in each row, and the parts of its mixture.

    A part is five numbers: its weight, and its mean and STD in longitude and then in latitude. A
    row has the parts of all its overlaps, weighted by their shares of its time.
    """
    computed, pooled = iter(_computed(_moments_and_parts, rows, None)), []
    for row in rows:
        values, share = [next(computed) for _ in row], np.array(shares(row), np.float32)
        means, stds = np.array([x[:6].reshape(2, 3) for x in values]).swapaxes(0, 1)
        parts = np.concatenate([x[6:].reshape(5, -1) for x in values], axis=1)
        parts[0] *= np.repeat(share, [len(x[6:]) // 5 for x in values])
        mean = share @ means
        pooled.append((mean, np.sqrt(share @ (stds**2 + (means - mean) ** 2)), parts))
    means, stds, parts = map(np.array, zip(*pooled, strict=True))
    return means, stds, parts


def shares(row: Row) -> list[float]:
    """Return the share of a row's time that each of its overlaps has."""
    lengths = [x.end - x.begin for x in row]
    total = sum(lengths)
    return [length / total for length in lengths]


def starts(lists: Sequence[Sequence[Any]]) -> Int[np.ndarray, " lists"]:
    """Return the index at which each of some lists begins, once they are joined end to end."""
    return np.array([0, *itertools.accumulate(map(len, lists[:-1]))])


def _computed(quantity: _Quantity, rows: Sequence[Row], grid: Tiling | None) -> list[np.ndarray]:
    """Return a quantity for each overlap of some rows, in their order."""
    devices.refuse_after_fork()
    overlaps = [overlap for row in rows for overlap in row]
    by_program, calls = defaultdict(list), []
    for index, overlap in enumerate(overlaps):
        by_program[len(overlap.second), overlap.has_own_mixture].append(index)
    for (size, has_own_mixture), indices in by_program.items():
        for start in range(0, len(indices), _PER_CALL):
            called = indices[start : start + _PER_CALL]
            table = np.zeros((_PER_CALL + 1, 2 + size), np.float32)
            table[: len(called), :2] = [(overlaps[k].begin, overlaps[k].end) for k in called]
            table[: len(called), 2:] = [overlaps[k].second for k in called]
            table[-1, 0] = -(-len(called) // _PER_STEP)  # A second array would cost a transfer.
            calls.append((called, _program(quantity, has_own_mixture, grid)(table)))
    values = {k: x for called, y in calls for k, x in zip(called, np.asarray(y), strict=False)}
    return [values[index] for index in range(len(overlaps))]


@functools.lru_cache(maxsize=256)
def _program(
    quantity: _Quantity, has_own_mixture: bool, grid: Tiling | None
) -> Callable[..., Array]:
    """Return a compiled function that applies `quantity` to each overlap in a table.

    Each row of the table holds an overlap's `begin`, `end` and `second`. The last row is not an
    overlap: its first entry is the number of loop steps, of `_PER_STEP` overlaps each.
    """

    def of_overlap(row: Float[Array, " size"]) -> Array:
        begin, end, second = row[0], row[1], Second.unpacked(row[2:])
        return quantity(second, *second.narrowed(begin, end, has_own_mixture), end - begin, grid)

    def of_overlaps(table: Float[Array, "overlaps size"]) -> Array:
        of_step = jax.jit(jax.vmap(of_overlap))  # It is traced once, for its shape and the loop.
        zeros = jnp.zeros((_PER_CALL, *jax.eval_shape(of_step, table[:_PER_STEP]).shape[1:]))

        def step(count: Array, results: Array) -> Array:
            values = of_step(jax.lax.dynamic_slice_in_dim(table, _PER_STEP * count, _PER_STEP))
            return jax.lax.dynamic_update_slice_in_dim(results, values, _PER_STEP * count, 0)

        return jax.lax.fori_loop(0, jnp.int32(table[-1, 0]), step, zeros)

    return jax.jit(of_overlaps)


def _in_view(second: Second, _: Moments, mixture: Mixture, length: Array, grid: Tiling) -> Array:
    return mixture.tiles(grid)[0]


def _seen(second: Second, _: Moments, mixture: Mixture, length: Array, grid: Tiling) -> Array:
    return visibility.within_second(mixture.touching(grid)[0], length, jnp.asarray(second.leads[1]))


def _moments_and_parts(second: Second, moments: Moments, mixture: Mixture, *_: object) -> Array:
    weights, lon, lat = mixture.parts
    return jnp.concatenate([moments.mean, moments.std, weights, *lon, *lat], axis=-1)[0]

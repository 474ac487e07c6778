"""Works on the columns of a log, whether they are NumPy's arrays or JAX's.

The rules of playback and the resampler are written once with these functions. Python runs them on
NumPy, and the ONNX graph is traced from them with JAX.

NumPy shortens an array when rows are dropped. A traced array keeps its length, so there the rows
that remain are followed by padding. A traced log must end with at least one row of padding, whose
time is NaN. Every comparison with such a row is false, and the functions here pass over it.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

Column = Shaped[Any, " rows"]
Mask = Bool[Any, " rows"]
Times = Float[Any, " rows"]  # In seconds.
Scalar = Any  # A Python number, or an array of either kind that has no axes.


def possibly(condition: Scalar) -> bool:
    """Return a condition's value, or True while JAX traces it, so that only NumPy skips work."""
    return _is_traced(condition) or bool(condition)


def certainly(condition: Scalar) -> bool:
    """Return a condition's value, or False while JAX traces it."""
    return not _is_traced(condition) and bool(condition)


def _is_traced(condition: Scalar) -> bool:
    return not isinstance(condition, (bool, np.bool_, np.ndarray))


def numbered(column: Column) -> Int[Any, " rows"]:
    """Return the index of each row."""
    return column.__array_namespace__().arange(column.size, dtype=np.int32)


def is_row(time: Times) -> Mask:
    """Return which rows are real, and not the padding of NaN that ends a traced log."""
    return time == time


def indices(mask: Mask) -> Int[Any, " chosen"]:
    """Return the indices of the rows that a mask selects.

    A traced result is as long as the mask, and is filled up with the index of the last row.
    """
    if isinstance(mask, np.ndarray):
        return np.flatnonzero(mask)
    row = numbered(mask)
    places, chosen = (jnp.where(mask, x, row[-1]) for x in (mask.cumsum(dtype=np.int32) - 1, row))
    return jnp.full_like(row, row[-1]).at[places].set(chosen, mode="clip")


def at(column: Column, index: Int[Any, "*shape"] | Scalar) -> Any:
    """Return a column's values at some indices, which are clipped to the first and last row."""
    return column.take(index, axis=0, mode="clip")


def previous(column: Column, first: Scalar) -> Column:
    """Return the value of the row before each row, with `first` for the row that has none."""
    xp = column.__array_namespace__()
    return xp.concatenate([xp.full(1, first, column.dtype), column])[:-1]


def following(column: Column, last: Scalar) -> Column:
    """Return the value of the row after each row, with `last` for the row that has none."""
    xp = column.__array_namespace__()
    return xp.concatenate([column, xp.full(1, last, column.dtype)])[1:]


def steps_to(time: Times) -> Times:
    """Return the seconds from the row before each row to that row. The first row has NaN."""
    return time - previous(time, np.nan)


def steps_from(time: Times) -> Times:
    """Return the seconds from each row to the next. The last row has NaN."""
    return following(time, np.nan) - time


def smallest(values: Column, where: Mask) -> Scalar:
    """Return the least of the values that a mask selects, or infinity if there is none."""
    return values.__array_namespace__().where(where, values, np.inf).min(initial=np.inf)


def largest(values: Column, where: Mask) -> Scalar:
    """Return the greatest of the values that a mask selects, or -infinity if there is none."""
    return values.__array_namespace__().where(where, values, -np.inf).max(initial=-np.inf)


def median(values: Column, where: Mask, default: Scalar, lower: bool = False) -> Scalar:
    """Return the median of the values that a mask selects, or `default` if there is none.

    Of an even number it is the mean of the two middle values or, if `lower`, the lower one.
    """
    count = where.sum(dtype=np.int32)
    middle = [((count - k) / 2).astype(np.int32) for k in (1, lower)]
    if isinstance(values, np.ndarray):
        if not count:
            return np.float64(default)
        ordered = values[where]
        ordered.partition(middle)
        return (ordered[middle[0]] + ordered[middle[1]]) / 2
    found = at(jnp.where(where, values, np.inf).sort(), jnp.stack(middle))
    return jnp.where(count > 0, found.mean(), default)


def order_by(*keys: Column) -> Int[Any, " rows"]:
    """Return the stable order of the rows by some keys, of which the first counts most.

    The last key is a time, and padding stays at the end.
    """
    xp = keys[0].__array_namespace__()
    if xp is not np:
        keys = tuple(xp.where(is_row(keys[-1]), key, np.inf) for key in keys)
    return xp.lexsort(keys[::-1]).astype(np.int32)


def totals(group: Int[Any, " rows"], values: Column, groups: Any) -> Float[Any, " groups"]:
    """Return the sum of the values in each of `groups` groups, given each row's group."""
    if isinstance(values, np.ndarray):
        return np.bincount(group, values, groups).astype(float)
    return jnp.zeros(groups).at[group].add(values.astype(float), mode="clip")


def maxima(values: Column, first: Int[Any, " runs"], run: Int[Any, " rows"]) -> Any:
    """Return the greatest value in each run of consecutive rows.

    Args:
        values: Each row's value, which is NaN in padding.
        first: The index of each run's first row.
        run: The index of each row's run.
    """
    if isinstance(values, np.ndarray):
        return np.maximum.reduceat(values, first)
    least = jnp.full_like(values, -np.inf)
    found = least.at[run].max(jnp.where(is_row(values), values, least), mode="clip")
    return jnp.where(found > least, found, np.nan)

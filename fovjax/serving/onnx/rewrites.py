"""Expresses the JAX primitives that ONNX lacks in terms of those that `rules` translates.

A rewrite is a JAX function of the primitive's operands and parameters, which is traced in its
place. It raises `NotImplementedError` for parameters that it does not cover.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jaxtyping import Array

from fovjax.serving.onnx.graph import Shape, is_fixed


def _primitive(name: str, shape: Callable[..., Shape]) -> Callable[..., Array]:
    """Define a primitive that can only be traced, and whose result has its first operand's type."""
    primitive = Primitive(name)

    @primitive.def_abstract_eval
    def result(*operands: Any, **params: Any) -> Any:
        return jax.core.ShapedArray(tuple(shape(*operands, **params)), operands[0].dtype)

    return primitive.bind


# These stand for ONNX's `Gather`, `ScatterElements` and `Conv`.
_take = _primitive("take", lambda x, indices: (*indices.shape, *x.shape[1:]))
_put = _primitive("put", lambda x, indices, updates, reduction: x.shape)
_convolve = _primitive("convolve", lambda x, kernel, shape, **attributes: shape)
OWN_PRIMITIVES = ("take", "put", "convolve")


def _atan2(y: Array, x: Array) -> Array:
    def is_negative(v: Array) -> Array:
        return v + 1 / v < 0  # This holds for -0 too.

    half_turn = jnp.where(is_negative(y), -jnp.pi, jnp.pi)
    return jnp.arctan(jnp.where(y == 0, 0, y / x)) + is_negative(x) * half_turn


def _integer_pow(x: Array, *, y: int) -> Array:
    power = reduce(lax.mul, [x] * abs(y)) if y else jnp.ones_like(x)
    return power if y >= 0 else 1 / power


def _polynomial(x: Array, *coefficients: Array, **_: Any) -> Array:
    return reduce(lambda total, c: total * x + c, reversed(coefficients))


def _split(x: Array, *, sizes: Sequence[int], axis: int) -> list[Array]:
    edges = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [lax.slice_in_dim(x, start, end, axis=axis) for start, end in edges]


def _unstack(x: Array, *, axis: int) -> list[Array]:
    if x.shape[axis] == 1:
        return [x.squeeze(axis)]
    return [lax.index_in_dim(x, k, axis, keepdims=False) for k in range(x.shape[axis])]


def _stack(*parts: Array, axis: int) -> Array:
    return lax.concatenate([jnp.expand_dims(x, axis) for x in parts], axis)


def _pad(x: Array, value: Array, *, padding_config: Any) -> Array:
    """Rewrite `pad`, which may also cut an array's ends and put gaps between its elements."""

    def filler(like: Array, axis: int, size: int) -> Array:
        return jnp.full((*like.shape[:axis], max(size, 0), *like.shape[axis + 1 :]), value)

    for axis, (low, high, gap) in enumerate(padding_config):
        if gap:
            x = jnp.expand_dims(x, axis + 1)
            x = lax.concatenate([x, filler(x, axis + 1, gap)], axis + 1)
            x = lax.collapse(x, axis, axis + 2)
            high -= gap
        x = lax.concatenate([filler(x, axis, low), x, filler(x, axis, high)], axis)
        x = lax.slice_in_dim(x, max(-low, 0), x.shape[axis] + min(high, 0), axis=axis)
    return x


def _gather(
    x: Array,
    indices: Array,
    *,
    dimension_numbers: Any,
    slice_sizes: Shape,
    mode: Any,
    fill_value: Any,
    **_: Any,
) -> Array:
    """Rewrite `gather`: the indexed axes are merged into one, from which rows are taken."""
    numbers, batch = dimension_numbers, indices.shape[:-1]
    starts = dict(zip(numbers.start_index_map, _unstack(indices, axis=len(batch)), strict=True))
    if not batch and not is_fixed(slice_sizes):  # This is how JAX slices an axis of unknown length.
        corner = [starts.get(k, np.zeros((), indices.dtype)) for k in range(x.ndim)]
        part = lax.dynamic_slice(x, corner, slice_sizes, allow_negative_indices=False)
        return part.squeeze(numbers.collapsed_slice_dims)
    paired = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    starts |= {axis: lax.broadcasted_iota(indices.dtype, batch, k) for axis, k in paired}
    indexed, whole = sorted(starts), [k for k in range(x.ndim) if k not in starts]

    first, inside = jnp.zeros(batch, np.int32), jnp.ones(batch, bool)
    within = np.zeros((), np.int32)  # The rows of a slice, counted from its first.
    for axis in indexed:
        start, size = starts[axis].astype(np.int32), x.shape[axis]
        clamped = start.clip(0, size - slice_sizes[axis])
        first = clamped if axis == indexed[0] else first * size + clamped
        inside &= clamped == start
        within = np.add.outer(within * size, np.arange(slice_sizes[axis], dtype=np.int32))
    rows = first
    if within.size > 1:
        within_batch = jnp.expand_dims(within, range(len(batch)))
        rows = first.reshape(*batch, *[1] * within.ndim) + within_batch

    kept = [x.shape[k] if k in starts else slice_sizes[k] for k in range(x.ndim)]
    table = lax.slice(x, [0] * x.ndim, kept).transpose(*indexed, *whole)
    result = _take(table.reshape(-1, *table.shape[len(indexed) :]), rows)
    result = result.reshape(*batch, *within.shape, *table.shape[len(indexed) :])
    if mode == lax.GatherScatterMode.FILL_OR_DROP:
        inside = inside.reshape(*batch, *[1] * x.ndim)
        result = jnp.where(inside, result, np.array(fill_value, x.dtype))

    result = result.transpose(*range(len(batch)), *len(batch) + np.argsort([*indexed, *whole]))
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    result = result.squeeze([len(batch) + axis for axis in dropped])
    return jnp.moveaxis(result, range(len(batch), result.ndim), numbers.offset_dims)


def _scatter(reduction: str, x: Array, indices: Array, updates: Array, **params: Any) -> Array:
    """Rewrite a scatter. Each update goes to the place from which the matching gather reads."""
    if reduction == "none" and params["update_jaxpr"] is not None:
        raise NotImplementedError("with a function to apply")
    numbers = params["dimension_numbers"]
    widths = iter(numbers.update_window_dims)
    single = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    sizes = [1 if k in single else updates.shape[next(widths)] for k in range(x.ndim)]
    # Both kinds of dimension numbers have the same fields in the same order.
    reading = lax.GatherDimensionNumbers(*numbers)
    places = jnp.arange(x.size, dtype=np.int32).reshape(x.shape)
    places = lax.gather(places, indices, reading, sizes, mode=params["mode"], fill_value=-1)
    return _put_flat(x, places, updates, reduction)


def _dynamic_update_slice(x: Array, updates: Array, *starts: Array) -> Array:
    places = jnp.arange(x.size, dtype=np.int32).reshape(x.shape)
    places = lax.dynamic_slice(places, starts, updates.shape, allow_negative_indices=False)
    return _put_flat(x, places, updates, "none")


def _put_flat(x: Array, places: Array, updates: Array, reduction: str) -> Array:
    """Scatter updates into `x` at flat indices. An update with the index -1 is discarded."""
    flat = lax.concatenate([x.ravel(), jnp.zeros(1, x.dtype)], 0)
    flat = _put(flat, places.ravel(), updates.ravel(), reduction=reduction)
    return lax.slice(flat, [0], [x.size]).reshape(x.shape)


def _convolution(x: Array, kernel: Array, *, dimension_numbers: Any, **params: Any) -> Array:
    if params["batch_group_count"] != 1:
        raise NotImplementedError("with groups of a batch")
    of_x, of_kernel, of_result = dimension_numbers
    edges = zip(params["padding"], params["lhs_dilation"], strict=True)
    padding = [(0, 0, 0)] * 2 + [(low, high, step - 1) for (low, high), step in edges]
    x = lax.pad(x.transpose(of_x), np.zeros((), x.dtype), padding)
    kernel = kernel.transpose(of_kernel)
    strides, gaps = (tuple(map(int, params[key])) for key in ("window_strides", "rhs_dilation"))
    sizes = zip(x.shape[2:], kernel.shape[2:], strides, gaps, strict=True)
    grid = ((size - (width - 1) * gap - 1) // stride + 1 for size, width, stride, gap in sizes)
    shape, group = (len(x), len(kernel), *grid), params["feature_group_count"]
    result = _convolve(x, kernel, shape=shape, strides=strides, dilations=gaps, group=group)
    return result.transpose(np.argsort(of_result))


def _pooling(combine: Callable[..., Array], neutral: float, x: Array, **params: Any) -> Array:
    """Rewrite a reduction over sliding windows, one axis after another."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise NotImplementedError(f"of {x.dtype}")
    edges = zip(params["padding"], params["base_dilation"], strict=True)
    x = lax.pad(x, np.array(neutral, x.dtype), [(*ends, step - 1) for ends, step in edges])
    window = (params[f"window_{key}"] for key in ("dimensions", "strides", "dilation"))
    for axis, (width, stride, gap) in enumerate(zip(*window, strict=True)):
        length, starts = x.shape[axis] - (width - 1) * gap, range(0, width * gap, gap)
        x = reduce(combine, [lax.slice_in_dim(x, k, k + length, stride, axis) for k in starts])
    return x


def _cond(index: Array, *operands: Array, branches: Any, **_: Any) -> list[Array]:
    """Rewrite `cond`: every branch is computed, and the results of one are chosen."""
    results = [jax.core.eval_jaxpr(x.jaxpr, x.consts, *operands) for x in branches]
    return [lax.select_n(index, *cases) for cases in zip(*results, strict=True)]


REWRITES: dict[str, Callable[..., Any]] = {
    "atan2": _atan2,
    "cbrt": lambda x, **_: jnp.sign(x) * jnp.abs(x) ** (1 / 3),
    "clamp": lambda low, x, high: lax.min(lax.max(x, low), high),
    "cond": _cond,
    "conv_general_dilated": _convolution,
    "cummax": partial(lax.associative_scan, lax.max),
    "cummin": partial(lax.associative_scan, lax.min),
    "cumprod": partial(lax.associative_scan, lax.mul),
    "dynamic_update_slice": _dynamic_update_slice,
    "erfc": lambda x, **_: 1 - lax.erf(x),
    "exp2": lambda x, **_: jnp.exp(x * math.log(2)),
    "expm1": lambda x, **_: jnp.exp(x) - 1,
    "fma": lambda a, b, c, **_: a * b + c,
    "fmuladd": lambda a, b, c, **_: a * b + c,
    "gather": _gather,
    "integer_pow": _integer_pow,
    "is_finite": lambda x: jnp.abs(x) < jnp.inf,
    "log1p": lambda x, **_: jnp.log(1 + x),
    "log2": lambda x, **_: jnp.log(x) / math.log(2),
    "ne": lambda a, b: ~lax.eq(a, b),
    "one_minus_square": lambda x, **_: (1 - x) * (1 + x),
    "pad": _pad,
    "polynomial": _polynomial,
    "reduce_window_max": partial(_pooling, lax.max, -math.inf),
    "reduce_window_min": partial(_pooling, lax.min, math.inf),
    "reduce_window_sum": partial(_pooling, lax.add, 0.0),
    "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
    "scatter": partial(_scatter, "none"),
    "scatter-add": partial(_scatter, "add"),
    "scatter-max": partial(_scatter, "max"),
    "scatter-min": partial(_scatter, "min"),
    "scatter-mul": partial(_scatter, "mul"),
    "split": _split,
    "square": lambda x, **_: x * x,
    "stack": _stack,
    "unstack": _unstack,
}

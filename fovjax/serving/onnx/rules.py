"""Translates the JAX primitives that have a close counterpart among ONNX's operators.

A rule takes the graph, the primitive's operands and its parameters, and returns its result or a
list of its results. The caller casts those to the types that JAX gives them. `rewrites` expresses
the other primitives in terms of these.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from jax import lax

from fovjax.serving.onnx.graph import Graph, Shape, Value, ints, is_fixed, unexpanded

Rule = Callable[..., Value | list[Value]]

_ELEMENTWISE = {
    name: name.capitalize()
    for name in """abs acos acosh add asin asinh atan atanh ceil cosh div erf exp floor log max
    min mul neg sign sin sinh sqrt sub tan tanh""".split()  # noqa: SIM905
} | {"add_any": "Add", "logistic": "Sigmoid"}
_COMPARISONS = {
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "le_to": "LessOrEqual",
    "lt": "Less",
    "lt_to": "Less",
}
_LOGIC = ("and", "not", "or", "xor")
_REDUCTIONS = {
    "reduce_and": "ReduceMin",
    "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin",
    "reduce_or": "ReduceMax",
    "reduce_prod": "ReduceProd",
    "reduce_sum": "ReduceSum",
}
_IDENTITIES = ("copy", "name", "optimization_barrier", "sharding_constraint", "stop_gradient")


def _elementwise(kind: str, graph: Graph, *operands: Value, **_: Any) -> Value:
    return graph.map(kind, *operands)


def _logic(kind: str, graph: Graph, *operands: Value) -> Value:
    return graph.map(kind if operands[0].dtype == bool else f"Bitwise{kind}", *operands)


def _comparison(kind: str, graph: Graph, *operands: Value) -> Value:
    return graph.map(kind, *(_numeric(graph, x) for x in operands), dtype=bool)


def _reduction(kind: str, graph: Graph, x: Value, *, axes: Sequence[int], **_: Any) -> Value:
    if not axes:  # ONNX would take that to mean all axes.
        return x
    return graph.op(kind, [_numeric(graph, x), ints(*axes)], _without(x, axes), keepdims=0)


def _position(kind: str, graph: Graph, x: Value, *, axes: Sequence[int], **_: Any) -> Value:
    shape = _without(x, axes)
    return graph.op(kind, [_numeric(graph, x)], shape, np.int64, axis=axes[0], keepdims=0)


def _round(graph: Graph, x: Value, *, rounding_method: Any) -> Value:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return graph.map("Round", x)
    size = graph.map("Floor", graph.map("Add", graph.map("Abs", x), np.array(0.5, x.dtype)))
    return graph.map("Mul", graph.map("Sign", x), size)


def _cos(graph: Graph, x: Value, **_: Any) -> Value:
    """Translate `cos`. Only the latest releases of ONNX Runtime have a `Cos` for float64."""
    if x.dtype == np.float64:
        return graph.map("Sin", graph.map("Sub", np.array(np.pi / 2), x))
    return graph.map("Cos", x)


def _select(graph: Graph, which: Value, *cases: Value) -> Value:
    """Translate `select_n`. ONNX Runtime's `Where` does not take booleans as its cases."""
    result, *others = (_numeric(graph, x) for x in cases)
    for index, case in enumerate(others, 1):
        is_case = which
        if which.dtype != bool:
            is_case = graph.map("Equal", which, np.array(index, which.dtype), dtype=bool)
        result = graph.map("Where", is_case, case, result)
    return result


def _broadcast(
    graph: Graph, x: Value, *, shape: Shape, broadcast_dimensions: Sequence[int], **_: Any
) -> Value:
    x = unexpanded(x)
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return graph.expand(graph.reshape(x, [sizes.get(k, 1) for k in range(len(shape))]), shape)


def _reshape(
    graph: Graph, x: Value, *, new_sizes: Shape, dimensions: Any = None, **_: Any
) -> Value:
    return graph.reshape(graph.transpose(x, dimensions) if dimensions else x, new_sizes)


def _slice(
    graph: Graph, x: Value, *, start_indices: Any, limit_indices: Any, strides: Any
) -> Value:
    bounds = start_indices, limit_indices, range(len(x.shape)), strides or [1] * len(x.shape)
    axes = list(zip(*bounds, strict=True))
    shape = [-((start - limit) // step) for start, limit, _, step in axes]
    # Only the axes that are cut are named, which lets ONNX Runtime fuse slices into a `Split`.
    cut = [each for each, new, old in zip(axes, shape, x.shape, strict=True) if new != old]
    columns = [graph.sizes(*column) for column in zip(*cut, strict=True)]
    return graph.op("Slice", [x, *columns], shape) if cut else x


def _dynamic_slice(graph: Graph, x: Value, *starts: Value, slice_sizes: Shape) -> Value:
    """Translate `dynamic_slice`, which moves a slice that would stick out back inside."""
    sizes, most = slice_sizes, (a - b for a, b in zip(x.shape, slice_sizes, strict=True))
    start = graph.concatenate([graph.reshape(graph.cast(k, np.int64), [1]) for k in starts], 0)
    start = graph.map("Min", graph.map("Max", start, ints(0)), graph.sizes(*most))
    cut = graph.op("Slice", [x, start, graph.map("Add", start, graph.sizes(*sizes))], sizes)
    # A reshape tells a runtime the shape.
    return graph.op("Reshape", [cut, ints(*sizes)], sizes) if is_fixed(sizes) else cut


def _iota(graph: Graph, *, shape: Shape, dimension: int, dtype: Any, **_: Any) -> Value:
    size = shape[dimension]
    if is_fixed([size]):
        row: Value = np.arange(size).astype(dtype)
    else:
        limits = [graph.reshape(graph.sizes(x), []) for x in (0, size, 1)]
        row = graph.cast(graph.op("Range", limits, [size]), dtype)
    return _broadcast(graph, row, shape=shape, broadcast_dimensions=[dimension])


def _dot(
    graph: Graph,
    a: Value,
    b: Value,
    *,
    dimension_numbers: Any,
    preferred_element_type: Any,
    **_: Any,
) -> Value:
    """Translate `dot_general`, as a batch of matrix products."""
    (summed_a, summed_b), (batch_a, batch_b) = dimension_numbers
    free_a = [k for k in range(len(a.shape)) if k not in (*summed_a, *batch_a)]
    free_b = [k for k in range(len(b.shape)) if k not in (*summed_b, *batch_b)]
    batch = [a.shape[k] for k in batch_a]

    def matrices(x: Value, leading: Any, rows: Any, columns: Any) -> Value:
        x = graph.cast(x, preferred_element_type or a.dtype)
        sizes = (math.prod(x.shape[k] for k in axes) for axes in (rows, columns))
        return graph.reshape(graph.transpose(x, [*leading, *rows, *columns]), [*batch, *sizes])

    left, right = matrices(a, batch_a, free_a, summed_a), matrices(b, batch_b, summed_b, free_b)
    product = graph.op("MatMul", [left, right], [*left.shape[:-1], right.shape[-1]])
    shape = [*batch, *(a.shape[k] for k in free_a), *(b.shape[k] for k in free_b)]
    return graph.reshape(product, shape)


def _convolve(graph: Graph, x: Value, kernel: Value, *, shape: Any, **attributes: Any) -> Value:
    return graph.op("Conv", [x, kernel], shape, **attributes)


def _tile(graph: Graph, x: Value, *, reps: Sequence[int]) -> Value:
    return graph.op("Tile", [x, ints(*reps)], (ints(*reps) * x.shape).tolist())


def _cumsum(graph: Graph, x: Value, *, axis: int, reverse: bool) -> Value:
    return graph.op("CumSum", [x, np.array(axis, np.int64)], x.shape, reverse=int(reverse))


def _top_k(graph: Graph, x: Value, *, k: Any, axis: int, largest: int = 1, **_: Any) -> list[Value]:
    """Translate `top_k`. Equal values keep their order, and unlike in JAX, -0 equals 0."""
    x, shape = _numeric(graph, x), (*x.shape[:axis], k, *x.shape[axis + 1 :])
    values, indices = graph.node("TopK", [x, graph.sizes(k)], 2, axis=axis, largest=largest)
    return [graph.tensor(values, shape, x.dtype), graph.tensor(indices, shape, np.int64)]


def _sort(graph: Graph, *operands: Value, dimension: int, num_keys: int, **_: Any) -> list[Value]:
    """Translate `sort`, as a stable sort by each key from the last to the first."""
    arrays, shape = list(operands), operands[0].shape
    for key in reversed(range(num_keys)):
        order = _top_k(graph, arrays[key], k=shape[dimension], axis=dimension, largest=0)[1]
        arrays = [graph.op("GatherElements", [x, order], shape, axis=dimension) for x in arrays]
    return arrays


def _take(graph: Graph, x: Value, indices: Value) -> Value:
    return graph.op("Gather", [x, indices], (*indices.shape, *x.shape[1:]))


def _put(graph: Graph, x: Value, indices: Value, updates: Value, *, reduction: str) -> Value:
    return graph.op("ScatterElements", [x, indices, updates], x.shape, reduction=reduction)


def _numeric(graph: Graph, x: Value) -> Value:
    """Return booleans as integers, and any other array as it is."""
    return graph.cast(x, np.int32) if x.dtype == bool else x


def _without(x: Value, axes: Sequence[int]) -> Shape:
    """Return the shape of an array without some of its axes."""
    return [size for k, size in enumerate(x.shape) if k not in axes]


RULES: dict[str, Rule] = {
    **{name: partial(_elementwise, kind) for name, kind in _ELEMENTWISE.items()},
    **{name: partial(_comparison, kind) for name, kind in _COMPARISONS.items()},
    **{name: partial(_logic, name.capitalize()) for name in _LOGIC},
    **{name: partial(_reduction, kind) for name, kind in _REDUCTIONS.items()},
    **dict.fromkeys(_IDENTITIES, lambda graph, *operands, **_: list(operands)),
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda graph, *parts, dimension: graph.concatenate(parts, dimension),
    "convert_element_type": lambda graph, x, *, new_dtype, **_: graph.cast(x, new_dtype),
    "convolve": _convolve,
    "cos": _cos,
    "cumsum": _cumsum,
    "dim_as_value": lambda graph, *, dim: graph.reshape(graph.sizes(dim), []),
    "dot_general": _dot,
    "dynamic_slice": _dynamic_slice,
    "iota": _iota,
    "pow": lambda graph, x, y, **_: graph.map("Pow", x, graph.cast(y, x.dtype)),
    "put": _put,
    "rem": lambda graph, x, y: graph.map("Mod", x, y, fmod=1),
    "reshape": _reshape,
    "rev": lambda graph, x, *, dimensions: graph.reverse(x, dimensions),
    "round": _round,
    "select_n": _select,
    "slice": _slice,
    "sort": _sort,
    "squeeze": lambda graph, x, *, dimensions: graph.reshape(x, _without(x, dimensions)),
    "take": _take,
    "tile": _tile,
    "top_k": _top_k,
    "transpose": lambda graph, x, *, permutation: graph.transpose(x, permutation),
}

"""Builds an ONNX graph from operations on arrays of known shapes, and keeps it small.

A size may be one of JAX's symbolic dimensions, whose value is known only when the graph runs.

No operation or constant is stored twice, and what no output needs is left out. JAX broadcasts
arrays explicitly, but ONNX's elementwise operators do so by themselves, so most broadcasts go too.
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from jax import export, lax
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

OPSET = 18
_IR_VERSION = 8  # The oldest that has this operator set. A runtime refuses one that is too new.
_SMALL = 64  # A constant with no more elements is stored whole, even if they repeat.
_SHORT_AXIS = 4  # ONNX Runtime's `Expand` is slow along a last axis that is no longer than this.

Shape = Sequence[Any]


@dataclasses.dataclass(frozen=True)
class Tensor:
    """An array that the graph computes.

    Attributes:
        name: Its name in the graph.
        shape: Its shape.
        dtype: Its type.
        expands: The smaller tensor of the same rank that it repeats, if it is a broadcast.
        reshapes: The tensor that has the same elements, if it is a reshape.
    """

    name: str
    shape: tuple[Any, ...]
    dtype: np.dtype
    expands: "Value | None" = None
    reshapes: "Tensor | None" = None


Value = Tensor | np.ndarray  # A NumPy array is a constant.


class Graph:
    """Collects the nodes of a model, or of the body of a loop.

    Args:
        outer: The graph that holds the loop, if this is a body. The body may read its tensors.

    Attributes:
        label: The JAX primitive that is being translated. The names of new nodes begin with it, so
            a runtime's messages show where a node came from.
    """

    def __init__(self, outer: "Graph | None" = None) -> None:
        self.label = "input"
        self._is_body = outer is not None
        self._numbers: itertools.count[int] = outer._numbers if outer else itertools.count()
        self._constants: dict[Any, onnx.TensorProto] = outer._constants if outer else {}
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: dict[Any, onnx.NodeProto] = {}
        self._varying: dict[str, onnx.ValueInfoProto] = {}  # The tensors whose shape has a symbol.
        self._lengths: dict[Any, Tensor] = {}  # The value of each symbol.

    def input(self, shape: Shape, dtype: DTypeLike, name: str = "") -> Tensor:
        """Add an input. A size may be a name, such as "count", and then any length is accepted."""
        tensor = Tensor(name or self._new_name(), tuple(shape), np.dtype(dtype))
        self._inputs.append(_describe(tensor.name, tensor.shape, dtype))
        return tensor

    def joined(self, first: Tensor, second: Value, least: int) -> Tensor:
        """Concatenate rows. The result's length is a new symbolic size of at least `least`."""
        name = f"n{len(self._lengths)}"
        (length,) = export.symbolic_shape(name, constraints=[f"{name} >= {least}"])
        result = self.op("Concat", [first, second], (length, *second.shape[1:]), axis=0)
        self._lengths[length] = self.op("Shape", [result], [1], np.int64, end=1)
        return result

    def sizes(self, *sizes: Any) -> Value:
        """Return sizes as an int64 array. Each is a number, or a symbolic size plus a number."""
        if is_fixed(sizes):
            return ints(*sizes)
        if len(sizes) > 1:
            return self.concatenate(list(map(self.sizes, sizes)), 0)
        symbol = next(x for x in self._lengths if x.scope is sizes[0].scope)
        if is_fixed([rest := sizes[0] - symbol]) and not rest:
            return self._lengths[symbol]
        return self.map("Add", self._lengths[symbol], self.sizes(rest))

    def node(
        self, kind: str, inputs: Sequence[Value | None], outputs: int = 1, **attributes: Any
    ) -> list[str]:
        """Add one of ONNX's operators, and return the names of its outputs."""
        names = ["" if x is None else self._name(x) for x in inputs]
        key = kind, *names, repr(attributes)
        if key not in self._nodes:
            results = [self._new_name() for _ in range(outputs)]
            self._nodes[key] = helper.make_node(kind, names, results, results[0], **attributes)
        return list(self._nodes[key].output)

    def op(
        self,
        kind: str,
        inputs: Sequence[Value],
        shape: Shape,
        dtype: DTypeLike | None = None,
        **attributes: Any,
    ) -> Tensor:
        """Add an operator that has one output, which by default has the first input's type."""
        (name,) = self.node(kind, inputs, **attributes)
        return self.tensor(name, shape, dtype or inputs[0].dtype)

    def tensor(self, name: str, shape: Shape, dtype: DTypeLike) -> Tensor:
        """Return the `Tensor` for an operator's output, and note its shape if that has a symbol.

        The graph states those shapes, because a runtime cannot infer which lengths are equal.
        Without them it takes seconds to plan its memory in a browser.
        """
        shape = tuple(x if export.is_symbolic_dim(x) else int(x) for x in shape)
        if not is_fixed(shape):
            sizes = [x if isinstance(x, int) else str(x) for x in shape]
            self._varying[name] = _describe(name, sizes, dtype)
        return Tensor(name, shape, np.dtype(dtype))

    def map(
        self, kind: str, *inputs: Value, dtype: DTypeLike | None = None, **attributes: Any
    ) -> Value:
        """Add an elementwise operator, whose output by default has the last input's type."""
        small = [unexpanded(x) for x in inputs]
        shape = lax.broadcast_shapes(*(x.shape for x in small))
        result = self.op(kind, small, shape, dtype or inputs[-1].dtype, **attributes)
        return self.expand(result, lax.broadcast_shapes(*(x.shape for x in inputs)))

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        """Convert an array to a type."""
        if isinstance(x, np.ndarray):
            return x.astype(dtype)
        return x if x.dtype == dtype else self.map("Cast", x, dtype=dtype, to=_code(dtype))

    def expand(self, x: Value, shape: Shape) -> Value:
        """Broadcast an array to a shape of the same rank."""
        if x.shape == tuple(shape):
            return x
        if isinstance(x := unexpanded(x), np.ndarray) and is_fixed(shape):
            return np.broadcast_to(x, shape)
        if x.shape == (*shape[:-1], 1) and shape[-1] <= _SHORT_AXIS:
            result = self.op("Concat", [x] * shape[-1], shape, axis=-1)
        else:
            result = self.op("Expand", [x, self.sizes(*shape)], shape)
        return dataclasses.replace(result, expands=x)

    def reshape(self, x: Value, shape: Shape) -> Value:
        """Give an array another shape."""
        if isinstance(x, np.ndarray):
            return x.reshape(shape)
        if (source := x.reshapes or x).shape == tuple(shape):
            return source
        result = self.op("Reshape", [source, self.sizes(*shape)], shape)
        return dataclasses.replace(result, reshapes=source)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        """Put an array's axes in another order."""
        if isinstance(x, np.ndarray):
            return x.transpose(order)
        shape, moved = [x.shape[k] for k in order], [k for k in order if x.shape[k] > 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        return self.op("Transpose", [x], shape, perm=list(map(int, order)))

    def reverse(self, x: Value, axes: Sequence[int]) -> Value:
        """Reverse the order of an array's elements along some axes."""
        if not axes:
            return x
        last, before_first = ints(*[-1] * len(axes)), ints(*(-1 - x.shape[k] for k in axes))
        return self.op("Slice", [x, last, before_first, ints(*axes), last], x.shape)

    def concatenate(self, parts: Sequence[Value], axis: int) -> Value:
        """Join arrays along an axis."""
        parts = [x for x in parts if x.shape[axis] != 0]
        shape = list(parts[0].shape)
        shape[axis] = sum(x.shape[axis] for x in parts)
        return self.op("Concat", parts, shape, axis=axis) if len(parts) > 1 else parts[0]

    def finish(self, outputs: Sequence[Value], names: Sequence[str] = ()) -> onnx.GraphProto:
        """Return the graph that computes some outputs, under the names given or new ones."""
        names = names or [self._new_name() for _ in outputs]
        pairs = list(zip(names, outputs, strict=True))
        nodes = [helper.make_node("Identity", [self._name(x)], [name]) for name, x in pairs]
        needed = {node.input[0] for node in nodes}
        for node in reversed(self._nodes.values()):
            if needed.intersection(node.output):
                nodes.append(node)
                needed |= _reads(node)
        constants = [x for x in self._constants.values() if x.name in needed and not self._is_body]
        results = [_describe(name, x.shape, x.dtype) for name, x in pairs]
        shapes = [x for name, x in self._varying.items() if name in needed]
        parts = self._inputs, results, constants
        return helper.make_graph(nodes[::-1], "fovjax", *parts, value_info=shapes)

    def model(self, outputs: Mapping[str, Value]) -> onnx.ModelProto:
        """Return the model that computes some named outputs."""
        return helper.make_model(
            self.finish(list(outputs.values()), list(outputs)),
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )

    def _new_name(self) -> str:
        return f"{self.label}_{next(self._numbers)}"

    def _name(self, x: Value) -> str:
        """Return the name of a tensor, or store a constant and return its name."""
        if isinstance(x, Tensor):
            return x.name
        if x.size > _SMALL and (small := unexpanded(x)).shape != x.shape:
            return self.node("Expand", [small, ints(*x.shape)])[0]
        key = x.dtype.name, x.shape, x.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(x, f"c{next(self._numbers)}")
        return self._constants[key].name


def is_fixed(shape: Shape) -> bool:
    """Return whether a shape is the same for all inputs."""
    return not any(map(export.is_symbolic_dim, shape))


def ints(*values: int) -> np.ndarray:
    """Return some fixed sizes, axes or indices as the array of int64 that ONNX's operators take."""
    return np.array(values, np.int64)


def unexpanded(x: Value) -> Value:
    """Return the smallest array of the same rank that is known to broadcast to `x`."""
    if isinstance(x, Tensor):
        return x if x.expands is None else x.expands
    for axis in range(x.ndim):
        first = x.take([0], axis)
        # Comparing bytes takes NaN to equal itself, and tells -0 from 0.
        x = first if np.broadcast_to(first, x.shape).tobytes() == x.tobytes() else x
    return x


def _reads(node: onnx.NodeProto) -> set[str]:
    """Return the names that a node reads, including those that its body reads if it is a loop."""
    inner = (_reads(x) for attribute in node.attribute for x in attribute.g.node)
    return set(node.input).union(*inner)


def _code(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _describe(name: str, shape: Sequence[int | str], dtype: DTypeLike) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _code(dtype), shape)

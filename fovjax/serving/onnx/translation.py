"""Translates a JAX function to nodes of an ONNX graph, and names what cannot be translated."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr
from jax.interpreters.partial_eval import dce_jaxpr

from fovjax.errors import InputError
from fovjax.serving.onnx.graph import Graph, Tensor, Value
from fovjax.serving.onnx.rules import RULES, Rule
from fovjax.serving.onnx.steps import Step, Variable, steps_of

_TYPES = ("bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "float32", "float64")
_TRUE = np.array(True)


def translate(graph: Graph, function: Callable[..., Any], *arguments: Any) -> Any:
    """Add to a graph the nodes that compute a JAX function.

    Args:
        graph: The graph.
        function: The function, which must be one that `jax.jit` accepts.
        *arguments: Its arguments, as pytrees of the graph's tensors.

    Returns:
        What the function returns, with the graph's tensors or NumPy arrays in place of its arrays.

    Raises:
        InputError: If a primitive that depends on the arguments has no translation.
    """
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
    closed, returned = jax.make_jaxpr(function, return_shape=True)(*shapes)
    # JAX also removes what is unused within a loop, such as the random keys of Flax's `RNN`.
    used, _ = dce_jaxpr(closed.jaxpr, [True] * len(closed.jaxpr.outvars), instantiate=True)
    pruned = ClosedJaxpr(used, closed.consts)
    results = _call(graph, pruned, jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(returned), results)


def _call(graph: Graph, closed: Any, arguments: Sequence[Value]) -> list[Value]:
    """Translate a traced function, given a flat list of arguments."""
    pairs = zip(closed.jaxpr.invars, arguments, strict=True)
    variables = [Variable(var.aval, isinstance(x, np.ndarray), x) for var, x in pairs]
    steps, outputs = steps_of(closed, variables)
    if obstacles := sorted({text for step in steps if (text := _obstacle(step))}):
        raise InputError(
            f"The model cannot be translated to ONNX, as it uses JAX's {', '.join(obstacles)}. "
            "Compute that in another way, or export to StableHLO. Nothing was written."
        )
    for step in steps:
        graph.label = name = step.primitive.name
        results = _RULES[name](graph, *map(_value, step.operands), **step.params)
        results = results if isinstance(results, list) else [results]
        for variable, result in zip(step.results, results, strict=True):
            if not variable.is_constant:
                variable.value = graph.cast(result, variable.aval.dtype)
    return list(map(_value, outputs))


def _value(x: Variable) -> Value:
    return x.value if isinstance(x.value, Tensor) else np.asarray(x.value, x.aval.dtype)


def _obstacle(step: Step) -> str:
    """Name a step's primitive if it cannot be translated, and otherwise return an empty text."""
    name = f"`{step.primitive.name}`"
    if step.primitive.name not in _RULES:
        return f"{name} {step.obstacle}".strip()
    types = (str(x.aval.dtype) for x in (*step.operands, *step.results))
    return next((f"{name} of {kind}" for kind in types if kind not in _TYPES), "")


def _scan(
    graph: Graph, *operands: Value, jaxpr: Any, length: int, reverse: bool, **params: Any
) -> list[Value]:
    """Translate `scan` to a `Loop` of a fixed length. Each turn reads one row of the arrays."""
    if "ft_in" in params:  # Later releases of JAX describe the three groups of operands as a tree.
        fixed, carried, _ = (len(list(x)) for x in params["ft_in"].unpack())
    else:
        fixed, carried = params["num_consts"], params["num_carry"]
    start, reversed_axes = operands[fixed : fixed + carried], [0] if reverse else []
    arrays = [graph.reverse(x, reversed_axes) for x in operands[fixed + carried :]]

    body, turn, state = _body(graph, start)
    rows = [body.op("Gather", [x, turn], x.shape[1:]) for x in arrays]
    results = _call(body, jaxpr, [*operands[:fixed], *state, *rows])
    inputs = [np.array(length, np.int64), _TRUE, *start]
    names = graph.node("Loop", inputs, len(results), body=body.finish([_TRUE, *results]))
    outputs = [Tensor(name, x.shape, x.dtype) for name, x in zip(names, results, strict=True)]
    stacked = [Tensor(x.name, (length, *x.shape), x.dtype) for x in outputs[carried:]]
    return [*outputs[:carried], *(graph.reverse(x, reversed_axes) for x in stacked)]


def _while(
    graph: Graph,
    *operands: Value,
    cond_jaxpr: Any,
    cond_nconsts: int,
    body_jaxpr: Any,
    body_nconsts: int,
) -> list[Value]:
    """Translate `while` to a `Loop`, whose body also says whether to go on."""
    of_cond, rest = operands[:cond_nconsts], operands[cond_nconsts:]
    of_body, start = rest[:body_nconsts], rest[body_nconsts:]
    body, _, state = _body(graph, start)
    state = _call(body, body_jaxpr, [*of_body, *state])
    (begins,) = _call(graph, cond_jaxpr, [*of_cond, *start])
    (goes_on,) = _call(body, cond_jaxpr, [*of_cond, *state])
    if begins.shape:
        raise InputError("JAX's `while` under `vmap` cannot be translated. Nothing was written.")
    inputs = [None, begins, *start]
    names = graph.node("Loop", inputs, len(start), body=body.finish([goes_on, *state]))
    return [Tensor(name, x.shape, x.dtype) for name, x in zip(names, start, strict=True)]


def _body(graph: Graph, start: Sequence[Value]) -> tuple[Graph, Tensor, list[Value]]:
    """Begin a loop's body, and return it with the number of the turn and the carried state."""
    body = Graph(graph)
    turn, _ = body.input((), np.int64), body.input((), bool)
    return body, turn, [body.input(x.shape, x.dtype) for x in start]


_RULES: dict[str, Rule] = RULES | {"scan": _scan, "while": _while}

"""Translates a JAX function to nodes of an ONNX graph, and names what cannot be translated.

The function is traced, and its equations are visited in order. Each applies one primitive, and is
computed at once if it does not depend on the inputs. Otherwise `rewrites` may replace it by simpler
primitives, and `rules` turns those into nodes.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal
from jax.interpreters.partial_eval import dce_jaxpr

from fovjax.errors import InputError
from fovjax.serving.onnx.graph import Graph, Tensor, Value, is_fixed
from fovjax.serving.onnx.rewrites import OWN_PRIMITIVES, REWRITES
from fovjax.serving.onnx.rules import RULES, Rule

_TYPE_NAMES = "bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "float32", "float64"
_TYPES = frozenset(map(np.dtype, _TYPE_NAMES))
_TRUE = np.array(True)
# The primitives that only call a traced function, each with the parameter that holds it.
_CALLS = {
    **dict.fromkeys(("checkpoint", "jit", "remat2"), "jaxpr"),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}
# JAX compiles a program for each constant that it computes, so the commonest are left to NumPy. The
# rules for the first primitives use NumPy by themselves.
_BY_RULE = ("broadcast_in_dim", "convert_element_type", "iota", "reshape", "squeeze", "transpose")
_IN_NUMPY: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "add", "exp", "floor", "log", "sin", "sqrt")},
    **{"sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative},
    **{"max": np.maximum, "min": np.minimum, "eq": np.equal, "gt": np.greater, "lt": np.less},
    "select_n": lambda which, *cases: np.choose(which, cases, mode="clip"),
}


@dataclasses.dataclass
class _Untranslated:
    """Stands for an array that ONNX cannot compute. That is a fault only if an output needs it.

    Attributes:
        causes: The names of the primitives that it depends on and that have no translation.
    """

    causes: set[str]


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
    results = _checked_call(graph, ClosedJaxpr(used, closed.consts), jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(returned), results)


def _checked_call(graph: Graph, closed: Any, arguments: Sequence[Value]) -> list[Value]:
    """Return what `_call` does, or raise an `InputError` if an output cannot be translated."""
    results = _call(graph, closed, arguments)
    if causes := sorted(_causes(results)):
        raise InputError(
            f"The model cannot be translated to ONNX, as it uses JAX's {', '.join(causes)}. "
            "Compute that in another way, or export to StableHLO. Nothing was written."
        )
    return results


def _call(graph: Graph, closed: Any, arguments: Sequence[Any]) -> list[Any]:
    """Translate a traced function, from a flat list of arguments to a flat list of results."""
    jaxpr: Any = getattr(closed, "jaxpr", closed)
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    for var, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
        values[var] = _constant(value, var)

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [_constant(x.val, x) if isinstance(x, Literal) else values[x] for x in atoms]

    for equation in jaxpr.eqns:
        results = _apply(graph, equation, read(equation.invars))
        for var, result in zip(equation.outvars, results, strict=True):
            is_empty = 0 in var.aval.shape  # Many of ONNX's operators fail on an empty array.
            values[var] = np.zeros(var.aval.shape, var.aval.dtype) if is_empty else result
    return read(jaxpr.outvars)


def _apply(graph: Graph, equation: Any, operands: list[Any]) -> list[Any]:
    """Translate one equation, and return its results."""
    name, params, outputs = equation.primitive.name, equation.params, equation.outvars
    if name in _CALLS:
        return _call(graph, params[_CALLS[name]], operands)
    if all(0 in var.aval.shape for var in outputs):
        return [None] * len(outputs)
    odd_types = [x.aval.dtype for x in (*equation.invars, *outputs) if x.aval.dtype not in _TYPES]
    sizes = [params.get("dim"), *(size for var in outputs for size in var.aval.shape)]
    is_constant = is_fixed(sizes) and not any(
        isinstance(x, Tensor | _Untranslated) for x in operands
    )
    if is_constant and (odd_types or name not in (*_BY_RULE, *OWN_PRIMITIVES)):
        return _computed(equation, operands)

    causes = _causes(operands)
    if name not in _RULES and name not in REWRITES:
        causes.add(f"`{name}`")
    elif odd_types:
        causes.add(f"`{name}` of {odd_types[0]}")
    if not causes:
        try:
            return _translated(graph, equation, operands)
        except NotImplementedError as error:
            causes.add(f"`{name}` {error}")
    return [_Untranslated(causes)] * len(outputs)


def _translated(graph: Graph, equation: Any, operands: list[Value]) -> list[Any]:
    """Translate an equation by its primitive's rewrite or rule."""
    graph.label = name = equation.primitive.name
    # JAX leaves some sizes and axes as NumPy's integers.
    params = jax.tree.map(lambda x: int(x) if isinstance(x, np.integer) else x, equation.params)
    if name in REWRITES:
        shapes = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in equation.invars]
        rewrite = jax.jit(REWRITES[name], static_argnames=tuple(params))  # It caches its traces.
        return _call(graph, rewrite.trace(*shapes, **params).jaxpr, operands)
    results = _RULES[name](graph, *operands, **params)
    pairs = zip(results if isinstance(results, list) else [results], equation.outvars, strict=True)
    return [graph.cast(result, var.aval.dtype) for result, var in pairs]


def _computed(equation: Any, operands: list[Any]) -> list[Any]:
    """Return the results of an equation whose operands are constants. It may use any primitive."""
    primitive = equation.primitive
    if function := _IN_NUMPY.get(primitive.name):
        with np.errstate(all="ignore"):
            results = function(*operands)
    else:
        results = primitive.bind(*operands, **equation.params)
    return list(
        map(_constant, results if primitive.multiple_results else [results], equation.outvars)
    )


def _constant(value: Any, var: Any) -> Any:
    """Return the value of a traced variable as a NumPy array, unless it is a random key."""
    is_key = not isinstance(var.aval.dtype, np.dtype)
    return value if is_key else np.asarray(value, var.aval.dtype)


def _causes(values: Sequence[Any]) -> set[str]:
    return {cause for x in values if isinstance(x, _Untranslated) for cause in x.causes}


def _scan(
    graph: Graph, *operands: Value, jaxpr: Any, length: int, reverse: bool, **params: Any
) -> list[Value]:
    """Translate `scan` to a `Loop` of a fixed length, which reads one row in each iteration."""
    if "ft_in" in params:  # Later releases of JAX describe the three groups of operands as a tree.
        fixed, carried, _ = (len(list(x)) for x in params["ft_in"].unpack())
    else:
        fixed, carried = params["num_consts"], params["num_carry"]
    start, reversed_axes = operands[fixed : fixed + carried], [0] if reverse else []
    arrays = [graph.reverse(x, reversed_axes) for x in operands[fixed + carried :]]

    body, iteration, state = _body(graph, start)
    rows = [body.op("Gather", [x, iteration], x.shape[1:]) for x in arrays]
    results = _checked_call(body, jaxpr, [*operands[:fixed], *state, *rows])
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
    state = _checked_call(body, body_jaxpr, [*of_body, *state])
    (begins,) = _checked_call(graph, cond_jaxpr, [*of_cond, *start])
    (goes_on,) = _checked_call(body, cond_jaxpr, [*of_cond, *state])
    if begins.shape:
        raise NotImplementedError("under `vmap`")
    inputs = [None, begins, *start]
    names = graph.node("Loop", inputs, len(start), body=body.finish([goes_on, *state]))
    return [Tensor(name, x.shape, x.dtype) for name, x in zip(names, start, strict=True)]


def _body(graph: Graph, start: Sequence[Value]) -> tuple[Graph, Tensor, list[Value]]:
    """Return a new graph for a loop's body, and its inputs for the iteration and the carry."""
    body = Graph(graph)
    iteration, _ = body.input((), np.int64), body.input((), bool)
    return body, iteration, [body.input(x.shape, x.dtype) for x in start]


_RULES: dict[str, Rule] = RULES | {"scan": _scan, "while": _while}

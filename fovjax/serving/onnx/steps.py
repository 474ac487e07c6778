"""Turns a traced JAX function into a flat list of the steps that ONNX must take.

Calls are inlined, `rewrites` are applied, and steps that no output needs are left out. Whatever
does not depend on the inputs is computed here by JAX, so it may use any primitive at all.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jax.extend.core import Literal

from fovjax._runtime import compilation
from fovjax.serving.onnx.graph import is_fixed
from fovjax.serving.onnx.rewrites import OWN_PRIMITIVES, REWRITES

# The primitives that only call a traced function, each with the parameter that holds it.
_CALLS = {
    "checkpoint": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "jit": "jaxpr",
    "remat2": "jaxpr",
}


@dataclasses.dataclass(eq=False)
class Variable:
    """An array in a list of steps.

    Attributes:
        aval: JAX's description of its shape and type.
        is_constant: Whether it is the same for all inputs.
        value: The array, once it has been computed or translated.
    """

    aval: Any
    is_constant: bool
    value: Any = None


class Step(NamedTuple):
    """One use of a primitive.

    Attributes:
        primitive: The primitive.
        params: Its parameters.
        operands: The arrays that it reads.
        results: The arrays that it makes.
        is_constant: Whether JAX can compute it now.
        obstacle: Why its rewrite could not be applied, in words that follow its name.
    """

    primitive: Any
    params: dict[str, Any]
    operands: list[Variable]
    results: list[Variable]
    is_constant: bool
    obstacle: str = ""


def steps_of(jaxpr: Any, arguments: Sequence[Variable]) -> tuple[list[Step], list[Variable]]:
    """Return the steps of a traced function that depend on its inputs, and its outputs.

    Every constant that those steps read, or that is an output, has been given its value.
    """
    every: list[Step] = []
    outputs = _inline(jaxpr, arguments, every)
    needed, steps = set(outputs), []
    for step in reversed(every):
        if any(x in needed and x.value is None for x in step.results):
            steps.append(step)
            needed.update(step.operands)
    steps.reverse()
    varying = [step for step in steps if not step.is_constant]
    read = [*outputs, *(x for step in varying for x in step.operands)]
    wanted = dict.fromkeys(x for x in read if x.is_constant and x.value is None)
    _compute([step for step in steps if step.is_constant], list(wanted))
    return varying, outputs


def _inline(closed: Any, arguments: Sequence[Variable], steps: list[Step]) -> list[Variable]:
    """Append the steps of a traced function to a list, and return its outputs."""
    jaxpr: Any = getattr(closed, "jaxpr", closed)
    known = dict(zip(jaxpr.invars, arguments, strict=True))
    for var, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
        known[var] = Variable(var.aval, True, value)

    for equation in jaxpr.eqns:
        results = _apply(equation, _read(equation.invars, known), steps)
        known.update(zip(equation.outvars, results, strict=True))
    return _read(jaxpr.outvars, known)


def _read(atoms: Sequence[Any], known: dict[Any, Variable]) -> list[Variable]:
    """Return the variable for each of a traced function's names and literals."""
    return [
        Variable(x.aval, True, np.asarray(x.val, cast(Any, x.aval).dtype))
        if isinstance(x, Literal)
        else known[x]
        for x in atoms
    ]


def _apply(equation: Any, operands: list[Variable], steps: list[Step]) -> list[Variable]:
    """Append the steps of one equation to a list, and return its results."""
    name, params, obstacle = equation.primitive.name, equation.params, ""
    if name in _CALLS:
        return _inline(params[_CALLS[name]], operands, steps)
    is_constant = name not in OWN_PRIMITIVES and all(x.is_constant for x in operands)
    sizes = [params.get("dim"), *(size for x in equation.outvars for size in x.aval.shape)]
    is_constant &= is_fixed(sizes)
    if not is_constant:  # JAX leaves some sizes and axes as NumPy's integers.
        params = jax.tree.map(lambda x: int(x) if isinstance(x, np.integer) else x, params)
    if name in REWRITES and not is_constant:
        shapes = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in operands]
        try:
            rewritten = jax.make_jaxpr(functools.partial(REWRITES[name], **params))(*shapes)
            return _inline(rewritten, operands, steps)
        except NotImplementedError as error:
            obstacle = str(error)  # This is a fault only if an output needs the step.
    results = [Variable(var.aval, is_constant) for var in equation.outvars]
    for x in results:
        if 0 in x.aval.shape:  # Many of ONNX's operators fail on an empty array.
            x.is_constant, x.value = True, np.zeros(x.aval.shape, x.aval.dtype)
    steps.append(Step(equation.primitive, params, operands, results, is_constant, obstacle))
    return results


def _compute(steps: Sequence[Step], wanted: Sequence[Variable]) -> None:
    """Give some constants their values. One program for all steps compiles faster than many."""
    given = list(dict.fromkeys(x for step in steps for x in step.operands if x.value is not None))

    def program(*values: Any) -> list[Any]:
        known = dict(zip(given, values, strict=True))
        for step in steps:
            results = step.primitive.bind(*(known[x] for x in step.operands), **step.params)
            results = results if step.primitive.multiple_results else [results]
            known.update(zip(step.results, results, strict=True))
        return [known[x] for x in wanted]

    options = compilation.options(jax.default_backend(), compilation.Effort.QUICK)
    run = jax.jit(program, compiler_options=options)
    values = run(*(x.value for x in given)) if wanted else []
    for x, value in zip(wanted, values, strict=True):
        x.value = value

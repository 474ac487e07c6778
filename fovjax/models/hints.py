"""Gives XLA hints that make a backward pass faster, without changing what it computes."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun
from jaxtyping import Array

from fovjax._runtime import devices


@jax.custom_jvp
def gradient_once(values: Any) -> Any:
    """Return the values unchanged, and make XLA compute their gradients once and store them.

    Use it on the input and the outputs of a `jnp.split`. XLA would otherwise recompute their
    gradients in each operation that uses them, and store the larger arrays that they come from.
    """
    return values


@gradient_once.defjvp
def _gradient_once_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    return primals[0], jax.lax.optimization_barrier(tangents[0])


def with_flat_products(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function that computes gradients, so that weight gradients are 2-D products on a CPU.

    A weight's gradient sums over several leading axes of two arrays, such as the windows and the
    time steps. On a CPU, XLA would first copy one of them into its transpose, which takes longer
    than the product. Once those axes are merged, it multiplies the arrays without a copy.
    """
    if devices.platform() != "cpu":
        return function

    def rewritten(*arguments: Any) -> Any:
        traced, shapes = jax.make_jaxpr(lambda: function(*arguments), return_shape=True)()
        jaxpr = traced.jaxpr.replace(eqns=list(map(_flattened, traced.eqns)))
        results = jaxpr_as_fun(ClosedJaxpr(jaxpr, traced.consts))()
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


def _flattened(equation: JaxprEqn) -> JaxprEqn:
    """Rewrite a `dot_general` over leading axes as a 2-D product, and leave other equations."""
    if equation.primitive is not jax.lax.dot_general_p:
        return equation
    (left, right), (batch, _) = equation.params["dimension_numbers"]
    if batch or not left or left != right or max(left) >= len(left):
        return equation
    options = {key: equation.params[key] for key in ("precision", "preferred_element_type")}

    def of_matrices(x: Array, y: Array) -> Array:
        product = jax.lax.dot_general(x, y, (((0,), (0,)), ((), ())), **options)
        return jax.lax.optimization_barrier(product)  # Or XLA may undo the choice of order below.

    @jax.jit
    def flat(*operands: Array) -> Array:
        x, y = (
            z.reshape(math.prod(z.shape[: len(left)]), math.prod(z.shape[len(left) :]))
            for z in operands
        )
        # The product is up to three times as fast with the wider matrix on the right.
        product = of_matrices(x, y) if x.shape[1] <= y.shape[1] else of_matrices(y, x).T
        return product.reshape(operands[0].shape[len(left) :] + operands[1].shape[len(left) :])

    (call,) = jax.make_jaxpr(flat)(*(x.aval for x in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)

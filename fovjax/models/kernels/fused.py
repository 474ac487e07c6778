"""Wraps the fused kernels as differentiable JAX functions of one window.

A *port* is a value through which the weights or the inputs enter the recurrence, such as one step's
gates. A backward kernel does only the sequential work, and returns the gradient at each port. JAX
then differentiates the ordinary code that computes the ports. So each weight gradient is one
product over all steps and windows, where a plain `custom_vjp` would form one for each window.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fovjax.geometry.frames import FUTURE
from fovjax.models import heads
from fovjax.models.kernels import decoding, reading, tape
from fovjax.models.kernels.launch import Shape, launch
from fovjax.models.layers import Linear

Memory = tuple[Float[Array, " width"], Float[Array, " width"]]  # The hidden state and the cell.

# For each head that has a kernel, how its second argument becomes the kernel's keys, values, mask.
KNOWN: dict[heads.Head, Callable[[Any], tuple[Any, ...]]] = {
    heads.unmixed: lambda known: (None, None, None),
    heads.affine: lambda known: (*known, None),
    heads.by_location: lambda known: (None, *known),
    heads.by_hidden_state: lambda known: (known[0].mT, *known[1:]),
}


class _Recurrence(NamedTuple):
    """A forward and a backward kernel, and the JAX code that leads from the inputs to the ports."""

    forward: Callable[[Any, bool], tuple[Any, Any]]  # (inputs, whether to tape) -> (results, tape)
    ports: Callable[[Any, Any], Any]  # (inputs, tape) -> ports
    backward: Callable[[Any, Any, Any], Any]  # (inputs, tape, results' gradients) -> the ports'


def read(
    layer: Linear, xs: Float[Array, "time inputs"], kept: int
) -> tuple[Memory, Float[Array, "kept width"]]:
    """Run one LSTM layer over the sequence `xs` from an empty state, in one kernel launch.

    The result is the last (hidden state, cell), and the hidden states of the last `kept` steps, as
    from `LSTM.run`.
    """
    (steps, inputs), width, low = xs.shape, len(layer.bias) // 4, layer.kernel.dtype
    sizes = {"WIDTH": width, "INPUTS": inputs, "STEPS": steps, "KEPT": kept}
    state, gates = _float32(width), Shape((steps, 4 * width), low)
    results = [state, state, _float32(kept, width)]
    tapes = [Shape((steps, tape.row(width + inputs)), low), gates, Shape((steps, width), low)]
    held = _all_weights_fit(layer)

    def forward(given: tuple[Linear, Array], taping: bool) -> tuple[Any, Any]:
        (layer, xs), skipped = given, 0 if taping else len(tapes)
        xs = xs.astype(low)  # The kernel would round them too, but only after reading them.
        options = sizes | {"HELD": held, "TAPE": taping}
        found = launch(reading.read_forward, layer, [xs], results + tapes, skipped, **options)
        return found[:3], found[3:]

    def ports(given: tuple[Linear, Array], taped: Any) -> Array:
        layer, xs = given
        through_inputs = xs.astype(low) @ jax.lax.stop_gradient(layer.kernel[:inputs])
        return _through_weights(layer, taped[0], width) + through_inputs

    def backward(given: tuple[Linear, Array], taped: Any, d_results: Any) -> Array:
        arrays = [*d_results, *taped[1:]]
        return launch(reading.read_backward, [given[0].kernel], arrays, [gates], **sizes)[0]

    hidden, cell, hiddens = _differentiable(_Recurrence(forward, ports, backward), (layer, xs))
    return (hidden, cell), hiddens


def decode(
    layer: Linear,
    readout: Linear,
    head: heads.Head,
    known: Any,
    start: tuple[Float[Array, " width"], Float[Array, " width"], Float[Array, " 6"]],
) -> Float[Array, "10 6"]:
    """Return the mean and STD of the 10 future seconds, decoded in one kernel launch.

    Args:
        layer: The decoder, which is one LSTM layer.
        readout: The layer from its hidden state to the first argument of `head`.
        head: The function that gives a second's output, which must be in `KNOWN`.
        known: The head's second argument for each second.
        start: The first hidden state, the first cell and the first input.
    """
    (width, readouts), low = readout.kernel.shape, layer.kernel.dtype
    keys, values, others = (0 if x is None else x.size // FUTURE for x in KNOWN[head](known))
    sizes: dict[str, Any] = {"HEAD": head.__name__, "WIDTH": width, "QUERY": readouts - 6}
    sizes |= {"KEYS": keys or values, "VALUES": values, "OTHERS": others, "STEPS": FUTURE}
    padded = tape.aligned(readouts)
    gates, outputs = Shape((FUTURE, 4 * width), low), _float32(FUTURE, 6)
    tapes = [Shape((FUTURE, tape.row(inputs)), low) for inputs in (width + 6, width)]
    tapes += [gates, Shape((FUTURE, width), low), _float32(FUTURE, padded), _float32(FUTURE)]
    d_ports = [gates, Shape((FUTURE, padded), low), outputs, *(_float32(*x.shape) for x in start)]
    held = _all_weights_fit(layer)

    def kernel_inputs(known: Any) -> tuple[Any, ...]:
        """Return the keys, values and mask. Attention's values are cast to the layer's type."""
        keys, values, valid = KNOWN[head](known)
        return keys, values if valid is None else values.astype(low), valid

    def forward(given: Any, taping: bool) -> tuple[Any, Any]:
        layer, readout, known, start = given
        found = launch(
            decoding.decode_forward,
            [layer.kernel, readout.kernel, layer.bias, readout.bias],
            [*kernel_inputs(known), *start],
            [outputs, *tapes],
            skipped=0 if taping else len(tapes),
            **sizes,
            TAPE=taping,
        )
        return found[0], [*found[1:], found[0]]

    def ports(given: Any, taped: Any) -> list[Array]:
        (layer, readout, known, start), (inputs, hiddens, _, _, read_out, *_) = given, taped
        linear = _through_weights(layer, inputs, width), _through_weights(readout, hiddens, width)
        return [*linear, jax.vmap(head)(read_out[:, :readouts], known).output, *start]

    def backward(given: Any, taped: Any, d_outputs: Array) -> list[Array]:
        layer, readout, known, _ = given
        weights = [layer.kernel, readout.kernel]
        arrays = [*kernel_inputs(known), d_outputs, *taped[2:]]
        return launch(decoding.decode_backward, weights, arrays, d_ports, **sizes, HELD=held)

    return _differentiable(_Recurrence(forward, ports, backward), (layer, readout, known, start))


def _differentiable(recurrence: _Recurrence, given: Any) -> Any:
    """Return the forward kernel's results for some inputs, in a form that JAX can differentiate."""
    results, taped = jax.lax.stop_gradient(_forward(recurrence, given))
    ports, fixed = recurrence.ports(given, taped), jax.lax.stop_gradient(given)
    return _with_gradient(recurrence, ports, (fixed, taped), results)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _forward(recurrence: _Recurrence, given: Any) -> tuple[Any, Any]:
    """Run the forward kernel. It writes its second result, the tape, only under a gradient."""
    return recurrence.forward(given, False)


@_forward.defjvp
def _forward_with_tape(recurrence: _Recurrence, primals: Any, tangents: Any) -> tuple[Any, Any]:
    found = recurrence.forward(primals[0], True)
    return found, jax.tree.map(jnp.zeros_like, found)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _with_gradient(recurrence: _Recurrence, ports: Any, residuals: Any, results: Any) -> Any:
    """Return the results, and send their gradient through the backward kernel to the ports."""
    return results


def _keep(recurrence: _Recurrence, ports: Any, residuals: Any, results: Any) -> tuple[Any, Any]:
    return results, residuals


def _pull_back(recurrence: _Recurrence, residuals: Any, d_results: Any) -> tuple[Any, None, None]:
    fixed, taped = residuals
    return recurrence.backward(fixed, taped, d_results), None, None


_with_gradient.defvjp(_keep, _pull_back)


def _through_weights(
    layer: Linear, taped: Float[Array, "time row"], width: int
) -> Float[Array, "time outputs"]:
    """Apply a layer to its taped inputs, which have the hidden state first and a 1 for the bias.

    The result has a row for each step, padded with zeros to a multiple of 8 columns.
    """
    rows = jnp.concatenate([layer.kernel[-width:], layer.kernel[:-width]]), layer.bias[None]
    matrix = jnp.concatenate([x.astype(taped.dtype) for x in rows])
    spare = taped.shape[-1] - len(matrix), tape.aligned(len(layer.bias)) - len(layer.bias)
    return taped @ jnp.pad(matrix, [(0, count) for count in spare])


def _all_weights_fit(layer: Linear) -> bool:
    """Return whether a kernel can keep all of a layer's weights in the GPU's shared memory.

    Only width 64 in float32 needs more than the 99 KiB of the smallest card.
    """
    return len(layer.bias) // 4 * layer.kernel.dtype.itemsize < 64 * 4


def _float32(*shape: int) -> Shape:
    return Shape(shape, jnp.float32)

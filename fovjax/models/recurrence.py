"""Implements the LSTM, dense or convolutional, and a scan that is cheap to differentiate.

Differentiating a plain scan stores every intermediate value of every step, and adds to each weight
gradient once a step. Here a step keeps only its layers' inputs, its gates and its cells, and each
weight gradient is one product over all steps and windows.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fovjax.models.hints import gradient_once
from fovjax.models.layers import Linear

Layers = tuple[Any, ...]  # Each maps its inputs, joined along their last axis, to an array.
Step = Callable[[Layers, Any, Any], tuple[Any, Any]]  # (layers, carry, x) -> (carry, y)

_WIDE_INPUT = 32  # An input of this width or more gets a product of its own in the backward pass.


class Memory(NamedTuple):
    """The state of one LSTM layer: the paper's h and c."""

    hidden: Float[Array, "*shape"]
    cell: Float[Array, "*shape"]


State = tuple[Memory, ...]  # From the lowest layer up.


@functools.partial(jax.checkpoint, prevent_cse=False)
def lstm_update(gates: Float[Array, "*batch gates"], cell: Float[Array, "*batch width"]) -> Memory:
    """Return one layer's next state from its gates (i, f, g, o) and its cell c.

    c' = σ(f + 1) c + σ(i) tanh(g) and h' = σ(o) tanh(c'). The 1 biases the forget gate, so that an
    untrained layer remembers.

    The state is float32, whatever the gates are. The backward pass computes the activations again,
    which is cheaper than storing them.
    """
    parts = gradient_once(jnp.split(gradient_once(gates), 4, axis=-1))
    i, f, g, o = (part.astype(jnp.float32) for part in parts)
    cell = nn.sigmoid(f + 1) * gradient_once(cell) + nn.sigmoid(i) * jnp.tanh(g)
    return Memory(nn.sigmoid(o) * jnp.tanh(cell), cell)


class LSTM(NamedTuple):
    """A stack of LSTM layers.

    Attributes:
        layers: For each layer, the map from its input and hidden state to all four gates. With
            convolutions as the maps, this is a ConvLSTM.
        fused: Whether to use the fused GPU kernels, which support a single dense layer.
    """

    layers: Layers
    fused: bool = False

    @classmethod
    def declare(cls, module: nn.Module, name: str, inputs: int, width: int, depth: int) -> "LSTM":
        """Register dense layers on a module as `<name>0`, `<name>1` and so on, as an LSTM.

        `inputs` is the size of one step's input, `width` is the size of each layer's state, and
        `depth` is the number of layers.
        """
        sizes = {f"{name}{k}": (width if k else inputs) + width for k in range(depth)}
        return cls(tuple(Linear.declare(module, *layer, 4 * width) for layer in sizes.items()))

    def step(self, state: State, x: Float[Array, "*grid inputs"]) -> State:
        """Return the state after one more input."""
        updated = []
        for layer, memory in zip(self.layers, state, strict=True):
            updated.append(lstm_update(layer(x, memory.hidden), memory.cell))
            x = updated[-1].hidden
        return tuple(updated)

    def run(
        self, xs: Float[Array, "time inputs"], kept: int = 0
    ) -> tuple[State, Float[Array, "kept width"]]:
        """Read a sequence, starting from an empty state. The layers must be dense.

        Returns:
            The last state, and the top layer's hidden state at each of the last `kept` steps.
        """
        if self.fused:
            from fovjax.models.kernels import fused  # This imports Triton.

            memory, hiddens = fused.read(self.layers[0], xs, kept)
            return (Memory(*memory),), hiddens
        empty = tuple(Memory(*[jnp.zeros(len(layer.bias) // 4)] * 2) for layer in self.layers)
        state, hiddens = scan(_read_step, self.layers, empty, xs, len(xs))
        return state, hiddens[len(xs) - kept :]


def _read_step(layers: Layers, state: State, x: Array) -> tuple[State, Array]:
    state = LSTM(layers).step(state, x)
    return state, state[-1].hidden


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 4))
def scan(step: Step, layers: Layers, carry: Any, xs: Any, length: int) -> tuple[Any, Any]:
    """Run `jax.lax.scan` over `step(layers, carry, x)`, with a cheaper gradient for the layers.

    The layers are `Linear`. `step` must call each exactly once, and must close over no array that
    is traced. The result is the carry after `length` steps, and the stacked outputs of all steps.
    """
    return jax.lax.scan(functools.partial(step, layers), carry, xs, length)


@scan.defjvp
def _scan_jvp(step: Step, length: int, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """Differentiate `scan`, treating a change to a layer's weights as an offset to its outputs.

    The offsets of all steps are one product of the change with the layer's inputs. JAX transposes
    that product after `vmap` has added the batch to it, so the weight gradient is one product too.
    A `custom_vjp` would be batched after transposing, and would form a gradient for each window.
    """
    (layers, carry, xs), (changes, *other_tangents) = primals, tangents

    def offset_step(carry: Any, given: tuple[Any, list[Array]]) -> tuple[Any, Any]:
        (x, offsets), inputs = given, {}

        def call(index: int, *parts: Array) -> Array:
            inputs[index] = jnp.concatenate(parts).astype(layers[index].kernel.dtype)
            return _with_fixed_weights(layers[index], parts, offsets[index])

        carry, y = step(tuple(functools.partial(call, k) for k in range(len(layers))), carry, x)
        return carry, (y, inputs)

    def offset_scan(offsets: list[Array], carry: Any, xs: Any) -> tuple[Any, Any]:
        carry, (ys, inputs) = jax.lax.scan(offset_step, carry, (xs, offsets), length)
        return (carry, ys), inputs

    zeros = [jnp.zeros((length, len(layer.bias)), layer.kernel.dtype) for layer in layers]
    result, linear, inputs = jax.linearize(offset_scan, zeros, carry, xs, has_aux=True)
    return result, linear([change(inputs[k]) for k, change in enumerate(changes)], *other_tangents)


@jax.custom_jvp
def _with_fixed_weights(layer: Linear, parts: tuple[Array, ...], zero: Array) -> Array:
    """Return `layer(*parts)`, differentiated as `layer(*parts) + zero` with constant weights."""
    return layer(*parts)


@_with_fixed_weights.defjvp
def _with_fixed_weights_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (layer, parts, _), (_, changes, offset) = primals, tangents
    pairs = [(jnp.concatenate(changes), layer.kernel)]
    if len(parts) > 1 and len(parts[0]) >= _WIDE_INPUT:
        # With a product of its own, XLA can drop the gradient of the data that an encoder reads.
        pairs = list(zip(changes, jnp.split(layer.kernel, [len(parts[0])]), strict=True))
    # The backward pass multiplies by the transposed kernel, which is made once, before the scan.
    terms = (jnp.inner(change.astype(kernel.dtype), kernel.T) for change, kernel in pairs)
    return layer(*parts), sum(terms, offset)

"""Layers as plain values, so that a model can call them inside `jax.lax.scan`.

`declare` registers a layer's parameters on a compact Flax module, and returns a pure function of
them. Flax's own layers cannot be created under a JAX transformation, and `nn.scan` blocks export
to ONNX.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


class Linear(NamedTuple):
    """y = x W + b."""

    kernel: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]

    @classmethod
    def declare(
        cls,
        module: nn.Module,
        name: str,
        inputs: int,
        outputs: int,
        init: jax.nn.initializers.Initializer | None = None,
    ) -> "Linear":
        """Register `<name>_kernel` and `<name>_bias`."""
        init = init or nn.initializers.glorot_uniform()
        return cls(
            module.param(f"{name}_kernel", init, (inputs, outputs)),
            module.param(f"{name}_bias", nn.initializers.zeros, (outputs,)),
        )

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        """Apply along the last axis."""
        y = x @ self.kernel
        return y + jnp.broadcast_to(self.bias, y.shape)


class Memory(NamedTuple):
    """The state of one LSTM layer: the paper's h and c."""

    hidden: Float[Array, "*shape"]
    cell: Float[Array, "*shape"]


State = tuple[Memory, ...]  # From the lowest layer up.


def lstm_update(gates: Float[Array, "*batch gates"], memory: Memory) -> Memory:
    """c' = σ(f + 1) c + σ(i) tanh(g) and h' = σ(o) tanh(c'). The 1 starts it out remembering."""
    i, f, g, o = jnp.split(gates, 4, axis=-1)
    cell = nn.sigmoid(f + 1) * memory.cell + nn.sigmoid(i) * jnp.tanh(g)
    return Memory(nn.sigmoid(o) * jnp.tanh(cell), cell)


class LSTM(NamedTuple):
    """Stacked LSTM layers, each with one map from its input and its state to all four gates.

    With convolutions for layers, `step` is that of a ConvLSTM.
    """

    layers: tuple[Any, ...]

    @classmethod
    def declare(cls, module: nn.Module, name: str, inputs: int, width: int, depth: int) -> "LSTM":
        """Register the layers as `<name>0`, `<name>1` and so on."""
        return cls(
            tuple(
                Linear.declare(module, f"{name}{k}", (width if k else inputs) + width, 4 * width)
                for k in range(depth)
            )
        )

    def step(self, state: State, x: Float[Array, "*grid inputs"]) -> State:
        """The state after one more input."""
        updated = []
        for layer, memory in zip(self.layers, state, strict=True):
            gates = layer(jnp.concatenate([x, memory.hidden], axis=-1))
            updated.append(lstm_update(gates, memory))
            x = updated[-1].hidden
        return tuple(updated)

    def run(self, xs: Float[Array, "time inputs"]) -> tuple[State, Float[Array, "time width"]]:
        """From an empty state: the last state, and the top layer's hidden state at each step."""
        state = []
        for layer in self.layers:
            memory, xs = _run_layer(layer, xs)
            state.append(memory)
        return tuple(state), xs


def _run_layer(layer: Linear, xs: Float[Array, "time inputs"]) -> tuple[Memory, Array]:
    """Wide inputs give their part of the gates in one product outside the scan.

    For narrow ones, storing those gates would cost more than it saves.
    """
    empty = jnp.zeros(len(layer.bias) // 4)
    hoisted = xs.shape[-1] >= len(empty)
    by_input, by_state = jnp.split(layer.kernel, [xs.shape[-1]])

    def advance(memory: Memory, x: Array) -> tuple[Memory, Array]:
        gates = x + memory.hidden @ by_state if hoisted else layer(jnp.append(x, memory.hidden))
        memory = lstm_update(gates, memory)
        return memory, memory.hidden

    inputs = Linear(by_input, layer.bias)(xs) if hoisted else xs
    return jax.lax.scan(advance, Memory(empty, empty), inputs)

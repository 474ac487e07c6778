"""Layers as plain values, so that a model can call them inside `jax.lax.scan`.

`declare` registers a layer's parameters on a compact Flax module, and returns a pure function of
them. Flax's own layers cannot be created under a JAX transformation, and `nn.scan` blocks export
to ONNX.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


class Linear(NamedTuple):
    """y = x W + b. It multiplies in the kernel's type, and returns that type."""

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

    def __call__(self, *parts: Float[Array, "*batch _"]) -> Float[Array, "*batch outputs"]:
        """Apply along the last axis, to the parts joined."""
        x = jnp.concatenate(parts, axis=-1).astype(self.kernel.dtype)
        return add_bias(x @ self.kernel, self.bias)


def add_bias(
    y: Float[Array, "*batch outputs"], bias: Float[Array, " outputs"]
) -> Float[Array, "*batch outputs"]:
    """Add in float32, so that the bias's gradient is summed in float32 too. Keep the type of y."""
    return (y.astype(jnp.float32) + jnp.broadcast_to(bias, y.shape)).astype(y.dtype)

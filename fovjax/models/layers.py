"""Defines layers as pytrees of their weights, so that a model can call them inside `jax.lax.scan`.

`declare` registers a layer's parameters on a compact Flax module, and returns a pure function of
them. Flax's own layers cannot be created under a JAX transformation, and `nn.scan` blocks export to
ONNX.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


class Linear(NamedTuple):
    """A dense layer, y = x W + b, which multiplies in the kernel's dtype and returns that dtype."""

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
        """Register the parameters `<name>_kernel` and `<name>_bias` on a module, as a layer.

        The kernel is initialised by `init`, which is Glorot uniform by default.
        """
        init = init or nn.initializers.glorot_uniform()
        kernel = module.param(f"{name}_kernel", init, (inputs, outputs))
        return cls(kernel, module.param(f"{name}_bias", nn.initializers.zeros, (outputs,)))

    def __call__(self, *parts: Float[Array, "*batch _"]) -> Float[Array, "*batch outputs"]:
        """Concatenate the parts along their last axis, and apply the layer to that axis."""
        x = jnp.concatenate(parts, axis=-1).astype(self.kernel.dtype)
        return add_bias(x @ self.kernel, self.bias)


def add_bias(
    y: Float[Array, "*batch outputs"], bias: Float[Array, " outputs"]
) -> Float[Array, "*batch outputs"]:
    """Return y + bias in the dtype of y.

    The addition is in float32, so that the bias's gradient is summed in float32 too.
    """
    return (y.astype(jnp.float32) + jnp.broadcast_to(bias, y.shape)).astype(y.dtype)

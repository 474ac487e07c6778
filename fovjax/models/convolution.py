"""Convolves equirectangular images, wrapping in longitude and padding the poles with zeros."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fovjax.models.layers import add_bias

Image = Float[Array, "rows columns inputs"]
Kernel = Float[Array, "size size inputs outputs"]
Output = Float[Array, "rows columns outputs"]

_CHANNEL_MULTIPLE = 8  # Tensor cores take bfloat16 channels in multiples of this.


class Conv(NamedTuple):
    """A convolutional layer that is a pytree, so a model can call it inside `jax.lax.scan`.

    Attributes:
        kernel: The weights, in float32.
        bias: The bias of each output channel, in float32.
        dtype: The type that the layer multiplies in and returns.
    """

    kernel: Kernel
    bias: Float[Array, " outputs"]
    dtype: Any

    @classmethod
    def declare(
        cls, module: nn.Module, name: str, inputs: int, outputs: int, size: int, dtype: Any
    ) -> "Conv":
        """Register the parameters `<name>_kernel` and `<name>_bias` on a module, as a layer.

        `inputs` and `outputs` are numbers of channels, `size` is the kernel's height and width, and
        `dtype` is the type to multiply in.
        """
        shape = (size, size, inputs, outputs)
        kernel = module.param(f"{name}_kernel", nn.initializers.glorot_uniform(), shape)
        return cls(kernel, module.param(f"{name}_bias", nn.initializers.zeros, (outputs,)), dtype)

    def __call__(self, *parts: Float[Array, "rows columns _"]) -> Output:
        """Convolve the image that the parts form when they are concatenated along channels."""
        x = jnp.concatenate([part.astype(self.dtype) for part in parts], axis=-1)
        kernel = self.kernel.astype(self.dtype)
        y = jax.lax.platform_dependent(x, kernel, cpu=convolve_on_cpu, default=convolve_padded)
        return add_bias(y, self.bias)


def convolve(x: Image, kernel: Kernel) -> Output:
    """Convolve an image with a square kernel of odd size, keeping its height and width."""
    margin = len(kernel) // 2
    return jax.lax.conv_general_dilated(
        _wrap_longitude(x, margin)[None],
        kernel,
        window_strides=(1, 1),
        padding=((margin, margin), (0, 0)),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )[0]


def convolve_padded(x: Image, kernel: Kernel) -> Output:
    """Compute `convolve`, with channels of zeros added so that tensor cores can run it.

    The lowest ConvLSTM layer needs this, as it has 129 input channels by default.
    """
    more_in, more_out = ((0, -count % _CHANNEL_MULTIPLE) for count in kernel.shape[2:])
    padded = jnp.pad(kernel, ((0, 0), (0, 0), more_in, more_out))
    return convolve(jnp.pad(x, ((0, 0), (0, 0), more_in)), padded)[..., : kernel.shape[-1]]


@jax.custom_vjp
def convolve_on_cpu(x: Image, kernel: Kernel) -> Output:
    """Compute `convolve`, with a backward pass that is fast on a CPU.

    XLA runs the convolutions of the default gradient very slowly inside a scan.
    """
    return convolve(x, kernel)


def _forward(x: Image, kernel: Kernel) -> tuple[Output, tuple[Image, Kernel]]:
    return convolve(x, kernel), (x, kernel)


def _backward(saved: tuple[Image, Kernel], gradient: Output) -> tuple[Image, Kernel]:
    x, kernel = saved
    # In this order it is the gradient that gets transposed, not the larger array of patches.
    by_kernel = jnp.tensordot(gradient, _patches(x, len(kernel)), axes=((0, 1), (0, 1))).T
    return convolve(gradient, kernel[::-1, ::-1].mT), by_kernel.reshape(kernel.shape)


convolve_on_cpu.defvjp(_forward, _backward)


def _wrap_longitude(x: Image, margin: int) -> Float[Array, "rows wider inputs"]:
    return jnp.pad(x, ((0, 0), (margin, margin), (0, 0)), mode="wrap")


def _patches(x: Image, size: int) -> Float[Array, "rows columns patch"]:
    (rows, columns, _), margin = x.shape, size // 2
    padded = jnp.pad(_wrap_longitude(x, margin), ((margin, margin), (0, 0), (0, 0)))
    shifts = [padded[i : i + rows, j : j + columns] for i in range(size) for j in range(size)]
    return jnp.concatenate(shifts, axis=-1)

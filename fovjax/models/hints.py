"""Provides identity functions that steer XLA to a faster program."""

from typing import Any

import jax
from jaxtyping import Array, Float

from fovjax._runtime import devices


@jax.custom_jvp
def gradient_once(values: Any) -> Any:
    """Return the values unchanged, and make XLA compute their gradients once and store them.

    Without this, XLA computes the gradient of a split again for each of its users, and stores the
    larger terms that go into it.
    """
    return values


@gradient_once.defjvp
def _gradient_once_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    return primals[0], jax.lax.optimization_barrier(tangents[0])


def stored_transposed(kernel: Float[Array, "inputs outputs"]) -> Float[Array, "inputs outputs"]:
    """Return the kernel unchanged, and keep XLA from folding a transpose into its gradient.

    A CPU runs the folded product at half the speed. An accelerator is not slowed, and gets no hint.
    """
    return jax.lax.optimization_barrier(kernel.T).T if devices.platform() == "cpu" else kernel

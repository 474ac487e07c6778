"""Multiplies by a small matrix exactly, in the form that is fastest on the device at hand."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax._runtime import devices
from fovjax.sphere import Arr


def small_product(
    x: Float[Arr, "*batch inner"], matrix: Float[np.ndarray | Array, "inner outer"]
) -> Float[Arr, "*batch outer"]:
    """Return x @ matrix, with no input rounded, for NumPy or JAX arrays.

    A CPU runs a product far faster than a short sum. An accelerator would launch a kernel for the
    product and store its operands, whereas it fuses a sum with the work around it.
    """
    if isinstance(x, np.ndarray) or devices.platform() == "cpu":
        with jax.default_matmul_precision("highest"):
            return x @ matrix
    return jnp.sum(x[..., None] * jnp.broadcast_to(matrix, (*x.shape, matrix.shape[1])), axis=-2)

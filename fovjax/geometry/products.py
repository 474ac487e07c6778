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
    """Return x @ matrix at full precision, for NumPy or JAX arrays.

    A CPU uses a matrix product, which it runs far faster than a sum over a short axis. An
    accelerator multiplies elementwise and sums, because XLA fuses that with the work around it.
    """
    if isinstance(x, np.ndarray) or devices.platform() == "cpu":
        with jax.default_matmul_precision("highest"):
            return x @ matrix
    return jnp.sum(x[..., None] * jnp.broadcast_to(matrix, (*x.shape, matrix.shape[1])), axis=-2)

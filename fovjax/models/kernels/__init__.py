"""Triton kernels that run a whole LSTM recurrence in one launch, on NVIDIA GPUs.

The module `choice` decides whether to use them, by running a `trial`. Only these two modules can be
imported without Triton. `fused` wraps the kernels as JAX functions, and `launch` starts them. The
other modules are Triton code, which docs/kernels.md explains.
"""

import importlib.util

import jax

from fovjax._runtime import devices

WIDTHS = (16, 32, 64)
MOST_EMBEDDING = 32
_MIN_CAPABILITY = 80  # Earlier GPUs multiply neither bfloat16 nor TensorFloat-32.


def obstacle() -> str | None:
    """Return why the kernels cannot run here, as words that follow "the fused kernels", or None."""
    if devices.compute_capability() < _MIN_CAPABILITY:
        return "need an NVIDIA GPU of compute capability 8.0 or later"
    if not all(map(importlib.util.find_spec, ("triton", "jax_triton"))):
        return "need Triton, which the extras `cuda` and `cuda12` install"
    if jax.config.values["jax_default_matmul_precision"] is not None:
        return "cannot follow `jax_default_matmul_precision`, which is set"
    return None

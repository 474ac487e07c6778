"""Compiles inputs and references quickly, in tests whose own programs are fully optimised."""

import functools

import jax

from fovjax._runtime import compilation
from fovjax.data.windows import gather_window
from tests.helpers import locate


def jit(function, **options):
    quick = compilation.options("cpu", compilation.Effort.QUICK)
    return jax.jit(
        function, compiler_options=quick | {"xla_backend_optimization_level": 0}, **options
    )


@functools.cache
def _gather():
    return jit(gather_window, static_argnames=("reads", "erase"))


def window_of(viewings, now=300, reads=("others",)):
    """The first viewing's window, as NumPy arrays."""
    return jax.device_get(_gather()(*locate(viewings, now), reads, erase=True))

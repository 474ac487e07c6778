"""Stands in for `jax_triton`, and runs each launch in Triton's interpreter between guard cells.

Everything above `triton_call` is the product's own: the wrapper, the arguments and the grid.
"""

import functools
import threading
import types

import jax
import ml_dtypes
import numpy as np
import triton.language as tl
from triton.runtime import interpreter

GUARD = 1 << 16  # Bytes on each side of a buffer.
POISON = 0xFF  # As a float of either type, NaN. So a read of it, or a cell left out, shows too.
TYPES = {"float32": tl.float32, "bfloat16": tl.bfloat16, "int32": tl.int32, "bool": tl.int1}

launches = []  # The kernel's name, its grid and its constants, for each launch that has run.
_lock = threading.Lock()  # The interpreter keeps its state in globals.


def triton_call(
    *arrays, kernel, name, out_shape, grid, compute_capability, num_warps, num_stages, **constants
):
    def run(*inputs):
        buffers = [Guarded(x) for x in (*inputs, *out_shape)]
        for buffer, x in zip(buffers, inputs, strict=False):
            buffer.array[...] = x
        with _lock, np.errstate(over="ignore"):
            launches.append((name, grid, constants))
            kernel[grid](*(buffer.pointer() for buffer in buffers), **constants)
        for argument, buffer in zip(kernel.arg_names, buffers, strict=False):
            assert buffer.is_intact(), f"{name} wrote outside {argument}"
        for argument, buffer, x in zip(kernel.arg_names, buffers, inputs, strict=False):
            assert buffer.array.tobytes() == x.tobytes(), f"{name} wrote to its input {argument}"
        return [buffer.array for buffer in buffers[len(inputs) :]]

    return jax.pure_callback(lambda *inputs: run(*map(np.asarray, inputs)), out_shape, *arrays)


class Guarded:
    def __init__(self, like):
        self.bytes = np.full(2 * GUARD + like.size * like.dtype.itemsize, POISON, np.uint8)
        self.array = self.bytes[GUARD:-GUARD].view(like.dtype).reshape(like.shape)

    def pointer(self):
        kind = tl.pointer_type(TYPES[self.array.dtype.name])
        address = np.array([self.bytes.ctypes.data + GUARD], np.uint64)
        return tl.tensor(interpreter.TensorHandle(address, kind), kind)

    def is_intact(self):
        return (self.bytes[:GUARD] == POISON).all() and (self.bytes[-GUARD:] == POISON).all()


def _values(handle):
    return handle.data.view(ml_dtypes.bfloat16) if handle.dtype.scalar.is_bf16() else handle.data


class Builder(interpreter.InterpreterBuilder):
    """Triton's own cuts bfloat16 off where a GPU rounds, and multiplies its bits as integers."""

    def cast_impl(self, source, kind):
        if kind.scalar.is_bf16():
            rounded = source.data.astype(ml_dtypes.bfloat16).view(np.uint16)
            return interpreter.TensorHandle(rounded, kind.scalar)
        if source.dtype.scalar.is_bf16():
            return interpreter.TensorHandle(_values(source).astype(np.float32), kind.scalar)
        return super().cast_impl(source, kind)

    def create_inline_asm(self, code, constraints, values, *more):
        """Products are exact here, as in XLA on a CPU, so nothing is rounded to TensorFloat-32."""
        assert code.startswith("cvt.rna.tf32")
        return types.SimpleNamespace(get_result=values.__getitem__)

    def create_dot(self, a, b, total, *precision):
        product = _values(a).astype(np.float32) @ _values(b).astype(np.float32)
        return interpreter.TensorHandle(product + total.data, total.dtype.scalar)


interpreter.interpreter_builder.__class__ = Builder
interpreter.interpreter_builder.options = interpreter.InterpreterOptions(sanitize_overflow=False)

# The interpreter swaps Triton's functions for its own anew in every call of a helper, which is most
# of its time. Nothing is compiled in this process, so they are swapped once and stay so.
_swap = interpreter._patch_lang
interpreter._patch_lang = functools.cache(lambda f: _swap(f) and interpreter._LangPatchScope())

"""Compiles the fused kernels for NVIDIA cards without a GPU, and reports their resource use."""

import contextlib
import io
import re
import tempfile
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import jax_triton
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from experiments.benchmarks.h100_part import CROSS_COMPILER
from experiments.benchmarks.measure import Figures
from fovjax import models
from fovjax.data.windows import blank_window
from fovjax.models.base import Model, forecast, param_shapes

_POINTERS = {"float32": "*fp32", "bfloat16": "*bf16", "int32": "*i32", "bool": "*i1"}


def resources(
    names: list[str], settings: Figures, others: int, dtype: str, card: int
) -> dict[str, Figures]:
    """Compile each fused kernel that some models launch, and return the GPU resources that it uses.

    Args:
        names: The models' names.
        settings: The settings that differ from the defaults, for all of the models.
        others: The number of other viewers that a window has room for.
        dtype: The precision of the matrix products in training, "bfloat16" or "float32".
            Validation and scoring are always float32.
        card: The GPU's compute capability, such as 90 for an H100.

    Returns:
        A dictionary for each kernel, keyed by the kernel's description. It has the `registers` of
        one thread, the bytes `spilled` from them to memory, the bytes of `shared` memory, and
        Triton's `version`.
    """
    launches: dict[str, Any] = {}
    for name in names:
        launches |= _launches(models.build(name, settings), others, dtype)
    return {name: _compile(card, *launch) for name, launch in launches.items()}


def _launches(model: Model, others: int, dtype: str) -> dict[str, Any]:
    """Trace a gradient, and return each launch's kernel, array types and options."""
    fused, window, found = model.with_kernels(), blank_window(), {}
    assert fused is not None
    audience = jax.tree.map(lambda x: jnp.repeat(x, others, axis=0), window.others)

    def record(*arrays: Any, kernel: Any, out_shape: Any, **options: Any) -> Any:
        detail = options.get("HEAD") or "{STEPS} steps of {INPUTS}".format(**options)
        name = f"{kernel.__name__} ({detail}{', no tape' * (options.get('TAPE') is False)})"
        if dtype == "float32" or "no tape" not in name:
            found[name] = kernel, [x.dtype.name for x in (*arrays, *out_shape)], options
        return jax.tree.map(jnp.zeros_like, out_shape)

    @jax.jit
    def total(params: Any) -> jax.Array:
        params = fused.in_bfloat16(params) if dtype == "bfloat16" else params
        return forecast(fused, params, window._replace(others=audience)).mean.sum()

    with mock.patch.object(jax_triton, "triton_call", record):
        jax.eval_shape(jax.grad(total), param_shapes(model))
    return found


def _compile(card: int, kernel: Any, dtypes: list[str], given: Figures) -> Figures:
    constants = {name: given[name] for name in kernel.arg_names if name in given}
    options = {name: given[name] for name in ("num_warps", "num_stages")}
    kinds = [_POINTERS[name] for name in dtypes] + ["constexpr"] * len(constants)
    aligned = {(k,): [["tt.divisibility", 16]] for k in range(len(dtypes))}  # As jax-triton says.
    source = ASTSource(kernel, dict(zip(kernel.arg_names, kinds, strict=True)), constants, aligned)
    knobs, log = triton.knobs, io.StringIO()
    with tempfile.TemporaryDirectory() as folder, knobs.cache.scope(), knobs.nvidia.scope():
        # On a GPU it is JAX's ptxas that assembles a kernel, and not the one that Triton brings.
        knobs.cache.dir, knobs.nvidia.dump_ptxas_log = folder, True
        knobs.nvidia.ptxas = str(next(CROSS_COMPILER.glob("nvidia/*/bin/ptxas")))
        with contextlib.redirect_stdout(log):
            compiled = triton.compile(source, GPUTarget("cuda", card, 32), options)
    usage = re.findall(r"(\d+) (registers|bytes spill stores)", log.getvalue())
    counts = {name: int(count) for count, name in usage}
    used = {"registers": counts["registers"], "spilled": counts["bytes spill stores"]}
    return used | {"shared": compiled.metadata.shared, "version": f"triton {triton.__version__}"}

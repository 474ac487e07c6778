"""Cross-compiles the fused kernels for NVIDIA GPUs, and reports their registers and memory."""

import contextlib
import io
import itertools
import re
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

from experiments.benchmarks.bench import Bench, Measurement, Row
from experiments.benchmarks.h100 import CROSS_COMPILER, LSTMS, cross_compile
from fovjax import models
from fovjax.data.model_input import blank_window
from fovjax.models.base import Model, forecast
from fovjax.models.kernels import WIDTHS
from fovjax.models.tracing import param_shapes

# The most bytes of shared memory that a kernel may have, from NVIDIA's programming guide.
SHARED_MEMORY = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024}

_POINTERS = {"float32": "*fp32", "bfloat16": "*bf16", "int32": "*i32", "bool": "*i1"}


def kernels(bench: Bench) -> Iterator[Row]:
    """Report each fused kernel's registers, spills and shared memory. This needs no GPU."""
    sizes = [*((LSTMS, width, 34) for width in WIDTHS), (("ame_location", "ame_hidden"), 64, 65)]
    builds: dict[str, Measurement] = {}
    for (names, width, slots), dtype, card in itertools.product(
        sizes, ("bfloat16", "float32"), SHARED_MEMORY
    ):
        work = f"fused kernels, width {width}, {slots} slots, {dtype}, sm_{card}"
        builds[work] = partial(resources, names, width, slots, dtype, card)
    return cross_compile(bench, builds, device="compiled only")


def resources(names: Sequence[str], width: int, slots: int, dtype: str, card: int) -> Iterator[Row]:
    """Compile each fused kernel that some models launch, and count what it uses of the GPU.

    Args:
        names: The models' names.
        width: The number of units in each LSTM layer.
        slots: The number of other viewers that a window has room for.
        dtype: The precision of the matrix products in training, "bfloat16" or "float32".
            Validation and scoring are always float32.
        card: The GPU's compute capability, such as 90 for an H100.

    Yields:
        For each kernel, the registers of one thread, the bytes that did not fit in them, and the
        bytes of shared memory. The last is marked as failed if the card does not have so much.
    """
    import triton  # It exists only for Linux, and the other parts must run without it.

    launches: dict[str, Any] = {}
    for name in names:
        launches |= _launches(models.build(name, {"width": width}), slots, dtype)
    for name, launch in launches.items():
        registers, spilled, shared = _compile(triton, card, *launch)
        row, limit = {"work": name, "version": f"triton {triton.__version__}"}, SHARED_MEMORY[card]
        fault = {"note": "failed: too much for this card"} if shared > limit else {}
        yield row | {"unit": "registers/thread", "median": registers}
        yield row | {"unit": "spilled bytes/thread", "median": spilled, "target": 0}
        yield row | {"unit": "shared bytes", "median": shared, "target": limit} | fault


def _launches(model: Model, slots: int, dtype: str) -> dict[str, Any]:
    """Trace a model's gradient, and return (kernel, dtypes, options) for each launch, by name."""
    fused, window, found = model.with_kernels(), blank_window(), {}
    assert fused is not None
    audience = jax.tree.map(lambda x: jnp.repeat(x, slots, axis=0), window.others)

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

    with mock.patch("jax_triton.triton_call", record):
        jax.eval_shape(jax.grad(total), param_shapes(model))
    return found


def _compile(
    triton: Any, card: int, kernel: Any, dtypes: list[str], given: dict[str, Any]
) -> tuple[int, int, int]:
    """Compile a kernel of `_launches`, and return its registers, spilled bytes and shared bytes."""
    constants = {name: given[name] for name in kernel.arg_names if name in given}
    options = {name: given[name] for name in ("num_warps", "num_stages")}
    kinds = [_POINTERS[name] for name in dtypes] + ["constexpr"] * len(constants)
    signature = dict(zip(kernel.arg_names, kinds, strict=True))
    aligned = {(k,): [["tt.divisibility", 16]] for k in range(len(dtypes))}  # As jax-triton says.
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    target = triton.backends.compiler.GPUTarget("cuda", card, 32)
    knobs, log = triton.knobs, io.StringIO()
    with tempfile.TemporaryDirectory() as folder, knobs.cache.scope(), knobs.nvidia.scope():
        # On a GPU it is JAX's ptxas that assembles a kernel, and not the one that Triton brings.
        knobs.cache.dir, knobs.nvidia.dump_ptxas_log = folder, True
        knobs.nvidia.ptxas = str(next(CROSS_COMPILER.glob("nvidia/*/bin/ptxas")))
        with contextlib.redirect_stdout(log):
            compiled = triton.compile(source, target, options)
    usage = re.findall(r"(\d+) (registers|bytes spill stores)", log.getvalue())
    counts = {name: int(count) for count, name in usage}
    return counts["registers"], counts["bytes spill stores"], compiled.metadata.shared

"""Ways to spend less time compiling: a cache on disk, lighter optimisation, and other threads."""

import concurrent.futures
import contextlib
import enum
import functools
import gc
import os
import re
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import platformdirs
import psutil
from jax.experimental.compilation_cache import compilation_cache

from fovjax._runtime import files, stopping

UNKNOWN = "?"  # The first character of a `digest` that identifies nothing.
_FEWEST_THREADS = 4  # Tracing holds the GIL, so one traces while the others are in XLA.
_tracing = threading.RLock()


class Effort(enum.Enum):
    """How hard the compiler tries to make a program fast.

    Attributes:
        QUICK: For a program that takes longer to compile than to run. A CPU skips expensive
            optimisations, and a GPU autotunes nothing.
        CONVOLUTIONS: For a short-lived program with convolutions. A GPU autotunes the convolutions,
            and a CPU compiles as for `FULL`.
        FULL: For a program that runs for long. A GPU autotunes its matrix products as well.
    """

    QUICK = enum.auto()
    CONVOLUTIONS = enum.auto()
    FULL = enum.auto()


# cuBLAS has nothing to compile. Triton's products are each built and timed for many sizes of tile,
# and for some of ours the default size does not build at all.
_CUBLAS = {"xla_gpu_enable_triton_gemm": False}
# On a CPU, `xla_cpu_prefer_vector_width=512` is faster, but XLA's code for `crowd` then crashes.
_OPTIONS: dict[tuple[str, Effort], dict[str, Any]] = {
    ("cpu", Effort.QUICK): {
        "xla_backend_optimization_level": 1,
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_use_fusion_emitters": False,
        "xla_cpu_parallel_codegen_split_count": 2,
    },
    ("gpu", Effort.QUICK): {
        **_CUBLAS,
        "xla_gpu_autotune_level": 0,
        "xla_disable_hlo_passes": "triton-softmax-rewriter",  # One such kernel can take seconds.
    },
    ("gpu", Effort.CONVOLUTIONS): _CUBLAS,
}


def tune_process() -> None:
    """Set up a command's process to trace and compile quickly. Call this after its imports."""
    # Tracing makes millions of short-lived objects, and each full collection would visit all that
    # the imports made.
    gc.freeze()
    gc.set_threshold(50_000)
    # A thread that feeds a device would wait 5 ms for the GIL whenever another one traces.
    sys.setswitchinterval(0.0005)
    jax.config.update("jax_include_full_tracebacks_in_locations", False)
    import threadpoolctl  # A server that only forecasts need not wait for this import.

    # The host's products are small, and idle BLAS threads would spin on cores that XLA needs.
    threadpoolctl.threadpool_limits(1, "blas")
    warnings.showwarning = functools.partial(_mend_cache, warnings.showwarning)
    keep_programs()


def disable_unrolling() -> None:
    """Turn off XLA's unrolling of loops on a CPU, for a command that runs only briefly.

    Programs then compile faster and run slightly slower. Call this before JAX starts, which is when
    XLA reads its flags. It does nothing if the user has set `--xla_backend_extra_options`.
    """
    flags, name = os.getenv("XLA_FLAGS", ""), "--xla_backend_extra_options"
    if name not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {name}=xla_cpu_disable_loop_unrolling".strip()


@functools.cache
def keep_programs() -> None:
    """Turn on JAX's compilation cache in the user's cache folder, unless it has a folder already.

    A process that cannot write there, as in a read-only container, runs without a cache.
    """
    settings = jax.config.values
    if settings["jax_persistent_cache_min_compile_time_secs"] == 1:  # That is JAX's default.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if settings["jax_compilation_cache_dir"] is None and settings["jax_enable_compilation_cache"]:
        with contextlib.suppress(OSError):
            folder = platformdirs.user_cache_path("fovjax", ensure_exists=True)
            if os.access(folder, os.W_OK):
                jax.config.update("jax_compilation_cache_dir", str(folder))
                jax.config.update("jax_compilation_cache_max_size", 2**30)
                compilation_cache.reset_cache()  # JAX looks for a folder only once by itself.


def _mend_cache(
    show: Callable[..., None], message: Warning | str, *rest: Any, **named: Any
) -> None:
    """Repair the compilation cache after a warning. `show` all but a repaired read error.

    A full disk leaves a truncated entry, which JAX never overwrites. The warning names only the
    function, so all entries of that function are deleted. So is any entry that lacks its `-atime`
    file, because such an entry keeps JAX from storing new ones.
    """
    found = re.match(r"Error (\w+) persistent compilation cache entry for '(\w+)'", str(message))
    settings, mended = jax.config.values, False
    if found and "Timeout" not in str(message):  # That is only another process with the lock.
        for entry in Path(settings["jax_compilation_cache_dir"]).glob("*-cache"):
            timed = Path(str(entry).removesuffix("cache") + "atime").exists()
            needs_time = settings["jax_compilation_cache_max_size"] > 0
            if entry.name.startswith(f"{found[2]}-") or (needs_time and not timed):
                with contextlib.suppress(OSError):  # The cache may be read-only.
                    entry.unlink()
                    mended = found[1] == "reading"
    if not mended:
        show(message, *rest, **named)


def options(platform: str, effort: Effort) -> dict[str, Any]:
    """Return the `compiler_options` of `jax.jit` for a kind of device, such as "cpu"."""
    return _applicable(_OPTIONS.get((platform, effort), {}))


def for_one_core() -> dict[str, Any]:
    """Return the `compiler_options` for a CPU device that has no second core to share work with."""
    alone = {
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
        "xla_cpu_multi_thread_eigen": False,
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # More stays in the cache.
    }
    return _applicable(alone)


def for_batches() -> dict[str, Any]:
    """Return the `compiler_options` for a batch of forecasts.

    By default, a CPU hands reductions and the operations before them to the library YNNPACK. These
    options leave them to XLA's own code, which is faster for a batch.
    """
    option = "xla_cpu_experimental_ynn_fusion_type"
    return _applicable({option: "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"})


def _applicable(wanted: dict[str, Any]) -> dict[str, Any]:
    """Return the options that XLA knows, and that the user has not set in `XLA_FLAGS`."""
    flags = os.environ.get("XLA_FLAGS", "")
    return {name: x for name, x in wanted.items() if name not in flags and _xla_knows(name, x)}


@functools.cache
def _xla_knows(name: str, value: Any) -> bool:
    """Return whether XLA accepts a compiler option, as options come and go between versions."""
    try:
        jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def cores() -> int:
    """Count the cores that this process may use, which a scheduler may keep below the host's."""
    return len(psutil.Process().cpu_affinity()) if psutil.LINUX else psutil.cpu_count() or 1


@contextlib.contextmanager
def background() -> Iterator[concurrent.futures.Executor]:
    """Yield threads to compile in. Work that has not begun when the block ends is dropped."""
    pool = concurrent.futures.ThreadPoolExecutor(max(_FEWEST_THREADS, cores()))
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def lowered(program: Any, platform: str, *arguments: Any) -> Any:
    """Trace and lower a jitted function for some arguments. Only one thread traces at a time.

    Tracing holds the GIL, so taking turns lets the first program start compiling sooner. For a CPU,
    threads take turns to lower too. Otherwise they lower in parallel, as that builds fused kernels.
    """
    with _tracing:
        traced = program.trace(*arguments)
        if platform == "cpu":
            return traced.lower()
    return traced.lower()


def awaited(future: concurrent.futures.Future[Any]) -> Any:
    """Wait for a future and return its result. Ctrl-C and SIGTERM can interrupt the wait."""
    while not future.done():
        stopping.safe_point()
        # A signal that is delivered to another thread would not end a wait without a timeout.
        concurrent.futures.wait([future], timeout=0.2)
    return future.result()


def digest(traced: Any) -> str:
    """Return a digest of what a traced program computes, its helpers and constants included.

    A program does not show the code of its Python callbacks, such as `jax.debug.print`. The digest
    of one that has any begins with `UNKNOWN`, and equals no other.
    """
    program = traced.lower()
    text = program.as_text()
    if re.search(r"custom_call @\w*callback", text):
        return UNKNOWN + uuid.uuid4().hex
    # With `jax_use_simplified_jaxpr_constants`, large constants are arguments and not in the text.
    hoisted = getattr(getattr(program, "_lowering", None), "const_args", ())
    keyless = (
        jax.random.key_data(x) if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) else x
        for x in hoisted
    )
    return files.digest([text.encode(), *(np.asarray(x).tobytes() for x in keyless)])


def shapes_of(tree: Any) -> Any:
    """Replace each array of a pytree with its shape and dtype, which is enough to compile for."""
    canonical = jax.dtypes.canonicalize_dtype
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, canonical(x.dtype)), tree)

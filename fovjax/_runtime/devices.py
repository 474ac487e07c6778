"""Describes the devices at hand, and lays work out on them."""

import contextlib
import contextvars
import functools
import os
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxlib import xla_client

from fovjax._runtime import compilation
from fovjax._runtime.compilation import Effort, cores
from fovjax.errors import InputError

_MOST_CPU_DEVICES = 8  # Each needs working memory of its own.


class _CompileOnly(NamedTuple):
    device: Any
    compiled: list[Any]


_compile_only = contextvars.ContextVar[_CompileOnly | None]("compile_only", default=None)


def split_cpu(members: int = 1) -> None:
    """Split the CPU into devices, as these models are too small to fill several cores.

    There are enough devices to score on every core, and to train so many members in the least time.
    A count that the user has set is left alone, and so is that of a JAX which is already in use.

    `members` is the number of runs in the sweep that will be trained.
    """
    if not _is_cpu_count_set():
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", _best_cpu_count(members))


def for_training(members: int) -> list[Any]:
    """Return the devices to train so many members on: all of them, but no more than the members.

    In a notebook, JAX has usually started with the whole CPU as one device, which trains at half
    the speed. The CPU is then split by a client of its own, and the user's JAX stays as it is.
    """
    if jax.process_count() > 1:  # Every process has to take part, so no device is left out.
        return jax.devices()
    if members > 1 and jax.default_backend() == "cpu" and not _is_cpu_count_set():
        return _cpu_devices(_best_cpu_count(members))[:members]
    return jax.devices()[:members]


def _is_cpu_count_set() -> bool:
    flags = os.getenv("XLA_FLAGS", "")
    return jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in flags


def _best_cpu_count(members: int) -> int:
    counts = range(min(cores(), _MOST_CPU_DEVICES), min(2 * cores(), _MOST_CPU_DEVICES) + 1)
    # The time that a round takes, padding included. Of equally quick counts, the lowest.
    return min(counts, key=lambda count: -(-members // count) * max(count / cores(), 1))


@functools.cache
def _cpu_devices(count: int) -> list[Any]:
    client: Any = xla_client.make_cpu_client(num_devices=count)
    return client.devices()


def refuse_after_fork() -> None:
    """Raise an `InputError` in a process that was forked from one which had called this.

    A forked process has none of JAX's threads, so its first computation would wait for ever.
    """
    if _first_process() != os.getpid():
        raise InputError(
            "This process was forked after a model was loaded, and JAX cannot run in it. Start "
            "workers with multiprocessing.get_context('spawn'), or call fovjax.load only in each "
            "worker, and not in the process that forks them."
        )


@functools.cache
def _first_process() -> int:
    return os.getpid()


def platform() -> str:
    """Return the kind of device that programs are traced for: `cpu`, `gpu` or `tpu`."""
    return first().platform


def compute_capability() -> int:
    """Return the compute capability of the NVIDIA GPU, as 90 for 9.0, or 0 for other devices."""
    version = getattr(first(), "compute_capability", "")
    found = re.match(r"(\d+)\.(\d)", version)  # AMD's cards have a name here, such as gfx942.
    return int(found[1] + found[2]) if found else 0


def has_fast_bfloat16() -> bool:
    """Return whether the devices multiply bfloat16 in hardware: TPUs, and GPUs from Ampere on."""
    return platform() == "tpu" or compute_capability() >= 80


def describe() -> str:
    """Return the number and kind of JAX's devices in words, such as "2 CPU devices"."""
    one, count, hosts = jax.devices()[0], jax.device_count(), jax.process_count()
    kind = "CPU" if one.platform == "cpu" else one.device_kind
    return f"{count} {kind} device{'s' * (count > 1)}" + f" in {hosts} processes" * (hosts > 1)


def in_groups(function: Callable[[Any], Any], xs: Any, size: int) -> Any:
    """Map over the first axis, with `vmap` within groups of up to `size` that take turns.

    `jax.lax.map` would compile the function a second time for a last group that is smaller. Here
    the groups are made equal, with repeats for padding.
    """
    count = len(jax.tree.leaves(xs)[0])
    if count == 1:
        return jax.tree.map(lambda y: y[None], function(jax.tree.map(lambda x: x[0], xs)))
    if size == 1:
        return jax.lax.map(function, xs)
    if size >= count:
        return jax.vmap(function)(xs)
    size = evened(count, size)
    if spare := -count % size:
        xs = jax.tree.map(lambda x: x[np.arange(count + spare) % count], xs)
    ys = jax.lax.map(function, xs, batch_size=size)
    return jax.tree.map(lambda y: y[:count], ys)


def in_cached_groups(function: Callable[[Any], Any], xs: Any, size: int) -> Any:
    """Map over the first axis: in groups that fit a CPU's cache, or at once on an accelerator."""
    return in_groups(function, xs, size) if platform() == "cpu" else jax.vmap(function)(xs)


def evened(count: int, most: int) -> int:
    """Return the smallest size of group that needs no more turns for `count` items than `most`."""
    return -(-count // -(-count // most))


def on_every_device(tree: Any) -> Any:
    """Put arrays on each local device, for the first argument of a `WindowProgram`."""
    if _stand_in() is not None:
        return compilation.shapes_of(tree)
    # By way of the host, so that a CPU's devices share the arrays and do not copy them.
    return jax.device_put(jax.device_get(tree), NamedSharding(_local_mesh(), PartitionSpec()))


class WindowProgram:
    """Compiles `function(shared, batch, *static)` so that each local device takes part of a batch.

    The arrays of `batch` are split along their first axis, and the devices' results are joined
    along theirs. The devices never wait for one another.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.__doc__ = function, function.__doc__
        self._jitted, self._lock = functools.cache(self._jit), threading.Lock()

    def __call__(self, shared: Any, batch: Any, *static: Any, effort: Effort = Effort.QUICK) -> Any:
        """Start the program, and compile it first if need be.

        `shared` goes whole to every device, and `batch` is split among them. Each new value of
        `static` is compiled anew. `effort` says how hard the compiler tries to make it fast.
        """
        with self._lock:
            program, compiling = self._jitted(_local_mesh(), effort, *static)
        if (mode := _compile_only.get()) is None:
            return program(shared, batch)
        with compiling:  # Of two threads with the same shapes, the second finds them compiled.
            lowered = compilation.lowered(program, platform(), shared, batch)
            mode.compiled.append(compiled := lowered.compile())
        shapes, shardings = compilation.shapes_of(lowered.out_info), compiled.output_shardings
        return jax.tree.map(lambda x, sharding: x.update(sharding=sharding), shapes, shardings)

    def _jit(self, mesh: Mesh, effort: Effort, *static: Any) -> tuple[Any, Any]:
        def on_device(shared: Any, batch: Any) -> Any:
            return self._function(shared, batch, *static)

        on_device.__name__ = self._function.__name__
        specs = PartitionSpec(), PartitionSpec("windows")
        layout: dict[str, Any] = {"mesh": mesh, "in_specs": specs, "out_specs": specs[1]}
        sharded = jax.shard_map(on_device, **layout, check_vma=False)
        options = compilation.options(platform(), effort)
        if (platform(), effort) == ("cpu", Effort.FULL):
            options |= compilation.for_batches()
        return jax.jit(sharded, compiler_options=options), threading.Lock()


@contextlib.contextmanager
def only_compiling(device: Any = None) -> Iterator[list[Any]]:
    """Have each `WindowProgram` compile for later calls, and return shapes in place of running.

    Args:
        device: One to trace and compile for in place of the local ones. It need not run anything.

    Yields:
        A list that the executables are added to.
    """
    outer, mode = _compile_only.get(), _CompileOnly(device or _stand_in(), [])
    token = _compile_only.set(mode)
    try:
        yield mode.compiled
    finally:
        _compile_only.reset(token)
        if outer:
            outer.compiled.extend(mode.compiled)


def is_only_compiling() -> bool:
    """Return whether the caller is within `only_compiling`."""
    return _compile_only.get() is not None


def local_count() -> int:
    """Count the devices that a `WindowProgram` splits its batch among."""
    return _local_mesh().size


def _stand_in() -> Any:
    return mode.device if (mode := _compile_only.get()) else None


def first() -> Any:
    """Return the device that programs are traced for."""
    return _stand_in() or jax.local_devices()[0]


def _local_mesh() -> Mesh:
    local = jax.local_devices() if _stand_in() is None else [_stand_in()]
    return Mesh(np.array(local), ("windows",), (AxisType.Auto,))

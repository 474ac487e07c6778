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
import psutil
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxlib import xla_client

from fovjax._runtime import compilation

_MOST_CPU_DEVICES = 8  # Each needs working memory of its own.


class _Rehearsal(NamedTuple):
    device: Any
    compiled: list[Any]


_rehearsal = contextvars.ContextVar[_Rehearsal | None]("rehearsal", default=None)


def cores() -> int:
    """Count the cores that this process may use, which a scheduler may keep below the host's."""
    return len(psutil.Process().cpu_affinity()) if psutil.LINUX else psutil.cpu_count() or 1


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


def platform() -> str:
    """Return the kind of device that programs are traced for: `cpu`, `gpu` or `tpu`."""
    return _first_device().platform


def forecasts_at_once() -> int:
    """Return how many forecasts to measure side by side: to fit a CPU's cache or fill a GPU."""
    return 96 if platform() == "cpu" else 4096


def compute_capability() -> int:
    """Return the compute capability of the NVIDIA GPU, as 90 for 9.0, or 0 for other devices."""
    version = getattr(_first_device(), "compute_capability", "")
    found = re.match(r"(\d+)\.(\d)", version)  # AMD's cards have a name here, such as gfx942.
    return int(found[1] + found[2]) if found else 0


def has_fast_bfloat16() -> bool:
    """Return whether the devices multiply bfloat16 in hardware: TPUs, and GPUs from Ampere on."""
    return platform() == "tpu" or compute_capability() >= 80


def describe() -> str:
    """Return the number and kind of JAX's devices in words, such as "2 CPU devices"."""
    first, count, hosts = jax.devices()[0], jax.device_count(), jax.process_count()
    kind = "CPU" if first.platform == "cpu" else first.device_kind
    return f"{count} {kind} device{'s' * (count > 1)}" + f" in {hosts} processes" * (hosts > 1)


def in_groups(function: Callable[[Any], Any], xs: Any, size: int) -> Any:
    """Map over the first axis, with `vmap` within groups of up to `size` that take turns.

    `jax.lax.map` would compile the function a second time for a last group that is smaller. Here
    the groups are made equal, with repeats for padding.
    """
    count = len(jax.tree.leaves(xs)[0])
    if size == 1 or count == 1:
        return jax.lax.map(function, xs)
    if size >= count:
        return jax.vmap(function)(xs)
    turns = -(-count // size)
    padded = turns * -(-count // turns)
    if padded > count:
        xs = jax.tree.map(lambda x: x[np.arange(padded) % count], xs)
    ys = jax.lax.map(function, xs, batch_size=padded // turns)
    return jax.tree.map(lambda y: y[:count], ys)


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

    def __call__(self, shared: Any, batch: Any, *static: Any, brief: bool = True) -> Any:
        """Start the program, and compile it first if need be.

        `shared` goes whole to every device, and `batch` is split among them. Each new value of
        `static` is compiled anew. `brief` asks for quick compiling rather than the fastest program.
        """
        with self._lock:
            program, compiling = self._jitted(_local_mesh(), brief, *static)
        if (rehearsal := _rehearsal.get()) is None:
            return program(shared, batch)
        with compiling:  # Of two threads with the same shapes, the second finds them compiled.
            lowered = program.lower(shared, batch)
            rehearsal.compiled.append(compiled := lowered.compile())
        shapes, shardings = compilation.shapes_of(lowered.out_info), compiled.output_shardings
        return jax.tree.map(lambda x, sharding: x.update(sharding=sharding), shapes, shardings)

    def _jit(self, mesh: Mesh, brief: bool, *static: Any) -> tuple[Any, Any]:
        def on_device(shared: Any, batch: Any) -> Any:
            return self._function(shared, batch, *static)

        on_device.__name__ = self._function.__name__
        specs = PartitionSpec(), PartitionSpec("windows")
        layout: dict[str, Any] = {"mesh": mesh, "in_specs": specs, "out_specs": specs[1]}
        sharded = jax.shard_map(on_device, **layout, check_vma=False)
        options = compilation.options(platform(), brief)
        return jax.jit(sharded, compiler_options=options), threading.Lock()


@contextlib.contextmanager
def only_compiling(device: Any = None) -> Iterator[list[Any]]:
    """Have each `WindowProgram` compile for later calls, and return shapes in place of running.

    Args:
        device: One to trace and compile for in place of the local ones. It need not run anything.

    Yields:
        A list that the executables are added to.
    """
    outer = _rehearsal.get()
    rehearsal = outer if outer and device is None else _Rehearsal(device, [])
    token = _rehearsal.set(rehearsal)
    try:
        yield rehearsal.compiled
    finally:
        _rehearsal.reset(token)


def local_count() -> int:
    """Count the devices that a `WindowProgram` splits its batch among."""
    return _local_mesh().size


def _stand_in() -> Any:
    return rehearsal.device if (rehearsal := _rehearsal.get()) else None


def _first_device() -> Any:
    return _stand_in() or jax.local_devices()[0]


def _local_mesh() -> Mesh:
    local = jax.local_devices() if _stand_in() is None else [_stand_in()]
    return Mesh(np.array(local), ("windows",), (AxisType.Auto,))

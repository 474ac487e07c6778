"""Runs a function on a batch of windows that is split among the local devices."""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from fovjax._runtime import compilation, devices
from fovjax._runtime.compilation import Effort

# The list of executables of each `only_compiling` block that the caller is in.
_collecting = contextvars.ContextVar[tuple[list[Any], ...]]("collecting", default=())


class WindowProgram:
    """Compiles `function(shared, batch, *static)` to split a batch among the local devices.

    The arrays of `batch` are split along their first axis, and the devices' results are joined
    along theirs. The devices never wait for one another.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.__doc__ = function, function.__doc__
        self._jitted, self._lock = functools.cache(self._jit), threading.Lock()

    def __call__(self, shared: Any, batch: Any, *static: Any, effort: Effort = Effort.QUICK) -> Any:
        """Start the program, and compile it first if need be.

        Args:
            shared: The arrays that every device gets whole, from `on_every_device`.
            batch: The arrays that are split among the devices.
            *static: Hashable arguments. Each new value of them is compiled anew.
            effort: How hard the compiler tries to make the program fast.
        """
        with self._lock:
            program, compiling = self._jitted(_local_mesh(), effort, *static)
        if not is_only_compiling():
            return program(shared, batch)
        with compiling:  # Of two threads with the same shapes, the second finds them compiled.
            lowered = compilation.lowered(program, devices.platform(), shared, batch)
            compiled = lowered.compile()
        for executables in _collecting.get():
            executables.append(compiled)
        shapes, shardings = compilation.shapes_of(lowered.out_info), compiled.output_shardings
        return jax.tree.map(lambda x, sharding: x.update(sharding=sharding), shapes, shardings)

    def _jit(self, mesh: Mesh, effort: Effort, *static: Any) -> tuple[Any, Any]:
        def on_device(shared: Any, batch: Any) -> Any:
            return self._function(shared, batch, *static)

        on_device.__name__ = self._function.__name__
        whole, split = PartitionSpec(), PartitionSpec("windows")
        sharded = jax.shard_map(
            on_device, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False
        )
        options = compilation.options(devices.platform(), effort)
        if (devices.platform(), effort) == ("cpu", Effort.FULL):
            options |= compilation.for_batches()
        return jax.jit(sharded, compiler_options=options), threading.Lock()


@contextlib.contextmanager
def only_compiling(device: Any = None) -> Iterator[list[Any]]:
    """Make calls of a `WindowProgram` compile without running, and return their results' shapes.

    Args:
        device: A device to compile for in place of the local ones. It need not run anything.

    Yields:
        A list that the executables are added to.
    """
    executables: list[Any] = []
    token = _collecting.set((*_collecting.get(), executables))
    try:
        with devices.standing_in(device) if device else contextlib.nullcontext():
            yield executables
    finally:
        _collecting.reset(token)


def is_only_compiling() -> bool:
    """Return whether the caller is within `only_compiling`."""
    return bool(_collecting.get())


def on_every_device(tree: Any) -> Any:
    """Put arrays on each local device, for the first argument of a `WindowProgram`."""
    if devices.has_stand_in():
        return compilation.shapes_of(tree)
    return placed(tree, NamedSharding(_local_mesh(), PartitionSpec()))


def placed(tree: Any, sharding: NamedSharding) -> Any:
    """Shard arrays that each process has whole. One that the tree holds twice is placed once.

    They go by way of the host, so that a CPU's devices share them and do not copy them.
    """
    distinct = {id(x): np.asarray(x) for x in jax.tree.leaves(tree)}
    make = jax.make_array_from_callback
    done = {key: make(x.shape, sharding, x.__getitem__) for key, x in distinct.items()}
    return jax.tree.map(lambda x: done[id(x)], tree)


def local_count() -> int:
    """Count the devices that a `WindowProgram` splits its batch among."""
    return len(devices.local())


def _local_mesh() -> Mesh:
    return Mesh(np.array(devices.local()), ("windows",), (AxisType.Auto,))

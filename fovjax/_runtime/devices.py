"""Describes the devices at hand, and splits a CPU into several."""

import contextlib
import contextvars
import functools
import os
import re
from collections.abc import Iterator
from typing import Any

import jax
from jaxlib import xla_client

from fovjax._runtime.compilation import cores
from fovjax.errors import InputError

_MOST_CPU_DEVICES = 8  # Each needs working memory of its own.

_stand_in = contextvars.ContextVar[Any]("stand_in", default=None)


def local() -> list[Any]:
    """Return the devices that programs are traced for: this process's own, or a stand-in."""
    return [_stand_in.get()] if has_stand_in() else jax.local_devices()


@contextlib.contextmanager
def standing_in(device: Any) -> Iterator[None]:
    """Trace for another device than the local ones, such as a GPU that XLA can only compile for."""
    token = _stand_in.set(device)
    try:
        yield
    finally:
        _stand_in.reset(token)


def has_stand_in() -> bool:
    """Return whether the caller is within `standing_in`."""
    return _stand_in.get() is not None


def platform() -> str:
    """Return the kind of device that programs are traced for: `cpu`, `gpu` or `tpu`."""
    return local()[0].platform


def compute_capability() -> int:
    """Return the compute capability of the NVIDIA GPU, as 90 for 9.0, or 0 for other devices."""
    version = getattr(local()[0], "compute_capability", "")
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


def split_cpu(members: int = 1) -> None:
    """Have JAX split the CPU into devices, as one small model cannot keep several cores busy.

    Nothing changes if the user has set the number of devices, or if JAX has already started.

    Args:
        members: The number of runs in the sweep that will be trained.
    """
    if not _is_cpu_count_set():
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", _best_cpu_count(members))


def for_training(members: int) -> list[Any]:
    """Return the devices for a sweep: at most `members` of them, or all of them in a cluster.

    In a notebook, JAX has usually started with the whole CPU as one device, which trains more
    slowly. The devices then come from a second CPU client, and the user's JAX stays as it is.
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
    """Return the quickest number of CPU devices: one to two a core, up to `_MOST_CPU_DEVICES`."""
    counts = range(min(cores(), _MOST_CPU_DEVICES), min(2 * cores(), _MOST_CPU_DEVICES) + 1)
    # The time is the runs on each device, times the devices on each core. Ties go to the lowest.
    return min(counts, key=lambda count: -(-members // count) * max(count / cores(), 1))


@functools.cache
def _cpu_devices(count: int) -> list[Any]:
    client: Any = xla_client.make_cpu_client(num_devices=count)
    return client.devices()


def refuse_after_fork() -> None:
    """Raise an `InputError` if this process was forked after the first call of this function.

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

"""Tells how much memory a device has, and sizes work to fit in it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import psutil

_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def of_host() -> tuple[int, int]:
    """Return the bytes of the host's memory that this process may use, and how many are free.

    A container or a scheduler such as Slurm may allow far less than the host has.
    """
    host = psutil.virtual_memory()
    total = min([host.total, *_group_limits()])
    return total, max(min(host.available, total - psutil.Process().memory_info().rss), 0)


def of_device() -> int:
    """Return the bytes that a local device has in all. A CPU's devices share the host's."""
    stats = jax.local_devices()[0].memory_stats()
    return stats["bytes_limit"] if stats else of_host()[0]


def is_exhausted(error: jax.errors.JaxRuntimeError) -> bool:
    """Return whether compiling or running a program failed for lack of memory."""
    return "RESOURCE_EXHAUSTED" in str(error)


def spare(devices: Sequence[Any]) -> int:
    """Return the bytes that a new program may take on each of these devices: half of those free."""
    stats = devices[0].memory_stats()
    if stats is None:
        return of_host()[1] // (2 * len(devices))
    return (stats["bytes_limit"] - stats["bytes_in_use"]) // 2


def needed_by(programs: Sequence[Any]) -> int:
    """Return the bytes that compiled programs take on a device, if they run in turn.

    That is the most working memory of any of them, and the largest results twice over, as those of
    one program are still held while the next runs. It is 0 if the compiler gives no figures, as a
    TPU's may not.
    """
    known = [x for program in programs if (x := program.memory_analysis())]
    results = (x.output_size_in_bytes - x.alias_size_in_bytes for x in known)
    return max((x.temp_size_in_bytes for x in known), default=0) + 2 * max(results, default=0)


def largest_that_fits(
    size: int, bytes_needed: Callable[[int], int], room: int, rounded: Callable[[int], int]
) -> int:
    """Return a size of work that fits in memory, or 1, by compiling for ever smaller sizes.

    Args:
        size: The size to try first.
        bytes_needed: Compiles for a size, and returns the bytes that this takes.
        room: The bytes that may be taken.
        rounded: Returns the largest size that can be used, up to a given one.
    """
    while True:
        size = rounded(size)
        try:
            needed = bytes_needed(size)
        except jax.errors.JaxRuntimeError as error:  # A TPU's compiler refuses what won't fit.
            if size == 1 or not is_exhausted(error):
                raise
            needed = 2 * room
        if needed <= room or size == 1:
            return size
        size = max(1, size * room // needed)


def _group_limits() -> Iterator[int]:
    """Yield the memory limits of this process's Linux control groups, and of those above them."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)  # Only version 1 names its controllers.
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # With no limit, the file says "max".
                yield int((_GROUPS / controllers / folder / name).read_text())

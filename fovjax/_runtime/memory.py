"""Tells how much memory a device has."""

from collections.abc import Sequence
from typing import Any

import jax
import psutil


def of_device() -> int:
    """Return the bytes that a local device has in all. A CPU's devices share the host's."""
    stats = jax.local_devices()[0].memory_stats()
    return stats["bytes_limit"] if stats else psutil.virtual_memory().total


def is_exhausted(error: jax.errors.JaxRuntimeError) -> bool:
    """Return whether compiling or running a program failed for lack of memory."""
    return "RESOURCE_EXHAUSTED" in str(error)


def spare(devices: Sequence[Any]) -> int:
    """Return half of the bytes that each of these local devices has free."""
    stats = devices[0].memory_stats()
    if stats is None:
        return psutil.virtual_memory().available // (2 * len(devices))
    return (stats["bytes_limit"] - stats["bytes_in_use"]) // 2

"""Measures the time and the memory that work takes in this process."""

import re
import resource
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmarks.bench import Row


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Call a function with some arguments, and return its result and the seconds that it took."""
    began = time.perf_counter()
    return work(*arguments), time.perf_counter() - began


def summary(values: Sequence[float], tail: int = 0) -> Row:
    """Return the `median`, `low` and `high` of values, leaving out `tail` percent at each end."""
    median, low, high = np.percentile(values, [50, tail, 100 - tail]).tolist()
    return {"median": median, "low": low, "high": high}


def rates(work: Callable[[], Any], count: int, repeats: int = 7) -> Row:
    """Time repeated calls of `work`, and return the `summary` of their rates in items a second.

    `work` must already be warmed up, process `count` items, and wait until the device is done.
    """
    return summary([count / timed(work)[1] for _ in range(repeats)])


def peak_host_bytes() -> int:
    """Return the most main memory that this process has held at once, in bytes."""
    if sys.platform == "linux":  # There, `getrusage` starts from the parent process's peak.
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

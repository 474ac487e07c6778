"""Takes each measurement in a new process, so that it shares no memory or devices."""

import json
import logging
import os
import pkgutil
import resource
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

Figures = dict[str, Any]

_log = logging.getLogger(__name__)


class NotMeasuredError(Exception):
    """Raised when a measurement fails or runs out of time. The message says which."""


def in_own_process(
    function: str, limit: float, env: Mapping[str, str] | None = None, **arguments: Any
) -> Any:
    """Call a function in a new process with compilation caches off, and return its result.

    Args:
        function: A function of this package, as `module:function`.
        limit: The seconds after which the process is killed.
        env: Environment variables to add.
        **arguments: The function's arguments. They and its result travel as JSON.

    Raises:
        NotMeasuredError: If the process fails, or takes over `limit` seconds.
    """
    command = [sys.executable, "-m", __name__, function, json.dumps(arguments)]
    fresh = {"JAX_ENABLE_COMPILATION_CACHE": "false", "TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1"}
    env = {**os.environ, **fresh, **(env or {})}
    try:
        left = max(limit, 0)
        done = subprocess.run(command, env=env, capture_output=True, timeout=left, text=True)
    except subprocess.TimeoutExpired:
        raise NotMeasuredError("out of time") from None
    log_output(command, done.stderr, done.stdout)
    if done.returncode:
        raise NotMeasuredError(f"failed: {(done.stderr.strip() or 'killed').splitlines()[-1]}")
    return json.loads(done.stdout.splitlines()[-1])


def importing_from(folder: Path) -> dict[str, str]:
    """Return the environment variables with which a process prefers the packages in a folder."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


def log_to(path: Path) -> None:
    """Append to a file all that each later measurement prints, such as a failure's traceback."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _log.addHandler(logging.FileHandler(path, encoding="utf-8"))
    _log.setLevel(logging.INFO)


def log_output(command: Sequence[str], *printed: str) -> None:
    """Write a command and what it has printed to the file of `log_to`, if there is one."""
    _log.info("\n".join([f"$ {shlex.join(command)}", *printed]))


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """Call a function, and return its result and the seconds that it took."""
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def rates(work: Callable[[], Any], count: int, repeats: int = 7) -> Figures:
    """Time repeated calls of `work`, and return their rates in items a second.

    The keys are `median`, `low` for the slowest call and `high` for the fastest. `work` must
    already be warmed up, process `count` items, and wait until the device is done.
    """
    each = [count / timed(work)[1] for _ in range(repeats)]
    return {"median": statistics.median(each), "low": min(each), "high": max(each)}


def peak_host_bytes() -> int:
    """Return the most main memory that this process has held at once, in bytes."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


if __name__ == "__main__":
    called = pkgutil.resolve_name(f"{__package__}.{sys.argv[1]}")
    print("\n" + json.dumps(called(**json.loads(sys.argv[2]))))

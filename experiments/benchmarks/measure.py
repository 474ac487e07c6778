"""How one figure is taken: in a process of its own, so that its memory and devices are its own."""

import json
import os
import pkgutil
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

Figures = dict[str, Any]


class NotMeasuredError(Exception):
    """A measurement failed or ran out of time. The message says which."""


def in_own_process(
    function: str, limit: float, env: Mapping[str, str] | None = None, **arguments: Any
) -> Any:
    """Call this package's `module:function` for up to `limit` seconds, with no cached program."""
    command = [sys.executable, "-m", __name__, function, json.dumps(arguments)]
    fresh = {"JAX_ENABLE_COMPILATION_CACHE": "false", "TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1"}
    try:
        done = subprocess.run(
            command,
            env={**os.environ, **fresh, **(env or {})},
            capture_output=True,
            text=True,
            timeout=max(limit, 0),
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise NotMeasuredError("out of time") from None
    if done.returncode:
        raise NotMeasuredError(f"failed: {(done.stderr.strip() or 'killed').splitlines()[-1]}")
    return json.loads(done.stdout.splitlines()[-1])


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """What a call returns, and the seconds that it took."""
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def rates(work: Callable[[], Any], count: int, repeats: int = 7) -> Figures:
    """The median, lowest and highest rate of a warm call that does `count` things and waits."""
    each = [count / timed(work)[1] for _ in range(repeats)]
    return {"median": statistics.median(each), "low": min(each), "high": max(each)}


def peak_host_bytes() -> int:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


if __name__ == "__main__":
    called = pkgutil.resolve_name(f"{__package__}.{sys.argv[1]}")
    print("\n" + json.dumps(called(**json.loads(sys.argv[2]))))

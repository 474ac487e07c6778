"""Runs a command's work that holds the GIL, such as drawing figures, in helper processes.

They are forked as the command starts, so they share its imports and none of JAX's threads. Without
them, as in a notebook, the caller does the same work itself.
"""

import atexit
import concurrent.futures
import contextlib
import importlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from fovjax._runtime.compilation import awaited, cores

_MOST = 4

_pool: concurrent.futures.Executor | None = None


def start(module: str) -> None:
    """Fork the helpers, which import `module` at once. Call this before anything else uses JAX.

    None is started on a single core, in a process that has begun threads, or outside Linux, where
    forking is not safe.
    """
    global _pool
    if not _pool and sys.platform == "linux" and cores() > 1 and threading.active_count() == 1:
        context = multiprocessing.get_context("fork")
        _pool = concurrent.futures.ProcessPoolExecutor(_count(), context, _set_up, (module,))
        _pool.submit(int)  # The first task makes the pool fork.
        atexit.register(_pool.shutdown)


def begin(function: Callable[[], Any]) -> None:
    """Have a helper, if there is one, start on a function that caches its result on disk.

    The caller must still call the function. It then finds the result, or meets the same error.
    """
    with contextlib.suppress(concurrent.futures.BrokenExecutor):
        if _pool:
            _pool.submit(function)


def shared_out(function: Callable[[slice], list[Any]]) -> Iterator[Any]:
    """Distribute a list of jobs among the helpers, and return an iterator over their results.

    Args:
        function: Takes a slice of the list, does those jobs, and returns a result for each.

    Returns:
        The results in the order of the list. Taking the first waits for all of the jobs.
    """
    count, begun = _count(), []
    # If a helper is killed, as when memory runs short, the caller does all the jobs.
    with contextlib.suppress(concurrent.futures.BrokenExecutor):
        if _pool:
            begun = [_pool.submit(function, slice(k, None, count)) for k in range(count)]

    def results() -> Iterator[Any]:
        done = []
        with contextlib.suppress(concurrent.futures.BrokenExecutor):
            done = list(map(awaited, begun))
        done = done or [function(slice(None))]
        yield from (done[k % len(done)][k // len(done)] for k in range(sum(map(len, done))))

    return results()


def _count() -> int:
    return min(cores(), _MOST)


def _set_up(module: str) -> None:
    """Make a helper ignore Ctrl-C, exit when the command does, and import `module`."""

    def end_with_command() -> None:
        command = multiprocessing.parent_process()
        assert command is not None
        command.join()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_command, daemon=True).start()
    importlib.import_module(module)

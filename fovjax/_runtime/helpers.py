"""Lends a command some processes for work that holds Python's lock, such as drawing figures.

They are forked as the command starts, so they share its imports and none of JAX's threads. Without
them, as in a notebook, the same work is done in turn.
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
    """Fork the processes, which import `module` at once. Call this before anything else uses JAX.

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
    """Have a helper get ahead with work whose result is kept on disk, if there is a helper.

    The caller must still do the work itself. It then finds the result, or meets the same error.
    """
    with contextlib.suppress(concurrent.futures.BrokenExecutor):
        if _pool:
            _pool.submit(function)


def shared_out(function: Callable[[slice], list[Any]]) -> Iterator[Any]:
    """Begin a list of jobs in the helpers, and return an iterator over the results in their order.

    `function` is given a slice of the jobs, does those, and returns a result for each.
    """
    count, begun = _count(), []
    # A helper may have been killed, as when memory ran short.
    with contextlib.suppress(concurrent.futures.BrokenExecutor):
        if _pool:
            begun = [_pool.submit(function, slice(k, None, count)) for k in range(count)]

    def results() -> Iterator[Any]:
        done = list(map(awaited, begun)) or [function(slice(None))]
        yield from (done[k % len(done)][k // len(done)] for k in range(sum(map(len, done))))

    return results()


def _count() -> int:
    return min(cores(), _MOST)


def _set_up(module: str) -> None:
    """Leave Ctrl-C to the command, and end with it, however it ends."""

    def end_with_command() -> None:
        command = multiprocessing.parent_process()
        assert command is not None
        command.join()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_command, daemon=True).start()
    importlib.import_module(module)

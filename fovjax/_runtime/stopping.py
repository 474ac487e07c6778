"""Lets Ctrl-C and SIGTERM stop a command, at a point from which it can still save its work."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

_held: list[int] | None = None  # Within `held_back`, the signal that waits for a safe point.


def on_signals() -> None:
    """Make SIGTERM raise `KeyboardInterrupt` as Ctrl-C does. Only commands call this.

    Schedulers send SIGTERM repeatedly, so all but the first are ignored while the command saves its
    work. A second Ctrl-C stops it at once.
    """

    def stop(number: int, frame: Any) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if _held is None or _held:
            raise KeyboardInterrupt(number)
        _held.append(number)

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)


@contextlib.contextmanager
def held_back() -> Iterator[None]:
    """Defer Ctrl-C and SIGTERM to the next `safe_point`, or to the end of the block.

    An exception that is raised inside a library's write may leave one of its locks held, and then
    the library hangs as it is closed.
    """
    global _held
    _held = []
    try:
        yield
        safe_point()
    finally:
        _held = None


def safe_point() -> None:
    """Raise `KeyboardInterrupt` in the main thread if a signal has been held back."""
    if _held and threading.current_thread() is threading.main_thread():
        raise KeyboardInterrupt(*_held)

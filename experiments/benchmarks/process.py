"""Runs Python in a new process with a time limit, and records what it prints and when."""

import logging
import os
import pickle
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]

# Each piece of a process's output, after the seconds since the start at which it arrived. The last
# piece is empty, and marks the end of the process.
Transcript = list[tuple[float, str]]

log = logging.getLogger(__name__)  # It gets every command line, and all that the command printed.


class NotMeasuredError(Exception):
    """Raised when a measurement fails or runs out of time. The message says which."""


def run(
    arguments: Sequence[str], limit: float, env: Mapping[str, str], cwd: Path = ROOT
) -> Transcript:
    """Run Python with some arguments, and return what it wrote to standard output and error.

    Args:
        arguments: The command line, after the name of the interpreter.
        limit: The seconds after which the process is killed.
        env: All of its environment variables.
        cwd: The folder to run in.

    Raises:
        NotMeasuredError: If the process fails or is killed.
    """
    command, transcript, began = [sys.executable, *arguments], [], time.monotonic()
    with subprocess.Popen(
        command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        assert process.stdout is not None
        watchdog = threading.Timer(limit, process.kill)
        watchdog.daemon = True  # Or Ctrl-C would wait for it.
        watchdog.start()
        # This reads pieces and not lines, because a progress bar does not end its line.
        while piece := os.read(process.stdout.fileno(), 2**16):
            transcript.append((time.monotonic() - began, piece.decode(errors="replace")))
    watchdog.cancel()
    seconds, printed = time.monotonic() - began, "".join(piece for _, piece in transcript)
    log.info(f"$ {shlex.join(command)}\n{printed}")
    if process.returncode:
        last_line = (printed.strip() or "killed").splitlines()[-1]
        raise NotMeasuredError("out of time" if seconds >= limit else f"failed: {last_line}")
    return [*transcript, (seconds, "")]


def call(
    function: Callable[[], Iterable[Any]], limit: float, env: Mapping[str, str] | None = None
) -> list[Any]:
    """Call a picklable function in a new process, and return a list of what it yields.

    JAX's and PyTorch's compilation caches are off there, and `env` has any further environment
    variables. `limit` and the errors are as for `run`.
    """
    uncached = {"JAX_ENABLE_COMPILATION_CACHE": "false", "TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1"}
    log.info(f"# {function}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "call.pickle")
        path.write_bytes(pickle.dumps(function))
        run(["-m", __name__, str(path)], limit, {**os.environ, **uncached, **(env or {})})
        return pickle.loads(path.read_bytes())


def importing_from(folder: Path) -> dict[str, str]:
    """Return the environment variables with which a process prefers the packages in a folder."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


def with_caches_in(folder: Path) -> dict[str, str]:
    """Return a whole environment in which prepared data and compiled programs go to a folder."""
    env = {name: x for name, x in os.environ.items() if "COMPILATION_CACHE" not in name}
    caches = {"XDG_CACHE_HOME": str(folder), "TFDS_DATA_DIR": str(folder / "tfds")}
    return env | caches | {"PYTHONDONTWRITEBYTECODE": ""}


if __name__ == "__main__":  # This is the new process of `call`. The result replaces the function.
    file = Path(sys.argv[1])
    file.write_bytes(pickle.dumps(list(pickle.loads(file.read_bytes())())))

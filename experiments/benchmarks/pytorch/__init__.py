"""Holds the peers, which are fovjax's models written in PyTorch, and the loop that trains them.

Only the process that trains a peer imports the other modules here, and that process has no JAX.
"""

import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from experiments.benchmarks.bench import Row

FOLDER = Path(sys.prefix, "peer")  # Where `make peer` puts PyTorch, with the Triton that it needs.
MISSING = "needs PyTorch, which `make peer` installs"


def is_installed() -> bool:
    """Return whether `make peer` has installed PyTorch, or this environment has its own."""
    return (FOLDER / "installed").exists() or importlib.util.find_spec("torch") is not None


def train(*arguments: Any) -> Iterator[Row]:
    """Import PyTorch, and yield the row that this package's `training.train` returns."""
    from experiments.benchmarks.pytorch import training

    yield training.train(*arguments)

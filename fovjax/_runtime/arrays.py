"""Saves and restores pytrees of arrays through Orbax, and checks that they come back whole."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import orbax.checkpoint as ocp

from fovjax._runtime import files
from fovjax.errors import InputError

_one_at_a_time = threading.Lock()  # Orbax numbers its operations in global state.


def digest(tree: Any) -> str:
    """Return a digest of a pytree's values. Orbax itself would not notice a changed byte."""
    return files.digest(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(tree))


def save(path: Path, tree: Any) -> None:
    """Write a pytree to a new folder. In a cluster, only the calling process takes part."""
    with _checkpointer() as checkpointer:
        checkpointer.save(path.absolute(), args=ocp.args.StandardSave(jax.device_get(tree)))
    for marker in path.glob("commit_success.txt"):  # It has a local path, and exports travel.
        marker.write_bytes(b"Checkpoint commit was successful\n")
    if jax.process_count() > 1:  # See `_checkpointer`: a later Orbax must not lose them quietly.
        restore(path, tree, digest(tree))


def restore(path: Path, like: Any, expected_digest: str | None) -> Any:
    """Read a pytree of NumPy arrays from a folder.

    Args:
        path: The folder that `save` wrote.
        like: A pytree with the shapes and types to expect.
        expected_digest: The arrays' `digest`, or None if it is not known.

    Raises:
        InputError: If the arrays cannot be read, or are not the ones expected.
    """
    target = jax.tree.map(lambda x: np.broadcast_to(np.zeros((), x.dtype), x.shape), like)
    try:
        with _checkpointer() as checkpointer:
            tree = checkpointer.restore(path.absolute(), args=ocp.args.StandardRestore(target))
    except MemoryError:
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds, a bare one among them.
        for file in filter(Path.is_file, path.rglob("*")):
            file.read_bytes()  # A disk or a permission that fails is an OSError, and not damage.
        raise InputError(f"{path} is damaged: its arrays cannot be read.") from error
    if jax.tree.map(np.shape, tree) != jax.tree.map(np.shape, target):
        raise InputError(f"{path} is damaged: its arrays do not have this model's shapes.")
    if expected_digest not in (None, digest(tree)):
        raise InputError(f"{path} is damaged: its arrays are not the ones that were saved.")
    return tree


@contextlib.contextmanager
def _checkpointer() -> Iterator[ocp.Checkpointer]:
    """Yield an Orbax checkpointer that works alone, as process 0.

    Whatever its options say, Orbax writes NumPy arrays only on process 0, and elsewhere leaves an
    empty checkpoint without a word. A cluster's leader can have any index.
    """
    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    as_first = mock.patch.object(jax, "process_index", return_value=0)
    with _one_at_a_time, as_first if jax.process_count() > 1 else contextlib.nullcontext():
        handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
        with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            yield checkpointer

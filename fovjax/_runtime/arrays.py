"""Saves and restores pytrees of arrays through Orbax, and checks that they come back unchanged."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
import tensorstore

from fovjax._runtime import files
from fovjax.errors import InputError

_one_at_a_time = threading.Lock()  # Orbax numbers its operations in global state.


def digest(tree: Any) -> str:
    """Return a digest of a pytree's values. Orbax itself would not notice a changed byte."""
    return files.digest(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(tree))


def save(path: Path, tree: Any) -> None:
    """Write a pytree to a new folder. In a cluster, any one process may do so without the rest."""
    tree, alone = jax.device_get(tree), _this_process_alone()
    handler: ocp.CheckpointHandler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    if jax.process_index() > 0:
        writers = ocp.type_handlers.create_type_handler_registry(
            (np.ndarray, _AnyProcessWriter()),
            (jax.Array, ocp.type_handlers.get_type_handler(jax.Array)),  # Or Orbax logs a warning.
        )
        handler = ocp.PyTreeCheckpointHandler(
            type_handler_registry=writers, multiprocessing_options=alone
        )
    with _one_at_a_time, ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
        checkpointer.save(path.absolute(), tree)
    for marker in path.glob("commit_success.txt"):  # It names a local path, and exports are shared.
        marker.write_bytes(b"Checkpoint commit was successful\n")
    if jax.process_count() > 1:  # Here Orbax could leave arrays out without an error.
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
    alone = _this_process_alone()
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    try:
        with _one_at_a_time, ocp.Checkpointer(handler, multiprocessing_options=alone) as reader:
            tree = reader.restore(path.absolute(), args=ocp.args.StandardRestore(target))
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


def _this_process_alone() -> ocp.options.MultiprocessingOptions:
    index = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=index, active_processes={index})


class _AnyProcessWriter(ocp.type_handlers.NumpyHandler):
    """Writes NumPy arrays in Orbax's usual layout, on whichever process calls it.

    Orbax's own handler writes only on process 0, but a cluster's leader can have any index.
    """

    async def serialize(self, values: Sequence[Any], infos: Sequence[Any], args: Any = None) -> Any:
        for value, info in zip(values, infos, strict=True):
            folder = {"driver": "file", "path": f"{info.parent_dir}/ocdbt.process_0/"}
            store = {"driver": "ocdbt", "base": folder, "path": info.name}
            spec = {"driver": "zarr", "kvstore": store}
            stored = await tensorstore.open(spec, create=True, dtype=value.dtype, shape=value.shape)
            await stored.write(value)
        return []  # No write is still under way.

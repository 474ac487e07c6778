"""Orbax checkpoints of a sweep: every member's state, without padding, by round."""

from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from fovjax.errors import InputError
from fovjax.training.run import RunState


class Checkpoints:
    """The newest two checkpoints in a folder."""

    def __init__(self, directory: Path) -> None:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(directory.absolute(), options=options)

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, *exception: object) -> None:
        self._manager.close()

    def save(self, state: RunState) -> None:
        """Store a state that is on the host."""
        self._manager.save(int(state.round[0]), args=ocp.args.StandardSave(state))

    def restore(self, like: RunState) -> RunState | None:
        """The newest state, on the host, or None if there is none. `like` gives the shapes."""
        step = self._manager.latest_step()
        if step is None:
            return None
        folder = self._manager.directory / str(step)
        try:
            return jax.device_get(restore_checked(folder / "default", like))
        except InputError as error:
            raise InputError(f"{error} Delete {folder} to resume from before it.") from error


def restore_checked(path: Any, like: Any) -> Any:
    """Read a pytree onto the default device. Damage is an `InputError`, and so is a wrong shape."""
    sharding = jax.numpy.zeros(()).sharding
    target = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), like)
    try:
        with ocp.StandardCheckpointer() as checkpointer:
            tree = checkpointer.restore(Path(path).absolute(), target)
    except Exception as error:  # Orbax and TensorStore raise many kinds, a bare one among them.
        raise InputError(f"{path} is damaged: its arrays cannot be read.") from error
    if jax.tree.map(lambda x: x.shape, tree) != jax.tree.map(lambda x: x.shape, like):
        raise InputError(f"{path} is damaged: its arrays do not have this model's shapes.")
    return tree

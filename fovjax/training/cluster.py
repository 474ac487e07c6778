"""One sweep over the devices of many hosts.

The first process leads: it alone reads data and writes files. It sends each sweep to the others,
which need no shared disk, and all of them run the same rounds.
"""

import typing
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils

from fovjax import memory, models
from fovjax.errors import InputError
from fovjax.models.base import Model
from fovjax.settings import Member, Recipe
from fovjax.training import sweep
from fovjax.training.run import Run, RunState, TrainingData

_WORDS = 2**20  # In one broadcast. A fixed size is compiled once.


def join(coordinator: str | None, processes: int | None, index: int | None) -> None:
    """Call before any other use of JAX. With no coordinator, JAX asks Slurm or the TPU VM."""
    # Unless it is told otherwise, the coordinator would listen on every address of its host.
    by_hand: dict[str, Any] = {
        "coordinator_bind_address": coordinator,
        "cluster_detection_method": "deactivate",
    }
    try:
        jax.distributed.initialize(
            coordinator, processes, index, **(by_hand if coordinator else {})
        )
    except ValueError as error:
        raise InputError(
            f"No cluster to join: {error} Outside Slurm and TPU VMs, give --coordinator, "
            "--num_processes and --process_id."
        ) from None
    # The first collective gives up after seconds. Later ones wait while the leader reads data.
    _broadcast({})


def lead(
    name: str, run: Run, members: Sequence[Member], data: TrainingData, state: RunState
) -> sweep.CompiledSweep:
    """Compile a sweep, here and on any other process. Every round must then be run and fetched."""
    if jax.process_count() == 1:
        return sweep.CompiledSweep(run, members, data)
    job = {
        "name": name,
        "settings": models.settings_of(run.model),
        "recipe": run.recipe.model_dump_json(),
        "members": [list(member) for member in members],
        "room": memory.spare(jax.local_devices()),  # All must arrive at the same groups.
        "arrays": serialization.to_state_dict(jax.device_get((data, state))),
    }
    return sweep.CompiledSweep(run, members, data, room=_broadcast(job)["room"])


def follow(class_of: Callable[[str], type[Model]]) -> None:
    """Take part in each sweep that the leader sends, until it is done with them."""
    while job := _broadcast({}):
        model = models.build(class_of(job["name"]), job["settings"])
        run = Run(model, Recipe.model_validate_json(job["recipe"]))
        members = [Member(*member) for member in job["members"]]
        like = _skeleton(TrainingData), sweep.state_shapes(run, members)
        data, state = serialization.from_state_dict(like, job["arrays"])
        compiled = sweep.CompiledSweep(run, members, data, room=job["room"])
        placed = compiled.place(state)
        for _ in range(int(state.round[0]), run.recipe.rounds):
            placed = compiled.advance(placed)
            compiled.fetch(placed)
    jax.distributed.shutdown()


def dismiss() -> None:
    """Let the other processes go, if there are any. The leader goes on with its own devices."""
    if jax.distributed.is_initialized():
        _broadcast({})
        jax.distributed.shutdown()


def _broadcast(message: dict[str, Any]) -> dict[str, Any]:
    """The leader's message, on every process."""
    data, chunk = serialization.msgpack_serialize(message), 4 * _WORDS
    whole, rest = multihost_utils.broadcast_one_to_all(np.array(divmod(len(data), chunk)))
    size = int(whole) * chunk + int(rest)
    pieces = (data[start : start + chunk].ljust(chunk) for start in range(0, size, chunk))
    sent = [multihost_utils.broadcast_one_to_all(np.frombuffer(x, np.int32)) for x in pieces]
    return serialization.msgpack_restore(b"".join(x.tobytes() for x in sent)[:size])


def _skeleton(kind: Any) -> Any:
    """Nested named tuples with nothing in them, to pour arrays into."""
    if not hasattr(kind, "_fields"):
        return 0
    return kind(*map(_skeleton, typing.get_type_hints(kind).values()))

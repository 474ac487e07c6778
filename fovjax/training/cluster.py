"""Runs one sweep over the devices of many hosts.

One process leads: it alone reads data, scores and writes files. It sends each sweep to the others,
which need no shared disk, and all of them run the same rounds.
"""

import itertools
import os
import re
import socket
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
import pydantic
from flax import serialization
from jax.experimental import multihost_utils

from fovjax import models
from fovjax._runtime import memory
from fovjax.data.corpus import Corpus
from fovjax.data.inputs import PackedInput
from fovjax.data.series import InputSpec
from fovjax.errors import InputError
from fovjax.models.base import Model, specs_of, with_specs
from fovjax.training import sweep
from fovjax.training.functions import Functions
from fovjax.training.recipe import Member, Recipe
from fovjax.training.run import Run, RunState, TrainingData

_WORDS = 2**20  # The 32-bit words in one broadcast. A fixed size is compiled only once.
_TIMEOUT_MS = 14 * 24 * 3600 * 1000  # A lost host is noticed sooner, by its missing heartbeat.
_LOOPBACK = "127.0.1.1"  # What Debian and Ubuntu resolve a host's own name to.
_SPECS = pydantic.TypeAdapter(list[InputSpec])
_messages = itertools.count()


def join(coordinator: str | None, processes: int | None, index: int | None) -> None:
    """Connect to the other processes. Call this before any other use of JAX.

    Args:
        coordinator: The coordinator's host and port. If it is None, JAX asks Slurm or the TPU VM
            for all three arguments.
        processes: The number of processes.
        index: This process's index among them.

    Raises:
        InputError: If no cluster is found, or a Slurm node's GPUs cannot be shared equally. Also
            if this is process 0, and the others could not reach it at the coordinator's address.
    """
    options: dict[str, Any]
    if coordinator:
        # Unless it is told otherwise, the coordinator would listen on every address of its host.
        bind = os.getenv("JAX_COORDINATOR_BIND_ADDRESS", coordinator)
        if index == 0:
            _check_address(bind)
        options = {"coordinator_bind_address": bind, "cluster_detection_method": "deactivate"}
    else:
        options = {"local_device_ids": slurm_gpus(os.environ)}
    try:
        jax.distributed.initialize(coordinator, processes, index, **options)
    except ValueError as error:
        raise InputError(
            f"No cluster to join: {error} Outside Slurm and TPU VMs, give the coordinator's "
            "address, the number of processes and this process's id."
        ) from None


def _check_address(address: str) -> None:
    """Raise an `InputError` unless this host can listen at HOST:PORT for other processes."""
    host, _, port = address.rpartition(":")
    try:
        family, *_, place = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        if place[0] != _LOOPBACK:
            socket.create_server(place, family=family).close()
    except OSError as error:  # JAX would crash on this.
        raise InputError(
            f"Process 0 cannot listen at {address}: {error}. Give --coordinator an address of its "
            "own host, and a port that is free."
        ) from None
    if place[0] == _LOOPBACK:
        raise InputError(
            f"On this host, {host} stands for {_LOOPBACK}, which no other host can reach. Give "
            "--coordinator the host's IP address, or 127.0.0.1 if all processes run here."
        )


def slurm_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """Return the indices of the node's GPUs that this Slurm task uses, or None to let JAX choose.

    `environment` holds the process's environment variables.

    JAX gives each task one GPU, which leaves the rest idle where a node has fewer tasks than GPUs.

    Raises:
        InputError: If the node's GPUs cannot be divided equally among its tasks.
    """
    needed = ("SLURM_STEP_TASKS_PER_NODE", "SLURM_NODEID", "SLURM_LOCALID", "CUDA_VISIBLE_DEVICES")
    if "JAX_LOCAL_DEVICE_IDS" in environment or not all(map(environment.get, needed)):
        return None
    layout, node, task, visible = (environment[name] for name in needed)
    # Slurm writes two nodes of 4 tasks and one of 3 as "4(x2),3".
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", layout)
    tasks = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))][int(node)]
    gpus = len(visible.split(","))
    asked = re.findall(r"(?:^|:)(\d+)(?=,|$)", environment.get("SLURM_GPUS_PER_TASK", ""))
    each = sum(map(int, asked))  # Slurm writes a number, or kinds and numbers, as in "a100:2".
    if gpus in (1, each):  # The task sees only its own.
        return list(range(gpus))
    if gpus % tasks and not each:
        raise InputError(
            f"This node's {gpus} GPUs cannot be shared equally among its {tasks} tasks. "
            "Give srun --ntasks-per-node=1."
        )
    each = each or gpus // tasks
    return list(range(each * int(task), each * (int(task) + 1)))


def elect(claim: Sequence[int]) -> bool:
    """Elect the process with the highest `claim` as leader, and return whether it is this one.

    A claim measures what a host has on disk, such as checkpoints. A fixed index would not do,
    because a TPU slice renumbers its processes at each start. Claims are compared as tuples, and
    the lowest index wins a tie.
    """
    if jax.process_count() == 1:
        return True
    claims = multihost_utils.process_allgather(np.array(claim, np.int32)).tolist()
    return claims.index(max(claims)) == jax.process_index()


def lead(
    name: str, run: Run, members: Sequence[Member], data: TrainingData, state: RunState
) -> sweep.CompiledSweep:
    """Send a sweep to the other processes, and compile it here while they do the same.

    The caller must then run and fetch every round, because the others wait for it in each one.

    Args:
        name: The name by which the other processes look up the model's class.
        run: The model and its recipe.
        members: The runs to train.
        data: The windows to train and validate on.
        state: The state that every process begins from.
    """
    job = {
        "name": name,
        "settings": models.settings_of(run.model),
        "inputs": _SPECS.dump_json(specs_of(run.model)),
        "recipe": run.recipe.model_dump_json(),
        "bfloat16": run.bfloat16,
        "compares_losses": run.compares_losses,
        "fused": run.model == run.model.with_kernels(),
        "members": [member.stored() for member in members],
        "varied": models.as_json(run.varied),
        "room": memory.spare(jax.local_devices()),  # Every process must choose the same groups.
        "arrays": serialization.to_state_dict(jax.device_get((data, state))),
    }
    return sweep.CompiledSweep(run, members, data, room=_broadcast(job)["room"])


def follow(
    class_of: Callable[[str], type[Model]], functions_of: Callable[[str], Functions]
) -> None:
    """Take part in each sweep that the leader sends, until it calls `dismiss`.

    Args:
        class_of: Returns a model's class, given the name that the leader sends.
        functions_of: Returns the user's functions for that model's recipe.
    """
    while job := _broadcast(None):
        specs = _SPECS.validate_json(job["inputs"])
        model = with_specs(models.build(class_of(job["name"]), job["settings"]), specs)
        model = (model.with_kernels() if job["fused"] else None) or model
        recipe, given = Recipe.model_validate_json(job["recipe"]), functions_of(job["name"])
        run = Run(model, recipe, job["bfloat16"], job["varied"], given, job["compares_losses"])
        members = list(map(Member.of, job["members"]))
        corpus = _skeleton(Corpus)._replace(inputs={x.name: PackedInput(x) for x in specs})
        blank = _skeleton(TrainingData)._replace(train=corpus, validation=corpus)
        like = blank, sweep.state_shapes(run, members)
        data, state = serialization.from_state_dict(like, job["arrays"])
        for _ in sweep.CompiledSweep(run, members, data, room=job["room"]).rounds(state):
            pass
    jax.distributed.shutdown()


def dismiss() -> None:
    """Let the other processes exit. Call this last, as a TPU slice stops when any one leaves."""
    if jax.distributed.is_initialized():
        _broadcast({})
        jax.distributed.shutdown()


def _broadcast(message: dict[str, Any] | None) -> dict[str, Any]:
    """Return the leader's message on every process. The other processes pass None.

    They wait at a barrier on their hosts while the leader reads data or scores, because a
    collective operation would time out.
    """
    ocp.multihost.get_barrier_sync_fn()(key=f"message_{next(_messages)}", timeout_ms=_TIMEOUT_MS)

    def send(array: np.ndarray) -> np.ndarray:
        return multihost_utils.broadcast_one_to_all(array, is_source=message is not None)

    data, chunk = serialization.msgpack_serialize(message), 4 * _WORDS
    whole, rest = send(np.array(divmod(len(data), chunk)))
    size = int(whole) * chunk + int(rest)
    pieces = (data[start : start + chunk].ljust(chunk) for start in range(0, size, chunk))
    sent = [send(np.frombuffer(piece, np.int32)) for piece in pieces]
    return serialization.msgpack_restore(b"".join(x.tobytes() for x in sent)[:size])


def _skeleton(kind: Any) -> Any:
    """Return nested named tuples with placeholder leaves, for `from_state_dict` to fill."""
    if not hasattr(kind, "_fields"):
        return 0
    return kind(*map(_skeleton, typing.get_type_hints(kind).values()))

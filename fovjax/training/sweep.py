"""Many runs as one compiled program: `jit(shard_map(vmap(run)))` over the members."""

import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import psutil
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from fovjax.data.protocol import WindowSet
from fovjax.settings import Member
from fovjax.training.run import Run, RunState, TrainingData

_MEMBERS, _SHARED = PartitionSpec("members"), PartitionSpec()


def training_data(train: WindowSet, validation: WindowSet) -> TrainingData:
    """Index the training windows by moment, so that a batch can take several of one."""
    moments = np.stack([train.addresses.video, train.addresses.now], axis=-1)
    _, first, count = np.unique(moments, axis=0, return_index=True, return_counts=True)
    moment = jax.numpy.asarray(np.repeat(np.stack([first, count], axis=-1), count, axis=0))
    return TrainingData(
        train.corpus, train.addresses, moment, validation.corpus, validation.addresses
    )


def stack(members: Sequence[Member]) -> Member:
    """One array for each field."""
    return Member(*map(np.array, zip(*members, strict=True)))


def cpu_devices_for(members: int) -> int:
    """How many devices to split the CPU into. These models are too small to fill several cores.

    Each device holds its own copy of the data, so there are 8 at most.
    """
    cores = os.cpu_count() or 1
    counts = range(1, min(members, 2 * cores, 8) + 1)
    # The time that a round takes, padding included. Of equally quick counts, the lowest.
    return min(counts, key=lambda count: -(-members // count) * max(count / cores, 1))


class CompiledSweep:
    """Members spread over devices, and the program that advances them all by a round.

    The members are padded with repeats to fill the devices. States that go in through `place` and
    come out through `fetch` have none of that padding, so they suit any number of devices.
    """

    def __init__(
        self,
        run: Run,
        members: Sequence[Member],
        data: TrainingData,
        devices: Sequence[Any] | None = None,
        memory: int | None = None,
    ) -> None:
        """Compile. Members that need over `memory` bytes on a device take turns, in groups."""
        devices = list(devices or jax.devices())[: len(members)]
        self._run, self._count = run, len(members)
        self._mesh = jax.make_mesh((len(devices),), ("members",), (AxisType.Auto,), devices=devices)
        self._data = jax.device_put(data, NamedSharding(self._mesh, _SHARED))
        self._unpadded = stack(members)
        memory = memory or _spare_memory(devices)

        per_device = -(-len(members) // len(devices))
        self.group = per_device
        while True:
            self._padded = len(devices) * self.group * -(-per_device // self.group)
            self._members = self.place(self._unpadded)
            self._advance = self._compile()
            needed = self._advance.memory_analysis().temp_size_in_bytes
            if needed <= memory or self.group == 1:
                break
            self.group = max(1, self.group * memory // needed)

    def start(self) -> RunState:
        """Every member before its first step, on the host."""
        return jax.device_get(jax.jit(jax.vmap(self._run.start))(self._unpadded))

    def place(self, tree: Any) -> Any:
        """Pad the member axis and spread it over the devices."""
        index = np.arange(self._padded) % self._count
        padded = jax.tree.map(lambda x: x[index], tree)
        return jax.device_put(padded, NamedSharding(self._mesh, _MEMBERS))

    def advance(self, state: RunState) -> RunState:
        """One more round. The placed state that goes in is used up."""
        return self._advance(self._data, self._members, state)

    def fetch(self, state: RunState) -> RunState:
        """A copy on the host, without the padding."""
        return jax.tree.map(lambda x: np.array(x)[: self._count], state)

    def _compile(self) -> Any:
        def on_device(data: TrainingData, members: Member, state: RunState) -> RunState:
            # `lax.map` is a `vmap` over each group in turn. There is usually just one.
            return jax.lax.map(
                lambda one: self._run.advance(data, *one), (members, state), batch_size=self.group
            )

        sharded = jax.shard_map(
            on_device,
            mesh=self._mesh,
            in_specs=(_SHARED, _MEMBERS, _MEMBERS),
            out_specs=_MEMBERS,
            check_vma=False,  # The zero state of an LSTM's scan is the same on every device.
        )
        state = jax.eval_shape(jax.vmap(self._run.start), self._members)
        return jax.jit(sharded, donate_argnums=2).lower(self._data, self._members, state).compile()


def _spare_memory(devices: Sequence[Any]) -> int:
    """Half of what each device has free. CPU devices share the host's memory."""
    stats = devices[0].memory_stats()
    if stats is None:
        return psutil.virtual_memory().available // (2 * len(devices))
    return (stats["bytes_limit"] - stats["bytes_in_use"]) // 2

"""Many runs as one compiled program: `jit(shard_map(vmap(run)))` over the members."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import psutil
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from fovjax import memory
from fovjax.models.base import Params
from fovjax.settings import Member
from fovjax.training.run import Run, RunState, TrainingData

_MEMBERS, _SHARED = PartitionSpec("members"), PartitionSpec()


def stack(members: Sequence[Member]) -> Member:
    """One array for each field."""
    return Member(*map(np.array, zip(*members, strict=True)))


def cores() -> int:
    """Those that this process may use, which a scheduler may keep below the host's."""
    return len(psutil.Process().cpu_affinity()) if psutil.LINUX else psutil.cpu_count() or 1


def cpu_devices_for(members: int) -> int:
    """How many devices to split the CPU into. These models are too small to fill several cores.

    Each device needs working memory of its own, so there are 8 at most.
    """
    counts = range(1, min(members, 2 * cores(), 8) + 1)
    # The time that a round takes, padding included. Of equally quick counts, the lowest.
    return min(counts, key=lambda count: -(-members // count) * max(count / cores(), 1))


def start(
    run: Run, members: Sequence[Member], data: TrainingData, params: Params | None = None
) -> RunState:
    """Every member before its first step, on the host. With `params`, each begins from those."""
    if params is None:
        return jax.device_get(jax.jit(jax.vmap(run.start))(stack(members)))

    def in_turn(params: Params, data: TrainingData) -> RunState:
        return jax.lax.map(lambda member: run.start_from(params, data, member), stack(members))

    return jax.device_get(jax.jit(in_turn)(params, data))


def state_shapes(run: Run, members: Sequence[Member]) -> RunState:
    """The shape and type of each array of a sweep's state."""
    return jax.eval_shape(jax.vmap(run.start), stack(members))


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
        room: int | None = None,
        side_by_side: bool | None = None,
    ) -> None:
        """Compile. Members that need over `room` bytes on a device take turns, in groups.

        On a CPU they take turns one by one, unless `side_by_side`: one member fits the cache.
        """
        if devices is None:  # Every process has to take part, so a cluster leaves no device out.
            devices = jax.devices()[: len(members) if jax.process_count() == 1 else None]
        self._run, self._count = run, len(members)
        self._mesh = jax.sharding.Mesh(np.array(devices), ("members",), (AxisType.Auto,))
        self._data = self._put(data, _SHARED)
        room = room or memory.spare(self._mesh.local_devices)

        per_device = -(-len(members) // len(devices))
        if side_by_side is None:
            side_by_side = devices[0].platform != "cpu"
        self.group = per_device if side_by_side else 1
        while True:
            self._padded = len(devices) * self.group * -(-per_device // self.group)
            self._members = self.place(stack(members))
            self._advance = self._compile()
            needed = self._advance.memory_analysis().temp_size_in_bytes
            if needed <= room or self.group == 1:
                break
            self.group = max(1, self.group * room // needed)

    def place(self, tree: Any) -> Any:
        """Pad the member axis and spread it over the devices."""
        index = np.arange(self._padded) % self._count
        return self._put(jax.tree.map(lambda x: x[index], tree), _MEMBERS)

    def advance(self, state: RunState) -> RunState:
        """One more round. The placed state that goes in is used up."""
        return self._advance(self._data, self._members, state)

    def fetch(self, state: RunState) -> RunState:
        """A copy on the host, without the padding."""
        if jax.process_count() > 1:
            state = jax.jit(_same, out_shardings=NamedSharding(self._mesh, _SHARED))(state)
        return jax.tree.map(lambda x: np.array(x)[: self._count], state)

    def _put(self, tree: Any, spec: PartitionSpec) -> Any:
        """Each process has the whole of every array, and gives its own devices their parts."""
        sharding = NamedSharding(self._mesh, spec)
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__),
            jax.device_get(tree),
        )

    def _compile(self) -> Any:
        def on_device(data: TrainingData, members: Member, state: RunState) -> RunState:
            # `lax.map` is a `vmap` over each group in turn.
            group = self.group if self.group > 1 else None
            return jax.lax.map(
                lambda one: self._run.advance(data, *one), (members, state), batch_size=group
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


def _same(tree: Any) -> Any:
    return tree

"""Trains the members of a sweep that share a compiled program, `jit(shard_map(vmap(run)))`."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from fovjax._runtime import compilation, memory
from fovjax._runtime.compilation import Effort
from fovjax._runtime.devices import for_training
from fovjax._runtime.groups import evened, in_groups
from fovjax._runtime.sharded import placed
from fovjax.errors import DeviceMemoryError
from fovjax.models.base import Model, Params
from fovjax.models.tracing import convolves, side_by_side
from fovjax.training.recipe import Member
from fovjax.training.run import NOT_INITIALISED, Run, RunState, TrainingData

_MEMBERS, _SHARED = PartitionSpec("members"), PartitionSpec()
# If a device trains on fewer windows than this, full optimisation or building the fused kernels
# would take longer than it saves.
BRIEF_WINDOWS = 300_000
# The same limit for tuning a GPU's matrix products. An H100 trains an LSTM on this many windows in
# 15 s, of which tuning would save a fifth.
_UNTUNED_WINDOWS = 50_000_000


def stack(members: Sequence[Member], keys: Iterable[str] = ()) -> Member:
    """Return one `Member` of arrays over all members, with only the settings named in `keys`."""
    seed, learning_rate, horizon, settings = zip(*members, strict=True)
    own = {key: np.array([x[key] for x in settings], np.float32) for key in keys}
    return Member(np.array(seed), np.array(learning_rate), np.array(horizon), own)


def start(
    run: Run, members: Sequence[Member], data: TrainingData, params: Params | None = None
) -> RunState:
    """Return every member's state before its first round, on the host.

    To fine-tune, give the `params` that every member begins from. Their validation loss is then
    taken on `data`. Otherwise the state is blank, and the first round draws the weights, which
    saves compiling a program for that.
    """
    if params is None:
        shapes = state_shapes(run, members)
        blank = jax.tree.map(lambda x: np.broadcast_to(np.zeros((), x.dtype), x.shape), shapes)
        return blank._replace(round=blank.round + NOT_INITIALISED)

    def in_turn(params: Params, data: TrainingData) -> RunState:
        start_from = functools.partial(run.start_from, params, data)
        return jax.lax.map(start_from, stack(members, run.varied))

    return jax.device_get(jax.jit(in_turn)(params, data))


def state_shapes(run: Run, members: Sequence[Member]) -> RunState:
    """Return the shape and dtype of each array in a sweep's state, without computing any."""
    one = jax.eval_shape(run.start, jax.tree.map(lambda x: x[0], stack(members, run.varied)))
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((len(members), *x.shape), x.dtype), one)


def is_brief(run: Run, members: int, devices: int) -> bool:
    """Return whether a sweep is too short for fused kernels or full optimisation to pay off."""
    return _windows(run, members, devices) < BRIEF_WINDOWS and not _is_heavy(run.model)


def effort_for(run: Run, members: int, devices: Sequence[Any], is_long: bool = False) -> Effort:
    """Return how hard the compiler should optimise a sweep of `members` on some devices.

    `is_long` treats it as a long run, however few its steps. On the fused kernels the effort is
    always low, because they leave XLA few matrix products to tune.
    """
    if run.model == run.model.with_kernels():
        return Effort.QUICK
    least = _UNTUNED_WINDOWS if devices[0].platform == "gpu" else BRIEF_WINDOWS
    is_heavy = convolves(run.model) if devices[0].platform == "gpu" else _is_heavy(run.model)
    repays = is_long or is_heavy or _windows(run, members, len(devices)) >= least
    return Effort.FULL if repays else Effort.QUICK


def _is_heavy(model: Model) -> bool:
    """Return whether a model's windows are far more work than those of the paper's LSTMs."""
    return convolves(model) or model.training_flops() > 0


def _windows(run: Run, members: int, devices: int) -> int:
    """Return how many windows the busiest device trains on."""
    return run.recipe.steps * run.recipe.batch * -(-members // devices)


class CompiledSweep:
    """Distributes members over devices, and holds the program that advances them all by a round.

    The members are padded with repeats to fill the devices. States that go in through `place` and
    come out through `fetch` have none of that padding, so they suit any number of devices.

    Attributes:
        group: How many members a device trains at once. Such groups run one after another.
        program: The compiled program.
        fits: Whether the program stays within `room`. It is False only if a group of one does not.
    """

    def __init__(
        self,
        run: Run,
        members: Sequence[Member],
        data: TrainingData,
        devices: Sequence[Any] | None = None,
        room: int | None = None,
        group: int | None = None,
        thorough: bool = False,
    ) -> None:
        """Compile the program. Nothing is put on the devices until it first runs.

        Args:
            run: The model and its recipe.
            members: The runs to train.
            data: The windows to train and validate on.
            devices: The devices to use. The default is those of `for_training`.
            room: The bytes of working memory that a device has. Groups shrink until they fit. The
                default is the memory that is spare now.
            group: The group size to try first. The default is all of a device's members if
                `side_by_side` allows that, and otherwise 1.
            thorough: Whether to compile as for a long run, even if this one is brief.

        Raises:
            DeviceMemoryError: If even one member is too large for a device.
        """
        devices = devices or for_training(len(members))
        self._run, self._members, self._data, self._thorough = run, members, data, thorough
        self._mesh = jax.sharding.Mesh(np.array(devices), ("members",), (AxisType.Auto,))
        room = room or memory.spare(self._mesh.local_devices)

        per_device = -(-len(members) // len(devices))
        group = group or (per_device if side_by_side(run.model, devices[0].platform) else 1)

        def bytes_needed(size: int) -> int:
            self.group, self._padded = size, len(devices) * (per_device + -per_device % size)
            self.program = self._compile()
            self.fits = (needed := memory.needed_by([self.program])) <= room
            return needed

        try:
            memory.largest_that_fits(group, bytes_needed, room, lambda x: evened(per_device, x))
        except jax.errors.JaxRuntimeError as error:
            self._explain(error)

    def rounds(self, state: RunState) -> Iterator[RunState]:
        """Train from a state to the end, and yield the state on the host after each round.

        Raises:
            DeviceMemoryError: If a device runs out of memory.
        """
        try:
            on_devices = self.place(state)
            for _ in range(max(int(state.round[0]), 0), self._run.recipe.rounds):
                on_devices = self.advance(on_devices)
                yield self.fetch(on_devices)
        except jax.errors.JaxRuntimeError as error:
            self._explain(error)

    def place(self, tree: Any) -> Any:
        """Distribute the members' arrays over the devices, repeating members to fill them evenly.

        The first axis of each array in `tree` is that of the members.
        """
        index = np.arange(self._padded) % len(self._members)
        return self._put(jax.tree.map(lambda x: x[index], tree), _MEMBERS)

    def advance(self, state: RunState) -> RunState:
        """Train every member for one round, and return the new state, still on the devices.

        `state` must come from `place` or from this method. Its memory is reused, so it cannot be
        used again.
        """
        return self.program(*self._constants, state)

    def fetch(self, state: RunState) -> RunState:
        """Copy a state from the devices to the host, without the members that `place` repeated."""
        if jax.process_count() > 1:
            state = jax.jit(_identity, out_shardings=NamedSharding(self._mesh, _SHARED))(state)
        return jax.tree.map(lambda x: np.array(x)[: len(self._members)], state)

    @functools.cached_property
    def _constants(self) -> tuple[TrainingData, Member]:
        return self._put(self._data, _SHARED), self.place(stack(self._members, self._run.varied))

    def _put(self, tree: Any, spec: PartitionSpec) -> Any:
        return placed(tree, NamedSharding(self._mesh, spec))

    def _compile(self) -> Any:
        def on_device(data: TrainingData, members: Member, state: RunState) -> RunState:
            return in_groups(lambda x: self._run.advance(data, *x), (members, state), self.group)

        specs = _SHARED, _MEMBERS, _MEMBERS
        sharded = jax.shard_map(
            on_device,
            mesh=self._mesh,
            in_specs=specs,
            out_specs=_MEMBERS,
            check_vma=False,  # The zero state of an LSTM's scan is the same on every device.
        )
        effort = effort_for(self._run, self._padded, list(self._mesh.devices), self._thorough)
        shardings = tuple(NamedSharding(self._mesh, spec) for spec in specs)
        options = compilation.options(platform := self._mesh.devices[0].platform, effort)
        fills_cores = platform == "cpu" and len(self._mesh.local_devices) >= compilation.cores()
        if fills_cores and not convolves(self._run.model):
            options |= compilation.for_one_core()
        program = jax.jit(
            sharded, in_shardings=shardings, donate_argnums=2, compiler_options=options
        )
        padded = [self._members[0]] * self._padded
        inputs = self._data, stack(padded, self._run.varied), state_shapes(self._run, padded)
        return compilation.lowered(program, platform, *compilation.shapes_of(inputs)).compile()

    def _explain(self, error: jax.errors.JaxRuntimeError) -> NoReturn:
        """Raise the error again, as a `DeviceMemoryError` if the device ran out of memory."""
        if not memory.is_exhausted(error):
            raise error
        remat = ", or set its `remat`" if hasattr(self._run.model, "remat") else ""
        raise DeviceMemoryError(
            f"{type(self._run.model).__name__} does not fit in a device's memory, training "
            f"{self.group} at a time. Lower its `batch` from {self._run.recipe.batch}{remat}."
        ) from error


def _identity(tree: Any) -> Any:
    return tree

"""Drives a sweep from the host: resumes, compiles, shows progress and saves checkpoints."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import importlib
import logging
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from fovjax._runtime import memory, progress, stopping
from fovjax._runtime.compilation import awaited
from fovjax.data.protocol import WindowSet
from fovjax.geometry.frames import FUTURE
from fovjax.models.base import Model, Params
from fovjax.models.kernels import choice
from fovjax.models.kernels.trial import Sample
from fovjax.training import checkpoints, cluster, sweep
from fovjax.training.recipe import Member, Recipe, as_text
from fovjax.training.run import Run, RunState, TrainingData

CHECKPOINT_SECONDS = 10  # Rounds that are quicker than this share a checkpoint.

_log = logging.getLogger(__name__)


class Training:
    """Trains one model's sweep, from its newest checkpoint if there is one.

    Args:
        name: The model's name, for the log and for the other processes of a cluster.
        run: The model and its recipe.
        members: The runs to train.
        data: Returns the training data. It is called only if something is left to train.
        checkpoint_dir: The folder in which checkpoints are read and written, or None for none.
        params: The parameters to fine-tune if there is no checkpoint. By default, each member draws
            its own.
        kernels: Whether to use the fused GPU kernels.
    """

    def __init__(
        self,
        name: str,
        run: Run,
        members: Sequence[Member],
        data: Callable[[], TrainingData],
        checkpoint_dir: Path | None,
        params: Params | None = None,
        kernels: choice.Setting = "auto",
    ) -> None:
        self._name, self._run, self._members, self._params = name, run, members, params
        self._checkpoint_dir, self._state, self._is_announced = checkpoint_dir, None, False
        alike = {key: x for key, x in members[0].settings.items() if key not in run.varied}
        self._title = " ".join([name, *(f"{key}={as_text(x)}" for key, x in alike.items())])
        if checkpoint_dir and checkpoints.newest_first(checkpoint_dir):
            self._state = checkpoints.restore(checkpoint_dir, sweep.state_shapes(run, members))
        self._done = 0 if self._state is None else int(self._state.round[0])
        self._data = None if self.finished else data()
        self._sweeps: dict[Model, concurrent.futures.Future[sweep.CompiledSweep]] = {}
        if self._data is not None:
            brief = sweep.is_brief(run, len(members), jax.device_count())
            sample = sample_of(run, -(-len(members) // jax.device_count()), self._data)
            self._choice = choice.Choice(run.model, kernels, sample, brief)

    @property
    def finished(self) -> bool:
        """Whether the last round has been trained."""
        return self._done == self._run.recipe.rounds

    def compile_in(self, pool: concurrent.futures.Executor) -> None:
        """Start compiling in the background, so that another model can train meanwhile."""
        if self._data is not None:
            if self._checkpoint_dir:
                _summary_writer()  # Importing is far slower once other threads are tracing.
            room = memory.spare(jax.local_devices())  # Measured before any sweep holds memory.
            likeliest, work = self._choice.likeliest, (self._members, self._data)
            build = functools.partial(sweep.CompiledSweep, room=room)
            self._sweeps[likeliest] = pool.submit(build, self._run_of(likeliest), *work)
            self._choice.compile_in(pool)

    def leaves_room(self) -> bool:
        """Wait until the sweep is compiled, and return whether other work may share its devices.

        That is so if it was compiled ahead of time, and fits in its half of their memory.
        """
        if self.finished or not self._sweeps:
            return self.finished
        self._announce()
        with contextlib.suppress(Exception):  # `finish` meets the same error.
            return awaited(self._sweeps[self._choice.likeliest]).fits
        return False

    def finish(self, tensorboard_dir: Path | None = None) -> RunState:
        """Train every member to the end, and return the final state on the host.

        Losses are written to any `tensorboard_dir` after each round. If training is interrupted,
        the last whole round is saved.

        Raises:
            DeviceMemoryError: If the sweep does not fit in a device's memory.
        """
        if self._state is not None and self.finished:
            return self._state
        recipe, members, saved_round = self._run.recipe, self._members, self._done
        compiled, state = self._compiled()
        rounds, saved_at = compiled.rounds(state), time.monotonic()
        first = recipe.step_after(self._done)
        part = f".{self._checkpoint_dir and self._checkpoint_dir.name}"  # Parts share a folder.
        writer = tensorboard_dir and _summary_writer()(str(tensorboard_dir), filename_suffix=part)
        logged = {"disable": False} if _log.isEnabledFor(logging.INFO) else {}
        bar = progress.bar(self._title, recipe.steps, "step", initial=first, **logged)
        # A thread that waits on the device hears no signal until the round is over.
        worker = concurrent.futures.ThreadPoolExecutor(1)
        with stopping.held_back(), writer or contextlib.nullcontext(), bar:
            try:
                for index in range(self._done, recipe.rounds):
                    began = time.monotonic()
                    state = awaited(worker.submit(next, rounds))
                    seconds, step = time.monotonic() - began, recipe.step_after(index + 1)
                    rate = recipe.round_steps * recipe.batch * len(members) / seconds
                    best = f"best validation loss {state.best_loss.min():.4f}"
                    bar.set_postfix_str(f"{rate:,.0f} windows/s, {best}", refresh=False)
                    bar.update(step - bar.n)
                    if writer:
                        _write_summaries(writer, members, state, step, rate)
                    if self._checkpoint_dir and time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                        checkpoints.save(self._checkpoint_dir, state)
                        saved_round, saved_at = index + 1, time.monotonic()
            finally:
                worker.shutdown(wait=False)
                if self._checkpoint_dir and state.round[0] > saved_round:
                    checkpoints.save(self._checkpoint_dir, state)
        self._state, self._done, self._data = state, recipe.rounds, None
        return state

    def _compiled(self) -> tuple[sweep.CompiledSweep, RunState]:
        """Return the compiled sweep, and the state that it continues from.

        The programs from `compile_in` are not kept, because one that has run holds a copy of the
        data on each device.
        """
        run, members, data, state = self._run, self._members, self._data, self._state
        assert data is not None
        self._announce()
        sweeps, self._sweeps = self._sweeps, {}
        job = f"{self._title}: training"
        model = self._choice.settled(job, lambda model: model in sweeps and awaited(sweeps[model]))
        run, compiled = self._run_of(model), awaited(sweeps[model]) if model in sweeps else None
        state = sweep.start(run, members, data, self._params) if state is None else state
        if jax.process_count() > 1:
            return cluster.lead(self._name, run, members, data, state), state
        return compiled or sweep.CompiledSweep(run, members, data), state

    def _announce(self) -> None:
        """Say that the sweep is being compiled, unless that has been said."""
        step = f", to resume at step {self._run.recipe.step_after(self._done)}" * bool(self._done)
        if not self._is_announced:
            _log.info(f"{self._title}: compiling a sweep of {len(self._members)}{step}")
        self._is_announced = True

    def _run_of(self, model: Model) -> Run:
        return dataclasses.replace(self._run, model=model)


def sample_of(run: Run, members: int, data: TrainingData) -> Sample:
    """Return the shape of a sweep on a device with so many members, for the kernels' trial."""
    slots, trained = (corpus.rosters.shape[1] for corpus in (data.validation, data.train))
    recipe = run.recipe
    return Sample(members, recipe.batch, slots, trained, recipe.targets_per_moment, run.bfloat16)


def validation_loss(run: Run, validation: WindowSet, member: Member, params: Params) -> float:
    """Return the loss of one member's parameters, as its run would validate them."""
    data = TrainingData.of(validation, validation, run)
    one = jax.tree.map(lambda x: x[0], sweep.stack([member], run.varied))
    return float(jax.jit(run.validate)(data, one, params))


def untrained_loss(model: Model, validation: WindowSet) -> float:
    """Return the validation loss of a model that has no parameters."""
    return validation_loss(Run(model, Recipe()), validation, Member(0, 0.0, FUTURE), {})


def diverged(state: RunState) -> Bool[np.ndarray, " members"]:
    """Return which members of a finished sweep diverged.

    A member diverged if its last training or validation loss is not finite, or if both are above
    L + |L|, where L is the untrained model's loss on its first batch. For a positive L, that is
    twice L.
    """
    limit = state.first_loss + np.abs(state.first_loss)
    last = np.stack([state.train_loss[:, -1], state.validation_loss[:, -1]])
    return ~(np.isfinite(last).all(axis=0) & (last.min(axis=0) <= limit))


@functools.cache
def _summary_writer() -> Any:
    """Import tensorboardX's writer, without the PyTorch that it would spend seconds importing."""
    hidden = "torch" not in sys.modules
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    try:
        return importlib.import_module("tensorboardX").SummaryWriter
    finally:
        if hidden:
            del sys.modules["torch"]


def _write_summaries(
    writer: Any, members: Sequence[Member], state: RunState, step: int, rate: float
) -> None:
    writer.add_scalar("windows_per_second", rate, step)
    for kind in ("train_loss", "validation_loss"):
        losses = getattr(state, kind)[:, state.round[0] - 1]
        for member, loss in zip(members, losses, strict=True):
            if np.isfinite(loss):
                seed, learning_rate, horizon, settings = member.cells().values()
                tag = f"{kind}/seed_{seed}_lr_{learning_rate:g}_horizon_{horizon}"
                tag += re.sub(r"[^\w.-]", "_", f"_{settings}") if settings else ""
                writer.add_scalar(tag, loss, step)
    writer.flush()

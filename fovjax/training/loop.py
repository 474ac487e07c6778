"""Drives one program of a sweep from the host: resumes, compiles, shows progress and saves."""

import concurrent.futures
import dataclasses
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import jax

from fovjax._runtime import memory, progress, stopping
from fovjax._runtime.compilation import awaited
from fovjax.models.base import Model, Params
from fovjax.models.kernels import choice
from fovjax.models.kernels.trial import Sample
from fovjax.training import checkpoints, cluster, events, sweep
from fovjax.training.recipe import Member, as_text
from fovjax.training.run import Run, RunState, TrainingData

CHECKPOINT_SECONDS = 10  # Rounds that are quicker than this share a checkpoint.

_log = logging.getLogger(__name__)


class Training:
    """Trains members that share a compiled program, from their newest checkpoint if there is one.

    Args:
        name: The model's name, for the log and for the other processes of a cluster.
        run: The model and its recipe.
        members: The members to train.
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
        self._checkpoint_dir, self._state = checkpoint_dir, None
        shared = {key: x for key, x in members[0].settings.items() if key not in run.varied}
        self._title = " ".join([name, *(f"{key}={as_text(x)}" for key, x in shared.items())])
        if checkpoint_dir and checkpoints.newest_first(checkpoint_dir):
            self._state = checkpoints.restore(checkpoint_dir, sweep.state_shapes(run, members))
        self._rounds_done = 0 if self._state is None else int(self._state.round[0])
        self._data = data() if self._rounds_done < run.recipe.rounds else None
        self._compiling: dict[Model, concurrent.futures.Future[sweep.CompiledSweep]] = {}
        if self._data is not None:
            brief = sweep.is_brief(run, len(members), jax.device_count())
            sample = sample_of(run, -(-len(members) // jax.device_count()), self._data)
            self._choice = choice.Choice(run.model, kernels, sample, brief)

    def compile_in(self, pool: concurrent.futures.Executor) -> None:
        """Start compiling in the background, so that another model can train meanwhile.

        This does nothing in a cluster, whose processes must compile each program together.
        """
        if self._data is not None and jax.process_count() == 1:
            room = memory.spare(jax.local_devices())  # Measured before any sweep holds memory.
            run = dataclasses.replace(self._run, model=self._choice.likeliest)
            self._compiling[run.model] = pool.submit(
                sweep.CompiledSweep, run, self._members, self._data, room=room
            )
            self._choice.compile_in(pool)

    def train_to_end(
        self, logs: Path | None = None, free_devices: Callable[[], None] = lambda: None
    ) -> RunState:
        """Train every member to the end, and return the final state on the host.

        If training is interrupted, the last whole round is saved.

        Args:
            logs: The folder to which the losses are written for TensorBoard, if any.
            free_devices: Waits until other work has left the devices. It is called before training,
                unless the program is known to fit in memory beside that work.

        Raises:
            DeviceMemoryError: If the sweep does not fit in a device's memory.
        """
        if self._data is None:
            assert self._state is not None
            return self._state
        recipe, members, saved_round = self._run.recipe, self._members, self._rounds_done
        first_step = recipe.step_after(saved_round)
        resuming = f", to resume at step {first_step}" if first_step else ""
        _log.info(f"{self._title}: compiling a sweep of {len(members)}{resuming}")
        compiled, state = self._compiled(self._data, free_devices)
        rounds, saved_at = compiled.rounds(state), time.monotonic()
        event_file = events.new_file(logs) if logs else None
        logged = {"disable": False} if _log.isEnabledFor(logging.INFO) else {}
        bar = progress.bar(self._title, recipe.steps, "step", initial=first_step, **logged)
        # Rounds run in a worker, because a thread that waits on a device cannot handle signals.
        worker = concurrent.futures.ThreadPoolExecutor(1)
        with stopping.held_back(), bar:
            try:
                for done in range(saved_round + 1, recipe.rounds + 1):
                    began = time.monotonic()
                    state = awaited(worker.submit(next, rounds))
                    seconds, step = time.monotonic() - began, recipe.step_after(done)
                    rate = recipe.round_steps * recipe.batch * len(members) / seconds
                    best = f"best validation loss {state.best_loss.min():.4f}"
                    bar.set_postfix_str(f"{rate:,.0f} windows/s, {best}", refresh=False)
                    bar.update(step - bar.n)
                    if event_file:
                        events.append_round(event_file, members, state, step, rate)
                    if self._checkpoint_dir and time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                        checkpoints.save(self._checkpoint_dir, state)
                        saved_round, saved_at = done, time.monotonic()
            finally:
                worker.shutdown(wait=False)
                if self._checkpoint_dir and state.round[0] > saved_round:
                    checkpoints.save(self._checkpoint_dir, state)
        self._state, self._data = state, None
        return state

    def _compiled(
        self, data: TrainingData, free_devices: Callable[[], None]
    ) -> tuple[sweep.CompiledSweep, RunState]:
        """Choose the fused kernels or XLA. Return the program and the state to continue from."""
        # The program is not kept, because once it has run it holds the data on each device.
        compiling, self._compiling = self._compiling, {}

        def compiled_ahead(model: Model) -> sweep.CompiledSweep | None:
            return awaited(compiling[model]) if model in compiling else None

        model = self._choice.settled(f"{self._title}: training", compiled_ahead)
        run, compiled = dataclasses.replace(self._run, model=model), compiled_ahead(model)
        if not (compiled and compiled.fits):
            free_devices()
        state = self._state or sweep.start(run, self._members, data, self._params)
        if jax.process_count() > 1:
            return cluster.lead(self._name, run, self._members, data, state), state
        return compiled or sweep.CompiledSweep(run, self._members, data), state


def sample_of(run: Run, members: int, data: TrainingData) -> Sample:
    """Return the array sizes for a trial of the fused kernels, with `members` on each device."""
    slots, trained = (corpus.rosters.shape[1] for corpus in (data.validation, data.train))
    recipe = run.recipe
    return Sample(members, recipe.batch, slots, trained, recipe.targets_per_moment, run.bfloat16)


def validation_loss(run: Run, data: TrainingData, member: Member, params: Params) -> float:
    """Return the loss of one member's parameters, as its run would validate them."""
    one = jax.tree.map(lambda x: x[0], sweep.stack([member], run.varied))
    return float(jax.jit(run.validate)(data, one, params))

"""The host's side of a sweep: resume, show progress, log and checkpoint between rounds."""

import concurrent.futures
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorboardX
from jaxtyping import Bool
from tqdm import tqdm

from fovjax.models.base import Params
from fovjax.settings import Member
from fovjax.training import checkpoints, cluster, sweep
from fovjax.training.run import Run, RunState, TrainingData

CHECKPOINT_SECONDS = 10  # Rounds that are quicker than this share a checkpoint.


def train(
    name: str,
    run: Run,
    members: Sequence[Member],
    data: Callable[[], TrainingData],
    checkpoint_dir: Path,
    tensorboard_dir: Path,
    params: Params | None = None,
) -> RunState:
    """Train every member to the end: from the newest checkpoint, from `params`, or afresh.

    The data is asked for only if something is left to train. Whatever interrupts the training,
    the last round that was finished is saved.
    """
    recipe = run.recipe
    state = checkpoints.restore(checkpoint_dir, sweep.state_shapes(run, members))
    saved_round = done = 0 if state is None else int(state.round[0])
    if state is not None and done == recipe.rounds:
        return state

    resuming = f", to resume at step {recipe.step_after(done)}" if done else ""
    print(f"{name}: compiling a sweep of {len(members)}{resuming}", file=sys.stderr)
    windows = data()
    state = sweep.start(run, members, windows, params) if state is None else state
    compiled = cluster.lead(name, run, members, windows, state)
    placed, saved_at = compiled.place(state), time.monotonic()
    bar = tqdm(desc=name, total=recipe.steps, initial=recipe.step_after(done), unit="step")
    # A thread that waits on the device hears no signal until the round is over.
    worker = concurrent.futures.ThreadPoolExecutor(1)
    with bar, tensorboardX.SummaryWriter(str(tensorboard_dir)) as writer:
        try:
            for index in range(done, recipe.rounds):
                began = time.monotonic()
                placed, state = _awaited(worker.submit(_round, compiled, placed))
                rate = recipe.round_steps * recipe.batch * len(members) / (time.monotonic() - began)
                step = recipe.step_after(index + 1)
                status = f"{rate:,.0f} windows/s, best validation loss {state.best_loss.min():.4f}"
                bar.set_postfix_str(status, refresh=False)
                bar.update(step - bar.n)
                _log(writer, members, state, step, rate)
                if time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                    checkpoints.save(checkpoint_dir, state)
                    saved_round, saved_at = index + 1, time.monotonic()
        finally:
            worker.shutdown(wait=False)
            if state.round[0] > saved_round:
                checkpoints.save(checkpoint_dir, state)
    return state


def diverged(state: RunState) -> Bool[np.ndarray, " members"]:
    """The members whose last loss is not a number, or over twice the untrained model's."""
    first, train, validation = map(
        np.asarray, (state.first_loss, state.train_loss, state.validation_loss)
    )
    return ~((train[:, -1] <= first + np.abs(first)) & np.isfinite(validation[:, -1]))


def _round(compiled: sweep.CompiledSweep, placed: RunState) -> tuple[RunState, RunState]:
    placed = compiled.advance(placed)
    return placed, compiled.fetch(placed)


def _awaited(future: concurrent.futures.Future[Any]) -> Any:
    """A signal that lands on another thread is handled only when this one next wakes."""
    while not future.done():
        concurrent.futures.wait([future], timeout=0.2)
    return future.result()


def _log(
    writer: tensorboardX.SummaryWriter,
    members: Sequence[Member],
    state: RunState,
    step: int,
    rate: float,
) -> None:
    writer.add_scalar("windows_per_second", rate, step)
    for kind in ("train_loss", "validation_loss"):
        losses = getattr(state, kind)[:, state.round[0] - 1]
        for (seed, learning_rate, horizon), loss in zip(members, losses, strict=True):
            if np.isfinite(loss):
                tag = f"{kind}/seed_{seed}_lr_{learning_rate:g}_horizon_{horizon}"
                writer.add_scalar(tag, loss, step)
    writer.flush()

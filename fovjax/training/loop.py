"""The host's side of a sweep: resume, show progress, log and checkpoint between rounds."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import tensorboardX
from jaxtyping import Bool
from tqdm import tqdm

from fovjax.settings import Member
from fovjax.training.checkpoints import Checkpoints
from fovjax.training.run import Run, RunState, TrainingData
from fovjax.training.sweep import CompiledSweep, stack

CHECKPOINT_SECONDS = 10  # Rounds that are quicker than this share a checkpoint.


def train(
    name: str,
    run: Run,
    members: Sequence[Member],
    data: TrainingData,
    checkpoint_dir: Path,
    tensorboard_dir: Path,
) -> RunState:
    """Train every member to the end, from the newest checkpoint if there is one."""
    recipe = run.recipe
    with Checkpoints(checkpoint_dir) as checkpoints:
        state = checkpoints.restore(jax.eval_shape(jax.vmap(run.start), stack(members)))
        done = 0 if state is None else int(state.round[0])
        if state is not None and done == recipe.rounds:
            return state

        resuming = f", to resume at step {recipe.step_after(done)}" if done else ""
        print(f"{name}: compiling a sweep of {len(members)}{resuming}", file=sys.stderr)
        sweep = CompiledSweep(run, members, data)
        state = sweep.start() if state is None else state
        placed, saved = sweep.place(state), time.monotonic()
        bar = tqdm(desc=name, total=recipe.steps, initial=recipe.step_after(done), unit="step")
        with bar, tensorboardX.SummaryWriter(str(tensorboard_dir)) as writer:
            for index in range(done, recipe.rounds):
                began = time.monotonic()
                placed = sweep.advance(placed)
                state = sweep.fetch(placed)
                windows = recipe.round_steps * recipe.batch * len(members)
                rate = windows / (time.monotonic() - began)
                step = recipe.step_after(index + 1)
                status = f"{rate:,.0f} windows/s, best validation loss {state.best_loss.min():.4f}"
                bar.set_postfix_str(status, refresh=False)
                bar.update(step - bar.n)

                writer.add_scalar("windows_per_second", rate, step)
                for kind in ("train_loss", "validation_loss"):
                    for member, loss in zip(members, getattr(state, kind)[:, index], strict=True):
                        if np.isfinite(loss):
                            writer.add_scalar(f"{kind}/{_tag(member)}", loss, step)
                writer.flush()
                if step == recipe.steps or time.monotonic() - saved > CHECKPOINT_SECONDS:
                    checkpoints.save(state)
                    saved = time.monotonic()
    return state


def diverged(state: RunState) -> Bool[np.ndarray, " members"]:
    """The members whose last loss is not a number, or over twice the untrained model's."""
    first, train, validation = map(
        np.asarray, (state.first_loss, state.train_loss, state.validation_loss)
    )
    return ~((train[:, -1] <= first + np.abs(first)) & np.isfinite(validation[:, -1]))


def _tag(member: Member) -> str:
    return f"seed_{member.seed}_lr_{member.learning_rate:g}_horizon_{member.horizon}"

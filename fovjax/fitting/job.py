"""Trains models and exports their best members, for `fovjax.fit` and the launcher alike."""

import concurrent.futures
import dataclasses
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from fovjax import exports
from fovjax.data.provenance import Seen
from fovjax.evaluation.model_to_score import ModelToScore
from fovjax.evaluation.results import Curves, ModelInfo, Result
from fovjax.geometry.frames import FUTURE
from fovjax.models.base import Model, Params
from fovjax.models.identity import code_digest
from fovjax.models.kernels import choice
from fovjax.training import grid, loop
from fovjax.training.recipe import Member, Recipe
from fovjax.training.run import Run, RunState, TrainingData

# Returns the windows in the batches that a run needs. It is called only if they are needed.
Data = Callable[[Run], TrainingData]


class Job(NamedTuple):
    """One model to train, with all the members of its sweep.

    Attributes:
        name: The model's name in the log and in results.
        model: The model. A member's own settings replace those that it has.
        members: The members, in the order in which results list them.
        programs: The members again, in the groups that train together. A baseline has none.
        seen: The data sets that it is trained and validated on, including before fine-tuning.
        start: The parameters to fine-tune. By default, each member draws its own.
        label: Its name in figures, in place of the model's own.
    """

    name: str
    model: Model
    members: Sequence[Member]
    programs: Sequence[grid.Program]
    seen: Seen
    start: Params | None = None
    label: str = ""


def train(
    jobs: Sequence[Job],
    data: Data,
    pool: concurrent.futures.Executor,
    kernels: choice.Setting,
    logs: Path | None = None,
    free_devices: Callable[[], None] = lambda: None,
) -> Iterator[ModelToScore]:
    """Begin to compile all jobs, and return an iterator that trains them one after another.

    A program that has a checkpoint folder resumes from it and saves to it.

    Args:
        jobs: The models to train.
        data: The windows to train and validate on.
        pool: The threads in which later programs compile while earlier ones train.
        kernels: Whether to use the fused GPU kernels.
        logs: The folder in which each job gets a subfolder of TensorBoard logs, if any.
        free_devices: Waits until the caller's other work has left the devices. It is called before
            a program that may need all of their memory.
    """

    def begun(job: Job, program: grid.Program) -> loop.Training:
        run, members, folder = program
        own = loop.Training(job.name, run, members, lambda: data(run), folder, job.start, kernels)
        own.compile_in(pool)
        return own

    def finished(job: Job, trainings: list[loop.Training]) -> ModelToScore:
        states = [x.train_to_end(logs and logs / job.name, free_devices) for x in trainings]
        return trained(job, states, data)

    return map(finished, jobs, [[begun(job, x) for x in job.programs] for job in jobs])


def trained(job: Job, states: Sequence[RunState], data: Data) -> ModelToScore:
    """Return the members that did not diverge, each with the parameters that validated best.

    Args:
        job: The job.
        states: The state of each of its programs at the end of training.
        data: The windows on which a baseline's settings are compared, if it has a grid.
    """
    members, params = job.members, list[Params]([{}] * len(job.members))
    curves = None
    if job.programs:
        members, params, curves = _kept_members(job, states)
    elif members[0].settings:
        runs = (Run(grid.model_of(job.model, member), Recipe()) for member in members)
        losses = [loop.validation_loss(x, data(x), Member(0, 0.0, FUTURE), {}) for x in runs]
        curves = Curves.of_losses(np.array(losses))
    kept = set(members)
    diverged = [member for member in job.members if member not in kept]
    result = Result(
        job.name, ModelInfo(job.name), members=members, curves=curves, diverged=diverged
    )
    best = grid.model_of(job.model, members[result.best()]) if members else job.model
    result = dataclasses.replace(result, info=ModelInfo.of(best, job.label, job.seen))
    return ModelToScore(result, best, params, seen=job.seen if job.programs else {})


def best_export(
    job: Job, scored: ModelToScore, config: Mapping[str, Any], ahead: int, **described: Any
) -> exports.Export:
    """Return the export of a job's best member.

    Args:
        job: The job.
        scored: Its trained members, with the spread of the best.
        config: The `recipe`, `sweep`, `data` and `init_from` that it was trained with, as JSON.
        ahead: How many seconds of future its windows had. This is a baseline's horizon.
        **described: Further fields of the `exports.Description`.
    """
    assert scored.model is not None
    assert scored.spread is not None
    result, best = scored.result, scored.result.best()
    member = result.members[best]
    recipe = config["recipe"] and grid.recipe_of(Recipe(**config["recipe"]), member).model_dump()
    description = exports.Description.of(
        scored.model,
        label=result.info.label,
        seed=member.seed,
        learning_rate=member.learning_rate,
        horizon=member.horizon or ahead,
        config={**config, "recipe": recipe},
        data=dict(job.seen),
        validation_loss=result.curves and float(result.validation_loss[best]),
        computes=None if result.info.kind else code_digest(scored.model, training=False),
        **described,
    )
    return exports.Export(description, scored.model, scored.params[best], *scored.spread)


def _kept_members(
    job: Job, states: Sequence[RunState]
) -> tuple[list[Member], list[Params], Curves]:
    """Return the members that did not diverge, their best parameters and their learning curves."""
    found = {
        member: (program.run.recipe, jax.tree.map(operator.itemgetter(index), state))
        for program, state in zip(job.programs, states, strict=True)
        for index, member in enumerate(program.members)
    }
    kept = [member for member in job.members if not found[member][1].has_diverged()]
    # A grid may give members different steps, and then each has NaN where it was not validated.
    steps = np.unique([step for recipe, _ in found.values() for step in recipe.validation_steps])
    train, validation = np.full((2, len(kept), len(steps)), np.nan, np.float32)
    for row, (recipe, state) in enumerate(found[member] for member in kept):
        own = row, steps.searchsorted(recipe.validation_steps)
        train[own], validation[own] = state.train_loss, state.validation_loss
    best_loss = np.array([found[member][1].best_loss for member in kept], np.float32)
    params = [found[member][1].best_params for member in kept]
    return kept, params, Curves(steps, train, validation, best_loss)

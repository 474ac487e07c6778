"""One model of a report, with the workdir where it is trained and its checkpoints there."""

import contextlib
import logging
import math
import operator
from pathlib import Path
from typing import NamedTuple

import jax

from experiments._config import catalogue
from experiments._run.fingerprint import Fingerprint
from experiments._run.workdir import Workdir
from fovjax import models
from fovjax.data.provenance import Seen
from fovjax.errors import InputError
from fovjax.fitting.job import Data, Job
from fovjax.training import checkpoints, grid, loop, sweep
from fovjax.training.run import RunState

_LOSS_TOLERANCE = 0.01  # Another device, or another release, changes a loss by a smaller share.

_log = logging.getLogger(__name__)


class Entry(NamedTuple):
    """A model as the plan of an experiment lists it.

    Attributes:
        name: What this report calls it.
        home: The workdir where it is trained. For a model that the config's `compare` brings in,
            this is not the experiment's own workdir.
        fingerprint: All that its parameters depend on.
        seen: The data that it is trained and validated on.
        job: The model and its members. It is None if the model's code has changed, or if the model
            is from another package and the config does not list it, since only listed classes are
            imported. Only the stored scores of such a model can be shown.
    """

    name: str
    home: Workdir
    fingerprint: Fingerprint
    seen: Seen
    job: Job | None

    @property
    def export_dir(self) -> Path:
        """The folder of the model's export, in the workdir where it is trained."""
        return self.home.export(self.fingerprint.name)


def finished_states(job: Job) -> list[RunState] | None:
    """Read the last checkpoint of each of a job's programs, and change nothing on disk.

    Returns:
        The states at the end of training, or None if a checkpoint is missing or damaged.
    """
    states = []
    for run, members, folder in job.programs:
        if not (folder and (last := folder / str(run.recipe.rounds)).exists()):
            return None
        try:
            states.append(checkpoints.read(last, sweep.state_shapes(run, members)))
        except InputError as error:
            _log.warning(f"{error} Only stored scores of {job.name} can be shown.")
            return None
    return states


def has_same_code(job: Job, now: Fingerprint, earlier: Fingerprint, data: Data) -> bool:
    """Return whether a job's model still computes what it did when its checkpoints were written.

    Args:
        job: The job.
        now: Its fingerprint.
        earlier: The fingerprint that is stored with the checkpoints.
        data: The windows on which to validate the stored parameters, if fingerprints cannot tell.
    """
    if now.code not in (None, earlier.code):  # A notebook may not have reloaded the edited module.
        on_disk = models.build(catalogue.as_on_disk(now.model), now.settings)
        if not earlier.has_code_of(now.with_code(on_disk)):
            return False
    if (known := earlier.has_code_of(now)) is not None:
        return known
    return all(_gives_stored_loss(program, data) for program in job.programs)


def _gives_stored_loss(program: grid.Program, data: Data) -> bool:
    """Return whether the best parameters in the newest checkpoint validate as they did then."""
    run, members, folder = program
    for path in checkpoints.newest_first(folder) if folder else ():
        with contextlib.suppress(InputError):  # Training will set a damaged one aside.
            state = checkpoints.read(path, sweep.state_shapes(run, members))
            best = int(state.best_loss.argmin())
            params = jax.tree.map(operator.itemgetter(best), state.best_params)
            now, then = loop.validation_loss(run, data(run), members[best], params), state.best_loss
            return math.isinf(then[best]) or math.isclose(now, then[best], rel_tol=_LOSS_TOLERANCE)
    return True

"""One model of a report, with the workdir where it is trained and its checkpoints there."""

import logging
from pathlib import Path
from typing import NamedTuple

from experiments._config import catalogue
from experiments._run.fingerprint import Fingerprint
from experiments._run.workdir import Workdir
from fovjax import models
from fovjax.data.provenance import Seen
from fovjax.errors import InputError
from fovjax.fitting.job import Data, Job
from fovjax.models.base import with_specs
from fovjax.training import checkpoints, sweep
from fovjax.training.functions import Functions
from fovjax.training.run import RunState

_log = logging.getLogger(__name__)


class Entry(NamedTuple):
    """A model as the plan of an experiment lists it.

    Attributes:
        name: What this report calls it.
        home: The workdir where it is trained. For a model that the config's `compare` brings in,
            this is not the experiment's own workdir.
        fingerprint: All that its parameters depend on.
        seen: The data that it is trained and validated on.
        job: The model and its members. It is None if the model's code has changed, or if the config
            does not name its class from another package, its loss, its optimiser or its schedule,
            since nothing else is imported. Only the stored scores of such a model can be shown.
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


def has_same_code(
    job: Job, now: Fingerprint, earlier: Fingerprint, given: Functions, data: Data
) -> bool:
    """Return whether a job still computes what it did when its checkpoints were written.

    Args:
        job: The job.
        now: Its fingerprint.
        earlier: The fingerprint that is stored with the checkpoints.
        given: The user's functions for its recipe.
        data: The windows on which to validate the stored parameters, if fingerprints cannot tell.
    """
    if now.code not in (None, earlier.code):  # A notebook may not have reloaded the edited module.
        on_disk = models.build(catalogue.as_on_disk(now.model), now.settings)
        on_disk = with_specs(on_disk, job.model.input_specs)
        if not earlier.has_code_of(now.with_code(on_disk, given)):
            return False
    return earlier.computes_as(now, job, data)

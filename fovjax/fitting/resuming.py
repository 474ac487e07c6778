"""Keeps the checkpoints of `fovjax.fit` in a workdir, and resumes from them."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fovjax import models
from fovjax._runtime import devices, files
from fovjax.errors import InputError
from fovjax.fitting import fingerprint
from fovjax.fitting.fingerprint import Fingerprint
from fovjax.fitting.job import Data, Job
from fovjax.training.recipe import Member


@contextlib.contextmanager
def in_workdir(workdir: Path, job: Job, config: Mapping[str, Any], data: Data) -> Iterator[Job]:
    """Lock a model's folder in a workdir, and yield the job with its checkpoints there.

    Args:
        workdir: The folder. Each model has a subfolder `fit/<name>`.
        job: The job of a learned model.
        config: Its `recipe`, `sweep`, `data` and `init_from`, as JSON. The data include digests.
        data: The windows on which to validate stored parameters, if digests cannot tell.

    Raises:
        InputError: If the checkpoints there were made with other settings, data or code, or another
            process is using them.
    """
    folder, model, members = workdir / "fit" / job.name, job.model, job.members
    if len({Member.of(x.stored()) for x in members}) < len(members):
        raise InputError("Two values of the grid look alike in a workdir. Give them other names.")
    given, path = job.programs[0].run.functions, folder / fingerprint.FILE
    now = Fingerprint(model=models.name_of(model), settings=models.settings_of(model), **config)
    now = now.with_code(model, given, members)
    files.check_overwrite(
        folder, [x.name for x in folder.glob("[!.]*")], [f"*{path.name}*"], "workdir"
    )
    with files.locked(folder, "fit"):
        earlier = Fingerprint.read(path) if any(fingerprint.newest_checkpoints(folder)) else None
        if change := earlier and earlier.change_to(now):
            raise fingerprint.refusal(job.name, workdir, change, "workdir")
        now = now.with_parts(model, earlier, members)
        own = now.job(model, folder, devices.has_fast_bfloat16(), given, members)
        if earlier and not earlier.computes_as(now, own, data):
            change = "with other code than its model, optimiser, schedule or loss has now"
            raise fingerprint.refusal(job.name, workdir, change, "workdir")
        now.write(path)
        yield job._replace(programs=own.programs)

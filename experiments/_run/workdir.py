"""The layout of a workdir, and the rules for what a command may resume or replace in it."""

import contextlib
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import pydantic

from experiments._run.fingerprint import Fingerprint
from fovjax import models
from fovjax._runtime import files
from fovjax.errors import InputError
from fovjax.evaluation import breakdown, stored
from fovjax.evaluation.extras import Extras
from fovjax.evaluation.results import Result
from fovjax.report.page import Context, write_report
from fovjax.training import checkpoints

INDEX_VERSION = 3
FROM_FILE = "file"  # The origin of scores that `experiments.score` stored.


class Index(pydantic.BaseModel):
    """What the last report was made of, so that `experiments.score` can write it again.

    Attributes:
        names: The models in it, whose results are stored.
        conditions: The `DataSet.conditions` of each test set, by its name.
        context: The rest of the report, such as the protocol's name and the data sets' credits.
    """

    names: Sequence[str]
    conditions: stored.Conditions
    context: Context


class Workdir:
    """Finds, locks and writes the files in the folder that holds an experiment's outputs."""

    def __init__(self, path: Path) -> None:
        self.path = files.local_path(path)

    def checkpoints(self, name: str) -> Path:
        """Return the folder of a model's checkpoints, which also holds its `Fingerprint`."""
        return self.path / "checkpoints" / name

    def export(self, name: str) -> Path:
        """Return the folder of a model's export."""
        return files.recovered(self.path / "export" / name)

    def scores(self, name: str) -> Path:
        """Return the file of a model's stored result."""
        return self.path / "scores" / f"{name}.msgpack"

    def progress(self) -> int:
        """Count the training rounds that have been checkpointed here, summed over all models."""
        folders = [*self.path.glob("checkpoints/*/"), *self.path.glob("checkpoints/*/part_*/")]
        return sum(int(x.name) for folder in folders for x in checkpoints.newest_first(folder)[:1])

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder, and keep other launchers out of it while the block runs.

        Raises:
            InputError: If another launcher has it, or files of the user's would be overwritten.
        """
        ours = ("config.json", "results.csv", "report.html", "figures", "export", "checkpoints")
        taken = [name for name in (*ours, *breakdown.FILES) if (self.path / name).exists()]
        signs = ("checkpoints/*/*fingerprint.json*", "scores/*.msgpack")
        if taken and not any(path for sign in signs for path in self.path.glob(sign)):
            raise InputError(
                f"{self.path} has no checkpoints to resume from, and its {taken[0]} would be "
                "overwritten. Choose another --workdir."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            # Without `flock`, a lock is a file that outlives a launcher killed on another host.
            raise InputError(
                f"Another launcher is using {self.path}. If none is running, delete the lock that "
                f"it left, {error.lock_file}, and run the command again."
            ) from None
        with lock:
            yield

    def fingerprints(self) -> list[Fingerprint]:
        """Return the fingerprints of the models that have a checkpoint or an export here.

        Parts that were never begun are left out, so a command that was stopped before it had
        trained its new members leaves no duty to train them.
        """
        found = []
        for folder in sorted(x.parent for x in self.path.glob("checkpoints/*/fingerprint.json")):
            exported = self.export(folder.name).exists()
            if exported or any(map(checkpoints.newest_first, (folder, *folder.glob("part_*/")))):
                one = Fingerprint.read(folder / "fingerprint.json")
                begun = {
                    x: own for x, own in one.parts.items() if checkpoints.newest_first(folder / x)
                }
                found.append(one.model_copy(update={"parts": begun or one.parts}))
        return in_table_order(found)

    def admit(
        self, wanted: Sequence[Fingerprint], on_this_data: Callable[[Fingerprint], Fingerprint]
    ) -> list[Fingerprint]:
        """Check that a command may resume this workdir, and return the models that it holds.

        Args:
            wanted: The models that the command asks for.
            on_this_data: Returns a copy of a stored fingerprint with the command's data and
                protocol. It is used to check the stored models that are not wanted.

        Raises:
            InputError: If a stored model was made in another way than the command would make it.
        """
        chosen = {fingerprint.name: fingerprint for fingerprint in wanted}
        found = self.fingerprints()
        for old in found:
            # A model that is not asked for still shares the report, so it must share the data.
            if change := old.change_to(chosen.get(old.name) or on_this_data(old)):
                raise self.refusal(old.name, change)
            if self.export(old.name).exists():
                chosen.setdefault(old.name, old)
        for name, (result, _, _) in self.from_files().items():
            if name in chosen and not result.info.kind:
                raise InputError(f"{self.path} holds predictions named {name}. Rename the model.")
        return found

    def refusal(self, name: str, change: str) -> InputError:
        """Return the error for a model that cannot be resumed, given `Fingerprint.change_to`."""
        return InputError(
            f"Cannot resume {name} in {self.path}: it was made {change}. Nothing was changed. "
            "Restore that to resume, or choose another --workdir."
        )

    def record(self, fingerprint: Fingerprint) -> None:
        """Write a model's `fingerprint.json`, against which `admit` checks later commands."""
        fingerprint.write(self.checkpoints(fingerprint.name) / "fingerprint.json")

    def from_files(self) -> dict[str, stored.Stored]:
        """Return the results that `experiments.score` has stored here, by the model's name."""
        every = map(stored.load, sorted(self.path.glob("scores/*.msgpack")))
        return {one.result.name: one for one in every if one.origin == FROM_FILE}

    def index(self) -> Index | None:
        """Return what the last report was made of, or None if there has been none."""
        if not self._index.exists():
            return None
        migrations = {1: _index_from_version_1, 2: _index_from_version_2}
        return files.read_record(self._index, Index, INDEX_VERSION, migrations)

    def report(
        self,
        results: Sequence[Result],
        conditions: stored.Conditions,
        context: Context,
        extras: Extras,
    ) -> None:
        """Write the report and the tables of scores, and print the report's main tables.

        The results must have been stored. Those that lack one of the `extras` get a notice.
        """
        index = {"names": [result.name for result in results], "conditions": conditions}
        fields = {"format_version": INDEX_VERSION, **index, "context": context._asdict()}
        files.write_text(self._index, json.dumps(fields))
        notices = [
            f"{result.name} is left out. Its scores are for other test windows or alphas, and it "
            "cannot be scored again by this command."
            for result in results
            if result.members and not result.parts
        ]
        notices += [
            f"{result.name} has no scores for {' or '.join(missing)}, because this command cannot "
            "score it again. Run the command that scored it, with these eval settings."
            for result in results
            if (missing := extras.missing(result))
        ]
        shown = [result for result in results if result.parts or not result.members]
        logging.getLogger(__name__).info("Writing the report")
        breakdown.write(self.path, shown, context.protocol)
        print(write_report(self.path, shown, context._replace(notices=notices)))
        print(f"\nReport: {self.path / 'report.html'}")

    @property
    def _index(self) -> Path:
        return self.path / "scores" / "index.json"


def in_table_order(fingerprints: Sequence[Fingerprint]) -> list[Fingerprint]:
    """Sort fingerprints as `fovjax.models.MODELS` is ordered, with other packages' models last."""
    order = {name: place for place, name in enumerate(models.MODELS)}
    return sorted(fingerprints, key=lambda x: (order.get(x.model, len(order)), x.name))


def _index_from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1 stored the context by position."""
    names = ("protocol", "credits", "config", "waiting", "notices")
    return fields | {"context": dict(zip(names, fields["context"], strict=True))}


def _index_from_version_2(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 2 had no reference model."""
    return fields | {"context": fields["context"] | {"reference": None}}

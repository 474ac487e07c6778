"""The layout of a workdir, which is the folder that holds an experiment's outputs."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from experiments._run.fingerprint import Fingerprint
from fovjax import models
from fovjax._runtime import files
from fovjax.evaluation import breakdown, stored
from fovjax.fitting.fingerprint import newest_checkpoints

FROM_FILE = "file"  # The origin of scores that `experiments.score` stored.


class Workdir:
    """Finds and locks the files of one experiment.

    Attributes:
        path: The folder.
        index: The file that says what the last report was made of.
    """

    def __init__(self, path: Path) -> None:
        self.path = files.local_path(path)
        self.index = self.path / "scores" / "index.json"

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
        folders = self.path.glob("checkpoints/*/")
        return sum(rounds for folder in folders for _, rounds in newest_checkpoints(folder))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder, and keep other launchers out of it while the block runs.

        Raises:
            InputError: If another launcher has it, or files of the user's would be overwritten.
        """
        ours = ("config.json", "results.csv", "report.html", "figures", "export", "checkpoints")
        markers = ("checkpoints/*/*fingerprint.json*", "scores/*.msgpack")
        files.check_overwrite(self.path, (*ours, *breakdown.FILES), markers, "--workdir")
        with files.locked(self.path, "launcher"):
            yield

    def fingerprints(self) -> list[Fingerprint]:
        """Return the fingerprints of the models that have a checkpoint or an export here."""
        return in_table_order(
            Fingerprint.read(path)
            for path in self.path.glob("checkpoints/*/fingerprint.json")
            if any(newest_checkpoints(path.parent)) or self.export(path.parent.name).exists()
        )

    def finished(self) -> list[Fingerprint]:
        """Return the fingerprints of the models that have an export here."""
        return [x for x in self.fingerprints() if self.export(x.name).exists()]

    def record(self, fingerprint: Fingerprint) -> None:
        """Write a model's `fingerprint.json`, against which later commands are checked."""
        fingerprint.write(self.checkpoints(fingerprint.name) / "fingerprint.json")

    def scored_predictions(self) -> dict[str, stored.Stored]:
        """Return the results that `experiments.score` has stored here, by the model's name."""
        every = map(stored.load, sorted(self.path.glob("scores/*.msgpack")))
        return {one.result.name: one for one in every if one.origin == FROM_FILE}


def in_table_order(fingerprints: Iterable[Fingerprint]) -> list[Fingerprint]:
    """Sort fingerprints as `fovjax.models.MODELS` is ordered, with other packages' models last."""
    order = {name: place for place, name in enumerate(models.MODELS)}
    return sorted(fingerprints, key=lambda x: (order.get(x.model, len(order)), x.name))

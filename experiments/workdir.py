"""The workdir's layout, and the fingerprints that say whether a command may resume in it."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import filelock
import pydantic

from experiments.config import Config, flatten
from fovjax import files, models
from fovjax.errors import InputError
from fovjax.settings import Recipe, Settings, Sweep

FORMAT_VERSION = 1  # Of a fingerprint and the checkpoints beside it.


class Fingerprint(Settings, frozen=True):
    """All that a model's parameters depend on. A baseline has no recipe and no sweep."""

    model: str
    settings: dict[str, Any]
    recipe: Recipe | None
    sweep: Sweep | None
    data: dict[str, Any]

    @classmethod
    def of(cls, name: str, config: Config, data: dict[str, Any]) -> Self:
        """What a config asks for."""
        learned = models.model_class(name).learned
        return cls(
            model=name,
            settings=config.arguments(name),
            recipe=config.recipe(name) if learned else None,
            sweep=config.sweep if learned else None,
            data=data,
        )

    def by_config_key(self) -> dict[str, Any]:
        """Its values under the names that the user knows."""
        own = self.settings | (self.recipe.model_dump() if self.recipe else {})
        sweep = self.sweep.model_dump() if self.sweep else {}
        return flatten({"data": self.data, "sweep": sweep, "per_model": {self.model: own}})


class Workdir:
    """The folder of one experiment."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()

    def checkpoints(self, name: str) -> Path:
        """A model's fingerprint and checkpoints."""
        return self.path / "checkpoints" / name

    def export(self, name: str) -> Path:
        """A model's export."""
        return self.path / "export" / name

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder and keep other launchers out. One with other files in it is refused."""
        lock = self.path / ".lock"
        ours = ("config.json", "results.csv", "report.html", "figures", "export", "checkpoints")
        taken = [name for name in ours if (self.path / name).exists()]
        if taken and not any(self.path.glob("checkpoints/*/*fingerprint.json*")):
            raise InputError(
                f"{self.path} has no checkpoints to resume from, and its {taken[0]} would be "
                "overwritten. Choose another --workdir."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(lock, blocking=False):
                yield
        except filelock.Timeout:
            raise InputError(f"Another launcher is using {self.path}.") from None

    def admit(
        self, wanted: Sequence[Fingerprint], data_of: Callable[[str], dict[str, Any]]
    ) -> list[Fingerprint]:
        """Check what is wanted against what is here, and return all the models to report on.

        Those are the wanted ones and any that were finished here before, so that no result is lost.
        """
        chosen = {fingerprint.model: fingerprint for fingerprint in wanted}
        for path in sorted(self.path.glob("checkpoints/*/fingerprint.json")):
            name = path.parent.name
            finished = self.export(name).exists()
            if finished or any(step.name.isdigit() for step in path.parent.iterdir()):
                old = _read(path)
                # A model that is not asked for still shares the report, so it must share the data.
                self._compare(
                    old, chosen.get(name) or old.model_copy(update={"data": data_of(name)})
                )
                if finished:
                    chosen[name] = old
        return [chosen[name] for name in models.MODELS if name in chosen]

    def record(self, fingerprint: Fingerprint) -> None:
        """Once this model has a checkpoint or an export, no other fingerprint is admitted."""
        fields = {"format_version": FORMAT_VERSION, **fingerprint.model_dump()}
        path = self.checkpoints(fingerprint.model) / "fingerprint.json"
        files.write_text(path, json.dumps(fields, indent=1))

    def _compare(self, stored: Fingerprint, wanted: Fingerprint) -> None:
        old, new = stored.by_config_key(), wanted.by_config_key()
        for key in (key for key in old if old[key] != new.get(key)):
            also = " (or train.steps)" if key.endswith(".steps") else ""
            change = {
                "data.digest": "from other files than data.raw_dir has now",
                "data.saliency_digest": "from other maps than data.saliency_dir has now",
            }.get(key, f"with {key}{also} = {old[key]!r}, not {new.get(key)!r}")
            raise InputError(
                f"{self.path} holds {stored.model} made {change}. Nothing was changed. "
                "Restore that to resume, or choose another --workdir."
            )


def _read(path: Path) -> Fingerprint:
    try:
        return Fingerprint(**files.read_versioned(path, FORMAT_VERSION))
    except pydantic.ValidationError as error:
        raise InputError(f"{path} is damaged: {error.errors()[0]['msg']}.") from error

"""Records all that a model's parameters depend on, to decide whether a command may resume it."""

import itertools
import json
from pathlib import Path
from typing import Any

from experiments._config import catalogue
from experiments._config.schema import ProtocolSettings, flatten
from fovjax import exports, models
from fovjax._runtime import files
from fovjax._runtime.settings import Settings
from fovjax.fitting.job import Job
from fovjax.models.base import Model
from fovjax.models.identity import code_digest, same_code
from fovjax.training import grid
from fovjax.training.recipe import AXES, BASELINE, Member, Recipe, Sweep

FORMAT_VERSION = 5  # Of a fingerprint and the checkpoints beside it.


class Fingerprint(Settings, frozen=True):
    """Everything that a model's trained parameters depend on.

    It is stored beside the checkpoints, and a command may resume them only if its own fingerprint
    of the model is the same, or only adds members to the sweep.

    Attributes:
        model: The model as a config lists it.
        settings: The arguments of its Flax module.
        recipe: How it is trained. A baseline has None.
        sweep: Its seeds, learning rates, horizons and grid. A baseline has None, unless the grid
            has one of its settings.
        data: The settings and digests of its training data.
        protocol: The history and lead time of its windows, and the held-out videos and viewers.
        init_from: The digest of the parameters that training began with, if it was fine-tuned.
        code: For a model from another package, the digest of its module's source.
        computes: For such a model, its `code_digest` at each of its members' settings.
        parts: The groups of members that each train as one program. A group's key is the subfolder
            that holds its checkpoints. The first key is "", the model's checkpoint folder itself.
    """

    model: str
    settings: dict[str, Any]
    recipe: Recipe | None
    sweep: Sweep | None
    data: dict[str, Any]
    protocol: ProtocolSettings = ProtocolSettings()
    init_from: str | None = None
    code: str | None = None
    computes: dict[str, str] = {}  # noqa: RUF012
    parts: dict[str, list[dict[str, Any]]] = {}  # noqa: RUF012

    @classmethod
    def read(cls, path: Path) -> "Fingerprint":
        """Read a `fingerprint.json` of any released format."""
        migrations = {2: _from_version_2, 3: exports.without_paths}
        return files.read_record(path, cls, FORMAT_VERSION, migrations)

    def write(self, path: Path) -> None:
        """Write this fingerprint as JSON, with the version of its format."""
        fields = {"format_version": FORMAT_VERSION, **self.model_dump()}
        files.write_text(path, json.dumps(fields, indent=1))

    @property
    def name(self) -> str:
        """The name of the model's folders and results."""
        return catalogue.name_of(self.model)

    @property
    def members(self) -> list[Member]:
        """The sweep's members that are listed in `parts`, or all of them if `parts` is empty."""
        every = self.sweep.members_of(self.recipe is not None) if self.sweep else [BASELINE]
        placed = {member for members in self.members_by_part.values() for member in members}
        return [member for member in every if member in placed or not placed]

    @property
    def members_by_part(self) -> dict[str, list[Member]]:
        """The `parts`, with each stored member as a `Member`."""
        return {folder: list(map(Member.of, members)) for folder, members in self.parts.items()}

    def job(self, name: str, model: Model, folder: Path, bfloat16: bool) -> Job:
        """Return the job that trains these members, with each part's checkpoints under `folder`."""
        programs = []
        for part, members in self.members_by_part.items():
            assert self.recipe is not None
            program = grid.program(model, self.recipe, members, bfloat16)
            programs.append(program._replace(checkpoint_dir=folder / part))
        return Job(name, model, self.members, programs, seen={})

    def with_code(self, model: Model) -> "Fingerprint":
        """Return the fingerprint with `code` and `computes`, for a model from another package."""
        if not catalogue.is_outside(self.model):
            return self
        variants = dict.fromkeys(grid.model_of(model, member) for member in self.members)
        computes = {json.dumps(models.settings_of(x)): code_digest(x) for x in variants}
        return self.model_copy(update={"code": catalogue.code_of(self.model), "computes": computes})

    def has_code_of(self, now: "Fingerprint") -> bool | None:
        """Return whether this fingerprint and `now` describe the same computation.

        If `computes` is inconclusive, the result is False if the source differs, and else None.
        """
        if not now.computes:
            return True
        both = self.computes.keys() & now.computes.keys()
        verdicts = {same_code(self.computes[key], now.computes[key]) for key in both}
        if verdicts == {True} or False in verdicts:
            return verdicts == {True}
        return None if now.code in (None, self.code) else False

    def with_parts(self, model: Model, earlier: "Fingerprint | None") -> "Fingerprint":
        """Return a copy in which `parts` lists every member of the sweep.

        The members of an `earlier` fingerprint, which `change_to` has accepted, stay in their parts
        and need not be trained again. The other members are put in as few new parts as possible.
        """
        if self.recipe is None or self.sweep is None:
            return self
        parts: dict[str, list[Member]] = {}
        if earlier:  # Its members get a value for each key that the grid has gained.
            fixed = {key: earlier._values[key] for key in self.sweep.grid}
            for folder, members in earlier.members_by_part.items():
                own = ({key: x.settings.get(key, fixed[key]) for key in fixed} for x in members)
                parts[folder] = list(map(Member.with_settings, members, own))
        placed = {member for members in parts.values() for member in members}
        if new := [member for member in self.sweep.members if member not in placed]:
            folders = (f"part_{number}" if number else "" for number in itertools.count())
            free = (folder for folder in folders if folder not in parts)
            parts |= dict(zip(free, grid.programs(model, new), strict=False))
        stored = {folder: [member.stored() for member in x] for folder, x in parts.items()}
        return self.model_copy(update={"parts": stored})

    @property
    def reads_maps(self) -> bool:
        """Whether the model is trained and scored with saliency maps."""
        return "saliency_digest" in self.data

    def is_same_baseline(self, other: "Fingerprint") -> bool:
        """Return whether `other` is a baseline with this fingerprint's settings, grid and code."""
        same = (self.settings, self.sweep, None) == (other.settings, other.sweep, other.recipe)
        return same and other.has_code_of(self) is not False

    def change_to(self, wanted: "Fingerprint") -> str | None:
        """Describe the first setting in which `wanted` differs from this, or return None.

        Members that `wanted` adds to the sweep do not count as a difference. The returned text
        completes the phrase "it was made", as in "with protocol.history = 10, not 1".
        """
        old, new = self._by_config_key(), wanted._by_config_key()
        swept = sorted({key for x in (self, wanted) if x.sweep for key in x.sweep.grid})
        apart = {f"per_model.{self.name}.{key}" for key in swept}
        for key in (key for key in old if old[key] != new.get(key) and key not in apart):
            also = " (or train.steps)" if key.endswith(".steps") else ""
            return {
                "data.digest": "from other files than data.raw_dir has now",
                "data.saliency_digest": "from other maps than data.saliency_dir has now",
                "init_from": "from another start than init_from names now",
            }.get(key, f"with {key}{also} = {old[key]!r}, not {new.get(key)!r}")
        for key in (*AXES, *swept) if self.recipe else ():
            trained, asked = self._tried(key), wanted._tried(key)
            if not set(trained) <= set(asked):
                name = f"sweep.{AXES.get(key, f'grid.{key}')}"
                return f"with {name} = {trained!r}, not {asked!r}, and a sweep can only grow"
        return None

    @property
    def _values(self) -> dict[str, Any]:
        """The model's settings and its recipe in one dictionary, before the grid is applied."""
        return self.settings | (self.recipe.model_dump() if self.recipe else {})

    def _tried(self, key: str) -> tuple[Any, ...]:
        """Return the values that the members have for a key, such as "width" or "seed"."""
        fixed = self._values
        every = ({**fixed, **member.settings, **member._asdict()}[key] for member in self.members)
        return tuple(dict.fromkeys(map(models.hashable, every)))

    def _by_config_key(self) -> dict[str, Any]:
        """Return all settings but the sweep's, each under the key that a config has for it."""
        shared = self.model_dump(include={"data", "protocol", "init_from"})
        shared["data"] = {"true_rates": False} | shared["data"]  # It is stored only if it is set.
        return flatten({"models": self.model, **shared, "per_model": {self.name: self._values}})


def _from_version_2(fields: dict[str, Any]) -> dict[str, Any]:
    """Migrate a fingerprint of version 2, in which all members form one part."""
    members = Sweep(**fields["sweep"]).members if fields["sweep"] else []
    return fields | {"parts": {"": [member.stored() for member in members]} if members else {}}

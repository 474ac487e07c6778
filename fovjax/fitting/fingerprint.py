"""Records all that a model's parameters depend on, to decide whether training may resume."""

import contextlib
import itertools
import json
import math
import operator
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax

from fovjax import exports, models
from fovjax._runtime import files
from fovjax._runtime.settings import Settings, flatten
from fovjax.errors import InputError
from fovjax.fitting.job import Data, Job
from fovjax.models.base import Model
from fovjax.models.identity import code_digest, same_code
from fovjax.training import checkpoints, functions, grid, loop, own_code, sweep
from fovjax.training.functions import Functions
from fovjax.training.recipe import AXES, BASELINE, Member, Recipe, Sweep

FORMAT_VERSION = 6  # Of a fingerprint and the checkpoints beside it.
FILE = "fingerprint.json"

F = TypeVar("F", bound="Fingerprint")  # The launcher has a subclass.

_LOSS_TOLERANCE = 0.01  # Another device, or another release, changes a loss by a smaller share.


class Fingerprint(Settings, frozen=True):
    """Everything that a model's trained parameters depend on.

    It is stored beside the checkpoints. Training may resume from them only if its own fingerprint
    of the model is the same, or only adds members to the sweep.

    Attributes:
        model: The model's name in `models.MODELS`, or `package.module:Name` for a user's own.
        settings: The arguments of its Flax module.
        recipe: How it is trained. A baseline has None.
        sweep: Its seeds, learning rates, horizons and grid. A baseline has None, unless the grid
            has one of its settings.
        data: The settings and digests of its training data.
        init_from: The digest of the parameters that training began with, if it was fine-tuned.
        computes: The digests of the user's own code: that of the model at each of its members'
            settings, and that of each optimiser, schedule and loss.
        parts: The groups of members that each train as one program. A group's key is the subfolder
            that holds its checkpoints. The first key is "", the model's checkpoint folder itself.
    """

    model: str
    settings: dict[str, Any]
    recipe: Recipe | None
    sweep: Sweep | None
    data: dict[str, Any]
    init_from: str | None = None
    computes: dict[str, str] = {}  # noqa: RUF012
    parts: dict[str, list[dict[str, Any]]] = {}  # noqa: RUF012

    @classmethod
    def read(cls: type[F], path: Path) -> F:
        """Read a `fingerprint.json` of any released format.

        Parts without a checkpoint are dropped from `parts`, so a later run need not include members
        whose training never began.
        """
        migrations = {2: _from_version_2, **exports.CROWD_MIGRATIONS}
        found = files.read_record(path, cls, FORMAT_VERSION, migrations)
        begun = dict(newest_checkpoints(path.parent))
        parts = {part: members for part, members in found.parts.items() if part in begun}
        return found.model_copy(update={"parts": parts or found.parts})

    def write(self, path: Path) -> None:
        """Write this fingerprint as JSON, with the version of its format."""
        fields = {"format_version": FORMAT_VERSION, **self.model_dump()}
        files.write_text(path, json.dumps(fields, indent=1))

    @property
    def name(self) -> str:
        """The name of the model's folders and results."""
        return self.model.rpartition(":")[2]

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

    def can_run_with(self, given: Functions) -> bool:
        """Return whether each function that its members name is built in or among those given."""
        return all(
            functions.are_at_hand({**self._values, **x.settings}, given) for x in self.members
        )

    def job(
        self,
        model: Model,
        folder: Path,
        bfloat16: bool,
        given: Functions,
        live: Sequence[Member] = (),
    ) -> Job:
        """Return the job that trains these members, with each part's checkpoints under `folder`.

        Args:
            model: The model.
            folder: The folder of the fingerprint.
            bfloat16: Whether training steps use bfloat16.
            given: The user's functions, which the recipe and the members may name.
            live: The members themselves, if some of their settings are not plain data.
        """
        own, programs = {Member.of(x.stored()): x for x in live or self.members}, []
        for part, members in self.members_by_part.items():
            assert self.recipe is not None
            program = grid.program(model, self.recipe, [own[x] for x in members], bfloat16, given)
            programs.append(program._replace(checkpoint_dir=folder / part))
        return Job(self.name, model, list(own.values()), programs, seen={})

    def with_code(self: F, model: Model, given: Functions, live: Sequence[Member] = ()) -> F:
        """Return the fingerprint with its `computes`. The arguments are those of `job`."""
        computes: dict[str, str] = {}
        for member in {x.settings: x for x in live or self.members}.values():
            settings = models.settings_of(variant := grid.model_of(model, member))
            if ":" in self.model and json.dumps(settings) not in computes:
                computes[json.dumps(settings)] = code_digest(variant)
            run = self.recipe and grid.program(model, self.recipe, [member], False, given).run
            if run and own_code.has_functions(run):
                recipe = run.recipe.model_dump(include={"steps", "warmup", *functions.KEYS})
                computes[json.dumps([settings, recipe])] = own_code.digest(run)
        return self.model_copy(update={"computes": computes})

    def has_code_of(self, now: "Fingerprint") -> bool | None:
        """Return whether this fingerprint and `now` describe the same computation, if known."""
        if not now.computes:
            return True
        both = self.computes.keys() & now.computes.keys()
        verdicts = {same_code(self.computes[key], now.computes[key]) for key in both}
        return verdicts == {True} if verdicts == {True} or False in verdicts else None

    def computes_as(self, now: "Fingerprint", job: Job, data: Data) -> bool:
        """Return whether a job, whose fingerprint is `now`, still computes what this one's did.

        If the digests cannot tell, the stored parameters are validated again on `data`.
        """
        if (known := self.has_code_of(now)) is not None:
            return known
        return all(_gives_stored_loss(program, data) for program in job.programs)

    def with_parts(
        self: F, model: Model, earlier: "Fingerprint | None", live: Sequence[Member] = ()
    ) -> F:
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
        if new := [x for x in live or self.sweep.members if Member.of(x.stored()) not in placed]:
            folders = (f"part_{number}" if number else "" for number in itertools.count())
            free = (folder for folder in folders if folder not in parts)
            parts |= dict(zip(free, grid.programs(model, new), strict=False))
        stored = {folder: [member.stored() for member in x] for folder, x in parts.items()}
        return self.model_copy(update={"parts": stored})

    def change_to(self, wanted: "Fingerprint") -> str | None:
        """Describe the first setting in which `wanted` differs from this, or return None.

        Members that `wanted` adds to the sweep do not count as a difference. The returned text
        completes the phrase "it was made", as in "with batch = 128, not 64".
        """
        old, new = self._by_key(), wanted._by_key()
        grids = [set(x.sweep.grid if x.sweep else ()) for x in (self, wanted)]
        swept = sorted(grids[0] | grids[1])
        for key in dict.fromkeys([*old, *(x for x in new if x.startswith("data."))]):
            if old.get(key) != new.get(key) and key not in map(self._key, swept):
                return self._explained(key, old.get(key), new.get(key))
        for key in (*AXES, *swept) if self.recipe else ():
            trained, asked = self._tried(key), wanted._tried(key)
            if not set(trained) <= set(asked):
                name = self._sweep_key(AXES.get(key, f"grid.{key}"))
                return f"with {name} = {trained!r}, not {asked!r}, and a sweep can only grow"
        if self.recipe and "loss" in grids[0] ^ grids[1] and any(self._tried("loss")):
            return "with another loss for validation, as a grid of losses uses the forecast's own"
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

    def _by_key(self) -> dict[str, Any]:
        """Return all settings but the sweep's, each under the key by which a user knows it."""
        own = {self._key(key): value for key, value in self._values.items()}
        return flatten(own | {"data": self.data, "init_from": self.init_from})

    def _key(self, setting: str) -> str:
        return setting

    def _sweep_key(self, axis: str) -> str:
        return axis

    def _explained(self, key: str, old: Any, new: Any) -> str:
        """Say how one setting has changed. The values of a digest would tell a user nothing."""
        if key.startswith("data.inputs."):
            return f"from other values of the input {key.removeprefix('data.inputs.')!r}"
        return {
            "data.digest": "from other traces, targets or windows",
            "init_from": "from another start than init_from names now",
        }.get(key, f"with {key} = {old!r}, not {new!r}")


def newest_checkpoints(folder: Path) -> Iterator[tuple[str, int]]:
    """Yield each part of a model's sweep that has a checkpoint, with the rounds it has done."""
    for part in ("", *(path.name for path in folder.glob("part_*/"))):
        for newest in checkpoints.newest_first(folder / part)[:1]:
            yield part, int(newest.name)


def refusal(name: str, workdir: Path, change: str, option: str) -> InputError:
    """Return the error for a model that cannot be resumed. `option` names the workdir's option."""
    return InputError(
        f"Cannot resume {name} in {workdir}: it was made {change}. Nothing was changed. "
        f"Restore that to resume, or choose another {option}."
    )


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


def _from_version_2(fields: dict[str, Any]) -> dict[str, Any]:
    """Migrate a fingerprint of version 2, in which all members form one part."""
    members = Sweep(**fields["sweep"]).members if fields["sweep"] else []
    return fields | {"parts": {"": [member.stored() for member in members]} if members else {}}

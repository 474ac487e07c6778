"""The rows of a report: this workdir's models, and those of the workdirs in `compare`."""

import re
import sys
from collections.abc import Collection, Sequence
from typing import NamedTuple

import jax
import numpy as np

from experiments._config import catalogue
from experiments._config.schema import Config
from experiments._run.fingerprint import Fingerprint
from experiments._run.workdir import Workdir
from fovjax import models
from fovjax.errors import InputError
from fovjax.evaluation.results import Curves, ModelInfo, Result
from fovjax.models.base import Model, Params
from fovjax.training import checkpoints, loop, sweep
from fovjax.training.run import Run, RunState


class Entry(NamedTuple):
    """A model under its name in this report, and the workdir where it is trained.

    `model` is None for one from another package whose code has changed, or that the config does not
    list: nothing is imported by a name found in a file. Only its stored scores can be shown.
    """

    name: str
    home: Workdir
    fingerprint: Fingerprint
    model: Model | None
    bfloat16: bool = False

    @classmethod
    def of(cls, name: str, home: Workdir, fingerprint: Fingerprint, config: Config) -> "Entry":
        """Builds the model, if that is allowed."""
        listed = fingerprint.model in config.models
        if ":" in fingerprint.model and not (
            listed and fingerprint.code == catalogue.code_of(fingerprint.model)
        ):
            return cls(name, home, fingerprint, None)
        model = models.build(catalogue.class_of(fingerprint.model), fingerprint.settings)
        return cls(name, home, fingerprint, model, config.train.uses_bfloat16)

    @property
    def run(self) -> Run | None:
        """How it is trained, unless it is a baseline."""
        recipe = self.fingerprint.recipe
        return (
            None if recipe is None or self.model is None else Run(self.model, recipe, self.bfloat16)
        )

    def finished_state(self) -> RunState | None:
        """The last checkpoint of its training, if that is still there."""
        if self.run is None or self.fingerprint.sweep is None:
            return None
        folder = self.home.checkpoints(self.fingerprint.name) / str(self.run.recipe.rounds)
        shapes = sweep.state_shapes(self.run, self.fingerprint.sweep.members)
        try:
            return checkpoints.read(folder, shapes) if folder.exists() else None
        except InputError as error:
            print(f"{error} Only stored scores of {self.name} can be shown.", file=sys.stderr)
            return None

    def unscored(self, state: RunState | None, about: ModelInfo) -> tuple[Result, list[Params]]:
        """A result with no scores yet, and the parameters of each of its members."""
        recipe, members = self.fingerprint.recipe, self.fingerprint.sweep
        if state is None or recipe is None or members is None:
            return Result(self.name, about), [{}]
        lost = loop.diverged(state)
        kept = np.flatnonzero(~lost)
        steps = np.array([recipe.step_after(done + 1) for done in range(recipe.rounds)])
        losses = state.train_loss, state.validation_loss, state.best_loss
        result = Result(
            self.name,
            about,
            members=[members.members[index] for index in kept],
            curves=Curves(steps, *(np.array(x)[kept] for x in losses)),
            diverged=[members.members[index] for index in np.flatnonzero(lost)],
        )
        return result, [jax.tree.map(lambda x, i=index: x[i], state.best_params) for index in kept]


def compared(config: Config, own: Sequence[Entry], taken: Collection[str]) -> list[Entry]:
    """The finished models of other workdirs. A name that is taken gets its folder's added."""
    entries = {entry.name: entry for entry in own}
    for home in map(Workdir, config.compare):
        finished = [x for x in home.fingerprints() if home.export(x.name).exists()]
        if not finished:
            raise InputError(
                f"compare names {home.path}, which is not a workdir with a finished model."
            )
        for fingerprint in finished:
            spans = [(x.history, x.ahead) for x in (fingerprint.protocol, config.protocol)]
            if spans[0] != spans[1]:
                raise InputError(
                    "{} was made for {} s of history and {} s ahead, and this run for {} and {}. "
                    "A report never mixes protocols.".format(home.path, *spans[0], *spans[1])
                )
            name, twin = fingerprint.name, entries.get(fingerprint.name)
            if (
                twin
                and twin.fingerprint.settings == fingerprint.settings
                and not fingerprint.recipe
            ):
                continue  # The same baseline.
            while name in entries or name in taken:
                name += "@" + re.sub(r"[^\w.-]", "_", home.path.resolve().name)
            entries[name] = Entry.of(name, home, fingerprint, config)
    return list(entries.values())[len(own) :]

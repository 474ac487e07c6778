"""One row of a report: a model, the workdir where it is trained, and its checkpoints there."""

import dataclasses
import functools
import logging
from pathlib import Path

from experiments._run.fingerprint import Fingerprint
from experiments._run.workdir import Workdir
from fovjax.data.protocol import WindowSet
from fovjax.data.provenance import Seen
from fovjax.errors import InputError
from fovjax.evaluation.contender import Contender
from fovjax.evaluation.results import ModelInfo, Result
from fovjax.models.base import Model
from fovjax.training import checkpoints, grid, sweep
from fovjax.training.run import RunState

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Entry:
    """A model as the plan of an experiment lists it.

    Attributes:
        name: What this report calls it.
        home: The workdir where it is trained. For a model that the config's `compare` brings in,
            this is not the experiment's own workdir.
        fingerprint: All that its parameters depend on.
        model: The Flax module. It is None for a model from another package that the config does
            not list, or whose code has changed, because nothing is imported by a name found in a
            file. Only the stored scores of such a model can be shown.
        label: Its name in figures.
        seen: The data that it is trained and validated on.
        bfloat16: Whether its LSTM layers multiply matrices in bfloat16 during training.
    """

    name: str
    home: Workdir
    fingerprint: Fingerprint
    model: Model | None
    label: str
    seen: Seen
    bfloat16: bool

    @functools.cached_property
    def programs(self) -> dict[Path, grid.Program]:
        """The programs that train its members, by the folder of their checkpoints.

        There are none for a baseline, or if `model` is None.
        """
        model, recipe = self.model, self.fingerprint.recipe
        if model is None or recipe is None:
            return {}
        folder, parts = (
            self.home.checkpoints(self.fingerprint.name),
            self.fingerprint.members_by_part,
        )
        return {
            folder / x: grid.program(model, recipe, own, self.bfloat16) for x, own in parts.items()
        }

    def finished_states(self) -> list[RunState] | None:
        """Return the state of each program at the end of training, read from its last checkpoint.

        It is None if one of those checkpoints is missing or damaged.
        """
        states = []
        for folder, (run, members) in self.programs.items():
            if not (last := folder / str(run.recipe.rounds)).exists():
                return None
            try:
                states.append(checkpoints.read(last, sweep.state_shapes(run, members)))
            except InputError as error:
                _log.warning(f"{error} Only stored scores of {self.name} can be shown.")
                return None
        return states

    def contender(self, states: list[RunState], validation: WindowSet) -> Contender:
        """Return the members to score, given the state of each program at the end of training."""
        assert self.model is not None
        info = ModelInfo.of(self.model, self.label, self.seen)
        result = Result(self.name, info, members=self.fingerprint.members)
        if not self.programs:
            return Contender.of_baseline(result, self.model, validation)
        finished = list(zip(self.programs.values(), states, strict=True))
        return Contender.of_training(result, self.model, finished)

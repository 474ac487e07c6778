"""One row of a report: a model, the workdir where it is trained, and its checkpoints there."""

import dataclasses
import logging

import jax
import numpy as np

from experiments._run.fingerprint import Fingerprint
from experiments._run.workdir import Workdir
from fovjax.data.provenance import Seen
from fovjax.errors import InputError
from fovjax.evaluation.results import Curves, ModelInfo, Result
from fovjax.models.base import Model, Params
from fovjax.training import checkpoints, loop, sweep
from fovjax.training.run import Run, RunState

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

    @property
    def run(self) -> Run | None:
        """The model with its recipe and precision, or None for a baseline or if `model` is None."""
        recipe = self.fingerprint.recipe
        return Run(self.model, recipe, self.bfloat16) if recipe and self.model else None

    def finished_state(self) -> RunState | None:
        """Return the state of all members at the end of training, read from the last checkpoint.

        It is None if `run` is None, or if that checkpoint is missing or damaged.
        """
        if self.run is None:
            return None
        folder = self.home.checkpoints(self.fingerprint.name) / str(self.run.recipe.rounds)
        shapes = sweep.state_shapes(self.run, self.fingerprint.members)
        try:
            return checkpoints.read(folder, shapes) if folder.exists() else None
        except InputError as error:
            _log.warning(f"{error} Only stored scores of {self.name} can be shown.")
            return None

    def unscored(self, state: RunState | None, info: ModelInfo) -> tuple[Result, list[Params]]:
        """Return a result without scores, and the parameters of each member that did not diverge.

        `state` is the state at the end of training, and each member's parameters are those with its
        best validation loss. A baseline has no state, and gets one empty set of parameters.
        """
        recipe, members = self.fingerprint.recipe, self.fingerprint.members
        if state is None or recipe is None:
            return Result(self.name, info), [{}]
        lost = loop.diverged(state)
        kept = np.flatnonzero(~lost)
        steps = np.array([recipe.step_after(done + 1) for done in range(recipe.rounds)])
        losses = state.train_loss, state.validation_loss, state.best_loss
        result = Result(
            self.name,
            info,
            members=[members[index] for index in kept],
            curves=Curves(steps, *(np.array(x)[kept] for x in losses)),
            diverged=[members[index] for index in np.flatnonzero(lost)],
        )
        return result, [jax.tree.map(lambda x, i=index: x[i], state.best_params) for index in kept]

"""One row of a report: a model, the workdir where it is trained, and its checkpoints there."""

import contextlib
import dataclasses
import functools
import logging
import math
import operator
from pathlib import Path

import jax

from experiments._run.fingerprint import Fingerprint
from experiments._run.workdir import Workdir
from fovjax.data.protocol import WindowSet
from fovjax.data.provenance import Seen
from fovjax.errors import InputError
from fovjax.evaluation.contender import Contender
from fovjax.evaluation.results import ModelInfo, Result
from fovjax.models.base import Model
from fovjax.training import checkpoints, grid, loop, sweep
from fovjax.training.run import RunState

_LOSS_TOLERANCE = 0.01  # Another device, or another release, changes a loss by a smaller share.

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

    def continues(self, earlier: Fingerprint, validation: WindowSet) -> bool:
        """Return whether the model is the one that wrote its checkpoints and `earlier`.

        Where the fingerprints cannot tell, the stored parameters must still give their loss.
        """
        if (known := earlier.has_code_of(self.fingerprint)) is not None:
            return known
        for folder, (run, members) in self.programs.items():
            for path in checkpoints.newest_first(folder):
                with contextlib.suppress(InputError):  # Training sets a damaged one aside.
                    state = checkpoints.read(path, sweep.state_shapes(run, members))
                    best = int(state.best_loss.argmin())
                    params = jax.tree.map(operator.itemgetter(best), state.best_params)
                    loss = loop.validation_loss(run, validation, members[best], params)
                    if math.isfinite(then := state.best_loss[best]) and not math.isclose(
                        loss, then, rel_tol=_LOSS_TOLERANCE
                    ):
                        return False
                    break
        return True

    def contender(self, states: list[RunState], validation: WindowSet) -> Contender:
        """Return the members to score, given the state of each program at the end of training."""
        assert self.model is not None
        info = ModelInfo.of(self.model, self.label, self.seen)
        result = Result(self.name, info, members=self.fingerprint.members)
        if not self.programs:
            return Contender.of_baseline(result, self.model, validation)
        finished = list(zip(self.programs.values(), states, strict=True))
        return Contender.of_training(result, self.model, finished)

"""What becomes of a trained model: its scores, stored for the next command, and its export."""

import concurrent.futures
import dataclasses
import importlib.metadata
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from experiments._config.schema import Config
from experiments._run.datasets import DataSets
from experiments._run.entries import Entry
from experiments._run.workdir import Workdir
from fovjax import exports
from fovjax._runtime import arrays
from fovjax.data import provenance
from fovjax.errors import InputError
from fovjax.evaluation import stored
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.results import ModelInfo, Result
from fovjax.models.base import Model, Params
from fovjax.training.run import RunState

_VERSION = importlib.metadata.version("fovjax")


class Outcomes:
    """Made before training, when it refuses a model that has seen a test video."""

    def __init__(
        self,
        config: Config,
        workdir: Workdir,
        sets: DataSets,
        every: Sequence[Entry],
        seen: Mapping[str, provenance.Seen],
    ) -> None:
        self._config, self._workdir, self._sets, self._seen = config, workdir, sets, seen
        self._evaluator = Evaluator(
            sets.tests,
            config.eval.alphas,
            config.eval.audiences,
            sets.validation,
            config.train.kernels,
        )
        allowed = config.eval.allow_seen or config.eval.split == "validation"
        way_out = None if allowed else "--config.eval.allow_seen=True"
        self._contaminated: dict[str, list[str]] = {entry.name: [] for entry in every}
        for name, data_set in sets.scored.items():
            marks = provenance.marks(data_set.viewings(config.eval.split))
            for model in (entry.name for entry in every if entry.fingerprint.recipe):
                if not provenance.check_unseen(model, seen[model], data_set.name, marks, way_out):
                    self._contaminated[model].append(name)

    def compile_in(self, pool: concurrent.futures.Executor, entry: Entry) -> None:
        """Start compiling a model's scoring in the background, unless it has stored scores."""
        places = self._workdir.scores(entry.name), entry.home.scores(entry.fingerprint.name)
        if entry.model is not None and not any(path.exists() for path in places):
            members = len(entry.fingerprint.sweep.members) if entry.fingerprint.sweep else 1
            self._evaluator.compile_in(pool, entry.model, members)

    def result(self, entry: Entry, state: RunState | None) -> Result:
        """Stored scores if they still hold, or else new ones. Our own models are exported."""
        origin = ""
        if entry.model is None or (entry.run is not None and state is None):
            result = self._stored(entry, None) or Result(entry.name, ModelInfo(entry.name))
        else:
            label = getattr(self._config.per_model, entry.fingerprint.name).label
            about = ModelInfo.of(entry.model, label, "+".join(self._seen[entry.name]))
            result, members = entry.unscored(state, about)
            origin = self._origin(entry, members)
            if result.members:
                result = self._scored(entry, result, members, origin)
        result = dataclasses.replace(result, seen=self._contaminated[entry.name])
        if origin or entry.home is not self._workdir:
            kept = stored.Stored(result, origin, self._sets.conditions)
            stored.save(self._workdir.scores(entry.name), kept)
        return result

    def _scored(self, entry: Entry, result: Result, members: list[Params], origin: str) -> Result:
        model, best, kept = entry.model, members[result.best()], self._stored(entry, origin)
        assert model is not None
        folder, ours = entry.home.export(entry.fingerprint.name), entry.home is self._workdir
        old = _opened(folder, model) if ours else exports.load(folder, model)
        if old and kept and set(kept.scores) == set(self._sets.tests):
            spread, result = old.spread, dataclasses.replace(kept, about=result.about)
        else:
            print(f"{entry.name}: scoring", file=sys.stderr)
            if old and not ours:
                spread = old.spread
            else:
                spread = self._evaluator.fit_spread(model, members, result.best())
            result = self._evaluator.scored(result, model, members, spread)
        if ours:
            export = exports.Export(self._description(entry, result), model, best, spread)
            if not (old and old.is_same(export)):
                exports.save(export, folder)
        return result

    def _stored(self, entry: Entry, origin: str | None) -> Result | None:
        """With no origin to check, only the scores at the model's home can be trusted."""
        paths = [self._workdir.scores(entry.name)] if origin else []
        for path in (*paths, entry.home.scores(entry.fingerprint.name)):
            if path.exists() and origin in ((kept := stored.load(path)).origin, None):
                return kept.under(entry.name, self._sets.conditions)
        return None

    def _origin(self, entry: Entry, members: list[Params]) -> str:
        """All that a model's scores depend on, beside the test sets' conditions."""
        config, fingerprint = self._config.eval, entry.fingerprint
        facts = [_VERSION, fingerprint.model_dump_json(), config.audiences]
        if "saliency_digest" in fingerprint.data:
            facts += [data_set.maps_digest(config.split) for data_set in self._sets.scored.values()]
        return arrays.digest([np.array(repr(facts)), members])

    def _description(self, entry: Entry, result: Result) -> dict[str, Any]:
        fingerprint, best = entry.fingerprint, result.best()
        member, kept = result.members[best], ("test_set", "metric", "alpha", "value", "windows")
        overall = (r for r in result.rows(best) if r["second"] is None and r["audience"] == "all")
        return {
            "fovjax_version": _VERSION,
            "model": fingerprint.model,
            "label": result.about.label,
            "settings": fingerprint.settings,
            **member._replace(horizon=member.horizon or fingerprint.protocol.ahead)._asdict(),
            "history": fingerprint.protocol.history,
            "config": fingerprint.model_dump(include={"recipe", "sweep", "data", "init_from"}),
            "data": self._seen[entry.name],
            "validation_loss": result.curves and float(result.validation_loss[best]),
            "protocol": self._config.protocol.name,
            "contaminated": self._contaminated[entry.name],
            "scores": [{key: row[key] for key in kept} for row in overall],
        }


def _opened(folder: Path, model: Model) -> exports.Export | None:
    try:
        return exports.load(folder, model)
    except InputError:  # Missing or damaged, and about to be written again.
        return None

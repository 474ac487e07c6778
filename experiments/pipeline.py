"""An experiment from end to end: train every model, then score, export and report."""

import dataclasses
import functools
import importlib.metadata
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from experiments import catalogue, entries
from experiments.config import Config
from experiments.cost import check_cost
from experiments.datasets import DataSets
from experiments.entries import Entry
from experiments.fingerprint import Fingerprint, trained_under
from experiments.workdir import Workdir
from fovjax import arrays, exports, files, provenance
from fovjax.errors import InputError
from fovjax.evaluation import scoring, stored
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.report import Context
from fovjax.evaluation.results import About, Result
from fovjax.models.base import Params
from fovjax.training import cluster, loop
from fovjax.training.run import RunState


def run_experiment(config: Config, workdir: Workdir) -> list[Result]:
    """Run or resume an experiment, and print its tables."""
    names, waiting = config.model_names()
    check_cost(config, [name for name in names if not workdir.export(name).exists()])
    experiment = _Experiment(config, workdir, names)
    settings = config.model_dump_json(indent=1)
    with workdir.locked():
        own, guests = experiment.admit()
        files.write_text(workdir.path / "config.json", settings)
        states = [*map(experiment.train, own), *(entry.finished_state() for entry in guests)]
        cluster.dismiss()

        results = list(map(experiment.result, own + guests, states))
        conditions, taken = experiment.sets.conditions, {result.name for result in results}
        added = workdir.from_files().items()
        results += [
            entries.still_valid(x, name, conditions) for name, x in added if name not in taken
        ]
        stale = [result for result in results if result.members and not result.parts]
        notices = [
            f"{result.name} is left out. Its scores are for other test windows or alphas, and it "
            "cannot be scored again from here."
            for result in stale
        ]
        results = [result for result in results if not result.members or result.parts]
        credits = {name: data_set.credit() for name, data_set in experiment.sets.every.items()}
        context = Context(config.protocol.name, credits, settings, waiting, notices)
        workdir.report(results, conditions, context)
    if failed := [result.name for result in results if not result.members]:
        raise InputError(
            f"Every run of {', '.join(failed)} diverged. "
            "Try lower sweep.learning_rates in another --workdir."
        )
    return results


class _Experiment:
    """The steps of `run_experiment`, and what they share."""

    def __init__(self, config: Config, workdir: Workdir, names: list[str]) -> None:
        self._config, self._workdir, self._names = config, workdir, names
        self._starts = _starts(config, names)
        self.sets = DataSets(config)
        self._seen: dict[str, list[str]] = {}

    def admit(self) -> tuple[list[Entry], list[Entry]]:
        """Refuse all that can be refused before training. Returns our models, and the compared."""
        config, workdir, sets = self._config, self._workdir, self.sets

        def wanted(name: str) -> Fingerprint:
            data = sets.fingerprint("saliency" in config.class_of(name).reads)
            start = self._starts.get(name)
            return Fingerprint.of(
                name, config, data, arrays.digest(start.params) if start else None
            )

        def on_this_data(old: Fingerprint) -> Fingerprint:
            data = sets.fingerprint("saliency_digest" in old.data)
            return old.model_copy(update={"data": data, "protocol": trained_under(config)})

        admitted = workdir.admit(list(map(wanted, self._names)), on_this_data)
        own = [Entry.of(fingerprint.name, workdir, fingerprint, config) for fingerprint in admitted]
        guests = entries.compared(config, own)
        with_maps = [x.name for x in own + guests if "saliency_digest" in x.fingerprint.data]
        if with_maps and not config.has_maps:
            raise InputError(f"{with_maps[0]} needs saliency maps: give data.saliency_dir.")
        sets.prepare(bool(with_maps))
        self._check_unseen(own + guests)
        for fingerprint in admitted:
            workdir.record(fingerprint)
        return own, guests

    def train(self, entry: Entry) -> RunState | None:
        """To the end, unless there is nothing to train."""
        run, sweep, start = entry.run, entry.fingerprint.sweep, self._starts.get(entry.name)
        if run is None or sweep is None:
            return None
        if entry.name not in self._names:  # Finished earlier, with a start that is not at hand.
            return entry.finished_state()
        return loop.train(
            entry.name,
            run,
            sweep.members,
            functools.partial(self.sets.training, run.recipe),
            self._workdir.checkpoints(entry.name),
            self._workdir.path / "tensorboard" / entry.name,
            start.params if start else None,
        )

    def result(self, entry: Entry, state: RunState | None) -> Result:
        """Stored scores if they still hold, or else new ones. Our own models are exported."""
        conditions, origin = self.sets.conditions, ""
        if entry.model is None or (entry.run is not None and state is None):
            result = self._stored(entry, None) or Result(entry.name, About(entry.name))
        else:
            label = getattr(self._config.per_model, entry.fingerprint.name).label
            result, members = entry.unscored(state, label)
            origin = self._origin(entry, members)
            if result.members:
                result = self._scored(entry, result, members, origin)
        result = dataclasses.replace(result, seen=self._seen[entry.name])
        if origin or entry.home is not self._workdir:
            stored.save(self._workdir.scores(entry.name), stored.Stored(result, origin, conditions))
        return result

    def _scored(self, entry: Entry, result: Result, members: list[Params], origin: str) -> Result:
        model, best, kept = entry.model, members[result.best()], self._stored(entry, origin)
        assert model is not None
        folder, ours = entry.home.export(entry.fingerprint.name), entry.home is self._workdir
        if kept and set(kept.scores) == set(self.sets.tests) and (not ours or _opens(entry)):
            return dataclasses.replace(kept, about=result.about)
        print(f"{entry.name}: scoring", file=sys.stderr)
        if not ours:
            return self._evaluator.scored(
                result, model, members, exports.load(folder, model).spread
            )
        spread = scoring.fit_spread(model, best, self.sets.validation)
        result = self._evaluator.scored(result, model, members, spread)
        exports.save(exports.Export(self._description(entry, result), model, best, spread), folder)
        return result

    def _stored(self, entry: Entry, origin: str | None) -> Result | None:
        """With no origin to check, only the scores at the model's home can be trusted."""
        paths = [self._workdir.scores(entry.name)] if origin else []
        for path in (*paths, entry.home.scores(entry.fingerprint.name)):
            if path.exists() and origin in ((kept := stored.load(path)).origin, None):
                return entries.still_valid(kept, entry.name, self.sets.conditions)
        return None

    def _origin(self, entry: Entry, members: list[Params]) -> str:
        """All that a model's scores depend on, beside the test sets' conditions."""
        facts = [_VERSION, entry.fingerprint.model_dump_json(), self._config.eval.audiences]
        if "saliency_digest" in entry.fingerprint.data:
            facts += [x.maps_digest(self._config.eval.split) for x in self.sets.scored.values()]
        return arrays.digest([np.array(repr(facts)), members])

    def _check_unseen(self, every: list[Entry]) -> None:
        config = self._config.eval
        allowed = config.allow_seen or config.split == "validation"
        way_out = None if allowed else "--config.eval.allow_seen=True"
        marks = {n: provenance.marks(x.viewings(config.split)) for n, x in self.sets.scored.items()}
        for entry in every:
            seen = self._has_seen(entry) if entry.fingerprint.recipe else {}
            self._seen[entry.name] = [
                name
                for name, data_set in self.sets.scored.items()
                if not provenance.check_unseen(
                    entry.name, seen, data_set.name, marks[name], way_out
                )
            ]

    def _has_seen(self, entry: Entry) -> Mapping[str, Any]:
        if entry.home is self._workdir and entry.name in self._names:
            start = self._starts.get(entry.name)
            return provenance.merged(
                start.description["data"] if start else {}, self.sets.provenance
            )
        return exports.describe(entry.home.export(entry.fingerprint.name))["data"]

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
            "data": self._has_seen(entry) if entry.run else _unmarked(self.sets.provenance),
            "validation_loss": result.curves and float(result.validation_loss[best]),
            "protocol": self._config.protocol.name,
            "contaminated": self._seen[entry.name],
            "scores": [{key: row[key] for key in kept} for row in overall],
        }

    @functools.cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.sets.tests, self._config.eval.alphas, self._config.eval.audiences)


_VERSION = importlib.metadata.version("fovjax")


def _starts(config: Config, names: list[str]) -> dict[str, exports.Export]:
    """The export that `init_from` names, under the name of the model that starts from it."""
    if config.init_from is None:
        return {}
    source = exports.describe(config.init_from)["model"]
    name = catalogue.name_of(source)
    if name not in names or not config.class_of(name).learned:
        raise InputError(f"init_from holds {source}, which is not a learned model among `models`.")
    start = exports.load(config.init_from, config.class_of(name))
    for key, value in config.arguments(name).items():
        if value != (own := start.description["settings"].get(key, value)):
            raise InputError(f"init_from has per_model.{name}.{key} = {own!r}, not {value!r}.")
    return {name: start}


def _unmarked(seen: Mapping[str, Any]) -> dict[str, Any]:
    """A baseline learns nothing from its videos, so it need not know them again."""
    return {name: {**fields, "marks": ""} for name, fields in seen.items()}


def _opens(entry: Entry) -> bool:
    try:
        exports.load(entry.home.export(entry.name), entry.model)
    except InputError:
        return False
    return True

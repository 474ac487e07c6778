"""The scoring stage: a trained model's scores, stored for the next command, and its export."""

import concurrent.futures
import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments._config.schema import Eval
from experiments._run.datasets import DataSets
from experiments._run.entry import Entry
from experiments._run.workdir import Workdir
from fovjax import exports
from fovjax._runtime import arrays, devices
from fovjax._runtime.compilation import awaited
from fovjax.data.protocol import TRAIN
from fovjax.errors import InputError
from fovjax.evaluation import stored
from fovjax.evaluation.contender import Contender
from fovjax.evaluation.evaluate import contaminated, score
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.extras import Extras
from fovjax.evaluation.results import ModelInfo, Result, TestSet
from fovjax.forecasts.spread import Spread
from fovjax.models.base import Model, Params, alike
from fovjax.models.kernels import choice
from fovjax.training import grid
from fovjax.training.run import RunState

_SCORE_KEYS = ("test_set", "metric", "alpha", "value", "windows")  # What an export keeps of a row.


class _Outcome(NamedTuple):
    """A model's scores, the digest of what they are for, and any export that is to be written."""

    result: Result
    origin: str = ""
    export: exports.Export | None = None


class Outcomes:
    """Scores, caches and exports trained models. They are scored while later ones train."""

    def __init__(
        self,
        workdir: Workdir,
        sets: DataSets,
        scoring: Eval,
        kernels: choice.Setting,
        protocol: str,
        extras: Extras,
    ) -> None:
        self._workdir, self._sets, self._scoring, self._extras = workdir, sets, scoring, extras
        self._seen_sets: dict[str, list[TestSet]] = {}  # By model, from `refuse_seen_videos`.
        sizes = scoring.alphas, scoring.audiences
        self._evaluator = Evaluator(sets.tests, *sizes, sets.validation, kernels, protocol, extras)
        # With two, a CPU scores one model while the host finishes another. An accelerator has
        # memory set aside for one.
        self._workers = concurrent.futures.ThreadPoolExecutor(1 + (devices.platform() == "cpu"))
        self._begun: dict[str, concurrent.futures.Future[_Outcome]] = {}

    def refuse_seen_videos(
        self, entries: Sequence[Entry], pretrained: Mapping[str, exports.Export]
    ) -> None:
        """Raise an `InputError` if a model is trained or validated on a video that it is scored on.

        The setting `eval.allow_seen` turns this check off.
        """
        tests, allowed = self._sets.tests, self._scoring.allow_seen
        every = {entry.name: entry.seen if entry.fingerprint.recipe else {} for entry in entries}
        every |= {name: Contender.of_export(name, x).seen or {} for name, x in pretrained.items()}
        checked: dict[int, list[TestSet]] = {}  # Most models share one record.
        for name, seen in every.items():
            if id(seen) not in checked:
                checked[id(seen)] = contaminated(name, seen, tests, allowed)
            self._seen_sets[name] = checked[id(seen)]

    def refuse_broken_metrics(self, entries: Sequence[Entry]) -> None:
        """Raise an `InputError` if one of the user's metrics cannot be compiled for a model."""
        for entry in entries:
            if entry.model is not None:
                self._extras.check(entry.model)

    def compile_in(self, pool: concurrent.futures.Executor, entry: Entry) -> None:
        """Start compiling a model's scoring in the background, unless it has stored scores."""
        places = self._workdir.scores(entry.name), entry.home.scores(entry.fingerprint.name)
        if (model := entry.model) is not None and not any(path.exists() for path in places):
            variants = [grid.model_of(model, member) for member in entry.fingerprint.members]
            for variant, members in alike(variants).items():
                self._evaluator.compile_in(pool, variant, len(members))

    def begin(self, entry: Entry, states: list[RunState] | None) -> None:
        """Have a model scored in the background, after those that were begun before it.

        `states` has each of the model's programs at the end of training, or is None to read those
        from its checkpoints.
        """
        self._begun[entry.name] = self._workers.submit(self._outcome, entry, states)

    def wait(self) -> None:
        """Wait until the devices have scored all that was begun."""
        for outcome in self._begun.values():
            awaited(outcome)

    def stop(self) -> None:
        """Drop what was begun. A model that is being scored stops at its next batch."""
        self._evaluator.stop()
        self._workers.shutdown(wait=False, cancel_futures=True)

    def result(self, entry: Entry) -> Result:
        """Wait for the scores of a model that was begun, store them, and write any new export."""
        result, origin, export = awaited(self._begun[entry.name])
        if export:
            exports.save(export, entry.home.export(entry.fingerprint.name))
        result = dataclasses.replace(result, seen=self._seen_sets[entry.name])
        if origin or entry.home is not self._workdir:
            kept = stored.Stored(result, origin, self._sets.conditions)
            stored.save(self._workdir.scores(entry.name), kept)
        return result

    def of_pretrained(self, name: str, export: exports.Export) -> Result:
        """Score an export as it is, and store the result, which `experiments.score` reads."""
        (result,) = score([Contender.of_export(name, export)._replace(seen={})], self._evaluator)
        result = dataclasses.replace(result, seen=self._seen_sets[name])
        stored.save(self._workdir.scores(name), stored.Stored(result, name, self._sets.conditions))
        return result

    def _outcome(self, entry: Entry, states: list[RunState] | None) -> _Outcome:
        """Return a model's scores, which are computed only if the stored ones are out of date.

        This writes nothing, so a command may end while it runs.
        """
        states = states or entry.finished_states()
        if entry.model is None or states is None:
            return _Outcome(self._stored(entry, None) or Result(entry.name, ModelInfo(entry.name)))
        contender = entry.contender(states, self._sets.validation)
        origin = self._origin(entry, contender.params)
        if not contender.result.members:
            return _Outcome(contender.result, origin)

        folder, ours = entry.home.export(entry.fingerprint.name), entry.home is self._workdir
        old = _opened(folder, entry.model) if ours else exports.load(folder, entry.model)
        kept = self._stored(entry, origin)
        complete = (
            kept and set(kept.scores) == set(self._sets.tests) and not self._extras.missing(kept)
        )
        # An export may be from before the sweep grew, and then its spread is another member's.
        best = contender.params[contender.result.best()]
        same = (
            old
            and old.model == contender.model
            and arrays.digest(old.params) == arrays.digest(best)
        )
        if old and same and (complete or not ours):
            contender = contender._replace(spread=Spread(old.spread, old.response))
        else:
            contender = contender.with_spread(self._evaluator)
        if kept and same and complete:
            result = dataclasses.replace(kept, info=contender.result.info)
        else:
            (result,) = score([contender], self._evaluator)
        export = self._export(entry, contender._replace(result=result)) if ours else None
        return _Outcome(result, origin, None if old and export and old.is_same(export) else export)

    def _stored(self, entry: Entry, origin: str | None) -> Result | None:
        """Return a model's stored result if it was saved with the digest `origin`, or else None.

        If `origin` is None, no digest is checked, and only the workdir that trained the model is
        searched.
        """
        paths = [self._workdir.scores(entry.name)] if origin else []
        for path in (*paths, entry.home.scores(entry.fingerprint.name)):
            if path.exists() and origin in ((kept := stored.load(path)).origin, None):
                result = kept.under(entry.name, self._sets.conditions)
                return self._extras.current(result, entry.model)
        return None

    def _origin(self, entry: Entry, members: Sequence[Params]) -> str:
        """Return a digest of what a model's scores depend on, apart from `DataSet.conditions`."""
        versions = exports.VERSION, stored.FORMAT_VERSION
        facts = {"version": versions, "audiences": self._scoring.audiences}
        maps = self._sets.test_maps_digests() if entry.fingerprint.reads_maps else []
        text = json.dumps(
            [facts, entry.fingerprint.model_dump(exclude={"parts", "code"}), maps], sort_keys=True
        )
        return arrays.digest([np.array(text), list(members)])

    def _export(self, entry: Entry, scored: Contender) -> exports.Export:
        fingerprint, rows = entry.fingerprint, scored.result.rows(scored.result.best())
        overall = (row for row in rows if row["second"] is None and row["audience"] == "all")
        # An export travels without the user's metrics, so their names would mean nothing in it.
        own = {column.metric for column in self._extras.metrics.columns}
        return scored.export(
            fingerprint.model_dump(include={"recipe", "sweep", "data", "init_from"}),
            fingerprint.protocol.applied_to(TRAIN),
            model=fingerprint.model,
            data=dict(entry.seen),
            protocol=self._evaluator.protocol,
            contaminated=[test_set.name for test_set in self._seen_sets[entry.name]],
            scores=[
                {key: row[key] for key in _SCORE_KEYS}
                for row in overall
                if row["metric"] not in own
            ],
        )


def _opened(folder: Path, model: Model | None) -> exports.Export | None:
    try:
        return exports.load(folder, model)
    except InputError:  # It is missing or damaged, and about to be written again.
        return None

"""Scores trained models, stores their scores for later commands, and writes their exports."""

import concurrent.futures
import contextlib
import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from experiments._config.schema import Eval
from experiments._run.entry import Entry, finished_states
from experiments._run.experiment_data import ExperimentData
from experiments._run.workdir import Workdir
from fovjax import exports
from fovjax._runtime import arrays, devices
from fovjax._runtime.compilation import awaited
from fovjax.data.protocol import KNOWN_VIDEOS
from fovjax.errors import InputError
from fovjax.evaluation import stored
from fovjax.evaluation.contamination import Exposure, contaminated
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.extras import Extras
from fovjax.evaluation.model_to_score import ModelToScore
from fovjax.evaluation.results import ModelInfo, Result, TestSet
from fovjax.fitting.job import Job, best_export, trained
from fovjax.forecasts.spread import Spread
from fovjax.models.base import Params
from fovjax.models.identity import alike
from fovjax.models.kernels import choice
from fovjax.training import grid

_SCORE_KEYS = ("test_set", "metric", "alpha", "value", "windows")  # What an export keeps of a row.


class _Scored(NamedTuple):
    """What a background thread has found for one model, and the main thread then writes.

    Attributes:
        result: The scores.
        origin: The digest of all that they depend on. It is empty if the model could not be run.
        export: Its export, if the one on disk is missing or out of date.
    """

    result: Result
    origin: str = ""
    export: exports.Export | None = None


class Scoring:
    """Scores the models of a report in background threads, unless their stored scores still hold.

    Args:
        entries: The models.
        workdir: The folder of the experiment.
        data: Its data sets, which must have been prepared.
        settings: The config's `eval`.
        protocol: The protocol's name in results.
        kernels: Whether to use the fused GPU kernels.
        extras: The user's own metrics, and whether to keep the scores of single windows.

    Raises:
        InputError: If one of the user's metrics cannot be compiled for one of the models.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        workdir: Workdir,
        data: ExperimentData,
        settings: Eval,
        protocol: str,
        kernels: choice.Setting,
        extras: Extras,
    ) -> None:
        self._entries = {entry.name: entry for entry in entries}
        self._workdir, self._data, self._settings, self._extras = workdir, data, settings, extras
        self._protocol = protocol
        self._evaluator = Evaluator(
            data.tests,
            alphas=settings.alphas,
            audiences=settings.audiences,
            validation=data.validation,
            kernels=kernels,
            extras=extras,
        )
        for entry in entries:
            if entry.job:
                extras.check(entry.job.model)
        self._contaminated: dict[str, list[TestSet]] = {}
        # With two, a CPU scores one model while the host finishes another. An accelerator has
        # memory set aside for one.
        self._workers = concurrent.futures.ThreadPoolExecutor(1 + (devices.platform() == "cpu"))
        self._begun: dict[str, concurrent.futures.Future[_Scored]] = {}

    def compile_in(self, pool: concurrent.futures.Executor) -> None:
        """Start compiling the scoring of each model that has no stored scores.

        This does nothing in a cluster, whose processes compile their training programs together.
        """
        for entry in self._entries.values() if jax.process_count() == 1 else ():
            if entry.job and not self._score_files(entry):
                variants = [grid.model_of(entry.job.model, member) for member in entry.job.members]
                for variant, members in alike(variants).items():
                    self._evaluator.compile_in(pool, variant, len(members))

    def check_unseen(self, pretrained: Mapping[str, exports.Export]) -> None:
        """Record which test sets are contaminated for each learned model, `pretrained` included.

        Raises:
            InputError: If there is such a set, and `eval.allow_seen` is off.
        """
        every = {name: x.seen for name, x in self._entries.items() if x.fingerprint.recipe}
        every |= {name: x.description.data for name, x in pretrained.items() if x.model.learned}
        tests = {key: x for key, x in self._data.tests.items() if key.audience_lead is None}
        allowed = self._settings.allow_seen
        by_viewer = self._protocol.endswith(KNOWN_VIDEOS)
        for name, seen in every.items():
            # Most models share one record, and checking it takes seconds.
            if known := [x for other, x in self._contaminated.items() if every[other] == seen]:
                self._contaminated[name] = known[0]
                continue
            exposures = {key: Exposure.of(seen, key, x, by_viewer) for key, x in tests.items()}
            self._contaminated[name] = contaminated(name, exposures, allowed)

    def begin(self, name: str, model: ModelToScore | None = None) -> None:
        """Queue a model to be scored. If it was not trained just now, its checkpoints are read."""
        self._begun[name] = self._workers.submit(self._scored, self._entries[name], model)

    def wait(self) -> None:
        """Wait until all models that were begun have been scored."""
        for future in self._begun.values():
            awaited(future)

    def close(self) -> None:
        """Drop the models that wait to be scored. One that is under way stops at its next batch."""
        self._evaluator.stop()
        self._workers.shutdown(wait=False, cancel_futures=True)

    def result(self, name: str) -> Result:
        """Wait for the scores of a model that was begun, store them, and write any new export."""
        entry, (result, origin, export) = self._entries[name], awaited(self._begun[name])
        if export:
            exports.save(export, entry.export_dir)
        result = self._marked(result)
        if origin or entry.home is not self._workdir:
            self._store(result, origin)
        return result

    def of_export(self, name: str, export: exports.Export) -> Result:
        """Score an export as it is, and store the result, which `experiments.score` reads."""
        result = self._marked(*self._evaluator.score([ModelToScore.of_export(name, export)]))
        self._store(result, name)
        return result

    def _scored(self, entry: Entry, model: ModelToScore | None) -> _Scored:
        """Return a model's scores and export. This writes no files, so it is safe to interrupt.

        A model that cannot be run gets its stored scores, if it has any. One whose export and
        stored scores both still hold gets those. Any other has its spread fitted, and is scored.
        """
        job, is_ours = entry.job, entry.home is self._workdir
        if job and not model and (states := finished_states(job)) is not None:
            model = trained(job, states, self._data.training)
        if not (job and model):
            return _Scored(self._stored(entry, None) or Result(entry.name, ModelInfo(entry.name)))
        origin = self._origin(entry, model.params)
        if not model.result.members:
            return _Scored(model.result, origin)

        stored_export, stored_scores = _export_of_best(entry, model), self._stored(entry, origin)
        if stored_scores and not self._is_complete(stored_scores):
            stored_scores = None
        # Another workdir's export is never written, so its spread is the one to score.
        if stored_export and (stored_scores or not is_ours):
            model = model._replace(spread=Spread(stored_export.spread, stored_export.response))
        else:
            model = self._evaluator.with_spread(model)
        if stored_export and stored_scores:
            result = dataclasses.replace(stored_scores, info=model.result.info)
        else:  # This is the case of a model that was trained just now.
            (result,) = self._evaluator.score([model])
        if not is_ours:
            return _Scored(result, origin)
        export = self._export(entry, job, model._replace(result=result))
        is_unchanged = stored_export and stored_export.is_same(export)
        return _Scored(result, origin, None if is_unchanged else export)

    def _is_complete(self, result: Result) -> bool:
        return set(result.scores) == set(self._data.tests) and not self._extras.missing(result)

    def _marked(self, result: Result) -> Result:
        return dataclasses.replace(result, contaminated=self._contaminated.get(result.name, []))

    def _store(self, result: Result, origin: str) -> None:
        kept = stored.Stored(result, origin, self._data.conditions)
        stored.save(self._workdir.scores(result.name), kept)

    def _score_files(self, entry: Entry) -> list[Path]:
        """Return a model's existing score files, first in this workdir and then in `entry.home`."""
        paths = self._workdir.scores(entry.name), entry.home.scores(entry.fingerprint.name)
        return [path for path in dict.fromkeys(paths) if path.exists()]

    def _stored(self, entry: Entry, origin: str | None) -> Result | None:
        """Return a model's stored scores that match the current test sets and metrics, or None.

        They must have been stored with the digest `origin`. If `origin` is None, they are read from
        the workdir that trained the model, whatever their digest.
        """
        where_trained = entry.home.scores(entry.fingerprint.name)
        for path in self._score_files(entry):
            kept = stored.load(path)
            if kept.origin == origin or (origin is None and path == where_trained):
                result = kept.under(entry.name, self._data.conditions)
                return self._extras.current(result, entry.job.model if entry.job else None)
        return None

    def _origin(self, entry: Entry, members: Sequence[Params]) -> str:
        """Return a digest of what a model's scores depend on, apart from the test windows."""
        versions = exports.VERSION, stored.FORMAT_VERSION
        facts = {"version": versions, "audiences": self._settings.audiences}
        inputs = self._data.test_digests(entry.fingerprint.input_names)
        fingerprint = entry.fingerprint.model_dump(exclude={"parts", "code"})
        text = json.dumps([facts, fingerprint, inputs], sort_keys=True)
        return arrays.digest([np.array(text), list(members)])

    def _export(self, entry: Entry, job: Job, model: ModelToScore) -> exports.Export:
        fingerprint, result = entry.fingerprint, model.result
        # An export travels without the user's metrics, so their names would mean nothing in it.
        own = {column.metric for column in self._extras.metrics.columns}
        overall = [
            {key: row[key] for key in _SCORE_KEYS}
            for row in result.rows(result.best())
            if row["second"] is None and row["audience"] == "all" and row["metric"] not in own
        ]
        return best_export(
            job,
            model,
            fingerprint.model_dump(include={"recipe", "sweep", "data", "init_from"}),
            fingerprint.protocol.ahead,
            history=fingerprint.protocol.history,
            audience_lead=fingerprint.protocol.audience_lead,
            model=fingerprint.model,
            protocol=self._protocol,
            contaminated=[test_set.name for test_set in self._marked(result).contaminated],
            scores=overall,
        )


def _export_of_best(entry: Entry, model: ModelToScore) -> exports.Export | None:
    """Return the export on disk if it loads and holds the current best member, and else None."""
    with contextlib.suppress(InputError):
        old, best = exports.load(entry.export_dir, model.model), model.params[model.result.best()]
        if old.model == model.model and arrays.digest(old.params) == arrays.digest(best):
            return old
    return None

"""An experiment from end to end: for each model train, score and export; then report."""

import dataclasses
import importlib.metadata
import sys
from typing import Any

import jax
import numpy as np

from experiments.config import Config
from experiments.datasets import DataSets
from experiments.workdir import Fingerprint, Workdir
from fovjax import exports, files, models
from fovjax.data.frames import FUTURE
from fovjax.errors import InputError
from fovjax.evaluation import scoring
from fovjax.evaluation.report import write_report
from fovjax.evaluation.results import Curves, Result
from fovjax.models.base import Model, Params
from fovjax.training import loop
from fovjax.training.run import Run


def run_experiment(config: Config, workdir: Workdir) -> list[Result]:
    """Run or resume an experiment, and print its tables."""
    data = DataSets(config)
    wanted = [Fingerprint.of(name, config, data.source.digest) for name in config.models]
    with workdir.locked():
        fingerprints = workdir.admit(wanted)
        data.prepare()
        results = [_run_model(fingerprint, config, data, workdir) for fingerprint in fingerprints]

        settings = config.model_dump_json(indent=1)
        files.write_text(workdir.path / "config.json", settings)
        print(write_report(workdir.path, results, config.data.train_set, data.credits(), settings))
    print(f"\nReport: {workdir.path / 'report.html'}")
    if failed := [result.name for result in results if not result.members]:
        raise InputError(
            f"Every run of {', '.join(failed)} diverged. "
            "Try lower sweep.learning_rates in another --workdir."
        )
    return results


def _run_model(
    fingerprint: Fingerprint, config: Config, data: DataSets, workdir: Workdir
) -> Result:
    name, tests = fingerprint.model, data.tests
    model = models.build(name, fingerprint.settings)
    result, params = _train(model, fingerprint, data, workdir)
    if not result.members:
        return result

    print(f"{name}: scoring", file=sys.stderr)
    alphas = config.eval.alphas
    scores = {key: scoring.score(model, params, windows, alphas) for key, windows in tests.items()}
    result = dataclasses.replace(result, scores=scores)

    best = params[result.best()]
    spread = scoring.fit_spread(model, best, data.validation)
    description = _describe(fingerprint, result, data)
    exports.save(exports.Export(description, best, spread), workdir.export(name))
    return result


def _train(
    model: Model, fingerprint: Fingerprint, data: DataSets, workdir: Workdir
) -> tuple[Result, list[Params]]:
    """A result with no scores yet, and the parameters of each of its members."""
    name, recipe, sweep = fingerprint.model, fingerprint.recipe, fingerprint.sweep
    workdir.record(fingerprint)
    if recipe is None or sweep is None:
        return Result(name, model.label, {}), [{}]

    members, logs = sweep.members, workdir.path / "tensorboard" / name
    state = loop.train(
        name, Run(model, recipe), members, data.training, workdir.checkpoints(name), logs
    )
    lost = loop.diverged(state)
    kept = np.flatnonzero(~lost)
    steps = np.array([recipe.step_after(done + 1) for done in range(recipe.rounds)])
    result = Result(
        name,
        model.label,
        scores={},
        members=[members[index] for index in kept],
        curves=Curves(
            steps, np.array(state.train_loss)[kept], np.array(state.validation_loss)[kept]
        ),
        diverged=[members[index] for index in np.flatnonzero(lost)],
    )
    return result, [jax.tree.map(lambda x, i=index: x[i], state.best_params) for index in kept]


def _describe(fingerprint: Fingerprint, result: Result, data: DataSets) -> dict[str, Any]:
    """The content of `export.json`."""
    best = result.best()
    member = result.members[best]
    kept = ("test_set", "metric", "alpha", "value", "windows")
    return {
        "fovjax_version": importlib.metadata.version("fovjax"),
        "model": fingerprint.model,
        "settings": fingerprint.settings,
        **member._replace(horizon=member.horizon or FUTURE)._asdict(),
        "config": fingerprint.model_dump(include={"recipe", "sweep", "data"}),
        "data": data.provenance(),
        "validation_loss": result.curves and float(result.validation_loss[best]),
        "scores": [{k: row[k] for k in kept} for row in result.rows(best) if row["second"] is None],
    }

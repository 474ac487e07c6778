"""An experiment from end to end: for each model train, score and export; then report."""

import dataclasses
import importlib.metadata
import sys

import jax
import numpy as np

from experiments.config import Config
from experiments.cost import check_cost
from experiments.datasets import DataSets, Prepared
from experiments.workdir import Fingerprint, Workdir
from fovjax import exports, files, models
from fovjax.data.frames import FUTURE
from fovjax.errors import InputError
from fovjax.evaluation import scoring
from fovjax.evaluation.report import Context, write_report
from fovjax.evaluation.results import SWAPPED, Curves, Result
from fovjax.models.base import Params
from fovjax.training import loop
from fovjax.training.run import Run


def run_experiment(config: Config, workdir: Workdir) -> list[Result]:
    """Run or resume an experiment, and print its tables."""
    names, waiting = config.model_names()
    check_cost(config, [name for name in names if not workdir.export(name).exists()])
    sets = DataSets(config)
    wanted = [Fingerprint.of(name, config, sets.fingerprint(name)) for name in names]
    settings = config.model_dump_json(indent=1)
    with workdir.locked():
        fingerprints = workdir.admit(wanted, sets.fingerprint)
        data = sets.prepare(with_maps=any("saliency_digest" in f.data for f in fingerprints))
        for fingerprint in fingerprints:
            workdir.record(fingerprint)
        files.write_text(workdir.path / "config.json", settings)

        results = []
        for fingerprint in fingerprints:
            result, params = _train(fingerprint, data, workdir)
            if result.members:
                result = _score(result, params, data, config)
                _export(result, params[result.best()], fingerprint, sets, data, workdir)
            results.append(result)
        context = Context(config.data.train_set, sets.credits(), settings, waiting)
        print(write_report(workdir.path, results, context))
    print(f"\nReport: {workdir.path / 'report.html'}")
    if failed := [result.name for result in results if not result.members]:
        raise InputError(
            f"Every run of {', '.join(failed)} diverged. "
            "Try lower sweep.learning_rates in another --workdir."
        )
    return results


def _train(
    fingerprint: Fingerprint, data: Prepared, workdir: Workdir
) -> tuple[Result, list[Params]]:
    """A result with no scores yet, and the parameters of each of its members."""
    name, recipe, sweep = fingerprint.model, fingerprint.recipe, fingerprint.sweep
    model = models.build(name, fingerprint.settings)
    if recipe is None or sweep is None:
        return Result(name, model), [{}]

    members, logs = sweep.members, workdir.path / "tensorboard" / name
    run = Run(model, recipe)
    state = loop.train(name, run, members, data.training, workdir.checkpoints(name), logs)
    lost = loop.diverged(state)
    kept = np.flatnonzero(~lost)
    steps = np.array([recipe.step_after(done + 1) for done in range(recipe.rounds)])
    result = Result(
        name,
        model,
        members=[members[index] for index in kept],
        curves=Curves(
            steps, np.array(state.train_loss)[kept], np.array(state.validation_loss)[kept]
        ),
        diverged=[members[index] for index in np.flatnonzero(lost)],
    )
    return result, [jax.tree.map(lambda x, i=index: x[i], state.best_params) for index in kept]


def _score(result: Result, params: list[Params], data: Prepared, config: Config) -> Result:
    print(f"{result.name}: scoring", file=sys.stderr)
    model = result.model
    scores: dict[str, scoring.Scores] = {}
    for name, windows in data.tests.items():
        if name.endswith(SWAPPED) and "saliency" not in model.reads:
            scores[name] = scores[name.removesuffix(SWAPPED)]
        else:
            scores[name] = scoring.score(model, params, windows, config.eval.alphas)
    example = scoring.example(model, params[result.best()], next(iter(data.tests.values())))
    return dataclasses.replace(result, scores=scores, example=example)


def _export(
    result: Result,
    params: Params,
    fingerprint: Fingerprint,
    sets: DataSets,
    data: Prepared,
    workdir: Workdir,
) -> None:
    best = result.best()
    member = result.members[best]
    kept = ("test_set", "metric", "alpha", "value", "windows")
    description = {
        "fovjax_version": importlib.metadata.version("fovjax"),
        "model": fingerprint.model,
        "settings": fingerprint.settings,
        **member._replace(horizon=member.horizon or FUTURE)._asdict(),
        "config": fingerprint.model_dump(include={"recipe", "sweep", "data"}),
        "data": sets.provenance(),
        "validation_loss": result.curves and float(result.validation_loss[best]),
        "scores": [{k: row[k] for k in kept} for row in result.rows(best) if row["second"] is None],
    }
    spread = scoring.fit_spread(result.model, params, data.validation)
    exports.save(exports.Export(description, params, spread), workdir.export(result.name))

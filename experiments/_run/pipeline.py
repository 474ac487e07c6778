"""An experiment from end to end: plan, train, score and report."""

import contextlib
import functools

from experiments._config.schema import Config
from experiments._run import report
from experiments._run.cost import check_cost
from experiments._run.experiment_data import ExperimentData
from experiments._run.plan import plan
from experiments._run.scoring import Scoring
from experiments._run.wanted import pretrained_exports, wanted_models
from experiments._run.workdir import Workdir
from fovjax._runtime import compilation, files
from fovjax.errors import InputError
from fovjax.evaluation.intervals import check_reference
from fovjax.evaluation.results import Result
from fovjax.fitting.job import train
from fovjax.report.page import Context


def run_experiment(config: Config, workdir: Workdir) -> list[Result]:
    """Run or resume an experiment, print its tables, and return the scores of each model.

    Raises:
        InputError: If the config does not fit the data, the devices or the workdir, or if every
            member of a model's sweep has diverged.
    """
    found = functools.cache(lambda: ExperimentData(config))  # Most checks can come before it.
    wanted = wanted_models(config, lambda names: found().specs(names))
    pretrained = pretrained_exports(config)
    # Members that an earlier command finished add nothing to the cost.
    done = {x.name: len(x.members) for x in workdir.finished()}
    to_train = [p.run for name, x in wanted.items() for p in x.one_by_one()[done.get(name, 0) :]]
    check_cost(to_train, config.train.cpu_hours)
    data, extras, kernels = found(), config.eval.extras(), config.train.kernels
    with workdir.locked(), compilation.background() as pool:
        entries = plan(config, wanted, pretrained, workdir, data)
        names = [entry.name for entry in entries]
        added = {name: x for name, x in workdir.scored_predictions().items() if name not in names}
        check_reference(config.eval.reference, [*names, *pretrained, *added])
        jobs = [entry.job for entry in entries if entry.job and entry.name in wanted]
        settings = config.model_dump_json(indent=1)

        scoring = Scoring(
            entries, workdir, data, config.eval, config.protocol.name, kernels, extras
        )
        with contextlib.closing(scoring):
            logs = workdir.path / "tensorboard"
            # This only starts compiling. Each model trains when the loop below asks for it.
            training = train(jobs, data.training, pool, kernels, logs, free_devices=scoring.wait)
            scoring.compile_in(pool)
            scoring.check_unseen(pretrained)  # This takes seconds, while the pool compiles.
            for entry in entries:
                if entry.name in wanted:
                    workdir.record(entry.fingerprint)
                else:
                    scoring.begin(entry.name)
            files.write_text(workdir.path / "config.json", settings)
            for model in training:  # Each is scored in the background while the next one trains.
                scoring.begin(model.result.name, model)
            results = [scoring.result(name) for name in names]
            results += [scoring.of_export(name, export) for name, export in pretrained.items()]

        results += [extras.current(x.under(name, data.conditions)) for name, x in added.items()]
        credits = {name: data_set.credit() for name, data_set in data.every.items()}
        waiting, reference = config.model_names()[1], config.eval.reference
        context = Context(config.protocol.name, credits, settings, waiting, reference=reference)
        report.write(workdir, results, data.conditions, context, extras)
    if failed := [result.name for result in results if not result.members]:
        raise InputError(
            f"Every run of {', '.join(failed)} diverged. Add lower values to sweep.learning_rates."
        )
    return results

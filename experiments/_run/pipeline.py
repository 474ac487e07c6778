"""An experiment from end to end: plan, train, score and report."""

import functools
import itertools

import jax

from experiments._config.schema import Config
from experiments._run.datasets import DataSets
from experiments._run.outcomes import Outcomes
from experiments._run.plan import Plan
from experiments._run.workdir import Workdir
from fovjax._runtime import compilation, files
from fovjax.errors import InputError
from fovjax.evaluation.intervals import check_reference
from fovjax.evaluation.results import Result
from fovjax.report.page import Context
from fovjax.training.loop import Training


def run_experiment(config: Config, workdir: Workdir) -> list[Result]:
    """Run or resume an experiment, print its tables, and return the scores of each model.

    Raises:
        InputError: If the config does not fit the data, the devices or the workdir, or if every
            member of a model's sweep has diverged.
    """
    plan, sets, kernels = Plan(config, workdir), DataSets(config), config.train.kernels
    extras, reference = config.eval.extras(), config.eval.reference
    with workdir.locked():
        entries = plan.entries(sets)
        outcomes = Outcomes(workdir, sets, config.eval, kernels, config.protocol.name, extras)
        own = [entry.name for entry in entries]
        added = {name: x for name, x in workdir.from_files().items() if name not in own}
        check_reference(reference, [*own, *plan.pretrained, *added])
        outcomes.refuse_seen_videos(entries, plan.pretrained)
        outcomes.refuse_broken_metrics(entries)

        trainings: dict[str, list[Training]] = {}
        for entry in (entry for entry in entries if entry.name in plan.names):
            workdir.record(entry.fingerprint)
            start = plan.starts[entry.name].params if entry.name in plan.starts else None
            for folder, program in entry.programs.items():
                data = functools.partial(sets.training, program.run)
                training = Training(entry.name, *program, data, folder, start, kernels)
                trainings.setdefault(entry.name, []).append(training)
        settings = config.model_dump_json(indent=1)
        files.write_text(workdir.path / "config.json", settings)

        with compilation.background() as pool:
            if jax.process_count() == 1:  # A cluster's processes compile each program together.
                for training in itertools.chain(*trainings.values()):
                    training.compile_in(pool)
                for entry in entries:
                    outcomes.compile_in(pool, entry)
            tensorboard = workdir.path / "tensorboard"
            states = {
                name: [x.finish(tensorboard / name) for x in own] for name, own in trainings.items()
            }
            results = [outcomes.result(entry, states.get(entry.name)) for entry in entries]
            results += itertools.starmap(outcomes.of_pretrained, plan.pretrained.items())

        results += [extras.current(x.under(name, sets.conditions)) for name, x in added.items()]
        credits = {name: data_set.credit() for name, data_set in sets.every.items()}
        context = Context(
            config.protocol.name, credits, settings, plan.waiting, reference=reference
        )
        workdir.report(results, sets.conditions, context, extras)
    if failed := [result.name for result in results if not result.members]:
        raise InputError(
            f"Every run of {', '.join(failed)} diverged. Add lower values to sweep.learning_rates."
        )
    return results

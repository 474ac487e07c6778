"""An experiment from end to end: plan, train, score and report."""

import contextlib
import functools
import itertools
from pathlib import Path
from typing import Any

import jax

from experiments._config.schema import Config
from experiments._run.datasets import DataSets
from experiments._run.entry import Entry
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
        outcomes.refuse_broken_metrics(entries)

        trainings: dict[str, list[Training]] = {}
        planned = [entry for entry in entries if entry.name in plan.names]
        for entry in planned:
            start = plan.starts[entry.name].params if entry.name in plan.starts else None
            for folder, program in entry.programs.items():
                data = functools.partial(sets.training, program.run)
                training = Training(entry.name, *program, data, folder, start, kernels)
                trainings.setdefault(entry.name, []).append(training)

        with compilation.background() as pool, contextlib.ExitStack() as stack:
            stack.callback(outcomes.stop)
            if jax.process_count() == 1:  # A cluster's processes compile each program together.
                for training in itertools.chain(*trainings.values()):
                    training.compile_in(pool)
                for entry in entries:
                    outcomes.compile_in(pool, entry)
            outcomes.refuse_seen_videos(entries, plan.pretrained)  # This takes seconds too.
            for entry in planned:
                workdir.record(entry.fingerprint)
            settings = config.model_dump_json(indent=1)
            files.write_text(workdir.path / "config.json", settings)
            _train_and_score(entries, trainings, outcomes, workdir.path / "tensorboard")
            results = list(map(outcomes.result, entries))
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


def _train_and_score(
    entries: list[Entry], trainings: dict[str, list[Training]], outcomes: Outcomes, logs: Path
) -> None:
    """Train the models in turn. Beside each that leaves room, score those that are ready."""
    ready: list[tuple[Entry, Any]] = [(x, None) for x in entries if x.name not in trainings]
    for entry in (entry for entry in entries if entry.name in trainings):
        states = []
        for training in trainings[entry.name]:
            if training.leaves_room():
                while ready:
                    outcomes.begin(*ready.pop(0))
            else:
                outcomes.wait()
            states.append(training.finish(logs / entry.name))
        ready.append((entry, states))
    for pair in ready:
        outcomes.begin(*pair)

"""An experiment from end to end: admit the command, train every model, then score and report."""

import functools
from collections.abc import Mapping

import jax

from experiments._config import catalogue
from experiments._config.schema import Config
from experiments._run import entries
from experiments._run.cost import check_cost
from experiments._run.datasets import DataSets
from experiments._run.entries import Entry
from experiments._run.fingerprint import Fingerprint, trained_under
from experiments._run.outcomes import Outcomes
from experiments._run.workdir import Workdir
from fovjax import exports
from fovjax._runtime import arrays, compilation, files
from fovjax.data import provenance
from fovjax.errors import InputError
from fovjax.evaluation.results import Result
from fovjax.models import kernels
from fovjax.report.page import Context
from fovjax.training import loop

Starts = Mapping[str, exports.Export]  # What a model is fine-tuned from, by its name.


def run_experiment(config: Config, workdir: Workdir) -> list[Result]:
    """Run or resume an experiment, and print its tables."""
    names, waiting = config.model_names()
    check_cost(config, [name for name in names if not workdir.export(name).exists()])
    if config.train.kernels == "fused" and (obstacle := kernels.obstacle()):
        raise InputError(f"train.kernels is fused, but the fused kernels {obstacle}.")
    starts, sets = _starts(config, names), DataSets(config)
    with workdir.locked():
        every = _admit(config, workdir, sets, starts)
        wanted = [entry for entry in every if entry.name in names]
        seen = {entry.name: _has_seen(entry, entry in wanted, sets, starts) for entry in every}
        outcomes = Outcomes(config, workdir, sets, every, seen)

        settings = config.model_dump_json(indent=1)
        for entry in wanted:
            workdir.record(entry.fingerprint)
        files.write_text(workdir.path / "config.json", settings)
        trainings = {
            x.name: _training(x, config, sets, starts) for x in wanted if x.run is not None
        }
        with compilation.background() as pool:
            # The processes of a cluster have to compile each program together.
            if jax.process_count() == 1:
                for training in trainings.values():
                    training.compile_in(pool)
                for entry in every:
                    outcomes.compile_in(pool, entry)
            states = {
                name: training.finish(workdir.path / "tensorboard" / name)
                for name, training in trainings.items()
            }
            results = [outcomes.result(x, states.get(x.name) or x.finished_state()) for x in every]

        added = workdir.from_files().items()
        results += [x.under(name, sets.conditions) for name, x in added if name not in seen]
        credits = {name: data_set.credit() for name, data_set in sets.every.items()}
        context = Context(config.protocol.name, credits, settings, waiting)
        workdir.report(results, sets.conditions, context)
    if failed := [result.name for result in results if not result.members]:
        raise InputError(
            f"Every run of {', '.join(failed)} diverged. "
            "Try lower sweep.learning_rates in another --workdir."
        )
    return results


def _starts(config: Config, names: list[str]) -> Starts:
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


def _admit(config: Config, workdir: Workdir, sets: DataSets, starts: Starts) -> list[Entry]:
    """Every model of the report. The data is read only once the workdir has agreed to them."""

    def wanted(name: str) -> Fingerprint:
        data = sets.fingerprint("saliency" in config.class_of(name).reads)
        start = arrays.digest(starts[name].params) if name in starts else None
        return Fingerprint.of(name, config, data, start)

    def on_this_data(old: Fingerprint) -> Fingerprint:
        data = sets.fingerprint("saliency_digest" in old.data)
        return old.model_copy(update={"data": data, "protocol": trained_under(config)})

    admitted = workdir.admit(list(map(wanted, config.model_names()[0])), on_this_data)
    own = [Entry.of(fingerprint.name, workdir, fingerprint, config) for fingerprint in admitted]
    from_files = [name for name, x in workdir.from_files().items() if not x.result.about.kind]
    every = own + entries.compared(config, own, from_files)
    with_maps = [entry.name for entry in every if "saliency_digest" in entry.fingerprint.data]
    if with_maps and not config.has_maps:
        raise InputError(f"{with_maps[0]} needs saliency maps: give data.saliency_dir.")
    sets.prepare(bool(with_maps))
    return every


def _has_seen(entry: Entry, wanted: bool, sets: DataSets, starts: Starts) -> provenance.Seen:
    if not wanted:
        return exports.describe(entry.home.export(entry.fingerprint.name))["data"]
    if entry.fingerprint.recipe is None:  # A baseline need not know its videos again.
        return {name: {**fields, "marks": ""} for name, fields in sets.provenance.items()}
    earlier = starts[entry.name].description["data"] if entry.name in starts else {}
    return provenance.merged(earlier, sets.provenance)


def _training(entry: Entry, config: Config, sets: DataSets, starts: Starts) -> loop.Training:
    run, sweep = entry.run, entry.fingerprint.sweep
    assert run is not None
    assert sweep is not None
    return loop.Training(
        entry.name,
        run,
        sweep.members,
        functools.partial(sets.training, run),
        entry.home.checkpoints(entry.name),
        starts[entry.name].params if entry.name in starts else None,
        config.train.kernels,
    )

"""Decides which models a report has, and whether the command may resume what its workdir holds."""

from collections.abc import Iterator, Mapping

from experiments._config import catalogue
from experiments._config.schema import Config
from experiments._run.entry import Entry, has_same_code
from experiments._run.experiment_data import ExperimentData
from experiments._run.fingerprint import Fingerprint
from experiments._run.wanted import WantedModel, plain_name
from experiments._run.workdir import Workdir, in_table_order
from fovjax import exports, models
from fovjax._runtime import arrays
from fovjax.data import provenance, saliency
from fovjax.errors import InputError
from fovjax.fitting.fingerprint import refusal
from fovjax.fitting.job import Job
from fovjax.models.base import Model, check_specs, input_names, with_specs
from fovjax.training.functions import Functions


def plan(
    config: Config,
    wanted: Mapping[str, WantedModel],
    pretrained: Mapping[str, exports.Export],
    workdir: Workdir,
    data: ExperimentData,
) -> list[Entry]:
    """Return the models of the report, and read the data that they need. Nothing is written.

    They are the `wanted` ones, those that were finished earlier in the workdir, and those of the
    workdirs in `compare`. The data is read only after the settings have been checked.

    Raises:
        InputError: If a stored model was made with other settings, data or code, if two models
            would share a name, or if a workdir in `compare` cannot join the report.
    """
    stored = {old.name: old for old in workdir.fingerprints()}
    asked = {name: _fingerprint(config, name, x, data) for name, x in wanted.items()}
    for name, old in stored.items():
        # A model that is not asked for still shares the report, so it must share the data.
        shared = {"data": data.fingerprint(old.input_names), "protocol": config.trained_protocol}
        if change := old.change_to(asked.get(name) or old.model_copy(update=shared)):
            raise refusal(name, workdir.path, change, "--workdir")
    own = {x.name: x for x in workdir.finished()}
    own |= {name: x.with_parts(wanted[name].model, stored.get(name)) for name, x in asked.items()}
    found = _named(own, workdir, config, pretrained)

    reads = {name: fingerprint.input_names for name, (_, fingerprint) in found.items()}
    reads |= {name: input_names(export.model) for name, export in pretrained.items()}
    for name in (name for name in reads if saliency.NAME in reads[name] and not config.has_maps):
        raise InputError(f"{name} needs saliency maps: give data.saliency_dir.")
    data.prepare(sorted({key for names in reads.values() for key in names}))
    for name, export in pretrained.items():
        check_specs(export.model, name, data.specs(reads[name]))

    entries = []
    for name, (home, fingerprint) in found.items():
        if name not in wanted:
            entries.append(_finished_entry(config, name, home, fingerprint, data))
            continue
        model, recipe, _, start, given = wanted[name]
        seen = provenance.merged(start.description.data if start else {}, data.seen)
        if recipe is None:  # A baseline learns nothing, so it need not recognise its videos.
            seen = {key: record.without_checksums() for key, record in seen.items()}
        job = _job(config, Entry(name, home, fingerprint, seen, None), model, given)
        job = job._replace(start=start.params if start else None)
        if name in stored and not has_same_code(
            job, fingerprint, stored[name], given, data.training
        ):
            change = "with other code than its module, its loss or its optimiser has now"
            raise refusal(name, workdir.path, change, "--workdir")
        entries.append(Entry(name, home, fingerprint, seen, job))
    return entries


def _fingerprint(
    config: Config, name: str, wanted: WantedModel, data: ExperimentData
) -> Fingerprint:
    return Fingerprint(
        model=config.source_of(name),
        settings=config.arguments(name),
        recipe=wanted.recipe,
        sweep=wanted.sweep,
        data=data.fingerprint(input_names(wanted.model)),
        protocol=config.trained_protocol,
        init_from=arrays.digest(wanted.start.params) if wanted.start else None,
    ).with_code(wanted.model, wanted.functions)


def _named(
    own: Mapping[str, Fingerprint],
    workdir: Workdir,
    config: Config,
    pretrained: Mapping[str, exports.Export],
) -> dict[str, tuple[Workdir, Fingerprint]]:
    """Map a unique name to the workdir and fingerprint of each model in `own` and `compare`."""
    found = {x.name: (workdir, x) for x in in_table_order(own.values())}
    predictions = {
        name for name, x in workdir.scored_predictions().items() if not x.result.info.kind
    }
    if clash := sorted(predictions & set(own)):
        raise InputError(f"{workdir.path} holds predictions named {clash[0]}. Rename the model.")
    for home, fingerprint in _compared(config):
        name = fingerprint.name
        if name in found and found[name][1].is_same_baseline(fingerprint):
            continue
        while name in found or name in predictions:
            name += f"@{plain_name(home.path.resolve().name)}"
        found[name] = home, fingerprint
    if clash := sorted({*found, *predictions} & set(pretrained)):
        raise InputError(f"Another model is named {clash[0]}, as one of `pretrained` would be.")
    return found


def _compared(config: Config) -> Iterator[tuple[Workdir, Fingerprint]]:
    """Yield the finished models of the workdirs in `compare`."""
    own = config.protocol.history, config.protocol.ahead
    for home in map(Workdir, config.compare):
        if not (finished := home.finished()):
            raise InputError(
                f"compare names {home.path}, which is not a workdir with a finished model."
            )
        for fingerprint in finished:
            if own != (its := (fingerprint.protocol.history, fingerprint.protocol.ahead)):
                raise InputError(
                    "{} was made for {} s of history and {} s ahead, and this run for {} and "
                    "{}. A report never mixes protocols.".format(home.path, *its, *own)
                )
            if (lead := fingerprint.protocol.audience_lead) != config.protocol.audience_lead:
                raise InputError(
                    f"{home.path} was made with protocol.audience_lead = {lead}, and this run with "
                    f"{config.protocol.audience_lead}. A report never mixes protocols."
                )
            yield home, fingerprint


def _finished_entry(
    config: Config, name: str, home: Workdir, stored: Fingerprint, data: ExperimentData
) -> Entry:
    """Return the entry of a model that an earlier command finished, with a job if it can run."""
    description = exports.describe(home.export(stored.name))
    entry = Entry(name, home, stored, description.data, None)
    if stored.model not in (*config.models, *models.MODELS):
        return entry
    kind, given = catalogue.class_of(stored.model), config.functions_of(stored.name)
    arguments = {field.name for field in models.arguments(kind)}
    if not (stored.settings.keys() <= arguments and stored.can_run_with(given)):
        return entry
    if input_names(kind) != sorted(stored.input_names):
        return entry
    model = with_specs(models.build(kind, stored.settings), description.inputs)
    check_specs(model, name, data.specs(stored.input_names))
    job, now = _job(config, entry, model, given), stored.with_code(model, given)
    is_same = has_same_code(job, now, stored, given, data.training)
    return entry._replace(fingerprint=now, job=job) if is_same else entry


def _job(config: Config, entry: Entry, model: Model, given: Functions) -> Job:
    """Return the job that trains an entry's members, with checkpoints in the entry's workdir."""
    name = entry.fingerprint.name
    folder, label = entry.home.checkpoints(name), getattr(config.per_model, name).label
    job = entry.fingerprint.job(model, folder, config.train.uses_bfloat16, given)
    return job._replace(name=entry.name, seen=entry.seen, label=label)

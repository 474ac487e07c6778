"""The first stage of an experiment, which checks its config against what its workdir holds.

Only this stage reads the whole config. The later ones get an `Entry` for each model, and a few
values.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping

from experiments._config import catalogue
from experiments._config.schema import Config
from experiments._run.cost import check_cost
from experiments._run.datasets import DataSets
from experiments._run.entry import Entry
from experiments._run.fingerprint import OTHER_CODE, Fingerprint
from experiments._run.workdir import Workdir, in_table_order
from fovjax import exports, models
from fovjax._runtime import arrays
from fovjax.data import provenance
from fovjax.errors import InputError
from fovjax.models.base import check_model, renew
from fovjax.models.kernels import choice
from fovjax.training import grid


class Plan:
    """The models that a command asks for.

    Attributes:
        names: The models to train, or to resume.
        waiting: The models of `table1` or `table2` that are skipped for lack of saliency maps.
        starts: The export that a model is fine-tuned from, by the model's name.
        pretrained: The exports that are scored as they are, by their names in the report.
    """

    def __init__(self, config: Config, workdir: Workdir) -> None:
        """Check all that can be checked before any data is read or any folder is made.

        Raises:
            InputError: If the devices cannot do what is asked, or `init_from` or `pretrained` does
                not fit.
        """
        self._config, self._workdir = config, workdir
        self.names, self.waiting = config.model_names()
        grid.check_keys(config.sweep.grid, [config.class_of(name) for name in self.names])
        self._models = {
            x: models.build(config.class_of(x), config.arguments(x)) for x in self.names
        }
        self._sweeps = {name: config.sweep_of(name) for name in self.names}
        untrained = []
        for name, model in self._models.items():
            if ":" in config.source_of(name):
                renew(type(model))
                check_model(model)
            if model.learned and (sweep := self._sweeps[name]):
                recipe = config.recipe(name)
                runs = [grid.program(model, recipe, [x], False).run for x in sweep.members]
                untrained += runs[self._finished(name) :]
        check_cost(untrained, config.train.cpu_hours)
        try:
            choice.check(config.train.kernels)
        except InputError as error:
            raise InputError(f"train.{error}") from None
        self.starts = {} if config.init_from is None else self._start(config.init_from)
        self.pretrained = dict(map(self._pretrained, config.pretrained))
        if len(self.pretrained) < len(config.pretrained):
            raise InputError("Two exports in `pretrained` have the same name. Rename one's folder.")

    def entries(self, sets: DataSets) -> list[Entry]:
        """Return every model of the report, and read the data of `sets`.

        These are the config's models, those finished earlier in the workdir, and those from
        `compare`. The data is read only after they have been checked against what is stored.

        Raises:
            InputError: If a stored model was made with other settings or data, or a workdir in
                `compare` has no finished model or another history or lead time.
        """

        def on_this_data(old: Fingerprint) -> Fingerprint:
            data = sets.fingerprint(old.reads_maps)
            return old.model_copy(update={"data": data, "protocol": self._config.trained_protocol})

        wanted = [self._fingerprint(name, sets) for name in self.names]
        stored = {x.name: x for x in self._workdir.admit(wanted, on_this_data)}
        # Models that were finished here before stay in the report, so that no result is lost.
        own = {name: x for name, x in stored.items() if self._workdir.export(name).exists()}
        own |= {x.name: x.with_parts(self._models[x.name], stored.get(x.name)) for x in wanted}
        found = {x.name: (self._workdir, x) for x in in_table_order(list(own.values()))}
        taken = [name for name, x in self._workdir.from_files().items() if not x.result.info.kind]
        for home, fingerprint in self._compared():
            name, (_, twin) = fingerprint.name, found.get(fingerprint.name, (None, None))
            if twin and not fingerprint.recipe and twin.is_same_baseline(fingerprint):
                continue
            while name in found or name in taken:
                name += "@" + re.sub(r"[^\w.-]", "_", home.path.resolve().name)
            found[name] = home, fingerprint
        with_maps = [name for name, (_, fingerprint) in found.items() if fingerprint.reads_maps]
        with_maps += [name for name, x in self.pretrained.items() if "saliency" in x.model.reads]
        if clash := sorted({*found, *taken} & set(self.pretrained)):
            raise InputError(f"Another model is named {clash[0]}, as one of `pretrained` would be.")
        if with_maps and not self._config.has_maps:
            raise InputError(f"{with_maps[0]} needs saliency maps: give data.saliency_dir.")
        sets.prepare(bool(with_maps))
        entries = [self._entry(name, *place, sets) for name, place in found.items()]
        for entry in (x for x in entries if x.name in self.names and x.name in stored):
            old, now = stored[entry.name], entry.fingerprint
            if now.code not in (None, old.code):  # A notebook may not have reloaded the module.
                now = now.with_code(models.build(catalogue.as_on_disk(now.model), now.settings))
            if old.has_code_of(now) is False or not entry.continues(old, sets.validation):
                raise self._workdir.refusal(entry.name, OTHER_CODE)
        return entries

    def _start(self, source: str) -> Mapping[str, exports.Export]:
        config, model = self._config, exports.describe(source).model
        name = catalogue.name_of(model)
        if name not in self.names or not config.class_of(name).learned:
            raise InputError(f"init_from holds {model}, which is not a learned model of `models`.")
        start = exports.load(source, config.class_of(name))
        sweep = self._sweeps[name]
        assert sweep is not None
        for key, value in config.arguments(name).items():
            if key not in sweep.grid and value != (
                own := start.description.settings.get(key, value)
            ):
                raise InputError(f"init_from has per_model.{name}.{key} = {own!r}, not {value!r}.")
        grid.check_start(start, self._models[name], sweep.members)
        return {name: start}

    def _pretrained(self, source: str) -> tuple[str, exports.Export]:
        export, folder = exports.load(source), exports.locate(source).resolve()
        if (most := export.description.history) < self._config.protocol.history:
            raise InputError(
                f"{source} was trained on {most} s of history, less than this protocol's."
            )
        kind = "shipped" if folder.parent == exports.SHIPPED.resolve() else "pretrained"
        return re.sub(r"[^\w.-]", "_", f"{kind}_{folder.name}"), export

    def _finished(self, name: str) -> int:
        """Return how many members of a model an earlier command has trained to the end."""
        if not self._workdir.export(name).exists():
            return 0
        return sum(len(x.members) for x in self._workdir.fingerprints() if x.name == name)

    def _fingerprint(self, name: str, sets: DataSets) -> Fingerprint:
        config, kind = self._config, self._config.class_of(name)
        return Fingerprint(
            model=config.source_of(name),
            settings=config.arguments(name),
            recipe=config.recipe(name) if kind.learned else None,
            sweep=self._sweeps[name],
            data=sets.fingerprint("saliency" in kind.reads),
            protocol=config.trained_protocol,
            init_from=arrays.digest(self.starts[name].params) if name in self.starts else None,
            code=None,
        ).with_code(self._models[name])

    def _compared(self) -> Iterator[tuple[Workdir, Fingerprint]]:
        """Yield the finished models of the workdirs in `compare`."""
        own = self._config.protocol.history, self._config.protocol.ahead
        for home in map(Workdir, self._config.compare):
            finished = [x for x in home.fingerprints() if home.export(x.name).exists()]
            if not finished:
                raise InputError(
                    f"compare names {home.path}, which is not a workdir with a finished model."
                )
            for fingerprint in finished:
                if own != (its := (fingerprint.protocol.history, fingerprint.protocol.ahead)):
                    raise InputError(
                        "{} was made for {} s of history and {} s ahead, and this run for {} and "
                        "{}. A report never mixes protocols.".format(home.path, *its, *own)
                    )
                yield home, fingerprint

    def _entry(self, name: str, home: Workdir, stored: Fingerprint, sets: DataSets) -> Entry:
        seen = sets.seen
        if name not in self.names:
            seen = exports.describe(home.export(stored.name)).data
        elif stored.recipe is None:  # A baseline need not know its videos again.
            seen = {key: x.without_checksums() for key, x in seen.items()}
        elif name in self.starts:
            seen = provenance.merged(self.starts[name].description.data, seen)
        entry = Entry(name, home, stored, None, "", seen, self._config.train.uses_bfloat16)
        if stored.model not in (*self._config.models, *models.MODELS):
            return entry
        kind = catalogue.class_of(stored.model)
        if not stored.settings.keys() <= {field.name for field in models.arguments(kind)}:
            return entry
        model, label = (
            models.build(kind, stored.settings),
            getattr(self._config.per_model, stored.name).label,
        )
        built = dataclasses.replace(entry, model=model, label=label)
        if name in self.names:
            return built
        built = dataclasses.replace(built, fingerprint=stored.with_code(model))
        return built if built.continues(stored, sets.validation) else entry

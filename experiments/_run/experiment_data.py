"""Gathers the data sets that an experiment trains and tests on, and pools those for training."""

import contextlib
import functools
import itertools
import logging
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import tfds_builders
from experiments._config.schema import Config
from experiments._run.data_set import DataSet
from fovjax.data import protocol, provenance, saliency
from fovjax.data.corpus import in_corpus_order
from fovjax.data.inputs import GivenInput, check_room
from fovjax.data.protocol import WindowSet
from fovjax.data.series import InputSpec
from fovjax.data.viewing import Viewing
from fovjax.errors import InputError
from fovjax.evaluation.evaluator import at_leads
from fovjax.evaluation.results import TestSet
from fovjax.training.run import Run, TrainingData

_TRAINED_ON = ("train", "validation")

_log = logging.getLogger(__name__)


class ExperimentData:
    """The data sets that an experiment trains and tests on.

    Attributes:
        every: All of them, by name.
        sources: Those that are trained on.
        tests: After `prepare`, the windows of each test set.
        conditions: After `prepare`, the `DataSet.conditions` of each test set, by its name.
        validation: After `prepare`, the validation windows of all sources together.
    """

    def __init__(self, config: Config) -> None:
        """Find every data set, so that a missing one is reported before any work is done."""
        self._data, self._eval, self._has_maps = config.data, config.eval, config.has_maps
        self._protocol = config.protocol
        self.every = {name: DataSet(name, config) for name in config.data_sets}
        self.sources = [
            DataSet(name, config, True) if config.data.true_rates and name == "shanghai" else x
            for name, x in self.every.items()
            if name in config.data.train_sets
        ]
        self.tests: dict[TestSet, WindowSet] = {}
        self.conditions: dict[str, Any] = {}

    def specs(self, names: Collection[str]) -> list[InputSpec]:
        """Return the form of each of some inputs. For saliency maps, no file is read."""
        source = self.sources[0]
        return [
            saliency.SPEC if self._is_maps(name) else source.input(name, "validation").spec
            for name in names
        ]

    def prepare(self, inputs: Collection[str] = ()) -> None:
        """Read all data with some named inputs, and fill in `tests`, `conditions` and `validation`.

        A broken file is thus reported before training.

        Raises:
            InputError: If an input is missing, has several forms, or will not fit in memory.
        """
        split, self._inputs = self._eval.split, inputs
        videos = {name: {*x.builder.videos()} for name, x in self.every.items()}
        for name in inputs:
            is_maps = self._is_maps(name)
            if folder := self._data.saliency_dir if is_maps else self._data.inputs.get(name):
                saliency.check_apart(folder, videos, "maps" if is_maps else name)
        for name in sorted(set(self._data.inputs) - set(inputs)):
            _log.warning(f"No model reads the input {name!r}. A model lists its inputs in `reads`.")
        tested = [self.every[name] for name in self._eval.test_sets]
        for data_set in list(dict.fromkeys([*tested, *self.sources]))[1:]:
            data_set.prepare_ahead()  # Preparing holds the GIL, so it needs processes.
        uses = [(x, split) for x in tested] + [(x, y) for x in self.sources for y in _TRAINED_ON]
        check_room(x.input(name, own) for x, own in uses for name in inputs)
        for spec, (x, own) in itertools.product(self.specs(inputs), uses):
            what = f"In the {own} split of {x.name}, the input {spec.name!r}"
            spec.check_same(x.input(spec.name, own).spec, what, "elsewhere it is")

        for data_set in tested:
            test_set, named = (
                TestSet(data_set.name, split),
                {x: data_set.input(x, split) for x in inputs},
            )
            windows = self.tests[test_set] = data_set.windows(split).with_inputs(named)
            if self._eval.swap_saliency and not all(x.spec.of_viewing for x in named.values()):
                self.tests[test_set._replace(swapped_maps=True)] = _with_swapped_inputs(windows)
        self.tests = at_leads(self.tests, self._eval.audience_leads)
        for key in self.tests:
            self.conditions[key.name] = self.every[key.data_set].conditions(
                split, self._eval.alphas
            )
        self.validation = self._pooled_windows("validation")
        for source in self.sources:
            source.split("train")

    def training(self, run: Run) -> TrainingData:
        """Return the training and validation windows for a model with its recipe."""
        return TrainingData.of(self._train, self.validation, run, self._pooled("train"))

    def fingerprint(self, inputs: Collection[str] = ()) -> dict[str, Any]:
        """Return the settings and digests of the training data, for `Fingerprint.data`.

        They include a digest of each of some inputs, or None for one that is not there.
        """
        data = self._data
        fields = data.model_dump(include={"train_set", "max_others"})
        if any(source.builder.variant for source in self.sources):
            fields["true_rates"] = True
        if "simulated" in data.train_sets:
            fields["simulated"] = data.simulated.of_traces
        fields["digest"] = "+".join(source.builder.digest for source in self.sources)
        for name in inputs:
            digests = (source.input_digest(name, *_TRAINED_ON) for source in self.sources)
            if self._is_maps(name):
                fields["saliency_digest"] = "+".join(digests) if self._has_maps else None
            else:
                is_there = all(source.has_input(name) for source in self.sources)
                fields.setdefault("inputs", {})[name] = "+".join(digests) if is_there else None
        return fields

    def test_digests(self, inputs: Collection[str]) -> list[str]:
        """Return a digest of each of some inputs in each test set."""
        tested = (self.every[name] for name in self._eval.test_sets)
        return [x.input_digest(name, self._eval.split) for x in tested for name in inputs]

    @functools.cached_property
    def seen(self) -> provenance.Seen:
        """The `DataSet.record` of each data set that is trained on, by its name."""
        # Shanghai is recorded at 30 rows a second even if it is trained on at its true rates. Such
        # signatures recognise a copy at either rate, and those of the true rates would not.
        records = ((x, self.every[x.name].record()) for x in self.sources)
        return {x.name: own.model_copy(update={"digest": x.builder.digest}) for x, own in records}

    @functools.cached_property
    def _train(self) -> WindowSet:
        return self._pooled_windows("train")

    def _is_maps(self, name: str) -> bool:
        """Return whether an input is the saliency maps, in the files of `fovjax saliency`."""
        return name == saliency.NAME and name not in self._data.inputs

    def _pooled(self, split: str) -> list[Viewing]:
        every = ((x.name, v) for x in self.sources for v in x.split(split).viewings)
        return in_corpus_order(v._replace(video=f"{name}/{v.video}") for name, v in every)

    def _pooled_windows(self, split: str) -> WindowSet:
        rule, *others = (source.rule(split) for source in self.sources)
        if any(other != rule for other in others):  # No data set's own rule suits the rest.
            usual = protocol.TRAIN if split == "train" else protocol.VALIDATION
            rule = self._protocol.applied_to(usual)
        held_out = {_of_set(x, pair) for x in self.sources for pair in x.split(split).held_out}
        windows = protocol.window_set(self._pooled(split), rule, self._data.max_others, held_out)

        def pooled(spec: InputSpec) -> GivenInput:
            every = ((x, x.input(spec.name, split).series) for x in self.sources)
            return GivenInput(spec, {_of_set(x, k): own[k] for x, own in every for k in own})

        return windows.with_inputs({x.name: pooled(x) for x in self.specs(self._inputs)})


def data_rank(config: Config) -> int:
    """Return a number that ranks hosts by how many of a config's data sets they have on disk.

    Ties go to the host with more sets as raw files, because a cached copy may be out of date.
    """
    names = [name for name in config.data_sets if name != "simulated"]
    # Tables may be given as a pattern, of which only the part before a wildcard is a path.
    paths = {name: re.sub(r"[^/]*[{*].*", "", config.raw_path(name).as_posix()) for name in names}
    raw = {name for name in names if Path(paths[name]).exists()}
    cached = set()
    for name in (set(names) - raw) & set(tfds_builders.RECORDED):
        with contextlib.suppress(InputError):  # This host may never need its damaged cache.
            if len(tfds_builders.RECORDED[name].prepared_copies(config.data.cache_dir)) == 1:
                cached.add(name)
    return (len(names) + 1) * len(raw | cached) + len(raw)


def _of_set(data_set: DataSet, key: Any) -> Any:
    """Put a data set's name before a video's id, which is `key` or its first element."""
    return (
        f"{data_set.name}/{key}" if isinstance(key, str) else (_of_set(data_set, key[0]), *key[1:])
    )


def _with_swapped_inputs(windows: WindowSet) -> WindowSet:
    """Give each video the inputs of the next one. Those of viewings stay as they are."""
    inputs = {k: x if x.spec.of_viewing else x.swapped() for k, x in windows.corpus.inputs.items()}
    return windows._replace(corpus=windows.corpus._replace(inputs=inputs))

"""Gathers the data sets that an experiment trains and tests on, and pools those for training."""

import contextlib
import functools
import re
from pathlib import Path
from typing import Any

import jax.numpy as jnp

import tfds_builders
from experiments._config.schema import Config
from experiments._run.data_set import DataSet
from fovjax.data import protocol, provenance, saliency
from fovjax.data.corpus import in_corpus_order
from fovjax.data.protocol import WindowSet
from fovjax.data.viewing import Viewing
from fovjax.errors import InputError
from fovjax.evaluation.results import TestSet
from fovjax.training.run import Run, TrainingData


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
        self.every = {name: DataSet(name, config) for name in config.data_sets}
        self.sources = [
            DataSet(name, config, True) if config.data.true_rates and name == "shanghai" else x
            for name, x in self.every.items()
            if name in config.data.train_sets
        ]
        self.tests: dict[TestSet, WindowSet] = {}
        self.conditions: dict[str, Any] = {}

    def prepare(self, with_maps: bool = False) -> None:
        """Read all data, and fill in `tests`, `conditions` and `validation`.

        A broken file is thus reported before training. `with_maps` adds saliency maps to the
        windows.
        """
        split, self._with_maps = self._eval.split, with_maps
        if with_maps and (folder := self._data.saliency_dir):
            saliency.check_apart(folder, {k: {*x.builder.videos()} for k, x in self.every.items()})
        read = dict.fromkeys([*(self.every[name] for name in self._eval.test_sets), *self.sources])
        for data_set in list(read)[1:]:  # Preparing holds the GIL, so it needs processes.
            data_set.prepare_ahead()
        for name in self._eval.test_sets:
            data_set, own = self.every[name], TestSet(name, split)
            windows = data_set.windows(split)
            self.tests[own] = windows.with_maps(data_set.maps(split)) if with_maps else windows
            if with_maps and self._eval.swap_saliency:
                self.tests[own._replace(swapped_maps=True)] = _with_swapped_maps(self.tests[own])
        for x in self.tests:
            self.conditions[x.name] = self.every[x.data_set].conditions(split, self._eval.alphas)
        self.validation = self._pooled_windows("validation")
        for source in self.sources:
            source.viewings("train")

    def training(self, run: Run) -> TrainingData:
        """Return the training and validation windows for a model with its recipe."""
        return TrainingData.of(self._train, self.validation, run, self._pooled("train"))

    def fingerprint(self, reads_maps: bool) -> dict[str, Any]:
        """Return the settings and digests of the training data, for `Fingerprint.data`.

        If `reads_maps` is set, they include a digest of the saliency maps.
        """
        data = self._data
        fields = data.model_dump(include={"train_set", "max_others"})
        if any(source.builder.variant for source in self.sources):
            fields["true_rates"] = True
        if "simulated" in data.train_sets:
            fields["simulated"] = data.simulated.of_traces
        fields["digest"] = "+".join(source.builder.digest for source in self.sources)
        if reads_maps:
            digests = (source.maps_digest("train", "validation") for source in self.sources)
            fields["saliency_digest"] = "+".join(digests) if self._has_maps else None
        return fields

    def test_maps_digests(self) -> list[str]:
        """Return a digest of the saliency maps of each test set."""
        return [self.every[name].maps_digest(self._eval.split) for name in self._eval.test_sets]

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

    def _pooled(self, split: str) -> list[Viewing]:
        every = ((source.name, v) for source in self.sources for v in source.viewings(split))
        return in_corpus_order(v._replace(video=f"{name}/{v.video}") for name, v in every)

    def _pooled_windows(self, split: str) -> WindowSet:
        rule, *others = (source.rule(split) for source in self.sources)
        if any(other != rule for other in others):  # No data set's own rule suits the rest.
            usual = protocol.TRAIN if split == "train" else protocol.VALIDATION
            rule = usual._replace(history=rule.history, ahead=rule.ahead)
        held_out = {(f"{s.name}/{x}", who) for s in self.sources for x, who in s.held_out(split)}
        windows = protocol.window_set(self._pooled(split), rule, self._data.max_others, held_out)
        if not self._with_maps:
            return windows
        maps = {f"{s.name}/{video}": x for s in self.sources for video, x in s.maps(split).items()}
        return windows.with_maps(maps)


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


def _with_swapped_maps(windows: WindowSet) -> WindowSet:
    """Give each video the saliency maps of the next one."""
    own = windows.corpus.saliency
    swapped = own._replace(offset=jnp.roll(own.offset, -1), length=jnp.roll(own.length, -1))
    return windows._replace(corpus=windows.corpus._replace(saliency=swapped))

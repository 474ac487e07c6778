"""Finds the data sets that a config names, and reads them into windows when they are needed."""

import contextlib
import functools
import io
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp

import tfds_builders
from experiments._config.schema import Config, Data
from experiments._run import scenes
from fovjax._runtime import files
from fovjax.data import protocol, provenance, saliency
from fovjax.data.corpus import Maps, in_corpus_order
from fovjax.data.protocol import WindowRule, WindowSet
from fovjax.data.viewing import Viewing
from fovjax.errors import InputError, unknown
from fovjax.evaluation import stored
from fovjax.evaluation.results import TestSet
from fovjax.training.run import Run, TrainingData


class DataSet:
    """One data set, split by video and by viewer, and cut into windows as a config says.

    Attributes:
        name: Its name in configs and results.
        builder: The TFDS builder that reads and caches it.
        splits: The ids of its `train`, `validation` and `test` videos.
    """

    def __init__(self, name: str, config: Config, true_rates: bool = False) -> None:
        """Find the data set. `true_rates` is the option of Shanghai's builder."""
        self.name, self._data, self._protocol = name, config.data, config.protocol
        self.builder = _builder(name, config.raw_path(name), config.data, true_rates)

        def ids(key: str) -> list[str]:
            return sorted(
                getattr(getattr(config.protocol, key), name) or getattr(self.builder, key)
            )

        videos, tested = set(self.builder.videos()), ids("test_videos")
        if missing := sorted(set(tested) - videos):
            raise unknown(f"test video of {name}", missing[0], videos)
        self.splits = protocol.split_videos(videos, set(tested), self.builder.validation_videos)
        self._targets: dict[str, list[str]] = {"train": []}
        self._targets |= {split: ids(f"{split}_viewers") for split in ("validation", "test")}
        if both := set(self._targets["validation"]) & set(self._targets["test"]):
            raise InputError(
                f"The viewer {min(both)!r} of {name} is both for validation and testing."
            )
        self._viewings: dict[str, list[Viewing]] = {}

    def viewings(self, split: str) -> list[Viewing]:
        """Return the viewings of a split, which are prepared and read on first use.

        Test viewers are left out of the other splits, and validation viewers out of training. So
        are the videos that none of the split's own viewers has seen, if it has such viewers.

        Raises:
            InputError: If the split has no videos or lacks a viewer, or a raw file is broken.
        """
        if not self.splits[split]:
            raise InputError(
                f"{self.builder.LABEL} has no {split} videos. Beside its test videos it needs at "
                "least two, one to train on and one to validate on."
            )
        if not self._viewings:
            logging.getLogger(__name__).info(f"{self.name}: preparing {self.builder.data_dir}")
            with contextlib.redirect_stdout(io.StringIO()):  # TFDS announces a download.
                self.builder.download_and_prepare()
        if split not in self._viewings:
            self._viewings[split] = self._of_viewers(split)
        return self._viewings[split]

    def held_out(self, split: str) -> set[tuple[str, str]]:
        """Return the video and viewer of the split's targets, or nothing if everyone is one."""
        return {v[:2] for v in self.viewings(split) if v.viewer in self._targets[split]}

    def rule(self, split: str) -> WindowRule:
        """Return the stride, history and lead time by which a split is cut into windows."""
        rules = {
            "train": self.builder.TRAIN_PROTOCOL,
            "validation": self.builder.VALIDATION_PROTOCOL,
            "test": self.builder.TEST_PROTOCOL._replace(stride=self._protocol.stride),
        }
        return self._protocol.applied_to(rules[split])

    def windows(self, split: str) -> WindowSet:
        """Return a split's windows on the device, without saliency maps."""
        rule, max_others = self.rule(split), self._data.max_others
        return protocol.window_set(self.viewings(split), rule, max_others, self.held_out(split))

    def conditions(self, split: str, alphas: Sequence[float]) -> dict[str, Any]:
        """Return the facts that two scores on a split must share to be comparable.

        They are the data's digest, the split's videos, its rule for taking windows, `max_others`,
        its viewers if it has its own, and `alphas`, the spanning factors.
        """
        facts = self.builder.digest, self.splits[split], self.rule(split), self._data.max_others
        return stored.conditions_of(*facts, alphas, self._targets[split])

    def maps(self, split: str) -> dict[str, Maps]:
        """Return the saliency maps of a split by video id, aligned in time with the traces."""
        return saliency.for_videos(self._map_folder, self.viewings(split), self.builder.HAS_CLOCK)

    def maps_digest(self, *splits: str) -> str:
        """Return a digest of the files that hold the saliency maps of some splits."""
        videos = sorted(video for split in splits for video in self.splits[split])
        return files.digest(saliency.find(self._map_folder, video).read_bytes() for video in videos)

    def credit(self) -> dict[str, Any]:
        """Return the data set's BibTeX entry as `citation`, and its terms of use as `terms`."""
        return {"citation": self.builder.info.citation, "terms": self.builder.TERMS}

    def record(self) -> provenance.DataRecord:
        """Return the record of this data set that goes into the export of a model trained on it.

        It holds the digest, citation and terms, and identifies the training and validation videos.
        """
        record = provenance.DataRecord(digest=self.builder.digest, **self.credit())
        return record.including(self.viewings("train"), self.viewings("validation"))

    def _of_viewers(self, split: str) -> list[Viewing]:
        later = {"train": ("validation", "test"), "validation": ("test",), "test": ()}[split]
        absent, targets = {x for name in later for x in self._targets[name]}, self._targets[split]
        kept = [v for v in self.builder.viewings_of(self.splits[split]) if v.viewer not in absent]
        viewers = {v.viewer for v in kept}
        # A part of a download may lack some of the builder's own viewers, but a typed id must
        # exist.
        typed = getattr(getattr(self._protocol, f"{split}_viewers", None), self.name, ())
        if missing := sorted(set(typed) - viewers):
            raise unknown(f"viewer of the {split} videos of {self.name}", missing[0], viewers)
        watched = {v.video for v in kept if not targets or v.viewer in targets}
        if not watched:
            raise InputError(
                f"No {split} viewer of {self.name} has seen one of its {split} videos."
            )
        return [v for v in kept if v.video in watched]

    @functools.cached_property
    def _map_folder(self) -> Path:
        return self._data.saliency_dir or scenes.saliency_dir(self.builder)


class DataSets:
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
        if "simulated" in data.train_sets:
            fields["simulated"] = _simulation(data)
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
        # Signatures of 30 rows a second also recognise a copy at the true rates, but not
        # conversely.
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


def count_at_hand(config: Config) -> int:
    """Rate how much of a config's data this host has, without reading any.

    The host that can read the most data sets rates highest. Among those, raw files count for more
    than a prepared copy in the cache, which may be of older files.
    """
    names = [name for name in config.data_sets if name != "simulated"]
    # Tables may be given as a pattern, of which only the part before a wildcard is a path.
    paths = {name: re.sub(r"[^/]*[{*].*", "", config.raw_path(name).as_posix()) for name in names}
    raw = {name for name in names if Path(paths[name]).exists()}
    cached = set()
    for name in (set(names) - raw) & set(tfds_builders.RECORDED):
        with contextlib.suppress(InputError):  # A damaged cache must not stop a follower.
            if len(tfds_builders.RECORDED[name].prepared_copies(config.data.cache_dir)) == 1:
                cached.add(name)
    return (len(names) + 1) * len(raw | cached) + len(raw)


def _builder(name: str, raw: Path, data: Data, true_rates: bool) -> tfds_builders.TraceBuilder:
    cache = data.cache_dir and data.cache_dir.absolute()
    if name == "simulated":
        return tfds_builders.Simulated(**_simulation(data), data_dir=cache)
    if name == "custom":
        return tfds_builders.Custom(raw_dir=raw, data_dir=cache, **data.tables.model_dump())
    options = {"true_rates": True} if true_rates else {}
    try:
        return tfds_builders.RECORDED[name](raw_dir=raw, data_dir=cache, **options)
    except InputError as error:
        raise InputError(f"{error} (--config.data.raw_dir is {data.raw_dir}.)") from None


def _simulation(data: Data) -> dict[str, Any]:
    """Return the settings that the simulated traces depend on."""
    return data.simulated.model_dump(exclude={"saliency"})


def _with_swapped_maps(windows: WindowSet) -> WindowSet:
    """Give each video the saliency maps of the next one."""
    own = windows.corpus.saliency
    swapped = own._replace(offset=jnp.roll(own.offset, -1), length=jnp.roll(own.length, -1))
    return windows._replace(corpus=windows.corpus._replace(saliency=swapped))

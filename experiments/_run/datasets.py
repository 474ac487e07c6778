"""The data sets that a config names: found at once, and read when a run is sure to start."""

import contextlib
import functools
import io
import re
import sys
from pathlib import Path
from typing import Any

import jax.numpy as jnp

import tfds_builders
from experiments._config.schema import Config
from experiments._run import scenes
from fovjax._runtime import files
from fovjax.data import protocol, provenance, saliency
from fovjax.data.corpus import Maps, in_corpus_order
from fovjax.data.protocol import WindowRule, WindowSet
from fovjax.data.viewing import Viewing
from fovjax.errors import InputError, unknown
from fovjax.evaluation.results import SWAPPED, VALIDATION
from fovjax.training.run import Run, TrainingData


class DataSet:
    """One builder, split by video and windowed as a config says."""

    def __init__(self, name: str, config: Config) -> None:
        self.name, self._config, self.builder = name, config, _builder(name, config)
        videos = set(self.builder.videos())
        tested = getattr(config.protocol.test_videos, name) or self.builder.test_videos
        if missing := sorted(set(tested) - videos):
            raise unknown(f"test video of {name}", missing[0], videos)
        self.splits = protocol.split_videos(videos, set(tested))
        self._viewings: dict[str, list[Viewing]] = {}

    def viewings(self, split: str) -> list[Viewing]:
        """Those of a split, prepared and read on first use."""
        if not self.splits[split]:
            raise InputError(
                f"{self.builder.LABEL} has no {split} videos. Beside its test videos it needs at "
                "least two, one to train on and one to validate on."
            )
        if not self._viewings:
            print(f"{self.name}: preparing {self.builder.data_dir}", file=sys.stderr)
            with contextlib.redirect_stdout(io.StringIO()):  # TFDS announces a download.
                self.builder.download_and_prepare()
        if split not in self._viewings:
            self._viewings[split] = self.builder.viewings_of(self.splits[split])
        return self._viewings[split]

    def rule(self, split: str) -> WindowRule:
        """How a split's windows are taken."""
        test = self.builder.TEST_PROTOCOL._replace(stride=self._config.protocol.stride)
        rules = {"train": protocol.TRAIN, "validation": protocol.VALIDATION, "test": test}
        return self._config.protocol.applied_to(rules[split])

    def windows(self, split: str) -> WindowSet:
        """A split on the device, without saliency."""
        rule, max_others = self.rule(split), self._config.data.max_others
        return protocol.window_set(self.viewings(split), rule, max_others)

    def conditions(self, split: str) -> str:
        """A digest of all that decides which scores on a split are comparable."""
        config = self._config
        facts = self.builder.digest, self.splits[split], self.rule(split), config.data.max_others
        return files.digest([repr((*facts, config.eval.alphas)).encode()])

    def maps(self, split: str) -> dict[str, Maps]:
        """Each video's saliency, on the frames of its traces."""
        return saliency.for_videos(self._map_folder, self.viewings(split), self.builder.HAS_CLOCK)

    def maps_digest(self, *splits: str) -> str:
        """Of the files of some splits' maps."""
        videos = sorted(video for split in splits for video in self.splits[split])
        return files.digest(saliency.find(self._map_folder, video).read_bytes() for video in videos)

    def credit(self) -> dict[str, str]:
        """Its citation and terms."""
        return {"citation": self.builder.info.citation, "terms": self.builder.TERMS}

    @functools.cached_property
    def _map_folder(self) -> Path:
        if given := self._config.data.saliency_dir:
            return given
        assert isinstance(self.builder, tfds_builders.Simulated)
        return scenes.saliency_dir(self.builder)


class DataSets:
    """Those that an experiment trains and tests on."""

    def __init__(self, config: Config) -> None:
        """Finds every data set, so that a missing one is reported before any work is done."""
        self._config, self._with_maps = config, False
        self.every = {name: DataSet(name, config) for name in config.data_sets}
        self.sources = [self.every[name] for name in config.data.train_sets]
        suffix = "" if config.eval.split == "test" else VALIDATION
        self.scored = {name + suffix: self.every[name] for name in config.eval.test_sets}
        self.tests: dict[str, WindowSet] = {}
        self.conditions: dict[str, str] = {}

    def prepare(self, with_maps: bool = False) -> None:
        """Read everything, so that a broken file is reported before training."""
        split, self._with_maps = self._config.eval.split, with_maps
        for name, data_set in self.scored.items():
            self.tests[name] = data_set.windows(split)
            self.conditions[name] = data_set.conditions(split)
            if with_maps:
                self.tests[name] = self.tests[name].with_maps(data_set.maps(split))
            if with_maps and self._config.eval.swap_saliency:
                self.tests[name + SWAPPED] = _with_the_next_videos_maps(self.tests[name])
                self.conditions[name + SWAPPED] = self.conditions[name]
        self.validation = self._pooled_windows("validation")
        for source in self.sources:
            source.viewings("train")

    def training(self, run: Run) -> TrainingData:
        """A model that learns to do without history gets windows from the start of each video."""
        train = self._train
        if "history" in run.recipe.augment:
            rule = self.sources[0].rule("train")._replace(history=0)
            train = train._replace(addresses=protocol.addresses_of(self._pooled("train"), rule))
        return TrainingData.of(train, self.validation, run)

    def fingerprint(self, reads_maps: bool) -> dict[str, Any]:
        """All about the data that a model's parameters depend on."""
        data = self._config.data
        fields = data.model_dump(include={"train_set", "max_others"})
        if "simulated" in data.train_sets:
            fields["simulated"] = _simulation(self._config)
        fields["digest"] = "+".join(source.builder.digest for source in self.sources)
        if reads_maps:
            digests = (source.maps_digest("train", "validation") for source in self.sources)
            fields["saliency_digest"] = "+".join(digests) if self._config.has_maps else None
        return fields

    @functools.cached_property
    def provenance(self) -> dict[str, Any]:
        """What a model that is trained here has seen, by data set, for its export."""
        return {
            source.name: {"digest": source.builder.digest, **source.credit()}
            | provenance.record(source.viewings("train"), source.viewings("validation"))
            for source in self.sources
        }

    @functools.cached_property
    def _train(self) -> WindowSet:
        return self._pooled_windows("train")

    def _pooled(self, split: str) -> list[Viewing]:
        return in_corpus_order(
            viewing._replace(video=f"{source.name}/{viewing.video}")
            for source in self.sources
            for viewing in source.viewings(split)
        )

    def _pooled_windows(self, split: str) -> WindowSet:
        rule, max_others = self.sources[0].rule(split), self._config.data.max_others
        windows = protocol.window_set(self._pooled(split), rule, max_others)
        if not self._with_maps:
            return windows
        maps = {f"{s.name}/{video}": x for s in self.sources for video, x in s.maps(split).items()}
        return windows.with_maps(maps)


def count_at_hand(config: Config) -> int:
    """Count the data sets of a config whose files this host has, without reading any."""
    paths = [_raw_path(name, config) for name in config.data_sets if name != "simulated"]
    # Tables may be given as a pattern, of which only the part before a wildcard is a path.
    return sum(Path(re.sub(r"[^/]*[{*].*", "", path.as_posix())).exists() for path in paths)


def _raw_path(name: str, config: Config) -> Path:
    """Tables of `custom` need no folder of their own, unless a public set is beside them."""
    alone = name == "custom" and not set(config.data_sets) & set(tfds_builders.RECORDED)
    return config.data.raw_dir if alone else config.data.raw_dir / name


def _builder(name: str, config: Config) -> tfds_builders.TraceBuilder:
    data = config.data
    cache = data.cache_dir and data.cache_dir.absolute()
    if name == "simulated":
        return tfds_builders.Simulated(**_simulation(config), data_dir=cache)
    raw = _raw_path(name, config)
    if name == "custom":
        return tfds_builders.Custom(raw_dir=raw, data_dir=cache, **data.tables.model_dump())
    try:
        return tfds_builders.RECORDED[name](raw_dir=raw, data_dir=cache)
    except InputError as error:
        raise InputError(f"{error} (--config.data.raw_dir is {data.raw_dir}.)") from None


def _simulation(config: Config) -> dict[str, Any]:
    """What the simulated traces depend on."""
    return config.data.simulated.model_dump(exclude={"saliency"})


def _with_the_next_videos_maps(windows: WindowSet) -> WindowSet:
    own = windows.corpus.saliency
    swapped = own._replace(offset=jnp.roll(own.offset, -1), length=jnp.roll(own.length, -1))
    return windows._replace(corpus=windows.corpus._replace(saliency=swapped))

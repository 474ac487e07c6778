"""The data sets that a config names: found at once, and read when a run is sure to start."""

import collections
import contextlib
import functools
import hashlib
import io
import sys
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

import tfds_builders
from experiments import scenes
from experiments.config import Config
from fovjax import models
from fovjax.data import protocol, saliency
from fovjax.data.corpus import pack_saliency
from fovjax.data.protocol import WindowSet
from fovjax.errors import InputError
from fovjax.evaluation.results import SWAPPED
from fovjax.training.run import TrainingData
from fovjax.training.sweep import training_data


class Prepared(NamedTuple):
    """The windows of an experiment, on the device."""

    training: TrainingData
    validation: WindowSet
    tests: dict[str, WindowSet]


class DataSets:
    """The builders behind a config, and what can be said of them before they are read."""

    def __init__(self, config: Config) -> None:
        """Finds every data set, so that a missing one is reported before any work is done."""
        self._config = config
        self.builders = {name: self._builder(name) for name in config.data_sets}
        self.source = self.builders[config.data.train_set]

    def prepare(self, with_maps: bool = False) -> Prepared:
        """Read everything, so that a broken file is reported before training."""
        for name, builder in self.builders.items():
            print(f"{name}: preparing {builder.data_dir}", file=sys.stderr)
            with contextlib.redirect_stdout(io.StringIO()):  # TFDS announces a download.
                builder.download_and_prepare()
        windows, tests = functools.partial(self._windows, with_maps=with_maps), {}
        for name in self._config.eval.test_sets:
            tests[name] = windows(self.builders[name], "test", self.builders[name].TEST_PROTOCOL)
            if with_maps and self._config.eval.swap_saliency:
                tests[name + SWAPPED] = _with_the_next_videos_maps(tests[name])
        validation = windows(self.source, "validation", protocol.VALIDATION)
        train = windows(self.source, "train", protocol.TRAIN)
        return Prepared(training_data(train, validation), validation, tests)

    def fingerprint(self, model: str) -> dict[str, Any]:
        """All about the data that a model's parameters depend on."""
        data = self._config.data
        fields = data.model_dump(include={"train_set", "max_others"})
        if data.train_set == "simulated":
            fields["simulated"] = data.simulated.model_dump(exclude={"saliency"})
        fields["digest"] = self.source.digest
        if "saliency" in models.model_class(model).reads:
            fields["saliency_digest"] = self._saliency_digest
        return fields

    def credits(self) -> dict[str, dict[str, str]]:
        """The citation and terms of each data set."""
        return {
            name: {"citation": builder.info.citation, "terms": builder.TERMS}
            for name, builder in self.builders.items()
        }

    def provenance(self) -> dict[str, Any]:
        """What a model has seen, by data set, for its export."""
        name = self._config.data.train_set
        splits = protocol.split_videos(self.source.videos(), self.source.test_videos)
        videos = {f"{split}_videos": splits[split] for split in ("train", "validation")}
        return {name: {"digest": self.source.digest, **self.credits()[name], **videos}}

    def _builder(self, name: str) -> tfds_builders.TraceBuilder:
        data = self._config.data
        cache = data.cache_dir and data.cache_dir.expanduser().absolute()
        if name == "simulated":
            size = data.simulated.model_dump(exclude={"saliency"})
            return tfds_builders.Simulated(**size, data_dir=cache)
        try:
            return tfds_builders.RECORDED[name](raw_dir=data.raw_dir / name, data_dir=cache)
        except InputError as error:
            raise InputError(f"{error} (--config.data.raw_dir is {data.raw_dir}.)") from None

    def _windows(
        self,
        builder: tfds_builders.TraceBuilder,
        split: str,
        rule: protocol.Protocol,
        with_maps: bool,
    ) -> WindowSet:
        viewings = builder.viewings(split)
        if not viewings:
            raise InputError(
                f"{builder.LABEL} has no {split} videos. Every tenth video that is not a test "
                "video is for validation, so at least ten such videos are needed."
            )
        windows = protocol.window_set(viewings, rule, self._config.data.max_others)
        if not with_maps:
            return windows
        lengths = collections.defaultdict(list)
        for viewing in viewings:
            lengths[viewing.video].append(len(viewing.track.valid))
        directory = self._saliency_dir(builder)
        maps = [
            saliency.for_traces(
                saliency.find(directory, video), int(np.median(lengths[video])), builder.HAS_CLOCK
            )
            for video in windows.videos
        ]
        return windows._replace(corpus=windows.corpus._replace(saliency=pack_saliency(maps)))

    def _saliency_dir(self, builder: tfds_builders.TraceBuilder) -> Path:
        if given := self._config.data.saliency_dir:
            return given.expanduser()
        assert isinstance(builder, tfds_builders.Simulated)
        return scenes.saliency_dir(builder)

    @functools.cached_property
    def _saliency_digest(self) -> str | None:
        if not self._config.has_maps:
            return None
        directory, digest = self._saliency_dir(self.source), hashlib.sha256()
        for video in sorted(set(self.source.videos()) - set(self.source.test_videos)):
            digest.update(saliency.find(directory, video).read_bytes())
        return digest.hexdigest()[:16]


def _with_the_next_videos_maps(windows: WindowSet) -> WindowSet:
    own = windows.corpus.saliency
    swapped = own._replace(offset=jnp.roll(own.offset, -1), length=jnp.roll(own.length, -1))
    return windows._replace(corpus=windows.corpus._replace(saliency=swapped))

"""The data sets that a config names: found at once, and prepared when first needed."""

import functools
import sys
from typing import Any

import tfds_builders
from experiments.config import Config
from fovjax.data import protocol
from fovjax.data.protocol import WindowSet
from fovjax.errors import InputError
from fovjax.training.run import TrainingData
from fovjax.training.sweep import training_data


class DataSets:
    """Training, validation and test windows."""

    def __init__(self, config: Config) -> None:
        """Finds every data set, so that a missing one is reported before any work is done."""
        self._config = config
        names = dict.fromkeys([config.data.train_set, *config.eval.test_sets])
        self.builders = {name: self._builder(name) for name in names}
        self.source = self.builders[config.data.train_set]

    def prepare(self) -> None:
        """Read the raw files into the cache, so that a broken one is reported before training."""
        for name, builder in self.builders.items():
            print(f"{name}: preparing {builder.data_dir}", file=sys.stderr)
            builder.download_and_prepare()

    @functools.cached_property
    def validation(self) -> WindowSet:
        """Windows of the validation videos."""
        return self._windows(self.source, "validation", protocol.VALIDATION)

    @functools.cached_property
    def training(self) -> TrainingData:
        """What a sweep trains and validates on."""
        return training_data(self._windows(self.source, "train", protocol.TRAIN), self.validation)

    @functools.cached_property
    def tests(self) -> dict[str, WindowSet]:
        """Windows of each test set, under that set's own protocol."""
        builders = {name: self.builders[name] for name in self._config.eval.test_sets}
        return {name: self._windows(b, "test", b.TEST_PROTOCOL) for name, b in builders.items()}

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
            return tfds_builders.Simulated(**data.simulated.model_dump(), data_dir=cache)
        try:
            return tfds_builders.RECORDED[name](raw_dir=data.raw_dir / name, data_dir=cache)
        except InputError as error:
            raise InputError(f"{error} (--config.data.raw_dir is {data.raw_dir}.)") from None

    def _windows(
        self, builder: tfds_builders.TraceBuilder, split: str, rule: protocol.Protocol
    ) -> WindowSet:
        viewings = builder.viewings(split)
        if not viewings:
            raise InputError(
                f"{builder.LABEL} has no {split} videos. Every tenth video that is not a test "
                "video is for validation, so at least ten such videos are needed."
            )
        return protocol.window_set(viewings, rule, self._config.data.max_others)

"""Splits one data set as a config says, and reads it into windows when they are needed."""

import contextlib
import dataclasses
import functools
import io
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tfds_builders
from experiments._config.schema import Config, Data
from experiments._run import input_files, scenes
from fovjax._runtime import files, helpers
from fovjax.data import provenance, saliency
from fovjax.data.inputs import GivenInput
from fovjax.data.origins import Origin
from fovjax.data.protocol import WindowRule, WindowSet
from fovjax.data.splits import SplitViewings
from fovjax.errors import InputError
from fovjax.evaluation import stored
from tfds_builders.base import RecordedBuilder
from tfds_builders.splitting import Splitter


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
        self._splitter = Splitter(self.builder, config.protocol.holdout(name))
        self.splits = self._splitter.videos
        self._read: dict[str, SplitViewings] = {}
        self._inputs: dict[tuple[str, str], GivenInput] = {}
        self._digests: dict[tuple[str, str], str] = {}

    def prepare_ahead(self) -> None:
        """Have another process begin to prepare a public data set that is not in the cache."""
        if isinstance(self.builder, RecordedBuilder) and not self.builder.is_prepared():
            helpers.begin(functools.partial(_prepare, self.builder))

    def split(self, name: str) -> SplitViewings:
        """Return the viewings of a split, which are prepared and read on first use.

        Raises:
            InputError: If the split has no videos or lacks a listed viewer, or a file is broken.
        """
        if name not in self._read:
            self._prepare()
            found, origin = self._splitter.viewings(name), Origin(self.name, self.builder.HAS_CLOCK)
            origins = dict.fromkeys(found.origins, origin)
            self._read[name] = dataclasses.replace(found, rule=self.rule(name), origins=origins)
        return self._read[name]

    def rule(self, split: str) -> WindowRule:
        """Return the stride, history and lead time by which a split is cut into windows."""
        rules = {
            "train": self.builder.TRAIN_PROTOCOL,
            "validation": self.builder.VALIDATION_PROTOCOL,
            "test": self.builder.TEST_PROTOCOL._replace(stride=self._protocol.stride),
        }
        return self._protocol.applied_to(rules[split])

    def windows(self, split: str) -> WindowSet:
        """Return a split's windows on the device, without named inputs."""
        return self.split(split).windows(self._data.max_others)

    def conditions(self, split: str, alphas: Sequence[float]) -> dict[str, Any]:
        """Return the facts that two scores on a split must share to be comparable.

        They are the data's digest, the split's videos, its rule for taking windows, `max_others`,
        its viewers if it has its own, and `alphas`, the spanning factors.
        """
        facts = self.builder.digest, self.splits[split], self.rule(split), self._data.max_others
        if self._protocol.split_by == "viewer":  # The viewers are known only from the viewings.
            self._prepare()
        return stored.conditions_of(*facts, alphas, self._splitter.held_out[split])

    def has_input(self, name: str) -> bool:
        """Return whether the config or the data set has an input. Saliency maps are not counted."""
        return name in self._data.inputs or name in self._splitter.offered

    def input(self, name: str, split: str) -> GivenInput:
        """Find and check a split's values of a named input, from its files or the data set itself.

        Raises:
            InputError: If there is no such input, or its values do not fit the traces.
        """
        if (name, split) not in self._inputs:
            own = self.split(split)
            if name in self._data.inputs:
                found = input_files.read(name, self._data, self.name, own)
            elif name in own.offered:
                found = own.input(name, own.offered[name](own.origins))
            elif name == saliency.NAME:
                maps = saliency.for_videos(self.map_folder, own.viewings, self.builder.HAS_CLOCK)
                found = saliency.as_input(maps)
            else:
                raise InputError(
                    f"A model reads {name!r}, which {self.name} does not have. Give its folder as "
                    f"--config.data.inputs.{name}=DIR."
                )
            self._inputs[name, split] = found
        return self._inputs[name, split]

    def input_digest(self, name: str, *splits: str) -> str:
        """Return a digest of an input in some splits. For saliency maps, it is of their files."""
        if name == saliency.NAME and not self.has_input(name):
            videos = sorted(video for split in splits for video in self.splits[split])
            return files.digest(saliency.find(self.map_folder, x).read_bytes() for x in videos)
        for split in (x for x in splits if (name, x) not in self._digests):
            self._digests[name, split] = self.input(name, split).digest()
        return "+".join(self._digests[name, split] for split in splits)

    def credit(self) -> dict[str, Any]:
        """Return the data set's BibTeX entry as `citation`, and its terms of use as `terms`."""
        return {"citation": self.builder.info.citation, "terms": self.builder.TERMS}

    def record(self) -> provenance.DataRecord:
        """Return the record of this data set that goes into the export of a model trained on it.

        It holds the digest, citation and terms, and identifies the training and validation videos.
        """
        train, validation = self.split("train"), self.split("validation")
        return train.record.including(train.viewings, validation.viewings)

    def _prepare(self) -> None:
        if not self._read:
            if not self.builder.is_prepared():
                logging.getLogger(__name__).info(f"{self.name}: preparing {self.builder.data_dir}")
            _prepare(self.builder)

    @functools.cached_property
    def map_folder(self) -> Path:
        """The folder of its saliency maps. They are computed if `data.saliency_dir` is unset."""
        if not (given := self._data.saliency_dir):
            return scenes.saliency_dir(self.builder)
        return saliency.folder_of(given, self.name)


def _prepare(builder: tfds_builders.TraceBuilder) -> None:
    with contextlib.redirect_stdout(io.StringIO()):  # TFDS announces a download.
        builder.download_and_prepare()


def _builder(name: str, raw: Path, data: Data, true_rates: bool) -> tfds_builders.TraceBuilder:
    cache = data.cache_dir and data.cache_dir.absolute()
    if name == "simulated":
        return tfds_builders.Simulated(**data.simulated.of_traces, data_dir=cache)
    if name == "custom":
        return tfds_builders.Custom(raw_dir=raw, data_dir=cache, **data.tables.model_dump())
    options = {"true_rates": True} if true_rates else {}
    try:
        return tfds_builders.RECORDED[name](raw_dir=raw, data_dir=cache, **options)
    except InputError as error:
        raise InputError(f"{error} (--config.data.raw_dir is {data.raw_dir}.)") from None

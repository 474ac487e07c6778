"""Splits one data set as a config says, and reads it into windows when they are needed."""

import contextlib
import functools
import io
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tfds_builders
from experiments._config.schema import Config, Data
from experiments._run import scenes
from fovjax._runtime import files, helpers
from fovjax.data import protocol, provenance, saliency
from fovjax.data.corpus import Maps
from fovjax.data.protocol import WindowRule, WindowSet
from fovjax.data.viewing import Viewing
from fovjax.errors import InputError, unknown
from fovjax.evaluation import stored
from tfds_builders.base import RecordedBuilder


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

    def prepare_ahead(self) -> None:
        """Have another process begin to prepare a public data set that is not in the cache."""
        if isinstance(self.builder, RecordedBuilder) and not self.builder.is_prepared():
            helpers.begin(functools.partial(_prepare, self.builder))

    def viewings(self, split: str) -> list[Viewing]:
        """Return the viewings of a split, which are prepared and read on first use.

        Test viewers are left out of the other splits, and validation viewers out of training. A
        split with held-out viewers keeps only the videos that at least one of them has watched.

        Raises:
            InputError: If the split has no videos or lacks a listed viewer, or a file is broken.
        """
        if not self.splits[split]:
            raise InputError(
                f"{self.builder.LABEL} has no {split} videos. Beside its test videos it needs at "
                "least two, one to train on and one to validate on."
            )
        if not self._viewings:
            if not self.builder.is_prepared():
                logging.getLogger(__name__).info(f"{self.name}: preparing {self.builder.data_dir}")
            _prepare(self.builder)
        if split not in self._viewings:
            self._viewings[split] = self._of_viewers(split)
        return self._viewings[split]

    def held_out(self, split: str) -> set[tuple[str, str]]:
        """Return a (video, viewer) pair for each viewing by the split's held-out viewers."""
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
        return saliency.for_videos(self.map_folder, self.viewings(split), self.builder.HAS_CLOCK)

    def maps_digest(self, *splits: str) -> str:
        """Return a digest of the files that hold the saliency maps of some splits."""
        videos = sorted(video for split in splits for video in self.splits[split])
        return files.digest(saliency.find(self.map_folder, video).read_bytes() for video in videos)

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
        absent = protocol.held_out_of(split, self._targets["validation"], self._targets["test"])
        targets = self._targets[split]
        kept = [v for v in self.builder.viewings_of(self.splits[split]) if v.viewer not in absent]
        viewers = {v.viewer for v in kept}
        # A partial download may lack the builder's default viewers, but a config's ids must exist.
        listed = getattr(getattr(self._protocol, f"{split}_viewers", None), self.name, ())
        if missing := sorted(set(listed) - viewers):
            raise unknown(f"viewer of the {split} videos of {self.name}", missing[0], viewers)
        watched = {v.video for v in kept if not targets or v.viewer in targets}
        if not watched:
            raise InputError(
                f"No {split} viewer of {self.name} has seen one of its {split} videos."
            )
        return [v for v in kept if v.video in watched]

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

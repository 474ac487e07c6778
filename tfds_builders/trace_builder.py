"""Defines the base class of all builders, which splits a data set by video and caches it."""

import abc
import collections
import itertools
import shutil
import time
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar

import filelock
import numpy as np
import tensorflow_datasets as tfds

from fovjax._runtime.files import digest
from fovjax.data.origins import Origin
from fovjax.data.protocol import (
    TEST,
    TRAIN,
    VALIDATION,
    Holdout,
    WindowRule,
    as_ids,
    held_out_of,
    split_videos,
)
from fovjax.data.viewing import Track, Viewing
from fovjax.errors import InputError, unknown
from fovjax.geometry.frames import FPS, summarise
from fovjax.traces.resampled import as_traces
from fovjax.traces.split import Split
from fovjax.traces.trace import Trace
from tfds_builders import prepared, storage
from tfds_builders.prepared import Preparation, StrPath
from tfds_builders.splitting import Splitter


class TraceBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Builds a data set of whole viewings in fovjax's coordinates, split by video.

    A subclass sets `test_videos` and implements `videos` and `read`. This class's `__init__` uses
    `test_videos` and `videos`, so they must be ready before it is called.

    The viewings are read once, and stored in the cache of TensorFlow Datasets (TFDS) as a prepared
    copy. The copy's folder is named by a digest of `source`, `VERSION` and the splits, so changed
    raw data is prepared again. Increase `VERSION` when a change to the code changes the viewings.

    Args:
        source: Text that changes whenever the raw data or the settings do. If it is None, there is
            no raw data, and the builder opens the one copy in `prepared_copies`.
        data_dir: The cache. The default is `$TFDS_DATA_DIR`, or else `~/tensorflow_datasets`.
        config: The name of the copy in `<data_dir>/<data set>/<config>/<version>`. It is needed
            only to choose among several copies when there is no raw data.
        version: The version that the caller expects, such as "1.0.0" or "1.*.*". TFDS refuses one
            that does not match `VERSION`.
        file_format: "array_record" or "parquet". A copy keeps the format that it was prepared in.
            A new one gets "array_record" if that package is installed.

    Attributes:
        LABEL: The data set's name in messages and reports.
        HOMEPAGE: The address from which it is downloaded.
        CITATION: The BibTeX entry by which its makers ask to be cited.
        TERMS: The makers' terms of use.
        TRAIN_PROTOCOL: The rule by which windows are taken from the training videos.
        VALIDATION_PROTOCOL: The same for the validation videos.
        TEST_PROTOCOL: The same for the test videos.
        INPUTS: The names of the inputs that the data set has itself. Each is a method that takes
            the ids of some videos, and returns what `fovjax.fit` takes as that input.
        HAS_CLOCK: Whether the raw files record times. If False, frame k of a viewing is taken to
            be frame k of the video, whatever the video's frame rate.
        READERS: The number of threads that call `read`. More than one helps only if `read` releases
            the GIL.
        test_videos: The ids of the videos in the test split.
        validation_videos: Those of the validation split. By default it is every tenth of the rest.
        test_viewers: If the data set's protocol also holds out people, the ids of those for
            testing. The stored splits keep them, and `split` and `traces` leave them out.
        validation_viewers: The same for validation.
        variant: The name of another way to read the same raw files, such as Shanghai's "timed".
            A prepared copy is opened only by a builder of the same variant.
        revision: Text that changes with details of the viewings, such as where pauses are marked.
            The data is then prepared again, but keeps its `digest`, so workdirs still resume.
        digest: A digest of `VERSION` and `source`, which identifies the data.

    Raises:
        InputError: If `data_dir` is a URL, `config` or `file_format` does not fit the data, or
            there is no raw data and the cache does not have exactly one copy to open.
    """

    VERSION = tfds.core.Version("1.0.0")

    LABEL: ClassVar[str]
    HOMEPAGE: ClassVar[str | None] = None
    CITATION: ClassVar[str]
    TERMS: ClassVar[str]
    TRAIN_PROTOCOL: ClassVar[WindowRule] = TRAIN
    VALIDATION_PROTOCOL: ClassVar[WindowRule] = VALIDATION
    TEST_PROTOCOL: ClassVar[WindowRule] = TEST
    INPUTS: ClassVar[tuple[str, ...]] = ()
    HAS_CLOCK: bool = True
    READERS: ClassVar[int] = 1

    test_videos: Collection[str]
    validation_videos: Collection[str] = ()
    test_viewers: Collection[str] = ()
    validation_viewers: Collection[str] = ()
    variant: str = ""
    revision: str = "1"

    def __init__(
        self,
        *,
        source: str | None,
        data_dir: StrPath | None = None,
        config: str | tfds.core.BuilderConfig | None = None,
        version: str | tfds.core.Version | None = None,
        file_format: storage.Format | None = None,
    ) -> None:
        root, self._has_source = prepared.cache_root(data_dir), source is not None
        name = config.name if isinstance(config, tfds.core.BuilderConfig) else config
        if source is None:
            self._preparation = self._find_prepared(root, name)
            self.test_videos = tuple(self._preparation.splits["test"])
        else:
            splits = split_videos(self.videos(), self.test_videos, self.validation_videos)
            suffix = f"_{self.variant}" if self.variant else ""
            identity = digest([f"{self.VERSION} {source}".encode()]) + suffix
            self._preparation = Preparation(identity, splits, self.revision)
        self.digest, self._splits, _ = self._preparation
        own = self._preparation.config
        if name not in (None, own):
            raise InputError(
                f"These raw files and settings are prepared under the config {own!r}, and not "
                f"{name!r}. Leave out `config`, or open that copy with "
                f"tfds.builder('{self.name}/{name}')."
            )
        folder = root / self.name / own / str(self.VERSION)
        super().__init__(
            data_dir=root,
            config=tfds.core.BuilderConfig(name=own),
            version=version,
            file_format=storage.choose_format(file_format, folder),
        )
        # TFDS pickles these arguments, and a subclass adds its own.
        self._original_state = {"data_dir": root, "config": own, "file_format": file_format}

    @classmethod
    def prepared_copies(
        cls, data_dir: StrPath | None = None, variant: str = ""
    ) -> dict[Path, Preparation]:
        """Return the copies in a cache that this builder can open without raw files, by folder.

        A copy is left out if it was prepared by another `VERSION`, as another `variant` or with
        other test videos.

        Raises:
            InputError: If `data_dir` is a URL, or a copy is damaged.
        """
        copies = prepared.find(prepared.cache_root(data_dir) / cls.name, str(cls.VERSION), variant)
        if not hasattr(cls, "test_videos"):  # They depend on the data, as those of `Custom` do.
            return copies
        tested = sorted(cls.test_videos)
        return {folder: copy for folder, copy in copies.items() if copy.splits["test"] == tested}

    @property
    def origin(self) -> Origin:
        """The facts about the data set that `traces` attaches to every trace."""
        return Origin(
            self.name, self.HAS_CLOCK, self.TEST_PROTOCOL != TEST or bool(self.test_viewers)
        )

    @abc.abstractmethod
    def videos(self) -> Iterable[str]:
        """Return the ids of all videos, in every split."""

    @abc.abstractmethod
    def read(self, video: str) -> Iterable[Viewing]:
        """Read the viewings of one video from the raw data, without the cache."""

    def download_and_prepare(
        self,
        *,
        download_config: tfds.download.DownloadConfig | None = None,
        file_format: storage.Format | None = None,
        **kwargs: Any,
    ) -> None:
        """Prepare a copy of the data set in the cache, unless it exists. Nothing is downloaded.

        If two processes call this at once, the second waits and then uses the first one's copy.

        Args:
            download_config: TFDS's settings. Its `download_mode` can ask to replace the copy.
            file_format: "array_record" or "parquet", in place of the builder's.
            **kwargs: Other arguments for TFDS's method of the same name.

        Raises:
            InputError: If a raw file is malformed, the raw files are needed and missing, or the
                copy has another format.
        """
        cache = Path(self.data_dir)
        file_format = storage.choose_format(file_format or self.info.file_format, cache)
        settings = storage.download_config(download_config, file_format)
        if not cache.exists() or settings.download_mode.overwrite_dataset:
            self._require_source()
            cache.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(cache.parent / "build.lock"):
                storage.choose_format(file_format, cache)  # Another process may have been first.
                for killed in cache.parent.glob("incomplete.*"):
                    shutil.rmtree(killed)
                self.info.set_file_format(file_format, override=True, override_if_initialized=True)
                super().download_and_prepare(download_config=settings, **kwargs)
        self.info.read_from_directory(cache)

    def viewings(self, split: str) -> list[Viewing]:
        """Read one split from the cache, which is prepared first if necessary.

        Args:
            split: "train", "validation" or "test".

        Returns:
            The viewings in no particular order, or an empty list if the split has no videos.

        Raises:
            InputError: If the split is unknown, a raw file is malformed or the cache is damaged.
        """
        videos = self._videos_in(split)
        self.download_and_prepare()
        if not videos:
            return []
        return [
            Viewing(
                example["video"].decode(),
                example["viewer"].decode(),
                int(example["viewing"]),
                Track(*(example["frames"][key] for key in ("direction", "valid", "delay"))),
            )
            for example in storage.read_split(self, split, ("video", "viewer", "viewing", "frames"))
        ]

    def split(
        self,
        name: str,
        *,
        test_videos: Iterable[Any] = (),
        test_viewers: Iterable[Any] = (),
        validation_viewers: Iterable[Any] = (),
        split_by: str = "video",
    ) -> Split:
        """Read one split with its protocol, for `fovjax.fit` and `fovjax.evaluate`.

        They then take the same windows, targets and audiences as the launcher does. The options are
        the launcher's keys under `protocol`. Give the same ones for all three splits.

        Args:
            name: "train", "validation" or "test".
            test_videos: The ids of the test videos, in place of the data set's own.
            test_viewers: The ids of the test viewers, likewise. They are the only targets in the
                test split, and are in no audience and no other split.
            validation_viewers: The ids of the only targets in the validation split, likewise. They
                are not trained on.
            split_by: With "viewer", every split has all videos, and only people are held out. If
                none are named, those are every fifth for testing, and every tenth of the rest for
                validation.

        Returns:
            A mapping like that of `traces`, which also carries the data set's name, its targets,
                its held-out people and its rule for windows.

        Raises:
            InputError: If the split or an id is unknown, the split is empty, a raw file is
                malformed or the cache is damaged.
        """
        if split_by not in ("video", "viewer"):
            raise unknown("value of `split_by`", str(split_by), ("video", "viewer"))
        ids = map(as_ids, (test_videos, test_viewers, validation_viewers))
        holdout = Holdout._make((*ids, split_by))
        return Split(self.origin.name, name, holdout, Splitter(self, holdout).viewings(name))

    def traces(self, split: str) -> dict[str, dict[str, Trace]]:
        """Read one split as `fovjax.read_traces` would, without the data set's protocol.

        Test viewers are left out of the other splits, and validation viewers out of training.

        Resampling a whole trace gives back the stored viewing exactly. The cache does not keep the
        raw rows, so frames stand in for a trace's samples. For a log slower than 30 Hz, only the
        last frame before each row is used. It may depend on a row logged less than 1/30 s later.

        Args:
            split: "train", "validation" or "test".

        Returns:
            The traces, as `{video: {viewer: Trace}}`. A person's later viewings of a video are
                under the keys `viewer#1`, `viewer#2` and so on.

        Raises:
            InputError: If the split is unknown, a raw file is malformed or the cache is damaged.
        """
        absent = held_out_of(split, self.validation_viewers, self.test_viewers)
        return as_traces((x for x in self.viewings(split) if x.viewer not in absent), self.origin)

    def viewings_of(self, videos: Collection[str]) -> list[Viewing]:
        """Read the viewings of some videos, whichever splits they are stored in.

        Args:
            videos: The ids of the videos. Unknown ones are ignored.

        Returns:
            The viewings, in no particular order.

        Raises:
            InputError: If a raw file is malformed or the cache is damaged.
        """
        wanted = set(videos)
        splits = [split for split, own in self._splits.items() if wanted.intersection(own)]
        return [v for split in splits for v in self.viewings(split) if v.video in wanted]

    def _videos_in(self, split: str) -> list[str]:
        if split not in self._splits:
            raise unknown("split", str(split), self._splits)
        return self._splits[split]

    def _find_prepared(self, root: Path, config: str | None) -> Preparation:
        """Return the only prepared copy in the cache `root`, or the one with the name `config`."""
        every = self.prepared_copies(root, self.variant)
        copies = {path: copy for path, copy in every.items() if config in (None, copy.config)}
        if len(copies) == 1:
            return next(iter(copies.values()))
        if copies:
            listing = "".join(
                f"\n  {path.parent}: {len(copy.videos)} videos, prepared "
                + time.strftime("%Y-%m-%d %H:%M", time.localtime(path.stat().st_mtime))
                for path, copy in copies.items()
            )
            raise InputError(
                f"The {self.LABEL} data set has no raw files, and {len(copies)} different copies "
                "of it are prepared. Give the raw files, delete all but one of these folders, or "
                f"pass one's name to the builder as `config`:{listing}"
            )
        if every:
            raise unknown(f"config of {self.name}", str(config), (x.config for x in every.values()))
        raise InputError(
            f"{self._how_to_get()} The cache {root} has no prepared copy that this release can "
            "open without the raw files."
        )

    def _how_to_get(self) -> str:
        """Return sentences that tell a user who has no raw files how to provide them."""
        return f"The {self.LABEL} data set is missing. Give its files as `raw_dir`."

    def _require_source(self) -> None:
        if not self._has_source:
            raise InputError(f"This needs the raw files. {self._how_to_get()}")

    def _example_writer(self) -> storage.ExampleWriter:
        return storage.ExampleWriter(self.info.file_format)

    def _info(self) -> tfds.core.DatasetInfo:
        def series(dtype: type, *shape: int) -> tfds.features.Tensor:
            return tfds.features.Tensor(shape=(None, *shape), dtype=dtype, encoding="bytes")

        vectors, mask = series(np.float32, 3), series(np.bool_)
        features = {
            "video": tfds.features.Text(),
            "viewer": tfds.features.Text(),
            "viewing": np.int32,
            "frames": {"direction": vectors, "valid": mask, "delay": series(np.int32)},
            "seconds": {"mean": vectors, "std": vectors, "valid": mask},
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            homepage=self.HOMEPAGE,
            citation=self.CITATION,
            license=self.TERMS,
            metadata=tfds.core.MetadataDict(self._preparation._asdict()),
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[tuple[str, Any]]]:
        # TFDS cannot write an empty split.
        return {name: self._generate_examples(own) for name, own in self._splits.items() if own}

    def _generate_examples(self, videos: Iterable[str]) -> Iterator[tuple[str, Any]]:
        def examples(video: str) -> list[tuple[str, Any]]:
            return [(repr(viewing[:3]), _example(viewing)) for viewing in self.read(video)]

        if self.READERS == 1:
            yield from itertools.chain.from_iterable(map(examples, videos))
            return
        # Some videos are read ahead in threads, while TFDS encodes the one before them.
        with ThreadPoolExecutor(self.READERS) as pool:
            ahead = collections.deque[Future[list[tuple[str, Any]]]]()
            for video in videos:
                ahead.append(pool.submit(examples, video))
                if len(ahead) > self.READERS:
                    yield from ahead.popleft().result()
            for reading in ahead:
                yield from reading.result()


def _example(viewing: Viewing) -> dict[str, Any]:
    """Return a viewing as TFDS stores it: its frames, and the mean and STD of each second."""
    directions, valid, delay = viewing.track
    spare = -len(valid) % FPS
    padded = np.pad(directions, ((0, spare), (0, 0))).reshape(-1, FPS, 3)
    moments, enough = summarise(padded, np.pad(valid, (0, spare)).reshape(-1, FPS))
    return {
        "video": viewing.video,
        "viewer": viewing.viewer,
        "viewing": viewing.viewing,
        "frames": {"direction": directions, "valid": valid, "delay": delay},
        "seconds": {"mean": moments[:, :3], "std": moments[:, 3:], "valid": enough},
    }

"""The base classes of all builders: the features, the split by video, and the cache."""

import abc
import collections
import hashlib
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar

import filelock
import numpy as np
import pyarrow
import tensorflow_datasets as tfds

from fovjax._runtime.devices import cores
from fovjax._runtime.files import digest, local_path
from fovjax.data.protocol import TEST, WindowRule, split_videos
from fovjax.data.viewing import Track, Viewing
from fovjax.errors import InputError
from fovjax.geometry.frames import FPS, summarise

StrPath = str | os.PathLike[str]


class TraceBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Builds a data set of whole viewings in fovjax's coordinates, split by video.

    A subclass sets `test_videos` and implements `videos` and `read`. This class's `__init__` uses
    `test_videos` and `videos`, so they must be ready before it is called.

    TensorFlow Datasets (TFDS) does not notice changed raw files, so the cache's folder is named by
    a digest of all that the examples depend on. Increase `VERSION` when a change to the code
    changes the examples.

    Args:
        source: Text that changes whenever the raw data or the settings do.
        data_dir: The TFDS cache. The default is `$TFDS_DATA_DIR`, or else TFDS's own.

    Attributes:
        LABEL: The data set's name in messages and reports.
        HOMEPAGE: The address from which it is downloaded.
        CITATION: The BibTeX entry by which its makers ask to be cited.
        TERMS: The makers' terms of use.
        TEST_PROTOCOL: The rule by which windows are taken from the test videos.
        HAS_CLOCK: Whether the raw files record times. If False, frame k of a viewing is taken to
            be frame k of the video, whatever the video's frame rate.
        READERS: The number of threads that call `read`. More than one helps only if `read` releases
            Python's global lock.
        test_videos: The ids of the videos in the test split.
        digest: A digest of `VERSION` and `source`, which identifies the data.

    Raises:
        InputError: If `data_dir` is a URL.
    """

    VERSION = tfds.core.Version("1.0.0")

    LABEL: ClassVar[str]
    HOMEPAGE: ClassVar[str | None] = None
    CITATION: ClassVar[str]
    TERMS: ClassVar[str]
    TEST_PROTOCOL: ClassVar[WindowRule] = TEST
    HAS_CLOCK: ClassVar[bool] = True
    READERS: ClassVar[int] = 1

    test_videos: Collection[str]

    def __init__(self, *, source: str, data_dir: StrPath | None) -> None:
        self.digest = digest([f"{self.VERSION} {source}".encode()])
        self._splits = split_videos(self.videos(), self.test_videos)
        config = tfds.core.BuilderConfig(name=digest([f"{self.digest} {self._splits}".encode()]))
        data_dir = data_dir or os.getenv("TFDS_DATA_DIR") or tfds.core.constants.DATA_DIR
        super().__init__(data_dir=local_path(data_dir), config=config, file_format="parquet")

    @abc.abstractmethod
    def videos(self) -> Iterable[str]:
        """Return the ids of all videos, in every split."""

    @abc.abstractmethod
    def read(self, video: str) -> Iterable[Viewing]:
        """Read the viewings of one video from the raw data, without the cache."""

    def download_and_prepare(self, **kwargs: Any) -> None:
        """Build the cache, unless it exists. Nothing is downloaded.

        If two processes call this at once, the second waits and then uses the first one's cache.

        Args:
            **kwargs: Arguments for TFDS's method of the same name.

        Raises:
            InputError: If a raw file is malformed.
        """
        cache = Path(self.data_dir)
        if not cache.exists():
            cache.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(cache.parent / "build.lock"):
                for killed in cache.parent.glob("incomplete.*"):
                    shutil.rmtree(killed)
                # TFDS 4.9.10 skips examples between the batches that it writes to a parquet file,
                # without a word. Make each file one batch.
                adapter = tfds.core.file_adapters.ParquetFileAdapter
                with tfds.core.utils.temporary_assignment(adapter, "_BATCH_SIZE", 2**30):
                    super().download_and_prepare(**kwargs)
        self.info.read_from_directory(cache)

    def viewings(self, split: str) -> list[Viewing]:
        """Read one split from the cache, which is built first if necessary.

        Args:
            split: "train", "validation" or "test".

        Returns:
            The viewings in no particular order, or an empty list if the split has no videos.

        Raises:
            InputError: If a raw file is malformed or the cache is damaged.
        """
        self.download_and_prepare()
        if split not in self.info.splits:
            return []
        try:
            examples = self.as_data_source(split)
        except (OSError, pyarrow.ArrowException):
            examples = ()
        if len(examples) != self.info.splits[split].num_examples:
            raise InputError(f"The cache {self.data_dir} is damaged. Delete it to rebuild it.")
        return [
            Viewing(
                example["video"].decode(),
                example["viewer"].decode(),
                int(example["viewing"]),
                Track(*(example["frames"][key] for key in ("direction", "valid", "delay"))),
            )
            for example in examples
        ]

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
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[tuple[str, Any]]]:
        # TFDS cannot write an empty split.
        return {name: self._generate_examples(own) for name, own in self._splits.items() if own}

    def _generate_examples(self, videos: Iterable[str]) -> Iterator[tuple[str, Any]]:
        def examples(video: str) -> list[tuple[str, Any]]:
            return [(repr(viewing[:3]), _example(viewing)) for viewing in self.read(video)]

        # Some videos are read ahead in threads, while TFDS encodes the one before them.
        with ThreadPoolExecutor(self.READERS) as pool:
            ahead = collections.deque[Future[list[tuple[str, Any]]]]()
            for video in videos:
                ahead.append(pool.submit(examples, video))
                if len(ahead) > self.READERS:
                    yield from ahead.popleft().result()
            for reading in ahead:
                yield from reading.result()


class RecordedBuilder(TraceBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Builds a public data set from its makers' download, which has a file for each viewing.

    A subclass sets the class attributes and implements `read_track`.

    Attributes:
        LAYOUT: The path of one file within the download, which is shown to the user as an example.
        PATTERN: A regular expression that matches the end of a trace's path. It has the groups
            `viewer` and `video`.
    """

    LAYOUT: ClassVar[str]
    PATTERN: ClassVar[str]
    READERS = min(cores(), 8)

    def __init__(self, *, raw_dir: StrPath, data_dir: StrPath | None = None) -> None:
        """Find the raw files and compute their digest.

        Args:
            raw_dir: The folder into which this data set was unpacked.
            data_dir: The TFDS cache. The default is `$TFDS_DATA_DIR`, or else TFDS's own.

        Raises:
            InputError: If a path is a URL, a test video has no file, or a viewing has two copies.
        """
        self._files = self._find_files(local_path(raw_dir))
        if missing := sorted(set(self.test_videos) - set(self._files)):
            found = "no traces" if not self._files else f"no traces of video {missing[0]}"
            raise InputError(
                f"The {self.LABEL} data set is {'incomplete' if self._files else 'missing'}: "
                f"{raw_dir} has {found}. Download it from {self.HOMEPAGE} and unpack it there, so "
                f"that it has files like {Path(raw_dir, self.LAYOUT)}."
            )
        with ThreadPoolExecutor(cores()) as pool:
            checksums = [x for own in pool.map(self._checksums, sorted(self._files)) for x in own]
        super().__init__(source=repr(checksums), data_dir=data_dir)
        self._original_state = {"raw_dir": raw_dir, "data_dir": data_dir}  # What TFDS pickles.

    @abc.abstractmethod
    def read_track(self, path: Path) -> Track:
        """Read one viewing's file, and convert it from the makers' axes and timing to fovjax's.

        This is called from several threads at once, unless `READERS` is 1.

        Args:
            path: A file that matches `PATTERN`.

        Returns:
            The viewing's head directions at 30 frames a second.

        Raises:
            InputError: If the file is malformed.
        """

    def video_id(self, match: re.Match[str]) -> str:
        """Return the id of a file's video, given the match of its path against `PATTERN`."""
        return match["video"]

    def videos(self) -> Iterable[str]:
        """Return the ids of the videos that have at least one file."""
        return self._files

    def read(self, video: str) -> Iterator[Viewing]:
        """Yield a video's viewings. Each person's are numbered in the order of their file names.

        Raises:
            InputError: If a file is malformed.
        """
        for viewer, viewing, path in self._files[video]:
            yield Viewing(video, viewer, viewing, self.read_track(path))

    def _checksums(self, video: str) -> list[tuple[str, str, str]]:
        return [
            (video, viewer, hashlib.sha256(path.read_bytes()).hexdigest())
            for viewer, _, path in self._files[video]
        ]

    def _find_files(self, root: Path) -> dict[str, list[tuple[str, int, Path]]]:
        """Return each video's files, as the viewer, the number of the viewing and the path."""
        found: dict[tuple[str, str], dict[str, Path]] = collections.defaultdict(dict)
        for folder, _, names in os.walk(root, followlinks=True):
            for path in (Path(folder, name) for name in names):
                if match := re.search(f"/(?:{self.PATTERN})$", path.absolute().as_posix()):
                    first = found[self.video_id(match), match["viewer"]].setdefault(path.name, path)
                    if first != path:
                        raise InputError(f"{first} and {path} are one viewing. Remove one copy.")
        files: dict[str, list[tuple[str, int, Path]]] = collections.defaultdict(list)
        for (video, viewer), paths in sorted(found.items()):
            files[video] += [(viewer, k, paths[name]) for k, name in enumerate(sorted(paths))]
        return dict(files)


def _example(viewing: Viewing) -> dict[str, Any]:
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

"""What all builders share: the features, the split by video and a cache that is never stale."""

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
    """Viewings, whole and in fovjax's coordinates, split by video.

    TFDS would serve changed raw files from its old cache, so the config's name is a digest of all
    that the examples depend on. Raise `VERSION` when a change to the code changes them.
    """

    VERSION = tfds.core.Version("1.0.0")

    LABEL: ClassVar[str]
    HOMEPAGE: ClassVar[str | None] = None
    CITATION: ClassVar[str]
    TERMS: ClassVar[str]
    TEST_PROTOCOL: ClassVar[WindowRule] = TEST
    HAS_CLOCK: ClassVar[bool] = True  # False where frame k is the video's frame k, at any rate.
    READERS: ClassVar[int] = 1  # Threads that call `read`. More help only outside Python's lock.

    test_videos: Collection[str]

    def __init__(self, *, source: str, data_dir: StrPath | None) -> None:
        self.digest = digest([f"{self.VERSION} {source}".encode()])
        splits = split_videos(self.videos(), self.test_videos)
        config = tfds.core.BuilderConfig(name=digest([f"{self.digest} {splits}".encode()]))
        data_dir = local_path(
            data_dir or os.getenv("TFDS_DATA_DIR") or tfds.core.constants.DATA_DIR
        )
        super().__init__(data_dir=data_dir, config=config, file_format="parquet")

    @abc.abstractmethod
    def videos(self) -> Iterable[str]:
        """The ids of all videos."""

    @abc.abstractmethod
    def read(self, video: str) -> Iterable[Viewing]:
        """The viewings of one video, from their source."""

    def download_and_prepare(self, **kwargs: Any) -> None:
        """Build the cache. Of two processes at once, the second waits and uses the first's."""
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
        """A split, prepared if need be, in no particular order."""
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
        """Those of some videos, whichever splits they are stored in."""
        wanted, stored = set(videos), split_videos(self.videos(), self.test_videos)
        splits = [split for split, own in stored.items() if wanted.intersection(own)]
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
        splits = split_videos(self.videos(), self.test_videos)
        # TFDS cannot write an empty split.
        return {name: self._generate_examples(videos) for name, videos in splits.items() if videos}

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
    """A public data set with one file for each viewing, read from the makers' download.

    Attributes:
        LAYOUT: The path of one file, to show the user.
        PATTERN: Matches the end of a trace's path, with the groups `viewer` and `video`.
    """

    LAYOUT: ClassVar[str]
    PATTERN: ClassVar[str]
    READERS = min(cores(), 8)

    def __init__(self, *, raw_dir: StrPath, data_dir: StrPath | None = None) -> None:
        """`raw_dir` is this data set's own folder, and `data_dir` the TFDS cache."""
        self._files = self._find_files(local_path(raw_dir))
        missing = sorted(set(self.test_videos) - set(self._files))
        if missing:
            found = "no traces" if not self._files else f"no traces of video {missing[0]}"
            raise InputError(
                f"The {self.LABEL} data set is {'incomplete' if self._files else 'missing'}: "
                f"{raw_dir} has {found}. Download it from {self.HOMEPAGE} and unpack it there, so "
                f"that it has files like {Path(raw_dir, self.LAYOUT)}."
            )
        with ThreadPoolExecutor(cores()) as pool:
            contents = [
                x for found in pool.map(self._checksums, sorted(self._files)) for x in found
            ]
        super().__init__(source=repr(contents), data_dir=data_dir)
        self._original_state = {"raw_dir": raw_dir, "data_dir": data_dir}  # What TFDS pickles.

    @abc.abstractmethod
    def read_track(self, path: Path) -> Track:
        """One file. The makers' conventions end here."""

    def video_id(self, match: re.Match[str]) -> str:
        """The video that a path names."""
        return match["video"]

    def videos(self) -> Iterable[str]:
        """The videos that have a file."""
        return self._files

    def read(self, video: str) -> Iterator[Viewing]:
        """A person's viewings are numbered in the order of their files' names."""
        for viewer, viewing, path in self._files[video]:
            yield Viewing(video, viewer, viewing, self.read_track(path))

    def _checksums(self, video: str) -> list[tuple[str, str, str]]:
        return [
            (video, viewer, hashlib.sha256(path.read_bytes()).hexdigest())
            for viewer, _, path in self._files[video]
        ]

    def _find_files(self, root: Path) -> dict[str, list[tuple[str, int, Path]]]:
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
    moments, enough = summarise(
        np.pad(directions, ((0, spare), (0, 0))).reshape(-1, FPS, 3),
        np.pad(valid, (0, spare)).reshape(-1, FPS),
    )
    return {
        "video": viewing.video,
        "viewer": viewing.viewer,
        "viewing": viewing.viewing,
        "frames": {"direction": directions, "valid": valid, "delay": delay},
        "seconds": {"mean": moments[:, :3], "std": moments[:, 3:], "valid": enough},
    }

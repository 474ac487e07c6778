"""Defines the base class of a public data set's builder, which finds the files of a download."""

import collections
import hashlib
import logging
import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from fovjax._runtime.compilation import cores
from fovjax._runtime.files import local_path
from fovjax.data.viewing import Track, Viewing
from fovjax.errors import InputError
from tfds_builders.prepared import StrPath
from tfds_builders.trace_builder import TraceBuilder


class RecordedBuilder(TraceBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Builds a public data set from its makers' download.

    A subclass sets the class attributes and implements `read_track`. If a file has several
    viewings, it overrides `read` instead.

    Args:
        raw_dir: The folder into which this data set was unpacked. If it is not given or has no
            traces, the copy that was prepared in the cache is opened.
        **kwargs: The arguments of `TraceBuilder`, such as `data_dir`.

    Raises:
        InputError: If a path is a URL, a test video has no file, a viewing has two copies, or there
            are no raw files and the cache does not have exactly one copy to open.

    Attributes:
        LAYOUT: The path of one file within the download, which is shown to the user as an example.
        PATTERN: A regular expression that matches the end of a trace's path. It has the groups
            `viewer` and `video`.
        ID_DIGITS: The length to which a video's id is padded with zeros, so that ids sort as
            numbers.
    """

    LAYOUT: ClassVar[str]
    PATTERN: ClassVar[str]
    ID_DIGITS: ClassVar[int] = 0
    READERS = min(max(cores() // 2, 1), 8)  # Two threads on two cores are slower than one.

    def __init__(self, *, raw_dir: StrPath | None = None, **kwargs: Any) -> None:
        self._raw_dir, source = raw_dir, None
        self._files = {} if raw_dir is None else self._find_files(local_path(raw_dir))
        if self._files:
            if set(self.test_videos) - set(self._files):
                raise InputError(self._how_to_get())
            with ThreadPoolExecutor(cores()) as pool:
                checksums = pool.map(self._checksums, sorted(self._files))
                source = repr([x for own in checksums for x in own])
        super().__init__(source=source, **kwargs)
        self._original_state["raw_dir"] = raw_dir if self._files else None
        if raw_dir is not None and not self._files:
            logging.getLogger(__name__).warning(
                f"{raw_dir} has no traces, so {self.LABEL} is read from {self.data_dir}."
            )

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
        raise NotImplementedError

    def video_file(self, video: str) -> Path | None:
        """Return the path of the video itself, such as an MP4, or None if the download lacks it."""
        return None

    def video_id(self, match: re.Match[str]) -> str:
        """Return the id of a file's video, given the match of its path against `PATTERN`."""
        return match["video"].zfill(self.ID_DIGITS)

    def videos(self) -> Iterable[str]:
        """Return the ids of the videos that have at least one viewing."""
        return self._files or self._preparation.videos

    def read(self, video: str) -> Iterator[Viewing]:
        """Yield a video's viewings. Each person's are numbered in the order of their file names.

        Raises:
            InputError: If a file is malformed, or the builder has no raw files.
        """
        self._require_source()
        for viewer, viewing, path in self._files[video]:
            yield Viewing(video, viewer, viewing, self.read_track(path))

    def viewings(self, split: str) -> list[Viewing]:
        """Read one split from the cache, and check one of its viewings against the raw files.

        Raises:
            InputError: As for `TraceBuilder.viewings`, or if the builder now reads that viewing
                differently, which means that its code has changed and `VERSION` has not.
        """
        cached = {x[:3]: x for x in super().viewings(split)}
        own = self._files.get(video := min(cached)[0], []) if cached else []
        if own and own[0][2].exists():  # The raw files may be deleted once the data is prepared.
            fresh = next(iter(self.read(video)))
            if fresh[:3] not in cached or not _alike(fresh.track, cached[fresh[:3]].track):
                raise InputError(
                    f"{type(self).__name__} now reads video {video} in another way than when it "
                    f"prepared {self.data_dir}. Raise its `VERSION` to prepare the data again."
                )
        return list(cached.values())

    def _how_to_get(self) -> str:
        if self._files:
            absent = min(set(self.test_videos) - set(self._files))
            state = f"incomplete: {self._raw_dir} has no traces of video {absent}"
        else:
            state = f"missing: {self._raw_dir} has no traces" if self._raw_dir else "missing"
        return (
            f"The {self.LABEL} data set is {state}. Download it from {self.HOMEPAGE} and unpack it "
            f"in `raw_dir`, so that it has files like {Path(self._raw_dir or '', self.LAYOUT)}."
        )

    def _checksums(self, video: str) -> list[tuple[str, str, str]]:
        return [
            (video, viewer, hashlib.sha256(path.read_bytes()).hexdigest())
            for viewer, _, path in self._files[video]
        ]

    def _find_files(self, root: Path) -> dict[str, list[tuple[str, int, Path]]]:
        """Return the files under `root` by video id, each as (viewer, number of the pass, path)."""
        found: dict[tuple[str, str], dict[str, Path]] = collections.defaultdict(dict)
        pattern = re.compile(f"/(?:{self.PATTERN})$")
        for folder, _, names in os.walk(root, followlinks=True):
            parent, whole = Path(folder), Path(folder).absolute().as_posix()
            for name in names:
                if match := pattern.search(f"{whole}/{name}"):
                    path = parent / name
                    first = found[self.video_id(match), match["viewer"]].setdefault(path.name, path)
                    if first != path:
                        raise InputError(f"{first} and {path} are one viewing. Remove one copy.")
        files: dict[str, list[tuple[str, int, Path]]] = collections.defaultdict(list)
        for (video, viewer), paths in sorted(found.items()):
            files[video] += [(viewer, k, paths[name]) for k, name in enumerate(sorted(paths))]
        return dict(files)


def _alike(a: Track, b: Track) -> bool:
    """Return whether two tracks agree wherever both are valid, and in length to within a frame."""
    both = np.flatnonzero(a.valid[: len(b.valid)] & b.valid[: len(a.valid)])
    same_way = np.allclose(a.directions[both], b.directions[both], atol=1e-3)
    return same_way and abs(len(a.valid) - len(b.valid)) <= 1

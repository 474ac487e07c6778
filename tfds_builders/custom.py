"""Reads a user's own trace tables as a data set."""

import hashlib
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fovjax._runtime.files import digest
from fovjax._runtime.settings import checked
from fovjax.data.viewing import Viewing
from fovjax.errors import InputError
from fovjax.tables import reader
from fovjax.tables.options import TableOptions
from fovjax.traces.trace import Trace, as_viewings
from tfds_builders.prepared import StrPath
from tfds_builders.trace_builder import TraceBuilder

_FEWEST_VIDEOS = 3
_TFDS_ARGUMENTS = {"data_dir", "config", "version", "file_format"}


class Custom(TraceBuilder):
    """A user's own trace tables, read as by `fovjax.read_traces`.

    Every fifth video in id order is a test video. With fewer than five videos, the last one is the
    only test video. A warning is logged about any rows that were dropped or look odd.

    Args:
        raw_dir: A table, a folder of tables or a pattern, as `fovjax.read_traces` takes. Only if it
            is not given is the copy in the cache opened, so a mistyped path is always refused.
        **options: The options of `fovjax.read_traces`, for tables with other columns, units or
            axes, and the arguments of `TraceBuilder`, such as `data_dir`.

    Raises:
        InputError: If `fovjax.read_traces` would refuse the tables, or they have fewer than three
            videos. Without `raw_dir`, if the cache does not have exactly one copy.
    """

    LABEL = "Custom"
    CITATION = "@misc{custom, title={The user's own traces}}"
    TERMS = "The user's own."

    def __init__(self, *, raw_dir: StrPath | None = None, **options: Any) -> None:
        for_tfds = {key: options.pop(key) for key in _TFDS_ARGUMENTS & set(options)}
        if raw_dir is None and options:
            raise InputError(f"`{min(options)}` says how to read tables, so it needs `raw_dir`.")
        source = None if raw_dir is None else self._read_tables(raw_dir, options)
        super().__init__(source=source, **for_tfds)
        self._original_state |= {"raw_dir": raw_dir, **options}

    def _read_tables(self, raw_dir: StrPath, options: dict[str, Any]) -> str:
        """Read the traces, choose the test videos, and return a digest of the traces."""
        self._traces, _, summary = reader.read(Path(raw_dir), checked(TableOptions, options))
        for sentence in summary:
            logging.getLogger(__name__).warning(sentence)
        videos = sorted(self._traces)
        if len(videos) < _FEWEST_VIDEOS:
            raise InputError(
                f"{raw_dir} has too few videos to train on: {len(videos)}, where one each is "
                "needed for training, validation and testing. `fovjax evaluate` needs no split."
            )
        self.test_videos = videos[4::5] or videos[-1:]
        contents = hashlib.sha256()  # Hashing the traces as read covers both files and options.
        for video in videos:
            for key, trace in self._traces[video].items():
                contents.update(repr((video, key, trace.viewer, len(trace))).encode())
                contents.update(b"".join(x.tobytes() for x in (trace.time, trace.lon, trace.lat)))
        every = (trace for video in videos for trace in self._traces[video].values())
        self.revision += digest(
            repr((x.breaks.tolist(), x.pauses.tolist())).encode() for x in every
        )
        return contents.hexdigest()

    def videos(self) -> Iterable[str]:
        """Return the ids of the videos in the tables."""
        return self._traces if self._has_source else self._preparation.videos

    def traces(self, split: str) -> dict[str, dict[str, Trace]]:
        """Return the traces of one split, as they were read from the tables.

        Without the tables, they are made from the prepared viewings, as for any other builder.

        Raises:
            InputError: If the split is not "train", "validation" or "test".
        """
        if not self._has_source:
            return super().traces(split)
        return {video: dict(self._traces[video]) for video in self._videos_in(split)}

    def read(self, video: str) -> list[Viewing]:
        """Return a video's traces as viewings, resampled to 30 frames a second.

        Raises:
            InputError: If the viewings would not fit in the device's memory, or the builder
                has no tables.
        """
        self._require_source()
        return as_viewings({video: self._traces[video]})

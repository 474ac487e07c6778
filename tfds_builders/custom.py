"""A user's own trace tables."""

import hashlib
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fovjax.data.viewing import Viewing
from fovjax.errors import InputError
from fovjax.traces import reader
from fovjax.traces.options import TableOptions, checked
from tfds_builders.base import StrPath, TraceBuilder

FEWEST_VIDEOS = 3


class Custom(TraceBuilder):
    """Trace tables, read as by `fovjax.read_traces`. Every fifth video by id is for testing."""

    LABEL = "Custom"
    CITATION = "@misc{custom, title={The user's own traces}}"
    TERMS = "The user's own."

    def __init__(
        self, *, raw_dir: StrPath, data_dir: StrPath | None = None, **options: Any
    ) -> None:
        """`raw_dir` is a table, a folder or a pattern, and `data_dir` the TFDS cache."""
        self._traces, notes = reader.read(Path(raw_dir), checked(TableOptions, options))
        for sentence in notes:
            logging.getLogger(__name__).warning(sentence)
        videos = sorted(self._traces)
        if len(videos) < FEWEST_VIDEOS:
            raise InputError(
                f"{raw_dir} has too few videos to train on: {len(videos)}, where one each is "
                "needed for training, validation and testing. `fovjax evaluate` needs no split."
            )
        self.test_videos = videos[4::5] or videos[-1:]
        contents = hashlib.sha256()  # Of the traces as read, which covers files and options.
        for video in videos:
            for key, trace in self._traces[video].items():
                contents.update(repr((video, key, trace.viewer, len(trace))).encode())
                contents.update(b"".join(x.tobytes() for x in (trace.time, trace.lon, trace.lat)))
        super().__init__(source=contents.hexdigest(), data_dir=data_dir)
        self._original_state = {"raw_dir": raw_dir, "data_dir": data_dir, **options}

    def videos(self) -> Iterable[str]:
        """The ids in the tables."""
        return self._traces

    def read(self, video: str) -> list[Viewing]:
        """At 30 Hz."""
        return reader.as_viewings({video: self._traces[video]})

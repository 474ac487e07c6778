"""Records the videos that a model has seen, and finds them again in a test set.

Within a data set, a video is known by its id. Elsewhere it is known by the checksums of its traces,
which survive renaming, rounding and another file format.
"""

import collections
import zlib
from collections.abc import Iterable, Mapping

import numpy as np
import pydantic

from fovjax import sphere
from fovjax.data.viewing import Viewing
from fovjax.geometry.frames import FPS

Checksums = dict[str, set[str]]  # The checksums of each video's traces.

USERS_OWN = "custom"  # The name of a data set that is a user's own trace tables.

_FRAMES = FPS * np.arange(2, 12, 2)  # The frames of a trace that its checksum is made from.
_CELL_DEGREES = 3  # Angles are rounded down to cells of this size.
_CELL_OFFSET = 0.377  # An odd offset keeps round angles off the edges of the cells.


class DataRecord(pydantic.BaseModel, frozen=True):
    """What an export keeps of one data set that its model has seen.

    Attributes:
        digest: The digest of the data set's files.
        citation: How its makers ask to be cited.
        terms: Their terms of use.
        train_videos: The ids of the videos that were trained on.
        validation_videos: The ids of those that were validated on.
        marks: The `trace_checksums` of all those videos, joined by spaces, or None if unknown.
    """

    digest: str = ""
    citation: str = ""
    terms: str = ""
    train_videos: list[str] = []
    validation_videos: list[str] = []
    marks: str | None = None

    def including(self, train: Iterable[Viewing], validation: Iterable[Viewing]) -> "DataRecord":
        """Return the record with the videos and checksums of these viewings added."""
        splits = trace_checksums(train), trace_checksums(validation)
        marks = " ".join(mark for split in splits for own in split.values() for mark in own)
        videos = {"train_videos": list(splits[0]), "validation_videos": list(splits[1])}
        return self.joined(DataRecord.model_validate({**videos, "marks": marks}))

    def joined(self, other: "DataRecord") -> "DataRecord":
        """Return the record with another one's videos and checksums added."""
        marks = {*(self.marks or "").split(), *(other.marks or "").split()}
        splits = "train_videos", "validation_videos"
        both = {key: sorted({*getattr(self, key), *getattr(other, key)}) for key in splits}
        return self.model_copy(update={**both, "marks": " ".join(sorted(marks))})


Seen = Mapping[str, DataRecord]  # What a model has seen, keyed by the name of the data set.


def trace_checksums(viewings: Iterable[Viewing]) -> Checksums:
    """Return, for each video, the checksums of its viewings.

    A checksum covers roughly where the viewer looks at five instants, two seconds apart. A viewing
    that is too short, or that hardly moves, has none.
    """
    found: Checksums = collections.defaultdict(set)
    for video, _, _, track in viewings:
        own, first = found[video], track.valid.argmax() if track.valid.any() else 0
        frames = first // FPS * FPS + _FRAMES
        if frames[-1] < len(track.valid):
            angles = np.stack(sphere.to_lonlat(track.directions[frames]))
            cells = np.floor(angles / _CELL_DEGREES + _CELL_OFFSET)
            if len(set(cells[0])) > 2:
                own.add(f"{zlib.crc32(cells.astype('<i2').tobytes()):08x}")
    return dict(found)


def merged(earlier: Seen, later: Seen) -> dict[str, DataRecord]:
    """Return what a fine-tuned model has seen: `earlier` before fine-tuning, and `later` in it.

    Both, and the result, map a data set's name to the record of its videos that were seen.
    """
    both = {name: x.joined(earlier[name]) if name in earlier else x for name, x in later.items()}
    return {**earlier, **both}


def seen_videos(seen: Seen, data_set: str, test: Checksums) -> list[str]:
    """Return the videos of a test set that a model was trained or validated on.

    A video matches by id within a data set of the same name. A user's own tables also match by id
    against any record without checksums, since its ids are all there is to go by.

    A video also matches by its checksums. Among thousands of viewings one may match by chance, so
    two must match if the video has two.

    Args:
        seen: What the model has seen.
        data_set: The name of the data set that the test videos are from.
        test: The `trace_checksums` of the test videos.
    """
    own = data_set == USERS_OWN
    by_id = [x for name, x in seen.items() if name == data_set or (own and x.marks is None)]
    ids = {video for x in by_id for video in (*x.train_videos, *x.validation_videos)}
    known = {mark for record in seen.values() for mark in (record.marks or "").split()}
    matched = {v for v, x in test.items() if len(x & known) >= max(min(len(x), 2), 1)}
    return sorted(matched | (ids & set(test)))

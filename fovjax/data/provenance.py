"""The videos that a model has seen, and whether a test set has any of them.

Within a data set, a video is known by its id. Elsewhere it is known by the marks of its viewings,
which survive renaming, rounding and another file format.
"""

import collections
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fovjax import sphere
from fovjax.data.viewing import Viewing
from fovjax.errors import InputError
from fovjax.geometry.frames import FPS

Marks = dict[str, set[str]]  # By video.
Seen = Mapping[str, Mapping[str, Any]]  # An export's `data`: a record for each data set.

_FRAMES = FPS * np.arange(2, 12, 2)
_DEGREES = 3


def marks(viewings: Iterable[Viewing]) -> Marks:
    """A checksum of roughly where each viewing looks at five moments, if it moves at all."""
    found: Marks = collections.defaultdict(set)
    for video, _, _, track in viewings:
        own, first = found[video], track.valid.argmax() if track.valid.any() else 0
        frames = first // FPS * FPS + _FRAMES
        if frames[-1] < len(track.valid):
            # The odd offset keeps round numbers off the edges of the cells.
            cells = np.floor(
                np.stack(sphere.to_lonlat(track.directions[frames])) / _DEGREES + 0.377
            )
            if len(set(cells[0])) > 2:
                own.add(f"{zlib.crc32(cells.astype('<i2').tobytes()):08x}")
    return dict(found)


def record(train: Iterable[Viewing], validation: Iterable[Viewing]) -> dict[str, Any]:
    """What an export keeps of one data set."""
    splits = {"train_videos": marks(train), "validation_videos": marks(validation)}
    every = {mark for split in splits.values() for own in split.values() for mark in own}
    return {key: sorted(split) for key, split in splits.items()} | {
        "marks": " ".join(sorted(every))
    }


def merged(earlier: Seen, later: Seen) -> dict[str, dict[str, Any]]:
    """What a fine-tuned model has seen: its own data, and all that its start had."""
    both = {name: dict(fields) for name, fields in (dict(earlier) | dict(later)).items()}
    for name in set(earlier) & set(later):
        for key in ("train_videos", "validation_videos"):
            both[name][key] = sorted({*earlier[name][key], *later[name][key]})
        every = f"{earlier[name].get('marks', '')} {later[name]['marks']}".split()
        both[name]["marks"] = " ".join(sorted(set(every)))
    return both


def check_unseen(model: str, seen: Seen, data_set: str, test: Marks, way_out: str | None) -> bool:
    """Whether a test set is new to a model. With a `way_out` to name, anything else is refused."""
    # An export of format version 1 has no marks, so its ids must count in any table.
    own = [
        x
        for name, x in seen.items()
        if name == data_set or (data_set == "custom" and "marks" not in x)
    ]
    ids = {video for x in own for video in (*x["train_videos"], *x["validation_videos"])}
    known = {mark for fields in seen.values() for mark in fields.get("marks", "").split()}
    # Among thousands of viewings, one mark may match by chance.
    videos = [
        v for v, x in sorted(test.items()) if v in ids or len(x & known) >= max(min(len(x), 2), 1)
    ]
    if videos and way_out is not None:
        raise InputError(
            f"{model} was trained or validated on {len(videos)} of the {len(test)} videos to be "
            f"scored, such as {videos[0]!r}, going by ids and traces. That would flatter it. "
            f"To score it all the same, and have that marked, give {way_out}."
        )
    return not videos

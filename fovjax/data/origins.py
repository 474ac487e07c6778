"""Tells which data set a video is from, because two data sets may use the same video ids."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

USERS_OWN = "custom"  # The name of a data set that is a user's own trace tables.


class Origin(NamedTuple):
    """The data set that a video is from. The default is a user's own trace tables.

    Attributes:
        name: The data set's name.
        has_clock: False if the traces have one row for each frame of the video in place of times.
        has_protocol: Whether the data set has test windows or test viewers of its own.
    """

    name: str = USERS_OWN
    has_clock: bool = True
    has_protocol: bool = False


Origins = Mapping[str, Origin]  # By the id of the video.


def origins_of(traces: Mapping[str, Mapping[str, object]]) -> Origins:
    """Return the origin of each video in `{video: {viewer: Trace}}`.

    Each trace from a builder has the attribute `origin`, so users may select and merge them freely.
    """
    return {
        video: next((x.origin for x in own.values() if hasattr(x, "origin")), Origin())
        for video, own in traces.items()
    }


def by_set(*origins: Origins) -> dict[str, set[str]]:
    """Return the ids of all the videos in `origins`, grouped by the name of their data set."""
    videos: dict[str, set[str]] = {}
    for video, origin in (item for own in origins for item in own.items()):
        videos.setdefault(origin.name, set()).add(video)
    return videos


def shared_ids(videos: Mapping[str, set[str]]) -> Iterator[tuple[str, str, str]]:
    """Yield each two data sets that have a video id in common, and one such id."""
    for first, second in itertools.combinations(videos, 2):
        if both := videos[first] & videos[second]:
            yield first, second, min(both)

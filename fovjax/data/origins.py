"""Tells which data set a video is from, because two data sets may use the same video ids."""

from collections.abc import Mapping
from typing import NamedTuple

USERS_OWN = "custom"  # The name of a data set that is a user's own trace tables.


class Origin(NamedTuple):
    """The data set that a video is from. The default is a user's own trace tables.

    Attributes:
        name: The data set's name.
        has_clock: False if the traces have one row for each frame of the video in place of times.
    """

    name: str = USERS_OWN
    has_clock: bool = True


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

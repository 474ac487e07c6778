"""Tells which data set each video of some traces is from, so that ids of two sets never mix."""

from collections.abc import Mapping
from typing import NamedTuple

USERS_OWN = "custom"  # The name of a data set that is a user's own trace tables.


class Origin(NamedTuple):
    """The data set that a video is from. By default, it is a user's own tables.

    Attributes:
        name: The set's name. A video's id means something only together with it.
        has_clock: False if the traces have one row for each frame of the video in place of times.
    """

    name: str = USERS_OWN
    has_clock: bool = True


Origins = Mapping[str, Origin]  # By the id of the video.


def origins_of(traces: Mapping[str, Mapping[str, object]]) -> Origins:
    """Return the origin of each video, given its traces by viewer.

    A builder's traces each have an `origin`, which thus survives any selecting and merging of them.
    """
    return {
        video: next((x.origin for x in own.values() if hasattr(x, "origin")), Origin())
        for video, own in traces.items()
    }


def by_set(*origins: Origins) -> dict[str, set[str]]:
    """Return the ids of some videos, by the name of their data set."""
    videos: dict[str, set[str]] = {}
    for video, origin in (item for own in origins for item in own.items()):
        videos.setdefault(origin.name, set()).add(video)
    return videos

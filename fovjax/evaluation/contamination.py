"""Checks that a model was not trained on the videos, or the people, that it is scored on."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fovjax.data import provenance
from fovjax.data.origins import USERS_OWN, by_set
from fovjax.data.protocol import WindowSet
from fovjax.errors import OptionError
from fovjax.evaluation.results import TestSet


class Exposure(NamedTuple):
    """What a model has seen of one test set.

    Attributes:
        videos: The ids of the test videos that it was trained or validated on.
        tested: The number of test videos in all.
        has_new_viewers: Whether there are such videos, but none of the people who are scored was
            among their viewers then.
    """

    videos: list[str]
    tested: int
    has_new_viewers: bool

    @classmethod
    def of(
        cls, seen: provenance.Seen, test_set: TestSet, windows: WindowSet, by_viewer: bool
    ) -> "Exposure":
        """Compare a model's record with a test set. Its people are compared only if `by_viewer`."""
        videos, knows_targets = list[str](), not (by_viewer and test_set.split == "test")
        sets = by_set(windows.origins or {}) or {test_set.data_set: set(windows.videos)}
        for data_set, own in sets.items():
            checksums = {video: x for video, x in windows.checksums.items() if video in own}
            videos += (found := provenance.seen_videos(seen, data_set, checksums))
            if found and not knows_targets:
                every = [x for video in windows.videos for x in windows.checksums[video]]
                scored = np.unique(windows.addresses.viewing).tolist()
                targets = {windows.ids[k]: every[k] for k in scored if windows.ids[k][0] in found}
                knows_targets = provenance.has_seen_targets(seen, data_set, checksums, targets)
        # The label "known videos" is not given to a user's own mixture of known and new ones.
        knows_targets |= test_set.data_set == USERS_OWN and len(videos) < len(windows.videos)
        return cls(videos, len(windows.videos), bool(videos) and not knows_targets)


def contaminated(name: str, exposures: Mapping[TestSet, Exposure], allowed: bool) -> list[TestSet]:
    """Return the test sets whose scores would flatter a model, because it has seen their videos.

    Args:
        name: The model's name, for the message.
        exposures: What it has seen of each test set.
        allowed: Whether the user allows scoring on videos that the model has seen.

    Raises:
        OptionError: If a test split is among them, and `allowed` is False.
    """
    found = {key: x for key, x in exposures.items() if x.videos and not x.has_new_viewers}
    for videos, tested, _ in (x for key, x in found.items() if key.split == "test" and not allowed):
        cause = (
            f"{name} was trained or validated on {len(videos)} of the {tested} videos to be "
            f"scored, such as {videos[0]!r}, going by ids and traces. That would flatter it. To "
            "score it all the same, and have that marked, give"
        )
        raise OptionError(cause, "allow_seen", True)
    return list(found)

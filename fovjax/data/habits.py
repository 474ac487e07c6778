"""Sums up how a person tends to watch, from their other training videos."""

import collections
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float

from fovjax.data.viewing import Viewing
from fovjax.geometry.frames import FPS

NAMES = ("front", "height", "speed", "roaming", "following")  # The habits, in their order.

_PRIOR_VIDEOS = 2  # A person's mean is drawn towards 0 as if by this many average videos.
_FEWEST_SECONDS = 5  # A shorter viewing tells too little.


def of_viewings(
    train: Iterable[Viewing], wanted: Iterable[Viewing]
) -> dict[tuple[str, str], Float[np.ndarray, " 5"]]:
    """Return the habits for each (video, viewer) of `wanted`, which must be of one data set.

    They come from the same person's viewings in `train`, but never from those of the same video. A
    person who has no other gets NaN, which marks an input as missing.
    """
    by_video = collections.defaultdict(list)
    for viewing in train:
        if np.count_nonzero(viewing.track.valid[::FPS]) >= _FEWEST_SECONDS:
            by_video[viewing.video].append(viewing)
    by_person = collections.defaultdict[str, dict[str, np.ndarray]](dict)
    for video, viewings in sorted(x for x in by_video.items() if len(x[1]) > 1):
        viewings.sort(key=lambda x: x[:3])
        for viewing, own in zip(viewings, _standard_scores(viewings), strict=True):
            by_person[viewing.viewer].setdefault(video, own)

    def of(video: str, viewer: str) -> np.ndarray:
        rest = [own for other, own in by_person[viewer].items() if other != video]
        mean = np.sum(rest, axis=0) / (len(rest) + _PRIOR_VIDEOS) if rest else np.nan
        return np.full(len(NAMES), mean, np.float32)

    return {x[:2]: of(*x[:2]) for x in wanted}


def _standard_scores(viewings: Sequence[Viewing]) -> Float[np.ndarray, "viewings 5"]:
    """Return how many STDs each viewing of one video lies above their mean, in each habit."""
    looks = [x.track.directions[::FPS].astype(float) for x in viewings]  # It is 0 if not valid.
    crowd = np.zeros((max(map(len, looks)), 3))
    for own in looks:
        crowd[: len(own)] += own
    rows = []
    for own in looks:
        valid, others = np.abs(own).sum(axis=1) > 0, (crowd[: len(own)] - own) / (len(looks) - 1)
        mean, both = own[valid].mean(axis=0), valid[1:] & valid[:-1]
        speed = np.linalg.norm(np.diff(own, axis=0)[both], axis=1).sum() / max(both.sum(), 1)
        following = np.sum(own * others, axis=1)[valid].mean()
        rows.append([mean[0], mean[2], speed, 1 - np.linalg.norm(mean), following])
    return (np.array(rows) - np.mean(rows, axis=0)) / (np.std(rows, axis=0) + 1e-6)

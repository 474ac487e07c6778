"""Who stands for an audience that is larger than `max_others`.

Viewers are taken in the order of a hash of their ids: a fair sample, and the same one in whatever
order they came. Those who watch the stretch at hand come first, so that a long video of which each
viewer saw a part has an audience throughout.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from fovjax.geometry.frames import FPS, FUTURE

MAX_OTHERS = 64
STRETCH = FUTURE * FPS  # Frames with one roster. A window's future lies in two stretches.


def sampling_key(viewer: str) -> bytes:
    """What viewers are sorted by."""
    return hashlib.sha256(viewer.encode()).digest()


def watched(valid: np.ndarray, first: int = 0) -> Int[np.ndarray, " stretches"]:
    """The stretches in which a track that begins with frame `first` has a valid frame."""
    return np.flatnonzero(np.bincount((first + np.flatnonzero(valid)) // STRETCH))


def rosters(stretches: Sequence[np.ndarray], slots: int) -> Int[np.ndarray, "stretches slots"]:
    """For each stretch, the viewings to take, given what each `watched`. -1 is an empty slot."""
    count = 1 + max((int(x[-1]) for x in stretches if len(x)), default=0)
    table = np.full((count, slots), -1)
    if len(stretches) <= slots:
        table[:, : len(stretches)] = np.arange(len(stretches))
        return table
    seen = np.zeros((count + 1, len(stretches)), np.int8)
    for index, own in enumerate(stretches):
        seen[own, index] = 1
    for stretch, row in enumerate(table):
        row[:] = np.argsort(-seen[stretch] - seen[stretch + 1], kind="stable")[:slots]
    return table

"""Chooses which viewers represent an audience that is larger than `max_others`.

A video is divided into stretches of 10 seconds, and each has a roster: its list of viewings.
Viewers are taken in the order of a hash of their ids. That is a fair sample, and it does not depend
on the order in which they came. Viewers who watched the stretch or the next one have priority. A
long video thus has an audience throughout, even if each viewer saw only a part of it.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from fovjax.geometry.frames import FPS, FUTURE

MAX_OTHERS = 64
STRETCH = FUTURE * FPS  # The frames that share a roster. A window's future spans at most two.


def sampling_key(viewer: str) -> bytes:
    """Return the hash of a viewer's id, by which viewers are sorted for a roster."""
    return hashlib.sha256(viewer.encode()).digest()


def watched(valid: np.ndarray, first: int = 0) -> Int[np.ndarray, " stretches"]:
    """Return the indices of the video's 10-second stretches in which a track has a valid frame.

    Args:
        valid: The track's mask.
        first: The frame of the video with which the track begins.
    """
    return np.flatnonzero(np.bincount((first + np.flatnonzero(valid)) // STRETCH))


def rosters(
    stretches: Sequence[np.ndarray], slots: int, first: int, count: int
) -> Int[np.ndarray, "{count} {slots}"]:
    """Return the viewings that make up the audience in some consecutive stretches of one video.

    Args:
        stretches: What `watched` returns for each viewing, in the order of `sampling_key`.
        slots: The number of viewings on a roster.
        first: The index of the first stretch to return a roster for.
        count: The number of rosters.

    Returns:
        A row for each roster, of indices into `stretches`. An empty slot has -1.
    """
    table = np.full((count, slots), -1)
    if len(stretches) <= slots:
        table[:, : len(stretches)] = np.arange(len(stretches))
        return table
    rows = np.concatenate(stretches) - first
    viewings = np.repeat(np.arange(len(stretches)), [len(own) for own in stretches])
    seen, wanted = np.zeros((count + 1, len(stretches)), np.int8), (rows >= 0) & (rows <= count)
    seen[rows[wanted], viewings[wanted]] = 1
    for stretch, row in enumerate(table):
        row[:] = np.argsort(-seen[stretch] - seen[stretch + 1], kind="stable")[:slots]
    return table


def of_stretch(stretches: Sequence[np.ndarray], stretch: int, slots: int) -> list[int]:
    """Return the roster of one stretch, as `rosters` would, but without its empty slots."""
    return [index for index in rosters(stretches, slots, stretch, 1)[0].tolist() if index >= 0]

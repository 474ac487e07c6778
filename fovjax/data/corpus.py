"""Many viewings packed into flat device arrays, from which a compiled step gathers windows."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from fovjax.data.frames import FPS, FUTURE, PAST, Frames, Seconds
from fovjax.data.viewing import Viewing
from fovjax.heatmaps import COLUMNS, ROWS

MAX_OTHERS = 64
_MARGIN = PAST + FUTURE + 1  # Empty seconds at both ends, so that no window's slice is clamped.


Maps = UInt8[np.ndarray, "_ 18 36"]  # A video's saliency, 30 maps a second.


class PackedSaliency(NamedTuple):
    """The videos' saliency maps end to end. One empty map follows, for frames that have none."""

    maps: UInt8[Array, "maps 18 36"]
    offset: Int[Array, " videos"]
    length: Int[Array, " videos"]


class Corpus(NamedTuple):
    """Viewings end to end, each filled up to whole seconds, with one empty second between two.

    A window may begin on any frame, so `seconds[p, s]` summarises the 30 frames from 30 s + p. In
    this order, what a window needs of another viewer is one contiguous slice.
    """

    directions: Float[Array, "frames 3"]
    valid: Bool[Array, " frames"]
    delay: Int[Array, " frames"]
    seconds: Seconds  # [30, frames / 30]
    offset: Int[Array, " viewings"]  # Where each viewing begins, in seconds.
    length: Int[Array, " viewings"]  # In seconds.
    person: Int[Array, " viewings"]
    audience: Int[Array, "videos slots"]  # Viewings of each video; -1 is an empty slot.
    max_others: Int[Array, ""]
    saliency: PackedSaliency


def in_corpus_order(viewings: Iterable[Viewing]) -> list[Viewing]:
    """Sort by video, then by a hash of the viewer's id.

    An audience above `max_others` is cut to its first viewers. The hash makes that a fair sample,
    and the same one in whatever order the viewings came.
    """
    return sorted(
        viewings, key=lambda v: (v.video, hashlib.sha256(v.viewer.encode()).digest(), v.viewing)
    )


def pack(viewings: Sequence[Viewing], max_others: int = MAX_OTHERS) -> Corpus:
    """Pack viewings that are `in_corpus_order`. Videos are numbered as they come."""
    length = np.array([-(-len(v.track.valid) // FPS) for v in viewings])
    offset = _MARGIN + np.cumsum(length + 1) - (length + 1)
    total = FPS * (offset[-1] + length[-1] + _MARGIN)
    tracks = np.zeros((total, 3), np.float32), np.zeros(total, bool), np.zeros(total, np.int32)
    for start, viewing in zip(FPS * offset, viewings, strict=True):
        for flat, values in zip(tracks, viewing.track, strict=True):
            flat[start : start + len(values)] = values
    directions, valid, delay = map(jnp.asarray, tracks)

    # Spare slots keep the audience at `max_others` once the target's own viewings are left out.
    size = np.array(list(Counter(v.video for v in viewings).values()))
    spare = max(Counter((v.video, v.viewer) for v in viewings).values())
    slot = np.arange(min(int(size.max()), max_others + spare))
    audience = np.where(slot < size[:, None], (size.cumsum() - size)[:, None] + slot, -1)

    return Corpus(
        directions,
        valid,
        delay,
        _seconds_from_every_frame(directions, valid),
        offset=jnp.asarray(offset),
        length=jnp.asarray(length),
        person=jnp.asarray(np.unique([v.viewer for v in viewings], return_inverse=True)[1]),
        audience=jnp.asarray(audience),
        max_others=jnp.int32(max_others),
        saliency=pack_saliency([np.zeros((0, ROWS, COLUMNS), np.uint8)] * len(size)),
    )


def pack_saliency(videos: Sequence[Maps]) -> PackedSaliency:
    """Pack the maps of a corpus's videos, in their order."""
    length = np.array([len(maps) for maps in videos])
    maps = np.concatenate([*videos, np.zeros((1, ROWS, COLUMNS), np.uint8)])
    return PackedSaliency(*map(jnp.asarray, (maps, length.cumsum() - length, length)))


@jax.jit
def _seconds_from_every_frame(
    directions: Float[Array, "frames 3"], valid: Bool[Array, " frames"]
) -> Seconds:
    def from_phase(phase: Int[Array, ""]) -> Seconds:
        shifted = (
            jax.lax.dynamic_slice_in_dim(x, phase, len(x) - FPS) for x in (directions, valid)
        )
        return Frames(*(x.reshape(-1, FPS, *x.shape[1:]) for x in shifted)).seconds()

    return jax.lax.map(from_phase, jnp.arange(FPS))

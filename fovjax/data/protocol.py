"""Which windows are trained on and scored. A protocol is no more than a list of addresses."""

import enum
import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from fovjax.data.corpus import MAX_OTHERS, Corpus, in_corpus_order, pack
from fovjax.data.frames import FPS, FUTURE, MIN_VALID_FRAMES, PAST
from fovjax.data.viewing import Track, Viewing
from fovjax.data.windows import Address
from fovjax.errors import InputError


class Cut(enum.Enum):
    """How the viewings of a video, which differ in length, are laid over one grid of windows."""

    NONE = enum.auto()  # From the start, keeping everything: masks cover the ragged ends.
    SHORTEST = enum.auto()  # From the start, whole windows within the shortest viewing.
    SHORTEST_FROM_END = enum.auto()  # The same, but the last window ends with that viewing.


class Protocol(NamedTuple):
    """How windows are taken from a set of videos.

    Attributes:
        stride: Seconds between the windows of a viewing.
        cut: What becomes of viewings of unequal length.
        frames_are_samples: The paper resamples a log to 30 Hz and then takes the frames for the
            recording, although the last past frame may lean on a sample after `now`. Only its own
            test set is read that way, to stay comparable.
    """

    stride: int
    cut: Cut = Cut.NONE
    frames_are_samples: bool = False


TRAIN, VALIDATION, TEST = Protocol(stride=1), Protocol(stride=3), Protocol(stride=10)


class WindowSet(NamedTuple):
    """A corpus and the windows to take from it, sorted by video and moment."""

    corpus: Corpus
    addresses: Address
    videos: tuple[str, ...]  # The names behind `addresses.video`.

    @property
    def size(self) -> int:
        """The number of windows."""
        return len(self.addresses.now)


def split_videos(videos: Iterable[str], test: Collection[str]) -> dict[str, list[str]]:
    """Of the videos that are not for testing, every tenth in id order is for validation."""
    ordered = sorted(set(videos))
    rest = [video for video in ordered if video not in test]
    validation = rest[9::10]
    return {
        "train": [video for video in rest if video not in validation],
        "validation": validation,
        "test": [video for video in ordered if video in test],
    }


def window_set(
    viewings: Iterable[Viewing], protocol: Protocol, max_others: int = MAX_OTHERS
) -> WindowSet:
    """Every viewing as the target, at each moment where it has a past and a future."""
    stride, cut, frames_are_samples = protocol
    ordered = in_corpus_order(viewings)
    videos: list[str] = []
    columns, first = [], 0
    for video, group in itertools.groupby(ordered, key=lambda viewing: viewing.video):
        tracks = [viewing.track for viewing in group]
        moments = _moments([len(track.valid) for track in tracks], stride, cut)
        moment, target = np.nonzero(np.stack([_usable(track, moments) for track in tracks], axis=1))
        columns.append([np.full_like(moment, len(videos)), moments[moment], first + target])
        videos.append(video)
        first += len(tracks)
    if not any(len(column[0]) for column in columns):
        raise InputError(
            f"None of {len(ordered)} viewings is long enough for a window: {PAST} s of history "
            f"and {1 if cut is Cut.NONE else FUTURE} s of future."
        )
    addresses = Address(*map(jnp.asarray, np.concatenate(columns, axis=1)))
    corpus = pack(ordered, max_others)
    if frames_are_samples:
        corpus = corpus._replace(delay=jnp.zeros_like(corpus.delay))
    return WindowSet(corpus, addresses, tuple(videos))


def thinned(addresses: Address, most: int) -> Address:
    """No more than so many addresses, evenly spaced."""
    count = len(addresses.now)
    index = np.linspace(0, count, min(most, count), endpoint=False).astype(int)
    return Address(*(x[index] for x in addresses))


def in_batches(addresses: Address, size: int) -> tuple[Address, Bool[Array, "batches size"]]:
    """Addresses as [batches, size], and which are real: the last batch is filled with repeats."""
    count = len(addresses.now)
    index = jnp.arange(-(-count // size) * size).reshape(-1, size)
    return Address(*(x[index % count] for x in addresses)), index < count


def _moments(lengths: Sequence[int], stride: int, cut: Cut) -> Int[np.ndarray, " moments"]:
    first, step = PAST * FPS, stride * FPS
    if cut is Cut.NONE:
        return np.arange(first, max(lengths), step)
    last = min(lengths) - FUTURE * FPS
    if cut is Cut.SHORTEST_FROM_END:
        first += (last - first) % step
    return np.arange(first, last + 1, step)


def _usable(track: Track, moments: Int[np.ndarray, " moments"]) -> Bool[np.ndarray, " moments"]:
    """Whether there is a valid second on each side of each moment."""
    before = np.concatenate([[0], np.cumsum(track.valid)])
    edges = np.minimum(moments[:, None] + FPS * np.arange(-PAST, FUTURE + 1), len(track.valid))
    valid = np.diff(before[edges]) >= MIN_VALID_FRAMES
    return valid[:, :PAST].any(axis=1) & valid[:, PAST:].any(axis=1)

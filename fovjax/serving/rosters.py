"""Gives a request the other viewers that its model reads, with their moments in each second.

A video is divided into stretches of 10 s. A stretch's roster is the sample of the audience that
`fovjax.data.roster` chooses for it. The first few requests in a stretch compute only the moments
that they need. Later requests copy them from a table for the whole stretch, with the same values.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Float

from fovjax.data.roster import STRETCH
from fovjax.data.viewing import Track
from fovjax.geometry.frames import FPS, FUTURE, MIN_VALID_FRAMES, PAST
from fovjax.serving.viewers import ROUNDING, Viewer, time_tolerance
from fovjax.traces.trace import Trace

Tracks = Sequence[tuple[Track, int]]  # Each with the frame of the video at which it begins.

_MARGIN = 0.01  # The seconds by which a stretch's samples reach into its neighbours, for rounding.
_DIRECT_REQUESTS = 3  # A stretch's table costs about as much as this many requests without it.
_UNIT = 2.0**22  # Directions are counted in steps of 1 / _UNIT, so that float64 sums them exactly.


class Roster:
    """Holds the viewers chosen for one or more stretches, and caches their moments and samples.

    Attributes:
        viewers: The viewers, in the order in which a model's slots take them.
    """

    def __init__(self, viewers: Sequence[Viewer]) -> None:
        self.viewers = viewers
        self._by_hash = defaultdict[bytes, set[int]](set)
        for index, viewer in enumerate(viewers):
            for name in filter(None, (viewer.person, viewer.alias)):
                self._by_hash[name].add(index)
        self._seconds = functools.cache(functools.partial(_seconds_in_stretch, viewers))
        self._samples = functools.cache(functools.partial(_samples_in_stretch, viewers))
        self._requests = Counter[int]()  # By the stretch in which their forecast begins.

    def seconds(self, frame: int, indices: Any) -> Sequence[Float[np.ndarray, "others _ 7"]]:
        """Return `ChosenViewers.seconds` for some viewers, in pieces to concatenate on axis 1."""
        stretch, within = divmod(frame - PAST * FPS, STRETCH)
        self._requests[stretch + 1] += 1
        if self._requests[stretch + 1] <= _DIRECT_REQUESTS:
            return [_seconds_from(self.viewers, frame - PAST * FPS)[indices]]
        second, phase = divmod(within, FPS)
        return (
            self._seconds(stretch)[phase, indices, second:],
            self._seconds(stretch + 1)[phase, indices],
            self._seconds(stretch + 2)[phase, indices, :second],
        )

    def with_hash(self, name: bytes) -> set[int]:
        """Return the indices of the viewers whose id, or whose key in a mapping, has this hash."""
        return self._by_hash.get(name, set())

    def copies(self, me: Trace, recent: slice) -> set[int]:
        """Return the indices of the viewers whose traces hold the samples of `me` at `recent`."""
        recent = recent if recent.stop > recent.start else slice(0, min(len(me), 64))
        time, lon = me.time.item(recent.stop - 1), me.lon.item(recent.stop - 1)
        stretch, late = int(time * FPS // STRETCH), time_tolerance(time)
        # A viewer is compared in full only if one of their samples matches this last one.
        start, end = time - 2 * late, time + 2 * late
        if self._requests[stretch] < _DIRECT_REQUESTS:
            times, lons, indices = _samples_between(self.viewers, start, end)
        else:
            times, lons, indices = self._samples(stretch)
        near = slice(times.searchsorted(start), times.searchsorted(end))
        alike = indices[near][abs(lons[near] - lon) <= 2 * ROUNDING].tolist()
        return {index for index in alike if self.viewers[index].is_copy_of(me, recent)}

    def without(self, left_out: set[int], most: int) -> "ChosenViewers":
        """Return the first `most` viewers whose indices are not in `left_out`."""
        every = range(len(self.viewers))
        kept = [index for index in every if index not in left_out] if left_out else every
        return ChosenViewers(self, kept[:most])


class _Viewers(Protocol):
    """What `ChosenViewers` needs of a `Roster`, or of the roster of a live audience."""

    @property
    def viewers(self) -> Sequence[Viewer]: ...

    def seconds(self, frame: int, indices: Any) -> Sequence[np.ndarray]: ...


class ChosenViewers(NamedTuple):
    """The other viewers of one forecast.

    Attributes:
        roster: The roster that they are from.
        indices: Their indices on it, in the order of the model's slots.
    """

    roster: _Viewers
    indices: Sequence[int]

    @property
    def viewers(self) -> list[Viewer]:
        """The viewer in each slot."""
        return [self.roster.viewers[index] for index in self.indices]

    def seconds(
        self, frame: int, out: np.ndarray | None = None
    ) -> Float[np.ndarray, "others 20 7"]:
        """Return each viewer's mean, STD and validity in each of the 20 s around a frame.

        They are written to `out`, if that is given.
        """
        indices = self.indices
        rows = slice(len(indices)) if isinstance(indices, range) else np.array(indices, int)
        return np.concatenate(self.roster.seconds(frame, rows), axis=1, out=out)


def frames_of(
    viewers: Sequence[Viewer], first: int, count: int
) -> tuple[Float[np.ndarray, "viewers {count} 3"], Bool[np.ndarray, "viewers {count}"]]:
    """Return some viewers' directions in `count` frames from the frame `first`, and their mask."""
    return _frames_of(_tracks(viewers), first, count)


def runs_of(
    tracks: Tracks, first: int, seconds: int
) -> Float[np.ndarray, "30 viewers {seconds} 7"]:
    """Return the moments and the validity of every run of 30 frames that begins in some seconds.

    They come from differences of running sums. The run that begins with frame `first` + 30 s + f
    is at [f, viewer, s], so that the seconds of one request lie side by side.
    """
    steps, valid = _in_steps(tracks, first - 1, (seconds + 1) * FPS)
    totals = np.concatenate([steps, steps * steps, valid[None]]).cumsum(axis=-1)
    runs = _summarised(totals[..., FPS:] - totals[..., :-FPS])
    by_phase = runs.reshape(7, len(tracks), seconds, FPS).transpose(3, 1, 2, 0)
    return by_phase.astype(np.float32, order="C")


def _tracks(viewers: Sequence[Viewer]) -> Tracks:
    return [(viewer.track, viewer.first_frame) for viewer in viewers]


def _frames_of(tracks: Tracks, first: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    directions = np.zeros((len(tracks), count, 3), np.float32)
    valid = np.zeros((len(tracks), count), bool)
    for (track, begin), *arrays in zip(tracks, directions, valid, strict=True):
        track.copy_to(first - begin, *arrays)
    return directions, valid


def _seconds_from(viewers: Sequence[Viewer], frame: int) -> Float[np.ndarray, "viewers 20 7"]:
    """Return the moments and the validity of the 20 seconds that begin with a frame."""
    steps, valid = _in_steps(_tracks(viewers), frame, (PAST + FUTURE) * FPS)
    runs, ones = steps.reshape(3, -1, FPS), np.ones(FPS)
    sums = runs @ ones, np.einsum("arf,arf->ar", runs, runs), [valid.reshape(-1, FPS) @ ones]
    by_second = _summarised(np.concatenate(sums)).T.astype(np.float32)
    return by_second.reshape(len(viewers), PAST + FUTURE, 7)


def _seconds_in_stretch(
    viewers: Sequence[Viewer], stretch: int
) -> Float[np.ndarray, "30 viewers 10 7"]:
    return runs_of(_tracks(viewers), stretch * STRETCH, STRETCH // FPS)


def _in_steps(tracks: Tracks, first: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `frames_of`, with the directions times `_UNIT` and rounded, as [3, viewers, count]."""
    directions, valid = _frames_of(tracks, first, count)
    directions *= _UNIT
    return np.moveaxis(np.rint(directions, out=directions), -1, 0).astype(float, order="C"), valid


def _summarised(sums: Float[np.ndarray, "7 *runs"]) -> Float[np.ndarray, "7 *runs"]:
    """Turn sums of directions, of their squares and of the mask into mean, STD and validity."""
    sums *= (sums[6] >= MIN_VALID_FRAMES) / np.maximum(sums[6], 1)
    sums[3:6] = np.sqrt(np.maximum(sums[3:6] - sums[:3] ** 2, 0))
    sums[:6] /= _UNIT
    return sums


def _samples_in_stretch(viewers: Sequence[Viewer], stretch: int) -> tuple[np.ndarray, ...]:
    start, end = np.array([stretch, stretch + 1]) * STRETCH / FPS + [-_MARGIN, _MARGIN]
    return _samples_between(viewers, start, end)


def _samples_between(viewers: Sequence[Viewer], start: float, end: float) -> tuple[np.ndarray, ...]:
    """Return the times, longitudes and viewers' indices of the samples in a span, in time order."""
    edges = np.array([start, end])
    spans = [(viewer.trace, slice(*viewer.trace.time.searchsorted(edges))) for viewer in viewers]
    times = np.concatenate([edges[:0], *(trace.time[own] for trace, own in spans)])
    lons = np.concatenate([edges[:0], *(trace.lon[own] for trace, own in spans)], dtype=np.float32)
    counts = [own.stop - own.start for _, own in spans]
    indices, order = np.arange(len(spans), dtype=np.int32).repeat(counts), times.argsort()
    return times[order], lons[order], indices[order]

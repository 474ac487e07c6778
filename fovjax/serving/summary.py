"""Summarises the viewers on a roster once, so that a request only has to copy a few rows.

The work is done for one stretch of 10 s at a time, once several requests have reached it. Until
then, each request summarises only the seconds that it needs, and gets exactly the same values.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from fovjax.data.roster import STRETCH
from fovjax.geometry.frames import FPS, FUTURE, MIN_VALID_FRAMES, PAST
from fovjax.serving.viewers import ROUNDING, Viewer, lateness
from fovjax.traces.trace import Trace

_OVERLAP = 0.01  # The seconds by which a stretch's samples reach into its neighbours, for rounding.
_DIRECT_REQUESTS = 3  # Summarising a stretch takes about as long as so many requests do without.
_UNIT = 2.0**22  # Directions are counted in steps of 1 / _UNIT, so that float64 sums them exactly.


class Summary:
    """Holds some viewers, and what a model reads of them at any frame.

    Attributes:
        viewers: The viewers. A viewer's index among them is called their place.
    """

    def __init__(self, viewers: Sequence[Viewer]) -> None:
        self.viewers = viewers
        self._places = defaultdict[bytes, set[int]](set)
        for place, viewer in enumerate(viewers):
            for name in filter(None, (viewer.person, viewer.alias)):
                self._places[name].add(place)
        self._seconds = functools.cache(functools.partial(_every_second, viewers))
        self._samples = functools.cache(functools.partial(_samples, viewers))
        self._requests = Counter[int]()  # By the stretch of their present.

    def seconds(self, frame: int, rows: Any) -> Sequence[Float[np.ndarray, "others _ 7"]]:
        """Return the 20 seconds around a frame for the viewers at `rows`, in consecutive parts."""
        stretch, within = divmod(frame - PAST * FPS, STRETCH)
        self._requests[stretch + 1] += 1
        if self._requests[stretch + 1] <= _DIRECT_REQUESTS:
            return [_seconds_from(self.viewers, frame - PAST * FPS)[rows]]
        second, phase = divmod(within, FPS)
        return (
            self._seconds(stretch)[phase, rows, second:],
            self._seconds(stretch + 1)[phase, rows],
            self._seconds(stretch + 2)[phase, rows, :second],
        )

    def places_of(self, name: bytes) -> set[int]:
        """Return the places of the traces whose viewer's id or key has a hash."""
        return self._places.get(name, set())

    def without(self, own: set[int], most: int) -> "Chosen":
        """Return the first `most` viewers who are not at some places."""
        places = range(len(self.viewers))
        return Chosen(self, ([x for x in places if x not in own] if own else places)[:most])

    def copies(self, me: Trace, recent: slice) -> set[int]:
        """Return the places of the traces that are `me`, judged by its samples at `recent`."""
        recent = recent if recent.stop > recent.start else slice(0, min(len(me), 64))
        time, lon = me.time.item(recent.stop - 1), me.lon.item(recent.stop - 1)
        stretch, late = int(time * FPS // STRETCH), lateness(time)
        if self._requests[stretch] < _DIRECT_REQUESTS:
            times, lons, places = _samples_between(self.viewers, time - 2 * late, time + 2 * late)
        else:
            times, lons, places = self._samples(stretch)
        near = slice(times.searchsorted(time - 2 * late), times.searchsorted(time + 2 * late))
        alike = places[near][abs(lons[near] - lon) <= 2 * ROUNDING].tolist()
        return {place for place in alike if self.viewers[place].is_copy_of(me, recent)}


class Chosen(NamedTuple):
    """The other viewers of one forecast.

    Attributes:
        summary: The roster that they are from.
        places: Their places on it, in the order of the model's slots.
    """

    summary: Summary
    places: Sequence[int]

    @property
    def viewers(self) -> list[Viewer]:
        """The viewer in each slot."""
        return [self.summary.viewers[place] for place in self.places]

    def seconds(
        self, frame: int, out: np.ndarray | None = None
    ) -> Float[np.ndarray, "others 20 7"]:
        """Return each viewer's mean, STD and validity in the 10 s on each side of a frame.

        They are written to `out`, if that is given.
        """
        places = self.places
        rows = slice(len(places)) if isinstance(places, range) else np.array(places, int)
        return np.concatenate(self.summary.seconds(frame, rows), axis=1, out=out)


def frames_of(
    viewers: Sequence[Viewer], first: int, count: int
) -> tuple[Float[np.ndarray, "viewers {count} 3"], Bool[np.ndarray, "viewers {count}"]]:
    """Return some viewers' directions in `count` frames from the frame `first`, and their mask."""
    directions = np.zeros((len(viewers), count, 3), np.float32)
    valid = np.zeros((len(viewers), count), bool)
    for viewer, *arrays in zip(viewers, directions, valid, strict=True):
        viewer.track.copy_to(first - viewer.first_frame, *arrays)
    return directions, valid


def _seconds_from(viewers: Sequence[Viewer], frame: int) -> Float[np.ndarray, "viewers 20 7"]:
    """Summarise the 20 seconds that begin with a frame."""
    steps, valid = _in_steps(viewers, frame, (PAST + FUTURE) * FPS)
    runs, ones = steps.reshape(3, -1, FPS), np.ones(FPS)
    sums = runs @ ones, np.einsum("arf,arf->ar", runs, runs), [valid.reshape(-1, FPS) @ ones]
    by_second = _summarised(np.concatenate(sums)).T.astype(np.float32)
    return by_second.reshape(len(viewers), PAST + FUTURE, 7)


def _every_second(viewers: Sequence[Viewer], stretch: int) -> Float[np.ndarray, "30 viewers 10 7"]:
    """Summarise every run of 30 frames that begins in a stretch, by differences of running sums.

    The result is indexed by the run's first frame within its second, the viewer, and that second.
    """
    steps, valid = _in_steps(viewers, stretch * STRETCH - 1, STRETCH + FPS)
    totals = np.concatenate([steps, steps * steps, valid[None]]).cumsum(axis=-1)
    runs = _summarised(totals[..., FPS:] - totals[..., :-FPS])
    by_phase = runs.reshape(7, len(viewers), STRETCH // FPS, FPS).transpose(3, 1, 2, 0)
    return by_phase.astype(np.float32, order="C")


def _in_steps(viewers: Sequence[Viewer], first: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `frames_of` with the directions in whole steps, as [3, viewers, count]."""
    directions, valid = frames_of(viewers, first, count)
    directions *= _UNIT
    return np.moveaxis(np.rint(directions, out=directions), -1, 0).astype(float, order="C"), valid


def _summarised(sums: Float[np.ndarray, "7 *runs"]) -> Float[np.ndarray, "7 *runs"]:
    """Turn sums of steps, of their squares and of the mask into what `frames.summarise` returns."""
    sums *= (sums[6] >= MIN_VALID_FRAMES) / np.maximum(sums[6], 1)
    sums[3:6] = np.sqrt(np.maximum(sums[3:6] - sums[:3] ** 2, 0))
    sums[:6] /= _UNIT
    return sums


def _samples(viewers: Sequence[Viewer], stretch: int) -> tuple[np.ndarray, ...]:
    start, end = np.array([stretch, stretch + 1]) * STRETCH / FPS + [-_OVERLAP, _OVERLAP]
    return _samples_between(viewers, start, end)


def _samples_between(viewers: Sequence[Viewer], start: float, end: float) -> tuple[np.ndarray, ...]:
    """Return the times, longitudes and viewers' places of all samples in a span, by time."""
    edges = np.array([start, end])
    spans = [(viewer.trace, slice(*viewer.trace.time.searchsorted(edges))) for viewer in viewers]
    times = np.concatenate([edges[:0], *(trace.time[own] for trace, own in spans)])
    lons = np.concatenate([edges[:0], *(trace.lon[own] for trace, own in spans)], dtype=np.float32)
    places = np.arange(len(spans), dtype=np.int32).repeat(
        [own.stop - own.start for _, own in spans]
    )
    order = times.argsort()
    return times[order], lons[order], places[order]

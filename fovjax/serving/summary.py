"""Summarises the viewers on a roster once, so that a request only has to copy a few rows.

The work is done for one stretch of 10 s at a time, when a request first reaches it.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from fovjax.data.roster import STRETCH
from fovjax.geometry.frames import FPS, MIN_VALID_FRAMES, PAST
from fovjax.serving.viewers import ROUNDING, Viewer, hashed, lateness
from fovjax.traces.trace import Trace

_OVERLAP = 0.01  # The seconds by which a stretch's samples reach into its neighbours, for rounding.


class Summary:
    """Holds some viewers, and what a model reads of them at any frame.

    Attributes:
        viewers: The viewers. A viewer's index among them is called their place.
        seconds: Returns the `_seconds` of a stretch.
    """

    def __init__(self, viewers: Sequence[Viewer]) -> None:
        self.viewers = viewers
        self._places = defaultdict[bytes, set[int]](set)
        for place, viewer in enumerate(viewers):
            for name in filter(None, (viewer.person, viewer.alias)):
                self._places[name].add(place)
        self.seconds = functools.cache(functools.partial(_seconds, viewers))
        self._samples = functools.cache(functools.partial(_samples, viewers))

    def without(self, me: Trace | None, recent: slice, most: int) -> "Chosen":
        """Return the first `most` viewers who are not the target.

        A trace counts as the target's if it has their id, is the same object, or contains all of
        their samples at `recent`. So does any other trace of the same person.
        """
        own = set() if me is None or not len(me) else self._copies(me, recent)
        names = [self.viewers[place].person for place in own]
        for name in filter(None, [*names, None if me is None else hashed(me.viewer)]):
            own.update(self._places.get(name, ()))
        places = range(len(self.viewers))
        return Chosen(self, ([x for x in places if x not in own] if own else places)[:most])

    def _copies(self, me: Trace, recent: slice) -> set[int]:
        """Return the places of the traces that are `me`. Only a few need a close look."""
        recent = recent if recent.stop > recent.start else slice(0, min(len(me), 64))
        time, lon = me.time.item(recent.stop - 1), me.lon.item(recent.stop - 1)
        (times, lons, places), late = self._samples(int(time * FPS // STRETCH)), lateness(time)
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
        stretch, within = divmod(frame - PAST * FPS, STRETCH)
        second, phase = divmod(within, FPS)
        places, of_stretch = self.places, self.summary.seconds
        rows: Any = slice(len(places)) if isinstance(places, range) else np.array(places, int)
        around = (
            of_stretch(stretch)[phase, rows, second:],
            of_stretch(stretch + 1)[phase, rows],
            of_stretch(stretch + 2)[phase, rows, :second],
        )
        return np.concatenate(around, axis=1, out=out)


def frames_of(
    viewers: Sequence[Viewer], first: int, count: int
) -> tuple[Float[np.ndarray, "viewers {count} 3"], Bool[np.ndarray, "viewers {count}"]]:
    """Return some viewers' directions in `count` frames from the frame `first`, and their mask."""
    directions = np.zeros((len(viewers), count, 3), np.float32)
    valid = np.zeros((len(viewers), count), bool)
    for viewer, *arrays in zip(viewers, directions, valid, strict=True):
        viewer.track.copy_to(first - viewer.first_frame, *arrays)
    return directions, valid


def _seconds(viewers: Sequence[Viewer], stretch: int) -> Float[np.ndarray, "30 viewers 10 7"]:
    """Summarise every run of 30 frames that begins in a stretch, as `frames.summarise` would.

    The result is indexed by the run's first frame within its second, the viewer, and that second.
    Differences of running sums give all runs at once. In float64 they are exact enough for an STD.
    """
    directions, valid = frames_of(viewers, stretch * STRETCH - 1, STRETCH + FPS)
    axes = np.moveaxis(directions, -1, 0).astype(float, order="C")
    totals = np.concatenate([axes, axes * axes, valid[None]]).cumsum(axis=-1)
    sums = totals[..., FPS:] - totals[..., :-FPS]
    sums *= (sums[6] >= MIN_VALID_FRAMES) / np.maximum(sums[6], 1)
    sums[3:6] = np.sqrt(np.maximum(sums[3:6] - sums[:3] ** 2, 0))
    by_phase = sums.reshape(7, len(viewers), STRETCH // FPS, FPS).transpose(3, 1, 2, 0)
    return by_phase.astype(np.float32, order="C")


def _samples(viewers: Sequence[Viewer], stretch: int) -> tuple[np.ndarray, ...]:
    """Return the times, longitudes and viewers' places of all samples of a stretch, by time."""
    edges = np.array([stretch, stretch + 1]) * STRETCH / FPS + [-_OVERLAP, _OVERLAP]
    spans = [(viewer.trace, slice(*viewer.trace.time.searchsorted(edges))) for viewer in viewers]
    times = np.concatenate([edges[:0], *(trace.time[own] for trace, own in spans)])
    lons = np.concatenate([edges[:0], *(trace.lon[own] for trace, own in spans)], dtype=np.float32)
    places = np.arange(len(spans), dtype=np.int32).repeat(
        [own.stop - own.start for _, own in spans]
    )
    order = times.argsort()
    return times[order], lons[order], places[order]

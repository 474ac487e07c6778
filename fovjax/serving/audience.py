"""Prepares a video's earlier viewers, so that a forecast costs the same for any length of video."""

import functools
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fovjax._runtime.files import local_path
from fovjax.data import roster, saliency
from fovjax.data.corpus import Maps
from fovjax.data.viewing import Track, frame_at
from fovjax.errors import InputError
from fovjax.geometry.frames import FPS, FUTURE
from fovjax.serving import clock
from fovjax.traces.trace import Trace

_ROUNDING = 5e-4  # Seconds or degrees by which a copy in float32 may differ.


class _Viewer(NamedTuple):
    """A trace in an audience, with its key if the traces were a mapping, and its place in them."""

    key: str | None
    trace: Trace
    position: int

    @property
    def person(self) -> str | None:
        return self.key if self.trace.viewer is None else self.trace.viewer

    @property
    def first_frame(self) -> int:
        """The frame that the viewer's track begins with."""
        return max(frame_at(float(self.trace.time[0])), 0)

    @property
    def sampling_key(self) -> bytes:
        """The key of the sampling order. The first samples stand in for a missing id."""
        samples = self.trace.time[:64], self.trace.lon[:64], self.trace.lat[:64]
        name = np.stack(samples).tobytes().hex() if self.person is None else self.person
        return roster.sampling_key(name)


class Other(NamedTuple):
    """One of the other viewers of a forecast.

    Attributes:
        name: Their key in the audience's mapping or, in a list, their id. If that is missing or is
            shared with another trace, the position in the list follows in brackets, as in "[3]".
        track: Where they looked.
        first_frame: The video frame at which the track begins.
    """

    name: str
    track: Track
    first_frame: int


class Audience:
    """Holds other viewers' traces of one video. Build it once, and pass it to every forecast.

    A model reads a limited number of other viewers, usually 64. From a larger audience it gets a
    fixed sample, which does not depend on the order of the traces and prefers those who watch the
    seconds being forecast. Threads may share an audience. To add viewers, build a new one.

    Args:
        traces: A mapping from viewer ids to traces, or a list of traces. A trace may begin late,
            stop early and have gaps. Empty traces are ignored.
        saliency: The video's file of maps, as `fovjax saliency` writes it. Only a model that reads
            saliency needs it.

    Raises:
        InputError: If an element of `traces` is not a `Trace`, or `saliency` is not a readable file
            of saliency maps.
    """

    def __init__(
        self,
        traces: Mapping[Any, Trace] | Iterable[Trace] = (),
        saliency: str | os.PathLike[str] | None = None,
    ) -> None:
        if isinstance(traces, Mapping):
            viewers = [_Viewer(str(key), trace, k) for k, (key, trace) in enumerate(traces.items())]
        else:
            viewers = [_Viewer(None, trace, k) for k, trace in enumerate(traces)]
        if wrong := [v.trace for v in viewers if not isinstance(v.trace, Trace)]:
            raise InputError(
                f"An audience is the traces of one video, as in Audience(traces[video]), "
                f"but this holds a {type(wrong[0]).__name__}."
            )
        sampled = (viewer for viewer in viewers if len(viewer.trace))
        self._viewers = sorted(sampled, key=lambda v: (v.sampling_key, v.key or ""))
        people = Counter(v.person for v in self._viewers if v.person is not None)
        self._spare = max(people.values(), default=1)  # Roster slots that the target may occupy.
        self._names = _names(self._viewers)

        self._tracks: dict[int, Other] = {}
        self._watched = []
        for index, viewer in enumerate(self._viewers):
            track = viewer.trace.track(viewer.first_frame)
            self._watched.append(roster.watched(track.valid, viewer.first_frame))
            if index < roster.MAX_OTHERS + self._spare:  # Most others are never on a roster.
                self._tracks[index] = Other(self._names[index], track, viewer.first_frame)
        self._rosters = functools.cache(functools.partial(roster.rosters, self._watched))
        self._maps = None if saliency is None else _read_maps(local_path(saliency))

    def __len__(self) -> int:
        """Return the number of traces that are not empty."""
        return len(self._viewers)

    def others(self, me: Trace | None, recent: slice, frame: int, most: int) -> list[Other]:
        """Choose the other viewers for one forecast. `Predictor` calls this.

        The target viewer is left out. A trace counts as theirs if it has their id, is the same
        object, or contains all of their recent samples.

        Args:
            me: The target viewer's trace, or None if there is none yet.
            recent: The samples of `me` that lie within the model's history.
            frame: The video frame at which the forecast begins.
            most: The largest number of viewers to return.

        Returns:
            Each chosen viewer's name and track.
        """
        table = self._rosters(min(len(self), most + self._spare))
        chosen = table[min(frame // roster.STRETCH, len(table) - 1)].tolist()
        viewers = [self._viewers[index] for index in chosen]
        mine = [me is not None and _is_same(me, recent, viewer.trace) for viewer in viewers]
        ids = {v.person for v, same in zip(viewers, mine, strict=True) if same}
        ids = {*ids, me.viewer if me is not None else None} - {None}
        named = [viewer.person in ids or viewer.key in ids for viewer in viewers]
        kept = [index for place, index in enumerate(chosen) if not (mine[place] or named[place])]
        return list(map(self._track, kept[:most]))

    def maps(self, frame: int) -> Maps:
        """Return the saliency maps of the 10 s from a frame. `Predictor` calls this.

        Args:
            frame: The video frame at which the forecast begins.

        Returns:
            One map for each frame, and fewer than 10 s of them near the end of the video.

        Raises:
            InputError: If the audience has no maps, or they end before `frame`.
        """
        if self._maps is None:
            raise InputError("This model needs saliency maps: give Audience(..., saliency=FILE).")
        if frame >= len(self._maps):
            raise InputError(f"The saliency maps end at {len(self._maps) / FPS:g} s, before `now`.")
        return self._maps[frame : frame + FUTURE * FPS]

    def _track(self, index: int) -> Other:
        if index not in self._tracks:
            viewer, first = self._viewers[index], self._viewers[index].first_frame
            self._tracks[index] = Other(self._names[index], viewer.trace.track(first), first)
        return self._tracks[index]


def _names(viewers: list[_Viewer]) -> list[str]:
    """Return a name for each viewer, as `Other.name` describes it."""
    ids = [viewer.trace.viewer if viewer.key is None else viewer.key for viewer in viewers]
    counts = Counter(ids)
    return [
        name if name is not None and counts[name] == 1 else f"{name or ''}[{viewer.position}]"
        for name, viewer in zip(ids, viewers, strict=True)
    ]


def _is_same(me: Trace, recent: slice, other: Trace) -> bool:
    """Return whether `other` is `me`, even if `me` is a growing log or only the tail of one."""
    if other is me or not len(me):
        return other is me
    recent = recent if recent.stop > recent.start else slice(0, min(len(me), 64))
    last = recent.stop - 1
    late = max(_ROUNDING, clock.slack(float(me.time[last])) / 2)  # Late times round more.
    end = other.time.searchsorted(me.time[last] + late, side="right")
    start = end - (recent.stop - recent.start)
    if start < 0 or abs(other.lon[end - 1] - me.lon[last]) > _ROUNDING:
        return False
    pairs = (me.time, other.time), (me.lon, other.lon), (me.lat, other.lat)
    gaps = [np.abs(own[recent] - its[start:end]).max() for own, its in pairs]
    if gaps[0] > late or max(gaps[1:]) > _ROUNDING:
        return False
    # Two people may hold still in the same place. Then only the same samples throughout will do.
    moved = max(np.ptp(me.lon[recent]), np.ptp(me.lat[recent])) > _ROUNDING
    return bool(moved or (me.viewer is None and all(np.array_equal(a, b) for a, b in pairs)))


def _read_maps(path: Path) -> Maps:
    if not path.is_file():
        raise InputError(f"{path} is not a file of saliency maps.")
    return saliency.for_traces(path, None, has_clock=True)

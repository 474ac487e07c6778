"""Collects a video's other viewers, so that a forecast costs the same however many there are."""

import io
import os
import secrets
import threading
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, SupportsFloat

import numpy as np
from jaxtyping import Int16

from fovjax._runtime import files
from fovjax.data import roster, saliency
from fovjax.data.saliency import Maps
from fovjax.data.series import Series
from fovjax.errors import InputError
from fovjax.geometry.frames import FPS
from fovjax.serving import clock, slices, stored_audience
from fovjax.serving.rosters import ChosenViewers, Roster
from fovjax.serving.sharing import Sharer, Sharers
from fovjax.serving.viewers import Viewer, hashed
from fovjax.traces.live import LiveLog
from fovjax.traces.trace import Trace

# An id counts as shared, like "guest", if it has over `_MOST_VIEWINGS` viewings, or if it has over
# `_FEW_VIEWINGS` and they make up more than half of the audience.
_FEW_VIEWINGS, _MOST_VIEWINGS = 3, 32


class Audience:
    """Holds other viewers' traces of one video. Keep one for each video, and `add` to it.

    A model reads a limited number of other viewers, usually 64. From a larger audience it gets a
    fixed sample, which does not depend on the order of the traces and prefers those who watch the
    seconds being forecast. Threads may share an audience, also while one of them adds to it. A
    pickle holds what `save` writes.

    In a live event, sessions with `share=True` join the audience as they watch, and the sample
    prefers those who are furthest ahead. The last 50 s of each session are kept, and of those that
    have ended only the 256 most recent, so an event of any length takes bounded memory.

    A forecast leaves out the target's own traces. It recognises them by id, by being the same
    object, or by holding all the target's recent samples. An id is ignored as shared, like "guest",
    if it has over 32 viewings, or if it has over 3 and they make up most of the audience.

    Args:
        traces: A mapping from viewer ids to traces, or a list of traces. A trace may begin late,
            stop early and have gaps. Empty traces are ignored.
        saliency: The video's file of maps, as `fovjax saliency` writes it. Only a model that reads
            saliency needs it.
        replay: Whether to keep every sample of every sharing session, so that `save` writes the
            audience of the whole event. That takes 32 bytes for each sample.

    Raises:
        InputError: If an element of `traces` is not a `Trace`, or `saliency` is not a readable file
            of saliency maps.
    """

    def __init__(
        self,
        traces: Mapping[Any, Trace] | Iterable[Trace] = (),
        saliency: str | os.PathLike[str] | None = None,
        *,
        replay: bool = False,
    ) -> None:
        self._viewers: list[Viewer] = []  # It only grows, so a reader needs no lock.
        self._lock = threading.Lock()
        self._given = 0  # The number of traces so far, with the empty ones.
        self._salt = secrets.token_bytes(stored_audience.SALT_BYTES)
        self._people, self._labels = Counter[bytes | None](), Counter[str | None]()
        self._repeats = Counter[int]()  # How many ids have each number of viewings.
        # The most viewings of one person. A roster has this many extra, to replace the target's.
        self._spare = 1
        self._last_stretch = 0
        # By stretch and number of slots: the roster, and `len(self)` and `_spare` when it was made.
        self._rosters: dict[tuple[int, int], tuple[Roster, int, int]] = {}
        # Stretches with the same viewers share one roster, which lives while any of them has it.
        self._shared = weakref.WeakValueDictionary[tuple[Viewer, ...], Roster]()
        self._sharers = Sharers(replay)
        self._maps = None if saliency is None else _read_maps(files.local_path(saliency))
        if isinstance(traces, Mapping):
            for key, trace in traces.items():
                self._add(trace, str(key))
        else:
            for trace in traces:
                self._add(trace, None)

    def __len__(self) -> int:
        """Return the number of traces that are not empty, with those of sharing sessions."""
        return len(self._viewers) + len(self._sharers)

    def add(self, trace: Trace) -> None:
        """Add one viewing, in a time that does not depend on the size of the audience.

        Later forecasts are those of an audience that had the trace from the start. Add a viewing
        once, when it has ended: a second trace with the same id counts as a second viewing.

        Args:
            trace: Where the viewer looked. Its `viewer` keeps them out of their own audience.

        Raises:
            InputError: If `trace` is not a `Trace`.
        """
        self._add(trace, None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the audience to a file, with its saliency maps and with hashes in place of ids.

        The file takes 25 bytes for each sample. Sharing sessions are saved as finished traces, with
        the samples that are kept of them.

        Args:
            path: The file, such as "coaster.npz". One that is there is replaced. Only its owner
                may read it.

        Raises:
            InputError: If `path` is a folder or a URL.
        """
        with files.replacing(files.local_path(path)) as partial, partial.open("wb") as file:
            partial.chmod(0o600)  # Where people looked is personal data.
            self._write(file)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Audience":
        """Read an audience that `save` wrote. No code is run from the file.

        Args:
            path: The file.

        Returns:
            An audience that gives the same forecasts as the saved one, and can be added to. It has
            no ids, so `Predictor.attention` names its viewers by position.

        Raises:
            InputError: If the file is missing, damaged, or from a later release.
        """
        if not (path := files.local_path(path)).is_file():
            raise InputError(f"{path} is not a file. `Audience.save` writes one.")
        return cls()._restored(*stored_audience.read(path.read_bytes(), path))

    def __getstate__(self) -> bytes:
        self._write(file := io.BytesIO())
        return file.getvalue()

    def __setstate__(self, state: bytes) -> None:
        Audience.__init__(self)
        self._restored(*stored_audience.read(state, Path("pickle")))

    def slice(self, now: SupportsFloat, viewer: Any = None) -> Int16[np.ndarray, "64 902 2"]:
        """Return what a client needs of the audience to run an ONNX export for 10 s of video.

        Args:
            now: A video time in seconds. The video is divided into stretches of 10 s, and the slice
                serves every forecast that begins in the same stretch as `now`.
            viewer: The id of a person to leave out.

        Returns:
            Each other viewer's longitude and latitude in each frame, from 10 s before the stretch,
            in steps of 180° / 32768. The latitude is -32768 where there is no data. The last frame
            holds no direction: its longitude is the stretch's index plus 1.

        Raises:
            InputError: If `now` is not between 0 and 24 hours.
        """
        stretch = int(clock.checked_now(None, now) // (roster.STRETCH / FPS))
        me, no_samples = Trace([], [], [], viewer), slice(0, 0)
        others = self.others(me, no_samples, stretch * roster.STRETCH, roster.MAX_OTHERS)
        return slices.encode(others.viewers, stretch)

    def others(self, me: Trace | None, recent: Any, frame: int, most: int) -> ChosenViewers:
        """Choose the other viewers for one forecast, without the target. `Predictor` calls this.

        A trace counts as the target's if it has their id, is from their session, is the same
        object, or contains all of their recent samples. So does any trace that has the same id as
        one of these.

        Args:
            me: The target viewer's trace, or None if there is none yet.
            recent: The slice of the samples of `me` that lie within the model's history.
            frame: The video frame at which the forecast begins.
            most: The largest number of viewers to return.
        """
        listed = self._roster(min(frame // roster.STRETCH, self._last_stretch), most)
        own = listed.copies(me, recent) if me and listed.viewers else set()
        names = [listed.viewers[index].person for index in own]
        names += [] if me is None else [hashed(x, self._salt) for x in (me.viewer, me.source)]
        people = self._sharers.people
        ids = [x for x in names if x and _is_one_person(self._people[x] + people[x], len(self))]
        if self._sharers:
            copies = (listed.viewers[index] for index in own)
            return self._sharers.others(listed.viewers, {*ids, *copies}, frame, most)
        return listed.without(own.union(*map(listed.with_hash, ids)), most)

    def join(self, log: LiveLog) -> Sharer:
        """Let a session's samples join the audience as they come. `Session` calls this."""
        with self._lock:
            position, self._given = self._given, self._given + 1
        return self._sharers.join(log, self._salt, position)

    def name_of(self, viewer: Viewer) -> str:
        """Return a viewer's label, followed by a position like "[3]" if it is missing or shared."""
        count = self._labels[viewer.label] + self._sharers.people[viewer.person]
        is_unique = viewer.label is not None and count == 1
        return str(viewer.label) if is_unique else f"{viewer.label or ''}[{viewer.position}]"

    @property
    def saliency(self) -> Series | None:
        """The video's saliency maps as a model's input, if the audience has them."""
        return None if self._maps is None else saliency.as_series(self._maps)

    def _add(self, trace: Any, key: str | None) -> None:
        if not isinstance(trace, Trace):
            raise InputError(
                f"An audience is the traces of one video, as in Audience(traces[video]), "
                f"but this holds a {type(trace).__name__}."
            )
        with self._lock:
            if len(trace):
                self._admit(Viewer.of(trace, self._given, key, self._salt))
            self._given += 1

    def _admit(self, viewer: Viewer) -> None:
        self._last_stretch = int(viewer.watched.max(initial=self._last_stretch))
        self._labels[viewer.label] += 1
        self._viewers.append(viewer)
        if viewer.person:
            self._people[viewer.person] += 1
            self._repeats[count := self._people[viewer.person]] += 1
            self._repeats -= Counter({count - 1: 1})
        single = (x for x in self._repeats if _is_one_person(x, len(self._viewers)))
        self._spare = max(single, default=1)

    def _write(self, file: io.BufferedIOBase) -> None:
        viewers = [*self._viewers, *self._sharers.viewers()]
        stored_audience.write(file, viewers, self._salt, self._maps)

    def _restored(self, viewers: list[Viewer], salt: bytes, maps: Maps | None) -> "Audience":
        for viewer in viewers:
            self._admit(viewer)
        self._given, self._salt, self._maps = len(viewers), salt, maps
        return self

    def _roster(self, stretch: int, most: int) -> Roster:
        """Return the cached `Roster` for 10 s of video, and update it if viewers were added."""
        last, considered, spare = self._rosters.get((stretch, most), (None, 0, 0))
        if last and considered == len(self._viewers):
            return last
        with self._lock:
            # A viewer who was not chosen last time can be chosen now only if the roster grows.
            kept = last.viewers if last and spare >= self._spare else ()
            candidates = [*kept, *self._viewers[considered if kept else 0 :]]
            candidates.sort(key=lambda viewer: viewer.order)
            watched = [viewer.watched for viewer in candidates]
            indices = roster.of_stretch(watched, stretch, most + self._spare)
            chosen = tuple(candidates[index] for index in indices)
            found = self._shared[chosen] = self._shared.get(chosen) or Roster(chosen)
            self._rosters[stretch, most] = found, len(self._viewers), self._spare
        return found


def _is_one_person(viewings: int, total: int) -> bool:
    """Return whether an id that has some of an audience's viewings counts as a single person's."""
    return viewings <= max(_FEW_VIEWINGS, min(total / 2, _MOST_VIEWINGS))


def _read_maps(path: Path) -> Maps:
    if not path.is_file():
        raise InputError(f"{path} is not a file of saliency maps.")
    return saliency.for_traces(path, None, has_clock=True)

"""Describes the viewers of an audience, and recognises the target viewer among them."""

import dataclasses
import functools
import hashlib

import numpy as np
from jaxtyping import Int

from fovjax.data import roster
from fovjax.data.viewing import Track, frame_at
from fovjax.serving import clock
from fovjax.traces.trace import Trace

ROUNDING = 5e-4  # Seconds or degrees by which a copy in float32 may differ.


@dataclasses.dataclass(eq=False)
class Viewer:
    """One trace of an audience. People are told apart by the salted hashes of their ids.

    Attributes:
        trace: Where the viewer looked.
        position: The index of the trace among all that the audience was given.
        label: The trace's key if the audience was given a mapping, or else its id. It is not saved.
        person: The hash of the viewer's id, or else of the mapping's key, if there is either.
        alias: The hash of the mapping's key, if there is one.
        sampling_key: The unsalted hash by which viewers are sorted for a roster, if there is an id
            or a key. A stored audience has only its first bytes.
    """

    trace: Trace
    position: int
    label: str | None = None
    person: bytes | None = None
    alias: bytes | None = None
    sampling_key: bytes | None = None

    @classmethod
    def of(cls, trace: Trace, position: int, key: str | None, salt: bytes) -> "Viewer":
        """Describe a trace, which a mapping may have held under `key`."""
        name = key if trace.viewer is None else trace.viewer
        label = trace.viewer if key is None else key
        sampling_key = None if name is None else roster.sampling_key(name)
        person = sampling_key and salted(sampling_key, salt)
        return cls(trace, position, label, person, hashed(key, salt), sampling_key)

    def with_trace(self, trace: Trace) -> "Viewer":
        """Return the same person with other samples."""
        return Viewer(trace, self.position, self.label, self.person, self.alias, self.sampling_key)

    @functools.cached_property
    def order(self) -> tuple[bytes, str, int]:
        """The sort key for sampling viewers: a hash of the id, or else of the first samples."""
        samples = self.trace.time[:64], self.trace.lon[:64], self.trace.lat[:64]
        key = self.sampling_key or roster.sampling_key(np.stack(samples).tobytes().hex())
        return key, (self.alias and self.label) or "", self.position

    @functools.cached_property
    def first_frame(self) -> int:
        """The frame of the video with which `track` begins."""
        return max(frame_at(float(self.trace.time[0])), 0)

    @functools.cached_property
    def track(self) -> Track:
        """The trace at 30 frames a second."""
        return self.trace.track(self.first_frame)

    @functools.cached_property
    def watched(self) -> Int[np.ndarray, " stretches"]:
        """The indices of the video's stretches of 10 s in which the viewer has a valid frame."""
        # Most of a large audience is never on a roster, and so their tracks are not kept.
        is_early = self.position <= roster.MAX_OTHERS
        track = self.track if is_early else self.trace.track(self.first_frame)
        return roster.watched(track.valid, self.first_frame)

    def is_copy_of(self, me: Trace, samples: slice) -> bool:
        """Return whether this viewer's trace holds some samples of `me`, to within rounding."""
        other, last = self.trace, samples.stop - 1
        if other is me:
            return True
        late = time_tolerance(float(me.time[last]))
        end = other.time.searchsorted(me.time[last] + late, side="right")
        start = end - (samples.stop - samples.start)
        if start < 0:
            return False
        pairs = (me.time, other.time), (me.lon, other.lon), (me.lat, other.lat)
        gaps = [np.abs(own[samples] - its[start:end]).max() for own, its in pairs]
        if gaps[0] > late or max(gaps[1:]) > ROUNDING:
            return False
        # Two people may hold still in the same place, so that needs equal traces and no id.
        moved = max(np.ptp(me.lon[samples]), np.ptp(me.lat[samples])) > ROUNDING
        return bool(moved or (me.viewer is None and all(np.array_equal(a, b) for a, b in pairs)))


def hashed(name: str | None, salt: bytes) -> bytes | None:
    """Return the salted hash of an id, or None if there is no id."""
    return None if name is None else salted(roster.sampling_key(name), salt)


def salted(digest: bytes, salt: bytes) -> bytes:
    """Hash an id's unsalted hash with a salt, so that a precomputed table cannot reveal the id."""
    return hashlib.sha256(salt + digest).digest()


def time_tolerance(time: float) -> float:
    """Return the most seconds by which a float32 copy of `time` may differ from it."""
    return max(ROUNDING, clock.slack(time) / 2)

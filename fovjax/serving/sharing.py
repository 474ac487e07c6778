"""Keeps the sessions that share their samples with an audience while they watch.

A sharing session does no more work for a sample than any other. It only notes, a few times a
second, that it has moved on. Its samples are read when a forecast needs them, and only if it is on
a `LiveRoster`.
"""

import collections
import copy
import itertools
import math
import threading
from collections.abc import Sequence
from typing import Any

from fovjax.data import roster
from fovjax.geometry.frames import FUTURE, PAST
from fovjax.serving.live_rosters import AHEAD, Candidate, LiveRoster
from fovjax.serving.rosters import ChosenViewers
from fovjax.serving.viewers import Viewer, hashed
from fovjax.traces.live import LiveLog

KEPT_SECONDS = 50  # These serve a viewer who is up to 40 s behind the sharing one.

_STEP = 0.3  # A session's samples are read again once it has moved on by this many seconds.
_MOST_DEPARTED = 256  # The most sessions that are kept after they have ended.
_SPARE_ROSTERS = 4  # So many are kept besides those of the stretches in which sessions stand.


class Sharer(Candidate):
    """One session's place in an audience.

    Attributes:
        noted: The video time at which the session last told the rosters that it had moved on.
    """

    log: LiveLog

    def __init__(self, group: "Sharers", log: LiveLog, viewer: Viewer) -> None:
        super().__init__(viewer)
        self.log, self.noted, self._group = log, math.inf, group

    def span(self) -> tuple[float, float]:
        """Return the first and the last video time that the session holds a direction for."""
        return self.log.span()

    def moved_on(self) -> None:
        """Tell the audience of the samples that were just added, unless they add very little."""
        if abs((latest := self.log.latest) - self.noted) >= _STEP:
            self._group.note(self, latest)

    def leave(self) -> None:
        """End the sharing. What has been shared stays for the viewers who are behind."""
        self._group.leaving.append(self)  # This takes no lock, as the garbage collector calls it.

    def freeze(self) -> None:
        """Keep a copy of the samples so far, so that the session can go on without the audience."""
        self.log = copy.deepcopy(self.log)


class Sharers:
    """The sessions that share with one audience, and the rosters that are chosen from them.

    Args:
        replay: Whether to keep every sample of every session.

    Attributes:
        people: The number of kept sessions for the hash of each id.
        leaving: The sessions that have ended since the last call of a method.
    """

    def __init__(self, replay: bool) -> None:
        self.people, self.leaving = collections.Counter[bytes | None](), collections.deque[Sharer]()
        self._replay, self._lock = replay, threading.RLock()
        self._watching: dict[Sharer, None] = {}  # Those that have samples and have not ended.
        self._departed = collections.deque[Sharer]()
        self._recorded: list[Sharer] = []  # With `replay`, all that ever had samples.
        self._rosters: dict[tuple[int, int], LiveRoster] = {}  # By stretch and number of slots.
        self._sizes = set[int]()

    def __len__(self) -> int:
        """Return the number of sessions whose samples are kept."""
        return len(self._recorded) or len(self._watching) + len(self._departed)

    def join(self, log: LiveLog, salt: bytes, position: int) -> Sharer:
        """Begin to share a session's log. `position` is its number among the audience's traces."""
        trace = log.share(KEPT_SECONDS, self._replay)
        viewer = Viewer.of(trace, position, None, salt)
        viewer.alias = hashed(trace.source, salt)
        viewer.sampling_key = viewer.sampling_key or roster.sampling_key(str(viewer.position))
        (sharer := Sharer(self, log, viewer)).moved_on()
        return sharer

    def note(self, sharer: Sharer, latest: float) -> None:
        """Offer a session that has reached the time `latest` to the rosters that it may serve."""
        with self._lock:
            if sharer not in self._watching:
                self._watching[sharer] = None
                self._recorded += [sharer] * self._replay
                self.people[sharer.viewer.person] += 1
                self._see_off()
            sharer.noted = latest
            first, last = _stretch(latest - KEPT_SECONDS - AHEAD), _stretch(latest + PAST)
            for key in itertools.product(range(first, last + 1), self._sizes):
                if key in self._rosters:
                    self._rosters[key].offered[sharer] = None

    def others(
        self, earlier: Sequence[Viewer], own: set[Any], frame: int, most: int
    ) -> ChosenViewers:
        """Choose the other viewers for one forecast, from the sessions and some earlier viewers.

        Args:
            earlier: The audience's sample of its finished traces.
            own: The viewers to leave out, and the hashes of the target's id and session.
            frame: The video frame at which the forecast begins.
            most: The largest number of viewers to return.
        """
        key = frame // roster.STRETCH, most
        with self._lock:
            if key not in self._rosters:
                self._see_off()
                self._drop_rosters()
                self._sizes.add(most)
                self._rosters[key] = LiveRoster(*key, [*self._watching, *self._departed])
            return self._rosters[key].choose(earlier, own, frame)

    def viewers(self) -> list[Viewer]:
        """Return each session's viewer, with all the samples that are kept of them."""
        with self._lock:
            kept = self._recorded.copy() or [*self._departed, *self._watching]
        return [x.viewer.with_trace(trace) for x in kept if (trace := x.log.whole())]

    def _see_off(self) -> None:
        """Register the sessions that have ended, and forget those that ended long before."""
        while self.leaving:
            if self._watching.pop(sharer := self.leaving.popleft(), True):
                continue  # It never had a sample.
            self._departed.append(sharer)
            too_early = sharer.noted - KEPT_SECONDS
            while len(self._departed) > _MOST_DEPARTED or self._departed[0].noted < too_early:
                self.people[person := self._departed.popleft().viewer.person] -= 1
                if not self.people[person]:
                    del self.people[person]

    def _drop_rosters(self) -> None:
        """Forget the older rosters, unless a session stands in their stretch or just before it."""
        needed = {_stretch(x.noted) + k for x in self._watching for k in (0, 1)}
        for key in list(self._rosters)[:-_SPARE_ROSTERS]:
            if key[0] not in needed:
                del self._rosters[key]


def _stretch(time: float) -> int:
    return int(time // FUTURE)

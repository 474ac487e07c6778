"""Chooses the viewers of a live audience who are furthest ahead, and keeps their moments."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from fovjax.data.roster import STRETCH
from fovjax.geometry.frames import FPS, FUTURE, PAST
from fovjax.serving.rosters import ChosenViewers, runs_of
from fovjax.serving.viewers import Viewer
from fovjax.traces import live
from fovjax.traces.trace import Trace

AHEAD = 2 * FUTURE + 1  # A stretch's forecasts read the others up to this long after it begins.

_SECONDS = PAST + 2 * FUTURE  # The seconds in which a run of 30 frames that they read can begin.
_SPARE = 4  # The extra slots, which replace the target's own sessions.
_TENURE = 1.0  # A viewer must be this many seconds further ahead to take another's slot.
_EARLIER_SAMPLES = 8  # These are resampled too, to show a slow log's usual step.


class Candidate:
    """A viewer who may be chosen for a roster. This class is for one who has finished watching.

    Attributes:
        viewer: The viewer. If there is a `log`, their trace is empty.
        log: The log from which they are read, or None if they are final.
    """

    log: live.LiveLog | None = None

    def __init__(self, viewer: Viewer) -> None:
        self.viewer = viewer

    def span(self) -> tuple[float, float]:
        """Return the first and the last video time that the viewer is known for."""
        return self.viewer.trace.time.item(0), self.viewer.trace.time.item(-1)


class _Snapshot(NamedTuple):
    """A roster's viewers and their moments around one frame, which later samples do not change."""

    viewers: Sequence[Viewer]
    moments: Float[np.ndarray, "viewers 20 7"]

    def seconds(self, frame: int, indices: Any) -> Sequence[Float[np.ndarray, "others 20 7"]]:
        return [self.moments[indices]]


class LiveRoster:
    """The viewers who are known furthest into one stretch of 10 s and the next.

    Args:
        stretch: The index of the stretch in which the forecasts begin.
        most: The largest number of other viewers that a forecast has.
        candidates: The sessions to choose from at first.

    Attributes:
        offered: The sessions that have moved on since the roster was last chosen.
    """

    def __init__(self, stretch: int, most: int, candidates: Iterable[Candidate]) -> None:
        self.offered: dict[Candidate, None] = dict.fromkeys(candidates)
        self._start, self._most = stretch * STRETCH / FPS, most
        self._first_frame = stretch * STRETCH - PAST * FPS
        self._earlier: Sequence[Viewer] = ()
        self._considered = set[Viewer]()  # All finished viewers who have been offered.
        self._ranks: dict[Candidate, tuple[float, bytes]] = {}  # Of those who have a slot.
        self._slots: dict[Candidate, int] = {}
        self._read: dict[Candidate, Viewer] = {}  # What the table has of each.
        self._viewers: list[Viewer] = []  # In the order of their ranks, as are `_rows`.
        self._rows, self._names = np.zeros(0, int), set[Any]()  # The `_names_of` all of them.
        self._bar = 0.0  # For how long a viewer without a slot must be known, to be considered.
        # The run of 30 frames that begins with frame 30 s + f is at [slot, f, s].
        self._table = np.zeros((most + _SPARE, FPS, _SECONDS, 7), np.float32)

    def choose(self, earlier: Sequence[Viewer], own: set[Any], frame: int) -> ChosenViewers:
        """Return the other viewers of a forecast. The arguments are those of `Sharers.others`."""
        if earlier is not self._earlier:
            self.offered |= {Candidate(x): None for x in earlier if x not in self._considered}
            self._earlier, self._considered = earlier, self._considered.union(earlier)
        if self.offered:
            self._update()
        viewers, rows = self._viewers, self._rows
        if not own.isdisjoint(self._names):
            kept = [k for k, x in enumerate(viewers) if own.isdisjoint(_names_of(x))]
            viewers, rows = [viewers[k] for k in kept], rows[kept]
        second, phase = divmod(frame - PAST * FPS - self._first_frame, FPS)
        moments = self._table[rows[: self._most], phase, second : second + PAST + FUTURE]
        return ChosenViewers(_Snapshot(viewers, moments), range(len(moments)))

    def _rank(self, candidate: Candidate) -> tuple[float, bytes]:
        """Return for how long a viewer is known from 10 s before the stretch, and a tie-break."""
        begin, end = candidate.span()
        known = min(end - self._start, AHEAD) - max(begin - self._start, 0)
        is_useful = known > -PAST and begin < self._start + AHEAD
        return float(known + PAST) if is_useful else 0.0, candidate.viewer.order[0]

    def _update(self) -> None:
        """Choose among the viewers who have a slot and those offered, and read what is new."""
        offered, self.offered = self.offered, {}
        ranks = {x: self._rank(x) for x in offered}
        if all(x not in self._slots and known < self._bar for x, (known, _) in ranks.items()):
            return
        ranks = self._ranks | ranks

        def with_tenure(candidate: Candidate) -> tuple[float, bytes]:
            known, order = ranks[candidate]
            return known + _TENURE * (candidate in self._slots), order

        useful = (x for x, (known, _) in ranks.items() if known > 0)
        chosen = sorted(useful, key=with_tenure, reverse=True)[: len(self._table)]
        self._ranks, is_full = {x: ranks[x] for x in chosen}, len(chosen) == len(self._table)
        self._bar = min(self._ranks.values())[0] + _TENURE if is_full else 0.0
        self._slots = {x: self._slots[x] for x in chosen if x in self._slots}
        self._read = {x: self._read[x] for x in self._slots}
        free = set(range(len(self._table))).difference(self._slots.values())
        changed = [x for x in chosen if x in offered]
        traces = iter(live.peek([x.log for x in changed if x.log]))
        for candidate in changed:
            if candidate not in self._slots:
                self._slots[candidate] = free.pop()
            viewer = candidate.viewer
            self._write(candidate, viewer.with_trace(next(traces)) if candidate.log else viewer)
        shown = [x for x in chosen if self._read[x].trace]
        self._viewers = [self._read[x] for x in shown]
        self._rows = np.array([self._slots[x] for x in shown], int)
        self._names = set().union(*map(_names_of, self._viewers))

    def _write(self, candidate: Candidate, viewer: Viewer) -> None:
        """Write a viewer's moments into their slot, from the first second that has changed."""
        trace, before = viewer.trace, self._read.get(candidate)
        self._read[candidate] = viewer
        unchanged = _same_until(trace, before.trace) if before else -math.inf
        second = int(max(unchanged - self._start + PAST - 1, 0))
        if not trace or second >= _SECONDS:
            return
        rows = self._table[self._slots[candidate], :, second:]
        first = self._first_frame + FPS * second
        count = min(_SECONDS - second, int(trace.time[-1] - first / FPS) + 1)
        rows[:, max(count, 0) :] = 0
        start, stop = trace.time.searchsorted([(first - 1) / FPS, first / FPS + count + 1])
        if count > 0:
            track = trace.track(first - 1, slice(max(start - _EARLIER_SAMPLES, 0), stop + 1))
            rows[:, :count] = runs_of([(track, first - 1)], first, count)[:, 0]


def _names_of(viewer: Viewer) -> tuple[Any, ...]:
    """Return everything by which a viewer may be recognised as the target."""
    return viewer, viewer.person, viewer.alias


def _same_until(trace: Trace, before: Trace) -> float:
    """Return the time of the last sample up to which a session's trace is as it was before."""
    if not (trace and before):
        return -math.inf
    start = before.time.searchsorted(trace.time[0])
    count = min(len(trace), len(before) - start)
    old, new = slice(start, start + count), slice(count)
    differs = (before.time[old] != trace.time[new]) | (before.lon[old] != trace.lon[new])
    same = int(differs.argmax()) if differs.any() else count
    return trace.time.item(same - 1) if same else -math.inf

"""The one account of playback, which says what a log's pauses, seeks and lost tracking mean.

`Trace`, the trace tables and the data sets' builders all follow it.

- Stale rows, which a player logged before it reset its clock, are dropped.
- Where a stretch of video was watched twice, the later pass stands.
- Placeholders for lost tracking are dropped.
- Of the rows that were logged during a pause or a stall, the newest stands.
- After a pause, a seek or a gap there is a break: the viewer's history starts anew.
"""

import enum
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from fovjax.data.viewing import MAX_GAP_SECONDS, longest_step, usual_step
from fovjax.errors import InputError
from fovjax.traces import interleaving, passes, pauses, tracking
from fovjax.traces.passes import Angle, Times

LEAP, LEAP_SPEED = 10.0, 360.0  # No head moves by more degrees plus degrees a second than these.
_NOT_BEGUN = -1.0  # A time up to this may be a code which says that playback has not begun.
# These two limits keep a log of garbage from taking quadratic time.
_MOST_RESETS, _MOST_SEEKS = 10, 1000


class Cause(enum.StrEnum):
    """Why rows were dropped, in words that follow "Dropped 3 of 100 rows"."""

    STALE = "that are stale, with a time that was never played"
    REWATCHED = "of a stretch that was watched again after a seek"
    LOST = "for lost tracking"
    PAUSED = "of a pause or a stall, whose newest direction counts"
    FROZEN = "at which the session's clock stood still"


class Playback(NamedTuple):
    """What stands of a log.

    Attributes:
        rows: The indices of the rows that stand, sorted by time. Several may share a time.
        breaks: The positions in `rows` at which the viewer's history starts anew, apart from 0.
        pauses: The positions in `rows` of the row that stands of each pause.
        now: The video time that playback has reached. After a seek back, other rows are later.
        dropped: The indices of the rows that were dropped, by cause.
    """

    rows: Int[np.ndarray, " kept"]
    breaks: Int[np.ndarray, " breaks"]
    pauses: Int[np.ndarray, " pauses"]
    now: float
    dropped: dict[Cause, np.ndarray]


def follow(
    time: Times,
    angle: Angle,
    doubtful: Bool[np.ndarray, " rows"],
    *,
    session: bool = False,
    first_only: bool = False,
    is_tail: bool = False,
) -> Playback:
    """Work out what was played from one viewing's rows, given in the order they were logged.

    Args:
        time: The time of each row, in seconds.
        angle: Gives the angle between the directions of two rows.
        doubtful: Which rows may be placeholders for lost tracking. See `tracking.judge`.
        session: Whether the times are from a wall clock. That never pauses, so rows at which it
            stands still have no known time.
        first_only: How to thin the rows of a clock that jitters or ticks slowly. If True, rows that
            a later row undercuts are dropped, the first row of each time stands, and a stall as
            short as the jitter is no pause. The published test sets are defined that way. If False,
            all those rows stand, unless `pauses.ticks_slowly`.
        is_tail: Whether the log's earlier rows have been forgotten, as a live log's are.

    Raises:
        InputError: If several movements are mixed, or the rows of a pause or of a slow clock are
            shuffled.
    """
    if _is_plain(time) and not doubtful.any():  # A live player asks this for every forecast.
        rows = np.arange(len(time), dtype=np.int32)
        interleaving.check(time, angle, rows)
        return Playback(rows, rows[:0], rows[:0], float(time[-1]), {})
    account = _Account(time, angle)
    if len(time) > 1:
        if not (time[1:] >= time[:-1]).all():
            account.find_passes(doubtful, first_only, is_tail)
        account.drop_before_start(session)
        account.drop_lost(doubtful)  # This comes first, so that lost rows replace no real ones.
        account.drop_rewatched()
        account.check()
        account.drop_paused(session, brief=not first_only)
    if first_only or account.ticks_slowly(is_tail):
        account.keep(np.diff(account.times, prepend=-np.inf) > 0)
    return account.playback()


def irregular(
    time: Times, angle: Angle, starts: Int[np.ndarray, " logs"]
) -> Bool[np.ndarray, " rows"]:
    """Mark the rows whose time or movement may give `follow` something to do or to refuse.

    Several logs may be laid end to end. `starts` has the index of each one's first row.
    """
    steps = time - np.concatenate([time[:1], time[:-1]])
    steps[starts] = MAX_GAP_SECONDS
    marked = ~_runs_on(steps) | (time <= _NOT_BEGUN)
    if len(time) >= interleaving.REACH:
        mixed = interleaving.mixed_spans(steps[1:], angle, np.arange(len(time)))
        marked[: len(mixed)] |= mixed
    return marked


def _is_plain(time: Times) -> bool:
    """Return whether time runs on from row to row, with no pause, seek, gap or code."""
    return bool(len(time) > 1 and time[0] > _NOT_BEGUN and _runs_on(time[1:] - time[:-1]).all())


def _runs_on(steps: Times) -> Bool[np.ndarray, " rows"]:
    return (steps > pauses.CREEP) & (steps <= MAX_GAP_SECONDS)


class _Account:
    """Holds the rows of a log that still stand, while one rule after another is applied.

    Attributes:
        rows: The indices of those rows.
        times: The time of each of them.
        passes: The pass to which each of them belongs. See `fovjax.traces.passes`.
        order: 1 if the log has its oldest row first, -1 if its newest, and 0 if it is shuffled.
        resumed: The indices of the rows before which playback was paused.
    """

    def __init__(self, time: Times, angle: Angle) -> None:
        self.angle = angle
        self.rows, self.times = np.arange(len(time), dtype=np.int32), time
        self.passes = np.broadcast_to(np.int32(0), len(time))
        self.order = 1
        self.resumed = np.zeros(0, int)
        self.dropped: dict[Cause, np.ndarray] = {}

    def keep(self, kept: np.ndarray, cause: Cause | None = None) -> None:
        """Keep the rows that a mask or a permutation selects, and count the rest under a cause."""
        if cause and not kept.all():
            earlier = self.dropped.get(cause, self.rows[:0])
            self.dropped[cause] = np.append(earlier, self.rows[~kept])
        if kept.dtype != bool or not kept.all():
            self.rows = self.rows[kept]
            self.times = self.times[kept]
            self.passes = self.passes[kept]

    def find_passes(
        self, doubtful: Bool[np.ndarray, " rows"], first_only: bool, is_tail: bool
    ) -> None:
        """Divide the rows into passes, drop the stale ones, and sort each pass by time."""
        if passes.newest_first(self.times):
            self.order, self.rows, self.times = -1, self.rows[::-1], self.times[::-1]
        for _ in range(_MOST_RESETS):  # Dropping stale rows may leave more at the log's start.
            self.passes, stale, shuffled = passes.find(self.times, self.angle, self.rows, is_tail)
            if first_only and (undercut := stale & _undercut(self.times)).any():
                stale = undercut
            last = self.passes == self.passes[-1]
            if self.passes[-1] and doubtful[self.rows[last]].all() and not self.times[last].any():
                self.keep(~last, Cause.LOST)  # The logger wrote zeros for the time as well.
            elif stale.any():
                self.keep(~stale, Cause.STALE)
            else:
                break
        if shuffled:
            self.order = 0
        elif first_only:
            each = np.split(self.times, np.flatnonzero(np.diff(self.passes)) + 1)
            self.keep(~np.concatenate([_undercut(time) for time in each]))
        if ((self.times[1:] < self.times[:-1]) & (self.passes[1:] == self.passes[:-1])).any():
            self.keep(np.lexsort([self.times, self.passes]))

    def drop_before_start(self, session: bool) -> None:
        """Drop rows whose time, such as -1, says that playback had not begun.

        On a session's clock, a first time that lies far before the rest is such a row too.
        """
        earliest = self.times.min()
        if (session or earliest <= _NOT_BEGUN) and (later := self.times > earliest).sum() > 1:
            rest = self.times[later]
            gap = longest_step(rest) if session else 2 * usual_step(rest)
            if rest.min() - earliest > gap and (session or rest.min() >= 0):
                self.keep(later, Cause.STALE)

    def drop_lost(self, doubtful: Bool[np.ndarray, " rows"]) -> None:
        """Drop the placeholders for lost tracking."""
        if (doubtful := doubtful[self.rows]).any():
            time, follows = self.times, self.passes[1:] == self.passes[:-1]
            self.keep(~tracking.lost(time, self.angle, self.rows, doubtful, follows), Cause.LOST)

    def drop_rewatched(self) -> None:
        """Drop the rows of stretches that a later pass covers, and sort the rest by time."""
        if self.passes[0] == self.passes[-1]:
            return
        seeks = self.passes[1:] != self.passes[:-1]
        if seeks.sum() > _MOST_SEEKS:
            raise InputError(
                f"Time steps back {seeks.sum():,} times, which is too often for a viewer's seeks. "
                "If several viewers, videos or viewings are mixed, keep them apart."
            )
        # A run is a stretch that one pass covers without a gap.
        ends = np.flatnonzero(seeks | (np.diff(self.times) > longest_step(self.times)))
        first, last = np.append(0, ends + 1), np.append(ends, len(self.times) - 1)
        # An earlier row right beside a run's end would be taken for a pause there.
        lows, highs = self.times[first] - pauses.CREEP, self.times[last] + pauses.CREEP
        runs = zip(self.passes[first], lows, highs, strict=True)
        self.keep(np.argsort(self.times, kind="stable").astype(np.int32))
        latest = np.zeros_like(self.passes)
        for number, low, high in runs:
            latest[self.times.searchsorted(low) : self.times.searchsorted(high, "right")] = number
        self.keep(self.passes >= latest, Cause.REWATCHED)

    def check(self) -> None:
        """Check that the rows show one movement, and that a pause's newest row can be told."""
        time = self.times
        if not self.order:
            first, paused = pauses.find(time, self.angle, self.rows, brief=True)
            count = np.diff(first, append=len(time))
            turned = self.angle(np.repeat(self.rows[first], count), self.rows) > pauses.TURNED
            if (unknown := turned & np.repeat(paused, count)).any():
                raise InputError(
                    f"The head turns while time stands at {time[unknown][0]:g} s, and the rows are "
                    "shuffled, so its newest direction is unknown. Keep the order of logging."
                )
        interleaving.check(time, self.angle, self.rows)

    def drop_paused(self, session: bool, brief: bool) -> None:
        """Keep only the newest row of each pause, or the oldest if a session's clock froze."""
        time = self.times
        first, paused = pauses.find(time, self.angle, self.rows, brief)
        if not (paused.any() and self.order):
            return
        count = np.diff(first, append=len(time))
        order = -self.order if session else self.order
        standing = order * np.maximum.reduceat(order * self.rows, first)
        if session and len(first) == 1:
            standing[:] = -1  # This clock never ran, so not even the first row's time is known.
        kept = ~np.repeat(paused, count) | (self.rows == np.repeat(standing, count))
        self.keep(kept, Cause.FROZEN if session else Cause.PAUSED)
        self.resumed = self.resumed if session else standing[paused]

    def ticks_slowly(self, is_tail: bool) -> bool:
        """Return whether only the first row of each time counts.

        Raises:
            InputError: If so, but the rows of a time differ and their order is lost.
        """
        is_cut = is_tail or np.isin(self.rows[:1], self.resumed).any()
        is_slow = pauses.ticks_slowly(self.times, bool(is_cut))
        if is_slow and not self.order:
            shared = np.flatnonzero(np.diff(self.times) == 0)
            if self.angle(self.rows[shared], self.rows[shared + 1]).any():
                raise InputError(
                    "The clock ticks slowly and the rows are shuffled, so it is unknown which row "
                    "of a tick was taken at its time. Keep the order of logging."
                )
        return is_slow

    def playback(self) -> Playback:
        """Return the rows that stand, with the breaks between them."""
        rows, time = self.rows, self.times
        longest, steps = longest_step(time), np.diff(time)
        broken = (self.passes[1:] != self.passes[:-1]) | (steps > longest)
        paused = np.flatnonzero(np.isin(rows, self.resumed))
        if len(paused):
            broken[paused[paused > 0] - 1] = True
            # The head may have moved on between the last row of a pause and the next one.
            on = paused[paused < len(steps)]
            broken[on] |= self.angle(rows[on], rows[on + 1]) > LEAP + LEAP_SPEED * steps[on]
        broken &= steps > 0
        now = float(time[self.passes == self.passes.max()][-1]) if len(rows) else 0.0
        return Playback(rows, np.flatnonzero(broken) + 1, paused, now, self.dropped)


def _undercut(time: Times) -> Bool[np.ndarray, " rows"]:
    """Return which rows are followed, sooner or later, by a row with an earlier time."""
    return time > np.minimum.accumulate(time[::-1])[::-1]

"""The one account of playback, which says what a log's pauses, seeks and lost tracking mean.

`Trace`, sessions, the trace tables, the data sets' builders and the ONNX graph all follow it. For
the graph it is traced with JAX, as `fovjax.data.columns` explains, and then it raises no error.

- Stale rows, which a player logged before it reset its clock, are dropped.
- Where a stretch of video was watched twice, the later pass stands.
- Placeholders for lost tracking are dropped, but the clock runs on through them.
- Of the rows that were logged during a pause or a stall, the newest stands.
- After a pause, a seek or a gap there is a break: the viewer's history starts anew.
"""

import enum
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fovjax.data import columns
from fovjax.data.columns import Mask, Scalar, Times, at, following, is_row, possibly, previous
from fovjax.data.viewing import MAX_GAP_SECONDS, longest_step, usual_step
from fovjax.errors import InputError
from fovjax.traces import interleaving, passes, pauses, tracking
from fovjax.traces.passes import Angle
from fovjax.traces.tracking import Doubt

LEAP, LEAP_SPEED = 10.0, 360.0  # No head moves by more degrees plus degrees a second than these.
_NOT_BEGUN = -1.0  # A time up to this may be a code which says that playback has not begun.
# These two limits keep a log of garbage from taking quadratic time.
_MOST_RESETS, _MOST_SEEKS = 10, 1000
# A graph has no loops. It drops stale rows in so many rounds, and heeds so many of the last runs.
_TRACED_RESETS, _TRACED_RUNS = 3, 8
LATE = 2.0  # A live player's packet or request may be so many seconds behind its newest sample.
_NO_TIMES = np.zeros(0)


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
        newest: The time of the newest row that stands. After a seek back, other rows are later.
        now: The video time that playback has reached. It is `newest`, unless tracking is lost.
        dropped: The indices of the rows that were dropped, by cause.
    """

    rows: Int[Any, " kept"]
    breaks: Int[Any, " breaks"]
    pauses: Int[Any, " pauses"]
    newest: Scalar
    now: Scalar
    dropped: dict[Cause, np.ndarray]


def follow(
    time: Times,
    angle: Angle,
    doubt: Doubt,
    blank: Float[Any, " blanks"] = _NO_TIMES,
    *,
    session: bool = False,
    first_only: bool = False,
    is_tail: bool = False,
) -> Playback:
    """Work out what was played from one viewing's rows, given in the order they were logged.

    Args:
        time: The time of each row that has a direction, in seconds.
        angle: Gives the angle between the directions of two rows.
        doubt: Which rows may be placeholders for lost tracking. See `tracking.judge`.
        blank: The times of the rows that were logged after all those, and have no direction.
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
    is_traced = not isinstance(time, np.ndarray)
    if not (is_traced or len(blank)) and len(time) and is_plain(time, doubt):
        rows = columns.numbered(time)  # A live player gets here for every forecast.
        interleaving.check(time, angle, rows)
        return Playback(rows, rows[:0], rows[:0], float(time[-1]), float(time[-1]), {})
    account = _Account(time, angle, doubt)
    if is_traced or len(time) > 1:
        if possibly((time[1:] < time[:-1]).any()):
            account.find_passes(doubt, first_only, is_tail)
        account.drop_before_start(session)
        account.drop_lost(doubt)  # This comes first, so that lost rows replace no real ones.
        account.drop_rewatched()
        if not is_traced:
            account.check()
        account.drop_paused(session, brief=not first_only)
        account.thin_ticks(first_only, is_tail)
    played = account.playback()
    return played._replace(now=account.clock(time, blank, played.newest))


def blank_from(has_direction: Mask) -> Scalar:
    """Return the index from which on no row of a log has a direction."""
    return ((columns.numbered(has_direction) + 1) * has_direction).max(initial=0)


def irregular(
    time: Times, angle: Angle, starts: Int[np.ndarray, " logs"]
) -> Bool[np.ndarray, " rows"]:
    """Mark the rows whose time or movement may give `follow` something to do or to refuse.

    Several logs may be laid end to end. `starts` has the index of each one's first row.
    """
    steps = time - np.concatenate([time[:1], time[:-1]])
    steps[starts] = MAX_GAP_SECONDS
    marked = (steps <= pauses.CREEP) | (steps > MAX_GAP_SECONDS) | (time <= _NOT_BEGUN)
    if len(time) >= interleaving.REACH:
        mixed = interleaving.mixed_spans(steps[1:], angle, np.arange(len(time)))
        marked[: len(mixed)] |= mixed
    return marked


def is_plain(time: Times, doubt: Doubt) -> Scalar:
    """Return whether all rows of a log stand, as it has no pause, seek, gap or placeholder."""
    steps = time[1:] - time[:-1]
    stands = (steps <= pauses.CREEP).any()
    if possibly(stands):  # The log may merely be very fast.
        span = time.__array_namespace__().nansum(steps)
        longest = columns.largest(steps, is_row(steps))
        stands = (steps <= pauses.creep_beside(longest, span)).any()
    return (time[0] > _NOT_BEGUN) & ~(stands | (steps > MAX_GAP_SECONDS).any() | doubt.any())


class _Account:
    """Holds the rows of a log that still stand, while one rule after another is applied.

    Attributes:
        rows: The indices of those rows.
        times: The time of each of them.
        passes: The pass to which each of them belongs. See `fovjax.traces.passes`.
        paused: Whether each of them is the one that stands of a pause.
        found: Whether each of them is the first after lost tracking.
        order: 1 if the log has its oldest row first, -1 if its newest, and 0 if it is shuffled.
    """

    def __init__(self, time: Times, angle: Angle, doubt: Doubt) -> None:
        self.xp = xp = time.__array_namespace__()
        self.angle, self.rows, self.times = angle, columns.numbered(time), time
        self.passes, self.paused = xp.zeros_like(self.rows), xp.zeros(time.size, bool)
        self.found = doubt == tracking.FOUND
        self.order: Scalar = np.int32(1)
        self.dropped: dict[Cause, np.ndarray] = {}

    def take(self, index: Int[Any, " taken"]) -> None:
        """Keep the rows at some positions, in that order."""
        self.rows, self.times = at(self.rows, index), at(self.times, index)
        self.passes, self.paused = at(self.passes, index), at(self.paused, index)
        self.found = at(self.found, index)

    def drop(self, gone: Mask, cause: Cause | None = None) -> None:
        """Drop the rows that a mask selects, and count them under a cause."""
        if cause and columns.certainly(gone.any()):
            self.dropped[cause] = np.append(self.dropped.get(cause, self.rows[:0]), self.rows[gone])
        if possibly(gone.any()):
            self.take(columns.indices(~gone))

    def find_passes(self, doubt: Doubt, first_only: bool, is_tail: bool) -> None:
        """Divide the rows into passes, drop the stale ones, and sort each pass by time."""
        xp, is_reversed = self.xp, passes.newest_first(self.times)
        if possibly(is_reversed):
            is_real = is_row(self.times)
            self.take(xp.where(is_reversed & is_real, is_real.sum() - 1 - self.rows, self.rows))
        # Dropping stale rows may leave more at the log's start.
        for _ in range(_MOST_RESETS if xp is np else _TRACED_RESETS):
            self.passes, stale, shuffled = passes.find(self.times, self.angle, self.rows, is_tail)
            if first_only and (undercut := stale & _undercut(self.times)).any():
                stale = undercut
            # A logger that has lost track may write zeros for the time as well.
            last = self._in_last_pass()
            is_zeros = (at(doubt, self.rows) > tracking.SURE) & (self.times == 0)
            lost = last & (self.passes > 0) & (is_zeros | ~last).all()
            if not possibly((lost | stale).any()):
                break
            cause = Cause.LOST if columns.certainly(lost.any()) else Cause.STALE
            self.drop(lost | (stale & ~lost.any()), cause)
        self.order = xp.where(shuffled, 0, xp.where(is_reversed, -1, 1))
        if first_only and not shuffled:
            each = np.split(self.times, np.flatnonzero(np.diff(self.passes)) + 1)
            self.drop(np.concatenate([_undercut(time) for time in each]))
        if possibly((self._follows() & (columns.steps_from(self.times) < 0)).any()):
            self.take(columns.order_by(self.passes, self.times))

    def drop_before_start(self, session: bool) -> None:
        """Drop rows whose time, such as -1, says that playback had not begun.

        On a session's clock, a first time that lies far before the rest is such a row too.
        """
        earliest = columns.smallest(self.times, is_row(self.times))
        if possibly(is_code := session | (earliest <= _NOT_BEGUN)):
            later = self.times > earliest
            rest = at(self.times, columns.indices(later))
            start = columns.smallest(self.times, later)
            is_apart = start - earliest > (longest_step(rest) if session else 2 * usual_step(rest))
            is_stale = is_code & (later.sum() > 1) & is_apart & (session | (start >= 0))
            self.drop(is_stale & ~later, Cause.STALE)

    def drop_lost(self, doubt: Doubt) -> None:
        """Drop the placeholders for lost tracking."""
        if possibly(((doubt := at(doubt, self.rows)) > tracking.SURE).any()):
            lost = tracking.lost(self.times, self.angle, self.rows, doubt, self._follows())
            self.found |= previous(lost, False)
            self.drop(lost, Cause.LOST)

    def drop_rewatched(self) -> None:
        """Drop the rows of stretches that a later pass covers, and sort the rest by time."""
        time, seeks = self.times, ~self._follows()
        if not possibly(seeks[:-1].any()):
            return
        if columns.certainly(seeks[:-1].sum() > _MOST_SEEKS):
            raise InputError(
                f"Time steps back {seeks[:-1].sum():,} times, which is too often for a viewer's "
                "seeks. If several viewers, videos or viewings are mixed, keep them apart."
            )
        # A run is a stretch that one pass covers without a gap.
        ends = is_row(time) & (seeks | ~(columns.steps_from(time) <= longest_step(time)))
        first, last = columns.indices(previous(ends, True)), columns.indices(ends)
        # An earlier row right beside a run's end would be taken for a pause there.
        runs = at(self.passes, first), at(time, first) - pauses.CREEP, at(time, last) + pauses.CREEP
        self.take(columns.order_by(time))
        self.drop(self.passes < _latest_pass(self.times, runs, ends.sum()), Cause.REWATCHED)

    def check(self) -> None:
        """Check that the rows show one movement, and that a pause's newest row can be told."""
        time, rows = self.times, self.rows
        if (rows[1:] < rows[:-1]).any():
            tick, first, paused = pauses.find(time, self.angle, rows, brief=True)
            if self.order:  # Sorting by a clock that wobbles in a pause has shuffled those rows.
                rows = rows[np.lexsort([self.order * rows * paused[tick], tick])]
            elif (unknown := paused[tick] & self._has_turned(first[tick])).any():
                raise InputError(
                    f"The head turns while time stands at {time[unknown][0]:g} s, and the rows are "
                    "shuffled, so its newest direction is unknown. Keep the order of logging."
                )
        interleaving.check(time, self.angle, rows)

    def drop_paused(self, session: bool, brief: bool) -> None:
        """Keep only the newest row of each pause, or the oldest if a session's clock froze."""
        tick, first, paused = pauses.find(self.times, self.angle, self.rows, brief)
        if not possibly((paused := paused & (self.order != 0)).any()):
            return
        age = (-self.order if session else self.order) * self.rows
        age = self.xp.where(is_row(self.times), age, np.nan)
        stands, paused = age == at(columns.maxima(age, first, tick), tick), at(paused, tick)
        if session:  # If this clock never ran, not even the first row's time is known.
            self.drop(paused & ~(stands & (len(first) > 1)), Cause.FROZEN)
        else:
            self.paused = paused & stands
            self.drop(paused & ~stands, Cause.PAUSED)

    def thin_ticks(self, always: bool, is_tail: bool) -> None:
        """Keep only the first row of each time, if the clock ticks slowly or `always`.

        Raises:
            InputError: If it ticks slowly, but the rows of a time differ and their order is lost.
        """
        if not possibly((shared := columns.steps_to(self.times) == 0).any()):
            return
        is_slow = always or pauses.ticks_slowly(self.times, is_tail | self.paused[0])
        is_unordered = not always and columns.certainly(is_slow & (self.order == 0))
        if is_unordered and passes.moves(self.angle, self.rows)[:-1][shared[1:]].any():
            raise InputError(
                "The clock ticks slowly and the rows are shuffled, so it is unknown which row of a "
                "tick was taken at its time. Keep the order of logging."
            )
        self.drop(shared & is_slow)

    def playback(self) -> Playback:
        """Return the rows that stand, with the breaks between them."""
        xp, rows, time = self.xp, self.rows, self.times
        steps = columns.steps_from(time)
        ends = ~self._follows() | (steps > longest_step(time)) | following(self.paused, False)
        # The head may have moved on after a pause's last row, or in a pause that was not tracked.
        if possibly((unseen := self.paused | following(self.found, False)).any()):
            ends |= unseen & (passes.moves(self.angle, rows) > LEAP + LEAP_SPEED * steps)
        breaks = columns.indices(previous(ends & (steps > 0), False))
        newest = xp.where(is_row(time).any(), columns.largest(time, self._in_last_pass()), 0.0)
        return Playback(rows, breaks, columns.indices(self.paused), newest, newest, self.dropped)

    def clock(self, time: Times, blank: Float[Any, " blanks"], newest: Scalar) -> Scalar:
        """Return where playback stands, given the times of the whole log and of its newest row.

        The rows after the last that stands have lost track, or their time is a glitch. They move
        the clock only where they show it running, and a late packet does not set it back.
        """
        xp, row = self.xp, columns.numbered(time)
        last = columns.largest(self.rows, is_row(self.times))
        rest = xp.concatenate([xp.where(row >= last, time, np.nan), blank])
        rest = at(rest, columns.indices(is_row(rest)))
        steps = columns.steps_to(rest)
        runs = (steps > 0) & (steps <= longest_step(self.times)) & (self.order == 1)
        final = columns.numbered(rest) == columns.largest(columns.numbered(rest), runs)
        now = columns.largest(rest, final)
        return xp.where(runs.any() & ((now > newest) | (now < newest - LATE)), now, newest)

    def _has_turned(self, since: Int[np.ndarray, " rows"]) -> Mask:
        return self.angle(self.rows[since], self.rows) > pauses.TURNED

    def _follows(self) -> Mask:
        """Return whether the row after each row is from the same pass."""
        return self.passes == following(self.passes, -1)

    def _in_last_pass(self) -> Mask:
        is_real = is_row(self.times)
        return is_real & (self.passes == (self.passes * is_real).max(initial=0))


def _latest_pass(time: Times, runs: tuple[Any, ...], count: Scalar) -> Int[Any, " rows"]:
    """Return the last pass that covers each of some sorted times.

    Each of `count` runs is given by its pass, and by the earliest and latest time that it covers.
    """
    if not isinstance(time, np.ndarray):
        number, low, high = (at(x, count - 1 - np.arange(_TRACED_RUNS))[:, None] for x in runs)
        return (number * ((time[None] >= low) & (time[None] <= high))).max(axis=0)
    latest = np.zeros(len(time), np.int32)
    for number, low, high in zip(*runs, strict=True):
        latest[time.searchsorted(low) : time.searchsorted(high, "right")] = number
    return latest


def _undercut(time: Times) -> Bool[np.ndarray, " rows"]:
    """Return which rows are followed, sooner or later, by a row with an earlier time."""
    return time > np.minimum.accumulate(time[::-1])[::-1]

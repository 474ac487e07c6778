"""Applies the rules of playback, which say what a log's pauses, seeks and lost tracking mean.

`Trace`, sessions, trace tables, the data sets' builders and the ONNX graph all call `follow`. For
the graph it is traced with JAX, as `fovjax.data.columns` explains, and then it raises no error.

- Rows with no direction and placeholders for lost tracking are dropped, but still move the clock.
- Stale rows, which a player logged before it reset its clock, are dropped.
- Where a stretch of video was watched twice, the later pass is kept.
- Of the rows that were logged during a pause or a stall, the newest is kept.
- After a pause, a seek or a gap there is a break: the viewer's history starts anew.
"""

import enum
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from fovjax.data import columns
from fovjax.data.columns import Mask, Scalar, Times, at, following, is_row, possibly, previous
from fovjax.data.viewing import MAX_GAP_SECONDS, longest_step, usual_step
from fovjax.errors import InputError
from fovjax.traces import interleaving, passes, pauses, tracking
from fovjax.traces.rows import Angle, Rows
from fovjax.traces.tracking import MISSING, SURE, Doubt

LATE = 2.0  # A live player's packet or request may be this many seconds behind its newest sample.
NOT_BEGUN = -1.0  # A time up to this may be a code which says that playback has not begun.
_LEAP, _LEAP_SPEED = 10.0, 360.0  # A head moves at most `_LEAP + _LEAP_SPEED * seconds` degrees.
# These two limits keep a log of garbage from taking quadratic time.
_MOST_RESETS, _MOST_SEEKS = 10, 1000
# A graph has no loops, so it fixes the rounds of dropping stale rows, and the last runs it reads.
_TRACED_RESETS, _TRACED_RUNS = 3, 8


class Cause(enum.StrEnum):
    """Why rows were dropped, in words that follow "Dropped 3 of 100 rows"."""

    STALE = "that are stale, with a time that was never played"
    REWATCHED = "of a stretch that was watched again after a seek"
    LOST = "for lost tracking"
    PAUSED = "of a pause or a stall, whose newest direction counts"
    FROZEN = "at which the session's clock stood still"


class Playback(NamedTuple):
    """Says which rows of a log are kept, and where playback was interrupted.

    Attributes:
        rows: The indices of the kept rows, sorted by time. Several may share a time.
        breaks: The positions in `rows` at which the viewer's history starts anew, apart from 0.
        pauses: The positions in `rows` of the one row that is kept of each pause.
        newest: The time of the newest kept row. After a seek back, other rows have later times.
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
    *,
    session: bool = False,
    first_only: bool = False,
    is_tail: bool = False,
) -> Playback:
    """Work out what was played from one viewing's rows, given in the order they were logged.

    Args:
        time: The time of each row, in seconds.
        angle: Gives the degrees between the directions of two rows, by their indices.
        doubt: Each row's grade of suspected tracking loss, from `tracking.judge`.
        session: Whether the times are from a wall clock, as with the table option `clock=session`.
            Such a clock never pauses, so rows at which it stands still are dropped.
        first_only: Whether to thin the rows as the published test sets do. A row is then dropped
            if a later one has an earlier time, only the first row of each time is kept, and a stall
            under 0.25 s is no pause.
        is_tail: Whether the log's earlier rows have been forgotten, as a live log's are.

    Returns:
        The rows that are kept, the breaks between them, and the time that playback has reached.

    Raises:
        InputError: If the rows mix several movements, or their order matters and is shuffled.
    """
    log, is_traced = Rows.of(time, angle), not isinstance(time, np.ndarray)
    if not is_traced and len(time) and not doubt.any() and is_steady(time):
        interleaving.check(log)  # A live player gets here for every forecast.
        none, newest = log.in_log[:0], float(time[-1])
        return Playback(log.in_log, none, none, newest, newest, {})
    kept = _Kept(log, doubt)
    if is_traced or len(kept.time) > 1:
        if possibly((kept.time[1:] < kept.time[:-1]).any()):
            kept.find_passes(first_only, is_tail)
        kept.drop_before_start(session)
        kept.drop_placeholders()  # This comes first, so that they replace no real rows.
        kept.drop_rewatched()
        ticks = pauses.find(kept.rows, counts_short_stalls=not first_only)
        if not is_traced:
            kept.check(ticks)
        kept.drop_paused(ticks, session)
        kept.thin_ticks(first_only, is_tail)
    return kept.playback()


def is_steady(time: Times) -> Scalar:
    """Return whether time advances at every row of a log, with no pause, seek or gap."""
    steps = time[1:] - time[:-1]
    stops = (steps <= pauses.CREEP).any()
    if possibly(stops):  # The log may merely be very fast.
        span = time.__array_namespace__().nansum(steps)
        stops = (steps <= pauses.creep(columns.largest(steps, is_row(steps)), span)).any()
    return (time[0] > NOT_BEGUN) & ~(stops | (steps > MAX_GAP_SECONDS).any())


class _Kept:
    """Holds the rows of a log that are still kept, while one rule after another is applied.

    At the start, those are the rows that have a direction.

    Attributes:
        rows: The rows.
        passes: The number of each row's pass. See `fovjax.traces.passes`.
        paused: Whether each row is the one that is kept of a pause.
        regained: Whether each row is the first after lost tracking.
        order: 1 if the log has its oldest row first, -1 if its newest, and 0 if it is shuffled.
    """

    def __init__(self, log: Rows, doubt: Doubt) -> None:
        self.xp = xp = log.time.__array_namespace__()
        self._log, self._doubt, self.rows = log, doubt, log
        self.passes, self.paused = xp.zeros_like(log.in_log), xp.zeros(log.time.size, bool)
        self.regained = previous(doubt == MISSING, False) & (doubt == SURE)
        self.order: Scalar = np.int32(1)
        self.dropped: dict[Cause, np.ndarray] = {}
        self.drop((doubt == MISSING) | ~is_row(log.time), Cause.LOST)

    @property
    def time(self) -> Times:
        return self.rows.time

    def take(self, positions: Int[Any, " taken"]) -> None:
        """Keep the rows at some positions, in that order."""
        self.rows, self.passes = self.rows.take(positions), at(self.passes, positions)
        self.paused, self.regained = at(self.paused, positions), at(self.regained, positions)

    def drop(self, gone: Mask, cause: Cause | None = None) -> None:
        """Drop the rows that a mask selects, and list them under a cause if one is given."""
        if cause and columns.certainly(gone.any()):
            indices = self.rows.in_log[gone]
            self.dropped[cause] = np.append(self.dropped.get(cause, indices[:0]), indices)
        if possibly(gone.any()):
            self.take(columns.indices(~gone))

    def find_passes(self, first_only: bool, is_tail: bool) -> None:
        """Divide the rows into passes, drop the stale ones, and sort each pass by time."""
        xp, is_reversed = self.xp, passes.newest_first(self.time)
        if possibly(is_reversed):
            position, is_real = columns.numbered(self.time), is_row(self.time)
            self.take(xp.where(is_reversed & is_real, is_real.sum() - 1 - position, position))
        # Dropping stale rows may leave more at the log's start.
        for _ in range(_MOST_RESETS if xp is np else _TRACED_RESETS):
            self.passes, stale, shuffled = passes.find(self.rows, is_tail)
            if first_only and (undercut := stale & _undercut(self.time)).any():
                stale = undercut
            # A logger that has lost track may write zeros for the time as well.
            last = self._in_last_pass()
            is_zeros = (at(self._doubt, self.rows.in_log) > SURE) & (self.time == 0)
            lost = last & (self.passes > 0) & (is_zeros | ~last).all()
            if not possibly((lost | stale).any()):
                break
            cause = Cause.LOST if columns.certainly(lost.any()) else Cause.STALE
            self.drop(lost | (stale & ~lost.any()), cause)
        self.order = xp.where(shuffled, 0, xp.where(is_reversed, -1, 1))
        if first_only and not shuffled:
            each = np.split(self.time, np.flatnonzero(np.diff(self.passes)) + 1)
            self.drop(np.concatenate([_undercut(time) for time in each]))
        if possibly((self._pass_goes_on() & (columns.steps_from(self.time) < 0)).any()):
            self.take(columns.order_by(self.passes, self.time))

    def drop_before_start(self, session: bool) -> None:
        """Drop rows whose time, such as -1, says that playback had not begun.

        With a wall clock, the rows of the earliest time are dropped if a gap follows them.
        """
        earliest = columns.smallest(self.time, is_row(self.time))
        if possibly(may_be_stale := session | (earliest <= NOT_BEGUN)):
            later = self.time > earliest
            rest, start = at(self.time, columns.indices(later)), columns.smallest(self.time, later)
            is_apart = start - earliest > (longest_step(rest) if session else 2 * usual_step(rest))
            is_stale = may_be_stale & (later.sum() > 1) & is_apart & (session | (start >= 0))
            self.drop(is_stale & ~later, Cause.STALE)

    def drop_placeholders(self) -> None:
        """Drop the rows whose values, such as zeros, stand for lost tracking."""
        doubt = at(self._doubt, self.rows.in_log)
        if possibly((doubt > SURE).any()):
            lost = tracking.placeholders(self.rows, doubt, self._pass_goes_on())
            self.regained |= previous(lost, False)
            self.drop(lost, Cause.LOST)

    def drop_rewatched(self) -> None:
        """Drop the rows of stretches that a later pass covers, and sort the rest by time."""
        time, seeks = self.time, ~self._pass_goes_on()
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
        self.drop(self.passes < _latest_pass(self.time, runs, ends.sum()), Cause.REWATCHED)

    def check(self, ticks: pauses.Ticks) -> None:
        """Refuse rows that mix movements, or that are shuffled while the head turns in a pause."""
        rows, (tick, first, paused) = self.rows, ticks
        if paused.any() and self.order:
            # Sorting by a clock that wobbles in a pause has shuffled those rows.
            as_logged = np.lexsort([self.order * rows.in_log * paused[tick], tick])
            rows = rows._replace(in_log=rows.in_log[as_logged])
        elif paused.any():
            turned = rows.degrees(first[tick], columns.numbered(tick)) > pauses.TURNED
            if len(times := rows.time[paused[tick] & turned]):
                raise InputError(
                    f"The head turns while time stands at {times[0]:g} s, and the rows are "
                    "shuffled, so its newest direction is unknown. Keep the order of logging."
                )
        interleaving.check(rows)

    def drop_paused(self, ticks: pauses.Ticks, session: bool) -> None:
        """Keep only the newest row of each pause, or the oldest if a wall clock froze."""
        tick, first, paused = ticks
        if not possibly((paused := paused & (self.order != 0)).any()):
            return
        rank = (-self.order if session else self.order) * self.rows.in_log
        rank = self.xp.where(is_row(self.time), rank, np.nan)
        chosen, paused = rank == at(columns.maxima(rank, first, tick), tick), at(paused, tick)
        if session:  # If this clock never ran, not even the first row's time is known.
            self.drop(paused & ~(chosen & (len(first) > 1)), Cause.FROZEN)
        else:
            self.paused = paused & chosen
            self.drop(paused & ~chosen, Cause.PAUSED)

    def thin_ticks(self, always: bool, is_tail: bool) -> None:
        """Keep only the first row of each time, if the clock is updated less often than sampled.

        `always` does so for any clock, and `is_tail` says that earlier rows have been forgotten.

        Raises:
            InputError: If the rows of such a clock are out of order, so that the first is unknown.
        """
        if not possibly((repeated := columns.steps_to(self.time) == 0).any()):
            return
        is_slow = always or pauses.ticks_slowly(self.time, is_tail | self.paused[0])
        is_unordered = not always and columns.certainly(is_slow & (self.order == 0))
        if is_unordered and self.rows.moves()[:-1][repeated[1:]].any():
            raise InputError(
                "The clock ticks slowly and the rows are shuffled, so it is unknown which row of a "
                "tick was taken at its time. Keep the order of logging."
            )
        self.drop(repeated & is_slow)

    def playback(self) -> Playback:
        """Return the rows that are kept, with the breaks between them."""
        xp, time, steps = self.xp, self.time, columns.steps_from(self.time)
        ends = ~self._pass_goes_on() | (steps > longest_step(time)) | following(self.paused, False)
        # The head may have moved on after a pause's last row, or in a pause that was not tracked.
        if possibly((unseen := self.paused | following(self.regained, False)).any()):
            ends |= unseen & (self.rows.moves() > _LEAP + _LEAP_SPEED * steps)
        breaks = columns.indices(previous(ends & (steps > 0), False))
        newest = xp.where(is_row(time).any(), columns.largest(time, self._in_last_pass()), 0.0)
        kept, paused = self.rows.in_log, columns.indices(self.paused)
        return Playback(kept, breaks, paused, newest, self._now(newest), self.dropped)

    def _now(self, newest: Scalar) -> Scalar:
        """Return the video time that playback has reached, given that of the newest kept row.

        Any rows after the last kept one were dropped for lost tracking or a wrong time. The result
        is the last of their times that follows a normal forward step, or else `newest`. A time up
        to `LATE` seconds before `newest` is taken for a late packet, and ignored.
        """
        (time, row, _), has_direction = self._log, self._doubt != MISSING
        is_after = row >= columns.largest(self.rows.in_log, is_row(self.time))
        counts = has_direction | (row > columns.largest(row, has_direction))
        rest = at(time, columns.indices(is_row(time) & is_after & counts))
        steps, position = columns.steps_to(rest), columns.numbered(rest)
        runs = (steps > 0) & (steps <= longest_step(self.time)) & (self.order == 1)
        now = columns.largest(rest, position == columns.largest(position, runs))
        return self.xp.where(runs.any() & ((now > newest) | (now < newest - LATE)), now, newest)

    def _pass_goes_on(self) -> Mask:
        """Return whether the row after each row is from the same pass."""
        return self.passes == following(self.passes, -1)

    def _in_last_pass(self) -> Mask:
        is_real = is_row(self.time)
        return is_real & (self.passes == (self.passes * is_real).max(initial=0))


def _latest_pass(time: Times, runs: tuple[Any, ...], count: Scalar) -> Int[Any, " rows"]:
    """Return the number of the last pass that covers each of some sorted times.

    `runs` describes `count` stretches of unbroken playback in three arrays: their pass numbers,
    their earliest times and their latest times.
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

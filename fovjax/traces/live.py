"""Holds the end of a log that is still being written, in bounded memory."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from fovjax.data.columns import previous
from fovjax.data.viewing import MAX_SECONDS
from fovjax.errors import InputError
from fovjax.geometry.frames import PAST
from fovjax.traces import conventions, interleaving, playback, samples
from fovjax.traces.conventions import Directions
from fovjax.traces.options import Convention
from fovjax.traces.playback import Playback
from fovjax.traces.trace import Trace, angle_within
from fovjax.traces.tracking import SURE, with_found
from fovjax.traces.units import LiveUnits

Rows = Float[np.ndarray, "4 _"]  # The time, and the fields of `Directions`.

KEPT_SECONDS = PAST + playback.LATE  # These are seconds of playback.
MOST_ROWS = 2**15

_PLAIN_NUMBERS = frozenset({float, int, np.float64, np.float32})
_EARLIER = 32  # The rows kept before those seconds, which show a slow log's usual step.
_EDGE = 300  # The rows kept at each end of a pause or of lost tracking, by which those are known.
_MOST_WAITING = 512  # So many new rows may wait to be converted, which is cheaper for many at once.


class LiveLog:
    """Collects one viewer's rows as they come, and forgets those that no forecast can need.

    The rows that it keeps are read by `playback.follow`, as those of a table are.

    Args:
        convention: The log's units, signs and axes.
        viewer: The person's id.
    """

    def __init__(self, convention: Convention, viewer: Any) -> None:
        self.convention = convention
        self._form: tuple[str, int] | None = None
        self._units: LiveUnits | None = None  # It is dropped once the units are settled.
        self._rows, self._is_plain = np.zeros((4, 0)), True
        self._is_tail = False  # Whether any rows have been forgotten.
        self._waiting: list[np.ndarray] = []
        self._loose: list[float] = []  # The numbers of single samples that follow those.
        self._latest = MAX_SECONDS * convention.ticks
        self._count, self._trace = 0, Trace([], [], [], viewer)

    def add(self, form: str, columns: samples.Columns) -> None:
        """Add samples. `columns` has their times, and then the numbers that `FORMS[form]` lists.

        Raises:
            InputError: If a time is out of range, or the form is not that of the earlier samples
                or does not suit the convention. Nothing is added then. Also if `trace` fails.
        """
        samples.check_times(columns[0] / self.convention.ticks)
        if self._form is None:
            conventions.directions(form, columns[1:, :0].T, self.convention)
            self._form, self._units = (form, len(columns)), LiveUnits(form, self.convention)
        if self._form != (form, len(columns)):
            raise InputError("Give all of a session's samples in the same form as its first.")
        if not columns.size:
            return
        self._gather_loose()
        self._waiting.append(columns)
        self._counted(columns.shape[1])

    def add_one(self, form: str, *numbers: Any) -> bool:
        """Add one sample of plain numbers, ten times as fast as `add`, and return whether it did.

        It leaves to `add` a log's first sample, arrays, and all that has to be refused.
        """
        is_plain = _PLAIN_NUMBERS.issuperset(map(type, numbers))
        if not (is_plain and self._form == (form, len(numbers)) and abs(numbers[0]) < self._latest):
            return False
        self._loose += numbers
        self._counted(1)
        return True

    def trace(self) -> Trace:
        """Return what stands of the rows that are kept.

        Raises:
            InputError: If `Trace` would refuse them. They are then forgotten, and the log goes on.
                Also for as long as the rows so far seem to be in the wrong units.
        """
        if self._count:
            self._catch_up()
        if self._units and (refusal := self._units.refusal()):
            raise refusal
        return self._trace

    def _counted(self, rows: int) -> None:
        self._count += rows
        if self._count > _MOST_WAITING:
            self._catch_up()

    def _catch_up(self) -> None:
        if refused := catch_up([self]):
            raise refused[self]

    def _gather_loose(self) -> None:
        if self._loose and self._form:
            self._waiting.append(np.array(self._loose, float).reshape(-1, self._form[1]).T)
            self._loose = []

    def _take(self, rows: Rows, is_plain: bool) -> None:
        """Read the rows that are kept and the new ones, and forget those that are not needed."""
        viewer, self._waiting, self._count = self._trace.viewer, [], 0
        if is_plain:
            self._trace = Trace.of_plain(rows[0], rows[1], rows[2], viewer)
            start = rows[0].searchsorted(self._trace.now - KEPT_SECONDS) - _EARLIER
            self._rows, self._is_tail = rows[:, max(start, 0) :], self._is_tail or bool(start > 0)
            return
        # Rows that are refused are forgotten, or they would spoil every later forecast too.
        self._rows, self._is_plain, has_direction = rows[:, :0], True, ~np.isnan(rows[1])
        rows[3] = with_found(rows[3].astype(np.int8), previous(~has_direction, False))
        rows, blank = rows[:, has_direction], rows[:, playback.blank_from(has_direction) :]
        time, directions = rows[0], Directions(rows[1], rows[2], rows[3].astype(np.int8))
        try:
            angle = angle_within(directions)
            played = playback.follow(time, angle, directions.doubt, blank[0], is_tail=self._is_tail)
            self._trace = Trace.of(time, directions, played, viewer)
        except InputError as error:
            self._trace = Trace([], [], [], viewer)
            raise (self._units and self._units.refusal()) or error from None
        needed = _needed(rows, played)[:, -MOST_ROWS:]
        self._is_tail |= needed.size < rows.size
        # Of the rows with no direction, only those are kept at which the clock moved.
        moved = np.diff(blank[0], prepend=np.nan) != 0
        self._rows = np.concatenate([needed, blank[:, moved][:, -_EDGE:]], axis=1)
        is_unbroken = not len(played.breaks)
        self._is_plain = not self._rows.size or (is_unbroken and _are_plain([self._rows])[0])


def catch_up(logs: Iterable[LiveLog]) -> dict[LiveLog, InputError]:
    """Read the rows that wait in some logs. Most of the work is done for many logs at once.

    Returns:
        The error of each log whose rows `Trace` refuses. Those rows are forgotten.
    """
    groups, refused = defaultdict(list), {}
    for log in dict.fromkeys(logs):
        if log._count and log._form:
            log._gather_loose()
            groups[log._form, log.convention].append(log)
    for ((form, _), convention), group in groups.items():
        given = np.concatenate([columns for log in group for columns in log._waiting], axis=1)
        found = conventions.directions(form, given[1:].T, convention)
        new, every = np.array([given[0] / convention.ticks, *found]), []
        edges = itertools.pairwise([0, *itertools.accumulate(log._count for log in group)])
        for log, (start, end) in zip(group, edges, strict=True):
            every.append(np.concatenate([log._rows, new[:, start:end]], axis=1))
            if log._units:
                log._units.watch(given[1:, start:end].T, new[:, start:end])
                log._units = None if log._units.is_settled else log._units
        # In a log that has been plain so far, only the new rows and those before them need a look.
        ends = [
            x[:, -log._count - interleaving.REACH :] for log, x in zip(group, every, strict=True)
        ]
        for log, rows, is_plain in zip(group, every, _are_plain(ends), strict=True):
            try:
                log._take(rows, is_plain and log._is_plain)
            except InputError as error:
                refused[log] = error
    return refused


def _are_plain(logs: Sequence[Rows]) -> list[bool]:
    """Return whether all rows of each of some logs, none of them empty, stand as they are."""
    time, lon, lat, doubt = np.concatenate(logs, axis=1)
    starts = np.array([0, *itertools.accumulate(rows.shape[1] for rows in logs[:-1])])
    directions = Directions(lon, lat, doubt.astype(np.int8))
    marked = playback.irregular(time, angle_within(directions), starts)
    is_good = ~marked & (doubt <= SURE) & (abs(lat) <= 90)  # A latitude of NaN is not good either.
    return np.logical_and.reduceat(is_good, starts).tolist()


def _needed(rows: Rows, played: Playback) -> Rows:
    """Return the rows of the last `KEPT_SECONDS` that were played, in the order of the log."""
    time = rows[0]
    standing = np.sort(played.rows, kind="stable")
    own = time[standing]
    # A seek back takes no time. One forward is a break, before which nothing is needed.
    elapsed = np.maximum(own[1:] - own[:-1], 0).cumsum()
    start = elapsed.searchsorted(elapsed[-1] - KEPT_SECONDS) - _EARLIER if len(elapsed) else 0
    first = standing[start] if start > 0 else 0
    if not played.dropped:
        return rows[:, first:]
    return rows[:, _near(standing, len(time)) & (np.arange(len(time)) >= first)]


def _near(standing: np.ndarray, count: int) -> Bool[np.ndarray, " {count}"]:
    """Return which of `count` rows are within `_EDGE` rows of one that stands, or of an end."""
    marks, row = np.concatenate([[0], standing, [count]]), np.arange(count)
    after = marks.searchsorted(row, side="right")
    return np.minimum(row - marks[after - 1], marks[after] - row) <= _EDGE

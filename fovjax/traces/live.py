"""Holds the end of a log that is still being written, in bounded memory.

A log is plain while its time advances steadily and tracking is never lost. Most live logs are, and
their rows then make a `Trace` as they are, without the slower rules of playback.
"""

import array
import copy
import itertools
import math
import secrets
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from fovjax.data.columns import previous, steps_to
from fovjax.data.viewing import MAX_GAP_SECONDS, MAX_SECONDS
from fovjax.errors import InputError
from fovjax.geometry.frames import PAST
from fovjax.traces import conventions, interleaving, pauses, playback, samples
from fovjax.traces.conventions import Directions
from fovjax.traces.options import Convention, Form
from fovjax.traces.trace import Trace
from fovjax.traces.tracking import MISSING, SURE
from fovjax.traces.units import LiveUnits

Converted = Float[np.ndarray, "4 _"]  # Each row's time in seconds, and the fields of `Directions`.

KEPT_SECONDS = PAST + playback.LATE  # These are seconds of playback.
MOST_ROWS = 2**15

_PLAIN_NUMBERS = frozenset({float, int, np.float64, np.float32})
_EARLIER = 32  # The rows kept from before `KEPT_SECONDS`, to show a slow log's usual step.
_EDGE = 300  # The rows kept at each end of a pause or of lost tracking, so it is still detected.
_MOST_WAITING = 512  # The most new rows to buffer. Converting many at once is cheaper.
# The forecasts of other viewers read a shared log, and they may run in other threads.
_LOCK = threading.RLock()
_NO_SAMPLES = Trace([], [], [])


class LiveLog:
    """Collects one viewer's samples as they come, and forgets those that no forecast can need.

    Args:
        convention: The log's units, signs and axes.
        viewer: The person's id.

    Attributes:
        latest: The time of the sample that was added last, in seconds, or NaN if there is none.
    """

    def __init__(self, convention: Convention, viewer: Any) -> None:
        self.convention, self._trace = convention, _empty(viewer)
        self._form: Form = "lonlat"
        self._width = 0  # The numbers in each sample. The first sample sets this and the form.
        self._waiting = array.array("d")  # The numbers of the samples that are not yet converted.
        self._rows, self._is_plain = np.zeros((4, 0)), True
        self._is_tail = False  # Whether any rows have been forgotten.
        self._units: LiveUnits | None = None  # It is dropped once the units are settled.
        self.latest, self._ticks, self._kept_seconds = math.nan, convention.ticks, KEPT_SECONDS
        self._source: str | None = None
        self._record: array.array[float] | None = None  # Every converted row, if they are all kept.
        self._refusal: InputError | None = None  # An error that `peek` met, for `trace` to raise.
        self._has_wrong_units = False  # As `peek` last found.

    def add(self, form: Form, columns: samples.Columns) -> None:
        """Add samples, given as their times followed by the numbers of their directions.

        Raises:
            InputError: If a time is out of range, or the form is not that of the earlier samples
                or does not suit the convention. Nothing is added then. When the buffer of new
                samples is full it is converted, which may raise the errors of `trace`.
        """
        samples.check_times(columns[0] / self.convention.ticks)
        if not self._width:
            conventions.directions(form, columns[1:, :0].T, self.convention)
            self._form, self._width = form, len(columns)
            self._units = LiveUnits(form, self.convention)
        if (form, len(columns)) != (self._form, self._width):
            raise InputError("Give all of a session's samples in the same form as its first.")
        with _LOCK:
            self._waiting.frombytes(columns.T.tobytes())
        self.latest = columns.item(0, -1) / self._ticks if columns.size else self.latest
        self._convert_beyond(_MOST_WAITING)

    def add_one(self, form: Form, *numbers: Any) -> bool:
        """Try to add one sample of scalars, ten times as fast as `add`, and return True if it did.

        It returns False for a log's first sample, for arrays and for invalid input. The caller
        must then use `add`.
        """
        fits = form == self._form and len(numbers) == self._width
        are_numbers = _PLAIN_NUMBERS.issuperset(map(type, numbers))
        if not (fits and are_numbers and abs(numbers[0]) < MAX_SECONDS * self._ticks):
            return False
        with _LOCK:
            self._waiting.fromlist([*numbers])
        self.latest = numbers[0] / self._ticks
        self._convert_beyond(_MOST_WAITING)
        return True

    def trace(self) -> Trace:
        """Return the trace of the samples that the log still holds.

        Raises:
            InputError: If `Trace` would refuse the samples, which are then discarded. It is also
                raised for as long as the samples seem to be in the wrong units.
        """
        with _LOCK:
            self._convert_beyond(0)
            refusal, self._refusal = self._refusal, None
            if refusal := refusal or self._wrong_units():
                raise refusal
            return self._trace

    def share(self, seconds: int | float, whole: bool) -> Trace:
        """Keep more `seconds` from now on, or the `whole` log, for other viewers to read.

        Returns:
            An empty trace with the log's `viewer`, and the `source` that all its traces now have.
        """
        self._kept_seconds, self._source = seconds, self._source or secrets.token_hex(16)
        self._trace.source = self._source
        self._record = array.array("d", self._rows.T.tobytes()) if whole else None
        return self._marked(_empty(self._trace.viewer))

    def span(self) -> tuple[float, float]:
        """Estimate the first and the last time that has a direction, without converting a sample.

        Both are infinite if the log has nothing for others to read.
        """
        with _LOCK:
            trace, waiting = self._trace, self._waiting
            if self._has_wrong_units or not (trace or waiting):
                return math.inf, math.inf
            begin, end = (
                trace.time.item(k) if trace else waiting[0] / self._ticks for k in (0, -1)
            )
        end = end if trace.now > trace.newest else max(end, self.latest)  # Tracking may be lost.
        return max(begin, end - self._kept_seconds), end

    def whole(self) -> Trace:
        """Return the trace of all samples that are kept. It is empty if they would be refused."""
        with _LOCK:
            (trace,) = peek([self])
            if self._record is None or self._has_wrong_units:
                return trace
            time, *rest = np.array(self._record).reshape(-1, len(self._rows)).T
        directions = Directions(*rest)
        try:
            played = playback.follow(time, directions.angle, directions.doubt)
            return Trace.of(time, directions, played, trace.viewer)
        except InputError:
            return trace

    def _wrong_units(self) -> InputError | None:
        refusal = self._units.refusal() if self._units else None
        self._has_wrong_units = refusal is not None
        return refusal

    def _marked(self, trace: Trace) -> Trace:
        trace.source = self._source
        return trace

    def _convert_beyond(self, count: int) -> None:
        """Convert the buffered samples and update the trace, if over `count` are buffered."""
        if len(self._waiting) > count * self._width and (refused := catch_up([self])):
            raise refused[self]

    def _update_plain(self, rows: Converted) -> None:
        """Rebuild the trace from `rows` as they are, and then forget all but the recent rows."""
        self._trace = self._marked(Trace.of_plain(rows[0], rows[1], rows[2], self._trace.viewer))
        start = rows[0].searchsorted(self._trace.now - self._kept_seconds) - _EARLIER
        self._rows, self._is_tail = rows[:, max(start, 0) :], self._is_tail or bool(start > 0)

    def _update(self, rows: Converted) -> None:
        """Rebuild the trace from `rows` by the rules of playback, and then forget the old rows."""
        # Rows that are refused are forgotten, or they would spoil every later forecast too.
        self._rows, self._is_plain, viewer = rows[:, :0], True, self._trace.viewer
        # A series of rows with no direction only shows how the clock moves.
        missing = rows[3] == MISSING
        rows = rows[:, ~(missing & previous(missing, False) & (steps_to(rows[0]) == 0))]
        time, directions = rows[0], Directions(*rows[1:])
        try:
            played = playback.follow(time, directions.angle, rows[3], is_tail=self._is_tail)
            self._trace = self._marked(Trace.of(time, directions, played, viewer))
        except InputError as error:
            self._trace = self._marked(_empty(viewer))
            raise (self._units and self._units.refusal()) or error from None
        self._rows = rows[:, _needed(time, played.rows, self._kept_seconds)[-MOST_ROWS:]]
        tracked = self._rows[:, self._rows[3] != MISSING]
        self._is_tail |= bool(tracked.shape[1] < np.count_nonzero(~missing))
        # If tracking came back without a break, the log can be treated as plain again.
        self._is_plain = not (len(played.breaks) or missing[-1]) and _are_plain([tracked])[0]
        self._rows = tracked if self._is_plain else self._rows


def catch_up(logs: Iterable[LiveLog]) -> dict[LiveLog, InputError]:
    """Convert the buffered samples of some logs, and update each log's trace.

    This is quicker than doing so for one log after another.

    Returns:
        The error of each log whose samples `Trace` refuses. Those samples are forgotten.
    """
    with _LOCK:
        return _catch_up(logs)


def peek(logs: Sequence[LiveLog]) -> list[Trace]:
    """Return the traces of some logs for another viewer to read, and raise none of their errors.

    A log whose samples are refused gives an empty trace. Its own next `trace` raises the error.
    """
    with _LOCK:
        for log, error in _catch_up(logs).items():
            log._refusal = error
        return [_empty(None) if log._wrong_units() else log._trace for log in logs]


def _empty(viewer: Any) -> Trace:
    """Return a trace without samples, far sooner than the rules of playback would make one."""
    trace = copy.copy(_NO_SAMPLES)
    trace.viewer, trace.dropped = None if viewer is None else str(viewer), {}
    return trace


def _catch_up(logs: Iterable[LiveLog]) -> dict[LiveLog, InputError]:
    groups, refused = defaultdict(list), {}
    for log in dict.fromkeys(logs):
        if log._waiting:
            groups[log._form, log._width, log.convention].append(log)
    for (form, width, convention), group in groups.items():
        given = np.frombuffer(b"".join([log._waiting for log in group])).reshape(-1, width)
        directions = conventions.directions(form, given[:, 1:], convention)
        converted = np.array([given[:, 0] / convention.ticks, *directions])
        wholes, ends, start = [], [], 0
        for log in group:
            count = len(log._waiting) // width
            own, log._waiting = slice(start, start := start + count), array.array("d")
            wholes.append(np.concatenate([log._rows, converted[:, own]], axis=1))
            # In a log that has been plain so far, only the new rows and a few before need a look.
            ends.append(wholes[-1][:, -count - interleaving.REACH :])
            if log._record is not None:
                log._record.frombytes(converted[:, own].T.tobytes())
            if log._units:
                log._units.watch(given[own, 1:], converted[:, own])
                log._units = None if log._units.is_settled else log._units
        for log, rows, is_plain in zip(group, wholes, _are_plain(ends), strict=True):
            try:
                (log._update_plain if is_plain and log._is_plain else log._update)(rows)
            except InputError as error:
                refused[log] = error
    return refused


def _are_plain(logs: Sequence[Converted]) -> list[bool]:
    """Return whether the rules of playback would leave each of some non-empty logs unchanged."""
    time, lon, lat, doubt = np.concatenate(logs, axis=1)
    starts = [0, *itertools.accumulate(rows.shape[1] for rows in logs[:-1])]
    steps = time - np.concatenate([time[:1], time[:-1]])
    steps[starts] = MAX_GAP_SECONDS  # No step leads from one log to the next.
    is_steady = (steps > pauses.CREEP) & (steps <= MAX_GAP_SECONDS) & (time > playback.NOT_BEGUN)
    is_plain = is_steady & (doubt == SURE) & (abs(lat) <= 90)
    if len(time) >= interleaving.REACH:
        angle = Directions(lon, lat, doubt).angle
        mixed = interleaving.mixed_spans(steps[1:], angle, np.arange(len(time)))
        is_plain[: len(mixed)] &= ~mixed
    return np.logical_and.reduceat(is_plain, starts).tolist()


def _needed(
    time: Float[np.ndarray, " rows"], kept: Int[np.ndarray, " kept"], seconds: int | float
) -> Int[np.ndarray, " needed"]:
    """Return the indices of the rows that later forecasts can depend on.

    Those are the rows of the last `seconds` that were played, apart from the middle of a long
    pause or loss of tracking. `kept` has the indices of the rows that the rules of playback keep.
    """
    kept = np.sort(kept, kind="stable")
    # A seek back takes no time. One forward is a break, before which nothing is needed.
    elapsed = np.maximum(np.diff(time[kept]), 0).cumsum()
    start = elapsed.searchsorted(elapsed[-1] - seconds) - _EARLIER if len(elapsed) else 0
    row = np.arange(kept[start] if start > 0 else 0, len(time))
    if len(kept) == len(time):
        return row
    marks = np.concatenate([[0], kept, [len(time)]])
    after = marks.searchsorted(row, side="right")
    return row[np.minimum(row - marks[after - 1], marks[after] - row) <= _EDGE]

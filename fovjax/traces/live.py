"""Holds the end of a log that is still being written, in bounded memory."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from fovjax.errors import InputError
from fovjax.geometry.frames import PAST
from fovjax.traces import conventions, playback, samples
from fovjax.traces.conventions import Directions
from fovjax.traces.options import Convention
from fovjax.traces.playback import Playback
from fovjax.traces.trace import Trace, angle_within

KEPT_SECONDS = PAST + 2  # Of playback. That allows a forecast from a little before the newest row.
MOST_ROWS = 2**15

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
        self._rows = np.zeros((4, 0))  # The time, and the fields of `Directions`.
        self._waiting: list[np.ndarray] = []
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
            self._form = form, len(columns)
        if self._form != (form, len(columns)):
            raise InputError("Give all of a session's samples in the same form as its first.")
        if not columns.size:
            return
        self._waiting.append(columns)
        self._count += columns.shape[1]
        if self._count > _MOST_WAITING:
            self.trace()

    def trace(self) -> Trace:
        """Return what stands of the rows that are kept.

        Raises:
            InputError: If `Trace` would refuse them. They are then forgotten, and the log goes on.
        """
        if not self._waiting or self._form is None:
            return self._trace
        new = np.concatenate(self._waiting, axis=1)
        found = conventions.directions(self._form[0], new[1:].T, self.convention)
        new = np.array([new[0] / self.convention.ticks, *found])
        rows = np.concatenate([self._rows, new[:, ~np.isnan(found.lon)]], axis=1)
        time, directions = rows[0], Directions(rows[1], rows[2], rows[3] > 0)
        # Rows that are refused are forgotten, or they would spoil every later forecast too.
        self._rows, self._waiting, self._count = rows[:, :0], [], 0
        try:
            played = playback.follow(time, angle_within(directions), directions.doubtful)
            self._trace = Trace.of(time, directions, played, self._trace.viewer)
        except InputError:
            self._trace = Trace([], [], [], self._trace.viewer)
            raise
        self._rows = _needed(rows, played)[:, -MOST_ROWS:]
        return self._trace


def _needed(rows: Float[np.ndarray, "4 rows"], played: Playback) -> Float[np.ndarray, "4 kept"]:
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

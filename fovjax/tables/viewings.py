"""Makes traces of the rows that share their ids: one for each time that the video was watched."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from fovjax.data.viewing import MAX_SECONDS
from fovjax.errors import InputError
from fovjax.tables.collection import Log
from fovjax.tables.options import TableOptions
from fovjax.traces import passes, playback
from fovjax.traces.rows import Rows
from fovjax.traces.trace import Trace

_START = 2.0  # A pass that begins within this many seconds of a log's start plays the video again.
_WHOLE = 0.8  # A pass is whole if it covers this share of what the longest pass does.


def traces_of(log: Log, viewer: str, options: TableOptions) -> Iterator[Trace]:
    """Yield a trace for each viewing in a log, and count the dropped rows with `Log.drop`.

    Raises:
        InputError: If the rules of playback refuse the rows, or a time is beyond 24 hours.
    """
    whole, session = log.samples, options.clock == "session"
    for rows in _split(log.tracked(), len(whole.time)) or (None,):
        samples = whole if rows is None else whole.only(rows)  # A single viewing is not copied.
        time, directions = samples.time, samples.directions
        played = playback.follow(time, directions.angle, directions.doubt, session=session)
        for cause, dropped in played.dropped.items():
            log.drop(cause, dropped if rows is None else rows[dropped])
        if not len(played.rows):
            continue
        first, middle, last = played.rows[[0, len(played.rows) // 2, -1]]
        if session:
            start, time = time[first], time - time[first]
            played = played._replace(newest=played.newest - start, now=played.now - start)
        if (reach := max(-time[first], time[last])) > MAX_SECONDS:
            stray = max(first, last, key=lambda row: abs(time[row] - time[middle]))
            raise InputError(
                f"Line {samples.line[stray]} takes its times to {reach:g} s, past the limit of "
                f"{MAX_SECONDS} s. Remove the row if it is a stray, or give time_unit or "
                "clock=session."
            )
        yield Trace.of(time, directions, played, viewer)


def _split(tracked: Rows, count: int) -> list[Int[np.ndarray, " _"]]:
    """Split a log wherever the whole video is watched again.

    A pass is whole if it covers at least 80% of what the longest pass does. A partial pass joins
    the next whole pass or, if there is none, the last whole pass.

    Args:
        tracked: The log's rows that have a direction, in the order they were saved.
        count: The number of all its rows.

    Returns:
        The indices of each viewing's rows, oldest first. It is empty if there is no restart.
    """
    order = slice(None, None, -1 if passes.newest_first(tracked.time) else 1)
    time, in_log = tracked.time[order], tracked.in_log[order]
    is_early = time <= time.min() + _START
    if not (is_early[1:] & (time[1:] < np.maximum.accumulate(time)[:-1])).any():
        return []
    restarts = np.flatnonzero(np.diff(passes.find(Rows(time, in_log, tracked.angle)).number)) + 1
    if not len(restarts := restarts[is_early[restarts]]):
        return []
    seconds = np.array([len(np.unique(np.floor(part))) for part in np.split(time, restarts)])
    ends = np.append(restarts, len(time))[seconds >= max(_WHOLE * seconds.max(), 2)][:-1]
    rows = np.arange(count, dtype=np.int32)[order]  # It also gives each row's place in that order.
    return np.split(rows, rows[in_log[ends - 1]] + 1)

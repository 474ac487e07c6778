"""Checks that a table's times are seconds of video, and refuses what looks like another clock."""

import collections
import itertools
import statistics
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fovjax.data.viewing import MAX_SECONDS, usual_step
from fovjax.errors import InputError
from fovjax.geometry.frames import PAST
from fovjax.traces import passes, units
from fovjax.traces.collection import Log, errors_naming
from fovjax.traces.options import TICKS, TableOptions
from fovjax.traces.table import Ids

_CONSECUTIVE_SHARE = 0.9  # If more of people's viewings follow each other, the clock is shared.


class _Clock(NamedTuple):
    """Sums up the times of one viewing.

    Attributes:
        table: The name of the table that its first row is from.
        start: The earliest time.
        end: The latest time.
        step: The usual step between two times.
        rows: The number of rows.
        counts_frames: Whether the times are 0, 1, 2 and so on, and the head hardly moves in one.
    """

    table: str
    start: float
    end: float
    step: float
    rows: int
    counts_frames: bool

    @classmethod
    def of(cls, log: Log) -> "_Clock":
        samples = log.samples
        time = samples.time
        # Sorting would weave the passes of a looping video together, and shorten the steps.
        if not (time[1:] >= time[:-1]).all() and (
            passes.newest_first(time) or passes.is_shuffled(time)
        ):
            time = np.sort(time)
        step = usual_step(time)
        frames = step == 1 and units.counts_frames(samples.time, samples.directions)
        return cls(log.tables[0].source.name, time.min(), time.max(), step, len(time), bool(frames))


def check(logs: Mapping[Ids, Log], options: TableOptions) -> None:
    """Check that the times of all viewings are plausible as seconds of video.

    Args:
        logs: Each viewing's samples, whose times are divided by the unit that `options` names.
        options: What the user said about the tables.

    Raises:
        InputError: If the times look like another unit, frame numbers or a session's clock. The
            message suggests the unit that would bring the log closest to 30 Hz.
    """
    clocks = {ids: _Clock.of(log) for ids, log in logs.items()}
    by_table = collections.defaultdict(list)
    for clock in clocks.values():
        by_table[clock.table].append(clock)
    for table, own in by_table.items():
        with errors_naming(table):
            _check_unit(own, options)
    if options.clock is None and (found := _table_with_session_clock(clocks)):
        raise InputError(
            f"{found}: Its viewings do not begin near 0, so its times may be a session's clock. "
            "Give clock=session to count from each viewing's start, or clock=video."
        )


def check_limit(time: np.ndarray, line: np.ndarray, rows: np.ndarray) -> None:
    """Check that no time is beyond `MAX_SECONDS`.

    Args:
        time: The seconds of video of each row of a log.
        line: The line of each row, to name in a message.
        rows: The rows that stand, sorted by time.

    Raises:
        InputError: If one of those is past the limit.
    """
    ends = rows[[0, -1]]
    if (reach := np.abs(time[ends]).max()) > MAX_SECONDS:
        stray = ends[np.abs(time[ends] - time[rows[len(rows) // 2]]).argmax()]
        raise InputError(
            f"Line {line[stray]} takes its times to {reach:g} s, past the limit of {MAX_SECONDS} "
            "s. Remove the row if it is a stray, or give time_unit or clock=session."
        )


def _check_unit(clocks: list[_Clock], options: TableOptions) -> None:
    running, step = [clock for clock in clocks if clock.step], 0.1
    if running:
        steps, rows = [x.step for x in running], [x.rows for x in running]
        step = float(np.quantile(steps, 0.5, weights=rows, method="inverted_cdf"))
    span = float(np.median([x.end - x.start for x in clocks]))
    wrong_unit = units.is_time_in_doubt(step, span, options)
    unit = units.likely_time_unit(step, options)
    start = min(clock.start for clock in clocks)
    latest_start = MAX_SECONDS * (TICKS[unit] / options.ticks if wrong_unit else 1)
    if start > latest_start and options.clock != "session":
        also = f" and time_unit={unit}" if wrong_unit else ""
        raise InputError(
            f"Its times begin at {start * options.ticks:.0f}, so they are not video "
            f"time. To count from each viewing's start, give clock=session{also}."
        )
    if wrong_unit:
        raise units.wrong_time_unit(step, options)
    if 2 * sum(clock.counts_frames for clock in clocks) > len(clocks):
        units.check_not_frames(options)


def _table_with_session_clock(clocks: Mapping[Ids, _Clock]) -> str | None:
    """Return a table whose times look like a session's clock, or None.

    One sign is that most viewings of a video begin late. If they all begin within a second of each
    other, they are taken for an excerpt instead. The other sign is that each person's times carry
    on from one video to the next.
    """
    by_video, by_viewer = collections.defaultdict(list), collections.defaultdict(list)
    for (video, viewer, _), clock in clocks.items():
        by_video[video].append((clock.start, clock.table))
        by_viewer[viewer].append((clock.start, clock.end, clock.table))
    for starts in by_video.values():
        excerpt = len(starts) > 1 and max(starts)[0] - min(starts)[0] <= 1
        if statistics.median_low(start for start, _ in starts) > PAST and not excerpt:
            return max(starts)[1]
    pairs = [pair for spans in by_viewer.values() for pair in itertools.pairwise(sorted(spans))]
    following = [later[2] for earlier, later in pairs if later[0] >= earlier[1] > earlier[0]]
    return following[0] if len(following) > _CONSECUTIVE_SHARE * len(pairs) else None

"""Checks that a table's times are seconds of video, and refuses what looks like another clock."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fovjax.data.viewing import MAX_SECONDS, usual_step
from fovjax.errors import InputError
from fovjax.geometry.frames import PAST
from fovjax.tables.collection import Log
from fovjax.tables.errors import errors_naming
from fovjax.tables.options import TableOptions
from fovjax.tables.table import Ids
from fovjax.traces import passes, units
from fovjax.traces.options import TICKS

_CONSECUTIVE_SHARE = 0.9  # A larger share of consecutive viewings suggests a wall clock.


class _Clock(NamedTuple):
    """Sums up the times of one viewing.

    Attributes:
        start: The earliest time.
        end: The latest time.
        table: The name of the table that its first row is from.
        step: The usual step between two times.
        rows: The number of rows.
        counts_frames: Whether the times look like frame numbers.
    """

    start: float
    end: float
    table: str
    step: float
    rows: int
    counts_frames: bool

    @classmethod
    def of(cls, log: Log) -> "_Clock":
        rows = log.tracked()
        time, name = rows.time, log.tables[0].name
        # Sorting would weave the passes of a looping video together, and shorten the steps.
        if (time[1:] < time[:-1]).any() and (passes.newest_first(time) or passes.is_shuffled(time)):
            time = np.sort(time)
        step = usual_step(time)
        counts_frames = bool(step == 1 and units.counts_frames(rows))
        return cls(time.min(), time.max(), name, step, len(time), counts_frames)


def check(logs: Mapping[Ids, Log], options: TableOptions) -> None:
    """Check that the times of all viewings are plausible as seconds of video.

    Args:
        logs: Each viewing's rows, whose times have been divided by the unit that `options` names.
        options: What the user said about the tables.

    Raises:
        InputError: If the times look like another unit, frame numbers or a session's clock.
    """
    by_table, by_video, by_viewer = (defaultdict[str, list[_Clock]](list) for _ in range(3))
    for (video, viewer, _), log in logs.items():
        clock = _Clock.of(log)
        for group in by_table[clock.table], by_video[video], by_viewer[viewer]:
            group.append(clock)
    for table, clocks in by_table.items():
        with errors_naming(table):
            _check_unit(clocks, options)

    suspects = [max(clocks) for clocks in by_video.values() if _begin_late(clocks)]
    # On a session's clock, each person's times also carry on from one video to the next.
    pairs = [pair for clocks in by_viewer.values() for pair in itertools.pairwise(sorted(clocks))]
    following = [later for earlier, later in pairs if later.start >= earlier.end > earlier.start]
    if len(following) > _CONSECUTIVE_SHARE * len(pairs):
        suspects += following
    if suspects and options.clock is None:
        raise InputError(
            f"{suspects[0].table}: Its viewings do not begin near 0, so its times may be a "
            "session's clock. Give clock=session to count from each viewing's start, or "
            "clock=video."
        )


def _check_unit(clocks: list[_Clock], options: TableOptions) -> None:
    """Check that the viewings of one table have times of a plausible size and step."""
    running, step = [clock for clock in clocks if clock.step], 0.1
    if running:
        steps, rows = [x.step for x in running], [x.rows for x in running]
        step = float(np.quantile(steps, 0.5, weights=rows, method="inverted_cdf"))
    span = float(np.median([x.end - x.start for x in clocks]))
    unit, start = units.likelier_time_unit(step, span, options), min(clocks).start
    latest_start = MAX_SECONDS * (TICKS[unit] / options.ticks if unit else 1)
    if start > latest_start and options.clock != "session":
        also = f" and time_unit={unit}" if unit else ""
        raise InputError(
            f"Its times begin at {start * options.ticks:.0f}, so they are not video "
            f"time. To count from each viewing's start, give clock=session{also}."
        )
    units.check_step(step, span, options)
    if 2 * sum(clock.counts_frames for clock in clocks) > len(clocks):
        units.check_not_frames(options)


def _begin_late(clocks: list[_Clock]) -> bool:
    """Return whether most viewings of a video start after 10 s, unless all start together."""
    starts = [clock.start for clock in clocks]
    is_excerpt = len(starts) > 1 and max(starts) - min(starts) <= 1
    return bool(statistics.median_low(starts) > PAST and not is_excerpt)

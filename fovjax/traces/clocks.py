"""Checks that a table's times are seconds of video, and refuses what looks like another clock."""

import collections
import itertools
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fovjax.data.viewing import MAX_SECONDS
from fovjax.errors import InputError
from fovjax.geometry.frames import FPS, PAST
from fovjax.traces.options import TICKS, TableOptions

Times = Mapping[Any, tuple[Path, np.ndarray]]  # (video, viewer, viewing) -> its file and times.

_FASTEST_STEP, _SLOWEST_STEP = 2e-4, 2.5  # The plausible range of seconds between two samples.
_LONG_SECONDS = 3 * 3600  # A longer log with steps of a second or more may count milliseconds.
_CONSECUTIVE_SHARE = 0.9  # If more of people's viewings follow each other, the clock is shared.


def check(viewings: Times, options: TableOptions) -> None:
    """Check that the times of all viewings are plausible as seconds of video.

    Args:
        viewings: Each viewing's file and times, already divided by the unit that `options` names.
        options: What the user said about the tables.

    Raises:
        InputError: If the times look like another unit or like a session's clock. The message
            suggests the unit that would bring the log closest to 30 Hz.
    """
    by_file = collections.defaultdict(list)
    for path, time in viewings.values():
        by_file[path].append(time)
    for path, times in by_file.items():
        steps = np.concatenate([np.diff(np.unique(time)) for time in times])
        step, start = np.median(steps) if len(steps) else 0.1, min(time.min() for time in times)
        long = step >= 1 and np.median(list(map(np.ptp, times))) > _LONG_SECONDS
        implausible = bool(long or not _FASTEST_STEP < step <= _SLOWEST_STEP)
        wrong_unit = options.time_unit != "s" and implausible
        unit = min(TICKS, key=lambda name: abs(np.log(FPS * step * options.ticks / TICKS[name])))
        unit = "ms" if unit == "s" and options.time_unit is None else unit
        latest_start = MAX_SECONDS * (TICKS[unit] / options.ticks if wrong_unit else 1)
        if start > latest_start and options.clock != "session":
            also = f" and time_unit={unit}" if wrong_unit else ""
            raise InputError(
                f"{path}: Its times begin at {start * options.ticks:.0f}, so they are not video "
                f"time. To count from each viewing's start, give clock=session{also}."
            )
        if wrong_unit:
            raise InputError(
                f"{path}: Its samples would be {step:g} s apart, so its unit of time is in doubt. "
                f"Give time_unit={unit}{', or time_unit=s if that is right' * (unit != 's')}."
            )
    if options.clock is None and (found := _file_with_session_clock(viewings)):
        raise InputError(
            f"{found}: Its viewings do not begin near 0, so its times may be a session's clock. "
            "Give clock=session to count from each viewing's start, or clock=video."
        )


def video_time(time: np.ndarray, line: np.ndarray, options: TableOptions) -> np.ndarray:
    """Return one viewing's times in seconds, counted from the start of its video.

    Args:
        time: The time of each row, in seconds.
        line: The line number of each row, to name in a message.
        options: With `clock="session"`, the earliest row is taken as the start of the video.

    Raises:
        InputError: If a stray row puts the start in doubt, or a time is beyond `MAX_SECONDS`.
    """
    if options.clock == "session":
        time = time - time.min()
        if np.median(time) > 60 and np.count_nonzero(time < 60) < min(3, len(time) / 10):
            raise InputError(
                f"Line {line[time.argmin()]} is over a minute before the rest, so the viewing's "
                "start is in doubt. Remove the row if it is a stray."
            )
    if np.abs(time).max() > MAX_SECONDS:
        stray = np.abs(time - np.median(time)).argmax()
        raise InputError(
            f"Line {line[stray]} takes its times to {np.abs(time).max():g} s, past the limit of "
            f"{MAX_SECONDS} s. Remove the row if it is a stray, or give time_unit or clock=session."
        )
    return time


def _file_with_session_clock(viewings: Times) -> Path | None:
    """Return a file whose times look like a session's clock, or None.

    One sign is that most viewings of a video begin late. If they all begin within a second of each
    other, they are taken for an excerpt instead. The other sign is that each person's times carry
    on from one video to the next.
    """
    by_video, by_viewer = collections.defaultdict(list), collections.defaultdict(list)
    for (video, viewer, _), (path, time) in viewings.items():
        by_video[video].append((time.min(), path))
        by_viewer[viewer].append((time.min(), time.max(), path))
    for starts in by_video.values():
        excerpt = len(starts) > 1 and max(starts)[0] - min(starts)[0] <= 1
        if statistics.median_low(start for start, _ in starts) > PAST and not excerpt:
            return max(starts)[1]
    pairs = [pair for spans in by_viewer.values() for pair in itertools.pairwise(sorted(spans))]
    following = [later[2] for earlier, later in pairs if later[0] >= earlier[1] > earlier[0]]
    return following[0] if len(following) > _CONSECUTIVE_SHARE * len(pairs) else None

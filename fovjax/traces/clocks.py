"""Whether a table's times are seconds of video. What looks like another clock is refused."""

import collections
import itertools
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fovjax.data.viewing import MAX_SECONDS
from fovjax.errors import InputError
from fovjax.geometry.frames import PAST
from fovjax.traces.options import TICKS, TableOptions

Times = Mapping[Any, tuple[Path, np.ndarray]]  # By (video, viewer, viewing), with a file of each.

_FASTEST_STEP, _SLOWEST_STEP = 2e-4, 2.5  # Seconds.
_LONG = 3 * 3600  # A log of whole seconds that runs for longer may well count milliseconds.


def check(viewings: Times, options: TableOptions) -> None:
    """Times have been divided by the unit that the options name."""
    by_file = collections.defaultdict(list)
    for path, time in viewings.values():
        by_file[path].append(time)
    for path, times in by_file.items():
        steps = np.concatenate([np.diff(np.unique(time)) for time in times])
        step, start = np.median(steps) if len(steps) else 0.1, min(time.min() for time in times)
        long = step >= 1 and np.median(list(map(np.ptp, times))) > _LONG
        odd = options.time_unit != "s" and bool(long or not _FASTEST_STEP < step <= _SLOWEST_STEP)
        # The unit that would make it a log of about 30 Hz.
        unit = min(TICKS, key=lambda name: abs(np.log(30 * step * options.ticks / TICKS[name])))
        unit = "ms" if unit == "s" and options.time_unit is None else unit
        if (
            start > MAX_SECONDS * (TICKS[unit] / options.ticks if odd else 1)
            and options.clock != "session"
        ):
            also = f" and time_unit={unit}" if odd else ""
            raise InputError(
                f"{path}: Its times begin at {start * options.ticks:.0f}, so they are not video "
                f"time. To count from each viewing's start, give clock=session{also}."
            )
        if odd:
            raise InputError(
                f"{path}: Its samples would be {step:g} s apart, so its unit of time is in doubt. "
                f"Give time_unit={unit}{', or time_unit=s if that is right' * (unit != 's')}."
            )
    if options.clock is None and (found := _session_clock(viewings)):
        raise InputError(
            f"{found}: Its viewings do not begin near 0, so its times may be a session's clock. "
            "Give clock=session to count from each viewing's start, or clock=video."
        )


def video_time(time: np.ndarray, line: np.ndarray, options: TableOptions) -> np.ndarray:
    """One viewing's times, counted from the start of its video."""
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


def _session_clock(viewings: Times) -> Path | None:
    """A file in which most begin late, each at their own time, or go on from video to video."""
    by_video, by_viewer = collections.defaultdict(list), collections.defaultdict(list)
    for (video, viewer, _), (path, time) in viewings.items():
        by_video[video].append((time.min(), path))
        by_viewer[viewer].append((time.min(), time.max(), path))
    for starts in by_video.values():
        together = len(starts) > 1 and max(starts)[0] - min(starts)[0] <= 1  # An excerpt.
        if statistics.median_low(start for start, _ in starts) > PAST and not together:
            return max(starts)[1]
    pairs = [pair for spans in by_viewer.values() for pair in itertools.pairwise(sorted(spans))]
    following = [later[2] for earlier, later in pairs if later[0] >= earlier[1] > earlier[0]]
    return following[0] if len(following) > 0.9 * len(pairs) else None

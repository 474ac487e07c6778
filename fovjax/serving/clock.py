"""Reads a caller's video times, which may have been rounded to float32.

Unity and WebGL keep time in float32, where 41.7 is 41.70000076. Neighbouring values are 0.24 ms
apart after an hour and 7.8 ms apart after 24 hours, so no fixed tolerance can tell a rounded time
from a later one. Instead, two times count as the same if one is exactly the other's rounding to
float32, and the rounded time's type, its digits or the samples before it show a float32 clock.
"""

import math
from typing import SupportsFloat

import numpy as np
from jaxtyping import Float

from fovjax.data.viewing import MAX_SECONDS
from fovjax.errors import InputError
from fovjax.traces.trace import Trace

FLOAT64_SLACK = 1e-9  # Seconds by which two sums for the same time may differ in float64.
_CHECKED_SAMPLES = 16  # A clock counts as float32 if this many samples in a row fit float32.


def seconds(name: str, time: SupportsFloat) -> float:
    """Convert a Python number, a NumPy scalar or an array with one element to a float.

    Raises:
        InputError: If `time` is anything else. The message calls it `name`.
    """
    if type(time) in (int, float):  # A server gets here several times for each request.
        return float(time)
    array = np.asarray(time)
    if array.size != 1 or array.dtype.kind not in "iuf":
        raise InputError(f"`{name}` must be one number of seconds, not {time!r}.")
    return float(array.item())


def checked_now(me: Trace | None, now: SupportsFloat | None) -> float:
    """Return the video time at which a forecast for a viewer begins.

    Args:
        me: The viewer's trace, or None if there is none yet.
        now: The caller's time. None stands for where playback stands, or 0 before it begins. If
            it is the float32 rounding of a sample's time, that more exact time is returned.

    Raises:
        InputError: If `me` is not a trace, or `now` is not a time between 0 and 24 hours.
    """
    if not isinstance(me, Trace | None):
        raise InputError(f"The viewer must be a fovjax.Trace or None, not a {type(me).__name__}.")
    if now is None:
        return 0.0 if me is None else max(me.now, 0.0)
    time = seconds("now", now)
    if not 0 <= time <= MAX_SECONDS:
        raise InputError(f"`now` is seconds of video, from 0 to {MAX_SECONDS}: not {now}.")
    if me and (np.asarray(now).dtype == np.float32 or _was_float32(time)):
        near = me.time[slice(*me.time.searchsorted([time - slack(time), time + slack(time)]))]
        same = near[near.astype(np.float32) == time]
        if len(same):
            # A fast log may have several such samples. A live caller means the newest of the trace.
            # Within a recording, only the first is sure not to lie in the future.
            return float(same[-1] if same[-1] == me.newest else same[0])
    return time


def samples_until(times: Float[np.ndarray, " samples"], now: float) -> int:
    """Return how many of some increasing times are not after `now`.

    A time just after `now` counts too, if it is `now` rounded to float32 and the samples just
    before it all fit float32 as well.
    """
    count = int(times.searchsorted(now + FLOAT64_SLACK, side="right"))
    if count < len(times) and times[count] == np.float32(now):
        around = times[max(count - _CHECKED_SAMPLES, 0) : count + 1]
        return count + bool((around.astype(np.float32) == around).all())
    return count


def slack(time: float) -> float:
    """Return the most seconds by which rounding to float32 twice can move a time of this size."""
    return math.ulp(time) * 2.0**29  # A float64 has 29 more binary digits.


def _was_float32(time: float) -> bool:
    """Return whether a time looks like a decimal rounded to float32, as 41.70000076293945 does.

    A value such as 42.5 fits float32 as well, but is taken to be exact.
    """
    rounded = np.float32(time)
    return float(rounded) == time and float(str(rounded)) != time

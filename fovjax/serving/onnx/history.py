"""Turns a player's latest samples into the past of a window, as a function that JAX can trace.

It shares a session's resampler and its rules for pauses, seeks and lost tracking, which are in
`traces.playback`. It must be traced in float64, as float32 is too coarse hours into a video.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from fovjax import sphere
from fovjax.data import columns, resampling
from fovjax.data.columns import at, is_row, largest
from fovjax.data.resampling import TOLERANCE
from fovjax.data.roster import STRETCH
from fovjax.data.viewing import MAX_GAP_SECONDS, MAX_SECONDS, longest_step
from fovjax.geometry.frames import FPS
from fovjax.serving import requests
from fovjax.serving.clock import FLOAT64_SLACK
from fovjax.traces import conventions, playback, tracking
from fovjax.traces.conventions import Directions
from fovjax.traces.live import KEPT_SECONDS
from fovjax.traces.options import Convention

PADDING = np.full((8, 3), np.nan)  # It follows a log's rows, so that no array is ever empty.
_ALWAYS_READ = 2048  # So many of the last rows are read, however old they are.


class Log(NamedTuple):
    """The samples that `playback.follow` keeps, like a `Trace` but in padded arrays.

    Attributes:
        rows: Each sample's time, longitude and latitude, whether it follows a break, and whether
            playback paused at it. They are sorted by time, and end with rows of NaN.
        newest: The time of the sample that came last.
        now: The video time at which playback stands.
    """

    rows: Any
    newest: Any
    now: Any


class Past(NamedTuple):
    """All that a forecast needs of a player's samples and of `now`, with no float64 left in it.

    Attributes:
        directions: The viewer's direction in each frame of the last 10 s.
        known: Which of those frames are valid.
        paused: Whether playback is paused.
        frame: The frame of the video that follows them.
        stretch: The index of the stretch of 10 s in which `now` lies.
        delay: The seconds from the last past frame to `now`.
        is_in_range: Whether `now` lies between 0 and 24 hours.
    """

    directions: Float[Array, "300 3"]
    known: Bool[Array, " 300"]
    paused: Bool[Array, ""]
    frame: Int[Array, ""]
    stretch: Int[Array, ""]
    delay: Float[Array, ""]
    is_in_range: Bool[Array, ""]


def divided(
    samples: Float[Array, "rows 3"],
) -> tuple[Float[Array, "rows 5"], Int[Array, " 1"], Int[Array, " 1"]]:
    """Find which samples are too old to matter, and which must go through `played`.

    Returns:
        The samples in the form of `Log.rows`, the index of the first sample to keep, and the index
        of the first sample to pass to `played`.
    """
    time, found = _read(samples)
    steps, count = columns.steps_from(time), ((columns.numbered(time) + 1) * is_row(time)).max()
    is_sure = is_row(time) & (found.doubt == tracking.SURE)
    is_tracked = is_sure & (abs(steps) <= MAX_GAP_SECONDS)
    ahead = jax.lax.cumsum(jnp.where(is_tracked, steps, 0), reverse=True)
    start = ((ahead > KEPT_SECONDS) & (columns.numbered(time) < count - _ALWAYS_READ)).sum()
    is_plain = playback.is_steady(time) & (is_sure.sum() == count)
    split = jnp.where(is_plain, count - 1, start)
    rows = jnp.stack([time, found.lon, found.lat, *[jnp.zeros_like(time)] * 2], axis=1)
    return rows, start[None], split[None]


def played(samples: Float[Array, "rows 3"]) -> Log:
    """Apply `playback.follow` to rows of time, longitude and latitude that end in NaN padding."""
    time, found = _read(samples)
    result = playback.follow(time, found.angle, found.doubt)
    marks = (jnp.zeros_like(time).at[x].set(1, mode="clip") for x in (result.breaks, result.pauses))
    rows = [at(x, result.rows) for x in (time, found.lon, found.lat)]
    return Log(jnp.stack([*rows, *marks], axis=1), result.newest, result.now)


def past_of(history: int | float, reads_now: bool, log: Log, now: Float[Array, " 1"]) -> Past:
    """Resample a log into the 300 frames before a forecast, as `Request` and `Packer` do in Python.

    Args:
        history: How many seconds of the past the model reads.
        reads_now: Whether the last frame is at `now`, as `Model.reads_now` says.
        log: The viewer's samples. If none has a direction, no frame is known.
        now: The video time at which the forecast begins.
    """
    now = now[0]
    time, lon, lat, breaks, pauses = jnp.unstack(log.rows, axis=1)
    begins, resumes = time > columns.previous(time, -np.inf), breaks > 0
    # Either `now` or the samples' times may have been rounded to float32.
    is_now = (time.astype(np.float32) == now) | (time == now.astype(np.float32))
    shown = largest(time, ((time <= now + FLOAT64_SLACK) | is_now) & (time <= log.newest))
    resumed = jnp.maximum(largest(time, resumes & (time <= log.newest)), time[0])
    longest = longest_step(time)
    holds_still = requests.holds_still(now, history, shown, resumed, log.newest, log.now, longest)
    # A recording may be replayed, but a request for its very start is that of a loop.
    holds_still |= (now <= time[0]) & (now < log.newest - playback.LATE)
    newest = jnp.where(holds_still, log.newest, shown)
    oldest = jnp.where(holds_still, newest, largest(time, resumes & (time <= newest)))

    frame = _frame_at(now) + reads_now
    end = jnp.where(now - newest <= 2 * _float32_spacing(now), newest, now)
    end = jnp.where(holds_still, newest, end if reads_now else (frame - 1) / FPS)
    recent = columns.indices(begins & (time >= oldest) & (time <= newest))
    position = (at(time, recent) - end) * FPS
    (before, share), known = resampling.past(position, (newest - end) * FPS, frame - 1)

    # Rows that share a time are averaged.
    tick, vectors = begins.cumsum(dtype=np.int32) - 1, sphere.from_lonlat(lon, lat)
    sums = [columns.totals(tick, jnp.where(is_row(time), x, 0), time.size) for x in vectors.T]

    def direction(index: Int[Array, " 300"]) -> Float[Array, "3 300"]:
        return sphere.unit(jnp.stack([at(x, at(tick, at(recent, index))) for x in sums], axis=1)).T

    past = resampling.interpolate(direction(before), direction(before + (share > 0)), share)
    known &= is_row(time)[0]
    return Past(
        jnp.where(known[:, None], past, 0).astype(np.float32),
        known,
        paused=holds_still | ((pauses > 0) & (time == newest)).any(),
        frame=jnp.int32(frame),
        stretch=jnp.int32(jnp.floor(now / (STRETCH / FPS))),
        delay=jnp.float32(0 if reads_now else now - (frame - 1) / FPS),
        is_in_range=(now >= 0) & (now <= MAX_SECONDS),
    )


def _read(samples: Float[Array, "rows 3"]) -> tuple[Float[Array, " rows"], Directions]:
    """Return each row's time, which is NaN if it is out of range, and its direction."""
    time = jnp.where(abs(samples[:, 0]) <= MAX_SECONDS, samples[:, 0], np.nan)
    return time, conventions.directions("lonlat", samples[:, 1:], Convention())


def _frame_at(time: Float[Array, ""]) -> Float[Array, ""]:
    """Return the first frame at or after a time in seconds, as `viewing.frame_at` does."""
    nearest = jnp.round(time * FPS)
    is_rounded = (nearest / FPS).astype(np.float32) == time
    return jnp.where(is_rounded, nearest, jnp.ceil(time * FPS - TOLERANCE))


def _float32_spacing(time: Float[Array, ""]) -> Float[Array, ""]:
    """Return the distance between neighbouring float32 values at a time of up to 24 hours."""
    powers = 2.0 ** np.arange(-20, 17)
    return jnp.max(jnp.where(powers <= time, powers, 0)) * float(np.finfo(np.float32).eps)

"""Turns a player's latest samples into the past of a window, as a JAX function of fixed shapes.

It repeats what `Trace` and `Predictor` do with NumPy, whose arrays change in size from log to log
and so cannot be traced. docs/onnx.md lists the rules of playback that it leaves out. It must be
traced in float64, because float32 cannot tell one frame from a little before it hours into a video.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from fovjax import sphere
from fovjax.data.viewing import MAX_GAP_SECONDS, MAX_GAP_STEPS, TOLERANCE
from fovjax.geometry.frames import FPS, PAST
from fovjax.serving.clock import FLOAT64_SLACK
from fovjax.serving.requests import HELD_IN_A_PAUSE
from fovjax.traces.passes import JITTER
from fovjax.traces.pauses import COPIES, SHORTEST_PAUSE, TURNED
from fovjax.traces.playback import LEAP, LEAP_SPEED

MAX_SAMPLES = 2048  # Of a longer log, only the last rows are read.


class _Ticks(NamedTuple):
    """A log with one row for each time that its clock showed, in the order of time.

    Attributes:
        time: The time of each tick. It is infinite in the rows that are left over.
        directions: The mean direction of the tick's samples or, in a pause, the newest.
        paused: Whether playback was paused at the tick.
        broken: Whether the viewer's history starts anew at the tick.
    """

    time: Float[Array, " rows"]
    directions: Float[Array, "rows 3"]
    paused: Bool[Array, " rows"]
    broken: Bool[Array, " rows"]


def frame_at(time: Float[Array, ""]) -> Float[Array, ""]:
    """Return the first frame at or after a time in seconds, as `viewing.frame_at` does."""
    nearest = jnp.round(time * FPS)
    is_rounded = (nearest / FPS).astype(np.float32) == time
    return jnp.where(is_rounded, nearest, jnp.ceil(time * FPS - TOLERANCE))


def past_of(
    samples: Float[Array, "rows 3"], now: Float[Array, ""], history: int | float, reads_now: bool
) -> tuple[Float[Array, "300 3"], Bool[Array, " 300"]]:
    """Resample a log into the 300 frames before a forecast.

    Args:
        samples: Rows of video time, longitude and latitude, in the order they were logged. A row
            with a value that is not finite is ignored.
        now: The video time at which the forecast begins.
        history: How many seconds of the past the model reads.
        reads_now: Whether the last frame is at `now`, as `Model.reads_now` says.

    Returns:
        The direction in each frame as float32, and which frames are known. None is known if there
        is no sample in the `history` seconds up to `now`.
    """
    ticks, row = _ticks(samples), _rows(samples)
    newest = jnp.max(jnp.where(ticks.time <= now + FLOAT64_SLACK, row, 0))
    oldest = jnp.max(jnp.where(ticks.broken & (row <= newest), row, 0))
    last_time = ticks.time[newest]
    is_recent = (last_time > now - history + FLOAT64_SLACK) & (last_time <= now + FLOAT64_SLACK)

    frames = frame_at(now) + reads_now + np.arange(-PAST * FPS, 0)
    # A sample that is `now` but for rounding must still land on the last frame.
    end = jnp.where(now - last_time <= 2 * _float32_spacing(now), last_time, now)
    position = (ticks.time + (frames[-1] / FPS - end if reads_now else 0)) * FPS
    known = (frames >= position[oldest] - TOLERANCE) & (frames <= position[newest] + TOLERANCE)
    known &= frames >= 0

    # Counting the ticks that come before each frame takes fewer steps than a search.
    next_frame = jnp.ceil(position - frames[0]).clip(0, len(frames)).astype(np.int32)
    before = jnp.cumsum(_totals(next_frame, jnp.ones_like(row), len(frames))) - 1
    before = before.clip(oldest, newest)
    after = jnp.minimum(before + 1, newest)
    share = (frames - position[before]) / (position[after] - position[before])
    share = jnp.where(after > before, share.clip(0, 1), 0)[:, None]
    start = ticks.directions[before]
    past = sphere.unit(start + share * (ticks.directions[after] - start))

    # If there is only one sample, and it has just come, it is shown even if it is on no frame.
    is_alone = ~known[-round(history * FPS) : -1].any()
    count = jnp.where(ticks.paused[newest], HELD_IN_A_PAUSE, 1)
    held = is_alone & (np.arange(len(frames), 0, -1) <= count)
    past = jnp.where(held[:, None], past[-1:], past)
    known = (known | held) & is_recent
    return jnp.where(known[:, None], past, 0).astype(np.float32), known


def _ticks(samples: Float[Array, "rows 3"]) -> _Ticks:
    """Apply the rules of playback to the rows since the last seek back."""
    row, real = _rows(samples), jnp.isfinite(samples).all(axis=1)
    place = jnp.where(real, jnp.cumsum(real, dtype=np.int32) - 1, len(row))
    steps = jnp.diff(jnp.full(len(row), jnp.nan).at[place].set(samples[:, 0], mode="drop"))
    kept = real & (place >= jnp.max(jnp.where(steps < -JITTER, row[1:], 0)))
    usual_step = jnp.where((steps > 0).any(), sum(_middle(steps, steps > 0)) / 2, 0)

    time = jnp.where(kept, samples[:, 0], jnp.inf)
    order = jnp.argsort(time, dtype=np.int32)
    time, (lon, lat) = time[order], jnp.where(kept[:, None], samples[:, 1:], 0)[order].T
    directions = sphere.from_lonlat(lon, lat)
    tick = jnp.cumsum(_delayed(time, time[0]) < time, dtype=np.int32)
    count = _totals(tick, jnp.ones_like(row), len(row))
    last = jnp.cumsum(count) - 1
    time = jnp.where(count > 0, time[last], jnp.inf)
    earliest, latest = directions[_delayed(last + 1, 0)], directions[last]

    lasts = jnp.diff(time, append=jnp.inf)
    ticked = lasts <= jnp.maximum(MAX_GAP_SECONDS, MAX_GAP_STEPS * usual_step) + TOLERANCE
    # A pause has many more rows than a tick of its length usually has. See `traces.pauses`.
    usual_count = jnp.where(ticked.any(), _middle(count.astype(float), ticked)[0], 1)
    interval = jnp.where(usual_step > 0, usual_step / usual_count, SHORTEST_PAUSE)
    expected = jnp.maximum(jnp.round(jnp.where(ticked, lasts, 0) / interval), usual_count)
    stood = ((count - expected) * interval >= SHORTEST_PAUSE) & (count > 2 * expected)
    copies = (earliest == latest).all(axis=1) & (count <= COPIES * expected) & (lasts < jnp.inf)
    turned = _is_further(earliest, latest, TURNED) & (count >= 2 * expected)
    paused = (stood & ~copies) | turned

    mean = sphere.unit(jnp.stack([_totals(tick, axis, len(row)) for axis in directions.T], axis=1))
    directions = jnp.where(paused[:, None], latest, mean)
    # The head may have moved on between the last row of a pause and the next one.
    reach = jnp.where(ticked, LEAP + LEAP_SPEED * lasts, 0).clip(max=180)
    leaps = paused & _is_further(directions, jnp.roll(directions, -1, axis=0), reach)
    return _Ticks(time, directions, paused, paused | _delayed(leaps | ~ticked, False))


def _rows(values: Array) -> Int[Array, " rows"]:
    return jnp.arange(len(values), dtype=np.int32)


def _delayed(values: Array, first: Array | int) -> Array:
    """Return each element's predecessor, with `first` for the one that has none."""
    return jnp.append(jnp.array([first], values.dtype), values[:-1])


def _totals(group: Int[Array, " rows"], values: Array, groups: int) -> Array:
    """Return the sum of the values in each of the first `groups` groups."""
    return jnp.zeros(groups, values.dtype).at[group].add(values, mode="drop")


def _middle(values: Float[Array, " rows"], chosen: Bool[Array, " rows"]) -> tuple[Array, Array]:
    """Return the two chosen values that have the median between them."""
    ordered, count = jnp.sort(jnp.where(chosen, values, jnp.inf)), chosen.sum(dtype=np.int32)
    return ordered[(count - 1) // 2], ordered[count // 2]


def _is_further(
    a: Float[Array, "rows 3"], b: Float[Array, "rows 3"], degrees: Float[Array, " rows"] | float
) -> Bool[Array, " rows"]:
    """Return which pairs of unit vectors are more than some degrees apart."""
    return jnp.sum(a * b, axis=1) < jnp.cos(jnp.deg2rad(degrees))


def _float32_spacing(time: Float[Array, ""]) -> Float[Array, ""]:
    """Return the distance between neighbouring float32 values at a time of up to 24 hours."""
    powers = 2.0 ** np.arange(-20, 17)
    return jnp.max(jnp.where(powers <= time, powers, 0)) * float(np.finfo(np.float32).eps)

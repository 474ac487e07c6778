"""Defines the two time scales: frames, 30 a second, and each second's mean and STD."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from fovjax._runtime import devices
from fovjax.sphere import Arr

FPS = 30
PAST = 10  # Seconds of history.
FUTURE = 10  # Seconds forecast.
MIN_VALID_FRAMES = 15  # A second with fewer valid frames is masked everywhere.
_EXTRAPOLATED_FRAMES = 8  # This is a little over one step of a 5 Hz log.
# The frames for which a paused viewer is shown as still. With fewer, `crowd` trusts the viewer's
# direction less, and leans towards the audience's.
HELD_FRAMES = 15


class Seconds(NamedTuple):
    """Head directions, summarised second by second.

    Attributes:
        moments: The mean of x, y and z, followed by their STDs. All are zero if not valid.
        valid: Whether the second has enough valid frames to count.
    """

    moments: Float[Array, "*batch 6"]
    valid: Bool[Array, "*batch"]


class Frames(NamedTuple):
    """Head directions at 30 frames a second, grouped into seconds.

    The leading axes end with the seconds. A window's past and its true future each have 10.

    Attributes:
        directions: Each frame's direction, as a unit vector (x, y, z).
        valid: Whether each frame has data. The direction of any other frame is a placeholder.
    """

    directions: Float[Array, "*batch 30 3"]
    valid: Bool[Array, "*batch 30"]

    @property
    def valid_seconds(self) -> Bool[Array, "*batch"]:
        """Whether each second has the 15 valid frames that it needs to count."""
        return self.valid.sum(axis=-1) >= MIN_VALID_FRAMES

    def up_to(self, seconds: int | Int[Array, ""]) -> "Frames":
        """Return one window's frames with all but those of its first `seconds` masked."""
        counted = jnp.arange(len(self.valid)) < seconds
        return Frames(self.directions, self.valid & counted[:, None])

    def seconds(self) -> Seconds:
        """Return the mean and STD of each second's valid frames, and which seconds count."""
        return Seconds(*summarise(self.directions, self.valid))


class SummarisedFrames(Frames):
    """Frames that come with each second's mean and STD, so that `seconds` need not compute them.

    A copy made by `_replace` or a JAX transformation loses this summary, and computes it again.
    """

    _summary: Seconds | None = None

    @classmethod
    def of(cls, frames: Frames, summary: Seconds) -> "SummarisedFrames":
        """Attach `summary` to some frames. It must equal `frames.seconds()`."""
        known = cls(*frames)
        known._summary = summary
        return known

    @property
    def valid_seconds(self) -> Bool[Array, "*batch"]:
        """Whether each second has the 15 valid frames that it needs to count."""
        return self._summary.valid if self._summary else super().valid_seconds

    def seconds(self) -> Seconds:
        """Return the mean and STD of each second's valid frames, and which seconds count."""
        return self._summary or super().seconds()


def summarise(
    directions: Float[Arr, "*batch frames 3"], valid: Bool[Arr, "*batch frames"]
) -> tuple[Float[Arr, "*batch 6"], Bool[Arr, "*batch"]]:
    """Return the mean and population STD of each second's valid frames, and which seconds count.

    A second with under 15 valid frames is masked, and gets zeros. Arrays may be NumPy's or JAX's.
    """
    xp = directions.__array_namespace__()
    count = xp.sum(valid, axis=-1)
    frames, divisor = valid.shape[-1], xp.maximum(count, 1)[..., None].astype(directions.dtype)
    flat, mask = directions.reshape(*valid.shape[:-1], 3 * frames), xp.repeat(valid, 3, axis=-1)

    def average(values: Arr) -> Arr:
        values = xp.where(mask, values, 0)
        if xp is jnp and devices.platform() != "cpu":  # XLA fuses this sum with the gather.
            return values.reshape(directions.shape).sum(axis=-2) / divisor
        # XLA's CPU code for short sums is ten times slower than a product.
        with jax.default_matmul_precision("highest"):
            return values @ xp.tile(xp.eye(3, dtype=values.dtype), (frames, 1)) / divisor

    mean = average(flat)
    # Subtract the mean first: E[x²] - E[x]² is all rounding error for a head at rest.
    std = xp.sqrt(average((flat - xp.tile(mean, frames)) ** 2))
    enough = count >= MIN_VALID_FRAMES
    return xp.where(enough[..., None], xp.concatenate([mean, std], axis=-1), 0), enough


def moments_of(directions: Float[Array, "*batch 30 3"]) -> Float[Array, "*batch 6"]:
    """Return the mean and STD of each second, treating all of its frames as valid."""
    return summarise(directions, jnp.ones(directions.shape[:-1], bool))[0]


@functools.partial(jax.jit, static_argnums=2)  # With `jit`, it is traced once for all models.
def complete(
    directions: Float[Array, "frames 3"],
    known: Bool[Array, " frames"],
    unbroken: bool = False,
    paused: bool | Bool[Array, ""] = False,
) -> Frames:
    """Fill in a history so that every frame has a value, using the known frames alone.

    With a low sampling rate, the newest known frame may be several frames old. It is extrapolated
    at its last velocity for up to 8 frames, which count as valid. Any other gap repeats the frame
    before it, except that a gap at the start repeats the frame after it. If no frame is known, all
    directions are zero.

    Args:
        directions: The direction in each frame. Those that are not known may be anything.
        known: Which frames are known.
        unbroken: Whether the known frames are sure to be consecutive, which saves time.
        paused: Whether playback is paused. If so, only one frame is known. The `HELD_FRAMES`
            frames that end with it count as valid, and show a head at rest.
    """
    frame = jnp.arange(len(known))
    first, last = jnp.min(jnp.where(known, frame, frame[-1])), jnp.max(jnp.where(known, frame, 0))
    is_any, before = first <= last, jnp.maximum(last - 1, 0)
    oldest, newest = directions[first], directions[last]
    velocity = jnp.where(known[before], newest - directions[before], 0)
    if not unbroken:
        directions = directions[jax.lax.cummax(jnp.where(known, frame, 0))]

    # The rest works on one row of all coordinates, because a CPU is slow on rows of three.
    own_frame, axis = np.divmod(np.arange(directions.size, dtype=np.int32), 3)

    def repeated(vector: Float[Array, " 3"]) -> Float[Array, " coordinates"]:
        return jnp.where(axis == 0, vector[0], jnp.where(axis == 1, vector[1], vector[2]))

    ahead = jnp.clip(own_frame - last, 0, _EXTRAPOLATED_FRAMES)
    terms = newest * newest, 2 * newest * velocity, velocity * velocity
    length = jnp.sqrt(terms[0].sum() + ahead * (terms[1].sum() + ahead * terms[2].sum()))
    # Scaling a head at rest to unit length again would move it by a rounding error.
    length = jnp.where(velocity.any(), jnp.maximum(length, 1e-10), 1)
    extrapolated = (repeated(newest) + ahead * repeated(velocity)) / length
    filled = jnp.where(own_frame < first, repeated(oldest), directions.ravel())
    filled = jnp.where(is_any, jnp.where(ahead > 0, extrapolated, filled), 0)
    held = jnp.where(paused, HELD_FRAMES, 0)
    valid = known | ((frame > last - held) & (frame <= last + _EXTRAPOLATED_FRAMES))
    return Frames(filled.reshape(-1, FPS, 3), (valid & is_any).reshape(-1, FPS))

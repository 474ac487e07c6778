"""Defines the two time scales: frames, 30 a second, and each second's mean and STD."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from fovjax._runtime import devices
from fovjax.sphere import Arr

FPS = 30
PAST = 10  # Seconds of history.
FUTURE = 10  # Seconds forecast.
MIN_VALID_FRAMES = 15  # A second with fewer valid frames is masked everywhere.
COAST_FRAMES = 8  # How far `complete` extrapolates: a little over one step of a 5 Hz log.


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
    """Frames whose seconds were summarised beforehand, as those of a corpus are.

    A copy, such as `_replace` or a JAX transformation makes, summarises its own frames again.
    """

    _summary: Seconds | None = None

    @classmethod
    def of(cls, frames: Frames, summary: Seconds) -> "SummarisedFrames":
        """Return `frames`, with what their method `seconds` would compute."""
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
    """Summarise groups of frames, given as NumPy or JAX arrays.

    Returns:
        The mean and population STD of each group's valid frames, and whether it has at least
        `MIN_VALID_FRAMES` of them. The mean and STD are zero if it has not.
    """
    xp = directions.__array_namespace__()
    count = xp.sum(valid, axis=-1)
    frames, divisor = valid.shape[-1], xp.maximum(count, 1)[..., None].astype(directions.dtype)
    flat, mask = directions.reshape(*valid.shape[:-1], 3 * frames), xp.repeat(valid, 3, axis=-1)

    def average(values: Float[Arr, "*batch values"]) -> Float[Arr, "*batch 3"]:
        values = xp.where(mask, values, 0)
        if xp is jnp and devices.platform() != "cpu":  # There, XLA fuses this sum with the gather.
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


def complete(
    directions: Float[Array, "frames 3"], known: Bool[Array, " frames"], unbroken: bool = False
) -> Frames:
    """Fill in a history so that every frame has a value, using the known frames alone.

    The newest sample of a slow log is some frames old. From there the head coasts at its last
    velocity for up to `COAST_FRAMES` frames, which count as valid. Any other gap repeats the frame
    before it, except that a gap at the start repeats the frame after it. If no frame is known, all
    directions are zero.

    `unbroken` promises that the known frames follow one another, which spares a GPU a gather.
    """
    frame = jnp.arange(len(known))
    first, last = jnp.min(jnp.where(known, frame, frame[-1])), jnp.max(jnp.where(known, frame, 0))
    is_any, before = first <= last, jnp.maximum(last - 1, 0)
    velocity = jnp.where(known[before], directions[last] - directions[before], 0)
    newest, ahead = directions[last], jnp.minimum(frame - last, COAST_FRAMES)

    def coasted(frames: Int[Array, " count"]) -> Float[Array, "count 3"]:
        terms = newest * newest, 2 * newest * velocity, velocity * velocity
        length = jnp.sqrt(terms[0].sum() + frames * (terms[1].sum() + frames * terms[2].sum()))
        # Scaling a head at rest to unit length again would move it by a rounding error.
        length = jnp.where(velocity.any(), jnp.maximum(length, 1e-10), 1)
        return (newest[None] + frames[:, None] * velocity[None]) / length[:, None]

    if unbroken and devices.platform() != "cpu":  # There, a gather stores an index for each frame.
        filled = jnp.where(known[:, None], directions, directions[first][None])
        filled = jnp.where(ahead[:, None] > 0, coasted(ahead), filled)
    else:
        source = jax.lax.cummax(jnp.where(known, frame, first))
        table = jnp.concatenate([directions, coasted(jnp.arange(1, COAST_FRAMES + 1))])
        filled = table[jnp.where(ahead > 0, len(known) - 1 + ahead, source)]
    valid = known | ((frame > last) & (frame <= last + COAST_FRAMES))
    filled = jnp.where(is_any, filled, 0).reshape(-1, FPS, 3)
    return Frames(filled, (valid & is_any).reshape(-1, FPS))

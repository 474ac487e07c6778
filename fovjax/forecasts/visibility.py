"""Estimates the chance that any part of a tile comes into view during a span of time.

A mixture gives the chance that a tile touches the view at one instant. A head that moves gives the
tile more chances, so the odds are raised, and the seconds of a span are then combined. The
constants were fitted by maximum likelihood on videos of Shanghai, Tsinghua and Nasrabadi that are
not for testing.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from fovjax.geometry.frames import FUTURE

# A span adds `_GAIN` √length / lead ^ `_FADING` to the log odds of one instant, with both in
# seconds. The further ahead it lies, the less the head's movement counts beside the uncertainty.
_GAIN, _FADING = 0.6, 0.4
_FRESH_SHARE = 0.22  # The share of each further second's hazard that counts as independent.
_MAX_CHANCE = 1 - 1e-6


def within_second(
    touching: Float[Array, "*tiles"], seconds: Float[Array, ""], lead: Float[Array, ""]
) -> Float[Array, "*tiles"]:
    """Return each tile's chance of being seen within a span of up to a second.

    Args:
        touching: The chance that each tile touches the view at a random instant of the span.
        seconds: The length of the span.
        lead: The lead time of the middle of the second that the span lies in.
    """
    odds = jnp.exp(_GAIN * jnp.sqrt(seconds) / jnp.minimum(lead, FUTURE) ** _FADING) * touching
    return odds / (odds + 1 - touching)


def pooled(
    chances: Float[np.ndarray, "pieces *tiles"],
    seconds: Float[np.ndarray, " pieces"],
    starts: Int[np.ndarray, " spans"],
) -> Float[np.ndarray, "spans *tiles"]:
    """Combine the chances of seeing each tile in consecutive pieces into one for each span.

    A piece is a second of a forecast, or a fraction of one. Pieces are not independent, because a
    viewer who misses a tile in one second is likely to miss it in the next. With the hazard h =
    -log(1 - chance), a span's h is the largest of its pieces' plus a share of each other one.

    Args:
        chances: What `within_second` gives for each piece.
        seconds: The length of each piece.
        starts: The index of each span's first piece.
    """
    hazards = -np.log1p(-np.minimum(chances, _MAX_CHANCE))
    fresh = _FRESH_SHARE * (seconds * hazards.T).T
    total = np.add.reduceat(fresh, starts) + np.maximum.reduceat(hazards - fresh, starts)
    return -np.expm1(-total)

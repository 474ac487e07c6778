"""Estimates the chance that any part of a tile comes into view during a span of time.

A mixture says how likely a tile is to touch the view at one moment. A head that moves gives the
tile more chances, so the odds are raised, and the seconds of a span are then combined. The
constants are the most likely ones on the validation videos of Shanghai, Tsinghua and Nasrabadi.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

_GAIN = 1.0  # The logarithm of the factor by which a whole second raises the odds of one moment.
_FRESH_SHARE = 0.3  # How much of another second's hazard is a new chance, and not the same one.
_SURE = 1 - 1e-6


def within_second(
    touching: Float[Array, "rows columns"], seconds: Float[Array, ""]
) -> Float[Array, "rows columns"]:
    """Return each tile's chance of being seen within a span of up to a second.

    Args:
        touching: The chance that it touches the view at a random moment of the span.
        seconds: The length of the span.
    """
    odds = jnp.exp(_GAIN * jnp.sqrt(seconds)) * touching
    return odds / (odds + 1 - touching)


def pooled(
    chances: Float[np.ndarray, "pieces rows columns"],
    seconds: Float[np.ndarray, " pieces"],
    starts: Int[np.ndarray, " spans"],
) -> Float[np.ndarray, "spans rows columns"]:
    """Return each tile's chance of being seen in any of the consecutive pieces of some spans.

    A viewer who misses a tile in one second is likely to miss it in the next too. With the hazard
    h = -log(1 - chance), a span has the largest h of its pieces and a share of each of the others.

    Args:
        chances: What `within_second` gives for each piece.
        seconds: The length of each piece.
        starts: The index of each span's first piece.
    """
    hazards = -np.log1p(-np.minimum(chances, _SURE))
    fresh = _FRESH_SHARE * seconds[:, None, None] * hazards
    total = np.add.reduceat(fresh, starts) + np.maximum.reduceat(hazards - fresh, starts)
    return -np.expm1(-total)

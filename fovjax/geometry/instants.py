"""Defines the instants at which directions are forecast and scored: five in each second.

A lead time is counted from a window's last past frame. So the instant 0.2 s ahead is the sixth
future frame, and the one 10 s ahead is the last. A path has one direction for the lead time 0, and
then one for each instant.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from fovjax import sphere
from fovjax.geometry import trigonometry
from fovjax.geometry.frames import FPS, FUTURE, Frames
from fovjax.geometry.products import small_product
from fovjax.sphere import Arr

PER_SECOND = 5
STEP_FRAMES = FPS // PER_SECOND
COUNT = PER_SECOND * FUTURE
LEADS = np.arange(COUNT + 1) / PER_SECOND  # The lead times of a path, in seconds.
MIDDLES = np.arange(FUTURE) + (FPS + 1) / (2 * FPS)  # The mean lead time of each second's frames.


def of_truth(truth: Frames) -> tuple[Float[Array, "50 3"], Bool[Array, " 50"]]:
    """Return the true direction at each instant, and whether it was recorded."""
    at = slice(STEP_FRAMES - 1, None, STEP_FRAMES)
    return truth.directions[:, at].reshape(COUNT, 3), truth.valid[:, at].ravel()


def second_means(values: Float[Array, " 50"]) -> Float[Array, " 10"]:
    """Return the mean of some values over the five instants of each second."""
    return values.reshape(FUTURE, PER_SECOND).mean(axis=1)


def recent(past: Frames, count: int) -> Float[Array, "{count} 3"]:
    """Return a history's last `count` directions at 0.2 s steps, ending at its last frame."""
    return past.directions.reshape(-1, 3)[STEP_FRAMES - 1 :: STEP_FRAMES][-count:]


def interpolate(
    directions: Float[Arr, "*batch knots 3"],
    knots: Float[np.ndarray, " knots"],
    leads: Float[np.ndarray, " leads"] = LEADS,
) -> Float[Arr, "*batch leads 3"]:
    """Interpolate directions that are known at some lead times, the knots, to other lead times.

    Vectors are interpolated linearly and then scaled to unit length, as logs are when they are
    resampled. Before the first knot and after the last, the direction is held.

    Args:
        directions: A unit vector for each knot.
        knots: The increasing lead times of those directions, in seconds.
        leads: The lead times to return directions for.
    """
    place = np.interp(leads, knots, np.arange(len(knots)))
    weights = np.maximum(1 - np.abs(place[:, None] - np.arange(len(knots))), 0)
    # A gather would do less arithmetic, but its gradient is a slow scatter.
    mixed = small_product(directions.swapaxes(-1, -2), weights.T.astype(directions.dtype))
    return sphere.unit(mixed.swapaxes(-1, -2))


def errors(paths: Float[Array, "*batch 51 3"], truth: Frames) -> Float[Array, "*batch 50"]:
    """Return the angle in degrees between each path and the true direction, at each instant.

    It is 0 where the true direction was not recorded.
    """
    directions, valid = of_truth(truth)
    ahead = paths[..., 1:, :]
    angles = trigonometry.angle_between(ahead, jnp.broadcast_to(directions, ahead.shape))
    return jnp.where(jnp.broadcast_to(valid, angles.shape), angles, 0)


def losses(paths: Float[Array, "paths 51 3"], truth: Frames) -> Float[Array, " 50"]:
    """Return the angle in radians between the best path and the true direction, at each instant.

    The best path has the least sum of angles. Unlike `errors`, this has a finite gradient where a
    path is exactly right.
    """
    directions, valid = of_truth(truth)
    (x, y, z), (u, v, w) = jnp.moveaxis(paths[:, 1:], -1, 0), directions.T[:, None]
    near, far = ((x + s * u) ** 2 + (y + s * v) ** 2 + (z + s * w) ** 2 for s in (-1, 1))
    angles = jnp.where(valid[None], 2 * jnp.arctan(jnp.sqrt((near + 1e-8) / (far + 1e-8))), 0)
    return angles[jnp.argmin(angles.sum(axis=-1))]

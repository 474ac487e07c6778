"""What `crowd` reads of a window, in a frame that is turned to where the target looks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from fovjax import sphere
from fovjax.data.windows import Window
from fovjax.geometry.frames import FPS, PAST, moments_of
from fovjax.geometry.harmonics import EXACT

SETTLED = 60.0  # Seconds into a video, from which on the time makes no difference.

_LAGS = np.array([1, 2, 3, 5, 7, 10, 14, 20, 29, 44])  # Frames over which velocities are taken.
_RECENT = PAST - 3  # Of the others' past, only the seconds from this one on are given whole.
_NEAR_NOW = 0.5 ** np.abs(np.arange(2 * PAST, dtype=np.float32) - PAST)


class Features(NamedTuple):
    """Nothing here but `lon` changes when the whole scene is turned about the vertical axis."""

    lon: Float[Array, ""]  # Of the target or, with no history, of the audience.
    lat: Float[Array, ""]
    target: Float[Array, " target_features"]
    others: Float[Array, "others other_features"]
    others_lon: Float[Array, "10 others"]  # In each future second, from `lon`.
    others_lat: Float[Array, "10 others"]
    others_valid: Bool[Array, "10 others"]


def features_of(window: Window) -> Features:
    """Masked values play no part."""
    moments, valid, _ = window.others.erased()
    frames, known = window.past.directions.reshape(-1, 3), window.past.valid.any()
    # Early seconds weigh most, but any second will do to tell where the audience is.
    audience = jnp.sum(moments.sum(axis=0)[:, :3] * _NEAR_NOW[:, None], axis=0)
    lon, lat = sphere.to_lonlat(jnp.where(known, frames[-1], audience * jnp.array([1.0, 1, 0])))

    frames = sphere.turn(frames, -lon)
    last, seconds = frames[-1], moments_of(frames.reshape(PAST, FPS, 3))
    velocity = (last[None] - frames[-1 - _LAGS]) * jnp.float32(18 / _LAGS**0.75)[:, None]

    # Axis by axis, as [others, 20]: a last axis of 3 does not vectorise. One product turns the
    # means and lays the axes apart, where slices would each stride through all six.
    turning = jax.scipy.linalg.block_diag(sphere.turn(jnp.eye(3), -lon), jnp.eye(3))
    x, y, z, *stds = jnp.einsum("ba,osb->aos", turning, moments, precision=EXACT)
    mask = jnp.float32(valid)
    # The STDs of x and y cannot be turned, but their sum of squares need not be.
    motion = 2 * jnp.sqrt(jnp.sqrt(sum(std**2 for std in stds)))
    count = mask.sum(axis=0)
    mean_x, mean_y, mean_z, mean_motion = (
        v.sum(axis=0, keepdims=True) / jnp.maximum(count, 1)[None] for v in (x, y, z, motion)
    )
    target = [
        last,
        _compressed(velocity),
        jnp.sqrt(jnp.linalg.norm(velocity, axis=-1)),
        seconds[:, :3],
        2 * jnp.sqrt(seconds[:, 3:] + 1e-4),
        window.past.valid.mean(axis=1),
        window.past.valid[-1, -FPS // 2 :].mean(),
        jnp.exp(-jnp.minimum(window.time, SETTLED) / jnp.array([2.0, 8, 30])),
        1 / jnp.sqrt(1 + count[PAST::3]),
        *(v[:, _RECENT:] for v in (mean_x, mean_y, mean_z, mean_motion)),
    ]

    own_x, own_y, own_z = seconds.T[:3, None]
    together = x[:, :PAST] * own_x + y[:, :PAST] * own_y + z[:, :PAST] * own_z
    around_now = slice(PAST - 5, PAST + 4)
    here = x[:, around_now] * last[0] + z[:, around_now] * last[2]
    before, after = slice(_RECENT, PAST + 2), slice(_RECENT + 1, PAST + 3)
    others = [
        *(v[:, _RECENT:] for v in (x, y, z)),
        motion[:, 4:],
        mask[:, ::3],
        together,  # With the target, in each past second.
        2 * jnp.exp(5 * (together - 1)) * mask[:, :PAST],
        2 * jnp.exp(8 * (here - 1)),  # Where the target is now, a little earlier or later.
        (mean_x * x + mean_y * y + mean_z * z)[:, PAST - 1 :],  # With the rest.
        2 * _compressed(x[:, before] * y[:, after] - y[:, before] * x[:, after]),  # Turning.
    ]
    x, y, z = x[:, PAST:], y[:, PAST:], z[:, PAST:]
    return Features(
        lon,
        lat,
        jnp.concatenate([part.ravel() for part in target]),
        jnp.concatenate(others, axis=-1),
        jnp.rad2deg(jnp.arctan2(y, x)).T,
        jnp.rad2deg(jnp.arctan(z / jnp.sqrt(x * x + y * y + 1e-9))).T,
        valid[:, PAST:].T,
    )


def _compressed(value: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Like a signed square root, so that slow movements register beside quick ones."""
    return value / jnp.sqrt(jnp.abs(value) + 0.1)

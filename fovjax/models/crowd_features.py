"""Computes the inputs of `crowd`, with the scene turned so that the target is at longitude 0."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from fovjax import sphere
from fovjax.data.model_input import Others, Window
from fovjax.geometry import trigonometry
from fovjax.geometry.frames import FPS, FUTURE, PAST, moments_of
from fovjax.geometry.harmonics import EXACT
from fovjax.geometry.products import small_product

_MAX_TIME = 60.0  # Any later time in a video counts as this many seconds.
_TIME_DECAYS = (2.0, 8, 30)  # The time is encoded as exp(-time / decay), for each of these seconds.
_VELOCITY_LAGS = np.array([1, 2, 3, 5, 7, 10, 14, 20, 29, 44])  # Frames that each velocity spans.
_VELOCITY_GAINS = 18 / _VELOCITY_LAGS**0.75
_AUDIENCE_WEIGHTS = 0.5 ** np.abs(np.arange(2 * PAST, dtype=np.float32) - PAST)  # By second.
# The index of the earliest second of the others' means, and of their STDs, that the network reads.
_MEAN_START, _MOTION_START = PAST - 3, 4
_AROUND_NOW = slice(PAST - 5, PAST + 4)  # The seconds compared with the target's last direction.
_TOGETHER_SHARPNESS, _HERE_SHARPNESS = 5, 8  # The κ of each similarity exp(κ (cos angle - 1)).
_USUAL_SPEED, _SPEED_LIMIT = 30, 8  # In degrees a second, and in multiples of that.
_HARMONICS = 4  # The length of the Fourier series that describes the audience's longitudes.
_TRAIL = np.array([0, 1, 2, 4, 7])  # How many seconds before a viewer's last known one are read.
_LEADS = np.arange(-4, FUTURE + 1, 2)  # A viewer's lead is encoded by its nearness to these.
# The weights with which three periods average a window's seconds: long ago, lately, and the future.
_PERIODS = np.repeat(np.eye(3) / [[7], [3], [10]], [7, 3, 10], axis=0).astype(np.float32)
_COMPRESSION_KNEE = 0.1  # `_compressed` is nearly linear below this magnitude.


class Features(NamedTuple):
    """The inputs of `crowd`. Only `lon` changes if the scene is turned about the vertical axis.

    Attributes:
        lon: The target's last longitude in degrees or, if it has no history, the audience's.
        lat: The target's last latitude in degrees, or 0 if it has no history.
        is_current: Whether the target's last past frame is valid.
        motion: The target's recent speeds in longitude and latitude, and its latitude, all scaled.
        target: The input of the target's token.
        others: The input of each other viewer's token.
        others_lon: Each other viewer's longitude in each future second, relative to `lon`.
        others_lat: Each other viewer's latitude in each future second.
        others_valid: Whether each other viewer has a direction, known or held, for each of them.
        others_doubt: √(t / 10 s), where t is the time for which that direction has been held.
    """

    lon: Float[Array, ""]
    lat: Float[Array, ""]
    is_current: Bool[Array, ""]
    motion: Float[Array, " motion_features"]
    target: Float[Array, " target_features"]
    others: Float[Array, "others other_features"]
    others_lon: Float[Array, "10 others"]
    others_lat: Float[Array, "10 others"]
    others_valid: Bool[Array, "10 others"]
    others_doubt: Float[Array, "10 others"]


def features_of(window: Window, live: bool) -> Features:
    """Return the inputs of `crowd` for one window, with the target turned to longitude 0.

    The values of masked viewers and seconds do not affect them. With `live`, each other viewer is
    held in their last known place, and there are more inputs that describe such an audience.
    """
    shown = window.others.erased()
    moments, valid, _ = shown.held() if live else shown
    age = jnp.float32(shown.age) * live
    frames, known = window.past.directions.reshape(-1, 3), window.past.valid.any()
    # The seconds nearest to now weigh most, but any second can tell where the audience is.
    audience = jnp.sum(moments.sum(axis=0)[:, :3] * _AUDIENCE_WEIGHTS[:, None], axis=0)
    lon, lat = sphere.to_lonlat(jnp.where(known, frames[-1], audience * jnp.array([1.0, 1, 0])))

    # Subtracting before turning leaves exactly 0 for a head at rest. Otherwise the square root of
    # the speed, below, would magnify rounding errors into differences of 1e-3 in the forecast.
    moved = sphere.turn(frames[-1:] - frames[-1 - _VELOCITY_LAGS], -lon)
    frames = sphere.turn(frames, -lon)
    last, seconds = frames[-1], moments_of(frames.reshape(PAST, FPS, 3))
    velocity = moved * jnp.float32(_VELOCITY_GAINS)[:, None]

    # Each coordinate gets its own [others, 20] array, as a last axis of 3 does not vectorise. One
    # product turns the means and separates the six moments, where slices would stride through all.
    turning = jax.scipy.linalg.block_diag(sphere.turn(jnp.eye(3), -lon), jnp.eye(3))
    x, y, z, *stds = jnp.einsum("ba,osb->aos", turning, moments, precision=EXACT)
    mask = jnp.float32(shown.valid)
    # The STDs of x and y cannot be turned, but their sum of squares need not be.
    motion = 2 * jnp.sqrt(jnp.sqrt(sum(std**2 for std in stds)))
    count, weight = mask.sum(axis=0), valid / (1 + age)
    weight /= jnp.maximum(weight.sum(axis=0, keepdims=True), 1e-6)
    means = (jnp.sum(weight * v, axis=0, keepdims=True) for v in (x, y, z, motion))
    mean_x, mean_y, mean_z, mean_motion = means
    target = [
        last,
        _compressed(velocity),
        jnp.sqrt(jnp.linalg.norm(velocity, axis=-1)),
        seconds[:, :3],
        2 * jnp.sqrt(seconds[:, 3:] + 1e-4),
        window.past.valid.mean(axis=1),
        window.past.valid[-1, -FPS // 2 :].mean(),
        jnp.exp(-jnp.minimum(window.time, _MAX_TIME) / jnp.array(_TIME_DECAYS)),
        1 / jnp.sqrt(1 + count[PAST::3]),
        *(v[:, _MEAN_START:] for v in (mean_x, mean_y, mean_z, mean_motion)),
    ]

    own_x, own_y, own_z = seconds.T[:3, None]
    together = x[:, :PAST] * own_x + y[:, :PAST] * own_y + z[:, :PAST] * own_z
    here = x[:, _AROUND_NOW] * last[0] + z[:, _AROUND_NOW] * last[2]
    before, after = slice(_MEAN_START, PAST + 2), slice(_MEAN_START + 1, PAST + 3)
    others = [
        *(v[:, _MEAN_START:] for v in (x, y, z)),
        motion[:, _MOTION_START:],
        mask[:, ::3],
        together,  # Their similarity to the target in each past second.
        2 * jnp.exp(_TOGETHER_SHARPNESS * (together - 1)) * mask[:, :PAST],
        2 * jnp.exp(_HERE_SHARPNESS * (here - 1)),  # Their nearness to where the target is now.
        (mean_x * x + mean_y * y + mean_z * z)[:, PAST - 1 :],  # Their similarity to the audience.
        2 * _compressed(x[:, before] * y[:, after] - y[:, before] * x[:, after]),  # Their yaw rate.
    ]
    if live:
        of_audience, of_each = _live_features(shown, x, y, z, motion, weight)
        target, others = target + of_audience, others + of_each
    x, y, z = x[:, PAST:], y[:, PAST:], z[:, PAST:]
    return Features(
        lon,
        lat,
        window.past.valid[-1, -1],
        _speeds(frames, lat),
        jnp.concatenate([part.ravel() for part in target]),
        jnp.concatenate(others, axis=-1),
        trigonometry.arctan2(y, x).T,
        trigonometry.arctan2(z, jnp.sqrt(x * x + y * y + 1e-9)).T,
        valid[:, PAST:].T,
        jnp.sqrt(age[:, PAST:].T / FUTURE),
    )


def _live_features(
    others: Others,
    x: Float[Array, "others 20"],
    y: Float[Array, "others 20"],
    z: Float[Array, "others 20"],
    motion: Float[Array, "others 20"],
    weight: Float[Array, "others 20"],
) -> tuple[list[Array], list[Array]]:
    """Return the further inputs of the target's token and of the others' for a live audience.

    They tell how far each viewer is known, how they came to their last known place, and which
    longitudes are popular. `weight` is each viewer's share of the audience in each second.
    """
    lead = FUTURE - others.age[:, -1:]
    leads = nn.relu(1 - jnp.abs(jnp.maximum(lead, _LEADS[0]) - _LEADS[None]) / 2)
    trail = PAST - 1 + lead - _TRAIL[None]
    trail_x, trail_y, trail_z, trail_motion = (
        jnp.where(
            trail >= 0, jnp.take_along_axis(v, trail, 1, "clip", wrap_negative_indices=False), 0
        )
        for v in (x, y, z, motion)
    )
    last_x, last_y, last_z = x[:, -1:], y[:, -1:], z[:, -1:]
    stayed = trail_x * last_x + trail_y * last_y + trail_z * last_z
    turned = 2 * _compressed(trail_x * last_y - trail_y * last_x)
    of_each = [leads, stayed, turned[:, 1:], 2 * (last_z - trail_z)[:, 1:], trail_motion]
    share = weight[:, -1:]
    of_audience = [jnp.sum(share * v, axis=0) for v in (leads, stayed, turned[:, 1:])]
    of_audience.append(jax.lax.rsqrt(1.0 + others.valid.any(axis=1).sum()))

    # (x + iy)^k is close to exp(ik longitude), so its mean is the audience's Fourier coefficient.
    powers = [x, y]  # The real and the imaginary part for each k.
    for _ in range(_HARMONICS - 1):
        real, imaginary = powers[-2:]
        powers += [real * x - imaginary * y, real * y + imaginary * x]
    shares = 2 * weight[..., None] * _PERIODS[None]
    series = small_product(jnp.stack(powers).reshape(len(powers), -1), shares.reshape(-1, 3))
    terms = jnp.stack([v[:, -1] for v in powers], axis=1)[..., None] * series[None]
    popularity = (terms[:, ::2] + terms[:, 1::2]).reshape(x.shape[0], series.size // 2)
    return [*of_audience, series], [*of_each, popularity]


def _speeds(frames: Float[Array, "300 3"], lat: Float[Array, ""]) -> Float[Array, " features"]:
    """Return the speeds in longitude and latitude between the frames at `_VELOCITY_LAGS`.

    The frames must be turned so that the last one is at longitude 0. `lat` is its latitude,
    which is scaled and appended to the speeds.
    """
    lags = np.append(0, _VELOCITY_LAGS)
    angles = jnp.stack(sphere.to_lonlat(frames[-1 - lags]))
    speeds = sphere.wrap(angles[:, :-1] - angles[:, 1:]) * jnp.float32(FPS / np.diff(lags))[None]
    speeds = _SPEED_LIMIT * jnp.tanh(speeds.ravel() / (_SPEED_LIMIT * _USUAL_SPEED))
    return jnp.append(speeds, lat / 45)


def _compressed(value: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return a smooth signed square root, so that slow movements register beside quick ones."""
    return value / jnp.sqrt(jnp.abs(value) + _COMPRESSION_KNEE)

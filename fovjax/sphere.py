"""Directions on the sphere: the only module that knows the coordinate frame.

Longitude is 0 at the centre of the equirectangular picture and grows to the right; latitude grows
upward. Both are degrees. A direction is (cos lat cos lon, cos lat sin lon, sin lat).

Functions take NumPy arrays (readers work in float64 on the host) or JAX arrays, and return the same
kind. None uses a matrix product, which accelerators round to less than float32 by default.
"""

from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Float

Arr = TypeVar("Arr", np.ndarray, jax.Array)


def from_lonlat(lon: Float[Arr, "*batch"], lat: Float[Arr, "*batch"]) -> Float[Arr, "*batch 3"]:
    """Unit vectors for angles in degrees."""
    xp = lon.__array_namespace__()
    lon, lat = xp.deg2rad(lon), xp.deg2rad(lat)
    return xp.stack([xp.cos(lat) * xp.cos(lon), xp.cos(lat) * xp.sin(lon), xp.sin(lat)], axis=-1)


def to_lonlat(v: Float[Arr, "*batch 3"]) -> tuple[Float[Arr, "*batch"], Float[Arr, "*batch"]]:
    """Longitude in [-180, 180) and latitude of vectors of any length. Zero maps to (0, 0)."""
    xp = v.__array_namespace__()
    x, y, z = v[..., 0], v[..., 1], v[..., 2]
    # arcsin(z) would need unit length, and loses half its digits at the poles.
    return wrap(xp.rad2deg(xp.arctan2(y, x))), xp.rad2deg(xp.arctan2(z, xp.hypot(x, y)))


def wrap(lon: Float[Arr, "*batch"]) -> Float[Arr, "*batch"]:
    """The same longitude, or difference of longitudes, in [-180, 180)."""
    # `%` does not vectorise, and is most of the cost of drawing a heatmap.
    return lon - 360 * lon.__array_namespace__().floor(lon / 360 + 0.5)


def unit(v: Float[Arr, "*batch 3"]) -> Float[Arr, "*batch 3"]:
    """Vectors scaled to length 1. Zero has no direction and becomes the picture's centre."""
    xp = v.__array_namespace__()
    square = xp.sum(v * v, axis=-1, keepdims=True)
    zero = square < 1e-20
    centre = xp.broadcast_to(xp.asarray([1, 0, 0], dtype=v.dtype), v.shape)
    return xp.where(zero, centre, v / xp.sqrt(xp.where(zero, 1, square)))


def great_circle(a: Float[Arr, "*#batch 3"], b: Float[Arr, "*#batch 3"]) -> Float[Arr, "*batch"]:
    """Angle between two directions, in degrees. Neither needs unit length."""
    xp = a.__array_namespace__()
    # arccos of the dot product loses half its digits near 0, where most predictions are.
    sine, cosine = xp.linalg.norm(xp.cross(a, b), axis=-1), xp.sum(a * b, axis=-1)
    return xp.rad2deg(xp.arctan2(sine, cosine))


def turn(v: Float[Arr, "*batch 3"], degrees: float | Float[Arr, ""]) -> Float[Arr, "*batch 3"]:
    """Rotate about the vertical axis, so that every longitude grows by `degrees`."""
    xp = v.__array_namespace__()
    cos, sin = xp.cos(xp.deg2rad(degrees)), xp.sin(xp.deg2rad(degrees))
    x, y, z = v[..., 0], v[..., 1], v[..., 2]
    return xp.stack([cos * x - sin * y, sin * x + cos * y, z], axis=-1)


def view_axes(
    v: Float[Arr, "*batch 3"],
) -> tuple[Float[Arr, "*batch 3"], Float[Arr, "*batch 3"], Float[Arr, "*batch 3"]]:
    """Forward, right and up of a head that looks along `v` without roll."""
    xp = v.__array_namespace__()
    forward = unit(v)
    level = unit(xp.stack([v[..., 0], v[..., 1], xp.zeros_like(v[..., 2])], axis=-1))
    right = xp.stack([-level[..., 1], level[..., 0], level[..., 2]], axis=-1)
    return forward, right, xp.cross(forward, right)


def bin_centres(
    rows: int, columns: int
) -> tuple[Float[np.ndarray, " columns"], Float[np.ndarray, " rows"]]:
    """The longitude of each column and the latitude of each row of an equirectangular grid."""
    return (np.arange(columns) + 0.5) * 360 / columns - 180, 90 - (
        np.arange(rows) + 0.5
    ) * 180 / rows


def from_unity(v: Float[Arr, "*batch 3"]) -> Float[Arr, "*batch 3"]:
    """Convert from Unity's frame (x right, y up, z forward), taking +z as the picture's centre."""
    return v.__array_namespace__().stack([v[..., 2], v[..., 0], v[..., 1]], axis=-1)


def rotated(v: Float[Arr, " 3"], quaternion: Float[Arr, "*batch 4"]) -> Float[Arr, "*batch 3"]:
    """Where a quaternion (x, y, z, w) of any length takes a direction, in its own frame."""
    xp = quaternion.__array_namespace__()
    axis, w = quaternion[..., :3], quaternion[..., 3:]
    square = xp.sum(quaternion**2, axis=-1, keepdims=True)
    v = xp.broadcast_to(v, axis.shape)
    return unit(square * v + 2 * xp.cross(axis, xp.cross(axis, v) + w * v))

"""Converts, compares and rotates directions, and defines their coordinate frame.

Longitude is 0 at the centre of the equirectangular picture and grows to the right. Latitude grows
upward. Both are in degrees. A direction is the vector (cos lat cos lon, cos lat sin lon, sin lat).

The functions take NumPy arrays or JAX arrays and return the same kind, so readers can work in
float64 on the host. None uses a matrix product, which accelerators round to less than float32
precision by default.
"""

from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Float

Arr = TypeVar("Arr", np.ndarray, jax.Array)


def from_lonlat(lon: Float[Arr, "*batch"], lat: Float[Arr, "*batch"]) -> Float[Arr, "*batch 3"]:
    """Convert longitudes and latitudes to directions.

    Args:
        lon: Degrees right of the picture's centre.
        lat: Degrees above the horizon.

    Returns:
        Unit vectors, with x, y and z along the last axis.
    """
    xp = lon.__array_namespace__()
    lon, lat = xp.deg2rad(lon), xp.deg2rad(lat)
    return xp.stack([xp.cos(lat) * xp.cos(lon), xp.cos(lat) * xp.sin(lon), xp.sin(lat)], axis=-1)


def to_lonlat(v: Float[Arr, "*batch 3"]) -> tuple[Float[Arr, "*batch"], Float[Arr, "*batch"]]:
    """Convert directions to longitudes and latitudes.

    Args:
        v: Vectors of any length. The zero vector maps to (0, 0).

    Returns:
        The longitudes in [-180, 180) and the latitudes in [-90, 90], in degrees.
    """
    xp = v.__array_namespace__()
    x, y, z = v[..., 0], v[..., 1], v[..., 2]
    # arcsin(z) would need unit length, and loses half its digits at the poles.
    return wrap(xp.rad2deg(xp.arctan2(y, x))), xp.rad2deg(xp.arctan2(z, xp.hypot(x, y)))


def wrap(lon: Float[Arr, "*batch"]) -> Float[Arr, "*batch"]:
    """Wrap longitudes around the sphere.

    Args:
        lon: Longitudes, or differences of longitudes, in degrees.

    Returns:
        The equivalent angles in [-180, 180).
    """
    # `%` does not vectorise, and is most of the cost of drawing a heatmap.
    return lon - 360 * lon.__array_namespace__().floor(lon / 360 + 0.5)


def unit(v: Float[Arr, "*batch 3"]) -> Float[Arr, "*batch 3"]:
    """Scale vectors to length 1.

    Args:
        v: Vectors of any length.

    Returns:
        Unit vectors. The zero vector has no direction, and becomes the picture's centre, (1, 0, 0).
    """
    xp = v.__array_namespace__()
    square = xp.sum(v * v, axis=-1, keepdims=True)
    zero = square < 1e-20
    centre = xp.broadcast_to(xp.asarray([1, 0, 0], dtype=v.dtype), v.shape)
    return xp.where(zero, centre, v / xp.sqrt(xp.where(zero, 1, square)))


def great_circle(a: Float[Arr, "*#batch 3"], b: Float[Arr, "*#batch 3"]) -> Float[Arr, "*batch"]:
    """Return the great-circle distance between directions, atan2(|a × b|, a · b).

    Args:
        a: Directions, which need not have unit length.
        b: Directions that broadcast against `a`, also of any length.

    Returns:
        The angles in degrees, from 0 to 180.
    """
    xp = a.__array_namespace__()
    # arccos of the dot product loses half its digits near 0, where most predictions are.
    sine, cosine = xp.linalg.norm(xp.cross(a, b), axis=-1), xp.sum(a * b, axis=-1)
    return xp.rad2deg(xp.arctan2(sine, cosine))


def turn(v: Float[Arr, "*batch 3"], degrees: float | Float[Arr, ""]) -> Float[Arr, "*batch 3"]:
    """Rotate directions about the vertical axis.

    Args:
        v: The directions.
        degrees: The angle to add to every longitude. A positive one turns to the right.

    Returns:
        The rotated vectors, with their lengths unchanged.
    """
    xp = v.__array_namespace__()
    cos, sin = xp.cos(xp.deg2rad(degrees)), xp.sin(xp.deg2rad(degrees))
    x, y, z = v[..., 0], v[..., 1], v[..., 2]
    return xp.stack([cos * x - sin * y, sin * x + cos * y, z], axis=-1)


def view_axes(
    v: Float[Arr, "*batch 3"],
) -> tuple[Float[Arr, "*batch 3"], Float[Arr, "*batch 3"], Float[Arr, "*batch 3"]]:
    """Return the axes of a head that looks in a direction without rolling.

    Args:
        v: View directions of any length.

    Returns:
        The unit vectors that point forward, right and up.
    """
    xp = v.__array_namespace__()
    forward = unit(v)
    level = unit(xp.stack([v[..., 0], v[..., 1], xp.zeros_like(v[..., 2])], axis=-1))
    right = xp.stack([-level[..., 1], level[..., 0], level[..., 2]], axis=-1)
    return forward, right, xp.cross(forward, right)


def bin_centres(
    rows: int, columns: int
) -> tuple[Float[np.ndarray, " columns"], Float[np.ndarray, " rows"]]:
    """Return the centres of the bins of an equirectangular grid.

    Args:
        rows: The number of bins from top to bottom.
        columns: The number of bins from left to right.

    Returns:
        The longitude of each column and the latitude of each row, in degrees.
    """
    column, row = np.arange(columns) + 0.5, np.arange(rows) + 0.5
    return column * 360 / columns - 180, 90 - row * 180 / rows


def from_unity(v: Float[Arr, "*batch 3"]) -> Float[Arr, "*batch 3"]:
    """Convert vectors from Unity's coordinate frame, taking +z as the picture's centre.

    Args:
        v: Vectors whose x points right, y up and z forward.

    Returns:
        The same vectors in fovjax's frame.
    """
    return v.__array_namespace__().stack([v[..., 2], v[..., 0], v[..., 1]], axis=-1)


def rotated(v: Float[Arr, " 3"], quaternion: Float[Arr, "*batch 4"]) -> Float[Arr, "*batch 3"]:
    """Rotate one direction by each of some quaternions.

    Args:
        v: The direction, in the same coordinate frame as the quaternions.
        quaternion: Rotations as (x, y, z, w), which need not have unit length.

    Returns:
        One unit vector for each quaternion, still in that frame.
    """
    xp = quaternion.__array_namespace__()
    axis, w = quaternion[..., :3], quaternion[..., 3:]
    square = xp.sum(quaternion**2, axis=-1, keepdims=True)
    v = xp.broadcast_to(v, axis.shape)
    return unit(square * v + 2 * xp.cross(axis, xp.cross(axis, v) + w * v))

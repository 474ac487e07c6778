"""Computes the exact solid angle that two viewing frusta share.

The shared region is outlined by the pieces of each frustum's four edges that lie inside the other
frustum. Each edge is clipped to an interval by the other's four sides (Liang and Barsky). The solid
angles of the triangles between those pieces and the view's centre are then summed (Van Oosterom and
Strackee).

All vectors are in the view's frame of forward, right and up. Each is a sequence of three arrays, so
that the whole computation is elementwise over the batch.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax.geometry import trigonometry

Vector = Sequence[Array]

# The cosines and sines of the bearings of a frustum's right, top, left and bottom edges.
_COS, _SIN = np.array([[1, 0, -1, 0], [0, 1, 0, -1]], np.float32)[..., None]
_PARALLEL = 1e-6  # A slope within rounding of zero.


class _Edges(NamedTuple):
    """A frustum's four edges, each the points `middle + t * along` for t in [-half, half]."""

    middle: Vector
    along: Vector
    inward: Vector  # The normal of each side, which is middle × along.
    half: Array

    @classmethod
    def of(cls, axes: Iterable[Vector], degrees: float | Array) -> "_Edges":
        forward, right, up = axes
        half = jnp.tan(jnp.deg2rad(degrees / 2))
        outward = [_COS * r + _SIN * u for r, u in zip(right, up, strict=True)]
        return cls(
            tuple(f + half * out for f, out in zip(forward, outward, strict=True)),
            tuple(u * _COS - r * _SIN for r, u in zip(right, up, strict=True)),
            tuple(half * f - out for f, out in zip(forward, outward, strict=True)),
            half,
        )


def shared_fraction(
    view: Float[Array, "*batch 3"],
    view_degrees: float | Float[Array, ""],
    viewport: Float[Array, "*#batch 3"],
    viewport_degrees: float | Float[Array, ""],
) -> Float[Array, "*batch"]:
    """Return the share of one square frustum's solid angle that lies inside another.

    Neither frustum has any roll, and each must span less than 180°.

    Args:
        view: The direction of the frustum whose share is measured.
        view_degrees: Its width and height, in degrees.
        viewport: The direction of the other frustum.
        viewport_degrees: Its width and height, in degrees.
    """
    frame = [jnp.unstack(axis, axis=-1) for axis in sphere.view_axes(view)]
    other_axes = (
        _unit_once([_dot(jnp.unstack(axis, axis=-1), basis).reshape(1, -1) for basis in frame])
        for axis in sphere.view_axes(viewport)
    )
    own = _Edges.of(map(tuple, jnp.eye(3)), view_degrees)
    other = _Edges.of(other_axes, viewport_degrees)

    # The axes are [own edges, other's sides, batch]. An edge is inside where height + slope t ≥ 0.
    middle, along = ([x[:, None] for x in vector] for vector in (own.middle, own.along))
    other_middle, other_along, inward = ([x[None] for x in vector] for vector in other[:3])
    line = _unit_once([_dot(inward, middle), _dot(inward, along)])
    # Where two sides all but coincide, their crossing is mostly rounding error. That does no harm
    # if both edges are cut at the same point, so the other's cut is derived from the stored one.
    height, slope = jnp.where(jnp.abs(line[0]) + jnp.abs(line[1]) < 0.5, 1, line[0]), line[1]
    crossing = [slope * m - height * a for m, a in zip(middle, along, strict=True)]
    other_height = _dot(crossing, other_along)
    other_slope = -_dot(crossing, other_middle) / (1 + other.half**2)

    tangents = [*_tangents(own, height, slope, axis=1)]
    tangents += [*_tangents(other, other_height, other_slope, axis=0)]
    # Multiplying complex numbers adds their angles, so one arctangent does the work of eight.
    real, imaginary = 1.0, tangents[0]
    for tangent in tangents[1:]:
        real, imaginary = real - imaginary * tangent, imaginary + real * tangent
    whole = 4 * jnp.arcsin(own.half**2 / (1 + own.half**2))
    shared = 2 * jnp.deg2rad(trigonometry.arctan2(imaginary, jnp.asarray(real)))
    return jnp.clip(shared / whole, 0, 1).reshape(view.shape[:-1])


def _tangents(
    edges: _Edges, height: Float[Array, "4 4 pairs"], slope: Float[Array, "4 4 pairs"], axis: int
) -> Float[Array, "4 pairs"]:
    """Clip each edge by the other frustum's sides, and return tan(Ω / 2) for each.

    Ω is the solid angle of the triangle between the clipped edge and the view's centre.
    """
    # An edge that is parallel to a side gets both bounds, so the sign of its slope does not matter.
    reach = height / jnp.maximum(jnp.abs(slope), _PARALLEL)
    start, end = -edges.half, edges.half
    for far, rise in zip(*(jnp.unstack(x, axis=axis) for x in (reach, slope)), strict=True):
        start = jnp.maximum(start, jnp.where(rise > -_PARALLEL, -far, -jnp.inf))
        end = jnp.minimum(end, jnp.where(rise < _PARALLEL, far, jnp.inf))
    (f0, x0, y0), (f1, x1, y1) = (
        [m + t * a for m, a in zip(edges.middle, edges.along, strict=True)] for t in (start, end)
    )
    length0, length1 = (jnp.sqrt(1 + edges.half**2 + t**2) for t in (start, end))
    below = (f0 + length0) * (f1 + length1) + x0 * x1 + y0 * y1
    return jnp.where(start < end, x0 * y1 - x1 * y0, 0) / jnp.where(start < end, below, 1)


def _unit_once(vector: Vector) -> Vector:
    """Scale a vector to unit length, and make XLA compute it only once.

    XLA would otherwise compute it at every use, which is slow and can round differently each time.
    On a CPU the division prevents that. On other devices the optimisation barrier does.
    """
    length = jnp.sqrt(sum(x * x for x in vector)) + 1e-18
    return jax.lax.optimization_barrier([x / length for x in vector])


def _dot(a: Vector, b: Vector) -> Array:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]

"""The exact solid angle that two viewing frusta share.

The outline of the shared part is what lies of each frustum's four edges inside the other. Each edge
is cut to an interval by the other's four sides (Liang and Barsky), and the triangles between those
pieces and the view's centre are summed (Van Oosterom and Strackee).

All vectors are in the view's frame of forward, right and up. They are tuples of three arrays, so
that the whole computation is elementwise over the batch.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax import sphere

Vector = Sequence[Array]

# Of the ways to a frustum's right, top, left and bottom edge.
_COS, _SIN = np.array([[1, 0, -1, 0], [0, 1, 0, -1]], np.float32)[..., None]
_PARALLEL = 1e-6  # A slope within rounding of zero.


class _Edges(NamedTuple):
    """A frustum's edges: the points `middle + t * along`, for t from `-half` to `half`."""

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
            tuple(_COS * u - _SIN * r for r, u in zip(right, up, strict=True)),
            tuple(half * f - out for f, out in zip(forward, outward, strict=True)),
            half,
        )


def shared_fraction(
    view: Float[Array, "*batch 3"],
    view_degrees: float | Float[Array, ""],
    viewport: Float[Array, "*#batch 3"],
    viewport_degrees: float | Float[Array, ""],
) -> Float[Array, "*batch"]:
    """The share of a square frustum's solid angle inside another. Both are under 180°, unrolled."""
    frame = [jnp.unstack(axis, axis=-1) for axis in sphere.view_axes(view)]
    port_axes = (
        _stored([_dot(jnp.unstack(axis, axis=-1), other).reshape(1, -1) for other in frame])
        for axis in sphere.view_axes(viewport)
    )
    own = _Edges.of(map(tuple, jnp.eye(3)), view_degrees)
    port = _Edges.of(port_axes, viewport_degrees)

    # As [own edges, port's edges, batch]: an own edge is inside a side where height + slope t ≥ 0.
    middle, along = ([x[:, None] for x in vector] for vector in (own.middle, own.along))
    port_middle, port_along, inward = ([x[None] for x in vector] for vector in port[:3])
    line = _stored([_dot(inward, middle), _dot(inward, along)])
    # Where two sides all but coincide, their crossing is mostly rounding error. That does no harm
    # if both edges are cut at the same point, so the port's cut is derived from the stored one.
    height, slope = jnp.where(jnp.abs(line[0]) + jnp.abs(line[1]) < 0.5, 1, line[0]), line[1]
    crossing = [slope * m - height * a for m, a in zip(middle, along, strict=True)]
    port_height = _dot(crossing, port_along)
    port_slope = -_dot(crossing, port_middle) / (1 + port.half**2)

    tangents = [
        *_tangents(own, height, slope, axis=1),
        *_tangents(port, port_height, port_slope, axis=0),
    ]
    # Angles add as complex numbers multiply, which leaves one slow arctangent of the eight.
    real, imaginary = 1.0, tangents[0]
    for tangent in tangents[1:]:
        real, imaginary = real - imaginary * tangent, imaginary + real * tangent
    whole = 4 * jnp.arcsin(own.half**2 / (1 + own.half**2))
    return jnp.clip(2 * jnp.arctan2(imaginary, real) / whole, 0, 1).reshape(view.shape[:-1])


def _tangents(
    edges: _Edges, height: Float[Array, "4 4 pairs"], slope: Float[Array, "4 4 pairs"], axis: int
) -> Float[Array, "4 pairs"]:
    """Cut each edge by the other frustum's sides. Return tan(Ω / 2) of what triangle is left."""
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


def _stored(vector: Vector) -> Vector:
    """Scale a vector to unit length, and have XLA work it out only once.

    It would otherwise do so at every use, which is slow and can round differently each time. On a
    CPU it is the division that prevents this, and elsewhere the barrier.
    """
    length = jnp.sqrt(sum(x * x for x in vector)) + 1e-18
    return jax.lax.optimization_barrier([x / length for x in vector])


def _dot(a: Vector, b: Vector) -> Array:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]

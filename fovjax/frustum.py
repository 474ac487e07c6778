"""The exact solid angle that two viewing frusta share.

Seen on the image plane of the first, at distance 1, that frustum is a rectangle and each side of
the second is a straight line. The rectangle is clipped by the four lines (Sutherland and Hodgman),
and what is left is summed as spherical triangles (Van Oosterom and Strackee).
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from fovjax import sphere

# The polygon is a bag of edges, each (x0, y0, x1, y1). Unlike a list of vertices, it needs no
# reordering after a cut, so the whole computation is elementwise over the batch.
Edges = Float[Array, "4 edges *batch"]


def shared_fraction(
    view: Float[Array, "*batch 3"],
    view_degrees: float | Float[Array, ""],
    viewport: Float[Array, "*#batch 3"],
    viewport_degrees: float | Float[Array, ""],
) -> Float[Array, "*batch"]:
    """The share of a square frustum's solid angle inside another. Both are under 180°, unrolled."""
    half = jnp.tan(jnp.deg2rad(view_degrees / 2))
    corners = half * jnp.array([[1, -1, -1, 1], [1, 1, -1, -1]], view.dtype)
    square = jnp.concatenate([corners, jnp.roll(corners, -1, axis=1)])
    batch = view.shape[:-1]
    edges = jnp.broadcast_to(square.reshape(4, 4, *(1,) * len(batch)), (4, 4, *batch))

    view_axes = sphere.view_axes(view)
    forward, right, up = (
        jnp.stack([jnp.sum(axis * other, axis=-1) for other in view_axes])
        for axis in sphere.view_axes(viewport)
    )
    angle = jnp.deg2rad(viewport_degrees / 2)
    for side in (right, -right, up, -up):
        edges = _clip(edges, jnp.sin(angle) * forward + jnp.cos(angle) * side)
    return jnp.clip(_solid_angle(edges) / _solid_angle(square), 0, 1)


def _clip(edges: Edges, normal: Float[Array, "3 *batch"]) -> Float[Array, "4 edges+1 *batch"]:
    """Keep the side of a plane that its normal (forward, right, up) points to."""
    start, end = edges[:2], edges[2:]
    # The margin keeps an edge that lies in the plane, as when both frusta are the same, inside.
    height0, height1 = (
        normal[:1] + normal[1:2] * x + normal[2:] * y + 1e-6 for x, y in (start, end)
    )
    inside0, inside1 = (height0 >= 0)[None], (height1 >= 0)[None]
    crosses = inside0 != inside1
    share = height0[None] / jnp.where(crosses, (height0 - height1)[None], 1)
    # An edge that is wholly outside shrinks to the origin, where it adds no area.
    cut = jnp.where(crosses, start + share * (end - start), 0)
    kept = jnp.concatenate([jnp.where(inside0, start, cut), jnp.where(inside1, end, cut)])
    leaves, enters = (_add((cut * inside).swapaxes(0, 1))[:, None] for inside in (inside0, inside1))
    return jnp.concatenate([kept, jnp.concatenate([leaves, enters])], axis=1)


def _solid_angle(edges: Edges) -> Float[Array, "*batch"]:
    """The signed triangles between the view's centre and each edge, summed."""
    x0, y0, x1, y1 = edges
    length0, length1 = jnp.sqrt(1 + x0**2 + y0**2), jnp.sqrt(1 + x1**2 + y1**2)
    below = (1 + length0) * (1 + length1) + x0 * x1 + y0 * y1
    return 2 * _add(jnp.arctan2(x0 * y1 - x1 * y0, below))


def _add(terms: Float[Array, "few *shape"]) -> Float[Array, "*shape"]:
    """Unlike a reduction, a short chain of additions fuses with what is around it."""
    return sum(terms[1:], start=terms[0])

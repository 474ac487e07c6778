"""Maps rectangles of an equirectangular, cube map or equi-angular picture onto the sphere."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from fovjax import sphere

_TOWARDS = dict(zip("FRUBLD", np.concatenate([np.eye(3), -np.eye(3)]), strict=True))
# The faces of each kind of cube, as they lie in the picture. A face is three directions: that of
# its centre, that of its right edge and that of its lower edge. The letters stand for front, right,
# up, back, left and down.
_FACES = {
    "cubemap": (("RBD", "LFD", "URF"), ("DRB", "FRD", "BLD")),
    "eac": (("LFD", "FRD", "RBD"), ("DBL", "BUL", "UFL")),
}
PROJECTIONS = ("equirectangular", *_FACES)

_CELLS = 360  # The cells across and down a whole picture, so that none spans over about 1°.
_LEAST_CELLS = 2  # Along each side of a rectangle, however small it is.
_SLIVER = 1e-6  # A rectangle that reaches no further into a face does so through rounding.

Mesh = Float[np.ndarray, "_ _ 3"]  # The directions of the corners of a grid of cells.


def meshes(projection: str, rectangle: Sequence[int | float]) -> Iterator[Mesh]:
    """Divide a rectangle into small cells, and yield a mesh for each face that it reaches.

    Args:
        projection: One of `PROJECTIONS`.
        rectangle: Its x, y, width and height, as fractions of the picture from the top left.
    """
    x, y, width, height = map(float, rectangle)
    faces = _FACES.get(projection, (("",),))
    for (row, down), (column, right) in itertools.product(
        _corners(y, y + height, len(faces)), _corners(x, x + width, len(faces[0]))
    ):
        u, v = np.meshgrid(right, down)
        if projection == "equirectangular":
            yield sphere.from_lonlat(180 * u, -90 * v)
            continue
        if projection == "eac":  # Equal steps in the picture are equal angles.
            u, v = np.tan(u * np.pi / 4), np.tan(v * np.pi / 4)
        axes = np.array([_TOWARDS[letter] for letter in faces[row][column]])
        yield sphere.unit(np.stack([np.ones_like(u), u, v], axis=-1) @ axes)


def cells(mesh: Mesh) -> tuple[Float[np.ndarray, "cells 3"], Float[np.ndarray, " cells"]]:
    """Return the centre of each cell of a mesh, and its share of the sphere's area."""
    a, b, c, d = mesh[:-1, :-1], mesh[:-1, 1:], mesh[1:, 1:], mesh[1:, :-1]
    areas = np.linalg.norm(np.cross(c - a, d - b), axis=-1) / 2
    return sphere.unit(a + b + c + d).reshape(-1, 3), areas.ravel() / (4 * np.pi)


def _corners(start: float, end: float, faces: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each face that a span of the picture reaches, and its corners there from -1 to 1."""
    for face in range(faces):
        low, high = max(start, face / faces), min(end, (face + 1) / faces)
        if high - low > _SLIVER:
            count = max(math.ceil(_CELLS * (high - low)), _LEAST_CELLS)
            yield face, 2 * (faces * np.linspace(low, high, count + 1) - face) - 1

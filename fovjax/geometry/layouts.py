"""Computes how much of each tile is in view, where the tiles are any rectangles of a picture.

As for a grid in `tiles`, each tile's visibility is a Fourier series in the head's longitude and
latitude. Here every tile has a series of its own.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from fovjax import sphere
from fovjax.errors import InputError, unknown
from fovjax.geometry import harmonics, projections, tiles
from fovjax.geometry.harmonics import Normal
from fovjax.geometry.tiles import Grid

MOST_TILES = 512

_LEAST_SIDE = 1e-4  # As a fraction of the picture. It is less than a pixel of 8K.
_ROUNDING = 1e-3  # A rectangle may reach so far past the picture, as 0.667 + 0.334 does.
_ROWS = 180  # The view is tabulated for so many latitudes.
_INNER_STEP = 5  # Every view that lies inside a tile holds one of the corners this far apart.


class Layout:
    """The tiles of a stream, as any rectangles of its picture.

    Tiles need not cover the picture. If some overlap, a plan counts the shared part for each.

    Args:
        rectangles: A row of x, y, width and height for each of up to 512 tiles, as fractions of
            the picture from its top left corner.
        projection: "equirectangular", "cubemap" or "eac". A cube map has the faces right, left and
            up above down, front and back, as FFmpeg's `c3x2` does. An equi-angular cube map is
            laid out as YouTube's is, and as FFmpeg's `eac`. Neither has padding.

    Attributes:
        rectangles: The rectangles, as a read-only array.
        projection: The projection's name.

    Raises:
        InputError: If the projection is unknown, or a rectangle is empty or outside the picture.
    """

    def __init__(self, rectangles: ArrayLike, projection: str = "equirectangular") -> None:
        if projection not in projections.PROJECTIONS:
            raise unknown("projection", str(projection), projections.PROJECTIONS)
        try:
            rows = np.array(rectangles, float)
        except (TypeError, ValueError) as error:
            raise InputError(f"`rectangles` must be an array of numbers: {error}.") from None
        if rows.shape[1:] != (4,) or not 1 <= len(rows) <= MOST_TILES:
            raise InputError(
                f"`rectangles` must be 1 to {MOST_TILES} rows of x, y, width and height, and not "
                f"of the shape {list(rows.shape)}."
            )
        start, size = rows[:, :2], rows[:, 2:]
        is_inside = (start >= -_ROUNDING) & (start + size <= 1 + _ROUNDING)
        if not (
            fits := is_inside & (np.minimum(start + size, 1) - np.maximum(start, 0) >= _LEAST_SIDE)
        ).all():
            index = fits.all(axis=1).argmin()
            raise InputError(
                f"Rectangle {index} is {rows[index].tolist()}, which is empty or leaves the "
                "picture. Give x, y, width and height as fractions from 0 to 1, and not in pixels."
            )
        rows.flags.writeable = False
        self.rectangles, self.projection, self._key = rows, projection, (projection, rows.tobytes())

    def __len__(self) -> int:
        return len(self.rectangles)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"<Layout of {len(self)} {self.projection} tiles>"

    @functools.cached_property
    def area(self) -> Float[np.ndarray, " tiles"]:
        """Each tile's share of the sphere's area, as a read-only array."""
        areas = np.array([_cells(self, index)[1].sum() for index in range(len(self))])
        return np.broadcast_to(areas, len(self))


@dataclasses.dataclass(frozen=True)
class LayoutView:
    """A layout and the headset that views it. It answers as a `Grid` does, with one axis of tiles.

    Attributes:
        layout: The tiles.
        fov: The headset's horizontal and vertical field of view, in degrees.
    """

    layout: Layout
    fov: tuple[float, float]

    @property
    def area(self) -> Float[np.ndarray, " tiles"]:
        """Each tile's share of the sphere's area."""
        return self.layout.area

    def in_view(
        self, weight: Float[Array, "seconds parts"], lon: Normal, lat: Normal
    ) -> Float[Array, "seconds tiles"]:
        """Return the expected share of each tile's area that is in view."""
        width = 360 if self.layout.projection == "equirectangular" else 270
        sides = self.layout.rectangles[:, 2:] * [[width, 180]]
        counts = tiles.harmonics_for(float(sides.min()), self.fov)
        return _expected(harmonics.spectrum(weight, lon, lat, *counts), _in_view(self, counts))

    def touching(
        self, weight: Float[Array, "seconds parts"], lon: Normal, lat: Normal
    ) -> Float[Array, "seconds tiles"]:
        """Return the chance that each tile is at least partly in view, for a mixture of normals."""
        return _expected(harmonics.spectrum(weight, lon, lat, *tiles.HARMONICS), _touching(self))


Tiling = Grid | LayoutView


def tiling_of(rows: Any, columns: Any, fov: Sequence[float], layout: Any) -> Tiling:
    """Return the tiles that a caller means: a grid, or a `Layout` that may stand in for `rows`.

    Raises:
        InputError: If there is neither or both, or if a size or `fov` is out of range.
    """
    if layout is None and isinstance(rows, Layout):
        rows, layout = None, rows
    if layout is None and rows is not None and columns is not None:
        return Grid.of(rows, columns, fov)
    if not isinstance(layout, Layout) or rows is not None or columns is not None:
        raise InputError("Give the tiles either as `rows` and `cols`, or as a `fovjax.Layout`.")
    return LayoutView(layout, Grid.of(1, 1, fov).fov)


def _expected(
    spectrum: Float[Array, "seconds lon_waves lat_waves"],
    table: Float[np.ndarray, "tiles lon_waves lat_waves"],
) -> Float[Array, "seconds tiles"]:
    return jnp.einsum("sba,tba->st", spectrum, table, precision=harmonics.EXACT).clip(0, 1)


def _meshes(layout: Layout, index: int) -> list[projections.Mesh]:
    return list(projections.meshes(layout.projection, layout.rectangles[index].tolist()))


def _cells(layout: Layout, index: int) -> list[np.ndarray]:
    """Return the centres and the areas of all cells of one tile."""
    by_face = map(projections.cells, _meshes(layout, index))
    return [np.concatenate(field) for field in zip(*by_face, strict=True)]


@functools.lru_cache(maxsize=8)
def _in_view(view: LayoutView, counts: tuple[int, int]) -> Float[np.ndarray, "tiles _ _"]:
    """Return the Fourier coefficients of the share of each tile that is in view.

    A tile's are the mean of its cells'. Those of a cell are interpolated between the rows of a
    fine grid, and are shifted to the cell's longitude.
    """
    import scipy.sparse  # A server of plain grids starts sooner without it.

    by_row, table = tiles.series(Grid(_ROWS, 1, view.fov), False, counts), []
    for index in range(len(view.layout)):
        centres, areas = _cells(view.layout, index)
        lon, lat = sphere.to_lonlat(centres)
        place = ((90 - lat) * _ROWS / 180 - 0.5).clip(0, _ROWS - 1)
        row, share = np.divmod(place, 1)
        weights = np.concatenate([(1 - share) * areas, share * areas]) / areas.sum()
        at = np.concatenate([row, np.ceil(place)]).astype(int), np.tile(np.arange(len(lon)), 2)
        in_rows = scipy.sparse.csr_array((weights, at), (_ROWS, len(lon)))
        waves = in_rows @ tiles.analysis(np.deg2rad(lon), counts[0]).T
        table.append(np.einsum("rwn,nra->wna", waves.reshape(_ROWS, 2, -1), by_row))
    return np.array(table, np.float32).reshape(len(table), 2 * counts[0], -1)


@functools.lru_cache(maxsize=8)
def _touching(view: LayoutView) -> Float[np.ndarray, "tiles _ _"]:
    """Return the Fourier coefficients of whether any part of each tile is in view."""
    half, step = tiles.SAMPLES // 2, 2 * np.pi / tiles.SAMPLES
    angles, table = (np.arange(tiles.SAMPLES) + 0.5) * step - np.pi / 2, []
    by_lon, by_lat = (tiles.analysis(angles, count) / tiles.SAMPLES for count in tiles.HARMONICS)
    for index in range(len(view.layout)):
        shown = np.zeros((half, tiles.SAMPLES))
        for mesh in _meshes(view.layout, index):
            inner = mesh[::_INNER_STEP, ::_INNER_STEP]
            for line in (mesh[0], mesh[-1], mesh[:, 0], mesh[:, -1], *inner):
                lon, lat = np.deg2rad(sphere.to_lonlat(line))[..., None, None]
                points = tiles.shown(lat, angles[:half, None], angles - lon, view.fov)
                shown = np.maximum(shown, points.max(axis=0))
        # A head that is tilted past a pole sees what it would if it were turned around.
        table.append(by_lon @ np.concatenate([shown, np.roll(shown[::-1], half, 1)]).T @ by_lat.T)
    return np.array(table, np.float32)

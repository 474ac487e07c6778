"""Computes how much of each tile of a grid is in view, and chooses the tiles to fetch.

The view is a frustum without roll. How much it shows of a row of tiles depends on the head's
latitude and its offset in longitude. That function is tabulated once for each grid, as a Fourier
series.
"""

import dataclasses
import functools
import numbers
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from fovjax import sphere
from fovjax.errors import InputError
from fovjax.geometry import harmonics, selection
from fovjax.geometry.harmonics import Normal
from fovjax.geometry.views import HEADSET_FOV
from fovjax.sphere import Arr

_MAX_ROWS, _MAX_COLUMNS = 180, 360

# How many terms the series has in longitude and in latitude. The first pair is enough for a
# forecast with an STD of 2°. With large tiles and a large view, the second is accurate to 0.007.
HARMONICS, _FEWER_HARMONICS = (64, 64), (24, 40)
SAMPLES = 256  # The view is tabulated at this many angles around a circle.


@dataclasses.dataclass(frozen=True)
class Grid:
    """A division of the equirectangular picture into tiles, and the headset that views them.

    Attributes:
        rows: The number of rows, which are counted from the top.
        columns: The number of columns, which are counted from the left.
        fov: The headset's horizontal and vertical field of view, in degrees.

    Raises:
        InputError: If the size is not from 1x1 to 180x360, or an angle is not in [10, 180).
    """

    rows: int
    columns: int
    fov: tuple[float, float] = HEADSET_FOV

    def __post_init__(self) -> None:
        sizes = (self.rows, _MAX_ROWS), (self.columns, _MAX_COLUMNS)
        if not all(isinstance(n, numbers.Integral) and 1 <= n <= most for n, most in sizes):
            raise InputError(
                f"A grid has 1 to {_MAX_ROWS} rows and 1 to {_MAX_COLUMNS} columns, "
                f"not {self.rows}x{self.columns}."
            )
        if len(self.fov) != 2 or not all(10 <= angle < 180 for angle in self.fov):
            raise InputError(f"fov is degrees across and up, from 10 to under 180: not {self.fov}.")

    @staticmethod
    def of(rows: int, columns: int, fov: Sequence[float]) -> "Grid":
        """Return `Grid(rows, columns, fov)`, where `fov` may be any sequence of two numbers."""
        try:
            angles = tuple(map(float, fov))
        except (TypeError, ValueError):
            raise InputError(
                f"fov is two numbers, the degrees across and up: not {fov!r}."
            ) from None
        return _checked_once(rows, columns, angles)

    @property
    def area(self) -> Float[np.ndarray, "rows columns"]:
        """Each tile's share of the sphere's area."""
        return area(self.rows, self.columns)

    def in_view(
        self, weight: Float[Array, "seconds parts"], lon: Normal, lat: Normal
    ) -> Float[Array, "seconds rows columns"]:
        """Return the expected share of each tile's area that is in view.

        The head's direction is a mixture. Each of its parts has a `weight`, and normal
        distributions of longitude and latitude.
        """
        counts = harmonics_for(min(180 / self.rows, 360 / self.columns), self.fov)
        spectrum = harmonics.spectrum(weight, lon, lat, *counts)
        across = harmonics.box(360 / self.columns, counts[0])
        return self._expected(spectrum, series(self, False, counts), across)

    def touching(
        self, weight: Float[Array, "seconds parts"], lon: Normal, lat: Normal
    ) -> Float[Array, "seconds rows columns"]:
        """Return the chance that each tile is at least partly in view, for a mixture of normals."""
        spectrum = harmonics.spectrum(weight, lon, lat, *HARMONICS)
        return self._expected(spectrum, series(self, True, HARMONICS), jnp.ones(HARMONICS[0]))

    def _expected(
        self,
        spectrum: Float[Array, "seconds lon_waves lat_waves"],
        table: Float[np.ndarray, "harmonics rows lat_waves"],
        across: Float[Array, " harmonics"],
    ) -> Float[Array, "seconds rows columns"]:
        """Return the expected value of a tabulated function of the head's direction, for each tile.

        `spectrum` has the Fourier coefficients of the head's distribution, `table` those of the
        function, and `across` those of a kernel that smooths it in longitude.
        """
        # Keep the einsum: JAX 0.10.2 miscompiles a product and a sum for a batch of one on a CPU.
        waves = spectrum.reshape(-1, len(table), table.shape[-1]).swapaxes(0, 1)
        # Copying whole rows of waves is quick. XLA would otherwise copy them number by number.
        waves = jax.lax.optimization_barrier(waves)
        by_row = jnp.einsum("nra,nba->nrb", table, waves, precision=harmonics.EXACT)
        by_row = by_row.reshape(len(table), self.rows, len(spectrum), 2)
        lon = jnp.float32(sphere.bin_centres(self.rows, self.columns)[0])
        columns = harmonics.series(across, lon).reshape(2, len(table), self.columns)
        return jnp.einsum("nrsw,wnc->src", by_row, columns, precision=harmonics.EXACT).clip(0, 1)


_checked_once = functools.lru_cache(maxsize=64, typed=True)(Grid)


@functools.lru_cache(maxsize=16)
def area(rows: int, columns: int) -> Float[np.ndarray, "rows columns"]:
    """Return each tile's share of the sphere's area, as a read-only array."""
    bands = -np.diff(np.sin(np.linspace(np.pi / 2, -np.pi / 2, rows + 1))) / 2
    return np.broadcast_to(bands[:, None] / columns, (rows, columns))


def select(
    in_view: Float[Arr, "*#batch rows columns"], coverage: float | Float[Array, "*#batch"]
) -> Bool[Arr, "*batch rows columns"]:
    """Choose the tiles that are most in view, until they should hold a given share of the view.

    Players call this on NumPy arrays, and scoring on a device. Of tiles that tie for the last
    places, those that come first in the picture are chosen.

    Args:
        in_view: The expected share of each tile's area that is in view.
        coverage: The share of the view's solid angle to hold, above 0. A coverage of 1 chooses
            every tile. On a device it may be an array, which broadcasts against the leading axes.
    """
    values = in_view.reshape(*in_view.shape[:-2], -1)
    held = values * area(*in_view.shape[-2:]).reshape(*[1] * (values.ndim - 1), -1)
    total = coverage * held.sum(axis=-1)
    is_whole = values.__array_namespace__().broadcast_to(coverage == 1, total.shape)
    chosen = selection.until(values, held, total) | is_whole[..., None]
    return chosen.reshape(*total.shape, *in_view.shape[-2:])


def harmonics_for(side: float, fov: Sequence[float]) -> tuple[int, int]:
    """Return the terms that a series needs, where no tile's side is under `side` degrees."""
    return _FEWER_HARMONICS if side > 29.9 and min(fov) >= 80 else HARMONICS


def analysis(angles: Float[np.ndarray, " angles"], count: int) -> Float[np.ndarray, "_ angles"]:
    """Return the cosines and sines whose mean product with a function gives its coefficients.

    Those are the coefficients of the terms of `Normal.waves`. The angles are in radians.
    """
    n = np.arange(count)[:, None]
    return np.concatenate([np.where(n, 2, 1) * np.cos(n * angles), 2 * np.sin(n * angles)])


def shown(lat: np.ndarray, tilt: np.ndarray, turn: np.ndarray, fov: Sequence[float]) -> np.ndarray:
    """Return 1 where a point is in view and 0 where it is not, for arrays that broadcast.

    Args:
        lat: The point's latitude, in radians.
        tilt: The head's latitude, in radians.
        turn: The difference between their longitudes, in radians.
        fov: The horizontal and vertical field of view, in degrees.
    """
    lat, tilt, turn = (x.astype(np.float32) for x in (lat, tilt, turn))
    across, up = np.deg2rad(fov, dtype=np.float32) / 2
    x, aside, z = np.cos(lat) * np.cos(turn), np.cos(lat) * np.abs(np.sin(turn)), np.sin(lat)
    ahead, above = np.cos(tilt) * x + np.sin(tilt) * z, np.cos(tilt) * z - np.sin(tilt) * x
    from_side = np.sin(across) * ahead - np.cos(across) * aside
    inside = np.minimum(from_side, np.sin(up) * ahead - np.cos(up) * np.abs(above))
    # The edge is blurred over one sample, or its position would be rounded to the samples.
    return np.clip(0.5 + inside / np.float32(2 * np.pi / SAMPLES), 0, 1)


@functools.lru_cache(maxsize=16)
def series(
    grid: Grid, touching: bool, counts: tuple[int, int]
) -> Float[np.ndarray, "harmonics rows lat_waves"]:
    """Return the two-dimensional Fourier coefficients of each tile row's visibility.

    Visibility is a function of the head's latitude and of an offset from the head's longitude. It
    is the share of the row's height that is in view at that offset. With `touching`, it is whether
    any part of a tile centred at that offset is in view.
    """
    step, lines = 2 * np.pi / SAMPLES, -(-180 // grid.rows)
    head, offset = np.arange(SAMPLES) * step, (np.arange(SAMPLES // 2) + 0.5) * step

    def along(lat: Float[np.ndarray, " lines"]) -> Float[np.ndarray, "lines heads offsets"]:
        return shown(lat[:, None, None], head[:, None], offset, grid.fov)

    def row(index: int) -> Float[np.ndarray, "heads offsets"]:
        edges = np.pi / 2 - np.pi * (index + np.arange(lines + 1) / lines) / grid.rows
        if touching:
            return _widened(along(edges).max(axis=0), SAMPLES / 2 / grid.columns)
        middles = (edges[1:] + edges[:-1]) / 2
        return np.tensordot(np.float32(np.cos(middles) / np.cos(middles).sum()), along(middles), 1)

    rows, by_offset = (
        np.stack([row(k) for k in range(grid.rows)]),
        np.arange(counts[0]) * offset[:, None],
    )
    table = analysis(head, counts[1]) @ rows @ np.cos(by_offset)
    return (table / (len(head) * len(offset))).transpose(2, 0, 1).astype(np.float32, order="C")


def _widened(
    values: Float[np.ndarray, "heads offsets"], reach: float
) -> Float[np.ndarray, "heads offsets"]:
    """Replace each value by the largest within `reach` columns, where `reach` may be a fraction."""
    wider = values
    for _ in range(int(reach) + 1):
        values, padded = wider, np.pad(wider, ((0, 0), (1, 1)), "edge")
        wider = np.maximum(values, np.maximum(padded[:, 2:], padded[:, :-2]))
    return values + reach % 1 * (wider - values)

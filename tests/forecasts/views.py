"""A Monte Carlo estimate of tiles, from head directions that were drawn at random."""

import numpy as np

from fovjax import sphere
from fovjax.geometry.views import HEADSET_FOV
from tests.helpers import direction


def tiles_seen(heads, rows, columns):
    """For each tile, the share of the heads that see a random point of it."""
    rng, axes = np.random.default_rng(1), np.stack(sphere.view_axes(heads))
    half = np.tan(np.deg2rad(HEADSET_FOV) / 2)
    shares = np.zeros((rows, columns))
    for row, column in np.ndindex(rows, columns):
        height = rng.uniform(*np.cos(np.pi * np.array([row + 1, row]) / rows), len(heads))
        lon = (column + rng.uniform(size=len(heads))) * 360 / columns - 180
        x, y, z = np.einsum("aij,ij->ai", axes, direction(lon, np.rad2deg(np.arcsin(height))))
        shares[row, column] = np.mean((np.abs(y) < half[0] * x) & (np.abs(z) < half[1] * x))
    return shares

"""Draws the heatmaps of Li et al. 2019 (section IV-A): 18 x 36 bins of 10°, from the top left.

A bin is in view if its centre lies in a box of 120° x 90° around the head's direction.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from fovjax import sphere
from fovjax.geometry.frames import MIN_VALID_FRAMES, Frames
from fovjax.geometry.harmonics import EXACT
from fovjax.geometry.views import HEATMAP_FOV

ROWS, COLUMNS = 18, 36
_BLUR_DEGREES = 10.0  # The STD of the blur at the equator, in degrees.

LON, LAT = sphere.bin_centres(ROWS, COLUMNS)


def _blur_matrices() -> Float[np.ndarray, "18 36 36"]:
    """Return each row's circular Gaussian blur, with σ = 10° / cos(latitude) and a sum of 1."""
    sigma = _BLUR_DEGREES / np.cos(np.deg2rad(LAT))[:, None, None]
    gap = sphere.wrap(LON[:, None] - LON[None, :])
    # Near the poles σ is a third of the circle, so the tails come around again.
    weights = sum(np.exp(-0.5 * ((gap + turn) / sigma) ** 2) for turn in (-360, 0, 360))
    return (weights / np.sum(weights, axis=-1, keepdims=True)).astype(np.float32)


_BLUR = _blur_matrices()
_AREAS = np.cos(np.deg2rad(LAT))[:, None, None]
_AREA_VECTORS = np.float32(sphere.from_lonlat(*np.meshgrid(LON, LAT)) * _AREAS)


def draw(frames: Frames) -> Float[Array, "*batch 18 36"]:
    """Return each second's heatmap: the blurred share of valid frames that have a bin in view.

    This is the paper's heatmap divided by 30.
    """
    return blur(share_in_view(frames))


def draw_average(viewers: Frames) -> Float[Array, "seconds 18 36"]:
    """Return each second's mean heatmap over the viewers, who are on the first axis.

    A viewer counts only in their valid seconds, and a second with no such viewer is zero. All the
    viewers' frames of a second are drawn together, so that no single viewer's map is computed.
    """
    count = viewers.valid.sum(axis=-1, keepdims=True)
    valid = count >= MIN_VALID_FRAMES
    weight = viewers.valid * valid / jnp.maximum(count * valid.sum(axis=0, keepdims=True), 1)
    by_second = (x.swapaxes(0, 1) for x in (viewers.directions, weight))
    directions, weight = (x.reshape(len(x), -1, *x.shape[3:]) for x in by_second)
    return blur(_sum_of_boxes(directions, weight))


def share_in_view(frames: Frames) -> Float[Array, "*batch 18 36"]:
    """Return, for each second, the share of its valid frames that have each bin in view."""
    count = jnp.maximum(frames.valid.sum(axis=-1, keepdims=True), 1)
    return _sum_of_boxes(frames.directions, frames.valid / count)


def ever_in_view(frames: Frames) -> Bool[Array, "*batch 18 36"]:
    """Return the bins that are in view in any valid frame of each second.

    That is where `share_in_view` is above 0, but this is faster.
    """
    # With a column's 18 rows as the bits of one number, no matrix product is needed.
    rows, columns = _boxes(frames.directions)
    bit = jnp.broadcast_to(1 << jnp.arange(ROWS), rows.shape)
    of_frame = jnp.where(frames.valid, jnp.sum(rows * bit, axis=-1), 0)
    of_column = jnp.bitwise_or.reduce(columns * of_frame[..., None], axis=-2)
    return (of_column[..., None, :] & bit[..., 0, :, None]) > 0


def blur(heatmap: Float[Array, "*batch 18 36"]) -> Float[Array, "*batch 18 36"]:
    """Blur each row of a heatmap in longitude, wrapping around at the picture's edges.

    The blur is a Gaussian whose STD is 10° / cos(latitude).
    """
    return jnp.einsum("...ri,rij->...rj", heatmap, _BLUR, precision=EXACT)


def center(heatmap: Float[Array, "*batch 18 36"]) -> Float[Array, "*batch 3"]:
    """Return a heatmap's centre as a unit vector (section V-A).

    It is the mean of the bins' directions, each weighted by its value and by cos(latitude).
    """
    return sphere.unit(_weighted_sum(heatmap))


def concentration(heatmap: Float[Array, "*batch 18 36"]) -> Float[Array, "*batch"]:
    """Return how concentrated a heatmap is, from 0 if it is even to 1 if one bin has it all.

    That is the length of the mean of the bins' directions, weighted as in `center`.
    """
    areas = np.linalg.norm(_AREA_VECTORS, axis=-1)
    total = jnp.einsum("...rc,rc->...", heatmap, areas, precision=EXACT)
    return jnp.linalg.norm(_weighted_sum(heatmap), axis=-1) / jnp.maximum(total, 1e-12)


def nearness(direction: Float[Array, "*batch 3"]) -> Float[Array, "*batch 18 36"]:
    """Return a value for each heatmap bin that is higher the nearer it is to a direction.

    The value is minus the factor by which a box of 120° x 90° around the direction must be scaled
    to reach the bin's centre. So it is 0 at the direction, and -1 at the edge of the view.
    """
    # All bins lie in one row until the end, which a CPU is four times as fast on.
    up, right = map(jnp.abs, _offsets(direction, LAT.repeat(COLUMNS), np.tile(LON, ROWS)))
    return -jnp.maximum(up, right).reshape(*direction.shape[:-1], ROWS, COLUMNS)


def _weighted_sum(heatmap: Float[Array, "*batch 18 36"]) -> Float[Array, "*batch 3"]:
    return jnp.einsum("...rc,rcx->...x", heatmap, _AREA_VECTORS, precision=EXACT)


def _offsets(
    direction: Float[Array, "*batch 3"],
    lats: Float[np.ndarray, " lats"],
    lons: Float[np.ndarray, " lons"],
) -> tuple[Float[Array, "*batch lats"], Float[Array, "*batch lons"]]:
    """Return how far some latitudes and longitudes are from a direction. The view's edge is ±1."""
    lon, lat = (angle[..., None] for angle in sphere.to_lonlat(direction))
    rows, columns = (jnp.float32(x).reshape(*(1,) * (lon.ndim - 1), -1) for x in (lats, lons))
    return (rows - lat) / (HEATMAP_FOV[1] / 2), sphere.wrap(columns - lon) / (HEATMAP_FOV[0] / 2)


def _boxes(
    directions: Float[Array, "*batch 3"],
) -> tuple[Bool[Array, "*batch 18"], Bool[Array, "*batch 36"]]:
    """Return the rows and the columns of the view's box around each direction.

    The box is half open, so that it still has 12 x 9 bins when its edges fall on bins' centres.
    """
    rows, columns = ((offset > -1) & (offset <= 1) for offset in _offsets(directions, LAT, LON))
    return rows, columns


def _sum_of_boxes(
    directions: Float[Array, "*batch frames 3"], weight: Float[Array, "*batch frames"]
) -> Float[Array, "*batch 18 36"]:
    """Return, for each bin, the total weight of the frames that have it in their view's box.

    A box is the outer product of its rows and its columns, so the sum is a matrix product.
    """
    rows, columns = _boxes(directions)
    weighted = rows * weight[..., None]
    return jnp.einsum("...fr,...fc->...rc", weighted, jnp.float32(columns), precision=EXACT)

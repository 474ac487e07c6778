"""The paper's heatmaps (section IV-A): 18 x 36 bins of 10°, from the picture's top left."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from fovjax import sphere
from fovjax.geometry.frames import MIN_VALID_FRAMES, Frames
from fovjax.geometry.harmonics import EXACT
from fovjax.geometry.views import HEATMAP_FOV

ROWS, COLUMNS = 18, 36
BLUR = 10.0  # σ in degrees at the equator.

LON, LAT = sphere.bin_centres(ROWS, COLUMNS)


def _blur_matrices() -> Float[np.ndarray, "18 36 36"]:
    """For each row, a Gaussian around the circle with σ = 10° / cos(latitude), summing to 1."""
    sigma = BLUR / np.cos(np.deg2rad(LAT))[:, None, None]
    gap = sphere.wrap(LON[:, None] - LON[None, :])
    # Near the poles σ is a third of the circle, so the tails come around again.
    weights = sum(np.exp(-0.5 * ((gap + turn) / sigma) ** 2) for turn in (-360, 0, 360))
    return (weights / np.sum(weights, axis=-1, keepdims=True)).astype(np.float32)


_BLUR = _blur_matrices()
_AREA_VECTORS = np.float32(
    sphere.from_lonlat(*np.meshgrid(LON, LAT)) * np.cos(np.deg2rad(LAT))[:, None, None]
)


def draw(frames: Frames) -> Float[Array, "*batch 18 36"]:
    """Each second's heatmap, over 30: the share of its valid frames that have a bin in view."""
    return blur(share_in_view(frames))


def draw_average(viewers: Frames) -> Float[Array, "seconds 18 36"]:
    """The mean heatmap of the viewers (the first axis) who have each second. Zero if none has."""
    count = viewers.valid.sum(axis=-1, keepdims=True)
    valid = count >= MIN_VALID_FRAMES
    weight = viewers.valid * valid / jnp.maximum(count * valid.sum(axis=0, keepdims=True), 1)
    # All frames of a second side by side, so that no single viewer's map is ever drawn.
    directions, weight = (
        x.swapaxes(0, 1).reshape(x.shape[1], -1, *x.shape[3:]) for x in (viewers.directions, weight)
    )
    return blur(_sum_of_boxes(directions, weight))


def share_in_view(frames: Frames) -> Float[Array, "*batch 18 36"]:
    """A heatmap before it is blurred."""
    count = jnp.maximum(frames.valid.sum(axis=-1, keepdims=True), 1)
    return _sum_of_boxes(frames.directions, frames.valid / count)


def blur(heatmap: Float[Array, "*batch 18 36"]) -> Float[Array, "*batch 18 36"]:
    """Blur each row around its circle."""
    return jnp.einsum("...ri,rij->...rj", heatmap, _BLUR, precision=EXACT)


def center(heatmap: Float[Array, "*batch 18 36"]) -> Float[Array, "*batch 3"]:
    """The bins' directions, weighted by value and cos(latitude), at unit length (section V-A)."""
    return sphere.unit(jnp.einsum("...rc,rcx->...x", heatmap, _AREA_VECTORS, precision=EXACT))


def nearness(direction: Float[Array, "*batch 3"]) -> Float[Array, "*batch 18 36"]:
    """Ranks the bins in the order that a box of the FoV's shape reaches them as it grows."""
    up, right = map(jnp.abs, _offsets(direction))
    return -jnp.maximum(up[..., :, None], right[..., None, :])


def _offsets(
    direction: Float[Array, "*batch 3"],
) -> tuple[Float[Array, "*batch 18"], Float[Array, "*batch 36"]]:
    """From a direction to each row and each column, in units of half the FoV."""
    lon, lat = (angle[..., None] for angle in sphere.to_lonlat(direction))
    rows, columns = (jnp.float32(x).reshape(*(1,) * (lon.ndim - 1), -1) for x in (LAT, LON))
    return (rows - lat) / (HEATMAP_FOV[1] / 2), sphere.wrap(columns - lon) / (HEATMAP_FOV[0] / 2)


def _sum_of_boxes(
    directions: Float[Array, "*batch frames 3"], weight: Float[Array, "*batch frames"]
) -> Float[Array, "*batch 18 36"]:
    """A frame's box is its rows times its columns, so a sum of boxes is a matrix product."""

    def inside(offset: Float[Array, "*shape"]) -> Bool[Array, "*shape"]:
        return (offset > -1) & (offset <= 1)  # Half open: a box on the grid is still 12 x 9.

    rows, columns = map(inside, _offsets(directions))
    return jnp.einsum(
        "...fr,...fc->...rc", rows * weight[..., None], jnp.float32(columns), precision=EXACT
    )

"""A forecast that is a distribution on the sphere, from which every answer is read."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax.geometry import harmonics, heatmaps
from fovjax.geometry.frames import Frames
from fovjax.geometry.harmonics import Normal
from fovjax.geometry.tiles import HARMONICS, Grid
from fovjax.geometry.views import HEATMAP_FOV, VIEWPORT_FOV

MIN_SPREAD, MAX_SPREAD = 2.0, 120.0  # Degrees.
ABSENT = -1e9  # The logit of a part that is not there. Infinity would make gradients NaN.

_FEW, _SMOOTHING = 20, 8.0  # So few harmonics ring at a sharp edge, unless it is smoothed.
_STEP = 5.0  # Degrees between the viewports that are tried.
_MEAN_WEIGHT = 6.0
_DENSEST = -math.log(2 * math.pi * math.radians(MIN_SPREAD) ** 2)  # Keeps the loss above zero.
_FRAMES = (7, 22)  # Neighbouring frames tell the likelihood little that is new.


class Mixture(NamedTuple):
    """For each second, where the head points at a moment of it: a mixture of normal parts.

    A part is normal in longitude and in latitude, each with its own STD, as heads turn much further
    than they tilt. An STD counts as no less than `MIN_SPREAD` and no more than `MAX_SPREAD`.

    Attributes:
        logits: The log of each part's weight, up to a constant.
        lon: Each part's longitude, as [seconds, parts].
        lat: Its latitude. Past a pole, it comes down on the far side.
        movement: The expected STD of the directions within a second: level, then vertical.
    """

    logits: Float[Array, "seconds parts"]
    lon: Normal
    lat: Normal
    movement: Float[Array, "seconds 2"]

    @property
    def mixture(self) -> "Mixture":
        """The forecast's own distribution, which is the forecast itself."""
        return self

    @property
    def mean(self) -> Float[Array, "seconds 3"]:
        """The expected direction, which minimises `mse`."""
        weight, lon, lat = self._parts
        across, up = jnp.deg2rad(lon.mean), jnp.deg2rad(lat.mean)
        level = weight * lat.damping * lon.damping * jnp.cos(up)
        axes = level * jnp.cos(across), level * jnp.sin(across), weight * lat.damping * jnp.sin(up)
        return jnp.stack([axis.sum(axis=-1) for axis in axes], axis=-1)

    @property
    def std(self) -> Float[Array, "seconds 3"]:
        """`movement`, whose level part falls on x and y by where the head may point."""
        weight, lon, _ = self._parts
        # |sin θ| and |cos θ| are close to 2/π (1 ∓ 2/3 cos 2θ).
        tilt = 2 / 3 * jnp.sum(weight * lon.damping**4 * jnp.cos(jnp.deg2rad(2 * lon.mean)), -1)
        level, vertical = self.movement[:, 0] * 2 / jnp.pi, self.movement[:, 1]
        return jnp.stack([level * (1 - tilt), level * (1 + tilt), vertical], axis=-1)

    def center(self, alpha: Float[Array, ""]) -> Float[Array, "seconds 3"]:
        """The viewport with the best expected hit rate. Of equally good ones, the most central."""
        lon, lat = jnp.arange(-180, 180, _STEP), jnp.arange(-90 - _STEP, 91 + _STEP, _STEP)
        # The overlap of two boxes is one box averaged over the other. A wide viewport holds a sure
        # forecast from many places, so a little of the narrow one's overlap settles between them.
        narrow, wide = (harmonics.box(VIEWPORT_FOV * a, _FEW) for a in (1.0, alpha))
        overlap = narrow * (wide + 0.03 * narrow)
        rate = self._density(overlap, overlap, lon, lat)

        def peak(rate: Float[Array, "rows columns"]) -> Float[Array, " 3"]:
            row = 1 + jnp.argmax(rate.max(axis=1)[1:-1])
            column, beside = jnp.argmax(rate[row]), jnp.arange(-1, 2)
            right = _vertex(rate[row, (column + beside) % len(lon)])
            up = _vertex(rate[row + beside, column])
            best_lat = jnp.clip(lat[row] + _STEP * up, -89.9, 89.9)  # A pole has no longitude.
            return sphere.from_lonlat(lon[column] + _STEP * right, best_lat)

        return jax.vmap(peak)(rate)

    def tile_ranking(self) -> Float[Array, "seconds 18 36"]:
        """In proportion to the chance that a bin is in the FoV's box."""
        across, up = (harmonics.box(size, _FEW) for size in HEATMAP_FOV)
        return self._density(across, up, jnp.float32(heatmaps.LON), jnp.float32(heatmaps.LAT))

    def loss(self, truth: Frames) -> Float[Array, " seconds"]:
        """The true frames' negative log-likelihood, and the squared error of mean and movement."""
        likelihood = sum(
            jnp.where(truth.valid[:, k], self.log_density(truth.directions[:, k]), 0)
            for k in _FRAMES
        )
        moments = truth.seconds().moments
        movement = jnp.stack([jnp.hypot(moments[:, 3], moments[:, 4]), moments[:, 5]], axis=-1)
        return (
            _DENSEST
            - likelihood / jnp.maximum(truth.valid[:, _FRAMES].sum(axis=-1), 1)
            + _MEAN_WEIGHT * jnp.sum((self.mean - moments[:, :3]) ** 2, axis=-1)
            + jnp.sum((self.movement - movement) ** 2, axis=-1)
        )

    def log_density(self, direction: Float[Array, "seconds 3"]) -> Float[Array, " seconds"]:
        """Per square radian of the lon/lat plane. What lies past a pole is left out."""
        _, lon, lat = self._parts
        true_lon, true_lat = sphere.to_lonlat(direction)
        across, up = (
            jnp.abs(sphere.wrap(true_lon[:, None] - lon.mean)),
            true_lat[:, None] - lat.mean,
        )
        scale = jax.nn.log_softmax(self.logits) - jnp.log(lon.std * lat.std)
        near = scale - 0.5 * ((across / lon.std) ** 2 + (up / lat.std) ** 2)
        far = near - 360 * (180 - across) / lon.std**2  # The long way around.
        top = jax.lax.stop_gradient(near.max(axis=-1, keepdims=True))
        total = jnp.sum(jnp.exp(near - top) + jnp.exp(far - top), axis=-1)
        return top[:, 0] + jnp.log(total * (180 / jnp.pi) ** 2 / (2 * jnp.pi))

    def tiles(self, grid: Grid) -> Float[Array, "seconds rows columns"]:
        """The expected share of each tile's area that is in view."""
        return grid.in_view(harmonics.spectrum(*self._parts, HARMONICS))

    def pooled(self, share: Float[Array, " seconds"]) -> "Mixture":
        """One row for a moment that falls in each second with the given chance."""
        logits = jax.nn.log_softmax(self.logits) + jnp.maximum(jnp.log(share), ABSENT)[:, None]
        logits, lon, lat = jax.tree.map(lambda x: x.reshape(1, -1), (logits, self.lon, self.lat))
        return Mixture(
            logits, lon, lat, jnp.sum(share[:, None] * self.movement, axis=0, keepdims=True)
        )

    @property
    def _parts(self) -> tuple[Float[Array, "seconds parts"], Normal, Normal]:
        lon, lat = (
            x._replace(std=x.std.clip(MIN_SPREAD, MAX_SPREAD)) for x in (self.lon, self.lat)
        )
        return jax.nn.softmax(self.logits), lon, lat

    def _density(
        self,
        across: Float[Array, " count"],
        up: Float[Array, " count"],
        lon: Float[Array, " columns"],
        lat: Float[Array, " rows"],
    ) -> Float[Array, "seconds rows columns"]:
        """The density on a grid, averaged by one kernel in longitude and one in latitude."""
        smooth = jnp.exp(-0.5 * jnp.deg2rad(_SMOOTHING * jnp.arange(_FEW)) ** 2)
        rows, columns = harmonics.series(smooth * up, lat), harmonics.series(smooth * across, lon)
        spectrum = harmonics.spectrum(*self._parts, _FEW)
        by_row = jnp.einsum("sba,ar->srb", spectrum, rows, precision=harmonics.EXACT)
        return jnp.matmul(by_row, columns, precision=harmonics.EXACT)


def _vertex(values: Float[Array, " 3"]) -> Float[Array, ""]:
    """Where the parabola through three values at -1, 0 and 1 peaks."""
    left, middle, right = values
    return jnp.clip(0.5 * (right - left) / jnp.maximum(2 * middle - left - right, 1e-12), -1, 1)

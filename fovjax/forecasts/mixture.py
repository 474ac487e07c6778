"""Defines the forecast that is a probability distribution on the sphere."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from fovjax import sphere
from fovjax.geometry import harmonics, heatmaps, instants, trigonometry
from fovjax.geometry.frames import Frames
from fovjax.geometry.harmonics import Normal
from fovjax.geometry.layouts import Tiling
from fovjax.geometry.views import HEATMAP_FOV, VIEWPORT_FOV

MIN_STD, MAX_STD = 2.0, 120.0  # The limits of a part's STD, in degrees.
ABSENT = -1e9  # The logit of a part that is not there. Infinity would make gradients NaN.

_COARSE_HARMONICS = 20  # The length of the Fourier series for viewports and tile rankings.
_SMOOTHING_STD = 8.0  # In degrees. Without this blur, so short a series rings at a sharp edge.
_SEARCH_STEP = 5.0  # Degrees between the viewport centres that are tried.
_TIE_BREAK_WEIGHT = 0.03  # The weight of the hit rate at α = 1 when a centre is chosen.
_MEDIAN_STEPS = 6
_MEAN_ERROR_WEIGHT = 6.0  # The weight of the mean's squared error in the loss.
# Errors grow with the lead time, so the path's early instants count more in the loss. Otherwise
# they would hardly be learned.
_PATH_WEIGHTS = np.float32(3 + 6 / instants.LEADS[1:])
_MAX_LOG_DENSITY = -math.log(2 * math.pi * math.radians(MIN_STD) ** 2)
# The frames of each second at which a likelihood is taken. Those between them would add little.
LIKELIHOOD_FRAMES = (7, 22)


class Parts(NamedTuple):
    """The normal distributions that a `Mixture` is the weighted sum of.

    Attributes:
        weights: Each part's probability. Those of one second sum to 1.
        lon: The distribution of each part's longitude, with its STD clipped to the limits.
        lat: The same for each part's latitude.
    """

    weights: Float[Array, "seconds parts"]
    lon: Normal
    lat: Normal


class Mixture(NamedTuple):
    """A forecast of the distribution of the head's direction at a random instant of each second.

    The distribution is a weighted sum of parts. A part is normal in longitude and in latitude, with
    a separate STD for each, because heads move much further in yaw than in pitch. Every STD is
    clipped to between 2° and 120° before it is used.

    Attributes:
        logits: The logarithm of each part's weight, up to a constant for each second.
        lon: The distribution of each part's longitude, with fields of [seconds, parts].
        lat: The distribution of each part's latitude, with the same shape. A latitude past a pole
            comes down on the far side.
        movement: How far the head is expected to move within each second. The first value is the
            horizontal STD, √(σx² + σy²), and the second is the vertical STD, σz.
        paths: Optionally, unit vectors at 0, 0.2, ... 10 s after the last past frame. The first
            path is the best guess. Any others are alternatives, of which the nearest to the truth
            is trained and scored.
    """

    logits: Float[Array, "seconds parts"]
    lon: Normal
    lat: Normal
    movement: Float[Array, "seconds 2"]
    paths: Float[Array, "paths 51 3"] | None = None

    @property
    def path(self) -> Float[Array, "51 3"] | None:
        """The best direction at each instant, if there are `paths`."""
        return None if self.paths is None else self.paths[0]

    @property
    def alternatives(self) -> Float[Array, "trajectories 51 3"] | None:
        """All of `paths` but the first, if there are any."""
        return None if self.paths is None or len(self.paths) == 1 else self.paths[1:]

    @property
    def mixture(self) -> "Mixture":
        """The forecast's own distribution, which is the forecast itself."""
        return self

    @property
    def parts(self) -> Parts:
        """The parts' weights, longitudes and latitudes, with each STD clipped to its limits."""
        angles = self.lon, self.lat
        lon, lat = (Normal(x.mean, x.std.clip(MIN_STD, MAX_STD)) for x in angles)
        return Parts(jax.nn.softmax(self.logits), lon, lat)

    @property
    def mean(self) -> Float[Array, "seconds 3"]:
        """The expected direction (x, y, z) in each second, which minimises the expected `mse`."""
        weight = self.parts.weights
        return jnp.stack([jnp.sum(weight * axis, axis=-1) for axis in self._part_means], axis=-1)

    @property
    def std(self) -> Float[Array, "seconds 3"]:
        """The expected STD of x, y and z within each second.

        The horizontal `movement` is divided between x and y according to where the head may point.
        """
        weight, lon, _ = self.parts
        # |sin θ| and |cos θ| are close to 2/π (1 ∓ 2/3 cos 2θ).
        tilt = 2 / 3 * jnp.sum(weight * lon.damping**4 * trigonometry.cos(2 * lon.mean), -1)
        level, vertical = self.movement[:, 0] * 2 / jnp.pi, self.movement[:, 1]
        return jnp.stack([level * (1 - tilt), level * (1 + tilt), vertical], axis=-1)

    def median(self) -> Float[Array, "seconds 3"]:
        """Return each second's unit vector with the least expected angle to the true direction.

        It is found by Weiszfeld's iteration, starting from the mean. The expected angle between a
        direction m and a part is approximated by arccos(m · μ), where μ is the part's mean vector.
        That is exact for a point and for a uniform part. For a narrow part with the STD σ, at the
        angle θ from m, it is close to √(θ² + σ²).
        """
        weight, means = self.parts.weights, self._part_means
        median = sphere.unit(self.mean)
        for _ in range(_MEDIAN_STEPS):
            cosine = sum(axis * median[:, k, None] for k, axis in enumerate(means))
            pull = weight * jax.lax.rsqrt(1 - cosine**2)
            along = jnp.stack([jnp.sum(pull * axis, axis=-1) for axis in means], axis=-1)
            sideways = along - median * jnp.sum(pull * cosine, axis=-1, keepdims=True)
            stiffness = jnp.sum(weight * jax.lax.rsqrt(2 - 2 * cosine), axis=-1, keepdims=True)
            median = sphere.unit(median + sideways / stiffness)
        return median

    def center(self, alpha: Float[Array, ""]) -> Float[Array, "seconds 3"]:
        """Return the viewport centre with the best expected hit rate in each second.

        The centres of a 5° grid are tried, and the best is refined by fitting parabolas. With a
        wide viewport and a narrow distribution, many centres are almost equally good. A small share
        of the hit rate at α = 1 is added to break that tie towards the most central one.

        Args:
            alpha: The spanning factor, which is the viewport's width divided by the view's.

        Returns:
            A unit vector for each second.
        """
        lon = jnp.arange(-180, 180, _SEARCH_STEP)
        lat = jnp.arange(-90 - _SEARCH_STEP, 91 + _SEARCH_STEP, _SEARCH_STEP)
        # The overlap of two boxes is one box averaged over the other.
        narrow, wide = (harmonics.box(VIEWPORT_FOV * a, _COARSE_HARMONICS) for a in (1.0, alpha))
        overlap = narrow * (wide + _TIE_BREAK_WEIGHT * narrow)
        rate = self._density(overlap, overlap, lon, lat)

        def peak(rate: Float[Array, "rows columns"]) -> Float[Array, " 3"]:
            row = 1 + jnp.argmax(rate.max(axis=1)[1:-1])
            column, beside = jnp.argmax(rate[row]), jnp.arange(-1, 2)
            right = _parabola_peak(rate[row, (column + beside) % len(lon)])
            up = _parabola_peak(rate[row + beside, column])
            # The centre stays short of the poles, which have no longitude.
            best_lat = jnp.clip(lat[row] + _SEARCH_STEP * up, -89.9, 89.9)
            return sphere.from_lonlat(lon[column] + _SEARCH_STEP * right, best_lat)

        return jax.vmap(peak)(rate)

    def tile_ranking(self) -> Float[Array, "seconds 18 36"]:
        """Return a value for each heatmap bin that is higher where it is more likely in view.

        It is proportional to the probability, slightly smoothed, that the bin lies in a box of 120°
        x 90° around the head's direction.
        """
        across, up = (harmonics.box(size, _COARSE_HARMONICS) for size in HEATMAP_FOV)
        return self._density(across, up, jnp.float32(heatmaps.LON), jnp.float32(heatmaps.LAT))

    def loss(self, truth: Frames) -> Float[Array, " seconds"]:
        """Return each second's negative log-likelihood, plus squared errors of mean and movement.

        loss = c - E[log p(v)] + 6 |mean - μ|² + |movement - m|²

        Here p is the density, and E averages over the true directions v in the second's frames 7
        and 22, where valid. μ and m are the true mean and movement. The constant c is the log of
        the highest density that a part can have, which keeps the loss above zero.

        If there are `paths`, the mean of (3 + 6 / t) θ + θ' over the second's instants is added.
        Here t is the lead time in seconds, and θ is the angle from `path` to the truth in radians.
        θ' is the same angle for the alternative that is nearest overall.
        """
        angles = jnp.zeros(instants.COUNT)
        if self.path is not None:
            angles += _PATH_WEIGHTS * instants.losses(self.path[None], truth)
        if self.alternatives is not None:
            angles += instants.losses(self.alternatives, truth)
        likelihood = sum(
            jnp.where(truth.valid[:, k], self.log_density(truth.directions[:, k]), 0)
            for k in LIKELIHOOD_FRAMES
        )
        moments = truth.seconds().moments
        movement = jnp.stack([jnp.hypot(moments[:, 3], moments[:, 4]), moments[:, 5]], axis=-1)
        return (
            _MAX_LOG_DENSITY
            - likelihood / jnp.maximum(truth.valid[:, LIKELIHOOD_FRAMES].sum(axis=-1), 1)
            + _MEAN_ERROR_WEIGHT * jnp.sum((self.mean - moments[:, :3]) ** 2, axis=-1)
            + jnp.sum((self.movement - movement) ** 2, axis=-1)
            + (0 if self.paths is None else instants.second_means(angles))
        )

    def log_density(self, direction: Float[Array, "seconds 3"]) -> Float[Array, " seconds"]:
        """Return the log of each second's density at one direction.

        The density is per square radian of the longitude-latitude plane. It wraps in longitude, and
        leaves out the probability that lies past a pole. That makes it cheap enough for the loss.
        `exact_log_density` leaves nothing out.

        Args:
            direction: One direction for each second.
        """
        _, lon, lat = self.parts
        true_lon, true_lat = sphere.to_lonlat(direction)
        across = jnp.abs(sphere.wrap(true_lon[:, None] - lon.mean))
        up = true_lat[:, None] - lat.mean
        scale = jax.nn.log_softmax(self.logits) - jnp.log(lon.std * lat.std)
        near = scale - 0.5 * ((across / lon.std) ** 2 + (up / lat.std) ** 2)
        far = near - 360 * (180 - across) / lon.std**2  # The long way around.
        top = jax.lax.stop_gradient(near.max(axis=-1, keepdims=True))
        total = jnp.sum(jnp.exp(near - top) + jnp.exp(far - top), axis=-1)
        return top[:, 0] + jnp.log(total * (180 / jnp.pi) ** 2 / (2 * jnp.pi))

    def exact_log_density(self, direction: Float[Array, "seconds 3"]) -> Float[Array, " seconds"]:
        """Return the log of the density that `sample` draws from, at one direction a second.

        p(lon, lat) = Σ w [N(lon) N(lat) + N(lon + 180°) N(180° - lat)]

        The sum is over the parts, and each N is one of a part's normals, wrapped around the circle.
        The second term is the probability that has come over a pole. The density is per square
        radian of the longitude-latitude plane. Subtract log cos(lat) to have it per steradian.

        Args:
            direction: One direction for each second.
        """
        by_part = jax.nn.log_softmax(self.logits) + self.part_log_densities(direction)
        return jax.nn.logsumexp(by_part, axis=-1)

    def part_log_densities(
        self, direction: Float[Array, "seconds 3"]
    ) -> Float[Array, "seconds parts"]:
        """Return what `exact_log_density` would be for each part, if it had the whole weight."""
        _, lon, lat = self.parts
        at_lon, at_lat = (angle[:, None] for angle in sphere.to_lonlat(direction))
        direct = _log_wrapped(lon, at_lon) + _log_wrapped(lat, at_lat)
        over_pole = _log_wrapped(lon, at_lon + 180) + _log_wrapped(lat, 180 - at_lat)
        return jnp.logaddexp(direct, over_pole)

    def sample(self, key: PRNGKeyArray, count: int) -> Float[Array, "seconds {count} 3"]:
        """Draw directions at random from each second's distribution.

        All draws are independent, so the draws at one index do not form a path. Gradients reach the
        parts' means and STDs, but not their weights.

        Args:
            key: The random key, as `jax.random.key` makes it.
            count: The number of draws for each second. Under `jax.jit` it must be static.

        Returns:
            Unit vectors (x, y, z). `sphere.to_lonlat` converts them to degrees.
        """
        weights, lon, lat = self.parts
        part_key, angle_key = jax.random.split(key)
        # Unlike `jax.random.categorical`, a search of the running sum needs no count x parts array.
        edges = jnp.cumsum(weights, axis=-1)
        levels = edges[:, -1:] * (1 - jax.random.uniform(part_key, (len(weights), count)))
        chosen = jax.vmap(jnp.searchsorted)(edges, levels)
        lon, lat = jax.tree.map(lambda x: jnp.take_along_axis(x, chosen, axis=-1), (lon, lat))
        across, up = jax.random.normal(angle_key, (2, *chosen.shape))
        return sphere.from_lonlat(lon.mean + lon.std * across, lat.mean + lat.std * up)

    def tiles(self, grid: Tiling) -> Float[Array, "seconds *tiles"]:
        """Return the expected share of each tile's area that is in view, from 0 to 1.

        Args:
            grid: The tiles, and the field of view of the headset.
        """
        return grid.in_view(*self.parts)

    def touching(self, grid: Tiling) -> Float[Array, "seconds *tiles"]:
        """Return the chance that any part of each tile is in view, at a random instant."""
        return grid.touching(*self.parts)

    def pooled(self, share: Float[Array, " seconds"]) -> "Mixture":
        """Merge the seconds into one distribution, for an instant that may fall in any of them.

        Args:
            share: The probability that the instant falls in each second. These sum to 1.

        Returns:
            A mixture of a single second, which has the parts of all the seconds.
        """
        logits = jax.nn.log_softmax(self.logits) + jnp.maximum(jnp.log(share), ABSENT)[:, None]
        logits, lon, lat = jax.tree.map(lambda x: x.reshape(1, -1), (logits, self.lon, self.lat))
        movement = jnp.sum(share[:, None] * self.movement, axis=0, keepdims=True)
        return Mixture(logits, lon, lat, movement)

    @property
    def _part_means(self) -> tuple[Float[Array, "seconds parts"], ...]:
        """The x, y and z of each part's mean vector."""
        _, lon, lat = self.parts
        cos, sin = trigonometry.cos, trigonometry.sin
        level = lat.damping * lon.damping * cos(lat.mean)
        return level * cos(lon.mean), level * sin(lon.mean), lat.damping * sin(lat.mean)

    def _density(
        self,
        across: Float[Array, " count"],
        up: Float[Array, " count"],
        lon: Float[Array, " columns"],
        lat: Float[Array, " rows"],
    ) -> Float[Array, "seconds rows columns"]:
        """Return the density on a grid, convolved with one kernel for each angle.

        `across` and `up` are the Fourier coefficients of the kernels in longitude and in latitude.
        `lon` and `lat` are the grid's columns and rows, in degrees.
        """
        smooth = jnp.exp(-0.5 * jnp.deg2rad(_SMOOTHING_STD * jnp.arange(_COARSE_HARMONICS)) ** 2)
        rows, columns = harmonics.series(smooth * up, lat), harmonics.series(smooth * across, lon)
        spectrum = harmonics.spectrum(*self.parts, _COARSE_HARMONICS, _COARSE_HARMONICS)
        by_row = jnp.einsum("sba,ar->srb", spectrum, rows, precision=harmonics.EXACT)
        return jnp.matmul(by_row, columns, precision=harmonics.EXACT)


def _log_wrapped(normal: Normal, angle: Float[Array, "seconds 1"]) -> Float[Array, "seconds parts"]:
    """Return the log density per radian of wrapped normals, at an angle in degrees.

    The normal is summed at the offsets -360°, 0° and 360°. Any further term lies at least 4.5 STDs
    from the mean, even for the widest part.
    """
    offsets = sphere.wrap(angle - normal.mean)[None] + jnp.array([-360.0, 0, 360])[:, None, None]
    turns = jax.nn.logsumexp(-0.5 * (offsets / normal.std[None]) ** 2, axis=0)
    return turns - jnp.log(math.sqrt(2 * math.pi) * jnp.deg2rad(normal.std))


def _parabola_peak(values: Float[Array, " 3"]) -> Float[Array, ""]:
    """Return where the parabola through three values at -1, 0 and 1 peaks, within [-1, 1]."""
    left, middle, right = values
    return jnp.clip(0.5 * (right - left) / jnp.maximum(2 * middle - left - right, 1e-12), -1, 1)

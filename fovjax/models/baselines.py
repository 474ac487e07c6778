"""Implements the models that learn nothing: the paper's five (section V-B), and three more."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from pydantic import PositiveInt

from fovjax import sphere
from fovjax.data.model_input import Others, Window
from fovjax.forecasts.maps import Heatmaps
from fovjax.forecasts.paths import Trajectories
from fovjax.forecasts.points import Moments
from fovjax.geometry import instants
from fovjax.geometry.frames import FPS, FUTURE, PAST, moments_of
from fovjax.models.base import Model


class Persistence(Model):
    """Predicts that the viewer keeps looking where they did in the last frame."""

    label = "Persistence"
    reads_now = True
    learned = False

    def __call__(self, window: Window) -> Moments:
        """Return the last frame's direction for every second, with an STD of zero."""
        last = jnp.concatenate([window.past.directions[-1, -1], jnp.zeros(3)])
        return Moments(jnp.tile(last, (FUTURE, 1)))


class Velocity(Model):
    """Predicts that the head keeps turning as it did in the last 0.2 s, along a great circle."""

    label = "Constant velocity"
    reads_now = True
    learned = False

    def __call__(self, window: Window) -> Trajectories:
        """Return the last direction, turned by the last step's rotation once for each instant."""
        before, last = sphere.unit(instants.recent(window.past, 2))
        onward = sphere.unit(jnp.cross(jnp.cross(before, last), last))
        angle = jnp.deg2rad(sphere.great_circle(before, last)) * jnp.arange(instants.COUNT + 1)
        return Trajectories(
            (jnp.outer(jnp.cos(angle), last) + jnp.outer(jnp.sin(angle), onward))[None]
        )


class LinearRegression(Model):
    """Extrapolates a least-squares line through the whole past, for each of x, y and z."""

    label = "Linear regression"
    learned = False

    def __call__(self, window: Window) -> Moments:
        """Return the mean and STD of the extrapolated line in each future second."""
        return _extrapolate(window, jnp.ones((PAST * FPS, 3), bool))


class TruncatedLinear(Model):
    """Extrapolates a least-squares line through the last monotonic run of each of x, y and z.

    Equal values continue a run.
    """

    label = "Truncated linear"
    learned = False

    def __call__(self, window: Window) -> Moments:
        """Return the mean and STD of the extrapolated line in each future second."""
        change = jnp.diff(window.past.directions.reshape(-1, 3), axis=0)
        frame = jnp.arange(PAST * FPS)[:, None]
        moves = (jnp.where(moved, frame[1:], 0) for moved in (change > 0, change < 0))
        last_rise, last_fall = (jnp.max(x, axis=0, keepdims=True) for x in moves)
        # The run begins at the frame where the last move in the opposite direction ended.
        return _extrapolate(window, frame >= jnp.minimum(last_rise, last_fall))


class Average(Model):
    """Predicts that the viewer looks where the other viewers do on average."""

    label = "Average of others"
    can_lack = ("history", "lead")
    reads = ("others",)
    shares_audience = True
    learned = False

    def __call__(self, window: Window) -> Moments:
        """Return the others' average moments. A second with nobody repeats the one before."""

        def step(previous: Array, second: tuple[Array, Array]) -> tuple[Array, Array]:
            mean = _mean_or(previous, *second)
            return mean, mean

        moments, valid = _by_second(window.others)
        future = moments[PAST:], valid[PAST:]
        return Moments(jax.lax.scan(step, window.last_moments, future)[1])


class NearestNeighbours(Model):
    """Predicts that the viewer follows the other viewers who are nearest.

    Each second's forecast is the average mean and STD of the `k` others who were nearest to the
    forecast one second earlier. A second with nobody repeats the one before.

    Attributes:
        k: The number of neighbours to average.
    """

    label = "KNN"
    can_lack = ("lead",)
    reads = ("others",)
    shares_audience = True
    learned = False

    k: PositiveInt = 5

    def __call__(self, window: Window) -> Moments:
        """Return each future second's mean and STD, averaged over the `k` nearest other viewers.

        The first neighbours are those nearest to the target's mean in the last past second.
        """
        moments, valid = _by_second(window.others)

        def step(previous: Array, t: Array) -> tuple[Array, Array]:
            distance = jnp.sum((moments[t - 1, :, :3] - previous[None, :3]) ** 2, axis=-1)
            usable = valid[t - 1] & valid[t]
            count = min(self.k, len(usable))
            nearest = jax.lax.top_k(jnp.where(usable, -distance, -jnp.inf), count)[1]
            mean = _mean_or(previous, moments[t, nearest], usable[nearest])
            return mean, mean

        return Moments(jax.lax.scan(step, window.last_moments, PAST + jnp.arange(FUTURE))[1])


class LastHeatmap(Model):
    """Predicts that the viewer keeps looking where they did in the last second."""

    label = "Last heatmap"
    learned = False

    def __call__(self, window: Window) -> Heatmaps:
        """Return the last past second's heatmap for every future second."""
        return Heatmaps.from_values(window.past_heatmaps[-1:])


class OthersHeatmap(Model):
    """Predicts that the viewer's heatmap is the average of the other viewers' heatmaps."""

    label = "Others' heatmap"
    can_lack = ("history", "lead")
    reads = ("others_heatmap",)
    learned = False
    windows_at_once = 4

    def __call__(self, window: Window) -> Heatmaps:
        """Return the others' average heatmaps, of which the last that anybody watched is held.

        An earlier second with nobody gets the target's last heatmap.
        """
        second = jnp.arange(PAST + FUTURE)
        last = jnp.max(jnp.where(window.others_heatmap.any(axis=(1, 2)), second, 0))
        others = window.others_heatmap[jnp.minimum(second[PAST:], last)]
        anybody = others.any(axis=(1, 2), keepdims=True)
        return Heatmaps.from_values(jnp.where(anybody, others, window.past_heatmaps[-1:]))


def _by_second(others: Others) -> tuple[Float[Array, "20 others 6"], Bool[Array, "20 others"]]:
    """Return the other viewers' moments and their mask, with the seconds along the first axis.

    If nobody is known up to the window's end, as in a live event, each viewer is held in their last
    known place. Otherwise a viewer whose data ends has left, and no longer counts.
    """
    held = others.held()
    valid = jnp.where(others.valid[:, -1].any(), others.valid, held.valid)
    return held.moments.swapaxes(0, 1), valid.T


def _mean_or(
    fallback: Float[Array, " 6"], moments: Float[Array, "others 6"], valid: Bool[Array, " others"]
) -> Float[Array, " 6"]:
    """Return the mean of the valid viewers' moments, or `fallback` if no viewer is valid."""
    total = jnp.sum(moments, axis=0, where=valid[:, None])
    return jnp.where(valid.any(), total / jnp.maximum(valid.sum(), 1), fallback)


def _extrapolate(window: Window, chosen: Bool[Array, "300 3"]) -> Moments:
    """Fit a line to the chosen valid frames of x, y and z, and return its future moments.

    The line is clipped to [-1, 1]. The last past frame and the first future frame are both at time
    0, as in the code of the paper's authors.
    """
    time = jnp.linspace(-PAST, 0, PAST * FPS)[:, None]
    ahead = jnp.linspace(0, FUTURE, FUTURE * FPS)[:, None]
    values = window.past.directions.reshape(-1, 3)
    used = chosen & window.past.valid.reshape(-1, 1)

    def mean(x: Float[Array, "300 #3"]) -> Float[Array, "1 3"]:
        return jnp.sum(x * used, axis=0, keepdims=True) / jnp.maximum(used.sum(axis=0), 1)[None]

    lag, rise = time - mean(time), values - mean(values)
    slope = mean(lag * rise) / jnp.maximum(mean(lag**2), 1e-9)
    line = jnp.clip(mean(values) + slope * (ahead - mean(time)), -1, 1)
    return Moments(moments_of(line.reshape(FUTURE, FPS, 3)))

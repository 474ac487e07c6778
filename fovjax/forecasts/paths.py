"""Defines the forecast that has a direction every 0.2 s, and interpolates those that do not."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from fovjax import sphere
from fovjax.forecasts.base import Forecast, optional
from fovjax.forecasts.points import Moments
from fovjax.geometry import instants
from fovjax.geometry.frames import FPS, FUTURE, Frames, moments_of


class Trajectories(NamedTuple):
    """A forecast of one or several ways that the head may go, with a direction every 0.2 s.

    Attributes:
        directions: The unit vectors of each trajectory. The first is at the window's last past
            frame, and the other 50 are 0.2, 0.4, ... 10 s later.
    """

    directions: Float[Array, "trajectories 51 3"]

    @property
    def path(self) -> Float[Array, "51 3"]:
        """The single best guess, which is the mean of the trajectories."""
        return sphere.unit(self.directions.mean(axis=0))

    @property
    def alternatives(self) -> Float[Array, "trajectories 51 3"]:
        """The trajectories themselves."""
        return self.directions

    @property
    def mean(self) -> Float[Array, "10 3"]:
        """The mean direction (x, y, z) along `path` in each second."""
        return self._by_second.mean

    @property
    def std(self) -> Float[Array, "10 3"]:
        """The STD of x, y and z along `path` in each second."""
        return self._by_second.std

    def center(self, alpha: Float[Array, ""]) -> Float[Array, "10 3"]:
        """Return where to point a viewport in each second: `mean`, as a unit vector."""
        return self._by_second.center(alpha)

    def tile_ranking(self) -> Float[Array, "10 18 36"]:
        """Return a value for each bin that is higher the nearer it is to `mean`."""
        return self._by_second.tile_ranking()

    def loss(self, truth: Frames) -> Float[Array, " 10"]:
        """Return each second's mean angle in radians, for the trajectory that is nearest overall.

        The other trajectories get no gradient, so each is free to specialise.
        """
        return instants.second_means(instants.losses(self.directions, truth))

    @property
    def _by_second(self) -> Moments:
        frames = instants.interpolate(
            self.path, instants.LEADS, np.arange(1, FUTURE * FPS + 1) / FPS
        )
        return Moments(moments_of(frames.reshape(FUTURE, FPS, 3)))


def path_of(
    forecast: Forecast, present: Float[Array, " 3"], horizon: int | Int[Array, ""]
) -> Float[Array, "51 3"]:
    """Return a forecast's direction at 0, 0.2, ... 10 s after the last past frame.

    A forecast of whole seconds is interpolated. Its path begins where the viewer is looking, and
    passes through each second's viewport centre in the middle of that second.

    Args:
        forecast: The forecast for one window.
        present: The viewer's direction in the last past frame, or zeros if that is not known.
        horizon: The seconds that the model was trained for. An interpolated path stands still after
            them.
    """
    if (own := optional(forecast, "path")) is not None:
        return own
    centres = forecast.center(jnp.float32(1))[jnp.minimum(jnp.arange(FUTURE), horizon - 1)]
    start = jnp.where(present.any(), present, centres[0])
    return instants.interpolate(jnp.vstack([start, centres]), np.append(0, instants.MIDDLES))

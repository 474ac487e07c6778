"""Defines the true future of one window, as a user's own metric receives it."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from fovjax import sphere
from fovjax.geometry.frames import Frames


class Truth(Frames):
    """Where the viewer really looked in each of the 10 future seconds, at 30 frames a second.

    It is a `Frames`, with unit vectors `directions` of [10, 30, 3] and their mask `valid`. A frame
    that is not valid has a placeholder for its direction, and `average` leaves such frames out.
    """

    __slots__ = ()

    @property
    def mean(self) -> Float[Array, "10 3"]:
        """The mean (x, y, z) of each second's valid frames, which `forecast.mean` predicts."""
        return self.seconds().moments[:, :3]

    @property
    def std(self) -> Float[Array, "10 3"]:
        """The STD of x, y and z over each second's valid frames, which `forecast.std` predicts."""
        return self.seconds().moments[:, 3:]

    @property
    def lon(self) -> Float[Array, "10 30"]:
        """Each frame's longitude, in degrees."""
        return sphere.to_lonlat(self.directions)[0]

    @property
    def lat(self) -> Float[Array, "10 30"]:
        """Each frame's latitude, in degrees."""
        return sphere.to_lonlat(self.directions)[1]

    def angles_to(self, direction: Float[Array, "10 3"]) -> Float[Array, "10 30"]:
        """Return the great-circle angle from each frame to its second's `direction`, in degrees.

        Args:
            direction: One vector (x, y, z) for each second, such as `forecast.mean`. It need not
                have unit length.
        """
        return sphere.great_circle(direction[:, None], self.directions)

    def average(self, values: Shaped[Array, "seconds 30"]) -> Float[Array, " seconds"]:
        """Return the mean of some values over each second's valid frames.

        Args:
            values: A number or a boolean for each frame. Those of frames that are not valid are
                ignored, even if they are NaN.
        """
        total = jnp.sum(values, axis=-1, where=self.valid)
        return total / jnp.maximum(self.valid.sum(axis=-1), 1)

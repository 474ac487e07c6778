"""Presents the distribution of a forecast as NumPy arrays."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fovjax import sphere


class MixtureParts(NamedTuple):
    """The distribution of each row of a `Prediction`, as a weighted sum of parts, in NumPy.

    A part's longitude and latitude are independent and normal. Longitude wraps around, and a
    latitude past a pole comes down on the far side. The number of parts depends on the model, and
    those that are not in use have a weight of 0.

    Attributes:
        weights: Each part's probability. Those of one row sum to 1.
        lon: The longitude of each part's centre, in degrees from -180 to 180.
        lat: The latitude of each part's centre, in degrees from -90 to 90.
        lon_std: The standard deviation of each part's longitude, from 2° to 120°.
        lat_std: The standard deviation of each part's latitude, from 2° to 120°.
    """

    weights: Float[np.ndarray, "rows parts"]
    lon: Float[np.ndarray, "rows parts"]
    lat: Float[np.ndarray, "rows parts"]
    lon_std: Float[np.ndarray, "rows parts"]
    lat_std: Float[np.ndarray, "rows parts"]

    @property
    def directions(self) -> Float[np.ndarray, "rows parts 3"]:
        """The centre of each part, as a unit vector (x, y, z)."""
        return sphere.from_lonlat(self.lon, self.lat)

    @property
    def concentrations(self) -> Float[np.ndarray, "rows parts 2"]:
        """Each part's 1/σ² in longitude and in latitude, with the STD σ in radians.

        For a narrow part, that is the κ of the von Mises distribution that resembles it.
        """
        return np.deg2rad(np.stack([self.lon_std, self.lat_std], axis=-1)) ** -2.0

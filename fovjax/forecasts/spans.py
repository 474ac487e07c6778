"""Takes a forecast apart into its seconds, and narrows a second to the part that a span covers.

A second's distribution is moved along the forecast's path to where the covered part lies. It is
also scaled, because the doubt grows with the lead time: it starts from nothing where the viewer is
now.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax.forecasts import spread
from fovjax.forecasts.base import Forecast
from fovjax.forecasts.mixture import Mixture
from fovjax.forecasts.points import Moments
from fovjax.geometry import instants
from fovjax.geometry.frames import FUTURE
from fovjax.geometry.harmonics import Normal
from fovjax.sphere import Arr

KNOTS = instants.PER_SECOND + 2  # A second may begin a little after its first instant.

_PLACES = np.float32((np.arange(10) + 0.5) / 10)  # Where in a stretch of time the path is averaged.
_ENDS = tuple(itertools.accumulate((3, 3, 2, 3, 3, 1, 3 * KNOTS)))  # Of the fields of a `Second`.
HEAD = _ENDS[-1]  # The numbers of a packed `Second` before its parts, whose count varies.


class Second(NamedTuple):
    """All that is needed of a forecast to answer for one second, or for any part of it.

    It travels between the host and the device as one row of numbers, which `pack` makes.

    Attributes:
        mean: The forecast's mean.
        std: Its STD.
        movement: The `Mixture.movement` of its distribution.
        leads: The lead times of the middles of the second before, this one and the next.
        doubts: How wide the distribution is at each of them.
        delay: The seconds from the first of the knots to the beginning of this second.
        knots: The x, y and z of the path at instants that are 0.2 s apart.
        parts: The distribution's logits, and then its means and STDs in longitude and latitude.
    """

    mean: Float[np.ndarray | Array, "*batch 3"]
    std: Float[np.ndarray | Array, "*batch 3"]
    movement: Float[np.ndarray | Array, "*batch 2"]
    leads: Float[np.ndarray | Array, "*batch 3"]
    doubts: Float[np.ndarray | Array, "*batch 3"]
    delay: Float[np.ndarray | Array, "*batch 1"]
    knots: Float[np.ndarray | Array, "*batch coordinates"]
    parts: Float[np.ndarray | Array, "*batch values"]

    @classmethod
    def of(
        cls,
        forecast: Forecast,
        mixture: Mixture,
        path: Float[Array, "51 3"],
        delay: Float[Array, ""],
        is_current: Array,
        horizon: int,
    ) -> "Second":
        """Describe all ten seconds of a forecast.

        Args:
            forecast: The forecast.
            mixture: Its distribution.
            path: Its direction at each of `instants.LEADS`.
            delay: The lead time at which the first second begins.
            is_current: Whether the viewer's direction at the lead time 0 is known.
            horizon: The seconds that the model was trained for. Later ones say nothing of doubt.
        """
        doubt = jnp.sqrt(jnp.maximum(1 - jnp.linalg.norm(mixture.mean, axis=-1), 1e-6))
        around = np.arange(FUTURE)[:, None] + np.arange(-1, 2)
        is_now, doubts = around < 0, doubt[around.clip(0, horizon - 1)]
        knots = instants.PER_SECOND * np.arange(FUTURE)[:, None] + np.arange(KNOTS)
        return cls(
            *(forecast.mean, forecast.std, mixture.movement),
            leads=jnp.where(is_now, 0, delay + np.float32(around + 0.5)),
            doubts=jnp.where(is_now & is_current, 0, doubts),
            delay=jnp.full((FUTURE, 1), delay),
            knots=path[np.minimum(knots, instants.COUNT)].reshape(FUTURE, -1),
            parts=jnp.concatenate([mixture.logits, *mixture.lon, *mixture.lat], axis=-1),
        )

    @classmethod
    def unpacked(cls, row: Float[Arr, "*batch size"]) -> "Second":
        """Undo `pack`."""
        return cls(*(row[..., a:b] for a, b in itertools.pairwise((0, *_ENDS, None))))

    def pack(self) -> Float[Array, "*batch size"]:
        """Return the fields side by side."""
        return jnp.concatenate(self, axis=-1, dtype=jnp.float32)

    @property
    def mixture(self) -> Mixture:
        """The distribution. If there is no batch axis, it is a mixture of one second."""
        logits, *angles = jnp.split(jnp.atleast_2d(self.parts), 5, axis=-1)
        lon, lat = Normal(*angles[:2]), Normal(*angles[2:])
        return Mixture(logits, lon, lat, jnp.atleast_2d(self.movement))

    def along(self, within: Float[Arr, "*batch places"]) -> Float[Arr, "*batch places 3"]:
        """Return the path's direction at some times, in seconds from this second's beginning."""
        xp: Any = within.__array_namespace__()
        place = xp.clip((within + self.delay) * instants.PER_SECOND, 0, KNOTS - 1)
        knot = xp.arange(KNOTS).reshape(*[1] * place.ndim, KNOTS)
        weights = xp.maximum(1 - xp.abs(place[..., None] - knot), 0)
        knots = self.knots.reshape(*within.shape[:-1], 1, KNOTS, 3)
        return sphere.unit(xp.sum(weights[..., None] * knots, axis=-2))

    def narrowed(
        self, begin: Float[Array, ""], end: Float[Array, ""], is_own: bool
    ) -> tuple[Moments, Mixture]:
        """Return the moments and the distribution of a part of this second, each with one row.

        Args:
            begin: The seconds from this second's beginning to that of the part.
            end: Those to the end of the part.
            is_own: Whether the distribution is the forecast's own, and not from its spread.
        """
        fraction, whole = end - begin, self.mixture
        places = jnp.concatenate([begin + fraction * _PLACES, _PLACES])
        directions = sphere.unit(self.along(places).reshape(2, -1, 3).mean(axis=1))
        shift = (begin + end - 1) / 2
        side = jnp.where(shift < 0, 0, 2)
        leads, doubts = jnp.asarray(self.leads), jnp.asarray(self.doubts)
        scale = 1 + (doubts[side] / doubts[1] - 1) * shift / (leads[side] - leads[1])
        _, lon, lat = whole.parts

        if is_own:
            (lons, lats), movement = sphere.to_lonlat(directions), whole.movement * fraction
            lon, lat = (
                Normal(part + scale * sphere.wrap(angle.mean - second), scale * angle.std)
                for angle, (part, second) in ((lon, lons), (lat, lats))
            )
            mixture = Mixture(whole.logits, lon, lat, movement)
            moments = jnp.hstack([mixture.mean, mixture.std])
        else:
            (part, second), mean = directions, jnp.asarray(self.mean)
            # The shorter the part, the nearer its centre is to the path, which `at` reads.
            centre = sphere.unit(part + fraction * (sphere.unit(mean) - second))
            doubt = jnp.minimum((1 - jnp.linalg.norm(mean)) * scale**2, 0.999)
            moments = jnp.hstack([centre * (1 - doubt), self.std * fraction])[None]
            around = spread.distribution(Moments(moments), jnp.exp(whole.logits))
            mixture = around._replace(
                lon=Normal(around.lon.mean, lon.std * scale),
                lat=Normal(around.lat.mean, lat.std * scale),
            )
        unchanged = Moments(jnp.hstack([self.mean, self.std])[None]), whole
        narrow = Moments(moments), mixture
        return jax.tree.map(lambda a, b: jnp.where(fraction < 1, a, b), narrow, unchanged)

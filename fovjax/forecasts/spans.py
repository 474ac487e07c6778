"""Splits a forecast into its seconds, and derives a forecast for any span within one of them.

The second's distribution is moved along the forecast's path to where the span lies. It is also
scaled, because its width grows with the lead time, from zero where the viewer is looking now.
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

# The points of the path that a second needs. It may begin a little after the first of them.
KNOTS = instants.PER_SECOND + 2

_PLACES = np.float32((np.arange(10) + 0.5) / 10)  # The path is averaged at these shares of a span.
_ENDS = tuple(itertools.accumulate((3, 3, 2, 3, 3, 1, 3 * KNOTS)))  # Where each packed field ends.
HEAD = _ENDS[-1]  # The length of a packed `Second` without its `parts`, whose length varies.


class Second(NamedTuple):
    """One second of a forecast, with all that is needed to forecast any span within it.

    `pack` turns it into one row of numbers, for transfer between the host and the device.

    Attributes:
        mean: The forecast's mean.
        std: Its STD.
        movement: The `Mixture.movement` of its distribution.
        leads: The lead times at the middles of the previous second, this one and the next.
        widths: The distribution's width at each of them: √(1 - |μ|), where μ is its mean vector.
        delay: The seconds from the first of `knots` to the beginning of this second.
        knots: The path's x, y and z at the `KNOTS` instants, 0.2 s apart, that cover this second.
        parts: The distribution's logits, and then its means and STDs in longitude and latitude.
    """

    mean: Float[np.ndarray | Array, "*batch 3"]
    std: Float[np.ndarray | Array, "*batch 3"]
    movement: Float[np.ndarray | Array, "*batch 2"]
    leads: Float[np.ndarray | Array, "*batch 3"]
    widths: Float[np.ndarray | Array, "*batch 3"]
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
        """Return all ten seconds of a forecast, along the first axis of each field.

        Args:
            forecast: The forecast.
            mixture: Its distribution.
            path: Its direction at the lead times 0, 0.2, ... 10 s.
            delay: The lead time at which the first second begins.
            is_current: Whether the viewer's direction at the lead time 0 is known.
            horizon: The seconds that the model was trained for. Later ones keep the last width.
        """
        width = jnp.sqrt(jnp.maximum(1 - jnp.linalg.norm(mixture.mean, axis=-1), 1e-6))
        around = np.arange(FUTURE)[:, None] + np.arange(-1, 2)
        is_now, widths = around < 0, width[around.clip(0, horizon - 1)]
        knots = instants.PER_SECOND * np.arange(FUTURE)[:, None] + np.arange(KNOTS)
        return cls(
            *(forecast.mean, forecast.std, mixture.movement),
            leads=jnp.where(is_now, 0, delay + np.float32(around + 0.5)),
            widths=jnp.where(is_now & is_current, 0, widths),
            delay=jnp.full((FUTURE, 1), delay),
            knots=path[np.minimum(knots, instants.COUNT)].reshape(FUTURE, -1),
            parts=jnp.concatenate([mixture.logits, *mixture.lon, *mixture.lat], axis=-1),
        )

    @classmethod
    def unpacked(cls, row: Float[Arr, "*batch size"]) -> "Second":
        """Return the seconds whose fields `pack` has put side by side."""
        return cls(*(row[..., a:b] for a, b in itertools.pairwise((0, *_ENDS, None))))

    def pack(self) -> Float[Array, "*batch size"]:
        """Return the fields side by side, as one row of numbers for each second."""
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
        """Return the moments and the distribution of a span within this second.

        Args:
            begin: Where the span begins, from 0 to 1 s after this second's beginning.
            end: Where it ends.
            is_own: Whether the model predicted the distribution. If not, it came from the spread.
        """
        fraction, whole = end - begin, self.mixture
        places = jnp.concatenate([begin + fraction * _PLACES, _PLACES])
        # The path's mean direction over the span, and over the whole second.
        directions = sphere.unit(self.along(places).reshape(2, -1, 3).mean(axis=1))
        # The width is interpolated towards the neighbouring second on the span's side.
        shift = (begin + end - 1) / 2
        side = jnp.where(shift < 0, 0, 2)
        leads, widths = jnp.asarray(self.leads), jnp.asarray(self.widths)
        scale = 1 + (widths[side] / widths[1] - 1) * shift / (leads[side] - leads[1])
        _, lon, lat = whole.parts

        if is_own:
            (lons, lats), movement = sphere.to_lonlat(directions), whole.movement * fraction
            lon, lat = (
                Normal(span + scale * sphere.wrap(angle.mean - second), scale * angle.std)
                for angle, (span, second) in ((lon, lons), (lat, lats))
            )
            mixture = Mixture(whole.logits, lon, lat, movement)
            moments = jnp.hstack([mixture.mean, mixture.std])
        else:
            (span, second), mean = directions, jnp.asarray(self.mean)
            # The shorter the span, the nearer its centre is to the path.
            centre = sphere.unit(span + fraction * (sphere.unit(mean) - second))
            shortening = jnp.minimum((1 - jnp.linalg.norm(mean)) * scale**2, 0.999)
            moments = jnp.hstack([centre * (1 - shortening), self.std * fraction])[None]
            around = spread.distribution(Moments(moments), jnp.exp(whole.logits))
            mixture = around._replace(
                lon=Normal(around.lon.mean, lon.std * scale),
                lat=Normal(around.lat.mean, lat.std * scale),
            )
        unchanged = Moments(jnp.hstack([self.mean, self.std])[None]), whole
        narrow = Moments(moments), mixture
        return jax.tree.map(lambda a, b: jnp.where(fraction < 1, a, b), narrow, unchanged)

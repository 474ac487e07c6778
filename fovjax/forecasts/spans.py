"""Narrows the forecasts of whole seconds to the parts of them that a span of time covers.

A second's distribution is moved along the forecast's path to where the covered part lies. It is
also scaled, because the doubt grows with the lead time: it starts from nothing where the viewer is
now.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax.forecasts import spread
from fovjax.forecasts.base import Forecast, optional
from fovjax.forecasts.mixture import Mixture
from fovjax.forecasts.points import Moments
from fovjax.geometry import instants
from fovjax.geometry.frames import FUTURE
from fovjax.geometry.harmonics import Normal

_PLACES = (np.arange(10) + 0.5) / 10  # Where in a stretch of time the path is averaged.


class Covered(NamedTuple):
    """The part of each future second that a span covers.

    Attributes:
        fraction: Its length in seconds. A second that the span misses counts as whole.
        lead: The lead time of the middle: of the part at index 0, and of the whole second at 1.
        direction: The path's mean direction, likewise in the part and in the whole second.
    """

    fraction: Float[np.ndarray | Array, " 10"]
    lead: Float[np.ndarray | Array, "2 10"]
    direction: Float[np.ndarray | Array, "2 10 3"]

    @classmethod
    def of(
        cls, path: Float[np.ndarray, "51 3"], first: float, start: float, end: float
    ) -> "Covered":
        """Describe a span. `first` is the lead time at which the first second begins.

        `start` and `end` are in seconds from there.
        """
        second = np.arange(FUTURE)
        begins, ends = (np.clip(edge - second, 0, 1) for edge in (start, end))
        begins, fraction = np.where(ends > begins, [begins, ends - begins], [[0], [1]])
        within = [begins[:, None] + np.outer(fraction, _PLACES), np.tile(_PLACES, (FUTURE, 1))]
        leads = first + second[None, :, None] + np.stack(within)
        along = instants.interpolate(path, instants.LEADS, leads.ravel()).reshape(*leads.shape, 3)
        fields = fraction, leads.mean(axis=-1), sphere.unit(along.mean(axis=-2))
        return cls(*(x.astype(np.float32) for x in fields))


def narrowed(
    forecast: Forecast,
    weights: Float[Array, "10 shapes"],
    covered: Covered,
    is_current: Array,
    horizon: Array,
) -> tuple[Mixture | Moments, Mixture]:
    """Return a forecast for the covered part of each second, and its distribution.

    Args:
        forecast: The forecast of whole seconds.
        weights: The `spread.weights` for a forecast that has no distribution of its own.
        covered: The parts of the seconds.
        is_current: Whether the viewer's direction at the lead time 0 is known.
        horizon: The seconds that the model was trained for. Later ones say nothing of the doubt.
    """
    whole = spread.distribution(forecast, weights)
    width = jnp.sqrt(jnp.maximum(1 - jnp.linalg.norm(whole.mean, axis=-1), 1e-6))
    widths = jnp.append(
        jnp.where(is_current, 0, width[0]), width[jnp.minimum(jnp.arange(FUTURE), horizon - 1)]
    )
    at_part, at_whole = jnp.interp(covered.lead, jnp.append(0, covered.lead[1]), widths)
    scale, fraction = (at_part / at_whole)[:, None], covered.fraction[:, None]
    _, lon, lat = whole.parts

    if optional(forecast, "mixture") is None:
        part, second = covered.direction
        # The shorter the part, the nearer its centre is to the path, which `at` reads.
        centre = sphere.unit(part + fraction * (sphere.unit(forecast.mean) - second))
        doubt = (1 - jnp.linalg.norm(forecast.mean, axis=-1, keepdims=True)) * scale**2
        point = Moments(
            jnp.hstack([centre * (1 - jnp.minimum(doubt, 0.999)), forecast.std * fraction])
        )
        around = spread.distribution(point, weights)
        lon, lat = (
            Normal(around.lon.mean, lon.std * scale),
            Normal(around.lat.mean, lat.std * scale),
        )
        return point, around._replace(lon=lon, lat=lat)

    def moved(angle: Normal, places: Float[Array, "2 10"]) -> Normal:
        part, second = places[..., None]
        return Normal(part + scale * sphere.wrap(angle.mean - second), scale * angle.std)

    lons, lats = sphere.to_lonlat(jnp.asarray(covered.direction))
    mixture = Mixture(whole.logits, moved(lon, lons), moved(lat, lats), whole.movement * fraction)
    return mixture, mixture

"""Forecasts the seconds past a model's horizon, from its last second and from the audience.

The model's last distribution goes on spreading. It spreads faster the wider it is already, which
reflects how much this viewer has been moving. Each other viewer adds a part where they looked, or
where they were last known, with growing doubt. A band around the equator is for a target who does
something new.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax.data.model_input import Others
from fovjax.forecasts.mixture import ABSENT, MAX_STD, Mixture
from fovjax.forecasts.spans import KNOTS, Second
from fovjax.geometry import instants
from fovjax.geometry.frames import FUTURE, PAST
from fovjax.geometry.harmonics import Normal

# Three parts of the widest STD at these longitudes are uniform around the circle.
_BAND = np.array([0, 120, 240], np.float32)


class Constants(NamedTuple):
    """The constants of the distribution. Angles are in degrees, and times in seconds.

    They were fitted by maximum likelihood 10 to 20 s ahead, with audiences of several sizes and
    leads, on videos of Shanghai, Tsinghua and Nasrabadi. The band's four were then set so that
    `seen` is calibrated for a viewer who is alone, on David and Jin 2022 as well. No test video was
    used. The width of the model's last second is w = √(1 - |μ|), where μ is its mean vector.

    Attributes:
        lon_drift: In t seconds, each of the model's longitudes gains the variance (this x w)² t.
        band_rate: The band's weight grows by this times w² a second. The model's parts weigh 1.
        opening_rate: At the start of a video, when the target has yet to look around, the band and
            the audience together gain this much more a second.
        opening_seconds: The video time over which that falls by a factor of e.
        band_std: The band's STD in latitude.
        audience_rate: The weight of n known viewers grows by this times n / (n + `half`) a second.
        half: The number of viewers who have half the weight of an endless audience.
        lon_std: The STD in longitude of a known viewer's part.
        lat_std: Its STD in latitude.
        lat_share: The share of that viewer's latitude that the part keeps.
        held_drift: After t seconds of doubt, its longitude has gained the variance this² t.
        patience: By then its weight has been divided by 1 + t / this.
    """

    lon_drift: float = 4.3
    band_rate: float = 0.01
    opening_rate: float = 0.4
    opening_seconds: float = 7.0
    band_std: float = 18.0
    audience_rate: float = 0.095
    half: float = 11.0
    lon_std: float = 10.0
    lat_std: float = 6.0
    lat_share: float = 0.82
    held_drift: float = 12.0
    patience: float = 0.21


FITTED = Constants()


def distribution(
    others: Others,
    last: Mixture,
    now: Float[Array, ""],
    since: Float[Array, ""],
    fitted: Constants = FITTED,
) -> Mixture:
    """Return the distributions of ten seconds that lie past a model's horizon.

    Args:
        others: The other viewers in those seconds, and in the ten before.
        last: The distribution of the last second that the model forecasts.
        now: The video time at which the model's forecast begins.
        since: The seconds from the end of its last second to the beginning of the first of these.
        fitted: The constants.
    """
    others = others.erased()
    age, (moments, valid) = others.age[:, PAST:].T, (x[:, PAST:] for x in others.held()[:2])
    lon, lat = sphere.to_lonlat(moments[..., :3].swapaxes(0, 1))
    weights, own_lon, own_lat = last.parts
    width = jnp.sqrt(jnp.maximum(1 - jnp.linalg.norm(last.mean), 1e-6))
    elapsed = since + 1 + jnp.arange(FUTURE)[:, None]

    def parts(*values: Array | np.ndarray | float) -> Float[Array, "10 parts"]:
        shapes = lon.shape, (FUTURE, weights.size), (FUTURE, len(_BAND))
        return jnp.concatenate(list(map(jnp.broadcast_to, values, shapes)), axis=-1)

    def spread(std: Array | float, drift: Array | float, seconds: Array) -> Array:
        return jnp.sqrt(std**2 + drift**2 * seconds)

    trust = 1 / (1 + age / fitted.patience)
    total = fitted.half + jnp.sum(trust * valid.T, axis=1, keepdims=True)
    opening = fitted.opening_rate * jnp.exp(-now / fitted.opening_seconds)
    of_others = jnp.log((fitted.audience_rate + opening) * elapsed * trust / total)
    band_rate = fitted.band_rate * width**2 + opening * fitted.half / total
    of_band = jnp.log(band_rate * elapsed / len(_BAND))
    logits = parts(jnp.where(valid.T, of_others, ABSENT), jax.nn.log_softmax(last.logits), of_band)
    lon_std = parts(
        spread(fitted.lon_std, fitted.held_drift, age),
        spread(own_lon.std, fitted.lon_drift * width, elapsed),
        MAX_STD,
    )
    moved = jnp.stack([jnp.hypot(moments[..., 3], moments[..., 4]), moments[..., 5]], axis=-1)
    return Mixture(
        logits,
        Normal(parts(lon, own_lon.mean, sphere.to_lonlat(last.mean[0])[0] + _BAND), lon_std),
        Normal(
            parts(fitted.lat_share * lat, own_lat.mean, 0.0),
            parts(fitted.lat_std, own_lat.std, fitted.band_std),
        ),
        (moved.sum(axis=0) + last.movement) / (valid.sum(axis=0)[:, None] + 1),
    )


def seconds(
    others: Others,
    last: Mixture,
    now: Float[Array, ""],
    since: Float[Array, ""],
    lead: Float[Array, ""],
) -> Second:
    """Return `distribution` as a forecast for ten seconds that begin `lead` seconds ahead."""
    mixture, path = distribution(others, last, now, since), jnp.zeros((instants.COUNT + 1, 3))
    # This far ahead, any span within a second is like the whole, and the path rests at the median.
    whole = Second.of(mixture, mixture, path, jnp.float32(lead), jnp.bool(False), FUTURE)
    return whole._replace(widths=jnp.ones((FUTURE, 3)), knots=jnp.tile(mixture.median(), KNOTS))

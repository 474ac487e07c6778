"""Forecasts the seconds past a model's horizon, from where the audience looked then.

The distribution has a part for each other viewer, one for where the model last expected the target,
and a band around the equator for a target who does something new. Its constants were fitted by
maximum likelihood 10 to 20 s ahead, with and without an audience, on videos not used for testing.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from fovjax import sphere
from fovjax.forecasts.mixture import ABSENT, MAX_STD, Mixture
from fovjax.forecasts.spans import KNOTS, Second
from fovjax.geometry import instants
from fovjax.geometry.frames import FUTURE
from fovjax.geometry.harmonics import Normal

# Three parts of the widest STD at these longitudes are uniform around the circle.
_BAND = np.array([0, 120, 240], np.float32)
_OTHERS_STDS = 10.0, 6.7  # In degrees of longitude and latitude.
_LAT_STD = 14.0  # The latitude STD of the band and of the target's own part.
_OWN_DRIFT = 10.9  # The STD of the own part's longitude is this times the root of the lead time.
_OTHERS_LAT_SHARE, _OWN_LAT_SHARE = 0.83, 0.63  # Heads return towards the equator.
# Each other viewer has the weight 1. The band's weight and the target's grow with their number.
_BAND_WEIGHT, _OWN_WEIGHT, _GROWTH = 1.8, 2.4, 0.05
_USUAL_MOVEMENT = np.array([0.15, 0.04], np.float32)


def seconds(
    others: Float[Array, "others 10 6"],
    valid: Bool[Array, "others 10"],
    last: Float[Array, " 3"],
    lead: Float[Array, ""],
) -> Second:
    """Return a forecast for ten seconds that begin `lead` seconds ahead.

    Args:
        others: The other viewers' mean and STD in those seconds, or zeros where they are not valid.
        valid: Which of them are valid.
        last: The mean of the last second that the model forecasts.
        lead: The lead time at which the first of the seconds begins.
    """
    count = valid.sum(axis=0)[:, None]
    lon, lat = sphere.to_lonlat(others[..., :3].swapaxes(0, 1))
    own_lon, own_lat = sphere.to_lonlat(last)
    drift = _OWN_DRIFT * jnp.sqrt(lead + jnp.arange(FUTURE)[:, None] + 0.5)

    def parts(*values: Array | np.ndarray | float) -> Float[Array, "10 parts"]:
        shapes = lon.shape, (FUTURE, 1), (FUTURE, len(_BAND))
        return jnp.concatenate(list(map(jnp.broadcast_to, values, shapes)), axis=-1)

    grown = jnp.log(1 + _GROWTH * count)
    own, band = grown + np.log(_OWN_WEIGHT), grown + np.log(_BAND_WEIGHT / len(_BAND))
    moved = jnp.stack([jnp.hypot(others[..., 3], others[..., 4]), others[..., 5]], axis=-1)
    mixture = Mixture(
        parts(jnp.where(valid.T, 0, ABSENT), own, band),
        Normal(parts(lon, own_lon, own_lon + _BAND), parts(_OTHERS_STDS[0], drift, MAX_STD)),
        Normal(
            parts(_OTHERS_LAT_SHARE * lat, _OWN_LAT_SHARE * own_lat, 0.0),
            parts(_OTHERS_STDS[1], _LAT_STD, _LAT_STD),
        ),
        (moved.sum(axis=0) + _USUAL_MOVEMENT[None]) / (count + 1),
    )
    # This far ahead, any span within a second is like the whole, and the path rests at the median.
    path = jnp.zeros((instants.COUNT + 1, 3))
    whole = Second.of(mixture, mixture, path, jnp.float32(lead), jnp.bool(False), FUTURE)
    return whole._replace(widths=jnp.ones((FUTURE, 3)), knots=jnp.tile(mixture.median(), KNOTS))

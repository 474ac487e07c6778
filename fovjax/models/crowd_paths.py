"""Turns the target's token and the mixture of `crowd` into directions at instants."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax.forecasts.mixture import Mixture
from fovjax.geometry import instants
from fovjax.geometry.frames import FUTURE
from fovjax.models.crowd_features import Features

# The knots are the lead times that the network has outputs for: every 0.2 s up to 2 s, and then
# every second. Paths are interpolated between them.
KNOTS = np.concatenate([instants.LEADS[: 2 * instants.PER_SECOND + 1], np.arange(2.5, FUTURE)])
GUESSES = 5  # The number of alternative paths, besides the best one.

# The degrees of longitude and latitude by which an output of 1 moves a path at each knot.
_REACH = np.outer(np.tanh(KNOTS / 2 + 0.02), [60, 20]).astype(np.float32)
_FAN = np.linspace(-1.5, 1.5, GUESSES, dtype=np.float32)  # The guesses start from left to right.
_TRUST_LOGITS = np.float32(np.minimum(3 * KNOTS - 3, 3))  # The mixture takes over after 1 s.
_SMALL_INIT = nn.initializers.normal(0.01)


class Paths(nn.Module):
    """Adds paths, which are directions every 0.2 s, to a forecast of whole seconds.

    The best path blends two estimates. The first continues the target's own motion, and suits lead
    times under a second. The second passes through the mixture's median in each second, which
    depends on the audience. The network outputs the weight of the blend for each lead time.

    Attributes:
        width: The number of features in the hidden layer.
    """

    width: int

    @nn.compact
    def __call__(
        self, features: Features, target: Float[Array, " features"], mixture: Mixture
    ) -> Mixture:
        """Return `mixture` with its `paths`, given the window's features and the target's token."""
        # The token is normalised and also serves the mixture, so the motion is read directly too.
        hidden = nn.relu(nn.Dense(self.width)(jnp.concatenate([target, features.motion])))
        hidden = jnp.concatenate([hidden, features.motion])
        offsets = nn.Dense((1 + GUESSES) * len(KNOTS) * 2, kernel_init=_SMALL_INIT)(hidden)
        right, up = offsets.reshape(2, 1 + GUESSES, len(KNOTS))
        right += np.append(np.float32(0), _FAN)[:, None]
        lon, lat = features.lon + right * _REACH[None, :, 0], features.lat + up * _REACH[None, :, 1]
        own = sphere.from_lonlat(lon, lat)

        # No instant is trained on at the lead time 0, where a path is simply at the last direction.
        present = sphere.from_lonlat(features.lon, features.lat)
        medians = jnp.vstack([present, jax.lax.stop_gradient(mixture).median()])
        middle = instants.interpolate(medians, np.append(0, instants.MIDDLES), KNOTS)
        trust = nn.sigmoid(nn.Dense(len(KNOTS), kernel_init=_SMALL_INIT)(hidden) + _TRUST_LOGITS)
        knots = own.at[0].add(trust[:, None] * (middle - own[0]))
        start = jnp.where(features.is_current, present[None], knots[:, 1])
        return mixture._replace(paths=instants.interpolate(knots.at[:, 0].set(start), KNOTS))

"""Computes the features of a window, such as how much its viewer moves, that predict the error."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax.data.model_input import Window
from fovjax.forecasts.base import Forecast, optional
from fovjax.geometry import heatmaps
from fovjax.geometry.frames import FUTURE, PAST

FEATURES = 8  # The number of values that `Situation.features` has for each second.

_FEWEST_OTHERS = 3  # Fewer viewers than this say little about how far an audience scatters.
_SETTLING = 20.0  # The seconds over which viewers stop looking around in a new video.
_AT_REST = 0.01  # Added to an STD before its logarithm is taken. It is about half a degree.


class Situation(NamedTuple):
    """A summary of how a window's target and audience move. What is not known is NaN.

    Attributes:
        present: The target's direction in the last past frame. If unknown, it is zero and not NaN.
        time: The seconds of video before the window's future.
        own_motion: The norm of the target's STD within a second: first its mean over the history,
            and then its value in the last past second.
        others: The number of other viewers in each future second.
        others_mean: The mean of their directions, if there are at least three of them.
        others_motion: The mean norm of their STDs within the second, on the same condition.
    """

    present: Float[Array, "*batch 3"]
    time: Float[Array, "*batch"]
    own_motion: Float[Array, "*batch 2"]
    others: Float[Array, "*batch 10"]
    others_mean: Float[Array, "*batch 10 3"]
    others_motion: Float[Array, "*batch 10"]

    @classmethod
    def of(cls, window: Window) -> "Situation":
        """Summarise one window."""
        moments, valid = window.past.seconds()
        motion = jnp.where(valid, jnp.linalg.norm(moments[:, 3:], axis=-1), jnp.nan)
        others, watching, _ = window.others.erased()
        others, count = others[:, PAST:], jnp.float32(watching[:, PAST:].sum(axis=0))
        divisor = jnp.where(count >= _FEWEST_OTHERS, count, jnp.nan)
        return cls(
            window.present,
            window.time,
            jnp.stack([jnp.nanmean(motion), motion[-1]]),
            count,
            others[..., :3].sum(axis=0) / divisor[:, None],
            jnp.linalg.norm(others[..., 3:], axis=-1).sum(axis=0) / divisor,
        )

    def alone(self) -> "Situation":
        """Return the summary that the same window would have without the other viewers."""
        unknown = {key: getattr(self, key) * jnp.nan for key in ("others_mean", "others_motion")}
        return self._replace(others=0 * self.others, **unknown)

    def features(self, forecast: Forecast) -> Float[Array, "10 features"]:
        """Return eight numbers for each second that predict a forecast's error, or NaN if unknown.

        In order, they measure the target's mean and latest motion, the audience's motion and
        scatter, the forecast's distance from the audience and from the target's present direction,
        the forecast's uncertainty, and how recently the video began.
        """
        centre, maps = sphere.unit(forecast.mean), optional(forecast, "heatmaps")
        length = (
            jnp.linalg.norm(forecast.mean, axis=-1)
            if maps is None
            else heatmaps.concentration(maps)
        )
        # A long mean stands for a certain forecast, but not if it averages one or two viewers.
        length = jnp.where((self.others > 0) & (self.others < _FEWEST_OTHERS), jnp.nan, length)
        present = jnp.where(self.present.any(), self.present, jnp.nan)
        motions = *jnp.broadcast_to(self.own_motion[:, None], (2, FUTURE)), self.others_motion
        agreements = (
            jnp.linalg.norm(self.others_mean, axis=-1),
            jnp.sum(centre * self.others_mean, axis=-1),
            jnp.sum(centre * present[None], axis=-1),
            length,
        )
        logs = [jnp.log(motion + _AT_REST) for motion in motions]
        distances = [jnp.sqrt(jnp.maximum(1 - x, 0)) for x in agreements]
        novelty = jnp.full(FUTURE, jnp.exp(-self.time / _SETTLING))
        return jnp.stack([*logs, *distances, novelty], axis=-1)

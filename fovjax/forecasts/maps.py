"""Defines the forecast that is one heatmap for each second."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fovjax.geometry import heatmaps
from fovjax.geometry.frames import FUTURE, Frames


class Heatmaps(NamedTuple):
    """A forecast of one heatmap for each future second (section IV of the paper).

    A heatmap has 18 x 36 bins of 10°, from the picture's top left. A bin's value is the share of
    the second's frames that have it in view, blurred along its row. That is the paper's heatmap
    divided by 30.

    Attributes:
        logits: The logit of each bin's value.
    """

    logits: Float[Array, "10 18 36"]

    @classmethod
    def from_values(cls, values: Float[Array, "#10 18 36"]) -> "Heatmaps":
        """Create a forecast from heatmaps with values in [0, 1].

        Args:
            values: One heatmap for each second, or a single one to use for all seconds. The values
                are clipped to just inside (0, 1), so that their logits are finite.
        """
        logits = jax.scipy.special.logit(jnp.clip(values, 1e-12, 1 - 1e-6))
        return cls(jnp.broadcast_to(logits, (FUTURE, *logits.shape[1:])))

    @property
    def heatmaps(self) -> Float[Array, "10 18 36"]:
        """The heatmaps themselves, with values from 0 to 1."""
        return jax.nn.sigmoid(self.logits)

    @property
    def mean(self) -> Float[Array, "10 3"]:
        """Each heatmap's centre, as a unit vector (x, y, z).

        It is the mean of the bins' directions, each weighted by its value and its area.
        """
        return heatmaps.center(self.heatmaps)

    @property
    def std(self) -> Float[Array, "10 3"]:
        """Zeros, because a wide heatmap may mean either a moving head or an uncertain forecast."""
        return jnp.zeros_like(self.mean)

    def center(self, alpha: Float[Array, ""]) -> Float[Array, "10 3"]:
        """Return where to point a viewport in each second, which is `mean` for any `alpha`."""
        return self.mean

    def tile_ranking(self) -> Float[Array, "10 18 36"]:
        """Return each bin's logit, which is higher where the bin is more likely in view."""
        return self.logits

    def loss(self, truth: Frames) -> Float[Array, " 10"]:
        """Return each second's binary cross-entropy with the true heatmap.

        The loss is the mean over the bins of -(t log p + (1 - t) log(1 - p)), where p is the
        forecast value and t is the true one.
        """
        import optax  # Forecasting should not wait for this import.

        losses = optax.sigmoid_binary_cross_entropy(self.logits, heatmaps.draw(truth))
        return losses.mean(axis=(-2, -1))

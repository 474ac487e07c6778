"""What a model returns for one window.

Every kind of forecast answers the same questions, so neither the training loop nor the evaluator
asks which model it has.
"""

from typing import NamedTuple, Protocol, runtime_checkable

import jax.numpy as jnp
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax.data.frames import Frames


@runtime_checkable
class Forecast(Protocol):
    """A pytree that describes the next 10 seconds."""

    @property
    def mean(self) -> Float[Array, "10 3"]:
        """The expected mean of each second's directions. It is shorter than 1 where in doubt."""

    @property
    def std(self) -> Float[Array, "10 3"]:
        """The expected STD of each second's directions."""

    def center(self, alpha: Float[Array, ""]) -> Float[Array, "10 3"]:
        """Where to point a viewport that is `alpha` times as wide as the FoV, as unit vectors."""

    def loss(self, truth: Frames) -> Float[Array, " 10"]:
        """What training minimises, for each second. The caller masks the seconds."""


class Moments(NamedTuple):
    """The paper's trajectory forecast: (μ, σ) for each second (section III)."""

    moments: Float[Array, "10 6"]

    @property
    def mean(self) -> Float[Array, "10 3"]:
        """μ."""
        return self.moments[..., :3]

    @property
    def std(self) -> Float[Array, "10 3"]:
        """σ. A linear output layer can undershoot zero, which no STD does."""
        return jnp.maximum(self.moments[..., 3:], 0)

    def center(self, alpha: Float[Array, ""]) -> Float[Array, "10 3"]:
        """The direction of μ, whatever the viewport's size."""
        return sphere.unit(self.mean)

    def loss(self, truth: Frames) -> Float[Array, " 10"]:
        """Squared error, summed over the 6 outputs."""
        return jnp.sum((self.moments - truth.seconds().moments) ** 2, axis=-1)

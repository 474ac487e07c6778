"""What a model returns for one window.

Every kind of forecast answers the same questions, so neither the training loop nor the evaluator
asks which model it has.
"""

from typing import Protocol, runtime_checkable

from jaxtyping import Array, Float

from fovjax.geometry.frames import Frames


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

    def tile_ranking(self) -> Float[Array, "10 18 36"]:
        """A value for each bin of the heatmap grid, higher where it is more likely in view."""

    def loss(self, truth: Frames) -> Float[Array, " 10"]:
        """What training minimises, for each second. The caller masks the seconds."""

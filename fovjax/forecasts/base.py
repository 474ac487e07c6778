"""What a model returns for one window.

Every kind of forecast answers the same questions, so neither the training loop nor the evaluator
asks which model it has.
"""

from typing import Any, Literal, Protocol, runtime_checkable

from jaxtyping import Array, Float

from fovjax.geometry.frames import Frames


@runtime_checkable
class Forecast(Protocol):
    """A pytree that describes the next 10 seconds.

    Beside these five members, a forecast may have two optional properties. `mixture` is its own
    distribution as a `Mixture`; without one, tiles come from its spread on validation videos.
    `heatmaps` is an array of [10, 18, 36] for the report to draw.
    """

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


def optional(forecast: Any, member: Literal["mixture", "heatmaps"]) -> Any:
    """Return one of a forecast's optional properties, or None if it does not have it."""
    # A property, and not a field, so that a field of that name in a user's pytree means nothing.
    return getattr(forecast, member) if has(type(forecast), member) else None


def has(kind: type, member: Literal["mixture", "heatmaps"]) -> bool:
    """Return whether forecasts of a type have one of the optional properties."""
    return isinstance(getattr(kind, member, None), property)

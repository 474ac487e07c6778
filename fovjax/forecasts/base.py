"""Defines the interface of what a model returns for one window.

Every kind of forecast has the same methods and properties, so neither training nor scoring needs to
know which model made it.
"""

from typing import Any, Literal, Protocol, runtime_checkable

from jaxtyping import Array, Float

from fovjax.geometry.frames import Frames

Property = Literal["mixture", "heatmaps", "path", "alternatives"]


@runtime_checkable
class Forecast(Protocol):
    """A pytree that describes where one viewer will look in each of the next 10 seconds.

    `Moments`, `Heatmaps`, `Mixture` and `Trajectories` implement this protocol. So does any other
    pytree, such as a `NamedTuple`, that has the five methods and properties below.

    A forecast may also have these properties:

    - `mixture` is its own distribution, as a `Mixture`. Without it, a distribution is made from the
      model's spread, which records how far off the model was on validation videos.
    - `heatmaps` is an array of [10, 18, 36] for the report to draw.
    - `path` has unit vectors of [51, 3], for 0, 0.2, ... 10 s after the last past frame. Without
      it, instants are interpolated between the seconds' centres.
    - `alternatives` has several such paths, of which the best is scored as well.
    """

    @property
    def mean(self) -> Float[Array, "10 3"]:
        """The expected mean (x, y, z) of each second's directions. Uncertainty shortens it."""

    @property
    def std(self) -> Float[Array, "10 3"]:
        """The expected STD of x, y and z over the frames of each second."""

    def center(self, alpha: Float[Array, ""]) -> Float[Array, "10 3"]:
        """Return where to point a viewport in each second, as unit vectors.

        Args:
            alpha: The spanning factor, which is the viewport's width divided by the view's.
        """

    def tile_ranking(self) -> Float[Array, "10 18 36"]:
        """Return a value for each heatmap bin that is higher where it is more likely in view.

        Only the order of the values within a second matters.
        """

    def loss(self, truth: Frames) -> Float[Array, " 10"]:
        """Return the training loss of each second. The caller masks those that are not valid.

        Args:
            truth: The target's true frames in the 10 future seconds.
        """


def optional(forecast: Any, name: Property) -> Any:
    """Return one of a forecast's optional properties, or None if it does not have it."""
    return getattr(forecast, name) if has(type(forecast), name) else None


def has(kind: type, name: Property) -> bool:
    """Return whether forecasts of a type have one of the optional properties.

    Only a property counts, so a user's pytree may have an unrelated field of the same name.
    """
    return isinstance(getattr(kind, name, None), property)

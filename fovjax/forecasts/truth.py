"""Defines the true future of one window, as a user's own metric or loss receives it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from fovjax import sphere
from fovjax.errors import InputError
from fovjax.geometry.frames import FUTURE, Frames

_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class Truth(Frames):
    """Where the viewer really looked in each of the 10 future seconds, at 30 frames a second.

    It is a `Frames`, with unit vectors `directions` of [10, 30, 3] and their mask `valid`. A frame
    that is not valid has a placeholder for its direction, and `average` leaves such frames out.
    """

    __slots__ = ()

    @property
    def mean(self) -> Float[Array, "10 3"]:
        """The mean (x, y, z) of each second's valid frames, which `forecast.mean` predicts."""
        return self.seconds().moments[:, :3]

    @property
    def std(self) -> Float[Array, "10 3"]:
        """The STD of x, y and z over each second's valid frames, which `forecast.std` predicts."""
        return self.seconds().moments[:, 3:]

    @property
    def lon(self) -> Float[Array, "10 30"]:
        """Each frame's longitude, in degrees."""
        return sphere.to_lonlat(self.directions)[0]

    @property
    def lat(self) -> Float[Array, "10 30"]:
        """Each frame's latitude, in degrees."""
        return sphere.to_lonlat(self.directions)[1]

    def angles_to(self, direction: Float[Array, "10 3"]) -> Float[Array, "10 30"]:
        """Return the great-circle angle from each frame to its second's `direction`, in degrees.

        Args:
            direction: One vector (x, y, z) for each second, such as `forecast.mean`. It need not
                have unit length.
        """
        own = jnp.broadcast_to(direction[:, None], self.directions.shape)
        # Where the two are parallel or one is zero, the angle's gradient would be NaN.
        has_slope = jnp.sum(jnp.cross(own, self.directions) ** 2, axis=-1, keepdims=True) > 0
        own = jnp.where(has_slope, own, jax.lax.stop_gradient(own))
        return sphere.great_circle(own, self.directions)

    def average(self, values: Shaped[Array, "seconds 30"]) -> Float[Array, " seconds"]:
        """Return the mean of some values over each second's valid frames.

        Args:
            values: A number or a boolean for each frame. Those of frames that are not valid are
                ignored, even if they are NaN.
        """
        total = jnp.sum(values, axis=-1, where=self.valid)
        return total / jnp.maximum(self.valid.sum(axis=-1), 1)


def for_each_second(
    function: Callable[..., Any], kind: str, name: str, forecast: Any, truth: Frames
) -> Float[Array, " 10"]:
    """Call a user's function on one window. `kind` is "metric" or "loss", for the messages.

    Raises:
        InputError: If it fails, cannot be compiled, or does not return a number for each second.
    """
    try:
        values = function(forecast, Truth(truth.directions, truth.valid))
    except _NEEDS_VALUES as error:
        raise InputError(
            f"The {kind} {name!r} is compiled by JAX, so it cannot look at the values of its "
            "arrays. Use jax.numpy in place of numpy, math and float(), and jnp.where in place "
            f"of `if` and of indexing by a mask. JAX raised {type(error).__name__}."
        ) from error
    except Exception as error:  # The user's own code may raise anything.
        raise InputError(
            f"The {kind} {name!r} failed on a forecast of the type {type(forecast).__name__}: "
            f"{error!r}. It is called as {name}(forecast, truth), for every model."
        ) from error
    is_array = isinstance(values, jax.Array | np.ndarray)
    if not is_array or values.shape != (FUTURE,) or jnp.iscomplexobj(values):
        found = f"{values.dtype} of shape {values.shape}" if is_array else type(values).__name__
        raise InputError(
            f"The {kind} {name!r} must return an array of shape ({FUTURE},), with one real "
            f"number for each future second, but it returned {found}. truth.average(values) "
            "turns a value for each frame into one for each second."
        )
    return jnp.asarray(values, jnp.float32)

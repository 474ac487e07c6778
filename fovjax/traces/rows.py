"""The view of a log that the rules of playback work on: times, and angles between rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fovjax.data.columns import Times, at, numbered

Angle = Callable[[Any, Any], Any]  # The degrees between rows, given two arrays of their indices.


class Rows(NamedTuple):
    """Some rows of one log, in some order. A row's position is its place in that order.

    Attributes:
        time: The time of each row, in seconds.
        in_log: The index of each row in the whole log.
        angle: Gives the degrees between the directions of two rows, by their indices in the log.
    """

    time: Times
    in_log: Int[Any, " rows"]
    angle: Angle

    @classmethod
    def of(cls, time: Times, angle: Angle) -> "Rows":
        """Return all rows of a log, in the order they were logged."""
        return cls(time, numbered(time), angle)

    def take(self, positions: Int[Any, " taken"]) -> "Rows":
        """Return the rows at some positions, in that order."""
        return Rows(at(self.time, positions), at(self.in_log, positions), self.angle)

    def degrees(self, a: Int[Any, "*shape"], b: Int[Any, "*shape"]) -> Float[Any, "*shape"]:
        """Return the angles between the rows at the positions `a` and those at `b`."""
        return self.angle(at(self.in_log, a), at(self.in_log, b))

    def moves(self) -> Float[Any, " rows"]:
        """Return the degrees from each row to the next. The last row has NaN."""
        xp, degrees = self.time.__array_namespace__(), self.angle(self.in_log[:-1], self.in_log[1:])
        return xp.concatenate([degrees, xp.full(1, np.nan, np.float32)])

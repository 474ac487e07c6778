"""Detects interleaved head movements, as when two viewers' rows were sorted together by time.

Read as one viewer's, they would give a head movement that never happened. Nothing in the rows says
which movement each belongs to, so they can only be refused.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

from fovjax.errors import InputError
from fovjax.traces.rows import Angle, Rows

_APART = 3.0  # Movements that are fewer degrees apart than this do no harm.
_SPAN = 30  # The number of consecutive rows in which zigzags and leaps are counted.
_ZIGZAGS, _LEAPS = 12, 5  # This many of either in one span reveal a second movement.
_LAGS = 12  # How many rows back to look for the one that a row continues.
REACH = _SPAN + _LAGS  # The consecutive rows that are judged together.
_FASTEST = 720.0  # A speed that no head reaches, in degrees a second.
_ZIGZAG_SECONDS = 0.5  # A slower back and forth may be real, as when a viewer dances.
_AT_ONCE = 0.02  # Rows that are fewer seconds apart than this are as good as simultaneous.
_BLOCK = 2**15  # The rows that are checked at a time, to bound the memory.


def check(rows: Rows) -> None:
    """Check that some rows of a log, sorted by time, show a single movement.

    Raises:
        InputError: If the head seems to leap to and fro between several paths.
    """
    time, in_log, angle = rows
    for start in range(0, len(time) - REACH + 1, _BLOCK):
        block = slice(start, start + _BLOCK + REACH)
        if (mixed := mixed_spans(np.diff(time[block]), angle, in_log[block])).any():
            raise InputError(
                f"The head leaps to and fro at {time[block][mixed.argmax()]:g} s, as if several "
                "viewers, videos or viewings were mixed. Keep them apart: as separate traces or, "
                "in a table, with a `viewer`, `video` or `viewing` column."
            )


def mixed_spans(
    steps: Float[np.ndarray, " steps"], angle: Angle, rows: Int[np.ndarray, " rows"]
) -> Bool[np.ndarray, " spans"]:
    """Find the spans of `REACH` consecutive rows in which several movements are mixed.

    Args:
        steps: The seconds from each row to the next.
        angle: Gives the degrees between the directions of two rows of the log.
        rows: The index of each row in the log.

    Returns:
        Whether the span that begins at each row is mixed. If no span is, the array may be empty.
    """

    def moved(lag: int) -> np.ndarray:
        """Return the angle between each row and the one `lag` before, from row `_LAGS` on."""
        return angle(rows[_LAGS - lag : -lag], rows[_LAGS:])

    def count(flags: np.ndarray) -> np.ndarray:
        """Return how many flags are set in each `_SPAN` consecutive rows."""
        total = np.zeros(len(flags) + 1, np.int32)
        flags.cumsum(dtype=np.int32, out=total[1:])
        return total[_SPAN:] - total[:-_SPAN]

    moves = angle(rows[:-1], rows[1:])
    if np.count_nonzero(moves > _APART) < _LEAPS:  # This is by far the commonest case.
        return np.zeros(0, bool)
    away, step = moves[_LAGS - 2 : -1], steps[_LAGS - 1 :]
    # Between two movements of one rate, the head jumps away and straight back.
    zigzag = (np.minimum(steps[_LAGS - 2 : -1], step) <= _ZIGZAG_SECONDS) & (away > _APART)
    mixed = count(zigzag) >= _ZIGZAGS
    if mixed.any():
        mixed = count(zigzag & (moved(2) < away / 4)) >= _ZIGZAGS
    # At any rates, the head leaps, and yet each row is close to a recent row. With many movements
    # that row is too far back to find, but then most leaps are between near-simultaneous rows.
    leap = moves[_LAGS - 1 :] > 3 * _APART + _FASTEST * step
    if np.count_nonzero(leap) >= _LEAPS and count(leap).max() >= _LEAPS:
        goes_on = np.min([moved(lag) for lag in range(1, _LAGS + 1)], axis=0) < 2 * _APART
        mixed |= (count(leap & goes_on) >= _LEAPS) & (count(goes_on) >= _SPAN - 1)
        reverses = moved(2) < np.maximum(away, moves[_LAGS - 1 :])
        mixed |= count(leap & reverses & (step < _AT_ONCE)) >= _SPAN // 3
    return mixed

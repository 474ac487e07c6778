"""Recognises rows that mix several movements, such as two viewers' that were sorted by time.

Read as one viewer's, they would give a head movement that never happened. Nothing in the rows says
which movement each belongs to, so they can only be refused.
"""

import numpy as np
from jaxtyping import Int

from fovjax.data.columns import Times
from fovjax.errors import InputError
from fovjax.traces.passes import Angle

_APART = 3.0  # Movements that are fewer degrees apart than this do no harm.
_SPAN = 30  # The number of consecutive rows in which zigzags and leaps are counted.
_ZIGZAGS, _LEAPS = 12, 5  # So many of either within one span reveal a second movement.
_LAGS = 12  # How many rows back to look for the one that a row continues.
REACH = _SPAN + _LAGS  # The rows that a verdict depends on.
_FASTEST = 720.0  # A speed that no head reaches, in degrees a second.
_ZIGZAG_SECONDS = 0.5  # A slower back and forth may be real, as when a viewer dances.
_AT_ONCE = 0.02  # Rows that are fewer seconds apart than this are as good as simultaneous.
_BLOCK = 2**15  # The rows that are checked at a time, to bound the memory.


def check(time: Times, angle: Angle, rows: Int[np.ndarray, " rows"]) -> None:
    """Check that some rows of a log show a single movement.

    Args:
        time: The sorted times of the rows, in seconds.
        angle: Gives the angle between the directions of two rows of the log.
        rows: The index of each of the rows in the log.

    Raises:
        InputError: If the head seems to leap to and fro between several paths.
    """
    for start in range(0, len(rows) - REACH + 1, _BLOCK):
        block = slice(start, start + _BLOCK + REACH)
        if (mixed := mixed_spans(np.diff(time[block]), angle, rows[block])).any():
            raise InputError(
                f"The head leaps to and fro at {time[block][mixed.argmax()]:g} s, as if several "
                "viewers, videos or viewings were mixed. Keep them apart: as separate traces or, "
                "in a table, with a `viewer`, `video` or `viewing` column."
            )


def mixed_spans(steps: np.ndarray, angle: Angle, rows: np.ndarray) -> np.ndarray:
    """Return whether the `REACH` rows from each row mix several movements, or nothing if none do.

    `steps` are the seconds from each row to the next.
    """

    def moved(lag: int) -> np.ndarray:
        """Return the angle between each row and the one `lag` before, from row `_LAGS` on."""
        return angle(rows[_LAGS - lag : -lag], rows[_LAGS:])

    def count(flags: np.ndarray) -> np.ndarray:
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
    # Whatever their rates, the head leaps, and yet each row continues a recent one. Among many
    # movements that row is too far back to find, but then most rows leap in no time at all.
    leap = moves[_LAGS - 1 :] > 3 * _APART + _FASTEST * step
    if np.count_nonzero(leap) >= _LEAPS and count(leap).max() >= _LEAPS:
        goes_on = np.min([moved(lag) for lag in range(1, _LAGS + 1)], axis=0) < 2 * _APART
        mixed |= (count(leap & goes_on) >= _LEAPS) & (count(goes_on) >= _SPAN - 1)
        reverses = moved(2) < np.maximum(away, moves[_LAGS - 1 :])
        mixed |= count(leap & reverses & (step < _AT_ONCE)) >= _SPAN // 3
    return mixed

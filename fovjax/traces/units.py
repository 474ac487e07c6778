"""Recognises angles and times that are in another unit than they are read in.

A table is judged once it has been read, and a live log as its samples come.
"""

import math

import numpy as np
from jaxtyping import Float

from fovjax.data.viewing import MAX_GAP_SECONDS, usual_step
from fovjax.errors import InputError
from fovjax.geometry.frames import FPS
from fovjax.traces.conventions import Directions
from fovjax.traces.options import TICKS, Convention, Form
from fovjax.traces.rows import Rows
from fovjax.traces.tracking import SURE

_POLE = 90.5  # A latitude beyond this lies past a pole by more than rounding.
_RADIANS = 6.3  # Angles that stay within this bound, about 2π, are probably not degrees.
_FASTEST_STEP, _SLOWEST_STEP = 2e-4, 2.5  # The plausible range of seconds between two samples.
_MANY_ROWS = 300  # This many rows are enough to judge how far the head moves between rows.
_BRISK_TURN = 5.0  # A moving head turns by more degrees than this in one second of twenty.
_LONG_SECONDS = 3 * 3600  # A longer log with steps of a second or more may count milliseconds.
_FEWEST_STEPS = 4  # A live log's clock is judged once it has advanced this many times.
# Small angles may be a calm viewer's degrees. They count as radians only after `_CALM_SECONDS` of
# movement slower than `_BRISK_RADIANS` a second and below the latitude `_STEEP_RADIANS`. The time
# of any other movement is subtracted.
_CALM_SECONDS, _BRISK_RADIANS, _STEEP_RADIANS = 15.0, 1.5, 0.6
_POLE_RADIANS = 1.58  # It has room for rounding.


class Angles:
    """Keeps track of how large a log's angles get, which shows when their unit is wrong.

    Args:
        form: What the log's numbers are.
        convention: What the user said about them.

    Attributes:
        unit: The unit that the user named, or that the form or the preset implies beyond doubt.
        count: The number of rows so far.
    """

    def __init__(self, form: Form, convention: Convention) -> None:
        unit = convention.unit or ("radians" if convention.is_threejs else None)
        implied = {"fractions": "fractions", "vector": "degrees", "quaternion": "degrees"}
        self.unit = implied.get(form, unit)
        self.count, self._above_one, self._largest = 0, 0, 0.0

    @property
    def extent(self) -> float:
        """The largest absolute angle so far, or infinity if `unit` is known and needs no guess."""
        return math.inf if self.unit else self._largest

    def watch(self, values: Float[np.ndarray, "rows numbers"]) -> None:
        """Update the statistics with more rows of logged angles, none of them a placeholder."""
        size = np.maximum(abs(values[:, 0]), abs(values[:, 1]))
        self._largest = float(size.max(initial=self._largest))
        self._above_one += int(np.count_nonzero(size > 1))
        self.count += len(size)

    def check(self) -> None:
        """Raise an `InputError` if the values are too large for a unit of radians or fractions."""
        if self.unit == "radians" and self._largest > 90:
            raise InputError(f"An angle of {self._largest:g} is not radians. Try unit=degrees.")
        if self.unit == "fractions" and 2 * self._above_one > self.count:
            raise InputError(
                "Its picture fractions are above 1. If they are angles, give their unit."
            )


class LiveUnits:
    """Watches the samples of a live log for signs that its angles or times have another unit.

    Args:
        form: What the log's numbers are.
        convention: What the user said about them.

    Attributes:
        is_settled: Whether the samples have shown the units to be right, so that watching can end.
    """

    def __init__(self, form: Form, convention: Convention) -> None:
        self.is_settled, self._convention = False, convention
        self._angles = Angles(form, convention)
        self._ticks = np.zeros((4, 0))  # The last rows at which the clock moved.
        self._advanced = 0.0  # The seconds by which it has moved on, all in all.
        self._may_be_radians, self._calm_seconds = not self._angles.unit, 0.0
        self._last = np.zeros((3, 0))  # The time, yaw and pitch that `_calm_seconds` reaches to.

    def watch(
        self, values: Float[np.ndarray, "rows numbers"], rows: Float[np.ndarray, "4 rows"]
    ) -> None:
        """Take in some more samples.

        Args:
            values: Their directions, as they were logged.
            rows: Their times in seconds, followed by the three fields of `Directions`.
        """
        is_sure = rows[3] == SURE
        values, rows, angles = values[is_sure], rows[:, is_sure], self._angles
        angles.watch(values)
        self._may_be_radians &= angles.extent <= _RADIANS
        if self._may_be_radians:
            self._watch_small_angles(np.array([rows[0], *values.T[:2]]))

        known, ticks = self._ticks.shape[1], _thinned(self._ticks, rows)
        self._advanced += np.diff(ticks[0, max(known - 1, 0) :]).clip(0, _SLOWEST_STEP).sum()
        self._ticks = ticks[:, -_MANY_ROWS:]
        step = usual_step(ticks[0]) if ticks.shape[1] > _FEWEST_STEPS else 0
        # Steps of 1 or more are seconds, and not milliseconds, if the head moves far in them.
        is_fast = _FASTEST_STEP < step < 1
        is_timed = is_fast or (step >= 1 and _brisk_turn(self._recent()) >= _BRISK_TURN)
        is_known = angles.unit in (None, "degrees") or angles.count >= _MANY_ROWS
        if (is_timed or self._convention.time_unit == "s") and is_known:
            self.is_settled = not (self._may_be_radians or self.refusal())

    def refusal(self) -> InputError | None:
        """Return an error that names the wrong unit, or None if the samples so far show none."""
        rows, convention = self._recent(), self._convention
        step = usual_step(rows.time) if len(rows.time) > _FEWEST_STEPS else 0.0
        # If no unit is named, a few tiny steps may be those of a clock that creeps in a pause.
        is_judged = step >= 1 or convention.ticks != 1 or len(rows.time) >= _MANY_ROWS
        try:
            self._angles.check()
            if step and is_judged:
                check_step(step, self._advanced, convention)
            if counts_frames(rows):
                check_not_frames(convention)
            if self._may_be_radians and self._calm_seconds > _CALM_SECONDS:
                check_degrees(self._angles.extent)
        except InputError as error:
            return InputError(f"The session is refused. {error}")
        return None

    def _recent(self) -> Rows:
        return Rows.of(self._ticks[0], Directions(*self._ticks[1:]).angle)

    def _watch_small_angles(self, rows: Float[np.ndarray, "3 rows"]) -> None:
        """Update the evidence that these rows of time, yaw and pitch are radians or fractions."""
        self._may_be_radians = bool((_from_horizon(rows[2]) <= _POLE_RADIANS).all())
        rows = _thinned(self._last, rows, 1 / FPS)  # Over shorter steps, noise would look brisk.
        self._last, (steps, *moves), (_, yaw, pitch) = rows[:, -1:], np.diff(rows), rows[:, 1:]
        steps, move = steps.clip(0, MAX_GAP_SECONDS), np.hypot(*moves)
        is_fraction = (np.minimum(yaw, pitch) >= 0) & (np.maximum(yaw, pitch) <= 1)
        is_upright = is_fraction | (_from_horizon(pitch) < _STEEP_RADIANS)
        is_usual = is_upright & (move < _BRISK_RADIANS * steps)
        self._calm_seconds += steps @ (np.where(is_usual, 1, -1) * (move > 0))


def _thinned(earlier: np.ndarray, later: np.ndarray, seconds: float = 1e-12) -> np.ndarray:
    """Join two arrays of samples, whose row 0 is time, and keep one sample every `seconds`."""
    rows = np.concatenate([earlier, later], axis=1)
    return rows[:, np.diff(np.round(rows[0] / seconds), prepend=np.nan) != 0]


def _from_horizon(pitch: np.ndarray) -> np.ndarray:
    """Return the angle from the horizon of a pitch in radians, which may be signed or 0 to 2π."""
    return np.minimum(abs(pitch), abs(2 * np.pi - pitch))


def check_degrees(extent: float) -> None:
    """Raise an `InputError` if a log's largest angle is so small that it may not be degrees."""
    if 0 < extent <= _RADIANS:
        raise InputError(
            f"Its angles never leave ±{_RADIANS}, so they may not be degrees. Give unit=radians, "
            "unit=fractions or unit=degrees."
        )


def past_poles(lat: Float[np.ndarray, " rows"]) -> int:
    """Return how many of some latitudes, in degrees, lie past the poles."""
    return int(np.count_nonzero((lat > _POLE) | (lat < -_POLE)))


def check_latitudes(past: int, count: int, share: float) -> None:
    """Check that few latitudes lie past the poles, given that `past` of `count` do.

    A head may tip over a pole now and then, but many such values mean that the log was misread.

    Raises:
        InputError: If more than two latitudes, and more than `share` of them, lie past a pole.
    """
    if past > max(share * count, 2):
        raise InputError(
            f"{past:,} of {count:,} latitudes lie past the poles. Are the two angles swapped? "
            "If they count down from the top, give horizon=90 and positive_pitch=down. If they "
            "are two of three Euler angles, give `euler`."
        )


def likelier_time_unit(step: float, span: float, convention: Convention) -> str | None:
    """Return the unit that a log's times seem to have, or None if they are plausible as read.

    Args:
        step: The log's usual step, in seconds as it is read now.
        span: Its length, likewise.
        convention: The unit that it is read in. Where the user has named seconds, they are trusted.

    Returns:
        None, or the unit that would bring the log closest to 30 samples a second.
    """
    is_plausible = _FASTEST_STEP < step <= _SLOWEST_STEP and (step < 1 or span <= _LONG_SECONDS)
    if is_plausible or convention.time_unit == "s":
        return None
    unit = min(TICKS, key=lambda name: abs(np.log(FPS * step * convention.ticks / TICKS[name])))
    return "ms" if unit == "s" and convention.time_unit is None else unit


def check_step(step: float, span: float, convention: Convention) -> None:
    """Raise an `InputError` if a log's usual step and length, in seconds, suggest another unit."""
    if unit := likelier_time_unit(step, span, convention):
        raise InputError(
            f"Its samples would be {step:g} s apart, so its unit of time is in doubt. "
            f"Give time_unit={unit}{', or time_unit=s if that is right' * (unit != 's')}. If they "
            "are frame numbers, give fps instead."
        )


def counts_frames(rows: Rows) -> bool:
    """Return whether a log's times count up by 1, and the head moves too little for seconds."""
    if len(rows.time) < _MANY_ROWS or (rows.time % 1).any():
        return False
    return bool(usual_step(np.sort(rows.time)) == 1 and 0 < _brisk_turn(rows) < _BRISK_TURN)


def _brisk_turn(rows: Rows) -> float:
    """Return the 95th percentile of the degrees that the head moves from one time to the next."""
    return float(np.quantile(rows.take(np.argsort(rows.time)).moves()[:-1], 0.95))


def check_not_frames(convention: Convention) -> None:
    """Refuse times for which `counts_frames` holds, unless `time_unit` or `fps` was given."""
    if not (convention.time_unit or convention.fps):
        raise InputError(
            "Its times count up by 1, and the head hardly moves in one step, so they may be frame "
            "numbers. Give the frames a second, as in fps=30; or time_unit=s."
        )

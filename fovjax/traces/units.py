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
from fovjax.traces.options import TICKS, Convention
from fovjax.traces.trace import angle_within
from fovjax.traces.tracking import SURE

_RADIANS = 6.3  # Angles that stay within this bound, about 2π, are probably not degrees.
_FASTEST_STEP, _SLOWEST_STEP = 2e-4, 2.5  # The plausible range of seconds between two samples.
# A viewer who moves for so many seconds turns by more than so many degrees in one of twenty.
_MANY_SECONDS, _BRISK_TURN = 300, 5.0
_LONG_SECONDS = 3 * 3600  # A longer log with steps of a second or more may count milliseconds.
_FEWEST_STEPS = 4  # A live log's clock is judged once it has moved so often.
# A live viewer may be calm, so small angles are radians only once they have moved for so many
# seconds as a head does in radians: at less than some speed, and below some latitude. Any other
# movement counts against that.
_CALM_SECONDS, _BRISK_RADIANS, _STEEP_RADIANS = 15.0, 1.5, 0.6
_POLE_RADIANS = 1.58  # It has room for rounding.


class Angles:
    """Watches the values of a log for signs that their unit is wrong.

    Args:
        form: The key in `FORMS` that says what the numbers are.
        convention: What the user said about them.

    Attributes:
        unit: The unit that the user named, or that the form or the preset implies beyond doubt.
        extent: The largest absolute angle so far. It is infinite if the unit is not in doubt.
        count: The number of rows so far.
    """

    def __init__(self, form: str, convention: Convention) -> None:
        unit = convention.unit or ("radians" if convention.is_threejs else None)
        implied = {"fractions": "fractions", "vector": "degrees", "quaternion": "degrees"}
        self.unit = implied.get(form, unit)
        self.extent, self.count = math.inf if self.unit else 0.0, 0
        self._largest, self._above_one = 0.0, 0

    def watch(self, values: Float[np.ndarray, "rows numbers"]) -> None:
        """Take in some rows that are no placeholders."""
        size = np.maximum(abs(values[:, 0]), abs(values[:, 1]))
        self._largest = size.max(initial=self._largest)
        self._above_one += int(np.count_nonzero(size > 1))
        self.extent, self.count = max(self.extent, self._largest), self.count + len(size)

    def check(self) -> None:
        """Raise an `InputError` if the rows are too large for radians or fractions."""
        if self.unit == "radians" and self._largest > 90:
            raise InputError(f"An angle of {self._largest:g} is not radians. Try unit=degrees.")
        if self.unit == "fractions" and 2 * self._above_one > self.count:
            raise InputError(
                "Its picture fractions are above 1. If they are angles, give their unit."
            )


class LiveUnits:
    """Judges the units of a log that is still being written, until its samples have settled them.

    Args:
        form: The key in `FORMS` that says what the numbers are.
        convention: What the user said about them.

    Attributes:
        is_settled: Whether the samples have shown the units to be right.
    """

    def __init__(self, form: str, convention: Convention) -> None:
        self.is_settled, self._convention = False, convention
        self._angles = Angles(form, convention)
        self._ticks = np.zeros((4, 0))  # The last rows at which the clock moved.
        self._advanced = 0.0  # The seconds by which it has moved on, all in all.
        self._may_be_radians, self._calm_seconds = not self._angles.unit, 0.0
        self._last = np.zeros((3, 0))  # The time and the values that those seconds reach to.

    def watch(self, values: Float[np.ndarray, "rows numbers"], rows: np.ndarray) -> None:
        """Take in some rows, as they were logged and as times and the fields of `Directions`."""
        is_sure = (rows[3] == SURE) & ~np.isnan(rows[1])
        values, rows, angles = values[is_sure], rows[:, is_sure], self._angles
        angles.watch(values)
        self._may_be_radians &= bool(angles.extent <= _RADIANS)
        if self._may_be_radians:
            self._watch_small_angles(np.array([rows[0], *values.T[:2]]))

        known, ticks = self._ticks.shape[1], _changes(self._ticks, rows)
        self._advanced += np.diff(ticks[0, max(known - 1, 0) :]).clip(0, _SLOWEST_STEP).sum()
        self._ticks = ticks[:, -_MANY_SECONDS:]
        step = usual_step(ticks[0]) if ticks.shape[1] > _FEWEST_STEPS else 0
        # Steps of 1 or more are seconds, and not milliseconds, if the head moves far in them.
        is_fast = _FASTEST_STEP < step < 1
        is_timed = is_fast or (step >= 1 and _brisk_turn(*self._ticked()) >= _BRISK_TURN)
        is_known = angles.unit in (None, "degrees") or angles.count >= _MANY_SECONDS
        if (is_timed or self._convention.time_unit == "s") and is_known:
            self.is_settled = not (self._may_be_radians or self.refusal())

    def refusal(self) -> InputError | None:
        """Return the error that the rows so far call for, if any."""
        (time, directions), convention = self._ticked(), self._convention
        step = usual_step(time) if len(time) > _FEWEST_STEPS else 0.0
        # If no unit is named, a few tiny steps may be those of a clock that creeps in a pause.
        is_judged = step >= 1 or convention.ticks != 1 or len(time) >= _MANY_SECONDS
        try:
            self._angles.check()
            if step and is_judged and is_time_in_doubt(step, self._advanced, convention):
                raise wrong_time_unit(step, convention)
            if counts_frames(time, directions):
                check_not_frames(convention)
            if self._may_be_radians and self._calm_seconds > _CALM_SECONDS:
                check_degrees(self._angles.extent)
        except InputError as error:
            return InputError(f"The session is refused. {error}")
        return None

    def _ticked(self) -> tuple[np.ndarray, Directions]:
        time, lon, lat, doubt = self._ticks
        return time, Directions(lon, lat, doubt.astype(np.int8))

    def _watch_small_angles(self, rows: Float[np.ndarray, "3 rows"]) -> None:
        """Weigh rows of time, yaw and pitch as evidence of radians or fractions."""
        self._may_be_radians = bool((_from_horizon(rows[2]) <= _POLE_RADIANS).all())
        rows = _changes(self._last, rows, 1 / FPS)  # Over shorter steps, noise would look brisk.
        self._last, (steps, *moves), (_, yaw, pitch) = rows[:, -1:], np.diff(rows), rows[:, 1:]
        steps, move = steps.clip(0, MAX_GAP_SECONDS), np.hypot(*moves)
        is_fraction = (np.minimum(yaw, pitch) >= 0) & (np.maximum(yaw, pitch) <= 1)
        is_upright = is_fraction | (_from_horizon(pitch) < _STEEP_RADIANS)
        is_usual = is_upright & (move < _BRISK_RADIANS * steps)
        self._calm_seconds += steps @ (np.where(is_usual, 1, -1) * (move > 0))


def _changes(earlier: np.ndarray, rows: np.ndarray, grain: float = 1e-12) -> np.ndarray:
    """Join two arrays whose first row is time, and keep one column for each `grain` seconds."""
    rows = np.concatenate([earlier, rows], axis=1)
    return rows[:, np.diff(np.round(rows[0] / grain), prepend=np.nan) != 0]


def _from_horizon(pitch: np.ndarray) -> np.ndarray:
    """Return the size of a latitude in radians, which may also count from 0 to 2π."""
    return np.minimum(abs(pitch), abs(2 * np.pi - pitch))


def check_degrees(extent: float) -> None:
    """Check that angles may be degrees, given the largest of them.

    Raises:
        InputError: If they look like radians or fractions.
    """
    if 0 < extent <= _RADIANS:
        raise InputError(
            f"Its angles never leave ±{_RADIANS}, so they may not be degrees. Give unit=radians, "
            "unit=fractions or unit=degrees."
        )


def is_time_in_doubt(step: float, span: float, convention: Convention) -> bool:
    """Return whether a log's usual step and its length, in seconds, suggest another unit."""
    is_plausible = _FASTEST_STEP < step <= _SLOWEST_STEP and (step < 1 or span <= _LONG_SECONDS)
    return convention.time_unit != "s" and not is_plausible


def likely_time_unit(step: float, convention: Convention) -> str:
    """Return the unit of time that would bring a log with a usual step closest to 30 Hz."""
    unit = min(TICKS, key=lambda name: abs(np.log(FPS * step * convention.ticks / TICKS[name])))
    return "ms" if unit == "s" and convention.time_unit is None else unit


def wrong_time_unit(step: float, convention: Convention) -> InputError:
    """Return the error for a log whose usual step, in seconds, is not plausible."""
    unit = likely_time_unit(step, convention)
    return InputError(
        f"Its samples would be {step:g} s apart, so its unit of time is in doubt. "
        f"Give time_unit={unit}{', or time_unit=s if that is right' * (unit != 's')}. If they "
        "are frame numbers, give fps instead."
    )


def counts_frames(time: Float[np.ndarray, " rows"], directions: Directions) -> bool:
    """Return whether a log's times are 0, 1, 2 and so on, and the head hardly moves in one."""
    if len(time) < _MANY_SECONDS or (time % 1).any():
        return False
    return bool(usual_step(np.sort(time)) == 1 and 0 < _brisk_turn(time, directions) < _BRISK_TURN)


def _brisk_turn(time: Float[np.ndarray, " rows"], directions: Directions) -> float:
    """Return the degrees that the head exceeds in one of twenty steps of a log."""
    order = np.argsort(time)
    return float(np.quantile(angle_within(directions)(order[:-1], order[1:]), 0.95))


def check_not_frames(convention: Convention) -> None:
    """Raise an `InputError` for times that seem to count frames, unless their unit is named."""
    if not (convention.time_unit or convention.fps):
        raise InputError(
            "Its times count up by 1, and the head hardly moves in one step, so they may be frame "
            "numbers. Give the frames a second, as in fps=30; or time_unit=s."
        )

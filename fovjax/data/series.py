"""Defines a named input: the `Series` that a user gives, and the `Input` that a model receives.

An input is any array beside the head traces, such as features of the picture or the sound, the
viewer's gaze, or facts about the person. It belongs either to a video or to one viewing.
"""

import dataclasses
import fractions
import functools
import math
import numbers
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from fovjax.errors import InputError, unknown
from fovjax.geometry.frames import FPS, PAST

Kind = Literal["values", "maps", "directions"]

SLACK_SECONDS = 1.0  # A series may miss this much, and one step more, at each end of a viewing.

_RATES = 0.001, 200_000  # The lowest and the highest rate, in steps a second.
_START_SLACK = 0.05  # A `start` this share of a step after a step is a rounding error.


class Series:
    """Holds an input's values at a steady rate, for one video or one viewing.

    Step k is at `start + k / rate` seconds of video. A step that is all NaN counts as missing. The
    values are not copied or read until a model needs them.

    Args:
        values: Numbers of the shape [steps, ...], in an array or a memory map. A model receives
            them as float32.
        rate: The steps in each second of video.
        kind: What augmentation must do to mirror a step. "values" are left as they are. "maps" are
            equirectangular, as [steps, rows, columns, ...] from the picture's top left, and are
            flipped. "directions" have (x, y, z) on their last axis, and are reflected.
        start: The video time of the first step, in seconds. It is rounded up to a multiple of
            1 / `rate`. With it, a player need pass only a live viewer's last 10 s.
        divisor: What the values are divided by when a model reads them, such as 255 for pictures
            that are kept as uint8.

    Raises:
        InputError: If `values` are not numbers or do not suit `kind`, or if another argument is
            out of range.
    """

    def __init__(
        self, values: Any, rate: Any, *, kind: str = "values", start: Any = 0, divisor: Any = 1
    ) -> None:
        self.values = _as_numbers(values)
        if not _is_between(rate, *_RATES):
            raise InputError(
                f"A series needs a `rate` of {_RATES[0]} to {_RATES[1]:,} steps a second, and not "
                f"{rate!r}."
            )
        if not (_is_between(start, 0, 1e9) and _is_between(divisor, 1e-30, 1e30)):
            raise InputError("A series needs a `start` of 0 s or more, and a `divisor` above 0.")
        if kind not in get_args(Kind):
            raise unknown("kind of series", str(kind), get_args(Kind))
        shape = self.values.shape
        axes, layout = {
            "values": (1, "[steps, ...]"),
            "maps": (3, "[steps, rows, columns, ...]"),
            "directions": (2, "[steps, ..., 3]"),
        }[kind]
        if len(shape) < axes or 0 in shape[1:] or (kind == "directions" and shape[-1] != 3):
            raise InputError(f"A series of {kind} has the shape {layout}, and not {list(shape)}.")
        self.rate: Any = float(rate)
        self.kind, self.start, self.divisor = kind, float(start), float(divisor)

    def __len__(self) -> int:
        """Return the number of steps."""
        return self.values.shape[0]

    def __repr__(self) -> str:
        return f"<Series of {list(self.values.shape)} at {self.rate:g} Hz from {self.start:g} s>"

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one step."""
        return tuple(self.values.shape[1:])

    @property
    def first(self) -> int:
        """The number of the first step, counted from the start of the video."""
        return math.ceil(self.start * self.rate - _START_SLACK)

    @property
    def end(self) -> float:
        """The video time at which a further step would be, in seconds."""
        return (self.first + len(self)) / self.rate

    def copy_to(self, first: int, values: np.ndarray, valid: np.ndarray) -> None:
        """Copy consecutive steps into arrays of zeros, with zeros for those that are missing.

        Args:
            first: The index of the step that goes to row 0. It may lie outside the series.
            values: The array of [steps, values of a step] that receives them, not yet divided.
            valid: The array of [steps] that receives their mask.

        Raises:
            InputError: If a step has infinity, or NaN beside numbers. The message completes a
                sentence that begins with the input's name.
        """
        low, high = max(first, 0), min(first + len(valid), len(self))
        if low >= high:
            return
        rows, mask = values[low - first : high - first], valid[low - first : high - first]
        with np.errstate(over="ignore"):  # What float32 cannot hold is refused below.
            rows[:] = self._steps(low, high).reshape(rows.shape)
        mask[:] = np.isfinite(rows).all(axis=1)
        if not mask.all():
            if (partly := ~mask & ~np.isnan(rows).all(axis=1)).any():
                step = f" in step {low + partly.argmax()}" if self.rate else ""
                raise InputError(
                    f"has infinity, or NaN beside numbers{step}. Replace those values, or make "
                    "them all NaN to mark them as missing."
                )
            rows[~mask] = 0

    def _steps(self, low: int, high: int) -> np.ndarray:
        return np.asarray(self.values[low:high])


class _PlainArray(Series):
    """An array that is shown whole, as a series of one step that has no rate."""

    first = 0

    def __init__(self, values: Any) -> None:
        self.values, self.rate, self.kind, self.divisor = _as_numbers(values), None, "values", 1.0
        if 0 in self.values.shape:
            raise InputError("The values of an input must not be empty.")

    def __len__(self) -> int:
        return 1

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def _steps(self, low: int, high: int) -> np.ndarray:
        return np.asarray(self.values)


def as_series(value: Any, what: str) -> Series:
    """Return a user's `Series` as it is, or wrap a plain array. `what` names it in a message."""
    try:
        return value if isinstance(value, Series) else _PlainArray(value)
    except InputError as error:
        raise InputError(f"{what} must be a fovjax.Series or an array. {error}") from None


class Input(NamedTuple):
    """What a window shows of one named input.

    With n = 10 x the series' rate, rounded up, there are these three cases:

    - A video's series has 2 n steps. Index n is the first step at or after `Window.time`.
    - A viewing's series has n steps. The last is the newest one at or before the window's last past
      frame. Steps that are older than the protocol's `history` are not valid.
    - A plain array is shown whole, and `valid` has no axes.

    Attributes:
        values: The steps, oldest first. They are zero where they are not valid.
        valid: Whether each step has values. Those before or after the series have none.
    """

    values: Float[Array, "..."]
    valid: Bool[Array, "..."]


@dataclasses.dataclass(frozen=True)
class InputSpec:
    """The form of a named input, which decides the shapes of a model's parameters.

    Attributes:
        name: The name under which a model `reads` it.
        shape: The shape of one step, or of the whole of a plain array.
        rate: The steps in a second, or None for a plain array.
        of_viewing: Whether each viewing has its own values. Otherwise each video has.
        kind: How augmentation mirrors it. See `Series`.
    """

    name: str
    shape: tuple[int, ...]
    rate: float | None = None
    of_viewing: bool = False
    kind: str = "values"

    @classmethod
    def of(cls, name: str, series: Series, of_viewing: bool) -> "InputSpec":
        """Return the form of one video's or one viewing's values."""
        return cls(name, series.shape, series.rate, of_viewing, series.kind)

    def __str__(self) -> str:
        if self.rate is None:
            return f"a plain array of {list(self.shape)}"
        shape, owner = ", ".join(["steps", *map(str, self.shape)]), self.owner
        return f"a {owner}'s series of [{shape}] at {self.rate:.7g} steps a second"

    @property
    def owner(self) -> str:
        """What the values belong to: "viewing" or "video"."""
        return "viewing" if self.of_viewing else "video"

    @property
    def size(self) -> int:
        """The number of values in one step."""
        return math.prod(self.shape)

    @functools.cached_property
    def per_frame(self) -> fractions.Fraction:
        """The steps in a frame. The product of the fraction's two terms fits in 32 bits."""
        exact = fractions.Fraction(self.rate or 0) / FPS
        return exact.limit_denominator(math.isqrt(int(2**30 / exact)) if exact else 1)

    @functools.cached_property
    def past(self) -> int:
        """The number of steps in a window's past."""
        return math.ceil(PAST * FPS * self.per_frame)

    @property
    def steps(self) -> int:
        """The number of steps that a window shows. A plain array counts as one."""
        return 1 if self.rate is None else self.past * (1 if self.of_viewing else 2)

    def step_at(self, frame: Any) -> tuple[Any, Any]:
        """Return the last step at or before a frame, and how far the frame is towards the next.

        `frame` is an integer of Python's or JAX's. The step is exact, however long the video.
        """
        steps, frames = self.per_frame.as_integer_ratio()
        periods, rest = divmod(frame, frames)
        return periods * steps + rest * steps // frames, rest * steps % frames / frames

    def first_step(self, now: Any) -> Any:
        """Return the oldest step that a window shows, given the first frame of its future."""
        if self.rate is None:
            return 0
        if self.of_viewing:
            return self.step_at(now - 1)[0] + 1 - self.past
        step, beyond = self.step_at(now)
        return step + (beyond > 0) - self.past

    def shaped(self, rows: Shaped[Array, "steps size"], valid: Bool[Array, " steps"]) -> Input:
        """Return a window's steps, each of which is given as one row, in the input's own shape."""
        if self.rate is None:
            return Input(rows.reshape(self.shape), valid[0])
        return Input(rows.reshape(self.steps, *self.shape), valid)

    def check_same(self, found: "InputSpec", what: str, other: str) -> None:
        """Check that some values, called `what`, have this form, which `other` has.

        Raises:
            InputError: If they differ in their shape, their rate or what a series belongs to.
        """
        if str(found) != str(self):
            raise InputError(f"{what} is {found}, but {other} {self}.")


def _as_numbers(values: Any) -> Any:
    """Return values as an array of real numbers. One that is on disk stays there."""
    try:
        is_array = isinstance(getattr(values, "dtype", None), np.dtype)
        values = values if is_array else np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"The values of an input must form an array: {error}") from None
    if not np.can_cast(values.dtype, np.float32, "same_kind"):
        raise InputError(f"The values of an input must be real numbers, and not {values.dtype}.")
    return values


def _is_between(value: Any, low: float | int, high: float | int) -> bool:
    return isinstance(value, numbers.Real) and low <= float(value) <= high

"""Checks a request for a forecast, and finds the viewer's samples that lead up to its time."""

from collections.abc import Mapping
from typing import Any, NamedTuple, SupportsFloat

import numpy as np

from fovjax._runtime import devices
from fovjax.data.columns import Scalar
from fovjax.data.viewing import MAX_GAP_SECONDS, longest_step
from fovjax.errors import InputError
from fovjax.serving import clock
from fovjax.serving.audience import Audience
from fovjax.traces.passes import JITTER
from fovjax.traces.playback import LATE
from fovjax.traces.trace import Trace

_NOBODY = Audience()


class Request(NamedTuple):
    """The checked arguments of one call for a forecast.

    Attributes:
        me: The viewer's trace, or None if playback has not begun.
        audience: The video's other viewers. It may be empty.
        now: The video time at which the forecast begins, in seconds.
        is_live: Whether the trace comes from a session, as opposed to being a recording.
        inputs: The caller's series or array for each named input.
    """

    me: Trace | None
    audience: Audience
    now: float
    is_live: bool
    inputs: Mapping[str, Any]

    @classmethod
    def of(
        cls, me: Any, audience: Any, now: SupportsFloat | None, is_live: bool, inputs: Any
    ) -> "Request":
        """Check a caller's trace, audience, time and inputs, and fill in their defaults.

        Raises:
            InputError: If one has the wrong type, `now` is out of range, or the process is a fork.
        """
        devices.refuse_after_fork()
        now = clock.checked_now(me, now)
        check_audience(audience)
        return cls(
            me, _NOBODY if audience is None else audience, now, is_live, checked_inputs(inputs)
        )

    def recent(self, history: int | float) -> tuple[slice, bool]:
        """Find the viewer's samples of the last `history` seconds.

        Returns:
            The slice of the trace that holds them, and whether the newest direction is held still
            instead. If it is, the history ends at the newest sample, and otherwise at `now`.
        """
        me, now = self.me, self.now
        if not me:
            return slice(0, 0), False
        # After a seek back, the trace still has samples with later times than the newest one. They
        # count only if a recording is asked about a time other than where its playback stands.
        is_present = self.is_live or me.now <= now <= me.now + MAX_GAP_SECONDS
        stop = clock.samples_until(me.time, min(now, me.newest) if is_present else now)
        may_seek = (self.is_live or now == me.now) and not now == me.newest == me.now
        if seeks := may_seek and self._seeks(me, stop, history):
            now, stop = me.newest, clock.samples_until(me.time, me.newest)
        return slice(clock.samples_until(me.time, now - history), stop), seeks

    def _seeks(self, me: Trace, stop: int, history: int | float) -> bool:
        """Return whether this request counts as a seek. `stop` samples of `me` lead up to `now`."""
        if self.now < me.newest - LATE:  # A session keeps no whole history for so early a time.
            return True
        shown = me.time[stop - 1] if stop else -np.inf
        resumed = me.time[me.since_break(clock.samples_until(me.time, me.newest) - 1)]
        longest = longest_step(me.time) if self.now > me.now + LATE else 0  # It matters only then.
        return bool(holds_still(self.now, history, shown, resumed, me.newest, me.now, longest))


def check_audience(audience: Any) -> None:
    """Raise an `InputError` unless a caller's argument is an `Audience` or None."""
    if not isinstance(audience, Audience | None):
        raise InputError(f"Build a fovjax.Audience from the {type(audience).__name__} first.")


def checked_inputs(inputs: Any) -> Mapping[str, Any]:
    """Return a caller's inputs, or raise an `InputError` unless they are a mapping or None."""
    if inputs is not None and not isinstance(inputs, Mapping):
        raise InputError("`inputs` must be a dictionary, as in inputs={'flow': series}.")
    return inputs or {}


def holds_still(
    now: Scalar,
    history: Scalar,
    shown: Scalar,
    resumed: Scalar,
    newest: Scalar,
    playing: Scalar,
    longest: Scalar,
) -> Scalar:
    """Return whether a live viewer's samples do not lead up to the time of a request.

    That is so when a player prefetches for the target of a seek or the start of a loop, and while
    tracking is lost. The model is then shown the newest direction, held still. The arguments are
    Python's numbers or JAX's, so that `Predictor` and the ONNX graph share this rule.

    Args:
        now: The video time at which the forecast begins.
        history: The seconds of the past that the model reads.
        shown: The time of the last sample that is after neither `now` nor `newest`, or -infinity.
        resumed: The time at which playback last resumed after a pause, a seek or a gap.
        newest: The time of the sample that came last.
        playing: The time at which playback stands. It is after `newest` while tracking is lost.
        longest: The most seconds between two samples that do not count as a gap.
    """
    is_too_old = shown <= now - history + clock.FLOAT64_SLACK
    is_ahead = now > playing + longest + LATE
    is_jitter = (shown < resumed) & (now > resumed - JITTER)
    return is_too_old | is_ahead | is_jitter | (playing < newest)

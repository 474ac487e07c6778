"""Follows one viewer through one viewing, from the samples that a player reports."""

import copy
import weakref
from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat

from fovjax._runtime.settings import checked
from fovjax.errors import InputError
from fovjax.serving.audience import Audience
from fovjax.serving.prediction import Prediction
from fovjax.serving.requests import check_audience
from fovjax.serving.sharing import Sharer
from fovjax.traces import samples
from fovjax.traces.live import LiveLog
from fovjax.traces.options import Convention, Form
from fovjax.traces.samples import Numbers
from fovjax.traces.trace import Trace


class Session:
    """Takes a live viewer's samples, and forecasts from them. `Predictor.session` makes one.

    Give the samples in the order they were taken, one at a time or many, each with the video's own
    time. Pauses, stalls, seeks and lost tracking are handled as in a trace table, but without
    warnings. A session cannot look ahead, so it may briefly differ from a table of the same log.
    Only the last 12 s of playback are kept, or 50 s if they are shared, and at most about 33,000
    samples. Use a session from one thread at a time.

    A sharing session leaves its audience when nothing refers to the session any more. A copy of it
    does not share. A pickled one shares again once its `audience` is set.

    Attributes:
        inputs: The named inputs that the model reads. Replace a viewing's series as it grows. Its
            last 10 s are enough, with their `start`.
        predictor: The model that `predict` uses. A session is pickled without it, so set it in
            the process that takes the session over.
        log: The samples, as `Predictor` reads them. This is for fovjax's own use.
    """

    _leave: Callable[[], Any]  # Takes a sharing session out of its audience, at most once.

    def __init__(
        self,
        predictor: Any,
        audience: Audience | None,
        viewer: Any,
        inputs: Mapping[str, Any],
        options: dict[str, Any],
        share: bool = False,
    ) -> None:
        if share and audience is None:
            raise InputError("share=True needs an audience to share with: give fovjax.Audience().")
        self.inputs, self.predictor, self._shares = dict(inputs), predictor, share
        self.log = LiveLog(checked(Convention, options), viewer)
        self._audience: Audience | None = None
        self._sharer: Sharer | None = None
        self.audience = audience

    @property
    def audience(self) -> Audience | None:
        """The video's other viewers. It may be added to, or replaced, at any time."""
        return self._audience

    @audience.setter
    def audience(self, audience: Audience | None) -> None:
        check_audience(audience)
        if self._sharer and audience is self._audience:
            return
        if self._sharer:
            self._sharer.freeze()
            self._leave()
        self._audience, self._sharer = audience, None
        if self._shares and audience is not None:
            self._sharer = audience.join(self.log)
            self._leave = weakref.finalize(self, self._sharer.leave)

    @property
    def trace(self) -> Trace:
        """The samples that the session still holds, which cover at least the last 10 s played."""
        return self.log.trace()

    def add(self, time: Numbers, lon: Numbers, lat: Numbers) -> None:
        """Add one sample or several, as `Trace` takes them.

        Args:
            time: The video time of each, in seconds unless the session has `time_unit` or `fps`.
            lon: The degrees right of the picture's centre, unless the session's options differ.
            lat: The degrees above the horizon, likewise.

        Raises:
            InputError: If the values are not numbers or differ in length, a time is not finite or
                is beyond 24 hours, or earlier samples had another form. Nothing is added then.
                The other checks wait for `predict`, unless over 512 samples are waiting for it.
        """
        if not self.log.add_one("lonlat", time, lon, lat):
            self.log.add("lonlat", samples.columns(time=time, lon=lon, lat=lat))
        if self._sharer:
            self._sharer.moved_on()

    def add_angles(
        self, time: Numbers, yaw: Numbers, pitch: Numbers, roll: Numbers | None = None
    ) -> None:
        """Add one sample or several as angles, in the session's convention.

        Args:
            time: The video time of each, as for `add`.
            yaw: The horizontal angle of each, or the fraction of the picture's width.
            pitch: The vertical angle of each, or the fraction of the picture's height.
            roll: The third Euler angle of each. It needs the option `euler`.

        Raises:
            InputError: If `add` would refuse them, or the convention does not define the angles.
        """
        if not self.log.add_one("angles", time, yaw, pitch, *([] if roll is None else [roll])):
            self.log.add("angles", samples.of_angles(time, yaw, pitch, roll, self.log.convention))
        if self._sharer:
            self._sharer.moved_on()

    def add_quaternions(self, time: Numbers, quaternions: Numbers) -> None:
        """Add one sample or several as the head's rotations, in the session's convention.

        Args:
            time: The video time of each, as for `add`.
            quaternions: A row of x, y, z, w for each.

        Raises:
            InputError: If `add` would refuse them, or the convention has no `preset` or `axes`.
        """
        self._add_rows("quaternion", time, quaternions, 4)

    def add_vectors(self, time: Numbers, vectors: Numbers) -> None:
        """Add one sample or several as view directions, in the session's convention.

        Args:
            time: The video time of each, as for `add`.
            vectors: A row of x, y, z for each. It need not have unit length.

        Raises:
            InputError: If `add` would refuse them, or the convention has no `preset` or `axes`.
        """
        self._add_rows("vector", time, vectors, 3)

    def predict(
        self, now: SupportsFloat | None = None, *, inputs: Mapping[str, Any] | None = None
    ) -> Prediction:
        """Forecast where the viewer will look, as `Predictor.predict` does.

        Args:
            now: The video time at which the forecast begins, in seconds. The default is where
                playback stands, or 0 before the first sample. A time over 2 s before the newest
                sample, or over 3 s after where playback stands, is taken for a seek's target. The
                forecast then starts from the newest direction, held still. It also does so when
                tracking has been lost for all of the model's history.
            inputs: Named inputs for this forecast, which are added to the session's own.

        Returns:
            A prediction whose `during` also answers for a segment that is already playing, and for
            one that reaches past the last row.

        Raises:
            InputError: If `Predictor.predict` refuses. Also if the samples interleave several
                heads or have implausible latitudes, and the session then discards them. Also while
                the angles or times seem to be in the wrong unit. Milliseconds are detected after
                five samples (11 s at 400 Hz and more), frame numbers after 300, and radians or
                fractions after 15 s of small values that move as a head does. An explicit
                `unit="degrees"` or `time_unit="s"` turns that check off.
        """
        if self.predictor is None:
            raise InputError("A session is pickled without its model. Set `session.predictor`.")
        return self.predictor.predict(self, now=now, inputs=inputs)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"predictor": None, "_sharer": None, "_leave": None}

    def __copy__(self) -> "Session":
        """Return a session that has the same model and audience, and goes on from these samples."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), inputs=dict(self.inputs), log=copy.deepcopy(self.log))
        other._shares, other._sharer = False, None
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> "Session":
        other = copy.copy(self)
        other.audience = copy.deepcopy(self.audience, memo)
        return other

    def _add_rows(self, form: Form, time: Numbers, rows: Numbers, width: int) -> None:
        is_row = isinstance(rows, list | tuple) and len(rows) == width
        if not (is_row and self.log.add_one(form, time, *rows)):  # type: ignore[misc]
            self.log.add(form, samples.of_rows(time, rows, width))
        if self._sharer:
            self._sharer.moved_on()

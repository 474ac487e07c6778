"""Loads an export, and forecasts from traces for one viewer or many."""

import functools
import operator
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsFloat

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from fovjax import exports, sphere
from fovjax.data.roster import MAX_OTHERS
from fovjax.data.viewing import frame_at
from fovjax.data.windows import Others, Saliency, Window, assemble
from fovjax.errors import InputError, unknown
from fovjax.forecasts.paths import path_of
from fovjax.forecasts.situation import Situation
from fovjax.forecasts.spread import Shapes
from fovjax.geometry import heatmaps
from fovjax.geometry.frames import FPS, FUTURE, PAST, Frames
from fovjax.models.attention import NAMES, By, attention_of
from fovjax.models.base import Model, Params, forecast, renew
from fovjax.serving import clock
from fovjax.serving.audience import Audience
from fovjax.serving.prediction import Answer, Prediction
from fovjax.traces.trace import Trace

if TYPE_CHECKING:
    from pandas import DataFrame

BATCH = 8  # The number of viewers that `predict_batch` sends to the device at a time.

_NOBODY = Audience()
# Samples read before the history, to interpolate its start and to find a slow log's usual step.
_EARLIER = 16
# The frames for which a paused viewer is shown as still. With fewer, `crowd` trusts the viewer's
# direction less, and leans towards the audience's.
_HELD_IN_A_PAUSE = 15


class _Request(NamedTuple):
    """The raw frames of one window, in fixed shapes so that no request recompiles the model.

    Attributes:
        past: The viewer's direction in each frame of the last 10 s.
        known: Which of those frames are valid.
        others: The other viewers' directions, from 10 s before the forecast begins to 10 s after.
        recorded: Which of those frames are valid.
        present: Which slots hold a viewer.
        maps: The saliency map of each future frame. It is empty if the model reads none.
        mapped: Which future frames have a map.
        time: The video time at which the forecast begins, in seconds.
    """

    past: Float[Array, "*batch 300 3"]
    known: Bool[Array, "*batch 300"]
    others: Float[Array, "*batch slots 600 3"]
    recorded: Bool[Array, "*batch slots 600"]
    present: Bool[Array, "*batch slots"]
    maps: UInt8[Array, "*batch frames 18 36"]
    mapped: Bool[Array, "*batch frames"]
    time: Float[Array, "*batch"]


def load(
    source: str | os.PathLike[str] = exports.PRETRAINED, model: Model | type[Model] | None = None
) -> "Predictor":
    """Load a model to forecast with. No code is run from an export.

    Args:
        source: The name of a shipped model, or the folder of an export. The default and `"crowd"`
            both name the pretrained model, and a name such as `"knn"` gives that baseline. Write
            `"./knn"` for a folder that has a shipped model's name.
        model: The model's class, or an instance of it. Only an export of a model from another
            package needs it.

    Returns:
        A predictor for the model.

    Raises:
        InputError: If the export is missing, damaged or from a later release, or if `model` is
            needed and is missing or does not match.
    """
    if model is not None:
        renew(type(model) if isinstance(model, Model) else model)
    return Predictor(exports.load(source if isinstance(source, str) else Path(source), model))


class Predictor:
    """Forecasts where viewers will look, with one model. `fovjax.load` makes one.

    The first call of each method compiles the model. A predictor keeps nothing about viewers
    between calls, so threads may share it.

    Args:
        export: The model, its weights and its description.

    Attributes:
        export: The export that was loaded. Its `description` says how the model was trained.
    """

    def __init__(self, export: exports.Export) -> None:
        self.export, self._name = export, export.description.model
        self._params = jax.device_put(export.params)
        self._max_others = export.description.max_others
        one = functools.partial(_answer, export, export.shapes)
        self._one, self._many = jax.jit(one), jax.jit(jax.vmap(one, in_axes=(None, 0)))
        attend = functools.partial(_attention_request, export.model, export.description.history)
        self._attend = jax.jit(attend)

    def predict(
        self,
        me: Trace | None = None,
        audience: Audience | None = None,
        now: SupportsFloat | None = None,
    ) -> Prediction:
        """Forecast where a viewer will look in each second from `now`.

        Args:
            me: The viewer's trace, or None before playback begins. No sample after `now` is used.
            audience: Others who have watched the video. If the viewer is among them, they are left
                out.
            now: The video time at which the forecast begins, in seconds. The default is the time of
                the viewer's last sample, or 0 if there is none. Either it or the trace's times may
                have been rounded to float32.

        Returns:
            A prediction with one row for each second that the model was trained to forecast.

        Raises:
            InputError: If `me` or `audience` has the wrong type, or `now` is not between 0 and 24
                hours. Also if the model needs a recent sample of the viewer, other viewers or
                saliency maps, and there are none at `now`.
        """
        now = clock.checked_now(me, now)
        request = self._blank_request(self._slots([audience]))
        self._fill(request, me, audience, now)
        return self._prediction(jax.device_get(self._one(self._params, request)), now)

    def predict_batch(
        self,
        viewers: Iterable[Trace | None],
        audience: Audience | Sequence[Audience | None] | None = None,
        now: SupportsFloat | Iterable[SupportsFloat | None] | None = None,
    ) -> list[Prediction]:
        """Forecast for many viewers at once, as `predict` does for one.

        Args:
            viewers: Each viewer's trace, or None for a viewer who has not begun.
            audience: One audience for all viewers, or a sequence with one for each.
            now: One video time in seconds for all viewers, or one for each. None stands for the
                time of that viewer's last sample.

        Returns:
            One prediction for each viewer, in the same order.

        Raises:
            InputError: If the numbers of viewers, audiences and times differ, or if `predict` would
                refuse any of the requests.
        """
        viewers = list(viewers)
        audiences = audience if isinstance(audience, Sequence) else [audience] * len(viewers)
        # An array with no axes claims to be iterable, but is one time.
        several = isinstance(now, Iterable) and getattr(now, "ndim", 1) > 0
        nows: list[Any] = list(now) if several else [now] * len(viewers)  # type: ignore[arg-type]
        if not len(viewers) == len(audiences) == len(nows):
            raise InputError(
                f"{len(viewers)} viewers have {len(audiences)} audiences and {len(nows)} times."
            )
        times, slots = list(map(clock.checked_now, viewers, nows)), self._slots(audiences)
        answers = []
        for start in range(0, len(viewers), BATCH):
            requests = self._blank_request(slots, BATCH)
            for row, k in enumerate(range(start, min(start + BATCH, len(viewers)))):
                request = _Request(*(x[row, ...] for x in requests))
                self._fill(request, viewers[k], audiences[k], times[k])
            answers.append(self._many(self._params, requests))
            if len(answers) > 1:  # The host fills one batch while the device works on another.
                answers[-2] = jax.device_get(answers[-2])
        fetched = jax.device_get(answers)
        rows = (jax.tree.map(operator.itemgetter(k), x) for x in fetched for k in range(BATCH))
        return [self._prediction(row, time) for time, row in zip(times, rows, strict=False)]

    def attention(
        self,
        me: Trace | None = None,
        audience: Audience | None = None,
        now: SupportsFloat | None = None,
        by: str = "second",
    ) -> "DataFrame":
        """Return the weights that the model gives to the other viewers in one forecast.

        For `ame_location` and `ame_hidden`, these are the weights with which each second's forecast
        averages the viewers and the model's own guess. For `crowd`, they are the weights of the
        mixture's parts. Your own model shows its weights with Flax's `sow`.

        Args:
            me: The viewer's trace, as for `predict`.
            audience: Others who have watched the video.
            now: The video time at which the forecast begins, in seconds.
            by: "second" gives a row for each future second, indexed by the video time at which it
                begins. "head" gives a row for each head of an attention layer that serves all
                seconds at once, as that of `crowd` does.

        Returns:
            A pandas `DataFrame`. Its first column, "(own)", is the share that goes to no other
            viewer, if the model has one. Each other viewer that the model was given has a column
            under their id, in sorted order. With fovjax's models, each row sums to 1.

        Raises:
            InputError: If the model has no such attention, or `predict` would refuse the request.
        """
        from fovjax.serving.attention import table  # This imports pandas.

        if by not in NAMES:
            raise unknown("value of `by`", by, NAMES)
        now, slots = clock.checked_now(me, now), self._slots([audience])
        request = self._blank_request(slots)
        names = self._fill(request, me, audience, now)
        weights = self._attend(self._params, request).get(by)
        if weights is None:
            built_in = "`crowd`, `ame_location` and `ame_hidden`" if by == "second" else "`crowd`"
            raise InputError(
                f"{self._name} has no attention over the other viewers by {by}, unlike {built_in}. "
                "A model of your own can show its weights with "
                f'self.sow("intermediates", "{NAMES[by]}", weights).'
            )
        rows = self.export.description.horizon if by == "second" else None
        return table(np.array(weights, float)[:rows], names, slots, by, now)

    def _slots(self, audiences: Sequence[Any]) -> int:
        """Return the number of other viewers that a request has room for.

        It is the same for every audience, so nothing is recompiled. Only for a model that was
        trained with more than `MAX_OTHERS` does it grow, in powers of two.
        """
        if wrong := [x for x in audiences if not isinstance(x, Audience | None)]:
            raise InputError(f"Build a fovjax.Audience from the {type(wrong[0]).__name__} first.")
        largest = max((len(x) for x in audiences if x is not None), default=0)
        slots = min(self._max_others, max(MAX_OTHERS, 1 << largest.bit_length()))
        return slots if self.export.model.reads_audience else 0

    def _blank_request(self, slots: int, *batch: int) -> Any:
        span, frames = (PAST + FUTURE) * FPS, FUTURE * FPS * ("saliency" in self.export.model.reads)
        shapes: list[tuple[tuple[int, ...], type]] = [
            ((PAST * FPS, 3), np.float32),
            ((PAST * FPS,), bool),
            ((slots, span, 3), np.float32),
            ((slots, span), bool),
            ((slots,), bool),
            ((frames, heatmaps.ROWS, heatmaps.COLUMNS), np.uint8),
            ((frames,), bool),
            ((), np.float32),
        ]
        return _Request(*(np.zeros((*batch, *shape), kind) for shape, kind in shapes))  # type: ignore[arg-type]

    def _fill(
        self, request: Any, me: Trace | None, audience: Audience | None, now: float
    ) -> list[str]:
        """Write the inputs that the model reads into a blank request, in place.

        Returns:
            The name of the other viewer in each slot that was filled.
        """
        model, frame, history = self.export.model, self._frame(now), self.export.description.history
        audience = _NOBODY if audience is None else audience
        recent = slice(0, 0)
        if me is not None:
            recent = slice(*(clock.samples_until(me.time, x) for x in (now - history, now)))
        if me is not None and recent.stop > recent.start:
            # A sample that is `now` but for rounding must still land on the last past frame.
            newest = me.time[recent.stop - 1]
            end = newest if now - newest <= 2 * clock.slack(now) else now
            shift = float((frame - 1) / FPS - end) if model.reads_now else 0.0
            _fill_past(request, me, recent, frame, round(history * FPS), shift)
        elif "history" not in model.can_lack:
            raise InputError(
                f"{self._name} needs the viewer's history, and there is no sample in the "
                f"{history} s up to {now:g} s. `crowd` forecasts without."
            )
        others = []
        if model.reads_audience:
            others = audience.others(me, recent, frame, len(request.present))
            for slot, (_, track, first) in enumerate(others):
                start = frame - PAST * FPS - first
                track.copy_to(start, request.others[slot], request.recorded[slot])
            request.present[: len(others)] = True
            if "audience" not in model.can_lack and not request.recorded[:, PAST * FPS :].any():
                raise InputError(
                    f"{self._name} needs an audience, and no other viewer has watched the "
                    f"{FUTURE} s from {now:g} s. `crowd` forecasts without."
                )
        if "saliency" in model.reads:
            maps = audience.maps(frame)
            request.maps[: len(maps)], request.mapped[: len(maps)] = maps, True
        request.time[...] = frame / FPS
        return [other.name for other in others]

    def _frame(self, now: float) -> int:
        """Return the frame of the video with which the window's future begins."""
        return frame_at(now) + self.export.model.reads_now

    def _prediction(self, answer: Answer, now: float) -> Prediction:
        """Wrap the model's answer, keeping only the seconds that it was trained for."""
        rows = self.export.description.horizon
        origin = now if self.export.model.reads_now else (frame_at(now) - 1) / FPS
        return Prediction(
            now + np.arange(rows), answer.mean[:rows], answer.std[:rows], answer, origin
        )


def _fill_past(
    request: Any, me: Trace, recent: slice, frame: int, shown: int, shift: float
) -> None:
    """Resample a viewer's recent samples, `shift` seconds later, into the frames before `frame`."""
    first, last = frame - PAST * FPS, slice(recent.stop - 1, recent.stop)
    start = max(recent.start - _EARLIER, me.since_break(last.start))
    track = me.track(max(first, 0), slice(start, recent.stop), shift)
    track.copy_to(min(first, 0), request.past, request.known)
    if not request.known[-shown:-1].any():  # There is only one sample, and it has just come.
        held = _HELD_IN_A_PAUSE if me.time[last] in me.pauses else 1
        if not request.known[-1]:  # It falls on no past frame.
            request.past[-1] = sphere.from_lonlat(me.lon[last], me.lat[last])
        request.past[-held:], request.known[-held:] = request.past[-1], True


def _answer(export: exports.Export, shapes: Shapes, params: Params, request: _Request) -> Answer:
    window = _window(export.model, export.description.history, request)
    result = forecast(export.model, params, window)
    weights = shapes.weights(result, Situation.of(window))
    path = path_of(result, window.present, export.description.horizon)
    return Answer(result, result.mean, result.std, weights, path, window.present.any())


def _attention_request(
    model: Model, history: int | float, params: Params, request: _Request
) -> dict[By, Array]:
    return attention_of(model, params, _window(model, history, request))


def _window(model: Model, history: int | float, request: _Request) -> Window:
    seconds, grid = (len(request.present), PAST + FUTURE, FPS), request.maps.shape[1:]
    frames = Frames(request.others.reshape(*seconds, 3), request.recorded.reshape(seconds))
    maps = request.maps.reshape(-1, FPS, *grid) / 255, request.mapped.reshape(-1, FPS)
    return assemble(
        model.reads,
        *(request.past, request.known, history, request.time),
        others=lambda: Others(*frames.seconds(), request.present),
        others_heatmap=lambda: heatmaps.draw_average(frames),
        saliency=lambda: Saliency(*maps),
    )

"""Load an export, and forecast for one viewer or many from their traces."""

import functools
import operator
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from fovjax import exports, sphere
from fovjax.data.roster import MAX_OTHERS
from fovjax.data.viewing import MAX_SECONDS, frame_at
from fovjax.data.windows import Others, Saliency, assemble
from fovjax.errors import InputError
from fovjax.forecasts import spread
from fovjax.forecasts.base import Forecast
from fovjax.geometry import heatmaps
from fovjax.geometry.frames import FPS, FUTURE, PAST, Frames
from fovjax.models.base import Model, Params, forecast
from fovjax.serving.audience import Audience
from fovjax.serving.prediction import Prediction
from fovjax.traces.trace import Trace

BATCH = 8  # `predict_batch` works through any number of viewers so many at a time.

_NOBODY = Audience()
_EARLIER = 16  # Samples before the history: they bridge into it, and show a slow log's usual step.


class _Request(NamedTuple):
    """One window's raw frames. Its shapes depend on the model alone, so nothing is recompiled."""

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
    """The shipped model, a baseline by its name, or the export in a folder.

    Args:
        source: A name such as `"knn"`, or a path.
        model: The class of an export whose model is from another package.
    """
    return Predictor(exports.load(source if isinstance(source, str) else Path(source), model))


class Predictor:
    """Forecasts from one model. It keeps nothing between calls, so threads may share it."""

    def __init__(self, export: exports.Export) -> None:
        self.export, self._name = export, export.description.model
        self._params = jax.device_put(export.params)
        self._spread = spread.weights(export.spread)
        self._max_others = export.description.max_others
        one = functools.partial(_answer, export.model, export.description.history)
        self._one, self._many = jax.jit(one), jax.jit(jax.vmap(one, in_axes=(None, 0)))

    def predict(
        self, me: Trace | None = None, audience: Audience | None = None, now: float | None = None
    ) -> Prediction:
        """Where a viewer will look in each second from `now`.

        Args:
            me: The viewer's trace, of which no sample after `now` is used. None before playback.
            audience: Others who have watched the video. The viewer is left out of it.
            now: Seconds of video. By default the time of the last sample, or 0 if there is none.
        """
        now = _now(me, now)
        request = self._blank(self._slots([audience]))
        self._fill(request, me, audience, now)
        return self._prediction(jax.device_get(self._one(self._params, request)), now)

    def predict_batch(
        self,
        viewers: Iterable[Trace | None],
        audience: Audience | Sequence[Audience | None] | None = None,
        now: float | Iterable[float | None] | None = None,
    ) -> list[Prediction]:
        """`predict` for many viewers. `audience` and `now` are one for all, or one for each."""
        viewers = list(viewers)
        audiences = audience if isinstance(audience, Sequence) else [audience] * len(viewers)
        nows = list(now) if isinstance(now, Iterable) else [now] * len(viewers)
        if not len(viewers) == len(audiences) == len(nows):
            raise InputError(
                f"{len(viewers)} viewers have {len(audiences)} audiences and {len(nows)} times."
            )
        times, slots = list(map(_now, viewers, nows)), self._slots(audiences)
        answers = []
        for start in range(0, len(viewers), BATCH):
            requests = self._blank(slots, BATCH)
            for row, k in enumerate(range(start, min(start + BATCH, len(viewers)))):
                request = _Request(*(x[row, ...] for x in requests))
                self._fill(request, viewers[k], audiences[k], times[k])
            answers.append(self._many(self._params, requests))
            if len(answers) > 1:  # The host fills one batch while the device works on another.
                answers[-2] = jax.device_get(answers[-2])
        rows = (
            jax.tree.map(operator.itemgetter(row), answer)
            for answer in jax.device_get(answers)
            for row in range(BATCH)
        )
        return [self._prediction(row, time) for time, row in zip(times, rows, strict=False)]

    def _slots(self, audiences: Sequence[Any]) -> int:
        """The same for any audience, unless the model was trained with more than the usual most."""
        if wrong := [x for x in audiences if not isinstance(x, Audience | None)]:
            raise InputError(f"Build a fovjax.Audience from the {type(wrong[0]).__name__} first.")
        largest = max((len(x) for x in audiences if x is not None), default=0)
        slots = min(self._max_others, max(MAX_OTHERS, 1 << largest.bit_length()))
        return slots if self.export.model.reads_audience else 0

    def _blank(self, slots: int, *batch: int) -> Any:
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

    def _fill(self, request: Any, me: Trace | None, audience: Audience | None, now: float) -> None:
        model, frame, history = self.export.model, frame_at(now), self.export.description.history
        audience = _NOBODY if audience is None else audience
        recent = slice(0, 0)
        if me is not None:
            recent = slice(
                *me.time.searchsorted([now - history, now + 1e-9], side="right").tolist()
            )
        if me is not None and recent.stop > recent.start:
            _fill_past(request, me, recent, frame, history)
        elif "history" not in model.can_lack:
            raise InputError(
                f"{self._name} needs the viewer's history, and there is no sample in the "
                f"{history} s up to {now:g} s. `crowd` forecasts without."
            )
        if model.reads_audience:
            others = audience.others(me, recent, frame, len(request.present))
            for slot, (track, first) in enumerate(others):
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

    def _prediction(self, answer: tuple[Any, ...], now: float) -> Prediction:
        """Only the seconds that the model was trained for."""
        (whole, mean, std), rows = answer, self.export.description.horizon
        return Prediction(now + np.arange(rows), mean[:rows], std[:rows], whole, self._spread)


def _now(me: Trace | None, now: float | None) -> float:
    if not isinstance(me, Trace | None):
        raise InputError(f"The viewer must be a fovjax.Trace or None, not a {type(me).__name__}.")
    if now is None:
        return max(float(me.time[-1]), 0.0) if me else 0.0
    if not 0 <= now <= MAX_SECONDS:
        raise InputError(f"`now` is seconds of video, from 0 to {MAX_SECONDS}: not {now}.")
    return float(now)


def _fill_past(request: Any, me: Trace, recent: slice, frame: int, history: int) -> None:
    first = frame - PAST * FPS
    track = me.track(max(first, 0), slice(max(recent.start - _EARLIER, 0), recent.stop))
    track.copy_to(min(first, 0), request.past, request.known)
    if not request.known[-history * FPS :].any():  # One sample so far, on no past frame.
        last = slice(recent.stop - 1, recent.stop)
        request.past[-1:], request.known[-1] = sphere.from_lonlat(me.lon[last], me.lat[last]), True


def _answer(
    model: Model, history: int, params: Params, request: _Request
) -> tuple[Forecast, Float[Array, "10 3"], Float[Array, "10 3"]]:
    seconds, grid = (len(request.present), PAST + FUTURE, FPS), request.maps.shape[1:]
    frames = Frames(request.others.reshape(*seconds, 3), request.recorded.reshape(seconds))
    maps = request.maps.reshape(-1, FPS, *grid) / 255, request.mapped.reshape(-1, FPS)
    window = assemble(
        model.reads,
        *(request.past, request.known, history, request.time),
        others=lambda: Others(*frames.seconds(), request.present),
        others_heatmap=lambda: heatmaps.draw_average(frames),
        saliency=lambda: Saliency(*maps),
    )
    result = forecast(model, params, window)
    return result, result.mean, result.std

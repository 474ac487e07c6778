"""Loads an export, and forecasts from traces for one viewer or many."""

import functools
import operator
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat

import jax
import numpy as np
from jaxtyping import Array, Float

from fovjax import exports
from fovjax._runtime import compilation, devices
from fovjax.errors import BatchError, InputError, unknown
from fovjax.forecasts import spread
from fovjax.forecasts.base import optional
from fovjax.forecasts.paths import path_of
from fovjax.forecasts.situation import Situation
from fovjax.forecasts.spans import Second
from fovjax.models.attention import NAMES, By, attention_of
from fovjax.models.base import Model, Params, forecast, renew
from fovjax.serving.audience import Audience
from fovjax.serving.distant import Distant
from fovjax.serving.prediction import Answer, Prediction
from fovjax.serving.requests import Inputs, Needs, Request
from fovjax.serving.session import Session
from fovjax.traces import live
from fovjax.traces.trace import Trace

if TYPE_CHECKING:
    from pandas import DataFrame

BATCH = 16  # The number of viewers that `predict_batch` sends to the device at a time.


def load(
    source: str | os.PathLike[str] = exports.PRETRAINED, model: Model | type[Model] | None = None
) -> "Predictor":
    """Load a model to forecast with. No code is run from an export.

    Unless JAX has a compilation cache already, this gives it one in the user's cache folder, so
    that a process which is started again does not compile again.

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
    devices.refuse_after_fork()
    compilation.keep_programs()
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
        devices.refuse_after_fork()
        self.export, self._name = export, export.description.model
        self._params, self._needs = jax.device_put(export.params), Needs.of(export)
        one = functools.partial(_answer, export)
        self._one = jax.jit(one)
        self._many = jax.jit(jax.vmap(one, (None, 0)), compiler_options=compilation.for_batches())
        self._attend = jax.jit(functools.partial(_attention, export))

    def session(
        self, audience: Audience | None = None, viewer: Any = None, **convention: Any
    ) -> Session:
        """Begin to follow a live viewer.

        Args:
            audience: Others who have watched the video.
            viewer: The person's id, which keeps them out of their own audience.
            **convention: The units, signs and axes of the samples, as in `preset="webxr"` or
                `time_unit="ms"`. They are the options of a `Trace`.

        Returns:
            A session that has no samples yet.

        Raises:
            InputError: If `audience` has the wrong type, or an option is unknown or wrong.
        """
        Request.of(None, audience, None)
        return Session(self, audience, viewer, convention)

    def predict(
        self,
        me: Trace | Session | None = None,
        audience: Audience | None = None,
        now: SupportsFloat | None = None,
    ) -> Prediction:
        """Forecast where a viewer will look in each second from `now`.

        Args:
            me: The viewer's trace or session, or None before playback begins. No sample after `now`
                is used, unless `now` is the target of a session's seek.
            audience: Others who have watched the video. If the viewer is among them, they are left
                out. The default for a session is its own.
            now: The video time at which the forecast begins, in seconds. The default is where the
                viewer's playback stands, or 0 before it begins. Either it or the trace's times may
                have been rounded to float32.

        Returns:
            A prediction with one row for each second that the model was trained to forecast.

        Raises:
            InputError: If `me` or `audience` has the wrong type, or `now` is not between 0 and 24
                hours. Also if the model needs a recent sample of the viewer, other viewers or
                saliency maps, and there are none at `now`.
        """
        request = Request.of(me, audience, now)
        inputs = Inputs.blank(self._needs, [request])
        inputs.fill(self._needs, request)
        return self._prediction(request, *_fetched(self._one(self._params, inputs)))

    def predict_batch(
        self,
        viewers: Iterable[Trace | Session | None],
        audience: Audience | Sequence[Audience | None] | None = None,
        now: SupportsFloat | Iterable[SupportsFloat | None] | None = None,
    ) -> list[Prediction]:
        """Forecast for many viewers at once, as `predict` does for one.

        Args:
            viewers: Each viewer's trace or session, or None for a viewer who has not begun.
            audience: One audience for all viewers, or a sequence with one for each. The default
                for a session is its own.
            now: One video time in seconds for all viewers, or one for each. None stands for
                where that viewer's playback stands.

        Returns:
            One prediction for each viewer, in the same order.

        Raises:
            InputError: If the numbers of viewers, audiences and times differ.
            BatchError: If `predict` would refuse any request. It holds the other predictions.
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
        broken = live.catch_up(viewer.log for viewer in viewers if isinstance(viewer, Session))
        requests, refused, answers = [], {}, []
        for index, given in enumerate(zip(viewers, audiences, nows, strict=True)):
            try:
                if isinstance(given[0], Session) and given[0].log in broken:
                    raise broken[given[0].log]
                requests.append(Request.of(*given))
            except InputError as error:
                refused[index] = error
                requests.append(Request.of(None, None, None))  # It only keeps the place.
        for start in range(0, len(requests), BATCH):
            own = requests[start : start + BATCH]
            inputs = Inputs.blank(self._needs, own, BATCH)
            for row, request in enumerate(own):
                try:
                    inputs.row(row).fill(self._needs, request)
                except InputError as error:
                    refused.setdefault(start + row, error)
            # The host fills the next batch while the device works on this one.
            answers.append(self._many(self._params, inputs))
            if len(answers) > 1:
                answers[-2] = _fetched(answers[-2])
        rows = (
            (seconds[row], others and jax.tree.map(operator.itemgetter(row), others))
            for seconds, others in map(_fetched, answers)
            for row in range(BATCH)
        )
        made = [self._prediction(x, *row) for x, row in zip(requests, rows, strict=False)]
        if refused:
            raise BatchError(refused, [None if k in refused else x for k, x in enumerate(made)])
        return made

    def attention(
        self,
        me: Trace | Session | None = None,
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
        request = Request.of(me, audience, now)
        inputs = Inputs.blank(self._needs, [request])
        others = inputs.fill(self._needs, request)
        weights = self._attend(self._params, inputs).get(by)
        if weights is None:
            built_in = "`crowd`, `ame_location` and `ame_hidden`" if by == "second" else "`crowd`"
            raise InputError(
                f"{self._name} has no attention over the other viewers by {by}, unlike {built_in}. "
                "A model of your own can show its weights with "
                f'self.sow("intermediates", "{NAMES[by]}", weights).'
            )
        rows = self.export.description.horizon if by == "second" else None
        names = [request.audience.name_of(viewer) for viewer in others.viewers] if others else []
        return table(np.array(weights, float)[:rows], names, inputs.slots, by, request.now)

    def _prediction(
        self, request: Request, seconds: np.ndarray, kept: dict[str, Any]
    ) -> Prediction:
        """Wrap the model's answer, keeping only the seconds that it was trained for."""
        seconds = seconds[: self.export.description.horizon]
        distant = Distant(request, seconds) if request.is_live else None
        is_own, forecast = "spread_out" not in kept, next(iter(kept.values()), None)
        return Prediction(Answer(request.now, seconds, is_own, forecast, distant))


def _answer(
    export: exports.Export, params: Params, inputs: Inputs
) -> tuple[Float[Array, "10 size"], dict[str, Any]]:
    """Return the packed seconds of a forecast, and the forecast unless it is just a mixture.

    The forecast is under "own" if it has a distribution of its own, and else under "spread_out".
    """
    window, horizon = inputs.window(Needs.of(export)), export.description.horizon
    result = forecast(export.model, params, window)
    mixture, kept = optional(result, "mixture"), {"own": result}
    if mixture is None:
        weights = export.shapes.weights(result, Situation.of(window))
        mixture, kept = spread.distribution(result, weights), {"spread_out": result}
    path = path_of(result, window.present, horizon)
    seconds = Second.of(result, mixture, path, inputs.delay, window.present.any(), horizon)
    return seconds.pack(), {} if mixture is result else kept


def _attention(export: exports.Export, params: Params, inputs: Inputs) -> dict[By, Array]:
    return attention_of(export.model, params, inputs.window(Needs.of(export)))


def _fetched(answer: tuple[Any, dict[str, Any]]) -> tuple[np.ndarray, dict[str, Any]]:
    seconds, kept = answer
    return np.asarray(seconds), kept and jax.device_get(kept)

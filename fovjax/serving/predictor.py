"""Loads an export, and forecasts from traces for one viewer or many."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat

import jax
import numpy as np

from fovjax import exports
from fovjax._runtime import compilation, devices
from fovjax.errors import BatchError, InputError, unknown
from fovjax.models.attention import NAMES, attention_of
from fovjax.models.base import Model, Params
from fovjax.models.tracing import renew
from fovjax.serving import outputs
from fovjax.serving.audience import Audience
from fovjax.serving.later_seconds import LaterSeconds
from fovjax.serving.packing import Packer, RequestArrays
from fovjax.serving.prediction import Prediction
from fovjax.serving.requests import Request, checked_inputs
from fovjax.serving.session import Session
from fovjax.traces import live
from fovjax.traces.trace import Trace

if TYPE_CHECKING:
    from pandas import DataFrame

Inputs = Mapping[str, Any]  # A `Series` or a plain array for the name of each input.

BATCH = 16  # The number of viewers that `predict_batch` sends to the device at a time.


def load(
    source: str | os.PathLike[str] = exports.PRETRAINED,
    model: Model | type[Model] | None = None,
    *,
    compass: bool | None = None,
) -> "Predictor":
    """Load a model to forecast with. No code is run from an export.

    Unless JAX has a compilation cache already, this gives it one in the user's cache folder, so
    that a process which is started again does not compile again.

    Args:
        source: The name of a shipped model, or the folder of an export. `"pretrained"` and
            `"crowd"` both name the shipped model, and a name such as `"knn"` gives that baseline.
            Write `"./knn"` for a folder that has a shipped model's name.
        model: The model's class, or an instance of it. Only an export of a model from another
            package needs it.
        compass: Give True if you are sure that longitude 0 is the centre of the picture, where most
            videos have their action. The shipped `crowd` then forecasts better with no audience.

    Returns:
        A predictor for the model.

    Raises:
        InputError: If the export is missing, damaged or from a later release, if `model` is
            needed and is missing or does not match, or if it was not trained for that `compass`.
    """
    devices.refuse_after_fork()
    compilation.keep_programs()
    if model is not None:
        renew(type(model) if isinstance(model, Model) else model)
    export = exports.load(source if isinstance(source, str) else Path(source), model)
    return Predictor(export.with_compass(compass))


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
        packer = Packer(export)

        def answer(params: Params, arrays: RequestArrays) -> outputs.Answer:
            return outputs.answer(export, params, *packer.unpack(arrays))

        def attention(params: Params, arrays: RequestArrays) -> Any:
            return attention_of(export.model, params, packer.unpack(arrays)[0])

        self.export, self._packer, self._params = export, packer, jax.device_put(export.params)
        self._answer, self._attention = jax.jit(answer), jax.jit(attention)
        batched = jax.vmap(answer, (None, 0))
        self._answer_batch = jax.jit(batched, compiler_options=compilation.for_batches())

    def session(
        self,
        audience: Audience | None = None,
        viewer: Any = None,
        *,
        share: bool = False,
        inputs: Inputs | None = None,
        **convention: Any,
    ) -> Session:
        """Begin to follow a live viewer.

        Args:
            audience: Others who have watched the video, or are watching it.
            viewer: The person's id, which keeps them out of their own audience.
            share: Whether the session's samples join the audience as they come, as a live event
                needs. They never reach the session's own forecasts.
            inputs: The named inputs of the video and of this viewing, as for `predict`. Keep a
                viewing's series up to date through the session's `inputs`.
            **convention: The units, signs and axes of the samples, as in `preset="webxr"` or
                `time_unit="ms"`. They are the options of a `Trace`.

        Returns:
            A session that has no samples yet.

        Raises:
            InputError: If `audience` has the wrong type or is missing for `share`, or if an option
                is unknown or wrong.
        """
        devices.refuse_after_fork()
        return Session(self, audience, viewer, checked_inputs(inputs), convention, share)

    def predict(
        self,
        me: Trace | Session | None = None,
        audience: Audience | None = None,
        now: SupportsFloat | None = None,
        *,
        inputs: Inputs | None = None,
    ) -> Prediction:
        """Forecast where a viewer will look in each second from `now`.

        The model gets the same window as it would in scoring. If `Model.reads_now`, as for `crowd`,
        that window's past ends exactly at `now`, and otherwise on the last frame before it.

        Args:
            me: The viewer's trace or session, or None before playback begins. No sample after `now`
                is used, unless `now` is the target of a seek back.
            audience: Others who have watched the video. If the viewer is among them, they are left
                out. The default for a session is its own.
            now: The video time at which the forecast begins, in seconds. The default is where the
                viewer's playback stands, or 0 before it begins. Either it or the trace's times may
                have been rounded to float32.
            inputs: The `fovjax.Series` or the plain array of each named input that the model
                reads. No step of a viewing's series after `now` is used. For a session, these are
                added to its own.

        Returns:
            A prediction with one row for each second that the model was trained to forecast.

        Raises:
            InputError: If `me` or `audience` has the wrong type, or `now` is not between 0 and 24
                hours. Also if the model needs a recent sample of the viewer, other viewers or an
                input, and there is none at `now`.
        """
        request = _request(me, audience, now, inputs)
        arrays = self._packer.empty([request])
        self._packer.pack(request, arrays)
        return _prediction(request, jax.tree.map(np.asarray, self._answer(self._params, arrays)))

    def predict_batch(
        self,
        viewers: Iterable[Trace | Session | None],
        audience: Audience | Sequence[Audience | None] | None = None,
        now: SupportsFloat | Iterable[SupportsFloat | None] | None = None,
        *,
        inputs: Inputs | Sequence[Inputs | None] | None = None,
    ) -> list[Prediction]:
        """Forecast for many viewers at once, as `predict` does for one.

        Args:
            viewers: Each viewer's trace or session, or None for a viewer who has not begun.
            audience: One audience for all viewers, or a sequence with one for each. The default
                for a session is its own.
            now: One video time in seconds for all viewers, or one for each. None stands for
                where that viewer's playback stands.
            inputs: One dictionary of named inputs for all viewers, or a sequence with one for each.

        Returns:
            One prediction for each viewer, in the same order.

        Raises:
            InputError: If the numbers of viewers, audiences, times and inputs differ.
            BatchError: If `predict` would refuse any request. It holds the other predictions.
        """
        requests, refused = _batch_of_requests(list(viewers), audience, now, inputs)
        predictions: list[Any] = [None] * (len(requests) + len(refused))
        indices, batches = list(requests), []
        for start in range(0, len(indices), BATCH):
            batch = indices[start : start + BATCH]
            arrays = self._packer.empty((requests[index] for index in batch), BATCH)
            for row, index in enumerate(batch):
                try:
                    self._packer.pack(requests[index], arrays.row(row))
                except InputError as error:
                    refused[index] = error
            # This call returns at once, so the host packs the next batch while the device works.
            batches.append((batch, self._answer_batch(self._params, arrays)))
        for batch, on_device in batches:
            answers = jax.tree.map(np.asarray, on_device)
            for row, index in enumerate(batch):
                if index not in refused:
                    answer = jax.tree.map(operator.itemgetter(row), answers)
                    predictions[index] = _prediction(requests[index], answer)
        if refused:
            raise BatchError(refused, predictions)
        return predictions

    def attention(
        self,
        me: Trace | Session | None = None,
        audience: Audience | None = None,
        now: SupportsFloat | None = None,
        by: str = "second",
        *,
        inputs: Inputs | None = None,
    ) -> "DataFrame":
        """Return the weights that the model gives to the other viewers in one forecast.

        For `ame_location` and `ame_hidden`, these are the weights with which each second's forecast
        averages the viewers and the model's own guess. For `crowd`, they are the weights of the
        mixture's parts.

        Your own model shows its weights with `self.sow("intermediates", "attention", weights)`.
        They are [10, others], with a column for each slot of `window.others`, and may have a last
        one for the target's own share. More leading axes, and the weights of several layers, are
        averaged. For `by="head"`, sow [heads, others] under the name "attention_heads".

        Args:
            me: The viewer's trace, as for `predict`.
            audience: Others who have watched the video.
            now: The video time at which the forecast begins, in seconds.
            by: "second" gives a row for each future second, indexed by the video time at which it
                begins. "head" gives a row for each head of an attention layer that serves all
                seconds at once, as that of `crowd` does.
            inputs: The named inputs, as for `predict`.

        Returns:
            A pandas `DataFrame`. Its first column, "(own)", is the share that goes to no other
            viewer, if the model has one. Each other viewer that the model was given has a column
            under their id, in sorted order. A missing or repeated id gets the trace's position in
            the audience, as in "[3]" or "anna[3]". With fovjax's models, each row sums to 1.

        Raises:
            InputError: If the model has no such attention, or `predict` would refuse the request.
        """
        from fovjax.serving.attention import table  # This imports pandas.

        if by not in NAMES:
            raise unknown("value of `by`", by, NAMES)
        request = _request(me, audience, now, inputs)
        arrays, about = self._packer.empty([request]), self.export.description
        others = self._packer.pack(request, arrays)
        weights = self._attention(self._params, arrays).get(by)
        if weights is None or others is None:
            built_in = "`crowd`, `ame_location` and `ame_hidden`" if by == "second" else "`crowd`"
            raise InputError(
                f"{about.model} has no attention over the other viewers by {by}, unlike "
                f"{built_in}. A model of your own can show its weights with "
                f'self.sow("intermediates", "{NAMES[by]}", weights).'
            )
        rows = about.horizon if by == "second" else None
        names = [request.audience.name_of(viewer) for viewer in others.viewers]
        return table(np.array(weights, float)[:rows], names, arrays.slots, by, request.now)


def _request(me: Any, audience: Any, now: SupportsFloat | None, inputs: Any) -> Request:
    """Check the arguments of `predict`. A session supplies the trace and the defaults."""
    if isinstance(me, Session):
        inputs = {**me.inputs, **checked_inputs(inputs)} if inputs is not None else me.inputs
        return Request.of(
            me.trace, me.audience if audience is None else audience, now, True, inputs
        )
    return Request.of(me, audience, now, False, inputs)


def _prediction(request: Request, answer: outputs.Answer) -> Prediction:
    later = LaterSeconds(request, answer.seconds) if request.is_live else None
    return Prediction(answer, request.now, later)


def _batch_of_requests(
    viewers: list[Any], audience: Any, now: Any, inputs: Any
) -> tuple[dict[int, Request], dict[int, InputError]]:
    """Check the arguments of `predict_batch`, and return the requests and the errors by index."""
    audiences = audience if isinstance(audience, Sequence) else [audience] * len(viewers)
    # An array with no axes claims to be iterable, but is one time.
    several = isinstance(now, Iterable) and getattr(now, "ndim", 1) > 0
    nows = list(now) if several else [now] * len(viewers)
    if not len(viewers) == len(audiences) == len(nows):
        raise InputError(
            f"{len(viewers)} viewers have {len(audiences)} audiences and {len(nows)} times."
        )
    named = inputs if isinstance(inputs, Sequence) else [inputs] * len(viewers)
    if len(named) != len(viewers):
        raise InputError(f"{len(viewers)} viewers have {len(named)} dictionaries of inputs.")
    # Reading the new samples of all sessions together is faster than one by one.
    broken = live.catch_up(viewer.log for viewer in viewers if isinstance(viewer, Session))
    requests, refused = {}, {}
    for index, viewer in enumerate(viewers):
        try:
            if isinstance(viewer, Session) and viewer.log in broken:
                raise broken[viewer.log]
            requests[index] = _request(viewer, audiences[index], nows[index], named[index])
        except InputError as error:
            refused[index] = error
    return requests, refused

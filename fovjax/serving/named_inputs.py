"""Checks a request's named inputs, and cuts out the steps that its window shows."""

import math

import numpy as np
from jaxtyping import Bool, Float

from fovjax.data import saliency
from fovjax.data.series import SLACK_SECONDS, InputSpec, Series, as_series
from fovjax.errors import InputError
from fovjax.geometry.frames import FPS
from fovjax.serving import clock
from fovjax.serving.requests import Request


def empty(spec: InputSpec, batch: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return zeros for an input's steps and for their mask, with the leading axes `batch`."""
    shape = *batch, spec.steps
    return np.zeros((*shape, spec.size), np.float32), np.zeros(shape, bool)


def pack(
    model: str,
    spec: InputSpec,
    request: Request,
    frame: int,
    rows: Float[np.ndarray, "steps size"],
    valid: Bool[np.ndarray, " steps"],
) -> None:
    """Write the steps of one input into empty arrays.

    Args:
        model: The model's name, for messages.
        spec: The form in which the model was trained on the input.
        request: The request.
        frame: The first frame of the window's future.
        rows: The array for the steps.
        valid: The array for their mask.

    Raises:
        InputError: If the input is missing, has another form, or does not reach the request's time.
    """
    what = f"The input {spec.name!r}"
    series = _given(model, spec.name, request, what)
    if (series.shape, series.rate) != (spec.shape, spec.rate):
        spec.check_same(
            InputSpec.of(spec.name, series, spec.of_viewing), what, f"{model} was trained on"
        )
    first = spec.first_step(frame)
    if spec.rate is not None:
        _check_reach(series, spec.of_viewing, request, what)
        if spec.of_viewing:  # A past that ends at `now` may end before its last frame.
            newest = math.floor((request.now + clock.slack(request.now)) * FPS * spec.per_frame)
            first = min(first, newest + 1 - spec.steps)
    try:
        series.copy_to(first - series.first, rows, valid)
    except InputError as error:
        raise InputError(f"{what} {error}") from None
    if series.divisor != 1:
        rows /= series.divisor


def _given(model: str, name: str, request: Request, what: str) -> Series:
    """Return the caller's value of an input. An audience may supply the saliency maps."""
    value = request.inputs.get(name)
    if value is None and name == saliency.NAME and (value := request.audience.saliency) is None:
        raise InputError("This model needs saliency maps: give Audience(..., saliency=FILE).")
    if value is None:
        raise InputError(f"{model} reads {name!r}: give inputs={{{name!r}: ...}}.")
    if isinstance(value, dict):
        raise InputError(f"{what} must be that of this one video or viewing, and not a dictionary.")
    return as_series(value, what)


def _check_reach(series: Series, of_viewing: bool, request: Request, what: str) -> None:
    """Refuse a series that is far from `now`, or a viewing's that lags behind its samples."""
    now, slack = request.now, SLACK_SECONDS + 1 / series.rate
    if of_viewing:
        now = min(now, request.me.newest) if request.me else 0
    if series.start > request.now + slack or series.end < now - slack:
        span = f"{series.start:g} to {series.end:g} s"
        raise InputError(f"{what} runs from {span}, but `now` is {request.now:g} s.")

"""Names, checks and compiles the metrics that a user writes, and tells when their code changed."""

import functools
import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax._runtime import compilation, sharded
from fovjax.errors import InputError
from fovjax.evaluation import at_instants, bitrates, fetching
from fovjax.evaluation.metrics import METRICS
from fovjax.evaluation.scorers import of_each_forecast
from fovjax.evaluation.scores import Column, MetricCode
from fovjax.evaluation.tally import Label, Sums
from fovjax.forecasts.maps import Heatmaps
from fovjax.forecasts.mixture import Mixture
from fovjax.forecasts.paths import Trajectories
from fovjax.forecasts.points import Moments
from fovjax.forecasts.truth import for_each_second
from fovjax.geometry.frames import FPS, FUTURE, Frames
from fovjax.geometry.harmonics import Normal

Function = Callable[..., Any]  # It takes a forecast and a `Truth`.

_NAME = re.compile(r"\w[\w .@%°-]{0,63}")
_OF_TILES = *fetching.HELD, *fetching.FETCHED, *bitrates.PLANNED, *bitrates.ORACLE
_TAKEN = {*METRICS, *(column.metric for column in _OF_TILES)}
_LEAF: Any = 0
# The forecasts that can be rebuilt from stored shapes, without importing anything by its name.
_KNOWN_FORECASTS = (
    Moments(_LEAF),
    Heatmaps(_LEAF),
    Trajectories(_LEAF),
    *(Mixture(_LEAF, Normal(_LEAF, _LEAF), Normal(_LEAF, _LEAF), _LEAF, x) for x in (None, _LEAF)),
)


class OwnMetrics:
    """A user's own metrics, and the compiled program that computes them.

    Each instance compiles a program of its own, so a function that was redefined, or that reads a
    global which has changed, is never run in its earlier form.

    Attributes:
        columns: One column for each metric.
        measure: The program, with the same arguments as `scorers.measure`. The two are separate, so
            that editing a user's metric does not recompile fovjax's metrics.
    """

    def __init__(self, given: Mapping[str, Function] | Iterable[Function] = ()) -> None:
        """Take functions by name, or a list of functions that go by their `__name__`.

        Raises:
            InputError: If one is not a function, or if a name is malformed or taken.
        """
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise InputError("`metrics` must be a list of functions, or map names to functions.")
        pairs = given.items() if isinstance(given, Mapping) else map(_with_its_name, given)
        self._functions = _by_name(pairs)
        self.columns = tuple(map(Column, self._functions))
        self.measure = sharded.WindowProgram(self._measure_own)
        self._codes: dict[Any, MetricCode] = {}

    def codes(self, forecast: Any) -> dict[str, MetricCode]:
        """Trace each metric on one window's forecast, or its shapes, and return its `MetricCode`.

        Raises:
            InputError: If a metric fails on this kind of forecast, or returns the wrong shape.
        """
        return {name: self._code(name, forecast) for name in self._functions}

    def is_current(self, name: str, stored: MetricCode, forecast: Any = None) -> bool:
        """Return whether the metric `name` still computes what it did when it was stored.

        `forecast` has the shapes of the model's forecast, if the model is at hand. Without it, the
        answer can be True only for fovjax's own kinds of forecast.
        """
        forecast = _rebuilt(stored) if forecast is None else forecast
        if name not in self._functions or forecast is None:
            return False
        try:
            return self._code(name, forecast).digest == stored.digest
        except InputError:  # It has changed so that it fails on this forecast.
            return False

    def _measure_own(
        self, of_members: Any, batch: Any, columns: tuple[Column, ...], per_window: bool
    ) -> list[Sums]:
        def one(forecast: Any, truth: Frames) -> Float[Array, "columns 10"]:
            return jnp.stack([self._values(x.metric, forecast, truth) for x in columns])

        forecasts, truths, _, of_video = batch
        label, values = Label("seconds", columns), of_each_forecast(one, forecasts, truths)
        return [Sums.of(label, values, truths.valid_seconds, of_video, per_window, of_members[1])]

    def _values(self, name: str, forecast: Any, truth: Frames) -> Float[Array, " 10"]:
        return for_each_second(self._functions[name], "metric", name, forecast, truth)

    def _code(self, name: str, forecast: Any) -> MetricCode:
        """Digest a metric's traced program, which covers its helpers and constants as well."""
        shapes = [list(x.shape) for x in jax.tree.leaves(forecast)]
        key = name, _kind(forecast), str(shapes)
        if key not in self._codes:
            truth = Frames(jnp.zeros((FUTURE, FPS, 3)), jnp.zeros((FUTURE, FPS), bool))
            traced = jax.jit(functools.partial(self._values, name)).trace(forecast, truth)
            self._codes[key] = MetricCode(_kind(forecast), shapes, compilation.digest(traced))
        return self._codes[key]


def imported(entries: Iterable[str]) -> dict[str, Function]:
    """Import each `package.module:function`, and return it under the name that follows the colon.

    Raises:
        InputError: If an entry has another form, cannot be imported, or has a taken name.
    """
    return _by_name((entry.rpartition(":")[2], _import(entry)) for entry in entries)


def _is_taken(name: str) -> bool:
    return name in _TAKEN or at_instants.trajectories_in(name) > 0


def _kind(forecast: Any) -> str:
    return f"{type(forecast).__module__}.{type(forecast).__qualname__}"


def _rebuilt(code: MetricCode) -> Any:
    """Return a zero forecast of the type and shapes in `code`, or None if the type is a user's."""
    arrays = [np.zeros(shape, np.float32) for shape in code.shapes]
    for known in _KNOWN_FORECASTS:
        if _kind(known) == code.forecast and len(jax.tree.leaves(known)) == len(arrays):
            return jax.tree.unflatten(jax.tree.structure(known), arrays)
    return None


def _with_its_name(function: Any) -> tuple[str, Any]:
    name = getattr(function, "__name__", "<lambda>")
    if callable(function) and name == "<lambda>":
        raise InputError("A metric in a list needs a `__name__`. Give metrics={'name': function}.")
    return name if callable(function) else str(function), function


def _by_name(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Function]:
    functions: dict[str, Function] = {}
    for name, function in pairs:
        if not callable(function):
            raise InputError(f"The metric {name!r} must be a function of a forecast and the truth.")
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise InputError(
                f"The metric's name {name!r} must be up to 64 letters, digits, spaces and any of "
                "_ . @ % ° -, and begin with a letter, a digit or _."
            )
        if _is_taken(name) or name in functions:
            other = "one of fovjax's metrics" if _is_taken(name) else "another of your metrics"
            raise InputError(f"The metric {name!r} has the name of {other}. Rename it.")
        functions[name] = function
    return functions


def _import(entry: str) -> Any:
    if ":" not in entry:
        always = " fovjax's own metrics are always scored." * _is_taken(entry)
        raise InputError(f"Name the metric {entry!r} as package.module:function.{always}")
    try:
        return pkgutil.resolve_name(entry)
    except Exception as error:  # The user's own code may raise anything.
        raise InputError(f"The metric {entry} cannot be imported: {error!r}.") from error

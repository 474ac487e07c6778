"""Defines the loop that gives a stream of forecasts to a list of scorers, and two such scorers."""

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from fovjax._runtime import groups, sharded
from fovjax.evaluation import at_instants, metrics
from fovjax.evaluation.batches import Batch
from fovjax.evaluation.forecasting import Forecasts, Step
from fovjax.evaluation.scores import Column
from fovjax.evaluation.tally import Label, Sums, Tally
from fovjax.forecasts.base import Forecast
from fovjax.forecasts.situation import Situation
from fovjax.forecasts.spread import Errors
from fovjax.geometry import instants
from fovjax.geometry.frames import Frames

Progress = Callable[[int], Any]  # It is told how many more forecasts have been scored.

_MOST_PENDING = 8  # The steps that the devices may be ahead of the host.
_CACHED_FORECASTS = 4  # The metrics of this many forecasts fit in a CPU's cache.


class Scorer(NamedTuple):
    """A pair of callbacks with which `run` scores each step of a stream of forecasts.

    Attributes:
        start: Launches the work on the devices and returns its arrays, or None to skip the step.
        collect: Receives the step's batch and those arrays later, once they are on the host.
    """

    start: Callable[[Step], Any]
    collect: Callable[[Batch, Any], Any]


def run(stream: Iterable[Step], scorers: Sequence[Scorer], advance: Progress | None = None) -> None:
    """Give every step of a stream to every scorer, while the devices work ahead of the host."""
    pending = collections.deque[tuple[Batch, list[Any]]]()

    def collect(leaving: int) -> None:
        while len(pending) > leaving:
            batch, started = pending.popleft()
            for scorer, arrays in zip(scorers, jax.device_get(started), strict=True):
                if arrays is not None:
                    scorer.collect(batch, arrays)
            if advance:
                advance(int(batch.real.sum()) * len(batch.members))

    for step in stream:
        pending.append((step.batch, [scorer.start(step) for scorer in scorers]))
        if sharded.is_only_compiling():  # Every later step has the same programs.
            return
        collect(_MOST_PENDING)
    collect(0)


def of_metrics(
    tally: Tally,
    horizons: Sequence[int],
    program: sharded.WindowProgram,
    columns: tuple[Column, ...],
    per_window: bool = False,
    audiences: Sequence[int] = (),
) -> Scorer:
    """Return a scorer that takes metrics of every member's forecasts.

    Args:
        tally: Where the metrics are added up.
        horizons: The seconds that each member of the sweep was trained for.
        program: `measure`, or another program with the same arguments.
        columns: The metrics to take.
        per_window: Whether to keep the values of single windows.
        audiences: The sizes of audience in `Step.smaller`, to score those forecasts in place of
            the ones with the whole audience.
    """

    def start(step: Step) -> list[Sums]:
        forecasts = step.smaller if audiences else step.whole
        padded = np.resize(step.batch.members, jax.tree.leaves(forecasts)[0].shape[2])
        own = np.array(horizons, np.int32)[padded], tally.weights(step.batch.members, len(padded))
        batch = forecasts, step.truths, step.presents, step.batch.of_video
        return program(own, batch, columns, per_window, effort=step.effort)

    def collect(batch: Batch, measured: list[Sums]) -> None:
        for sums in measured:
            tally.add(batch, sums, audiences or [None])

    return Scorer(start, collect)


@sharded.WindowProgram
def measure(
    of_members: tuple[Int[Array, " members"], Float[Array, " members"]],
    batch: tuple[Forecasts, Frames, Array, Array],
    columns: tuple[Column, ...],
    per_window: bool,
) -> list[Sums]:
    """Return the sums by video of the metrics in `columns`, and of the errors at instants.

    `of_members` has each member's horizon and `Tally.weights`. `batch` has the forecasts as
    [windows, audiences, members], the true frames, each `Window.present`, and `Batch.of_video`.
    """

    def one(member: tuple[Forecast, Array], truth: Frames, present: Array) -> tuple[Array, Array]:
        forecast, horizon = member
        errors = at_instants.errors(forecast, truth, present, horizon)
        return _metrics(forecast, truth, columns), errors

    (horizons, weights), (forecasts, truths, presents, of_video) = of_members, batch
    members = forecasts, jnp.broadcast_to(horizons, jax.tree.leaves(forecasts)[0].shape[:3])
    by_second, by_instant = of_each_forecast(one, members, truths, presents)
    recorded = jax.vmap(instants.of_truth)(truths)[1]
    timed = at_instants.columns_of(jax.tree.map(lambda x: x[0, 0, 0], forecasts))
    return [
        Sums.of(
            Label("seconds", columns),
            by_second,
            truths.valid_seconds,
            of_video,
            per_window,
            weights,
        ),
        Sums.of(Label("instants", timed), by_instant, recorded, of_video, per_window, weights),
    ]


def of_each_forecast(function: Callable[..., Any], forecasts: Forecasts, *truths: Any) -> Any:
    """Map `function(forecast, *truths)` over forecasts of [windows, audiences, members]."""
    # With the windows outermost, what depends on the truth alone is computed once for each.
    axes = (0, *[None] * len(truths))
    of_window = jax.vmap(jax.vmap(function, axes), axes)
    at_once = max(_CACHED_FORECASTS // jax.tree.leaves(forecasts)[0].shape[2], 1)
    return groups.in_cached_groups(lambda x: of_window(*x), (forecasts, *truths), at_once)


def _metrics(
    forecast: Forecast, truth: Frames, columns: tuple[Column, ...]
) -> Float[Array, "columns 10"]:
    rows = []
    for name in dict.fromkeys(column.metric for column in columns):
        metric, alpha_below = metrics.METRICS[name]
        if alpha_below is None:
            rows.append(metric(forecast, truth)[None])
        else:
            alphas = np.array([c.alpha for c in columns if c.metric == name], np.float32)
            rows.append(jax.vmap(metric, in_axes=(None, None, 0))(forecast, truth, alphas))
    return jnp.concatenate(rows)


def of_errors(found: list[Errors]) -> Scorer:
    """Return a scorer that appends the best member's `Errors` in each batch to a list."""
    return Scorer(
        lambda step: _errors(None, (*step.of_best[None], step.truths)),
        lambda batch, errors: found.append(jax.tree.map(lambda x: x[batch.real], errors)),
    )


@sharded.WindowProgram
def _errors(_: None, batch: tuple[Forecasts, Situation, Frames]) -> Errors:
    forecasts, situations, truths = batch
    return jax.vmap(Errors.of)(forecasts, truths, situations)

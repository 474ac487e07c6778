"""Runs a stream of forecasts past a list of scorers, and defines those of the metrics."""

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax._runtime import devices
from fovjax.data.protocol import WindowSet
from fovjax.evaluation import at_instants, metrics
from fovjax.evaluation.batches import Batch, Sums, Tally, of_each_forecast
from fovjax.evaluation.forecasting import Forecasted, Forecasts
from fovjax.evaluation.results import Kind
from fovjax.evaluation.scores import Column, Scores
from fovjax.forecasts.base import Forecast
from fovjax.forecasts.situation import Situation
from fovjax.forecasts.spread import Misses, Spread
from fovjax.geometry import instants
from fovjax.geometry.frames import Frames

Parts = dict[tuple[int | None, Kind], Scores]  # By the size of the audience and the kind of score.
Progress = Callable[[int], Any]  # It is told how many more windows have been scored.

_AHEAD = 8  # The steps that the devices may be ahead of the host.


@runtime_checkable
class Scorer(Protocol):
    """Takes some scores from each step of a stream of forecasts."""

    def measure(self, made: Forecasted) -> Any:
        """Start programs on the devices and return their arrays, or None to skip this step."""

    def add(self, batch: Batch, member: int, measured: Any) -> None:
        """Take in what `measure` returned for a batch and its first member, now on the host."""


def run(
    stream: Iterable[Forecasted], scorers: Sequence[Scorer], progress: Progress | None = None
) -> None:
    """Give every step of a stream to every scorer. The devices work on ahead of the host."""
    pending = collections.deque[tuple[Batch, int, list[Any]]]()

    def collect(leaving: int) -> None:
        while len(pending) > leaving:
            batch, member, every = pending.popleft()
            for scorer, measured in zip(scorers, jax.device_get(every), strict=True):
                if measured is not None:
                    scorer.add(batch, member, measured)
            if progress:
                progress(int(batch.real.sum()) * (member == 0))

    for made in stream:
        measured = [scorer.measure(made) for scorer in scorers]
        if devices.is_only_compiling():  # Every later step has the same programs.
            return
        pending.append((made.batch, made.member, measured))
        collect(_AHEAD)
    collect(0)


class MetricScorer:
    """Takes metrics of every member's forecasts, with the whole audience or with the smaller ones.

    Args:
        windows: The set that is scored.
        horizons: The seconds that each member was trained for.
        program: `measure`, or another program that is called in the same way.
        columns: For each kind of score that the program returns, its columns.
        audiences: The smaller sizes of audience to score, in place of the whole.
        per_window: Whether to keep the values of single windows.
    """

    def __init__(
        self,
        windows: WindowSet,
        horizons: Sequence[int],
        program: devices.WindowProgram,
        columns: dict[Kind, tuple[Column, ...]],
        audiences: Sequence[int] = (),
        per_window: bool = False,
    ) -> None:
        self._horizons, self._audiences = np.array(horizons, np.int32), audiences
        self._program, self._static = program, (columns["seconds"], per_window)
        self._tallies = {kind: Tally(windows, x, len(horizons)) for kind, x in columns.items()}

    def measure(self, made: Forecasted) -> dict[Kind, Sums]:
        """Return the sums of each kind of score."""
        members = made.member + np.arange(jax.tree.leaves(made.whole)[0].shape[2])
        forecasts = made.smaller if self._audiences else made.whole
        batch = forecasts, made.truths, made.presents, made.batch.of_video
        horizons = self._horizons.take(members, mode="wrap")
        return self._program(horizons, batch, *self._static, effort=made.effort)

    def add(self, batch: Batch, member: int, measured: dict[Kind, Sums]) -> None:
        """Add the sums to their tallies."""
        for kind, tally in self._tallies.items():
            tally.add(batch, measured[kind], member)

    def parts(self) -> Parts:
        """Return the scores."""
        sizes: Sequence[int | None] = self._audiences or [None]
        every = ((kind, tally.scores()) for kind, tally in self._tallies.items())
        return {(n, kind): x for kind, own in every for n, x in zip(sizes, own, strict=True)}


@devices.WindowProgram
def measure(
    horizons: Array, batch: tuple[Any, ...], columns: tuple[Column, ...], per_window: bool
) -> dict[Kind, Sums]:
    """Return the metrics in `columns`, and the errors at instants, summed by video.

    `horizons` has a value for each member. `batch` has the forecasts as [places, audiences,
    members], the true frames, each window's `Window.present`, and `Batch.of_video`.
    """

    def one(member: tuple[Forecast, Array], truth: Frames, present: Array) -> tuple[Array, Array]:
        forecast, horizon = member
        errors = at_instants.errors(forecast, truth, present, horizon)
        return _metrics(forecast, truth, columns), errors

    forecasts, truths, presents, of_video = batch
    members = forecasts, jnp.broadcast_to(horizons, jax.tree.leaves(forecasts)[0].shape[:3])
    by_second, by_instant = of_each_forecast(one, members, truths, presents)
    recorded = jax.vmap(instants.of_truth)(truths)[1]
    return {
        "seconds": Sums.of(by_second, truths.valid_seconds, of_video, per_window),
        "instants": Sums.of(by_instant, recorded, of_video, per_window),
    }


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


class SpreadScorer:
    """Collects how far the true frames fall from the first member's forecasts."""

    def __init__(self) -> None:
        self._misses: list[Misses] = []

    def measure(self, made: Forecasted) -> Any:
        """Return the `Misses` of each window."""
        return _misses(None, (*made.of_first[None], made.truths))

    def add(self, batch: Batch, member: int, measured: Misses) -> None:
        """Keep the misses of the places that are no padding."""
        self._misses.append(jax.tree.map(lambda x: x[batch.real], measured))

    def spread(self) -> Spread:
        """Return the spread that fits all the misses."""
        return Spread.fit(jax.tree.map(lambda *x: np.concatenate(x), *self._misses))


@devices.WindowProgram
def _misses(_: None, batch: tuple[Forecasts, Situation, Frames]) -> Misses:
    forecasts, situations, truths = batch
    return jax.vmap(Misses.of)(forecasts, truths, situations)

"""The one evaluator: any model's forecasts on a set of windows, as sums for each video."""

import functools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from fovjax import heatmaps, metrics, spread
from fovjax.data.corpus import Corpus
from fovjax.data.frames import FUTURE, Frames
from fovjax.data.protocol import WindowSet, in_batches
from fovjax.data.windows import Address, Subset, gather_truth, gather_window
from fovjax.forecasts import Forecast, Heatmaps
from fovjax.models.base import Model, Params, forecast

BATCH, SMALL_BATCH = 128, 16
SPREAD_WINDOWS = 2048

Forecasts = Any  # A `Forecast` whose arrays have a leading batch axis.


class Column(NamedTuple):
    """A metric and, if it takes one, its spanning factor."""

    metric: str
    alpha: float | None = None


class Scores(NamedTuple):
    """Sums and counts for each video, from which every mean and interval follows."""

    videos: tuple[str, ...]
    columns: tuple[Column, ...]
    sums: Float[np.ndarray, "members videos columns 10"]
    counts: Int[np.ndarray, "videos 10"]  # Windows in which that second is valid.
    windows: int

    @property
    def reach(self) -> int:
        """The longest lead time that was scored."""
        return int(np.flatnonzero(self.counts.any(axis=0))[-1]) + 1

    def by_second(self, column: Column) -> Float[np.ndarray, "members 10"]:
        """The mean at each lead time. NaN where no window reaches it."""
        counts = self.counts.sum(axis=0)
        return self._totals(column) / np.where(counts, counts, np.nan)

    def by_video(self, column: Column, seconds: int) -> Float[np.ndarray, "members videos"]:
        """Each video's sum over the valid seconds up to a lead time."""
        return self.sums[:, :, self.columns.index(column), :seconds].sum(axis=-1)

    def overall(self, column: Column, seconds: int) -> Float[np.ndarray, " members"]:
        """The mean over the valid seconds up to a lead time."""
        return self.by_video(column, seconds).sum(axis=1) / self.counts[:, :seconds].sum()

    def _totals(self, column: Column) -> Float[np.ndarray, "members 10"]:
        return self.sums[:, :, self.columns.index(column)].sum(axis=1)


class Example(NamedTuple):
    """One window's heatmaps, to look at."""

    true: Float[np.ndarray, "10 18 36"]
    predicted: Float[np.ndarray, "10 18 36"]


def columns_for(
    alphas: Sequence[float], names: Collection[str] = metrics.METRICS
) -> tuple[Column, ...]:
    """These metrics, or all, at each of the spanning factors for which they are defined."""
    return tuple(
        Column(name, alpha)
        for name, (_, below) in metrics.METRICS.items()
        for alpha in ([None] if below is None else [a for a in alphas if a < below])
        if name in names
    )


def score(
    model: Model,
    members: Sequence[Params],
    windows: WindowSet,
    columns: tuple[Column, ...],
    audience: int | None = None,
) -> Scores:
    """Score each member's parameters on every window, with all the others or so many."""
    streams = [forecasts(model, params, windows, audience) for params in members]
    return score_forecasts(streams, windows, columns)


def score_forecasts(
    members: Sequence[Iterable[Forecasts]], windows: WindowSet, columns: tuple[Column, ...]
) -> Scores:
    """Score forecasts that come as `batches` do."""
    values = (
        np.stack([_measure(one, truth, columns) for one in batch])
        for truth, *batch in zip(truths(windows), *members, strict=True)
    )
    return summed(values, windows, columns)


def summed(
    values: Iterable[Float[np.ndarray, "members batch columns 10"]],
    windows: WindowSet,
    columns: tuple[Column, ...],
) -> Scores:
    """Add up each batch's values over the valid seconds of each video."""
    sums, counts = None, np.zeros((len(windows.videos), FUTURE), int)
    for (addresses, real), batch in zip(batches(windows), values, strict=True):
        valid = np.asarray(_valid_seconds(windows.corpus, addresses)) & real[:, None]
        if sums is None:
            sums = np.zeros((len(windows.videos), len(batch), len(columns), FUTURE))
        np.add.at(counts, addresses.video, valid)
        np.add.at(sums, addresses.video, np.where(valid[:, None], batch, 0).swapaxes(0, 1))
    assert sums is not None
    return Scores(windows.videos, columns, sums.swapaxes(0, 1), counts, windows.size)


def batches(windows: WindowSet) -> Iterator[tuple[Address, np.ndarray]]:
    """Addresses in batches of one size, and which are real: the last batch ends with repeats."""
    size = BATCH if windows.size > SMALL_BATCH else SMALL_BATCH
    addresses, real = jax.device_get(_in_batches(windows.addresses, size))
    for *columns, mask in zip(*addresses, real, strict=True):
        yield Address(*columns), mask


def truths(windows: WindowSet) -> Iterator[Frames]:
    """The true future of each batch."""
    return (_truths(windows.corpus, addresses) for addresses, _ in batches(windows))


def forecasts(
    model: Model, params: Params, windows: WindowSet, audience: int | None = None
) -> Iterator[Forecasts]:
    """Of each batch. Every model is given the same random `audience` others in a window."""
    size = np.int32(2**30 if audience is None else audience)
    params = jax.device_put(params)
    return (_forecasts(model, params, windows.corpus, a, size) for a, _ in batches(windows))


def fit_spread(model: Model, params: Params, windows: WindowSet) -> Float[np.ndarray, "10 64"]:
    """How far true frames fall from the forecast: `spread.QUANTILES` of the angle, by lead time.

    A lead time that no window reaches gets the quantiles of knowing nothing.
    """
    windows = windows.thinned(SPREAD_WINDOWS)
    pairs = zip(forecasts(model, params, windows), truths(windows), strict=True)
    angles = [np.where(truth.valid, _angles(batch, truth), np.nan) for batch, truth in pairs]
    by_second = (x[~np.isnan(x)] for x in np.concatenate(angles)[: windows.size].swapaxes(0, 1))
    uniform = np.rad2deg(np.arccos(1 - 2 * spread.QUANTILES))
    quantiles = [np.quantile(x, spread.QUANTILES) if x.size else uniform for x in by_second]
    return np.array(quantiles, np.float32)


def example(model: Model, params: Params, windows: WindowSet) -> Example | None:
    """The middle window of a set, if the model forecasts heatmaps."""

    def middle(params: Params, corpus: Corpus) -> tuple[Forecast, Array]:
        address = Address(*(x[len(x) // 2] for x in windows.addresses))
        predicted = forecast(model, params, gather_window(corpus, address, model.reads))
        return predicted, heatmaps.draw(gather_truth(corpus, address))

    if not isinstance(jax.eval_shape(middle, params, windows.corpus)[0], Heatmaps):
        return None
    predicted, true = jax.jit(middle)(params, windows.corpus)
    return Example(np.asarray(true), np.asarray(predicted.values))


# Forecasting and measuring are compiled apart, so that all models share the metrics' program.
_in_batches = jax.jit(in_batches, static_argnums=1)
_truths = jax.jit(jax.vmap(gather_truth, in_axes=(None, 0)))
_angles = jax.jit(jax.vmap(metrics.frame_angles))
_valid_seconds = jax.jit(lambda corpus, addresses: _truths(corpus, addresses).seconds().valid)


@functools.partial(jax.jit, static_argnames="model")
def _forecasts(
    model: Model, params: Params, corpus: Corpus, addresses: Address, audience: Int[Array, ""]
) -> Forecasts:
    def one(address: Address) -> Forecast:
        subset = Subset(audience, jax.random.fold_in(jax.random.key(address.now), address.viewing))
        return forecast(model, params, gather_window(corpus, address, model.reads, subset=subset))

    return jax.lax.map(one, addresses, batch_size=model.windows_at_once)


@functools.partial(jax.jit, static_argnames="columns")
def _measure(
    forecasts: Forecasts, truths: Frames, columns: tuple[Column, ...]
) -> Float[Array, "batch columns 10"]:
    def one(forecast: Forecast, truth: Frames) -> Float[Array, "columns 10"]:
        rows = []
        for name in dict.fromkeys(column.metric for column in columns):
            metric, alpha_below = metrics.METRICS[name]
            if alpha_below is None:
                rows.append(metric(forecast, truth)[None])
            else:
                alphas = jnp.array([c.alpha for c in columns if c.metric == name], jnp.float32)
                rows.append(jax.vmap(metric, in_axes=(None, None, 0))(forecast, truth, alphas))
        return jnp.concatenate(rows)

    return jax.vmap(one)(forecasts, truths)

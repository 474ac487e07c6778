"""The one evaluator: any model's forecasts on a set of windows, as sums for each video."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from fovjax import heatmaps, metrics
from fovjax.data.corpus import Corpus
from fovjax.data.frames import FUTURE, Frames
from fovjax.data.protocol import WindowSet, in_batches, thinned
from fovjax.data.windows import Address, gather_truth, gather_window
from fovjax.forecasts import Forecast, Heatmaps
from fovjax.models.base import Model, Params, forecast

BATCH = 128
SPREAD_WINDOWS = 1024
SPREAD_QUANTILES = (np.arange(64) + 0.5) / 64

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

    def by_second(self, column: Column) -> Float[np.ndarray, "members 10"]:
        """The mean at each lead time. NaN where no window reaches it."""
        counts = self.counts.sum(axis=0)
        return self._totals(column) / np.where(counts, counts, np.nan)

    def overall(self, column: Column, seconds: int) -> Float[np.ndarray, " members"]:
        """The mean over the valid seconds up to a lead time."""
        return self._totals(column)[:, :seconds].sum(axis=1) / self.counts[:, :seconds].sum()

    def _totals(self, column: Column) -> Float[np.ndarray, "members 10"]:
        return self.sums[:, :, self.columns.index(column)].sum(axis=1)


class Example(NamedTuple):
    """One window's heatmaps, to look at."""

    true: Float[np.ndarray, "10 18 36"]
    predicted: Float[np.ndarray, "10 18 36"]


def columns_for(alphas: Sequence[float]) -> tuple[Column, ...]:
    """Every metric, at each of the spanning factors for which it is defined."""
    return tuple(
        Column(name, alpha)
        for name, (_, below) in metrics.METRICS.items()
        for alpha in ([None] if below is None else [a for a in alphas if a < below])
    )


def score(
    model: Model, members: Sequence[Params], windows: WindowSet, alphas: Sequence[float]
) -> Scores:
    """Score each member's parameters on every window."""
    columns = columns_for(alphas)
    sums = np.zeros((len(members), len(windows.videos), len(columns), FUTURE))
    counts = np.zeros((len(windows.videos), FUTURE), int)
    for addresses, truth in _batches(windows):
        valid = np.asarray(_valid_seconds(truth))
        np.add.at(counts, addresses.video, valid)
        for total, params in zip(sums, members, strict=True):
            forecasts = _forecasts(model, params, windows.corpus, addresses)
            values = np.asarray(_measure(forecasts, truth, columns))
            np.add.at(total, addresses.video, np.where(valid[:, None], values, 0))
    return Scores(windows.videos, columns, sums, counts, windows.size)


def fit_spread(model: Model, params: Params, windows: WindowSet) -> Float[np.ndarray, "10 64"]:
    """How far true frames fall from the forecast: `SPREAD_QUANTILES` of the angle, by lead time.

    A lead time that no window reaches gets the quantiles of knowing nothing.
    """
    windows = windows._replace(addresses=thinned(windows.addresses, SPREAD_WINDOWS))
    angles = []
    for addresses, truth in _batches(windows):
        angle = _angles(_forecasts(model, params, windows.corpus, addresses), truth)
        angles.append(np.where(truth.valid, angle, np.nan))
    by_second = (x[~np.isnan(x)] for x in np.concatenate(angles).swapaxes(0, 1))
    uniform = np.rad2deg(np.arccos(1 - 2 * SPREAD_QUANTILES))
    spread = [np.quantile(x, SPREAD_QUANTILES) if x.size else uniform for x in by_second]
    return np.array(spread, np.float32)


def example(model: Model, params: Params, windows: WindowSet) -> Example | None:
    """The middle window of a set, if the model forecasts heatmaps."""
    middle = Address(*(x[len(x) // 2, None] for x in windows.addresses))
    addresses, truth = next(_batches(windows._replace(addresses=middle)))
    forecasts = _forecasts(model, params, windows.corpus, addresses)
    if not isinstance(forecasts, Heatmaps):
        return None
    true = jax.jit(heatmaps.draw)(Frames(truth.directions[0], truth.valid[0]))
    return Example(np.asarray(true), np.asarray(Heatmaps(forecasts.logits[0]).values))


def _batches(windows: WindowSet) -> Iterator[tuple[Address, Frames]]:
    """Batches of one size. What fills up the last one has no valid frame."""
    addresses, real = jax.device_get(in_batches(windows.addresses, BATCH))
    for *columns, mask in zip(*addresses, real, strict=True):
        truth = _truths(windows.corpus, Address(*columns))
        yield Address(*columns), truth._replace(valid=truth.valid & mask[:, None, None])


# Forecasting and measuring are compiled apart, so that all models share the metrics' program.
_truths = jax.jit(jax.vmap(gather_truth, in_axes=(None, 0)))
_angles = jax.jit(jax.vmap(metrics.frame_angles))
_valid_seconds = jax.jit(lambda truth: truth.seconds().valid)


@functools.partial(jax.jit, static_argnames="model")
def _forecasts(model: Model, params: Params, corpus: Corpus, addresses: Address) -> Forecasts:
    def one(address: Address) -> Forecast:
        return forecast(model, params, gather_window(corpus, address, model.reads))

    return jax.lax.map(one, addresses, batch_size=model.windows_at_once)


@functools.partial(jax.jit, static_argnames="columns")
def _measure(
    forecasts: Forecasts, truths: Frames, columns: tuple[Column, ...]
) -> Float[Array, "batch columns 10"]:
    def one(forecast: Forecast, truth: Frames) -> Float[Array, "columns 10"]:
        rows = []
        for name, (metric, alpha_below) in metrics.METRICS.items():
            if alpha_below is None:
                rows.append(metric(forecast, truth)[None])
            else:
                alphas = jnp.array([c.alpha for c in columns if c.metric == name], jnp.float32)
                rows.append(jax.vmap(metric, in_axes=(None, None, 0))(forecast, truth, alphas))
        return jnp.concatenate(rows)

    return jax.vmap(one)(forecasts, truths)

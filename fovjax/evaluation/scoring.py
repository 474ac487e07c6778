"""Measures the metrics of forecasts on the devices, and sums them by video."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax._runtime import devices
from fovjax.data.protocol import WindowSet
from fovjax.data.windows import gather_truth
from fovjax.evaluation import metrics
from fovjax.evaluation.batches import Sums, Tally, batches
from fovjax.evaluation.extras import NO_EXTRAS, Extras
from fovjax.evaluation.forecasting import Forecasted, Forecasts
from fovjax.evaluation.scores import Column, Scores
from fovjax.forecasts import spread
from fovjax.forecasts.base import Forecast
from fovjax.geometry.frames import Frames

SPREAD_WINDOWS = 2048


def score_forecasts(
    forecasts: Forecasts,
    windows: WindowSet,
    columns: tuple[Column, ...],
    extras: Extras = NO_EXTRAS,
) -> Scores:
    """Score forecasts that are on the host, with one for each window along their first axis."""
    tally = Tally(windows.videos, columns + extras.metrics.columns, windows.viewings)
    corpus = devices.on_every_device(windows.corpus)
    for batch in batches(windows):
        own = jax.tree.map(lambda x, index=batch.windows: np.asarray(x)[index, None], forecasts)
        truths = _truths(corpus, batch.addresses)
        tally.add(batch, *measure_all((own, truths, batch.of_video), columns, 1, extras))
    return tally.scores()


def measure_all(
    batch: tuple[Forecasts, Frames, Any], columns: tuple[Column, ...], most: int, extras: Extras
) -> list[Sums]:
    """Return the sums of fovjax's metrics in `columns`, and then those of the user's, if any.

    The user's metrics are a small program apart, so that editing one never compiles fovjax's again.
    """
    sums = [measure(None, batch, columns, most, extras.per_window)]
    if extras.metrics.columns:
        sums.append(extras.metrics.measure(None, batch, most, extras.per_window))
    return sums


@devices.WindowProgram
def measure(
    _: None,
    batch: tuple[Forecasts, Frames, Array],
    columns: tuple[Column, ...],
    most: int,
    per_window: bool = False,
) -> Sums:
    """Return the metrics in `columns` for a batch of windows, summed by video.

    `Sums.measured` describes the other arguments.
    """

    def one(forecast: Forecast, truth: Frames) -> Float[Array, "columns 10"]:
        rows = []
        for name in dict.fromkeys(column.metric for column in columns):
            metric, alpha_below = metrics.METRICS[name]
            if alpha_below is None:
                rows.append(metric(forecast, truth)[None])
            else:
                alphas = np.array([c.alpha for c in columns if c.metric == name], np.float32)
                rows.append(jax.vmap(metric, in_axes=(None, None, 0))(forecast, truth, alphas))
        return jnp.concatenate(rows)

    return Sums.measured(one, batch, most, per_window)


def fit_spread(forecasts: Iterable[Forecasted], member: int = 0) -> Float[np.ndarray, "10 64"]:
    """Return how far true frames fall from a member's forecasts, as quantiles by lead time.

    The quantiles are `spread.QUANTILES` of the angle in degrees. A lead time that no window reaches
    gets those of knowing nothing.
    """
    batched = [(angles(made, member), made.batch.real) for made in forecasts]
    real = np.concatenate([np.asarray(x)[kept] for x, kept in batched])
    quantiles = spread.UNINFORMED.copy()
    for second, every in enumerate(real.swapaxes(0, 1)):
        if (known := every[~np.isnan(every)]).size:
            # NumPy sorts faster than it selects so many order statistics.
            quantiles[second] = np.quantile(np.sort(known), spread.QUANTILES)
    return quantiles.astype(np.float32)


def angles(made: Forecasted, member: int) -> Any:
    """Return the degrees from a member's forecasts to each true frame, or NaN for a gap."""
    return _angles(np.int32(member), (made.whole, made.truths))


_truths = devices.WindowProgram(jax.vmap(gather_truth, in_axes=(None, 0)))


@devices.WindowProgram
def _angles(member: Array, batch: tuple[Forecasts, Frames]) -> Float[Array, "places 10 30"]:
    forecasts, truths = batch
    own = jax.tree.map(lambda x: x[:, member], forecasts)
    return jnp.where(truths.valid, jax.vmap(metrics.frame_angles)(own, truths), jnp.nan)

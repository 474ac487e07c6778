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
from fovjax.evaluation.forecasting import Forecasted, Forecasts
from fovjax.evaluation.scores import Column, Scores
from fovjax.forecasts import spread
from fovjax.forecasts.base import Forecast
from fovjax.geometry.frames import Frames

SPREAD_WINDOWS = 2048


def score_forecasts(
    forecasts: Forecasts, windows: WindowSet, columns: tuple[Column, ...]
) -> Scores:
    """Score forecasts that are on the host, with one for each window along their first axis."""
    tally, corpus = Tally(windows.videos, columns), devices.on_every_device(windows.corpus)
    for batch in batches(windows):
        own = jax.tree.map(lambda x, index=batch.windows: np.asarray(x)[index, None], forecasts)
        truths = _truths(corpus, batch.addresses)
        tally.add(batch, measure(None, (own, truths, batch.of_video), columns, 1))
    return tally.scores()


@devices.WindowProgram
def measure(
    _: None, batch: tuple[Forecasts, Frames, Array], columns: tuple[Column, ...], most: int
) -> Sums:
    """Return the metrics in `columns` for a batch of windows, summed by video.

    `batch` has the forecasts as [windows, forecasts], the true frames, and `Batch.of_video`.

    `most` is the most forecasts that a window has in any call. It decides how many windows are
    measured side by side, so that equal forecasts get equal scores to the last bit.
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

    # With the members innermost, what depends on the truth alone is worked out once for all.
    forecasts, truths, of_video = batch
    over_members = jax.vmap(one, (0, None))
    at_once = max(devices.forecasts_at_once() // most, 1)
    values = devices.in_groups(lambda pair: over_members(*pair), (forecasts, truths), at_once)
    return Sums.of(values, truths, of_video)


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

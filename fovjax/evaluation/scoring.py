"""Measures the metrics of forecasts on the devices, and sums them by video."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax._runtime import devices
from fovjax.data.corpus import Corpus
from fovjax.data.protocol import WindowSet
from fovjax.data.windows import Address, gather_truth, gather_window
from fovjax.evaluation import at_instants, metrics
from fovjax.evaluation.batches import Sums, Tally, batches
from fovjax.evaluation.extras import NO_EXTRAS, Extras
from fovjax.evaluation.forecasting import Forecasted, Forecasts
from fovjax.evaluation.scores import Column, Scores
from fovjax.forecasts.base import Forecast
from fovjax.forecasts.situation import Situation
from fovjax.forecasts.spread import Misses, Spread
from fovjax.geometry.frames import FUTURE, Frames

SPREAD_WINDOWS = 2048


def score_forecasts(
    forecasts: Forecasts,
    windows: WindowSet,
    columns: tuple[Column, ...],
    extras: Extras = NO_EXTRAS,
) -> tuple[Scores, Scores]:
    """Score forecasts that are on the host, with one for each window along their first axis.

    Returns:
        The scores of whole seconds, and those of instants.
    """
    tally = Tally(windows.videos, columns + extras.metrics.columns, windows.viewings)
    timed = at_instants.columns_of(jax.tree.map(lambda x: x[0], forecasts))
    instants = Tally(windows.videos, timed, windows.viewings)
    corpus = devices.on_every_device(windows.corpus)
    for batch in batches(windows):
        own = jax.tree.map(lambda x, index=batch.windows: np.asarray(x)[index, None], forecasts)
        truths, presents = _truths(corpus, batch.addresses)
        tally.add(batch, *measure_all((own, truths, batch.of_video), columns, 1, extras))
        arguments = own, truths, presents, batch.of_video
        instants.add(
            batch,
            at_instants.measure(np.array([FUTURE], np.int32), arguments, 1, extras.per_window),
        )
    return tally.scores(), instants.scores()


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


def fit_spread(forecasts: Iterable[Forecasted], member: int = 0) -> Spread:
    """Return how far true frames fall from a member's forecasts, and what that depends on."""
    batched = [(misses(made, member), made.batch.real) for made in forecasts]
    real = (jax.tree.map(lambda x, kept=kept: np.asarray(x)[kept], own) for own, kept in batched)
    return Spread.fit(jax.tree.map(lambda *x: np.concatenate(x), *real))


def misses(made: Forecasted, member: int) -> Any:
    """Return the `Misses` of a member's forecasts of one batch."""
    return _misses(np.int32(member), (made.whole, made.truths, made.situations))


@devices.WindowProgram
def _truths(corpus: Corpus, addresses: Address) -> tuple[Frames, Float[Array, "places 3"]]:
    def one(address: Address) -> tuple[Frames, Float[Array, " 3"]]:
        return gather_truth(corpus, address), gather_window(corpus, address, ()).present

    return jax.vmap(one)(addresses)


@devices.WindowProgram
def _misses(member: Array, batch: tuple[Forecasts, Frames, Situation]) -> Misses:
    forecasts, truths, situations = batch
    return jax.vmap(Misses.of)(jax.tree.map(lambda x: x[:, member], forecasts), truths, situations)

"""Scores forecasts at each instant, every 0.2 s, as the papers since 2019 do."""

import re
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from fovjax._runtime import devices
from fovjax.evaluation.batches import Sums
from fovjax.evaluation.forecasting import Forecasts
from fovjax.evaluation.scores import Column
from fovjax.forecasts.base import Forecast, optional
from fovjax.forecasts.paths import path_of
from fovjax.geometry import instants
from fovjax.geometry.frames import Frames

ERROR = Column("instant_error")


def best_of(count: int) -> Column:
    """Return the column for the best of so many trajectories."""
    return Column(f"{ERROR.metric}_best_of_{count}")


def trajectories_in(metric: str) -> int:
    """Return how many trajectories a metric takes the best of, or 0 if it scores no instants."""
    found = re.fullmatch(rf"{ERROR.metric}(?:_best_of_(\d+))?", metric)
    return int(found[1] or 1) if found else 0


def columns_of(forecast: Any) -> tuple[Column, ...]:
    """Return the columns that `errors` has for one window's forecast, or for its shapes."""
    several = jax.eval_shape(lambda x: optional(x, "alternatives"), forecast)
    return (ERROR,) if several is None or len(several) == 1 else (ERROR, best_of(len(several)))


def errors(
    forecast: Forecast, truth: Frames, present: Float[Array, " 3"], horizon: Int[Array, ""]
) -> Float[Array, "columns 50"]:
    """Return the great-circle angle in degrees between forecast and truth at each instant.

    The first row is for the forecast's path. If the forecast has several trajectories, a second row
    is for the one with the least sum of angles over all instants that are scored. That choice uses
    the truth, so no player could make it.

    Args:
        forecast: The forecast for one window.
        truth: The target's true future frames.
        present: The window's `present`, from which a forecast of whole seconds is interpolated.
        horizon: The seconds that the model was trained for.
    """
    rows = [instants.errors(path_of(forecast, present, horizon), truth)]
    if len(columns_of(forecast)) > 1:
        each = instants.errors(optional(forecast, "alternatives"), truth.up_to(horizon))
        rows.append(each[jnp.argmin(each.sum(axis=-1))])
    return jnp.stack(rows)


@devices.WindowProgram
def measure(
    horizons: Int[Array, " forecasts"],
    batch: tuple[Forecasts, Frames, Array, Array],
    most: int,
    per_window: bool,
) -> Sums:
    """Return `errors` for a batch of windows, summed by video.

    `horizons` has one value for each forecast of a window. `batch` is as for `Sums.measured`, with
    each window's `Window.present` before `of_video`.
    """

    def one(member: tuple[Forecast, Array], truth: Frames, present: Array) -> Array:
        return errors(member[0], truth, present, member[1])

    forecasts, *rest = batch
    members = forecasts, jnp.broadcast_to(horizons, (len(batch[-1]), len(horizons)))
    return Sums.measured(one, (members, *rest), most, per_window, lambda x: instants.of_truth(x)[1])

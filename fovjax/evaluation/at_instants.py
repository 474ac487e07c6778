"""Scores forecasts at each instant, every 0.2 s, as the papers since 2019 do."""

import re
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from fovjax.evaluation.scores import Column
from fovjax.forecasts.base import Forecast, optional
from fovjax.forecasts.paths import path_of
from fovjax.geometry import instants
from fovjax.geometry.frames import Frames

ERROR = Column("instant_error")


def best_of(count: int) -> Column:
    """Return the column for the error of the best of `count` trajectories."""
    return Column(f"{ERROR.metric}_best_of_{count}")


def trajectories_in(metric: str) -> int:
    """Return how many trajectories a metric takes the best of, or 0 if it scores no instants."""
    found = re.fullmatch(rf"{ERROR.metric}(?:_best_of_(\d+))?", metric)
    return int(found[1] or 1) if found else 0


def columns_of(forecast: Any) -> tuple[Column, ...]:
    """Return the `Column` that names each row of `errors`, given one window's forecast."""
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
        present: The target's direction in the last past frame, or zeros if it is unknown. A
            forecast of whole seconds is interpolated from there.
        horizon: The seconds that the model was trained for.
    """
    rows = [instants.errors(path_of(forecast, present, horizon), truth)]
    if len(columns_of(forecast)) > 1:
        each = instants.errors(optional(forecast, "alternatives"), truth.up_to(horizon))
        rows.append(each[jnp.argmin(each.sum(axis=-1))])
    return jnp.stack(rows)

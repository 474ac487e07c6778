"""Holds what the exports to StableHLO and to ONNX share: outputs, their check and the files."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from fovjax import sphere
from fovjax._runtime import files
from fovjax.data.windows import Window
from fovjax.errors import InputError
from fovjax.exports import Export
from fovjax.forecasts import spread
from fovjax.forecasts.base import Forecast
from fovjax.forecasts.situation import Situation
from fovjax.geometry.tiles import Grid

TOLERANCE = 1e-3  # An exported model must be nearer than this to the live one.

_ANGLES = ("centers", "path")  # The outputs that are in degrees.


def outputs(
    export: Export, window: Window, forecast: Forecast, grid: Grid, alpha: float
) -> dict[str, Array]:
    """Return a forecast's `mean`, `centers` and `tiles` by name, as a `Prediction` has them.

    Args:
        export: The model.
        window: The model's input.
        forecast: Its forecast for that window.
        grid: The tiles and the headset.
        alpha: The viewport's spanning factor.
    """
    weights = export.shapes.weights(forecast, Situation.of(window))
    answers = {
        "mean": forecast.mean,
        "centers": jnp.stack(sphere.to_lonlat(forecast.center(jnp.float32(alpha))), axis=-1),
        "tiles": spread.distribution(forecast, weights).tiles(grid),
    }
    return {name: x[: export.description.horizon] for name, x in answers.items()}


def difference(exported: Mapping[str, Any], live: Mapping[str, Any], where: str = "") -> float:
    """Return the largest difference between two sets of outputs, with angles in radians.

    Args:
        exported: The exported model's outputs, by name.
        live: The live model's.
        where: Words for the message that say which inputs they are for.

    Raises:
        InputError: If a difference is `TOLERANCE` or more, or is NaN.
    """
    largest = 0.0
    for name, expected in live.items():
        gap = np.asarray(exported[name]) - np.asarray(expected)
        gap = np.abs(np.deg2rad(sphere.wrap(gap)) if name in _ANGLES else gap).max()
        if not gap < TOLERANCE:
            raise InputError(
                f"The exported {name} is {gap:g} off the model's{where}. Nothing was written."
            )
        largest = max(largest, float(gap))
    return largest


def signature(export: Export, grid: Grid, alpha: float, format_version: int) -> dict[str, Any]:
    """Return the fields that `signature.json` has in every format, with the data's terms."""
    return {
        "format_version": format_version,
        "model": export.description.model,
        "jax_version": jax.__version__,
        "alpha": alpha,
        "fov": grid.fov,
        "terms": {
            name: x.model_dump(include={"citation", "terms"})
            for name, x in export.description.data.items()
        },
    }


def check_folder(directory: Path, names: Collection[str]) -> None:
    """Raise an `InputError` if a folder holds any files but those that a format writes."""
    if directory.exists() and not {path.name for path in directory.iterdir()} <= set(names):
        raise InputError(f"{directory} has other files in it. Choose a new or empty folder.")


def write_files(directory: Path, contents: Mapping[str, bytes | bytearray]) -> None:
    """Write files into a folder, each in place of any that has its name."""
    for name, content in contents.items():
        with files.replacing(directory / name) as partial:
            partial.write_bytes(content)

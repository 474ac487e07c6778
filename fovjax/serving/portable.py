"""Holds the steps that the exports to StableHLO and to ONNX share, from checks to files."""

import dataclasses
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fovjax import sphere
from fovjax._runtime import files
from fovjax.errors import InputError
from fovjax.exports import Export
from fovjax.geometry.tiles import Grid
from fovjax.geometry.views import check_alpha

TOLERANCE = 1e-3  # An exported model must be nearer than this to the live one.

_SIGNATURE = "signature.json"  # A folder with this file holds an export of fovjax's.
_ANGLES = ("centers", "path")  # The outputs that are in degrees.


def prepared(export: Export, directory: Path, names: Collection[str], alpha: float) -> Export:
    """Check `alpha` and `directory`, and return `export` with its model set to use float32.

    In bfloat16, the exported and the live model would round differently, by more than `TOLERANCE`.

    Raises:
        InputError: If `alpha` is out of range, or `directory` holds anything but an earlier export
            whose files have these `names`.
    """
    check_alpha(alpha)
    files.check_overwrite(directory, names, [_SIGNATURE], whole=True)
    return dataclasses.replace(export, model=export.model.in_float32())


def difference(exported: Mapping[str, Any], live: Mapping[str, Any], where: str = "") -> float:
    """Return the largest difference between two sets of outputs, with angles in radians.

    Args:
        exported: The exported model's outputs, by name.
        live: The outputs of the same model in fovjax, by name.
        where: A phrase that names the inputs in the error message.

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
    """Return the fields of `signature.json` that both formats have, including the data licences."""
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


def write_files(directory: Path, contents: Mapping[str, bytes | bytearray]) -> None:
    """Write files into a folder, each in place of any that has its name.

    The signature goes first, so that an export which was interrupted can be written again.
    """
    for name in sorted(contents, key=lambda name: name != _SIGNATURE):
        with files.replacing(directory / name) as partial:
            partial.write_bytes(contents[name])

"""Writes a learned model as one StableHLO function of plain arrays, which runs without fovjax."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fovjax import sphere
from fovjax._runtime import files
from fovjax.data.windows import Others, Saliency, Window, assemble
from fovjax.errors import InputError
from fovjax.exports import Export
from fovjax.forecasts import spread
from fovjax.forecasts.situation import Situation
from fovjax.geometry import heatmaps
from fovjax.geometry.frames import FPS, FUTURE, PAST
from fovjax.geometry.tiles import Grid
from fovjax.geometry.views import check_alpha

FORMAT_VERSION = 1

_SPAN, _GRID = PAST + FUTURE, f"{heatmaps.ROWS}, {heatmaps.COLUMNS}"
# Each input's shape and type, and the field that a model must read to have it.
_INPUTS = {
    "past": (f"batch, {PAST}, {FPS}, 3", np.float32, None),
    "past_valid": (f"batch, {PAST}, {FPS}", bool, None),
    "time": ("batch", np.float32, None),
    "others": (f"batch, audience, {_SPAN}, 6", np.float32, "others"),
    "others_valid": (f"batch, audience, {_SPAN}", bool, "others"),
    "others_heatmap": (f"batch, {_SPAN}, {_GRID}", np.float32, "others_heatmap"),
    "saliency": (f"batch, {FUTURE}, {FPS}, {_GRID}", np.float32, "saliency"),
}
_FILES = ("model.jaxexport", "model.mlirbc", "signature.json")
_OUTPUTS = ("mean", "centers", "tiles")


def write(export: Export, directory: Path, grid: Grid, alpha: float, platform: str) -> float:
    """Export a model as StableHLO, after checking that the result agrees with the live model.

    Args:
        export: The learned model.
        directory: The folder for `model.jaxexport`, `model.mlirbc` and `signature.json`.
        grid: The tiles and the headset for the `tiles` output.
        alpha: The viewport's spanning factor for the `centers` output.
        platform: Where the function will run: "cpu", "cuda" or "tpu". The check always runs on this
            machine's platform.

    Returns:
        The largest difference from the live model that the check found.

    Raises:
        InputError: If `alpha` is out of range, the model is a baseline, the folder holds other
            files, or the check fails. Nothing is written then.
    """
    check_alpha(alpha)
    if not export.model.learned:
        raise InputError(f"{export.description.model} is a baseline. Export a learned model.")
    if directory.exists() and not {path.name for path in directory.iterdir()} <= set(_FILES):
        raise InputError(f"{directory} has other files in it. Choose a new or empty folder.")
    inputs = {k: v[:2] for k, v in _INPUTS.items() if v[2] in (None, *export.model.reads)}
    # In bfloat16, a batch and a single window round differently, by more than the check allows.
    export = dataclasses.replace(export, model=export.model.in_float32())
    shapes = export.shapes

    def one(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        window = _window(dict(zip(inputs, arrays, strict=True)), export)
        forecast = export(window)
        weights = shapes.weights(forecast, Situation.of(window))
        centers = jnp.stack(sphere.to_lonlat(forecast.center(jnp.float32(alpha))), axis=-1)
        answers = forecast.mean, centers, spread.distribution(forecast, weights).tiles(grid)
        return tuple(x[: export.description.horizon] for x in answers)

    scope, batched = jax.export.SymbolicScope(), jax.jit(jax.vmap(one))
    symbolic = functools.partial(jax.export.symbolic_shape, scope=scope)
    arguments = [jax.ShapeDtypeStruct(symbolic(shape), kind) for shape, kind in inputs.values()]
    # Traceback locations would put this machine's source paths into the file. At the default
    # precision, an accelerator would round matrix products, both in the check and in use.
    with (
        _jax_setting("jax_traceback_in_locations_limit", 0),
        _jax_setting("jax_include_full_tracebacks_in_locations", True),  # Or the limit is ignored.
        jax.default_matmul_precision("highest"),
    ):
        wanted = jax.export.export(batched, platforms=[platform])(*arguments)
        here = jax.export.default_export_platform()
        runnable = wanted if platform == here else jax.export.export(batched)(*arguments)
        stored = jax.export.deserialize(runnable.serialize()).call
        difference = _check_agreement(stored, jax.jit(one), inputs)

    signature = {
        "format_version": FORMAT_VERSION,
        "model": export.description.model,
        "platform": platform,
        "checked_on": here,
        "jax_version": jax.__version__,
        "alpha": alpha,
        "fov": grid.fov,
        "inputs": _describe_arrays(inputs, wanted.in_avals),
        "outputs": _describe_arrays(_OUTPUTS, wanted.out_avals),
        "terms": {
            name: x.model_dump(include={"citation", "terms"})
            for name, x in export.description.data.items()
        },
    }
    text = json.dumps(signature, indent=1)
    contents = wanted.serialize(), wanted.mlir_module_serialized, text.encode()
    for name, content in zip(_FILES, contents, strict=True):
        with files.replacing(directory / name) as partial:
            partial.write_bytes(bytes(content))
    return difference


def _window(arrays: dict[str, jax.Array], export: Export) -> Window:
    """Build a window from the function's inputs. Masked values are ignored, even if NaN."""
    known = arrays["past_valid"].ravel()
    past = jnp.where(known[:, None], arrays["past"].reshape(-1, 3), 0)

    def others() -> Others:
        valid = arrays["others_valid"]
        return Others(arrays["others"], valid, valid.any(axis=1)).erased()

    return assemble(
        export.model.reads,
        *(past, known, export.description.history, arrays["time"]),
        others=others,
        others_heatmap=lambda: arrays["others_heatmap"],
        saliency=lambda: Saliency(arrays["saliency"], arrays["saliency"].any(axis=(2, 3))),
    )


def _check_agreement(stored: Any, live: Any, inputs: dict[str, Any]) -> float:
    """Return the largest difference between the stored function and the live model.

    They are compared on random batches of two sizes, which the live model takes one window at a
    time. Angles are compared in radians.

    Raises:
        InputError: If a difference is 0.001 or more, or is NaN.
    """
    rng, largest = np.random.default_rng(0), 0.0
    for sizes in ({"batch": 1, "audience": 1}, {"batch": 3, "audience": 7}):
        arrays = []
        for shape, kind in inputs.values():
            values = rng.uniform(size=[sizes.get(size) or int(size) for size in shape.split(", ")])
            arrays.append(values < 0.9 if kind is bool else (values / 2).astype(kind))
        singly = zip(*map(live, *arrays), strict=True)
        for name, a, b in zip(_OUTPUTS, stored(*arrays), singly, strict=True):
            gap = np.asarray(a) - np.asarray(b)
            gap = np.abs(np.deg2rad(sphere.wrap(gap)) if name == "centers" else gap).max()
            if not gap < 1e-3:
                raise InputError(
                    f"The exported {name} is {gap:g} off the model's. Nothing was written."
                )
            largest = max(largest, float(gap))
    return largest


def _describe_arrays(names: Any, avals: Any) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "shape": [x if isinstance(x, int) else str(x) for x in aval.shape],
            "type": aval.dtype.name,
        }
        for name, aval in zip(names, avals, strict=True)
    ]


@contextlib.contextmanager
def _jax_setting(name: str, value: Any) -> Iterator[None]:
    before = getattr(jax.config, name)
    jax.config.update(name, value)
    try:
        yield
    finally:
        jax.config.update(name, before)

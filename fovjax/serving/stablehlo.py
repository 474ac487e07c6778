"""Writes a learned model as one StableHLO function of plain arrays, which runs without fovjax."""

import contextlib
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fovjax.data import saliency
from fovjax.data.model_input import Others, Window, assemble
from fovjax.data.series import Input, InputSpec
from fovjax.errors import InputError
from fovjax.exports import Export
from fovjax.geometry import heatmaps
from fovjax.geometry.frames import FPS, FUTURE, PAST
from fovjax.geometry.tiles import Grid
from fovjax.models.base import blank_window_for, specs_of
from fovjax.models.tracing import jitted_forecast
from fovjax.serving import outputs, portable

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
    if not export.model.learned:
        raise InputError(f"{export.description.model} is a baseline. Export a learned model.")
    export = portable.prepared(export, directory, _FILES, alpha)
    inputs = _inputs(export)

    def one(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        window = _window(dict(zip(inputs, arrays, strict=True)), export)
        named = outputs.exported(export, window, jnp.float32(0), grid, alpha)
        return tuple(named[name] for name in _OUTPUTS)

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

    signature = portable.signature(export, grid, alpha, FORMAT_VERSION) | {
        "platform": platform,
        "checked_on": here,
        "inputs": _describe_arrays(inputs, wanted.in_avals),
        "outputs": _describe_arrays(_OUTPUTS, wanted.out_avals),
    }
    text = json.dumps(signature, indent=1)
    contents = wanted.serialize(), wanted.mlir_module_serialized, text.encode()
    portable.write_files(directory, dict(zip(_FILES, contents, strict=True)))
    return difference


def _inputs(export: Export) -> dict[str, tuple[str, Any]]:
    """Return the shape and the type of each of the function's inputs, by name."""
    found = {k: v[:2] for k, v in _INPUTS.items() if v[2] in (None, *export.model.reads)}
    for spec in specs_of(export.model):
        if spec == saliency.SPEC and not _reads_past_maps(export):
            found[spec.name] = f"batch, {FUTURE}, {FPS}, {_GRID}", np.float32
            continue
        steps = ["batch", *[str(spec.steps)] * (spec.rate is not None)]
        found[f"input_{spec.name}"] = ", ".join([*steps, *map(str, spec.shape)]), np.float32
        found[f"valid_{spec.name}"] = ", ".join(steps), bool
    return found


def _reads_past_maps(export: Export) -> bool:
    """Return whether a model's forecast of a random window depends on the past saliency maps."""
    rng, blank = np.random.default_rng(0), blank_window_for(export.model)
    window = jax.tree.map(lambda x: rng.uniform(0.1, 0.5, x.shape).astype(x.dtype), blank)
    first = jax.device_get(jitted_forecast(export.model, export.params, window))
    window = jax.tree.map(np.copy, window)
    for array in window.inputs[saliency.NAME]:
        array[: PAST * FPS] = 0
    second = jitted_forecast(export.model, export.params, window)
    return not jax.tree.all(jax.tree.map(np.array_equal, first, second))


def _window(arrays: dict[str, jax.Array], export: Export) -> Window:
    """Build a window from the function's inputs. Masked values are ignored, even if NaN."""
    known = arrays["past_valid"].ravel()
    past = jnp.where(known[:, None], arrays["past"].reshape(-1, 3), 0)

    def others() -> Others:
        valid = arrays["others_valid"]
        return Others(arrays["others"], valid, valid.any(axis=1)).erased()

    def named(spec: InputSpec) -> Input:
        if spec == saliency.SPEC and spec.name in arrays:  # These are the future's maps alone.
            maps = jnp.pad(arrays[spec.name].reshape(-1, spec.size), ((spec.past, 0), (0, 0)))
            return spec.shaped(maps, maps.any(axis=1))
        rows = arrays[f"input_{spec.name}"].reshape(spec.steps, spec.size)
        valid = arrays[f"valid_{spec.name}"].reshape(spec.steps)
        return spec.shaped(jnp.where(valid[:, None], rows, 0), valid)

    return assemble(
        export.model.reads,
        *(past, known, export.description.history, arrays["time"]),
        audience_lead=export.description.audience_lead,
        others=others,
        others_heatmap=lambda: arrays["others_heatmap"],
        inputs={spec: named(spec) for spec in specs_of(export.model)},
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
        a, b = (dict(zip(_OUTPUTS, x, strict=True)) for x in (stored(*arrays), singly))
        largest = max(largest, portable.difference(a, b))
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

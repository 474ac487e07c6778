"""Defines what the graph computes: a forecast from a player's samples and a slice of others."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jaxtyping import Array, Bool, Float, Int

from fovjax import sphere
from fovjax.data.roster import MAX_OTHERS, STRETCH
from fovjax.data.viewing import MAX_SECONDS
from fovjax.data.windows import Others, assemble
from fovjax.exports import Export
from fovjax.forecasts.paths import path_of
from fovjax.geometry import instants
from fovjax.geometry.frames import FPS, FUTURE, PAST, summarise
from fovjax.geometry.tiles import Grid
from fovjax.serving import portable
from fovjax.serving.audience import NO_DATA, SLICE_FRAMES, SLICE_UNIT
from fovjax.serving.onnx import history
from fovjax.serving.onnx.graph import Graph
from fovjax.serving.onnx.translation import translate

OUTPUTS = ("mean", "centers", "path", "tiles")


class _Request(NamedTuple):
    """What is left of the samples and of `now` once no time needs float64 any more.

    Attributes:
        past: The viewer's direction in each frame of the last 10 s.
        known: Which of those frames are valid.
        time: The video time of the window's first future frame.
        start: The index in the slice of the window's first past frame.
        lead: The seconds from the window's last past frame to `now`, as the model's path counts.
        is_in_range: Whether `now` lies between 0 and 24 hours.
    """

    past: Float[Array, "300 3"]
    known: Bool[Array, " 300"]
    time: Float[Array, ""]
    start: Int[Array, ""]
    lead: Float[Array, ""]
    is_in_range: Bool[Array, ""]


def build(export: Export, grid: Grid, alpha: float) -> onnx.ModelProto:
    """Return the ONNX model of an export, with the inputs and outputs that docs/onnx.md lists.

    Args:
        export: A model that reads neither heatmaps nor saliency.
        grid: The tiles and the headset for the `tiles` output.
        alpha: The viewport's spanning factor for the `centers` output.

    Raises:
        InputError: If the model uses a primitive that cannot be translated.
    """
    graph = Graph()
    no_samples = np.full((history.MAX_SAMPLES, 3), np.nan)
    nobody = np.full((min(export.description.max_others, MAX_OTHERS), SLICE_FRAMES, 2), NO_DATA)
    samples = graph.padded_input("samples", "count", no_samples, keep_last=True)
    now = graph.input([1], np.float64, "now")
    audience = graph.padded_input("audience", "slots", nobody.astype(np.int16), keep_last=False)
    # The two halves are traced apart, as a model that is traced in float64 computes in it.
    with jax.enable_x64(True):
        request = translate(graph, functools.partial(_request, export), samples, now)
    outputs = translate(graph, functools.partial(_answer, export, grid, alpha), request, audience)
    return graph.model({name: outputs[name] for name in OUTPUTS})


def _request(export: Export, samples: Float[Array, "rows 3"], now: Float[Array, " 1"]) -> _Request:
    now, reads_now = now[0], export.model.reads_now
    frame = history.frame_at(now) + reads_now
    start = frame - STRETCH * jnp.floor(now / (STRETCH / FPS))
    return _Request(
        *history.past_of(samples, now, export.description.history, reads_now),
        time=jnp.float32(frame / FPS),
        start=jnp.int32(start),
        lead=jnp.float32(0 if reads_now else now - (frame - 1) / FPS),
        is_in_range=(now >= 0) & (now <= MAX_SECONDS),
    )


def _answer(
    export: Export,
    grid: Grid,
    alpha: float,
    request: _Request,
    audience: Int[Array, "slots frames 2"],
) -> dict[str, Array]:
    """Return the graph's outputs by name. All are NaN where `predict` would refuse the request."""
    model, horizon = export.model, export.description.horizon
    others, has_audience = _others(audience, request.start)
    past = request.past, request.known, export.description.history, request.time
    window = assemble(model.reads, *past, others=lambda: others)
    forecast = export(window)

    path = path_of(forecast, window.present, horizon)
    onward = jnp.concatenate([path[1:], path[-1:]]) - path
    path = (path + request.lead * instants.PER_SECOND * onward)[: horizon * instants.PER_SECOND + 1]
    outputs = portable.outputs(export, window, forecast, grid, alpha)
    outputs["path"] = jnp.stack(sphere.to_lonlat(path), axis=-1)

    is_served = request.is_in_range
    if "history" not in model.can_lack:
        is_served &= request.known.any()
    if model.reads_audience and "audience" not in model.can_lack:
        is_served &= has_audience
    return {name: jnp.where(is_served, x, jnp.nan) for name, x in outputs.items()}


def _others(
    audience: Int[Array, "slots frames 2"], start: Int[Array, ""]
) -> tuple[Others, Bool[Array, ""]]:
    """Summarise the 20 s of a slice from an index, and say whether anybody watched the last 10."""
    lon, lat = jnp.unstack(jnp.float32(audience), axis=-1)
    present = lat.max(axis=1) > NO_DATA
    lon, lat = (
        jax.lax.dynamic_slice_in_dim(x, start, (PAST + FUTURE) * FPS, 1).reshape(len(x), -1, FPS)
        for x in (lon, lat)
    )
    directions = sphere.from_lonlat(lon * SLICE_UNIT, lat * SLICE_UNIT)
    others = Others(*summarise(directions, lat > NO_DATA), present)
    return others, lat[:, PAST:].max() > NO_DATA

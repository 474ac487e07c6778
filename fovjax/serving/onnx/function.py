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
from fovjax.serving.onnx.graph import Graph, Tensor, Value, ints
from fovjax.serving.onnx.translation import translate
from fovjax.traces.live import MOST_ROWS

OUTPUTS = ("mean", "centers", "path", "tiles")

_END = ints(np.iinfo(np.int32).max)


class _Request(NamedTuple):
    """What is left of the samples and of `now` once no time needs float64 any more.

    Attributes:
        past: The viewer's direction in each frame of the last 10 s.
        known: Which of those frames are valid.
        paused: Whether the viewer is shown as paused.
        time: The video time of the window's first future frame.
        stretch: The number of the stretch of 10 s in which `now` lies, counted from 0.
        start: The index in the slice of the window's first past frame.
        lead: The seconds from the window's last past frame to `now`, as the model's path counts.
        is_in_range: Whether `now` lies between 0 and 24 hours.
    """

    past: Float[Array, "300 3"]
    known: Bool[Array, " 300"]
    paused: Bool[Array, ""]
    time: Float[Array, ""]
    stretch: Float[Array, ""]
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
    samples = graph.input(["count", 3], np.float64, "samples")
    now = graph.input([1], np.float64, "now")
    audience = _padded(graph, graph.input(["slots", SLICE_FRAMES, 2], np.int16, "audience"), export)
    # The two halves are traced apart, as a model that is traced in float64 computes in it.
    with jax.enable_x64(True):
        request = translate(graph, functools.partial(_request, export), log_of(graph, samples), now)
    outputs = translate(graph, functools.partial(_answer, export, grid, alpha), request, audience)
    return graph.model({name: outputs[name] for name in OUTPUTS})


def log_of(graph: Graph, samples: Tensor) -> history.Log:
    """Apply the rules of playback to the rows that need them.

    A graph cannot branch, but it can slice. So the rules get only the last row of a plain log.
    """
    least = len(history.PADDING)

    def cut(x: Tensor, start: Value, end: Value = _END) -> Tensor:
        return graph.op("Slice", [x, start, end], ())

    samples = graph.joined(cut(samples, ints(-MOST_ROWS)), history.PADDING, least)
    plain, start, split = translate(graph, history.divided, samples)
    rest = graph.joined(cut(samples, split), history.PADDING, least)
    log = translate(graph, history.played, rest)
    return log._replace(rows=graph.joined(cut(plain, start, split), log.rows, least))


def _padded(graph: Graph, audience: Tensor, export: Export) -> Tensor:
    """Return a slice as float32, with as many slots as the model reads. Unity has no int16."""
    slots = min(export.description.max_others, MAX_OTHERS)
    nobody = np.full((slots, SLICE_FRAMES, 2), NO_DATA, np.float32)
    given = graph.op("Cast", [audience], (), np.float32, to=onnx.TensorProto.FLOAT)
    padded = graph.op("Concat", [given, nobody], (), axis=0)
    cut = graph.op("Slice", [padded, ints(0), ints(slots)], ())
    return graph.op("Reshape", [cut, ints(*nobody.shape)], nobody.shape)


def _request(export: Export, log: history.Log, now: Float[Array, " 1"]) -> _Request:
    now, reads_now = now[0], export.model.reads_now
    past, known, paused, frame = history.past_of(log, now, export.description.history, reads_now)
    stretch = jnp.floor(now / (STRETCH / FPS))
    return _Request(
        past,
        known,
        paused,
        time=jnp.float32(frame / FPS),
        stretch=jnp.float32(stretch),
        start=jnp.int32(frame - STRETCH * stretch),
        lead=jnp.float32(0 if reads_now else now - (frame - 1) / FPS),
        is_in_range=(now >= 0) & (now <= MAX_SECONDS),
    )


def _answer(
    export: Export,
    grid: Grid,
    alpha: float,
    request: _Request,
    audience: Float[Array, "slots frames 2"],
) -> dict[str, Array]:
    """Return the graph's outputs by name. All are NaN where `predict` would refuse the request."""
    model, horizon = export.model, export.description.horizon
    others, has_audience = _others(audience, request.stretch, request.start)
    past = request.past, request.known, export.description.history, request.time
    window = assemble(model.reads, *past, paused=request.paused, others=lambda: others)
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
    audience: Float[Array, "slots frames 2"], stretch: Float[Array, ""], start: Int[Array, ""]
) -> tuple[Others, Bool[Array, ""]]:
    """Summarise the 20 s of a slice from an index, and say whether anybody watched the last 10.

    A slot that is marked for another stretch counts as empty. One with no mark is trusted.
    """
    lon, lat = jnp.unstack(audience, axis=-1)
    is_marked = (lat[:, -1] == NO_DATA) & (lon[:, -1] > 0)
    present = (lat.max(axis=1) > NO_DATA) & (~is_marked | (lon[:, -1] == stretch + 1))
    lon, lat = (
        jax.lax.dynamic_slice_in_dim(x, start, (PAST + FUTURE) * FPS, 1).reshape(len(x), -1, FPS)
        for x in (lon, lat)
    )
    valid = (lat > NO_DATA) & present[:, None, None]
    directions = sphere.from_lonlat(lon * SLICE_UNIT, lat * SLICE_UNIT)
    others = Others(*summarise(directions, valid), present)
    return others, valid[:, PAST:].any()

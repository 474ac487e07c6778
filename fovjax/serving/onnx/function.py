"""Defines what the graph computes: a forecast from a player's samples and an `Audience.slice`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jaxtyping import Array, Float

from fovjax.data.model_input import assemble
from fovjax.data.roster import MAX_OTHERS
from fovjax.exports import Export
from fovjax.geometry.frames import FPS
from fovjax.geometry.tiles import Grid
from fovjax.serving import outputs, slices
from fovjax.serving.onnx import history
from fovjax.serving.onnx.graph import Graph, Tensor, Value, ints
from fovjax.serving.onnx.translation import translate
from fovjax.traces.live import MOST_ROWS

OUTPUTS = ("mean", "centers", "path", "tiles")

_END = ints(np.iinfo(np.int32).max)


def build(export: Export, grid: Grid, alpha: float) -> onnx.ModelProto:
    """Return the ONNX model of an export, with the inputs and outputs that docs/onnx.md lists.

    Args:
        export: A model that reads neither heatmaps nor named inputs.
        grid: The tiles and the headset for the `tiles` output.
        alpha: The viewport's spanning factor for the `centers` output.

    Raises:
        InputError: If the model uses a primitive that cannot be translated.
    """
    graph = Graph()
    samples = graph.input(["count", 3], np.float64, "samples")
    now = graph.input([1], np.float64, "now")
    audience = graph.input(["slots", slices.FRAMES, 2], np.int16, "audience")
    past_of = functools.partial(history.past_of, export.description.history, export.model.reads_now)
    # The past is traced apart from the model, which would otherwise compute in float64 too.
    with jax.enable_x64(True):
        past = translate(graph, past_of, log_of(graph, samples), now)
    audience = _padded(graph, audience, min(export.description.max_others, MAX_OTHERS))
    named = translate(graph, functools.partial(_forecast, export, grid, alpha), past, audience)
    return graph.model({name: named[name] for name in OUTPUTS})


def log_of(graph: Graph, samples: Tensor) -> history.Log:
    """Add the nodes that handle pauses, seeks and lost tracking in a player's samples.

    `history.played` does that, but is slow and changes nothing in a log that has none of them.
    Unity's runtime cannot branch, so the samples are split at a computed index, and `played` gets
    only the second part. For a log that needs no handling, that part is just the last row.
    """
    least = len(history.PADDING)

    def cut(x: Tensor, start: Value, end: Value = _END) -> Tensor:
        return graph.op("Slice", [x, start, end], ())

    samples = graph.joined(cut(samples, ints(-MOST_ROWS)), history.PADDING, least)
    plain, start, split = translate(graph, history.divided, samples)
    rest = graph.joined(cut(samples, split), history.PADDING, least)
    log = translate(graph, history.played, rest)
    return log._replace(rows=graph.joined(cut(plain, start, split), log.rows, least))


def _padded(graph: Graph, audience: Tensor, slots: int) -> Tensor:
    """Pad or cut an audience's slice to a number of slots, in float32 as Unity has no int16."""
    nobody = np.full((slots, slices.FRAMES, 2), slices.NO_DATA, np.float32)
    given = graph.op("Cast", [audience], (), np.float32, to=onnx.TensorProto.FLOAT)
    padded = graph.op("Concat", [given, nobody], (), axis=0)
    cut = graph.op("Slice", [padded, ints(0), ints(slots)], ())
    return graph.op("Reshape", [cut, ints(*nobody.shape)], nobody.shape)


def _forecast(
    export: Export,
    grid: Grid,
    alpha: float,
    past: history.Past,
    audience: Float[Array, "slots frames 2"],
) -> dict[str, Array]:
    """Return the graph's outputs by name. All are NaN where `predict` would refuse the request."""
    model, (others, is_watched) = export.model, slices.decode(audience, past.stretch, past.frame)
    window = assemble(
        model.reads,
        *(past.directions, past.known, export.description.history, past.frame / FPS),
        paused=past.paused,
        audience_lead=export.description.audience_lead,
        others=lambda: others,
    )
    is_served = past.is_in_range
    if "history" not in model.can_lack:
        is_served &= past.known.any()
    if export.needs_others_from is not None:
        is_served &= is_watched[export.needs_others_from :].any()
    named = outputs.exported(export, window, past.delay, grid, alpha)
    return {name: jnp.where(is_served, x, jnp.nan) for name, x in named.items()}

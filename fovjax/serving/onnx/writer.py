"""Writes a model's ONNX graph and its test vectors, after checking the graph against `predict`."""

import json
import os
from typing import Any

import jax
import numpy as np
import onnx
import onnxruntime

from fovjax import exports
from fovjax._runtime.files import local_path
from fovjax.data.roster import MAX_OTHERS
from fovjax.errors import InputError
from fovjax.geometry.tiles import Grid
from fovjax.geometry.views import ALPHA
from fovjax.serving import portable
from fovjax.serving.onnx import function, vectors
from fovjax.serving.onnx.graph import OPSET
from fovjax.traces.live import MOST_ROWS

FORMAT_VERSION = 1

_FILES = ("model.onnx", "signature.json", "vectors.json", "vectors.bin")
_GRID = Grid(6, 12)


def write(
    export: exports.Export,
    directory: str | os.PathLike[str],
    grid: Grid = _GRID,
    alpha: float = ALPHA,
) -> float:
    """Export a model to ONNX, after checking that ONNX Runtime agrees with `Predictor.predict`.

    Flax's dense, normalisation, attention, recurrent, convolution and pooling layers all translate,
    and so do indexing, sorting, `scan`, `while_loop` and `cond`. Whatever does not depend on the
    inputs is computed during the export, and may use any primitive.

    The graph reads the first `max_others` viewers of an `Audience.slice`. If the audience is larger
    and its viewers watched different parts of the video, `predict` may choose other viewers. With
    64 slots, that happens only in the last two frames before a multiple of 10 s. A viewer with no
    data in the slice is not `present` in the graph, but is `present` with no `valid` second in
    `predict`. So a model should mask by `valid`.

    Args:
        export: The model, which must read neither heatmaps nor named inputs.
        directory: The folder for `model.onnx`, `signature.json`, `vectors.json` and `vectors.bin`.
        grid: The tiles and the headset for the `tiles` output. The default has 6 x 12 tiles.
        alpha: The viewport's spanning factor for the `centers` output.

    Returns:
        The largest difference from `predict` that the check found, with angles in radians.

    Raises:
        InputError: If `alpha` is out of range, the folder holds other files, or the check fails.
            Also if the model reads heatmaps, inputs or over 64 other viewers, computes in 16-bit
            floats, or uses a primitive with no translation, such as `fft`. Nothing is written then.
    """
    _check_inputs(export)
    directory = local_path(directory)
    export = portable.prepared(export, directory, _FILES, alpha)
    # By default, an accelerator would round the products in the graph's constants and the answers.
    with jax.default_matmul_precision("highest"):
        model, cases = function.build(export, grid, alpha), vectors.cases(export, grid, alpha)
    signature: dict[str, Any] = portable.signature(export, grid, alpha, FORMAT_VERSION) | {
        "opset": OPSET,
        "max_samples": MOST_ROWS,
        "inputs": list(map(_describe, model.graph.input)),
        "outputs": list(map(_describe, model.graph.output)),
    }
    model.producer_name, model.producer_version = "fovjax", exports.VERSION
    onnx.helper.set_model_props(model, {"signature": json.dumps(signature)})
    content = model.SerializeToString()
    session = _open(content)
    difference = max(_difference(session, case) for case in cases)
    text = json.dumps(signature, indent=1)
    contents = content, text.encode(), *vectors.as_files(cases, FORMAT_VERSION)
    portable.write_files(directory, dict(zip(_FILES, contents, strict=True)))
    return difference


def _check_inputs(export: exports.Export) -> None:
    """Raise an `InputError` if a model reads heatmaps, inputs or over `MAX_OTHERS` viewers."""
    name, most = export.description.model, export.description.max_others
    if maps := sorted(set(export.model.reads) - {"others"}):
        raise InputError(
            f"{name} reads {' and '.join(maps)}, and the ONNX graph is given only trajectories. "
            "A learned model that reads those can be exported to StableHLO."
        )
    if export.model.reads_audience and most > MAX_OTHERS:
        raise InputError(
            f"{name} was trained with up to {most} other viewers, and an audience's slice holds "
            f"{MAX_OTHERS}. Train it with max_others={MAX_OTHERS}, or export to StableHLO."
        )


def _open(content: bytes) -> Any:
    """Load a graph into ONNX Runtime.

    Raises:
        InputError: If the runtime lacks an operator for some type. Its message names the node, and
            a node is named after the JAX primitive that it came from.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # The arrays are small, and more threads would only spin.
    try:
        return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # The runtime's errors have no other base class.
        raise InputError(f"ONNX Runtime refuses the graph. Nothing was written. {error}") from error


def _difference(session: Any, case: vectors.Case) -> float:
    """Return the largest difference between the graph's outputs and `predict`'s for one case.

    Raises:
        InputError: If it is too large, or the graph answers a request that `predict` refuses.
    """
    outputs = dict(zip(function.OUTPUTS, session.run(None, case.inputs), strict=True))
    if not case.outputs and not all(np.isnan(x).all() for x in outputs.values()):
        raise InputError(
            f'The graph answers the case "{case.name}", which the model refuses. '
            "Nothing was written."
        )
    return portable.difference(outputs, case.outputs, f' in the case "{case.name}"')


def _describe(value: onnx.ValueInfoProto) -> dict[str, Any]:
    tensor = value.type.tensor_type
    return {
        "name": value.name,
        "shape": [x.dim_param or x.dim_value for x in tensor.shape.dim],
        "type": onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name,
    }

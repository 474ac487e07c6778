"""Writes a model's ONNX graph and its test vectors, after checking the graph against `predict`."""

import dataclasses
import json
import os
from collections.abc import Sequence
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
from fovjax.geometry.views import ALPHA, check_alpha
from fovjax.serving import portable
from fovjax.serving.onnx import function
from fovjax.serving.onnx.cases import Case, cases
from fovjax.serving.onnx.graph import OPSET
from fovjax.traces.live import MOST_ROWS

FORMAT_VERSION = 1

_FILES = ("model.onnx", "signature.json", "vectors.json", "vectors.bin")
_GRID = Grid(6, 12)
_ALIGNMENT = 8  # JavaScript can view bytes as float64 only from a multiple of this.


def write(
    export: exports.Export,
    directory: str | os.PathLike[str],
    grid: Grid = _GRID,
    alpha: float = ALPHA,
) -> float:
    """Export a model to ONNX, after checking that ONNX Runtime agrees with `Predictor.predict`.

    Args:
        export: The model, which must read neither heatmaps nor saliency.
        directory: The folder for `model.onnx`, `signature.json`, `vectors.json` and `vectors.bin`.
        grid: The tiles and the headset for the `tiles` output. The default has 6 x 12 tiles.
        alpha: The viewport's spanning factor for the `centers` output.

    Returns:
        The largest difference from `predict` that the check found, with angles in radians.

    Raises:
        InputError: If `alpha` is out of range, the model reads what the graph is not given or uses
            a primitive that cannot be translated, the folder holds other files, or the check
            fails. Nothing is written then.
    """
    check_alpha(alpha)
    _check_inputs(export)
    directory = local_path(directory)
    portable.check_folder(directory, _FILES)
    export = dataclasses.replace(export, model=export.model.in_float32())
    # By default, an accelerator would round the products in the graph's constants and the answers.
    with jax.default_matmul_precision("highest"):
        model, requests = function.build(export, grid, alpha), cases(export, grid, alpha)
    signature: dict[str, Any] = portable.signature(export, grid, alpha, FORMAT_VERSION) | {
        "opset": OPSET,
        "max_samples": MOST_ROWS,
        "inputs": list(map(_describe, model.graph.input)),
        "outputs": list(map(_describe, model.graph.output)),
    }
    model.producer_name, model.producer_version = "fovjax", exports.VERSION
    onnx.helper.set_model_props(model, {"signature": json.dumps(signature)})
    content = model.SerializeToString()

    session, shapes = _open(content), {x["name"]: x["shape"] for x in signature["outputs"]}
    refused = {name: np.full(shape, np.nan) for name, shape in shapes.items()}
    difference = max(_difference(session, case) for case in requests)
    index, arrays = _vectors([x._replace(outputs=x.outputs or refused) for x in requests])
    contents = content, json.dumps(signature, indent=1).encode(), index, arrays
    portable.write_files(directory, dict(zip(_FILES, contents, strict=True)))
    return difference


def _check_inputs(export: exports.Export) -> None:
    """Raise an `InputError` if a model reads more than samples and a slice can give it."""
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
        InputError: If that lacks an operator for some type. Its message names the node, and a node
            is named after its primitive.
    """
    try:
        return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    except Exception as error:  # The runtime's errors have no other base class.
        raise InputError(f"ONNX Runtime refuses the graph. Nothing was written. {error}") from error


def _difference(session: Any, case: Case) -> float:
    """Return the largest difference between the graph's outputs and `predict`'s for one case.

    Raises:
        InputError: If it is too large, or the graph answers a request that `predict` refuses.
    """
    outputs = dict(zip(function.OUTPUTS, session.run(None, case.inputs), strict=True))
    if case.outputs:
        return portable.difference(outputs, case.outputs, f' in the case "{case.name}"')
    if not all(np.isnan(x).all() for x in outputs.values()):
        raise InputError(
            f'The graph answers the case "{case.name}", which the model refuses. '
            "Nothing was written."
        )
    return 0.0


def _vectors(requests: Sequence[Case]) -> tuple[bytes, bytes]:
    """Return the content of `vectors.json`, and that of `vectors.bin`, into which it points."""
    arrays, offsets = bytearray(), dict[bytes, int]()

    def stored(array: np.ndarray) -> dict[str, Any]:
        content = array.astype(array.dtype.newbyteorder("<")).tobytes()
        if content not in offsets:  # Many cases share a slice.
            offsets[content] = len(arrays)
            arrays.extend(content + bytes(-len(content) % _ALIGNMENT))
        return {"type": array.dtype.name, "shape": array.shape, "offset": offsets[content]}

    entries = [
        {
            "name": name,
            "inputs": {key: stored(x) for key, x in inputs.items()},
            "outputs": {key: stored(x.astype(np.float32)) for key, x in outputs.items()},
        }
        for name, inputs, outputs in requests
    ]
    index = {"format_version": FORMAT_VERSION, "tolerance": portable.TOLERANCE, "cases": entries}
    return json.dumps(index, indent=1).encode(), bytes(arrays)


def _describe(value: onnx.ValueInfoProto) -> dict[str, Any]:
    tensor = value.type.tensor_type
    return {
        "name": value.name,
        "shape": [x.dim_param or x.dim_value for x in tensor.shape.dim],
        "type": onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name,
    }

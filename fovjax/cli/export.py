"""`fovjax export` writes a model as StableHLO or ONNX."""

import argparse

from fovjax import exports
from fovjax.errors import InputError
from fovjax.geometry.tiles import Grid
from fovjax.serving import stablehlo


def run(arguments: argparse.Namespace) -> None:
    """Write the model, and print how closely the result agrees with the live model."""
    if arguments.format == "onnx" and arguments.platform:
        raise InputError("An ONNX graph is the same for every platform. Leave out --platform.")
    (rows, columns), out = arguments.tiles, arguments.out
    export = exports.load(arguments.model).with_compass(arguments.compass)
    grid = Grid(rows, columns, arguments.fov)
    if arguments.format == "onnx":
        from fovjax.serving.onnx import writer  # It needs the extra `onnx`.

        difference = writer.write(export, out, grid, arguments.alpha)
    else:
        platform = arguments.platform or "cpu"
        difference = stablehlo.write(export, out, grid, arguments.alpha, platform)
    print(f"{out}: written, and within {difference:.1g} of the live model. See signature.json.")

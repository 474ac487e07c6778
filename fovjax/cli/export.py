"""`fovjax export` writes a model as StableHLO or ONNX."""

import argparse

from fovjax.cli.arguments import MODEL_HELP, add_path, add_viewport
from fovjax.errors import InputError

HELP = "write a model as StableHLO or ONNX"
DESCRIPTION = """Write a model so that it runs without fovjax. StableHLO is one function from masked
window arrays to mean, centres and tiles, for any batch and audience size. ONNX is one graph from a
player's samples and a slice of an audience to directions and tiles, and comes with test vectors.
Either is checked against the live model first."""
EXAMPLE = "fovjax export crowd --format onnx --out crowd_onnx --tiles 6x12"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `fovjax export` to its parser."""
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add_path(parser, "--out", "DIR", required=True)
    add("--format", default="stablehlo", choices=("stablehlo", "onnx"), help="(%(default)s)")
    add_viewport(parser, tiles="6x12")
    add("--platform", choices=("cpu", "cuda", "tpu"), help="where StableHLO will run (cpu)")


def run(arguments: argparse.Namespace) -> None:
    """Write the model, and print how closely the result agrees with the live model.

    Raises:
        InputError: If the model cannot be loaded, the grid is invalid, the extra `onnx` is needed
            and missing, or the format's `write` refuses.
    """
    if arguments.format == "onnx" and arguments.platform:
        raise InputError("An ONNX graph is the same for every platform. Leave out --platform.")
    from fovjax import exports
    from fovjax.geometry.tiles import Grid

    (rows, columns), out = arguments.tiles, arguments.out
    export, grid = exports.load(arguments.model), Grid(rows, columns, arguments.fov)
    if arguments.format == "onnx":
        from fovjax.serving.onnx import writer

        difference = writer.write(export, out, grid, arguments.alpha)
    else:
        from fovjax.serving import stablehlo

        platform = arguments.platform or "cpu"
        difference = stablehlo.write(export, out, grid, arguments.alpha, platform)
    print(f"{out}: written, and within {difference:.1g} of the live model. See signature.json.")

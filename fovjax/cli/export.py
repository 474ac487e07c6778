"""`fovjax export` writes a learned model as StableHLO."""

import argparse

from fovjax.cli.arguments import add_path, add_viewport

HELP = "write a learned model as StableHLO"
DESCRIPTION = """Write one function from masked window arrays to mean, centres and tiles, for any
batch and audience size. It is checked against the live model first."""
EXAMPLE = "fovjax export crowd --out crowd_hlo --tiles 6x12"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `fovjax export` to its parser."""
    add = parser.add_argument
    add("model", metavar="MODEL", help="an export's folder, or crowd for the shipped model")
    add_path(parser, "--out", "DIR", required=True)
    add_viewport(parser, tiles="6x12")
    add("--platform", default="cpu", choices=("cpu", "cuda", "tpu"), help="where it will run (cpu)")


def run(arguments: argparse.Namespace) -> None:
    """Write the model as StableHLO, and print how closely that agrees with the live model.

    Raises:
        InputError: If the model cannot be loaded, the grid is invalid, or `stablehlo.write`
            refuses.
    """
    from fovjax import exports
    from fovjax.geometry.tiles import Grid
    from fovjax.serving import stablehlo

    (rows, columns), out = arguments.tiles, arguments.out
    export, grid = exports.load(arguments.model), Grid(rows, columns, arguments.fov)
    difference = stablehlo.write(export, out, grid, arguments.alpha, arguments.platform)
    print(f"{out}: written, and within {difference:.1g} of the live model. See signature.json.")

"""`fovjax export`: a learned model as StableHLO."""

import argparse
from typing import Any

from fovjax.cli.arguments import add_viewport, path_argument


def add_to(commands: Any) -> None:
    """Declare the subcommand."""
    parser = commands.add_parser(
        "export",
        help="write a learned model as StableHLO",
        description="Write one function from masked window arrays to mean, centres and tiles, for "
        "any batch and audience size. It is checked against the live model first.",
        epilog="Example: fovjax export crowd --out crowd_hlo --tiles 6x12",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="an export's folder, or crowd for the shipped model")
    add("--out", required=True, type=path_argument, metavar="DIR")
    add_viewport(parser, tiles="6x12")
    add("--platform", default="cpu", choices=("cpu", "cuda", "tpu"), help="where it will run (cpu)")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    """Export, check and write."""
    from fovjax import exports
    from fovjax.geometry.tiles import Grid
    from fovjax.serving import stablehlo

    (rows, columns), out = arguments.tiles, arguments.out
    export, grid = exports.load(arguments.model), Grid(rows, columns, arguments.fov)
    difference = stablehlo.write(export, out, grid, arguments.alpha, arguments.platform)
    print(f"{out}: written, and within {difference:.1g} of the live model. See signature.json.")

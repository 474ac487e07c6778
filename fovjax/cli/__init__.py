"""Implements the `fovjax` command.

Each subcommand is a module of the same name, with `HELP`, `DESCRIPTION`, `EXAMPLE`, `add_arguments`
and `run`. It imports heavy libraries only inside `run`, so that `--help` is quick.
"""

import argparse
import importlib.metadata
import sys
from collections.abc import Sequence

from fovjax._runtime import logs
from fovjax.cli import evaluate, export, inspect, predict, saliency, sample
from fovjax.cli.arguments import error_line
from fovjax.errors import InputError


def main(argv: Sequence[str] | None = None) -> None:
    """Run the subcommand that `argv` names, which by default is the process's command line.

    An error that the user can correct ends the process with one message and no traceback.
    """
    purpose = "Predict where a viewer of 360° video will look."
    parser = argparse.ArgumentParser(prog="fovjax", description=purpose)
    parser.add_argument("--version", action="version", version=importlib.metadata.version("fovjax"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (predict, evaluate, inspect, export, sample, saliency):
        name, epilog = command.__name__.rpartition(".")[2], f"Example: {command.EXAMPLE}"
        own = commands.add_parser(
            name, help=command.HELP, description=command.DESCRIPTION, epilog=epilog
        )
        command.add_arguments(own)
        own.set_defaults(run=command.run)
    words = list(sys.argv[1:] if argv is None else argv)
    if "--axes" in words[:-1]:  # argparse would take a value like -z,+x,+y for a flag.
        at = words.index("--axes")
        words[at : at + 2] = [f"--axes={words[at + 1]}"]
    arguments = parser.parse_args(words)
    logs.show()
    try:
        arguments.run(arguments)
    except (InputError, OSError) as error:
        sys.exit(error_line(error))
    except KeyboardInterrupt:
        sys.exit("Stopped.")

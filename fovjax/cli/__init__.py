"""The `fovjax` command. Each subcommand imports what it needs only once it runs."""

import argparse
import sys
from collections.abc import Sequence

from fovjax.cli import saliency
from fovjax.errors import InputError


def main(argv: Sequence[str] | None = None) -> None:
    """Run a subcommand. A fault that the user can mend ends it with one message."""
    parser = argparse.ArgumentParser(
        prog="fovjax", description="Predict where a viewer of 360° video will look."
    )
    saliency.add_to(parser.add_subparsers(required=True, metavar="COMMAND"))
    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped.")

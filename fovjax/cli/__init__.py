"""Implements the `fovjax` command.

`arguments` declares the subcommands. Each is carried out by `run` in the module of its name, which
is imported only then, so that `--help` does not wait for JAX or pandas.
"""

import importlib
import sys
from collections.abc import Sequence

from fovjax._runtime import logs
from fovjax.cli.arguments import error_line, parse
from fovjax.errors import InputError


def main(argv: Sequence[str] | None = None) -> None:
    """Run the subcommand that `argv` names, which by default is the process's command line.

    An error that the user can correct ends the process with one message and no traceback.
    """
    arguments = parse(sys.argv[1:] if argv is None else argv)
    logs.show()
    try:
        importlib.import_module(f"fovjax.cli.{arguments.command}").run(arguments)
    except (InputError, OSError) as error:
        sys.exit(error_line(error))
    except KeyboardInterrupt:
        sys.exit("Stopped.")

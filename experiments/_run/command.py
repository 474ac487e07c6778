"""What the commands that take a config share: their flags, their logging, and how they end."""

import argparse
import logging
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import absl.logging
import tensorflow_datasets as tfds
from absl import app
from absl.flags import argparse_flags

from experiments._config.flags import SHIPPED, load_config
from experiments._config.schema import Config
from experiments._run.workdir import Workdir
from fovjax._runtime import helpers, logs, stopping
from fovjax._runtime.compilation import tune_process
from fovjax.cli.arguments import path_argument
from fovjax.errors import InputError, OptionError


def parser(description: str | None) -> argparse.ArgumentParser:
    """Return an argument parser that has the flag `--config`.

    `run` treats every flag that this parser does not know as a `--config.KEY=VALUE`.
    """
    style: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter}
    flags = argparse_flags.ArgumentParser(description=description, allow_abbrev=False, **style)
    flags.add_argument("--config", help=f"one of {', '.join(SHIPPED)}, or a Python file")
    return flags


def add_workdir(flags: argparse.ArgumentParser) -> None:
    """Add `--workdir`, which names the experiment's output folder, to a parser."""
    flags.add_argument("--workdir", type=path_argument, help="the output folder (runs/<config>)")


def workdir_of(arguments: argparse.Namespace) -> Workdir:
    """Return the workdir that was given, or else `runs/<config>`."""
    name = re.sub(r"\.py(?=:|$)", "", Path(arguments.config).name).replace(":", "_")
    return Workdir(arguments.workdir or Path("runs", name))


def run(main: Callable[[Config, argparse.Namespace], Any], flags: argparse.ArgumentParser) -> None:
    """Parse the command line, load its config, and call `main(config, arguments)`.

    An `InputError`, an `OSError` or a signal ends the process with a message, and no traceback.
    """

    def guarded(parsed: tuple[argparse.Namespace, list[str]]) -> None:
        arguments, overrides = parsed
        # Orbax and TFDS log every step that they take. JAX warns if it falls back to the CPU.
        absl.logging.set_verbosity(absl.logging.ERROR)
        logging.getLogger("jax").setLevel(logging.WARNING)
        tfds.disable_progress_bar()
        tune_process()
        logs.show()
        helpers.start("fovjax.report.figures")
        try:
            stopping.on_signals()
            if arguments.config is None:
                raise InputError(f"Give --config: one of {', '.join(SHIPPED)}, or a Python file.")
            main(load_config(arguments.config, overrides), arguments)
        except OptionError as error:  # Those of `fovjax.evaluate` are the config's `eval` keys.
            _leave("Error: {} --config.eval.{}={}.".format(*error.args), 1)
        except (InputError, OSError) as error:
            _leave(f"Error: {error}", 1)
        except KeyboardInterrupt as stop:
            _leave("Stopped. The same command resumes.", 128 + (*stop.args, signal.SIGINT)[0])

    app.run(guarded, flags_parser=lambda argv: flags.parse_known_args(argv[1:]))


def _leave(message: str, status: int) -> NoReturn:
    """Print a message and exit at once. `sys.exit` would wait for training and for other hosts."""
    print(message, file=sys.stderr, flush=True)
    sys.stdout.flush()
    os._exit(status)

"""What the commands that take a config share: flags, quiet logs, and how they end."""

import argparse
import logging
import os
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
from fovjax._runtime import logs
from fovjax._runtime.compilation import tune_process
from fovjax.cli.arguments import path_argument
from fovjax.errors import InputError, OptionError


def parser(description: str | None) -> argparse.ArgumentParser:
    """With `--config`. What it does not know is taken for a `--config.KEY=VALUE`."""
    flags = argparse_flags.ArgumentParser(
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    flags.add_argument("--config", help=f"one of {', '.join(SHIPPED)}, or a Python file")
    return flags


def add_workdir(flags: argparse.ArgumentParser) -> None:
    """Declare `--workdir`."""
    flags.add_argument(
        "--workdir", type=path_argument, help="where everything goes (runs/<config>)"
    )


def workdir_of(arguments: argparse.Namespace) -> Workdir:
    """The one given, or the config's own."""
    name = Path(arguments.config).name.replace(".py", "").replace(":", "_")
    return Workdir(arguments.workdir or Path("runs", name))


def run(main: Callable[[Config, argparse.Namespace], Any], flags: argparse.ArgumentParser) -> None:
    """Run a command. A fault that the user can mend, or a signal, ends it with one message."""

    def guarded(parsed: tuple[argparse.Namespace, list[str]]) -> None:
        arguments, overrides = parsed
        # Orbax and TFDS log every step that they take. JAX warns if it falls back to the CPU.
        absl.logging.set_verbosity(absl.logging.ERROR)
        logging.getLogger("jax").setLevel(logging.WARNING)
        tfds.disable_progress_bar()
        tune_process()
        logs.show()
        try:
            stop_on_signals()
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


def stop_on_signals() -> None:
    """SIGTERM does as Ctrl-C does. Schedulers repeat it, so only Ctrl-C cuts the saving short."""

    def stop(number: int, frame: Any) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise KeyboardInterrupt(number)

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, stop)


def _leave(message: str, status: int) -> NoReturn:
    """At once: Python's own exit would wait for a round under way, and for the other processes."""
    print(message, file=sys.stderr, flush=True)
    sys.stdout.flush()
    os._exit(status)

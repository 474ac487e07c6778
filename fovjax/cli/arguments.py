"""Declares and reads the arguments that several subcommands share."""

import argparse
import re
import sys
import typing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fovjax._runtime.files import local_path
from fovjax._runtime.settings import checked
from fovjax.errors import InputError, OptionError
from fovjax.geometry.views import ALPHA, HEADSET_FOV, VIEWPORT_FOV
from fovjax.traces.options import TableOptions

if TYPE_CHECKING:
    from fovjax.traces.reader import Reading

MODEL_HELP = "an export's folder, or a shipped model: crowd, persistence, knn, average, ..."
_TRACES_HELP = """a table with the columns video, viewer, time, lon, lat; a folder or a zip archive
of them; or a pattern such as 'logs/video{video}/user{viewer}.csv'"""


def path_argument(text: str) -> Path:
    """Convert an argument to a local path.

    Raises:
        argparse.ArgumentTypeError: If it is a URL. argparse would hide an `InputError`'s message.
    """
    try:
        return local_path(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(error) from None


def add_path(parser: argparse.ArgumentParser, name: str, metavar: str, **options: Any) -> None:
    """Add an argument whose value is a local path. The options are those of `add_argument`."""
    parser.add_argument(name, type=path_argument, metavar=metavar, **options)


def add_traces(parser: argparse.ArgumentParser) -> None:
    """Add the TRACES argument, and one flag for each field of `TableOptions`.

    A flag may be spelled with hyphens or underscores, because error messages use the latter.
    """
    add_path(parser, "traces", "TRACES", help=_TRACES_HELP)
    group = parser.add_argument_group("how the tables are read")
    for name, field in TableOptions.model_fields.items():
        kind = typing.get_args(field.annotation)[0]
        choices = typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else None
        flags = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        group.add_argument(*flags, choices=choices, help=field.description)


def reading_of(arguments: argparse.Namespace, aloud: bool = True) -> "Reading":
    """Read the tables that TRACES names, and return their traces and the notes on them.

    The notes say what was dropped or looks odd. If `aloud`, they are printed to standard error.

    Raises:
        InputError: If an option is invalid, or the tables cannot be read.
    """
    from fovjax.traces import reader

    given = {k: v for k, v in vars(arguments).items() if k in TableOptions.model_fields}
    options = checked(TableOptions, {k: v for k, v in given.items() if v is not None})
    reading = reader.read(arguments.traces, options)
    for sentence in reading.summary if aloud else ():
        print(sentence, file=sys.stderr)
    return reading


def add_viewport(parser: argparse.ArgumentParser, tiles: str | None) -> None:
    """Add `--alpha`, `--tiles` and `--fov`. `tiles` is the default grid, such as "6x12"."""
    add, headset = parser.add_argument, "{:g}x{:g}".format(*HEADSET_FOV)
    width = f"the viewport's width, in units of {VIEWPORT_FOV:g}° (%(default)s)"
    add("--alpha", type=float, default=ALPHA, help=width)
    add("--tiles", type=_pair(int), default=tiles, metavar="ROWSxCOLS", help="a grid, such as 6x12")
    view = "the headset's field of view in degrees (%(default)s)"
    add("--fov", type=_pair(float), default=headset, metavar="WxH", help=view)


def error_line(error: Exception) -> str:
    """Return the line that a command prints for an error, with any option spelled as a flag."""
    if not isinstance(error, OptionError):
        return f"Error: {error}"
    cause, option, value = error.args
    return f"Error: {cause} --{option.replace('_', '-')}{f' {value}' * (value is not True)}."


def printable(name: str) -> str:
    """Escape the characters in a name from a user's file that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)


def _pair(kind: type) -> Any:
    """Return a parser for two numbers that are joined by an x, as in 6x12."""

    def pair(text: str) -> tuple[Any, Any]:
        first, second = re.split("[xX×]", text)
        return kind(first), kind(second)

    return pair

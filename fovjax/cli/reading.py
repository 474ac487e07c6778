"""Reads the trace tables that a command line names."""

import argparse
import sys

from fovjax._runtime.settings import checked
from fovjax.tables import reader
from fovjax.tables.options import TableOptions


def read(arguments: argparse.Namespace, aloud: bool = True) -> reader.Reading:
    """Return the traces in TRACES, with notes on the rows that were dropped or look odd.

    If `aloud`, the notes are also printed to standard error.
    """
    given = {k: v for k, v in vars(arguments).items() if k in TableOptions.model_fields}
    options = checked(TableOptions, {k: v for k, v in given.items() if v is not None})
    reading = reader.read(arguments.traces, options)
    for sentence in reading.summary if aloud else ():
        print(sentence, file=sys.stderr)
    return reading


def printable(name: str) -> str:
    """Escape the characters in a name from a user's table that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)

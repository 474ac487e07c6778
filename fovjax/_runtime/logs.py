"""Shows the library's log on a terminal. Only commands do that; the library never prints."""

import logging
import sys


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm  # `fovjax --help` need not wait for this import.

        with tqdm.external_write_mode(sys.stderr):  # It moves any progress bar out of the way.
            print(record.getMessage(), file=sys.stderr)


def show() -> None:
    """Print the progress and the warnings of fovjax's three packages to standard error."""
    for package in ("fovjax", "tfds_builders", "experiments"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [_Terminal()], False
        logger.setLevel(logging.INFO)

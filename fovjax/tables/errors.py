"""The errors of reading tables, and the means to say which table they are about."""

import contextlib
from collections.abc import Iterator

from fovjax.errors import InputError

NO_ROOM = (
    "The traces will not fit in this machine's free memory. Read fewer videos at a time, or keep "
    "fewer samples: 10 a second are enough."
)
OTHER_LAYOUT = (
    "fovjax reads flat tables with a row for each sample, and no nested JSON or other layout. Make "
    "a pandas DataFrame with the columns video, viewer, time, lon and lat, and pass that, as in "
    "fovjax.read_traces(pandas.json_normalize(data, 'samples', ['video', 'viewer']))."
)


class NoTracesError(InputError):
    """A table has no columns for a time and a direction, so it may be about something else."""


@contextlib.contextmanager
def errors_naming(place: str) -> Iterator[None]:
    """Begin the message of any `InputError` in the block with a place, such as a file's name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except MemoryError:
        raise InputError(f"{place}: {NO_ROOM}") from None

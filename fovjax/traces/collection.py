"""Collects the samples of many tables by viewing, within the memory that the machine has."""

import contextlib
from collections.abc import Iterable, Iterator

import numpy as np

from fovjax._runtime import memory
from fovjax.data.columns import Times
from fovjax.errors import InputError
from fovjax.traces import formats
from fovjax.traces.layout import NoTracesError
from fovjax.traces.options import TableOptions
from fovjax.traces.sources import Source
from fovjax.traces.table import Ids, Samples, TableReader
from fovjax.traces.tracking import with_found

MAX_BYTES = 2**31
_TYPES = np.uint32, float, float, float, np.int8  # Of the fields of `Samples`.
_MEMORY_FACTOR = 3  # Reading takes at most so many times the size of a text file.
_WORKING_FACTOR = 2  # Making traces takes at most so many times the size of all samples.


class Log:
    """Holds the samples of one viewing, in the order of their tables and rows.

    Attributes:
        tables: The readers of the tables that the samples are from.
        blank: The times of the rows that follow the last sample, and have no direction.
    """

    def __init__(self) -> None:
        self.tables: list[TableReader] = []
        self.blank = np.zeros(0)
        self._starts: list[int] = []  # The index of each table's first sample.
        # The columns grow in place, where lists of arrays would have to be copied into one.
        self._columns = [bytearray() for _ in _TYPES]

    @property
    def samples(self) -> Samples:
        """The samples. No more can be added while these are in use."""
        return Samples(*map(np.frombuffer, self._columns, _TYPES))

    def extend(self, table: TableReader, samples: Samples, blank: Times) -> None:
        """Add some samples from a table, and the times of the blank rows after them."""
        if self.tables[-1:] != [table]:
            self.tables.append(table)
            self._starts.append(len(self.samples.line))
        if table.origin and (first := self.tables[0].origin):  # Each counts from a date of its own.
            later = (table.origin - first).total_seconds()
            samples, blank = samples._replace(time=samples.time + later), blank + later
        if len(self.blank) and len(samples.time):
            samples.doubt[:1] = with_found(samples.doubt[:1], np.array([True]))
        self.blank = blank if len(samples.time) else np.append(self.blank, blank)
        for column, more in zip(self._columns, samples, strict=True):
            column += more.tobytes()

    def drop(self, cause: str, rows: np.ndarray) -> None:
        """Have some of the samples, given by index, counted as dropped by their tables."""
        tables, lines = np.searchsorted(self._starts, rows, "right") - 1, self.samples.line[rows]
        for table in np.unique(tables):
            self.tables[table].drop(cause, lines[tables == table])


class Collection:
    """Reads tables, and holds their samples.

    Attributes:
        logs: Each viewing's samples, by its ids.
        tables: The readers of the tables that were read.
        skipped: A sentence for each file or sheet that holds no traces.

    Raises:
        InputError: If a table is malformed or ambiguous, or the samples do not fit in memory.
    """

    def __init__(self, sources: list[Source], options: TableOptions) -> None:
        self.logs: dict[Ids, Log] = {}
        self.tables: list[TableReader] = []
        self.skipped: list[str] = []
        self._room = memory.of_host()[1]
        for source in sources:
            with errors_naming(source.name):
                self._check_size(source)
        for source in sources:
            if len(sources) > 1 and not source.size and callable(source.content):
                self.skipped.append(f"{source.name}: Skipped, as it is empty.")
            else:
                with errors_naming(source.name):
                    sheets = list(formats.sheets(source))
                self._read_sheets(sheets, options)

    def _check_size(self, source: Source) -> None:
        if source.size > MAX_BYTES:
            raise InputError(
                f"It is over the limit of {MAX_BYTES / 2**30:g} GiB. Split it by video."
            )
        if _MEMORY_FACTOR * source.size > self._room:
            raise _no_room()

    def _read_sheets(self, sheets: Iterable[Source], options: TableOptions) -> None:
        """Read the tables of one file. Only a workbook has several."""
        named_after_file = False
        for source in sheets:
            if named_after_file:  # Another sheet may be another video as well as another viewer.
                source = source._replace(sole_video="")
            with errors_naming(source.name), contextlib.ExitStack() as stack:
                try:
                    table = stack.enter_context(formats.table(source, options))
                except NoTracesError as error:
                    if not source.optional:
                        raise
                    self.skipped.append(f"{source.name}: Skipped. {error}")
                    continue
                self._read(reader := TableReader(source, table, options))
                named_after_file |= reader.guesses_video

    def _read(self, table: TableReader) -> None:
        self.tables.append(table)
        for ids, samples, blank in table.samples():
            self._room -= _WORKING_FACTOR * sum(column.nbytes for column in samples)
            if self._room < 0:  # The size of a compressed file says little about its samples.
                raise _no_room()
            if len(samples.time) or ids in self.logs:
                self.logs.setdefault(ids, Log()).extend(table, samples, blank)


@contextlib.contextmanager
def errors_naming(name: str, place: str = "") -> Iterator[None]:
    """Prefix the message of any `InputError` in the block with a table and a place in it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {place}{error}") from None
    except MemoryError:
        raise InputError(f"{name}: {place}{_no_room()}") from None


def _no_room() -> InputError:
    return InputError(
        "The traces will not fit in this machine's free memory. Read fewer videos at a time, or "
        "keep fewer samples: 10 a second are enough."
    )

"""Collects the samples of many tables by viewing, within the memory that the machine has."""

import contextlib
from collections import defaultdict

import numpy as np

from fovjax._runtime import memory
from fovjax.errors import InputError
from fovjax.tables import formats
from fovjax.tables.errors import NO_ROOM, NoTracesError, errors_naming
from fovjax.tables.options import TableOptions
from fovjax.tables.sources import Source
from fovjax.tables.table import Ids, Samples, TableReader
from fovjax.traces.rows import Rows
from fovjax.traces.tracking import MISSING

MAX_BYTES = 2**31
_TYPES = np.uint32, float, float, float, np.int8  # Of the fields of `Samples`.
_MEMORY_FACTOR = 3  # Reading takes at most this many times the size of a text file.
_WORKING_FACTOR = 2  # Making traces takes at most this many times the size of all samples.


class Log:
    """Holds the rows that have the same video, viewer and viewing, in the order they were read.

    Attributes:
        tables: The readers of the tables that the rows are from.
    """

    def __init__(self) -> None:
        self.tables: list[TableReader] = []
        self._starts: list[int] = []  # The index of each table's first row.
        # The columns grow in place, where lists of arrays would have to be copied into one.
        self._columns = [bytearray() for _ in _TYPES]

    @property
    def samples(self) -> Samples:
        """All the rows, as views of the buffers. `extend` fails while such a view exists."""
        return Samples(*map(np.frombuffer, self._columns, _TYPES))

    def tracked(self) -> Rows:
        """Return the rows that have a direction."""
        samples = self.samples
        rows, missing = Rows.of(samples.time, samples.directions.angle), samples.doubt == MISSING
        return rows.take(np.flatnonzero(~missing)) if missing.any() else rows

    def extend(self, table: TableReader, samples: Samples) -> None:
        """Add some rows of a table."""
        if self.tables[-1:] != [table]:
            self.tables.append(table)
            self._starts.append(len(self.samples.line))
        if table.origin and (first := self.tables[0].origin):  # Each counts from a date of its own.
            samples = samples._replace(time=samples.time + (table.origin - first).total_seconds())
        for column, more, kind in zip(self._columns, samples, _TYPES, strict=True):
            column += np.asarray(more, kind).tobytes()

    def drop(self, cause: str, rows: np.ndarray) -> None:
        """Count the rows at these indices as dropped, each in the reader of its own table."""
        rows = rows[self.samples.doubt[rows] != MISSING]  # They have counted those already.
        tables, lines = np.searchsorted(self._starts, rows, "right") - 1, self.samples.line[rows]
        for table in np.unique(tables):
            self.tables[table].drop(cause, lines[tables == table])


class Collection:
    """Reads tables, and holds their rows by video, viewer and viewing.

    Attributes:
        logs: The rows for each such triple of ids. In each, at least one row has a direction.
        tables: The readers of the tables that were read.
        skipped: A sentence for each file or sheet that holds no traces.

    Raises:
        InputError: If a table is malformed or ambiguous, or the rows do not fit in memory.
    """

    def __init__(self, sources: list[Source], options: TableOptions) -> None:
        self.logs: dict[Ids, Log] = defaultdict(Log)
        self.tables: list[TableReader] = []
        self.skipped: list[str] = []
        self._room, largest = memory.of_host()[1], max(sources, key=lambda source: source.size)
        if largest.size > MAX_BYTES:
            limit = f"{MAX_BYTES / 2**30:g} GiB"
            raise InputError(f"{largest.name}: It is over the limit of {limit}. Split it by video.")
        if _MEMORY_FACTOR * largest.size > self._room:
            raise InputError(f"{largest.name}: {NO_ROOM}")
        for source in sources:
            if len(sources) > 1 and not source.size and callable(source.content):
                self.skipped.append(f"{source.name}: Skipped, as it is empty.")
            else:
                self._read_file(source, options)
        self.logs = {ids: log for ids, log in self.logs.items() if len(log.tracked().time)}

    def _read_file(self, file: Source, options: TableOptions) -> None:
        """Read the tables of one file. Only a workbook has several."""
        with errors_naming(file.name):
            sheets = formats.sheets(file)
        sole_video = file.sole_video
        for source in sheets:
            with errors_naming(source.name), contextlib.ExitStack() as stack:
                try:
                    layout, chunks = stack.enter_context(formats.table(source, options))
                except NoTracesError as error:
                    if not source.optional:
                        raise
                    self.skipped.append(f"{source.name}: Skipped. {error}")
                    continue
                reader = TableReader(source._replace(sole_video=sole_video), layout, options)
                self.tables.append(reader)
                for ids, samples in reader.samples(chunks):
                    self._add(reader, ids, samples)
                if "video" not in layout.ids:  # The next sheet may be of another video.
                    sole_video = ""

    def _add(self, table: TableReader, ids: Ids, samples: Samples) -> None:
        self._room -= _WORKING_FACTOR * sum(column.nbytes for column in samples)
        if self._room < 0:  # The size of a compressed file says little about its samples.
            raise InputError(NO_ROOM)
        self.logs[ids].extend(table, samples)

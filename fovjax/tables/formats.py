"""Reads a table's rows in chunks, whatever its format. pandas and PyArrow do the parsing."""

import codecs
import contextlib
import functools
import io
import itertools
import json
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet

from fovjax.errors import InputError
from fovjax.tables import delimited, layout, sources
from fovjax.tables.errors import OTHER_LAYOUT, NoTracesError
from fovjax.tables.layout import Layout
from fovjax.tables.options import TableOptions
from fovjax.tables.sources import Source

CHUNK = 2**14  # The rows that are parsed at a time, which bounds the memory.
_EXACT_DIGITS = 15  # A float may round a longer whole number, and so merge two ids.
_DAMAGE = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pyarrow.ArrowException,
    RuntimeError,  # This is how zipfile reports a password or an unknown compression.
)

# What a table's columns are, and its rows in chunks. A chunk's columns are numbered from 0. Its
# index has the number of each line or row, and is named "Line" or "Row" for use in messages.
Table = tuple[Layout, Iterator[pd.DataFrame]]


def sheets(source: Source) -> list[Source]:
    """Return each sheet of a workbook as a text file, or else the source itself.

    Raises:
        InputError: If a workbook is damaged.
    """
    if source.ending not in sources.WORKBOOKS:
        return [source]
    from python_calamine import CalamineError

    with _opened(source, CalamineError) as file:
        book = pd.read_excel(file, None, header=None, engine="calamine", na_filter=False)
    found, filled = [], {name: sheet for name, sheet in book.items() if len(sheet)} or book
    for name, sheet in filled.items():
        content = functools.partial(io.BytesIO, sheet.to_csv(header=False, index=False).encode())
        several = {"name": f"{source.name}, sheet {name!r}", "sole_viewer": name, "optional": True}
        as_text = source._replace(content=content, is_utf8=True)
        found.append(as_text._replace(**several) if len(filled) > 1 else as_text)
    return found


@contextlib.contextmanager
def table(source: Source, options: TableOptions) -> Iterator[Table]:
    """Open a table to read its rows. A workbook must first be split with `sheets`.

    Raises:
        InputError: If it is damaged, is not a table, or lacks a column. The message does not name
            the source, which is left to the caller.
    """
    if isinstance(source.content, pd.DataFrame):
        frame = source.content
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        frame = frame.reset_index(levels) if levels else frame
        starts = range(0, max(len(frame), 1), CHUNK)
        yield _of_data_frames((frame.iloc[k : k + CHUNK] for k in starts), options)
        return
    with _opened(source) as file:
        if source.ending in sources.PARQUET:
            yield _of_data_frames(_parquet(file), options)
            return
        with _decoded(file, "utf-8" if source.is_utf8 else options.encoding) as text:
            if source.ending in (*sources.JSON_LINES, ".json"):
                yield _of_data_frames(_json_lines(text), options)
            else:
                yield delimited.read(text, options, CHUNK)


@contextlib.contextmanager
def _decoded(file: Any, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    """Yield the text of a binary file, without its byte-order mark."""
    try:
        name = codecs.lookup(encoding or json.detect_encoding(file.read(4))).name
        file.seek(0)
        with io.TextIOWrapper(file, "utf-8-sig" if name == "utf-8" else name) as text:
            yield text
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"It is not {encoding or 'Unicode'} text ({error}). Save it as CSV in UTF-8, or "
            "give its encoding, as in encoding=cp1252."
        ) from None


@contextlib.contextmanager
def _opened(source: Source, *damage: type[Exception]) -> Iterator[Any]:
    """Yield the unpacked bytes of a file, and turn the errors of a damaged one into a message."""
    try:
        with source.content() as file:
            is_packed = source.compression and not source.is_utf8
            yield sources.COMPRESSIONS[source.compression](file) if is_packed else file
    except (*_DAMAGE, *damage) as error:
        raise InputError(f"It is damaged, cut off or unreadable: {error}.") from None


def _parquet(file: Any) -> Iterator[pd.DataFrame]:
    parquet = pyarrow.parquet.ParquetFile(file)
    yield parquet.schema_arrow.empty_table().to_pandas(ignore_metadata=True)
    for batch in parquet.iter_batches(CHUNK, use_threads=False):
        yield batch.to_pandas(ignore_metadata=True)


def _of_data_frames(frames: Iterator[pd.DataFrame], options: TableOptions) -> Table:
    """Return the table that some DataFrames make up. The first one's columns are its header."""
    if (first := next(frames, None)) is None:
        raise NoTracesError("It is empty.")

    def numbered() -> Iterator[pd.DataFrame]:
        start = 1
        for frame in itertools.chain([first], frames):
            if not frame.columns.equals(first.columns):  # JSON may order or omit keys at will.
                frame = frame.reindex(columns=first.columns)
            rows = pd.RangeIndex(start, start := start + len(frame), name="Row")
            yield frame.set_axis(range(frame.shape[1]), axis=1).set_axis(rows)

    nested = [
        any(isinstance(cell, dict | list | np.ndarray) for cell in column)
        for _, column in first.head().items()
    ]
    try:
        found = layout.of_header(list(map(str, first.columns)), options)
    except NoTracesError:
        if not any(nested):
            raise
    else:
        if not any(nested[column] for column in (found.ids | found.numbers).values()):
            return found, numbered()
    raise NoTracesError(f"It has nested values. {OTHER_LAYOUT}")


def _json_lines(text: io.TextIOWrapper) -> Iterator[pd.DataFrame]:
    decoder = json.JSONDecoder(parse_int=lambda x: x if len(x) > _EXACT_DIGITS else int(x))

    def records() -> Iterator[dict[str, Any]]:
        for number, line in enumerate(text, 1):
            if line.isspace():
                continue
            try:
                record = decoder.decode(line)
            except ValueError:
                record = None
            if not isinstance(record, dict):
                raise NoTracesError(
                    f"It is not JSON Lines: line {number} is cut off, or is not one object. "
                    + OTHER_LAYOUT
                )
            yield record

    remaining = records()  # Parsed JSON takes far more memory than parsed CSV.
    while chunk := list(itertools.islice(remaining, CHUNK // 2)):
        yield pd.DataFrame(chunk)

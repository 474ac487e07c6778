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
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet

from fovjax.errors import InputError
from fovjax.traces import delimited, layout, sources
from fovjax.traces.layout import Layout, NoTracesError
from fovjax.traces.options import TableOptions
from fovjax.traces.sources import Source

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


class Table(NamedTuple):
    """A table that is being read.

    Attributes:
        layout: What its columns are.
        chunks: Its rows. Their columns are numbered from 0, and their index is the line or row.
        place: What messages call an entry of that index: "Line" or "Row".
    """

    layout: Layout
    chunks: Iterable[pd.DataFrame]
    place: str = "Row"


def sheets(source: Source) -> Iterator[Source]:
    """Yield each sheet of a workbook as a text file, or else the source itself.

    Raises:
        InputError: If a workbook is damaged.
    """
    if source.ending not in sources.WORKBOOKS:
        yield source
        return
    from python_calamine import CalamineError

    with _opened(source, CalamineError) as file:
        book = pd.read_excel(file, None, header=None, engine="calamine", na_filter=False)
    filled = {name: sheet for name, sheet in book.items() if len(sheet)} or book
    for name, sheet in filled.items():
        text = sheet.to_csv(header=False, index=False).encode()
        source = source._replace(content=functools.partial(io.BytesIO, text), encoding="utf-8")
        several = {"name": f"{source.name}, sheet {name!r}", "sole_viewer": name, "optional": True}
        yield source._replace(**several) if len(filled) > 1 else source


@contextlib.contextmanager
def table(source: Source, options: TableOptions) -> Iterator[Table]:
    """Open a table to read its rows. A workbook must first be split with `sheets`.

    Raises:
        InputError: If it is damaged, is not a table, or lacks a column. The message does not name
            the source, which is left to the caller.
    """
    if isinstance(source.content, pd.DataFrame):
        frame = _without_index(source.content)
        starts = range(0, max(len(frame), 1), CHUNK)
        yield _of_frames((frame.iloc[k : k + CHUNK] for k in starts), options)
        return
    with _opened(source) as file:
        if source.ending in sources.PARQUET:
            yield _of_frames(_parquet(file), options)
            return
        with _decoded(file, source.encoding or options.encoding) as text:
            if source.ending in (*sources.JSON_LINES, ".json"):
                yield _of_frames(_json_lines(text), options)
            else:
                yield Table(*delimited.read(text, options, CHUNK), "Line")


@contextlib.contextmanager
def _decoded(file: Any, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    """Yield the text of a binary file, without its byte-order mark. The file stays open."""
    try:
        name = codecs.lookup(encoding or json.detect_encoding(file.read(4))).name
        file.seek(0)
        text = io.TextIOWrapper(file, "utf-8-sig" if name == "utf-8" else name)
        try:
            yield text
        finally:
            text.detach()
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"It is not {encoding or 'Unicode'} text ({error}). Save it as CSV in UTF-8, or "
            "give its encoding, as in encoding=cp1252."
        ) from None


@contextlib.contextmanager
def _opened(source: Source, *damage: type[Exception]) -> Iterator[Any]:
    try:
        with source.content() as file:
            yield sources.COMPRESSIONS[source.compression](file) if source.compression else file
    except (*_DAMAGE, *damage) as error:
        raise InputError(f"It is damaged, cut off or unreadable: {error}.") from None


def _without_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a frame with the named levels of its index among its columns."""
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    return frame.reset_index(levels) if levels else frame


def _parquet(file: Any) -> Iterator[pd.DataFrame]:
    parquet = pyarrow.parquet.ParquetFile(file)
    yield parquet.schema_arrow.empty_table().to_pandas(ignore_metadata=True)
    for batch in parquet.iter_batches(CHUNK, use_threads=False):
        yield batch.to_pandas(ignore_metadata=True)


def _of_frames(frames: Iterator[pd.DataFrame], options: TableOptions) -> Table:
    first = next(frames, pd.DataFrame())

    def numbered() -> Iterator[pd.DataFrame]:
        start = 1
        for frame in itertools.chain([first], frames):
            if not frame.columns.equals(first.columns):  # JSON may order or omit keys at will.
                frame = frame.reindex(columns=first.columns)
            rows = pd.RangeIndex(start, start := start + len(frame))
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
        if not any(nested[found.names.index(role)] for role in (*found.ids, *found.numbers)):
            return Table(found, numbered())
    raise NoTracesError(f"It has nested values. {delimited.OTHER_LAYOUT}")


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
                    + delimited.OTHER_LAYOUT
                )
            yield record

    remaining = records()  # Parsed JSON takes far more memory than parsed CSV.
    while chunk := list(itertools.islice(remaining, CHUNK // 2)):
        yield pd.DataFrame(chunk)

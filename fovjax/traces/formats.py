"""Reads a table's rows in chunks, whatever its format.

pandas and PyArrow do the parsing. CleverCSV finds the separator of a text file whose columns are
not known.
"""

import codecs
import contextlib
import csv
import functools
import io
import itertools
import json
import lzma
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet

from fovjax.errors import InputError
from fovjax.traces import cells, layout, sources
from fovjax.traces.layout import Layout, NoTracesError
from fovjax.traces.options import TableOptions
from fovjax.traces.sources import Source

CHUNK = 2**14  # The rows that are parsed at a time, which bounds the memory.
_HEAD, _LONGEST_LINE = 100, 2**16  # The header must be among so many lines, of so many characters.
_SNIFFED_LINES, _SNIFFED_LENGTH = 20, 1000  # CleverCSV sees so many lines, up to this length.
_SEPARATORS = [",", ";", "\t", "|", " "]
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
_OTHER_LAYOUT = (
    "fovjax reads flat tables with a row for each sample, and no nested JSON or other layout. Make "
    "a pandas DataFrame with the columns video, viewer, time, lon and lat, and pass that, as in "
    "fovjax.read_traces(pandas.json_normalize(data, 'samples', ['video', 'viewer']))."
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
                yield _of_text(text, options)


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
    raise NoTracesError(f"It has nested values. {_OTHER_LAYOUT}")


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
                    + _OTHER_LAYOUT
                )
            yield record

    remaining = records()  # Parsed JSON takes far more memory than parsed CSV.
    while chunk := list(itertools.islice(remaining, CHUNK // 2)):
        yield pd.DataFrame(chunk)


def _of_text(text: io.TextIOWrapper, options: TableOptions) -> Table:
    lines = [line for _ in range(_HEAD) if (line := text.readline(_LONGEST_LINE))]
    if any("\0" in line[:100] for line in lines[:1]):
        raise NoTracesError("It is not text. If it is Parquet or Excel, give its name that ending.")
    separator = _separator(lines, options)
    rows = [_split(line, separator) for line in lines]
    try:
        found = layout.of_rows(rows, options)
    except NoTracesError:
        if "".join(lines).lstrip().startswith(("{", "[", "<")):
            raise NoTracesError(
                f"It is not delimited text. JSON Lines needs the ending .jsonl. {_OTHER_LAYOUT}"
            ) from None
        raise
    data = [row for row in rows[found.skip :] if any(row)]
    if not found.header and separator == ",":
        _check_commas(data, found)
    text.seek(0)
    for _ in range(found.skip):  # Not `skiprows`, which a lone quote in a title would derail.
        text.readline(_LONGEST_LINE)
    return Table(found, _text_chunks(text, separator, found, data), "Line")


def _separator(lines: list[str], options: TableOptions) -> str:
    """Return the separator of a text file, given its first lines.

    It is the one that splits some line into the columns that are needed. A sniffer knows nothing of
    those, and is misled by titles, notes and apostrophes, so it is asked only if no separator fits.
    """
    begins, fitting = layout.beginning(options), {}
    for separator in _SEPARATORS:
        places = (
            x.index(separator) for x in lines if separator in x and begins(_split(x, separator))
        )
        if (place := next(places, None)) is not None:
            fitting[separator] = place
    if fitting:  # A list in a later cell may fit too, and spaces may pad any other separator.
        return min(fitting, key=lambda separator: (separator == " ", fitting[separator]))
    import clevercsv  # It takes a while, and few files need it.

    sample = "".join([line[:_SNIFFED_LENGTH] for line in lines if line.strip()][-_SNIFFED_LINES:])
    dialect = clevercsv.Detector().detect(sample, _SEPARATORS, method="consistency")
    return (dialect and dialect.delimiter) or ","


def _split(line: str, separator: str) -> list[str]:
    """Return the cells of a line. NumPy writes a header as a comment, so a first # is ignored."""
    rows = csv.reader([line.lstrip("# ").rstrip("\n")], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(rows)]


def _check_commas(data: list[list[str]], found: Layout) -> None:
    """Check that the commas of a file with no header do not also serve as decimal marks."""
    spare = max(len(list(filter(None, row))) for row in data) - len(found.names)
    numbers = [found.names.index(role) for role in found.numbers]
    measured = (cell for row in data for cell in row[min(numbers) : max(numbers) + 1])
    if spare > 1 and not any(re.search(r"\d[.,]\d", cell) for cell in measured):
        raise InputError(
            f"Its lines have {spare} more cells than `columns` names, and only whole numbers. So "
            "it seems to have decimal commas between commas: separate its cells by ';'. If the "
            "numbers really are whole, name the other columns too, with _ for each."
        )


def _text_chunks(
    text: io.TextIOWrapper, separator: str, found: Layout, data: list[list[str]]
) -> Iterator[pd.DataFrame]:
    """Yield the rows of a text file, given the cells of the first ones as `data`."""
    longest = max([len(found.names), *map(len, data)])
    width = len(found.names) if found.header else longest
    first = [] if found.header else data[0]
    tuples = {k: cell.count(",") + 1 for k, cell in enumerate(first) if cells.is_tuple(cell)}
    ids = [found.names.index(role) for role in found.ids]
    chunks = functools.partial(
        pd.read_csv,
        text,
        sep=separator,
        names=range(longest + 1),  # A cell in the spare column shows a line that is too long.
        index_col=False,
        dtype=dict.fromkeys([*ids, *tuples], object),
        na_values={k: ("",) if k in ids else cells.EMPTY for k in range(longest + 1)},
        keep_default_na=False,
        skip_blank_lines=found.clock is None,  # Without a clock, a row of empty cells is a frame.
        skipinitialspace=True,
        low_memory=False,
        chunksize=CHUNK,
    )
    try:
        reader = _strictly(chunks)
        while (rows := _strictly(functools.partial(next, reader, None))) is not None:
            rows.index += found.skip + 1
            if (beyond := pd.notna(rows.iloc[:, width:].to_numpy()).any(axis=1)).any():
                raise pd.errors.ParserError(f"in line {rows.index[beyond.argmax()] - found.skip}")
            if separator == " ":  # An empty cell leaves no trace, but shifts those after it.
                filled = rows.count(axis=1)
                rows.loc[filled < filled.median(), found.names.index(found.values[0])] = np.nan
            yield _spread(rows, tuples) if tuples else rows
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        line = re.search(r"in line (\d+)", str(error))
        where = f"line {int(line[1]) + found.skip}" if line else "a line"
        raise InputError(
            f"It is not a table: {where} has more than {width} cells, or a quote that is not "
            "closed. With decimal commas, separate cells by ';'. If a header stands for several "
            "numbers, list all the columns in order, as in columns=viewer,time,qx,qy,qz,qw."
        ) from None


def _strictly(parse: Any) -> Any:
    """Call pandas, and raise where it would only warn that it has dropped cells."""
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        return parse()


def _spread(rows: pd.DataFrame, tuples: dict[int, int]) -> pd.DataFrame:
    """Give each number of a tuple a column, given how many the cells of each such column have."""
    parts = [
        rows[k].str.split(",", n=tuples[k] - 1, expand=True).reindex(columns=range(tuples[k]))
        if k in tuples
        else rows[k]
        for k in rows
    ]
    return pd.concat(parts, axis=1, ignore_index=True)

"""Reads delimited text with pandas, from the line at which a table of head directions begins."""

import csv
import functools
import io
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fovjax.errors import InputError
from fovjax.traces import cells, layout
from fovjax.traces.layout import Layout, NoTracesError
from fovjax.traces.options import TableOptions

_HEAD, _LONGEST_LINE = 100, 2**16  # The header must be among so many lines, of so many characters.
_SEPARATORS = [",", ";", "\t", "|", " "]
OTHER_LAYOUT = (
    "fovjax reads flat tables with a row for each sample, and no nested JSON or other layout. Make "
    "a pandas DataFrame with the columns video, viewer, time, lon and lat, and pass that, as in "
    "fovjax.read_traces(pandas.json_normalize(data, 'samples', ['video', 'viewer']))."
)


def read(
    text: io.TextIOWrapper, options: TableOptions, chunk: int
) -> tuple[Layout, Iterator[pd.DataFrame]]:
    """Return the layout of a text file, and its rows in chunks of `chunk`, indexed by line.

    Raises:
        InputError: If it is not a table, or lacks a column.
    """
    lines = [line for _ in range(_HEAD) if (line := text.readline(_LONGEST_LINE))]
    if any("\0" in line[:100] for line in lines[:1]):
        raise NoTracesError("It is not text. Parquet, Excel and zip need their own ending.")
    separator = _separator(lines, options)
    rows = [_split(line, separator) for line in lines]
    try:
        found = layout.of_rows(rows, options)
    except NoTracesError:
        if "".join(lines).lstrip().startswith(("{", "[", "<")):
            raise NoTracesError(
                f"It is not delimited text. JSON Lines needs the ending .jsonl. {OTHER_LAYOUT}"
            ) from None
        raise
    data = [row for row in rows[found.skip :] if any(row)]
    if not found.header and separator == ",":
        _check_commas(data, found)
    text.seek(0)
    for _ in range(found.skip):  # Not `skiprows`, which a lone quote in a title would derail.
        text.readline(_LONGEST_LINE)
    return found, _text_chunks(text, separator, found, data, chunk)


def _separator(lines: list[str], options: TableOptions) -> str:
    """Return the separator of a text file, given its first lines.

    It is the one that splits some line into the columns that are needed. A general sniffer knows
    nothing of those, and is misled by titles, notes, apostrophes and decimal commas.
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
    return max(_SEPARATORS[:-1], key="".join(lines).count)  # The table will be refused.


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
    text: io.TextIOWrapper, separator: str, found: Layout, data: list[list[str]], chunk: int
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
        chunksize=chunk,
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

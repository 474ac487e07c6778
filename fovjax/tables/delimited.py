"""Reads delimited text with pandas, from the line at which a table of head directions begins."""

import csv
import io
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from fovjax.errors import InputError
from fovjax.tables import cells, layout
from fovjax.tables.errors import OTHER_LAYOUT, NoTracesError
from fovjax.tables.layout import Layout
from fovjax.tables.options import TableOptions

_HEAD, _LONGEST_LINE = 100, 2**16  # The lines searched for a header, and the characters in each.
_SEPARATORS = [",", ";", "\t", "|", " "]


def read(
    text: io.TextIOBase, options: TableOptions, chunk: int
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
        found, skip = layout.of_rows(rows, options)
    except NoTracesError:
        if "".join(lines).lstrip().startswith(("{", "[", "<")):
            raise NoTracesError(
                f"It is not delimited text. JSON Lines needs the ending .jsonl. {OTHER_LAYOUT}"
            ) from None
        raise
    data = [row for row in rows[skip:] if any(row)]
    if not found.header and separator == ",":
        _check_commas(data, found)
    text.seek(0)
    for _ in range(skip):  # Not `skiprows`, which a lone quote in a title would derail.
        text.readline(_LONGEST_LINE)
    return found, _chunks(text, separator, found, data, skip, chunk)


def _separator(lines: list[str], options: TableOptions) -> str:
    """Return the separator of a text file, given its first lines.

    It is the one that splits some line into the columns that are needed. A general sniffer knows
    nothing of those, and is misled by titles, notes, apostrophes and decimal commas.
    """
    fitting = {}  # Where each such separator first stands in that line.
    for separator in _SEPARATORS:
        for line in lines:
            if separator in line and layout.begins_table(_split(line, separator), options):
                fitting[separator] = line.index(separator)
                break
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
    numbers = found.numbers.values()
    measured = (cell for row in data for cell in row[min(numbers) : max(numbers) + 1])
    if spare > 1 and not any(re.search(r"\d[.,]\d", cell) for cell in measured):
        raise InputError(
            f"Its lines have {spare} more cells than `columns` names, and only whole numbers. So "
            "it seems to have decimal commas between commas: separate its cells by ';'. If the "
            "numbers really are whole, name the other columns too, with _ for each."
        )


def _chunks(
    text: io.TextIOBase, separator: str, found: Layout, data: list[list[str]], skip: int, chunk: int
) -> Iterator[pd.DataFrame]:
    """Yield the rows after line `skip` in chunks. `data` has the cells of the first few rows."""
    longest = max([len(found.names), *map(len, data)])
    width = len(found.names) if found.header else longest
    first = [] if found.header else data[0]
    tuples = {k: cell.count(",") + 1 for k, cell in enumerate(first) if cells.is_tuple(cell)}
    ids, numbers = list(found.ids.values()), list(found.numbers.values())
    try:
        for rows in pd.read_csv(
            text,
            sep=separator,
            names=range(longest + 1),  # A cell in the spare column shows a line that is too long.
            index_col=False,
            dtype=dict.fromkeys([*ids, *tuples], object),
            na_values={k: ("",) if k in ids else cells.EMPTY for k in range(longest + 1)},
            keep_default_na=False,
            skip_blank_lines=found.clock is None,  # They would be taken for frames.
            skipinitialspace=True,
            low_memory=False,
            chunksize=chunk,
        ):
            rows.index = (rows.index + skip + 1).rename("Line")
            if (beyond := pd.notna(rows.iloc[:, width:].to_numpy()).any(axis=1)).any():
                raise pd.errors.ParserError(f"in line {rows.index[beyond.argmax()] - skip}")
            if separator == " ":  # An empty cell leaves no trace, but shifts those after it.
                filled = rows.count(axis=1)
                rows.loc[filled < filled.median(), numbers[bool(found.clock)]] = np.nan
            yield _unpacked(rows, tuples) if tuples else rows
    except pd.errors.ParserError as error:
        line = re.search(r"in line (\d+)", str(error))
        where = f"line {int(line[1]) + skip}" if line else "a line"
        raise InputError(
            f"It is not a table: {where} has more than {width} cells, or a quote that is not "
            "closed. With decimal commas, separate cells by ';'. If a header stands for several "
            "numbers, list all the columns in order, as in columns=viewer,time,qx,qy,qz,qw."
        ) from None


def _unpacked(rows: pd.DataFrame, tuples: dict[int, int]) -> pd.DataFrame:
    """Split the cells of some columns, such as "(x, y, z)", given how many numbers each holds."""
    parts = [
        rows[k].str.split(",", n=tuples[k] - 1, expand=True).reindex(columns=range(tuples[k]))
        if k in tuples
        else rows[k]
        for k in rows
    ]
    return pd.concat(parts, axis=1, ignore_index=True)

"""Turns a table's cells into ids, numbers and seconds, however the logger has spelled them."""

import re
import sys
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from fovjax.errors import InputError
from fovjax.tables.options import TableOptions

Numbers = Float[np.ndarray, " rows"]
Coded = tuple[Int[np.ndarray, " rows"], np.ndarray]  # Each row's index into the ids, and the ids.

# How languages and spreadsheets write a missing number. pandas is told of the commonest spellings.
EMPTY = ("", "nan", "-nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None")
_EMPTY = re.compile(r"(?i)[-+]?(nan(\(ind\)?)?|1\.#(ind|qnan)0*)|#?n/?a|nat|null|none|undefined|")
_NUMBER = re.compile(r"(?i)[-+−]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?")
_DATE = re.compile(r"\d{4}-\d\d-.*")
# As in 01:02:03.5 or 02:03.5. pandas saves a duration with its days, and 59.96 s may round to 60.
_CLOCK = re.compile(r"(?:0 days )?(?:(\d+):)?(\d+):((?:[0-5]?\d|60)(?:[.,]\d*)?)")
_HUGE_SECONDS = 1e100  # A later time counts as infinite, because sums of such times may overflow.
_TIMES = ("time", "frame")
_BRACKETS = "()[] \t\xa0"  # Unity prints a quaternion as (x, y, z, w).
_ENCLOSED = re.compile(r"\s*\(\s*(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*\)\s*")


def is_empty(cell: str) -> bool:
    """Return whether a cell's text stands for a missing number."""
    return bool(_EMPTY.fullmatch(cell.strip(_BRACKETS)))


def is_numeric(cell: str) -> bool:
    """Return whether a cell's text is a number, a date or a time of day."""
    return any(kind.fullmatch(cell.strip(_BRACKETS)) for kind in (_NUMBER, _DATE, _CLOCK))


def is_tuple(cell: str) -> bool:
    """Return whether a cell's text is several numbers in brackets, as in (0.0, 0.7, 0.0, 0.7)."""
    return cell.startswith(("(", "[")) and cell.endswith((")", "]")) and "," in cell


def unpacked(row: list[str]) -> list[str]:
    """Return the cells of a row, with a cell for each number of a tuple."""
    return [part for cell in row for part in (cell.split(",") if is_tuple(cell) else [cell])]


def distinct(column: pd.Series) -> tuple[Int[np.ndarray, " rows"], pd.Index]:
    """Return each row's index into the distinct values, or -1 if it is empty, and those values."""
    try:
        return pd.factorize(column)
    except (TypeError, NotImplementedError):  # Its cells are lists or objects.
        return pd.factorize(column.map(str))


def ids(column: pd.Series) -> Coded:
    """Return each row's index into the distinct ids, and those ids. A missing id is empty."""
    codes, values = distinct(column)
    same, names = pd.factorize(np.array([*map(_id, values), ""], object))
    return same[codes], names


def _id(value: Any) -> str:
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))  # One missing id turns a DataFrame's whole numbers into floats.
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text.strip())


class Parser:
    """Parses the numbers of one table, a chunk of rows at a time.

    Args:
        options: What the user said about the table.

    Attributes:
        origin: The date from which times are counted, once a chunk has had dates.
    """

    def __init__(self, options: TableOptions) -> None:
        self._options, self._has_points = options, False
        self._comma = ""  # Where the first decimal comma is, in the words of a message.
        self.origin: pd.Timestamp | None = None

    def numbers(self, columns: dict[str, pd.Series]) -> dict[str, Numbers]:
        """Parse a chunk's columns, given by role. Times become seconds, and empty cells NaN.

        Raises:
            InputError: If a cell is not a finite number, or decimal marks are mixed.
        """
        parsed = {role: self._column(role, column) for role, column in columns.items()}
        if self._has_points and self._comma:  # Beside decimal points, a comma may mean thousands.
            raise InputError(
                f"{self._comma}, which is not a number. The file has both points and commas: save "
                "it with one decimal mark only."
            )
        for role, values in parsed.items():
            infinite = np.abs(values) > (_HUGE_SECONDS if role in _TIMES else sys.float_info.max)
            if infinite.any():
                raise InputError(
                    f"{_quote(columns[role][infinite], role)}, which is as good as infinite. Empty "
                    "the cell to drop the row."
                )
        return parsed

    def _column(self, role: str, column: pd.Series) -> Numbers:
        ticks = self._options.ticks if role in _TIMES else 1
        if role in _TIMES and column.dtype.kind == "m":
            return column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        if column.dtype.kind in "fiu":
            values = column.to_numpy(np.float64, na_value=np.nan)
            self._has_points = self._has_points or bool((values > np.floor(values)).any())
            return values / ticks

        filled = column.to_numpy(object, na_value="")
        if any(enclosed := [bool(_ENCLOSED.fullmatch(str(cell))) for cell in filled]):
            raise InputError(
                f"{_quote(column[enclosed], role)}, which a spreadsheet may mean as "
                "negative. Save the numbers without brackets, and with a minus sign where due."
            )
        text = pd.Series([str(cell).strip(_BRACKETS) for cell in filled], column.index, object)
        plain = np.array([x.replace("−", "-").replace(",", ".") for x in text.to_numpy()], object)
        values = pd.to_numeric(plain, errors="coerce").astype(np.float64) / ticks
        unread = np.isnan(values)
        self._watch_marks(text[~unread], role)
        unread[unread] = [not is_empty(cell) for cell in plain[unread]]
        if unread.any():
            if role not in _TIMES:
                raise _not_a_number(text[unread], role)
            values[unread] = self._seconds(text[unread])
        return values

    def _watch_marks(self, numbers: pd.Series, role: str) -> None:
        """Remember whether the text of some numbers has decimal points, or decimal commas."""
        joined = "".join(numbers.to_numpy())
        self._has_points = self._has_points or "." in joined
        if not self._comma and "," in joined:
            self._comma = _quote(numbers[["," in cell for cell in numbers]], role)

    def _seconds(self, text: pd.Series) -> Numbers:
        """Parse times such as 02:03.5 to seconds. With `clock=session`, parse ISO dates too."""
        if self._options.clock == "session" and _DATE.fullmatch(text.iloc[0]):
            dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
            if len(bad := text[dates.isna()]):
                raise InputError(f"{_quote(bad, 'time')}, which is not an ISO date and time.")
            self.origin = dates.min() if self.origin is None else self.origin
            return (dates - self.origin).dt.total_seconds().to_numpy()
        seconds = np.fromiter(map(_clock_seconds, text.to_numpy()), np.float64)
        if np.isnan(seconds).any():
            raise _not_a_number(text[np.isnan(seconds)], "time")
        return seconds


def _not_a_number(cells: pd.Series, role: str) -> InputError:
    """Return the error for the first of some cells that cannot be read, with a fitting hint."""
    cell, hint = cells.iloc[0], "Correct it, or empty the cell to drop the row."
    if cell.startswith("{") or cell.count(",") > 1:
        hint = "Give each number a column of its own, or list them all in `columns`."
    elif role == "time" and _DATE.fullmatch(cell):
        hint = "Dates are not video time. To count from each start, give clock=session."
    elif role == "time" and ":" in cell:
        hint = "Write times as seconds, mm:ss or hh:mm:ss."
    return InputError(f"{_quote(cells, role)}, which is not a number. {hint}")


def _quote(cells: pd.Series, role: str) -> str:
    """Describe the first cell for an error message, as in "Line 9 has 'left' for lon"."""
    return f"{cells.index.name} {cells.index[0]} has {str(cells.iloc[0])[:40]!r} for {role}"


def _clock_seconds(cell: str) -> float:
    """Return the seconds of a time such as 02:03.5, or NaN if the cell is something else."""
    if not (match := _CLOCK.fullmatch(cell)):
        return np.nan
    hours, minutes, seconds = match.groups("0")
    return 3600 * float(hours) + 60 * float(minutes) + float(seconds.replace(",", "."))

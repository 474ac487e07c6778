"""Turns a table's cells into ids, numbers and seconds, however the logger has spelled them."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from fovjax.errors import InputError
from fovjax.traces.options import TableOptions

Numbers = Float[np.ndarray, " rows"]

# How languages and spreadsheets write a missing number.
EMPTY = (
    "",
    "nan",
    "-nan",
    "NaN",
    "-NaN",
    "NAN",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "null",
    "NULL",
    "None",
)
_EMPTY = r"[-+]?(?:nan(?:\(ind\)?)?|1\.#(?:ind|qnan)0*)|#?n/?a|null|none|undefined|"
_NUMBER = r"[-+−]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?"
_DATE = r"\d{4}-\d\d-.*"
_CLOCK = r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d*)?)"  # As in 01:02:03.5 or 02:03.5.
_BRACKETS = "()[] \t"  # Unity prints a quaternion as (x, y, z, w).


def is_empty(cell: str) -> bool:
    """Return whether a cell's text stands for a missing number."""
    return bool(re.fullmatch(_EMPTY, cell.strip(_BRACKETS), re.IGNORECASE))


def is_numeric(cell: str) -> bool:
    """Return whether a cell's text is a number, a date or a time of day."""
    return bool(re.fullmatch(f"{_NUMBER}|{_DATE}|{_CLOCK}", cell.strip(_BRACKETS), re.IGNORECASE))


def is_tuple(cell: str) -> bool:
    """Return whether a cell's text is several numbers in brackets, as in (0.0, 0.7, 0.0, 0.7)."""
    return cell.startswith(("(", "[")) and cell.endswith((")", "]")) and "," in cell


def spread(row: list[str]) -> list[str]:
    """Return the cells of a row, with a cell for each number of a tuple."""
    return [part for cell in row for part in (cell.split(",") if is_tuple(cell) else [cell])]


def ids(column: pd.Series) -> tuple[Int[np.ndarray, " rows"], list[str]]:
    """Return each row's index into a list of ids, and that list. A missing id is empty."""
    codes, values = pd.factorize(column)  # A missing value gets the code -1.
    names, same = np.unique(np.array([*map(_id, values), ""], object), return_inverse=True)
    return same[codes], names.tolist()


def _id(value: Any) -> str:
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))  # One missing id turns a DataFrame's whole numbers into floats.
    text = value.decode() if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text.strip())


class Parser:
    """Parses the numbers of one table, a chunk of rows at a time.

    Args:
        options: What the user said about the table.
        place: What messages call a row: "Line" or "Row".

    Attributes:
        origin: The date from which times are counted, once a chunk has had dates.
    """

    def __init__(self, options: TableOptions, place: str) -> None:
        self._options, self._place = options, place
        self._has_points, self._comma = False, ""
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
            if (infinite := np.isinf(values)).any():
                where = f"{self._place} {columns[role].index[infinite.argmax()]}"
                raise InputError(f"{where} has an infinite value. Empty the cell to drop the row.")
        return parsed

    def _column(self, role: str, column: pd.Series) -> Numbers:
        timed = role in ("time", "frame")
        if column.dtype.kind in "fiu":
            values = column.to_numpy(np.float64, na_value=np.nan)
            self._has_points = self._has_points or bool(
                (values != np.floor(values))[values == values].any()
            )
        elif timed and (seconds := self._seconds(column)) is not None:
            return seconds
        else:
            values = self._from_text(role, _filled(column)).reindex(column.index).to_numpy(float)
        return values / self._options.ticks if timed else values

    def _from_text(self, role: str, text: pd.Series) -> pd.Series:
        plain = text.str.replace("−", "-").str.replace(",", ".")
        if len(bad := text[~plain.str.fullmatch(rf"{_NUMBER}|[-+]?inf(?:inity)?", case=False)]):
            hint = "Correct it, or empty the cell to drop the row."
            if bad.iloc[0].startswith(("{", "[")) or bad.iloc[0].count(",") > 1:
                hint = "Give each number a column of its own, or list them all in `columns`."
            elif role == "time" and re.fullmatch(_DATE, bad.iloc[0]):
                hint = "Dates are not video time. To count from each start, give clock=session."
            elif role == "time" and ":" in bad.iloc[0]:
                hint = "Write every time as seconds, or every time as mm:ss or hh:mm:ss."
            raise InputError(f"{self._has(bad, role)}, which is not a number. {hint}")
        self._has_points = self._has_points or text.str.contains(".", regex=False).any()
        if not self._comma and len(commas := text[text.str.contains(",", regex=False)]):
            self._comma = self._has(commas, role)
        return pd.to_numeric(plain).astype(float)

    def _seconds(self, column: pd.Series) -> Numbers | None:
        """Return the seconds of a column of durations, clock times or dates, and else None."""
        if pd.api.types.infer_dtype(column).startswith("timedelta"):
            return pd.to_timedelta(column).dt.total_seconds().to_numpy(float, na_value=np.nan)
        text = _filled(column)
        if len(text) and text.str.fullmatch(_CLOCK).all():
            parts = text.str.replace(",", ".").str.extract(_CLOCK).astype(float).fillna(0)
            seconds = 3600 * parts[0] + 60 * parts[1] + parts[2]
        elif self._options.clock == "session" and text.str.fullmatch(_DATE).any():
            dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
            if len(bad := text[dates.isna()]):
                raise InputError(f"{self._has(bad, 'time')}, which is not an ISO date and time.")
            self.origin = dates.min() if self.origin is None else self.origin
            seconds = (dates - self.origin).dt.total_seconds()
        else:
            return None
        return seconds.reindex(column.index).to_numpy(float)

    def _has(self, cells: pd.Series, role: str) -> str:
        return f"{self._place} {cells.index[0]} has {cells.iloc[0][:40]!r} for {role}"


def _filled(column: pd.Series) -> pd.Series:
    """Return the text of the cells that are not empty, without spaces and stray brackets."""
    text = column.dropna().astype(str).astype("string[pyarrow]").str.strip(_BRACKETS + "\xa0")
    return text[~text.str.fullmatch(f"(?:{_EMPTY})", case=False)]

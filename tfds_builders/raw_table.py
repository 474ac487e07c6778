"""Reads the raw files of public data sets, and names the file and the line of any fault."""

import dataclasses
import logging
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.compute
import pyarrow.csv
from jaxtyping import Bool, Float
from scipy.spatial.transform import Rotation

from fovjax import sphere
from fovjax.data.viewing import with_breaks
from fovjax.errors import InputError
from fovjax.traces import playback, tracking

MAX_SECONDS = 3600.0  # The longest video in these data sets lasts 655 s.
_SLACK = 0.05  # How far rounding may take the length of a unit vector from 1.

_BLANK = ",; \t"  # A line with nothing else is skipped.

_log = logging.getLogger(__name__)
_LEVELS = {playback.Cause.STALE: logging.DEBUG}  # Most of Tsinghua's files begin with such rows.


@dataclasses.dataclass(frozen=True)
class RawTable:
    """The rows of one raw file, with methods that check its columns as they return them.

    Attributes:
        path: The file.
        rows: Its rows, without the header and the blank lines.
        header: Whether the file has a header.
    """

    path: Path
    rows: pyarrow.Table
    header: bool

    def require(self, holds: Bool[np.ndarray, " rows"], fault: str) -> None:
        """Check that a condition holds in every row.

        Args:
            holds: Whether it holds in each row.
            fault: What to tell the user if the condition fails.

        Raises:
            InputError: If it fails in any row. The message names the first such line.
        """
        if not holds.all():
            line = _filled_lines(self.path)[self.header + int(np.argmin(holds))][0]
            raise InputError(f"{self.path}, line {line}: {fault}.")

    def within(
        self, column: str, low: int | float, high: int | float
    ) -> Float[np.ndarray, " rows"]:
        """Return a numeric column whose values must lie from `low` to `high`, inclusive.

        Raises:
            InputError: If a value is outside the range or is NaN.
        """
        values = self.rows[column].to_numpy()
        inside = (values >= low) & (values <= high)
        self.require(inside, f"{column} must be from {low:g} to {high:g}")
        return values

    def says(self, column: str, word: str) -> Bool[np.ndarray, " rows"]:
        """Return whether each cell of a text column equals `word`, ignoring spaces around it."""
        trimmed = pyarrow.compute.utf8_trim_whitespace(self.rows[column])
        return pyarrow.compute.equal(trimmed, word).to_numpy()

    def unit_vectors(self, *columns: str) -> Float[np.ndarray, "rows size"]:
        """Return numeric columns side by side, as one vector for each row.

        Raises:
            InputError: If a vector's length is further from 1 than rounding explains.
        """
        vectors = np.stack([self.within(x, -1 - _SLACK, 1 + _SLACK) for x in columns], axis=-1)
        unit = np.abs(np.linalg.norm(vectors, axis=-1) - 1) < _SLACK
        self.require(unit, f"({', '.join(columns)}) must have length 1")
        return vectors

    def euler_directions(self, order: str, *columns: str) -> Float[np.ndarray, "rows 3"]:
        """Return the view directions that three columns of Euler angles give in Unity's frame.

        Args:
            order: The axes of the rotations. Capitals mean intrinsic ones, as in SciPy.
            *columns: The angle of each rotation, in degrees.

        Raises:
            InputError: If an angle is more than a full turn.
        """
        angles = np.stack([self.within(column, -360, 360) for column in columns], axis=-1)
        return sphere.from_unity(Rotation.from_euler(order, angles, degrees=True).apply([0, 0, 1]))

    def playback(
        self, column: str, values: Float[np.ndarray, "rows size"]
    ) -> tuple[Float[np.ndarray, " kept"], Float[np.ndarray, "kept size"]]:
        """Return the video times in a column and the directions at them, ready for `resample`.

        As in trace tables, rows are dropped if they are left over from before the video began, were
        logged in a pause or watched again, or have lost tracking. The counts are logged as
        warnings, or at debug level for leftover rows. A row of NaN marks each seek and pause. Of
        rows with the same time the first is kept, as the published test sets assume.

        Args:
            column: The name of the column that holds the time in the video, in seconds.
            values: The unit vector or quaternion of each row of the table.

        Raises:
            InputError: If a time is negative or past one hour, or the rows mix several viewers.
        """

        def angle(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            cosine = np.einsum("...j,...j", unit.take(a, axis=0), unit.take(b, axis=0))
            if values.shape[1] == 4:  # Rotations differ by twice the angle between quaternions.
                cosine = 2 * cosine**2 - 1
            return np.rad2deg(np.arccos(cosine.clip(-1, 1), dtype=np.float32))

        time, length = self.within(column, 0.0, MAX_SECONDS), np.einsum("ij,ij->i", values, values)
        unit = values / np.sqrt(length.clip(min=1e-20))[:, None]
        along_an_axis = np.einsum("ij->i", np.abs(unit)) < 1 + 1e-9  # As a lost tracker's does.
        doubt = along_an_axis * (tracking.AT_REST if along_an_axis.all() else tracking.ODD)
        try:
            played = playback.follow(time, angle, doubt, first_only=True)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        for cause, rows in played.dropped.items():
            _log.log(
                _LEVELS.get(cause, logging.WARNING),
                f"{self.path}: Dropped {len(rows):,} of {len(time):,} rows {cause}.",
            )
        return with_breaks(time[played.rows], values[played.rows], played.breaks, played.pauses)


def read_table(
    path: Path,
    columns: Sequence[str],
    numeric: Collection[str],
    header: bool = False,
    separator: str = ",",
    unused: Collection[str] = (),
) -> RawTable:
    """Read a file of separated fields in which every row has the same columns.

    Args:
        path: The file, in UTF-8. A byte-order mark, any line ending, blank lines and quotes are
            accepted.
        columns: The names of all its columns, in order.
        numeric: The columns to parse as numbers. The rest are kept as text.
        header: Whether the first line is a header, which must then equal `columns`.
        separator: The character between two fields.
        unused: Columns to leave out of the result, which is quicker.

    Returns:
        The rows, with methods to check and convert them.

    Raises:
        InputError: If the file has no samples, has another header, or has a malformed row.
    """
    text = re.sub(f"\n[{_BLANK}]+(?=\n)", "", f"\n{_text_of(path)}\n").strip("\n")
    if header and text:
        line, _, text = text.partition("\n")
        if [name.strip('" ') for name in line.split(separator)] != list(columns):
            raise InputError(
                f"{path}, line {_filled_lines(path)[0][0]}: expected the makers' header "
                f"{separator.join(columns)}, but found {line[:200]!r}."
            )
    if not text:
        raise InputError(f"{path}, line 1: the file has no samples. Download it again.")

    types = {name: pyarrow.float64() if name in numeric else pyarrow.string() for name in columns}
    kept = [name for name in columns if name not in unused]

    def parse(lines: str) -> pyarrow.Table:
        return pyarrow.csv.read_csv(
            pyarrow.py_buffer(f"{lines}\n".encode()),
            pyarrow.csv.ReadOptions(column_names=columns, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=[], include_columns=kept),
        )

    try:
        return RawTable(path, parse(text), header)
    except pyarrow.ArrowInvalid as error:
        for number, line in _filled_lines(path)[header:]:
            try:
                parse(line)
            except pyarrow.ArrowInvalid:
                raise InputError(
                    f"{path}, line {number}: expected the {len(columns)} UTF-8 fields "
                    f"{separator.join(columns)}, but found {line[:100]!r}."
                ) from None
        raise InputError(f"{path}: {error}") from None


def _text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _filled_lines(path: Path) -> list[tuple[int, str]]:
    """Return (line number, text) for each line that is not blank, for use in an error message."""
    return [(k, line) for k, line in enumerate(_text_of(path).split("\n"), 1) if line.strip(_BLANK)]

"""Reads the makers' comma-separated logs, naming the file and line of whatever is wrong."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from fovjax.errors import InputError

MAX_SECONDS = 3600.0  # The longest of these videos has 655.


@dataclasses.dataclass(frozen=True)
class RawTable:
    """The rows of one file, with the line that each came from."""

    path: Path
    rows: np.ndarray  # Structured, with one field for each column.
    line_numbers: Sequence[int]

    def require(self, holds: Bool[np.ndarray, " rows"], fault: str) -> None:
        """Refuse the file at the first row where a condition fails."""
        if not holds.all():
            line = self.line_numbers[int(np.argmin(holds))]
            raise InputError(f"{self.path}, line {line}: {fault}.")

    def within(self, column: str, low: float, high: float) -> Float[np.ndarray, " rows"]:
        """A column whose values must lie in a range. NaN does not."""
        values = self.rows[column]
        self.require(
            (values >= low) & (values <= high), f"{column} must be from {low:g} to {high:g}"
        )
        return values

    def unit_vectors(self, *columns: str) -> Float[np.ndarray, "rows size"]:
        """Columns that together must have length 1, give or take their rounding."""
        vectors = np.stack([self.within(column, -1.05, 1.05) for column in columns], axis=-1)
        unit = np.abs(np.linalg.norm(vectors, axis=-1) - 1) < 0.05
        self.require(unit, f"({', '.join(columns)}) must have length 1")
        return vectors

    def playback(
        self, column: str, values: Float[np.ndarray, "rows size"]
    ) -> tuple[Float[np.ndarray, " kept"], Float[np.ndarray, "kept size"]]:
        """Rising video times, and the values at them.

        A player that resets its clock leaves stale rows behind: those whose time a later row
        undercuts. Of the rest, the first row of each time counts.
        """
        time = self.within(column, 0.0, MAX_SECONDS)
        fresh = time <= np.minimum.accumulate(time[::-1])[::-1]
        self.require(
            np.append(True, np.diff(time) >= 0) | (2 * fresh.sum() >= len(time)),
            f"{column} runs backward, so far that most of the file would be dropped as stale",
        )
        times, first = np.unique(time[fresh], return_index=True)
        return times, values[fresh][first]


def read_table(
    path: Path, columns: Sequence[str], numeric: Collection[str], header: bool = False
) -> RawTable:
    """Read a file whose rows all have `columns`. Only the `numeric` ones are parsed."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = {k: line for k, line in enumerate(text.split("\n"), 1) if line.strip(", \t")}
    if header and lines:
        number = next(iter(lines))
        line = lines.pop(number)
        if [name.strip('" ') for name in line.split(",")] != list(columns):
            raise InputError(
                f"{path}, line {number}: expected the makers' header {','.join(columns)}, "
                f"but found {line[:200]!r}."
            )
    if not lines:
        raise InputError(f"{path}, line 1: the file has no samples. Download it again.")

    dtype = np.dtype([(name, float if name in numeric else "U8") for name in columns])

    def parse(rows: Sequence[str]) -> np.ndarray:
        return np.loadtxt(rows, dtype, comments=None, delimiter=",", quotechar='"', ndmin=1)

    try:
        return RawTable(path, parse(list(lines.values())), list(lines))
    except ValueError as error:
        for number, line in lines.items():
            try:
                parse([line])
            except ValueError:
                raise InputError(
                    f"{path}, line {number}: expected the {len(columns)} comma-separated UTF-8 "
                    f"fields {','.join(columns)}, but found {line[:100]!r}."
                ) from None
        raise InputError(f"{path}: {error}") from None

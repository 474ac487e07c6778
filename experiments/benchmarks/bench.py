"""Defines what every part of the benchmark is given, and the rows that it yields."""

import dataclasses
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from experiments.benchmarks import process

Row = dict[str, Any]  # Cells by their names in `results.COLUMNS`. Other keys are not stored.
Measurement = Callable[[], Iterable[Row]]  # It must be picklable, as a `functools.partial` is.


@dataclasses.dataclass(frozen=True)
class Bench:
    """The machine and the options that all parts share.

    Attributes:
        platform: JAX's platform, such as "cpu" or "gpu".
        deadline: The `time.monotonic()` by which all parts must end.
        raw_dir: The folder with the public data sets, if there is one.
        against: Another checkout of fovjax, whose commands are timed beside this one's.
        only: A regular expression that selects rows of `job`, `h100` and `kernels` by name.
        folder: Where a part may leave its files.
    """

    platform: str
    deadline: float
    raw_dir: Path | None = None
    against: Path | None = None
    only: str = ""
    folder: Path = Path("runs")

    def seconds_left(self) -> float:
        """Return the seconds until the deadline, which are negative once it has passed."""
        return self.deadline - time.monotonic()

    def measure(
        self,
        work: str,
        measurement: Measurement,
        env: Mapping[str, str] | None = None,
        **cells: Any,
    ) -> list[Row]:
        """Take a measurement in a new process, so that it shares no memory or devices.

        Args:
            work: The name of the rows. If a row names its own `work`, that follows after a colon.
            measurement: The function that yields the rows.
            env: Environment variables to add.
            **cells: What all of the rows have in common, such as their `unit`.

        Returns:
            The rows. If the process fails or passes the deadline, one row whose `note` says so.
        """
        try:
            rows = process.call(measurement, self.seconds_left(), env)
        except process.NotMeasuredError as error:
            rows = [not_measured(error)]
        names = (f"{work}: {row['work']}" if "work" in row else work for row in rows)
        return [cells | row | {"work": name} for row, name in zip(rows, names, strict=True)]


def not_measured(reason: object) -> Row:
    """Return a partial row whose `note` says why nothing was measured."""
    return {"note": f"not measured: {reason}"}

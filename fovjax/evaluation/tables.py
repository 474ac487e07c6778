"""Results as tables of text, for the terminal and the report alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tabulate
from jaxtyping import Float

from fovjax.data.frames import FUTURE
from fovjax.evaluation import paper
from fovjax.evaluation.results import Result
from fovjax.evaluation.scoring import Column

_TITLES = {
    "mse": "MSE",
    "hit_rate": "Hit rate",
    "angle_error": "Angle error (°)",
    "coverage": "Coverage",
    "std_error": "STD error",
}


class Table(NamedTuple):
    """The first column names the row."""

    caption: str
    header: list[str]
    rows: list[list[str]]

    @property
    def has_paper(self) -> bool:
        """Whether some columns are the paper's figures."""
        return "paper" in self.header

    def __str__(self) -> str:
        body = tabulate.tabulate(self.rows, self.header, disable_numparse=True)
        return f"{self.caption}\n{body}"


def title(column: Column) -> str:
    """A column's name for people."""
    return _TITLES[column.metric] + ("" if column.alpha is None else f" α={column.alpha:g}")


def set_title(test_set: str) -> str:
    """A data set's name for people. Simulated data says so wherever it is named."""
    return "Simulated audience" if test_set == "simulated" else test_set.capitalize()


def common_seconds(results: Sequence[Result]) -> int:
    """The lead times that every model was trained for, over which they can be compared."""
    return min(result.horizons[-1] for result in results)


def score_table(results: Sequence[Result], test_set: str, columns: Sequence[Column]) -> Table:
    """Mean ± STD over seeds, with the paper's figure beside each one that it has."""
    seconds, scores = common_seconds(results), results[0].scores[test_set]
    header, rows = ["Model"], [[result.name] for result in results]
    for column in columns:
        header.append(title(column))
        for row, result in zip(rows, results, strict=True):
            values = result.scores[test_set].overall(column, seconds)[result.chosen()]
            row.append(_mean_and_spread(values, 2 if column.metric == "angle_error" else 4))
        published = [paper.FIGURES.get((result.name, test_set, column)) for result in results]
        if seconds == FUTURE and any(published):
            header.append("paper")
            for row, value in zip(rows, published, strict=True):
                row.append("" if value is None else f"{value:.4f}")

    caption = (
        f"{set_title(test_set)}: {scores.windows:,} test windows, "
        f"{f'1 to {seconds}' if seconds > 1 else 1} s ahead"
    )
    if scores.windows != paper.WINDOWS.get(test_set, scores.windows):
        caption += f" (the complete download gives {paper.WINDOWS[test_set]:,})"
    return Table(caption, header, rows)


def headline_columns(columns: Sequence[Column]) -> list[Column]:
    """Those of Table I. Where neither of its spanning factors was scored, every hit rate."""
    chosen = [column for column in paper.TABLE_1_COLUMNS if column in columns]
    return chosen if len(chosen) > 1 else [c for c in columns if c.metric == "hit_rate"] + chosen


def choices_table(results: Sequence[Result]) -> Table:
    """What validation chose for each learned model and horizon."""
    rows = []
    for result in (result for result in results if result.curves is not None):
        for horizon in result.horizons:
            chosen = result.chosen(horizon)
            rate = f"{result.members[chosen[0]].learning_rate:g}"
            loss = _mean_and_spread(result.validation_loss[chosen], 4)
            rows.append([result.name, str(horizon), rate, str(len(chosen)), loss])
    header = ["Model", "Horizon (s)", "Learning rate", "Seeds", "Validation loss"]
    return Table("Chosen on validation videos", header, rows)


def divergences(results: Sequence[Result]) -> list[str]:
    """One sentence for each member that diverged."""
    return [
        f"{result.name} diverged with seed {member.seed}, learning rate {member.learning_rate:g} "
        f"and horizon {member.horizon}. That run is left out."
        for result in results
        for member in result.diverged
    ]


def _mean_and_spread(values: Float[np.ndarray, " seeds"], digits: int) -> str:
    spread = f" ± {values.std(ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{spread}"

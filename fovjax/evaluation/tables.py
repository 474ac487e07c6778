"""Results as tables of text, for the terminal and the report alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tabulate
from jaxtyping import Float

from fovjax import models
from fovjax.data.frames import FUTURE
from fovjax.evaluation import paper
from fovjax.evaluation.results import SWAPPED, Result
from fovjax.evaluation.scoring import Column

_TITLES = {
    "mse": "MSE",
    "hit_rate": "Hit rate",
    "tile_overlap": "Tile overlap",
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
    if test_set.endswith(SWAPPED):
        return f"{set_title(test_set.removesuffix(SWAPPED))}, another video's maps"
    return "Simulated audience" if test_set == "simulated" else test_set.capitalize()


def common_seconds(results: Sequence[Result]) -> int:
    """The lead times that every model was trained for, over which they can be compared."""
    return min(result.horizons[-1] for result in results)


def score_table(
    results: Sequence[Result], test_set: str, columns: Sequence[Column], waiting: Sequence[str] = ()
) -> Table:
    """Mean ± STD over seeds. `waiting` names the models that could not run for lack of maps."""
    seconds, scores = common_seconds(results), results[0].scores[test_set]
    rows = {name: [name, "needs the videos", *[""] * (len(columns) - 1)] for name in waiting}
    for result in results:
        rows[result.name] = [result.name]
        for column in columns:
            values = result.scores[test_set].overall(column, seconds)[result.chosen()]
            digits = 2 if column.metric == "angle_error" else 4
            rows[result.name].append(_mean_and_spread(values, digits))

    caption = (
        f"{set_title(test_set)}: {scores.windows:,} test windows, "
        f"{f'1 to {seconds}' if seconds > 1 else 1} s ahead"
    )
    if scores.windows != paper.WINDOWS.get(test_set, scores.windows):
        caption += f" (the complete download gives {paper.WINDOWS[test_set]:,})"
    ordered = [rows[name] for name in models.MODELS if name in rows]
    return Table(caption, ["Model", *map(title, columns)], ordered)


def paper_table(
    results: Sequence[Result], test_set: str, wanted: Sequence[Column], waiting: Sequence[str] = ()
) -> Table:
    """One of the paper's tables, with its figure beside each of ours that is comparable."""
    scored = results[0].scores[test_set].columns
    columns = [column for column in wanted if column in scored]
    if not any(column.metric == "hit_rate" for column in columns):  # Other spanning factors.
        columns[-1:-1] = [column for column in scored if column.metric == "hit_rate"]
    table = score_table(results, test_set, columns, waiting)
    for index, column in reversed(list(enumerate(columns))):
        published = [paper.FIGURES.get((row[0], test_set, column)) for row in table.rows]
        if common_seconds(results) == FUTURE and any(published):
            table.header.insert(index + 2, "paper")
            for row, value in zip(table.rows, published, strict=True):
                row.insert(index + 2, "" if value is None else f"{value:.4f}")
    return table


def choices_table(results: Sequence[Result]) -> Table:
    """Each learned model's size, and what validation chose for each horizon."""
    rows = []
    for result in results:
        if result.curves is None:
            continue
        fields = (field.name for field in models.arguments(result.name))
        size = " ".join(f"{field}={getattr(result.model, field)}" for field in fields)
        size = f"steps={result.curves.steps[-1]} {size}"
        for horizon in result.horizons:
            chosen = result.chosen(horizon)
            rate = f"{result.members[chosen[0]].learning_rate:g}"
            loss = _mean_and_spread(result.validation_loss[chosen], 4)
            rows.append([result.name, str(horizon), rate, str(len(chosen)), loss, size])
    header = ["Model", "Horizon (s)", "Learning rate", "Seeds", "Validation loss", "Settings"]
    return Table("Learning rates are chosen on validation videos", header, rows)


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

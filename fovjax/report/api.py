"""Turns what `fovjax.evaluate` returns into a LaTeX table or a whole report."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from fovjax._runtime import files
from fovjax.errors import InputError
from fovjax.evaluation import breakdown, intervals
from fovjax.evaluation.results import Result
from fovjax.report import tables, tex
from fovjax.report.page import Context, write_report

_MARKER = ".fovjax-evaluate"  # Marks a folder whose files a later report may replace.


def latex(scores: pd.DataFrame) -> str:
    r"""Return the report's main table as LaTeX, with the best score of each metric in bold.

    It has a row for each model. Its columns are hit rate, MSE, tile overlap and your own metrics,
    as far as they were scored.

    Args:
        scores: What `fovjax.evaluate` returned.

    Returns:
        A `tabular` to put in a `table` of your paper, which needs `\usepackage{booktabs}`.

    Raises:
        InputError: If `scores` is another table, such as a selection of its rows.
    """
    return tex.tabular(tables.main_tables(*_results_and_protocol(scores))[0])


def write(
    scores: pd.DataFrame, directory: str | os.PathLike[str], *, reference: str | None = None
) -> Path:
    """Write `report.html`, `figures/`, `tables/` and the CSV files of scores into a folder.

    Args:
        scores: What `fovjax.evaluate` returned.
        directory: The folder, which is created if need be. A report that this function or the
            command `fovjax evaluate` wrote there before is replaced.
        reference: The name of the model that the others are compared with. By default it is the
            one with the lowest MSE.

    Returns:
        The path of `report.html`.

    Raises:
        InputError: If other results in the folder would be overwritten, if no model has the name
            `reference`, or if `scores` is another table, such as a selection of its rows.
    """
    folder = files.local_path(directory)
    write_scores(scores, folder, reference=reference)
    return folder / "report.html"


def write_scores(scores: pd.DataFrame, folder: Path, **fields: Any) -> str:
    """Write a report as `write` does, with these `fields` of `Context`, and return its summary."""
    results, protocol = _results_and_protocol(scores)
    context = Context(protocol, **fields)
    intervals.check_reference(context.reference, [result.name for result in results])
    check_folder(folder, "directory")
    files.write_text(folder / _MARKER, "")
    breakdown.write(folder, results, protocol)
    return write_report(folder, results, context)


def check_folder(folder: Path, option: str) -> None:
    """Raise an `InputError` that names `option` if a report would overwrite a user's files."""
    written = "results.csv", *breakdown.FILES, "report.html", "figures"
    files.check_overwrite(folder, written, [_MARKER], option)


def _results_and_protocol(scores: pd.DataFrame) -> tuple[list[Result], str]:
    if not isinstance(results := getattr(scores, "results", None), list):
        raise InputError(
            "A report needs the very table that fovjax.evaluate returned, because a copy or a "
            "selection of its rows lacks the scores of each video. To leave a model out, call "
            "fovjax.evaluate without it."
        )
    return results, scores["protocol"].iloc[0]

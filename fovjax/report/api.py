"""Turns what `fovjax.evaluate` returns into a LaTeX table or a whole report."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from fovjax._runtime import files
from fovjax.evaluation import breakdown, intervals
from fovjax.evaluation.table import results_and_protocol
from fovjax.report import own_table, tables, tex
from fovjax.report.page import Context, write_report

Metric = str | tuple[str, int | float]  # A name, or a name with one spanning factor.

_MARKER = ".fovjax-evaluate"  # Marks a folder whose files a later report may replace.


def latex(
    scores: pd.DataFrame,
    metrics: Metric | Iterable[Metric] | None = None,
    seconds: int | float | Iterable[int | float] | None = None,
    *,
    up_to: int | float | Iterable[int | float] | None = None,
    audience: int | None = None,
    reference: str | None = None,
) -> str:
    r"""Return a table of scores as LaTeX, with a row for each model and the best scores in bold.

    By default it is the report's main table, with the means over all lead times.

    Args:
        scores: What `fovjax.evaluate` or `fovjax.pool` returned.
        metrics: The names of the metrics to show, such as "mse" or "instant_error". A pair such as
            ("hit_rate", 1.25) picks one spanning factor. The default is hit rate, MSE, tile overlap
            and your own metrics.
        seconds: Lead times, each of which gets a column of every metric. Those of "instant_error"
            are multiples of 0.2, and those of the rest are whole seconds.
        up_to: Lead times, each of which gets a column of the mean up to it.
        audience: The number of other viewers that the models were given: 0, 1, 2, 5 or 10. By
            default they had all. Only MSE, hit rate and "instant_error" are scored with fewer.
        reference: The name of a model. Each column is then followed by the differences from it,
            with their 95% intervals.

    Returns:
        A `tabular` to put in a `table` of your paper, which needs `\usepackage{booktabs}`.

    Raises:
        InputError: If `scores` is another table, such as a selection of its rows, or if what is
            asked for was not scored.
    """
    results, protocol = results_and_protocol(scores)
    options = metrics, seconds, up_to, audience, reference
    if all(x is None for x in options):
        return tex.tabular(tables.main_tables(results, protocol)[0])
    return tex.tabular(tables.labelled(own_table.table(results, *options), protocol))


def write(
    scores: pd.DataFrame, directory: str | os.PathLike[str], *, reference: str | None = None
) -> Path:
    """Write `report.html`, `figures/`, `tables/` and the CSV files of scores into a folder.

    Args:
        scores: What `fovjax.evaluate` or `fovjax.pool` returned.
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
    results, protocol = results_and_protocol(scores)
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

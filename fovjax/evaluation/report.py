"""Writes what a person reads: `results.csv`, `figures/` and a self-contained `report.html`."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from fovjax import files, models
from fovjax.evaluation import figures, paper, tables
from fovjax.evaluation.results import Result, to_csv


class Context(NamedTuple):
    """What a report says beside the scores."""

    trained_on: str
    credits: Mapping[str, Mapping[str, str]]  # The `citation` and `terms` of each data set.
    config: str
    waiting: Sequence[str] = ()  # Models that could not run for lack of saliency maps.


def write_report(directory: Path, results: Sequence[Result], context: Context) -> str:
    """Write all three from results on the same test sets. Returns the main tables as text."""
    scored = [result for result in results if result.members]
    test_sets = scored[0].scores if scored else {}
    files.write_text(directory / "results.csv", to_csv(scored))

    main = {}
    for heading, names, columns in (
        ("Table I", models.TABLE_1, paper.TABLE_1_COLUMNS),
        ("Table II", models.TABLE_2, paper.TABLE_2_COLUMNS),
    ):
        waiting = [name for name in context.waiting if name in names]
        if rows := [result for result in scored if result.name in names]:
            main[heading] = [tables.paper_table(rows, name, columns, waiting) for name in test_sets]

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fovjax.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    trained_on, divergences = tables.set_title(context.trained_on), tables.divergences(results)
    plots = figures.plots(scored, context.trained_on) if scored else ()
    page = environment.get_template("report.html.jinja").render(
        context=context,
        trained_on=trained_on,
        divergences=divergences,
        main=main,
        images=_save(plots, directory / "figures"),
        complete=[tables.score_table(scored, name, s.columns) for name, s in test_sets.items()],
        choices=tables.choices_table(scored),
    )
    files.write_text(directory / "report.html", page)

    shown = [f"{heading}. {table}" for heading, group in main.items() for table in group]
    return "\n\n".join([f"Trained on: {trained_on}. Mean ± STD over seeds.", *shown, *divergences])


def _save(plots: Iterable[figures.Plot], folder: Path) -> list[tuple[str, str]]:
    """Write each figure as PDF and PNG. Returns the captions, and the PNGs in base 64."""
    images = []
    for name, caption, figure in plots:
        for ending in ("pdf", "png"):
            with files.replacing(folder / f"{name}.{ending}") as partial:
                figure.savefig(partial, dpi=130)
        images.append((caption, base64.b64encode((folder / f"{name}.png").read_bytes()).decode()))
    return images

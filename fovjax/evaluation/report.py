"""Writes what a person reads: `results.csv`, `figures/` and a self-contained `report.html`."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from fovjax import files
from fovjax.evaluation import figures, tables
from fovjax.evaluation.results import Result, to_csv


def write_report(
    directory: Path,
    results: Sequence[Result],
    trained_on: str,
    credits: Mapping[str, Mapping[str, str]],
    config: str,
) -> str:
    """Write all three, and return the main tables as text.

    Args:
        directory: The workdir.
        results: One for each model, all scored on the same test sets and columns.
        trained_on: The name of the training set.
        credits: For each data set used, its `citation` and `terms`.
        config: The settings, as text.
    """
    scored = [result for result in results if result.members]
    main, further, images = [], [], []
    files.write_text(directory / "results.csv", to_csv(scored))
    with files.replacing(directory / "figures") as folder:
        folder.mkdir()
        for name, caption, figure in figures.plots(scored) if scored else ():
            figure.savefig(folder / f"{name}.pdf")
            figure.savefig(folder / f"{name}.png", dpi=130)
            images.append(
                (caption, base64.b64encode((folder / f"{name}.png").read_bytes()).decode())
            )
    for test_set, scores in scored[0].scores.items() if scored else ():
        headline = tables.headline_columns(scores.columns)
        main.append(tables.score_table(scored, test_set, headline))
        rest = [column for column in scores.columns if column not in headline]
        further.append(tables.score_table(scored, test_set, rest))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fovjax.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("report.html.jinja").render(
        trained_on=tables.set_title(trained_on),
        main=main,
        further=further,
        choices=tables.choices_table(scored),
        divergences=tables.divergences(results),
        images=images,
        credits=credits,
        config=config,
    )
    files.write_text(directory / "report.html", page)
    heading = f"Trained on: {tables.set_title(trained_on)}. Mean ± STD over seeds."
    return "\n\n".join([heading, *map(str, main), *tables.divergences(results)])

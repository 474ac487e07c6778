"""Writes the report of a run: `results.csv`, `figures/` and a self-contained `report.html`."""

import base64
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from fovjax import models
from fovjax._runtime import files
from fovjax.data.protocol import PAPER
from fovjax.data.provenance import USERS_OWN
from fovjax.evaluation.results import Result, TestSet, on, test_sets_of, to_csv
from fovjax.report import figures, paper, tables
from fovjax.report.drawing import Plot
from fovjax.report.tables import Table

# A figure is deleted only if it has one of these names and the previous report showed it.
_FIGURE = re.compile(
    r"(hit_rate_by_(second|alpha|horizon)|heatmap_models_by_second|heatmaps|learning_curves"
    r"|accuracy_by_audience|calibration|fetching_\w+)"
)


class Context(NamedTuple):
    """What a report says besides the scores.

    Attributes:
        protocol: The name of the protocol under which all of the scores were taken.
        credits: The `citation` and `terms` of each data set, by its name.
        config: The run's settings, as text to show.
        waiting: The models that could not run for lack of saliency maps.
        notices: Warnings to show with the main tables.
        reference: The name of the model that the others are compared with. By default it is the
            one with the lowest MSE on each test set.
    """

    protocol: str
    credits: Mapping[str, Mapping[str, str]]
    config: str
    waiting: Sequence[str] = ()
    notices: Sequence[str] = ()
    reference: str | None = None


def write_report(directory: Path, results: Sequence[Result], context: Context) -> str:
    """Write `results.csv`, `figures/` and `report.html` into a directory.

    Returns:
        The main tables and the notices, as text for a terminal.
    """
    scored = [result for result in results if result.members]
    by_set = {name: on(scored, name) for name in test_sets_of(scored)}
    files.write_text(directory / "results.csv", to_csv(scored, context.protocol))

    sets = dict.fromkeys(r.info.trained_on for r in results if r.info.trained_on)
    trained = f"Trained on: {'; '.join(map(tables.data_title, sets))}. " if sets else ""
    summary = f"{trained}Protocol: {context.protocol}. Mean ± STD over seeds."
    main, notices = _main_tables(by_set, context), [*tables.divergences(results), *context.notices]
    loader = jinja2.PackageLoader("fovjax.report", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    differences = [
        table
        for name, rows in by_set.items()
        for table in tables.difference_tables(rows, name, context.reference)
    ]
    fetching = [tables.fetching_table(rows, name) for name, rows in by_set.items()]
    page = environment.get_template("page.html.jinja").render(
        context=context,
        summary=summary,
        notices=notices,
        main=main,
        differences=differences,
        fetching=[table for table in fetching if table.rows],
        images=_save(figures.plots(scored) if scored else (), directory / "figures"),
        complete=[
            tables.score_table(rows, name, rows[0].scores[name].columns)
            for name, rows in by_set.items()
        ],
        choices=tables.choices_table(scored),
    )
    files.write_text(directory / "report.html", page)

    shown = [f"{heading}. {table}" for heading, group in main.items() for table in group]
    return "\n\n".join([summary, *shown, *notices])


def _main_tables(
    by_set: Mapping[TestSet, list[Result]], context: Context
) -> dict[str, list[Table]]:
    """Return the tables at the top of the report, by heading.

    Under the paper's protocol these are its Tables I and II, and a model that belongs to neither
    appears in both. Under another protocol, or on the user's own traces, they are plain scores.
    """
    main: dict[str, list[Table]] = {}
    if context.protocol != PAPER or list(by_set) == [TestSet(USERS_OWN)]:
        main["Scores"] = []
        for name, rows in by_set.items():
            headline = tables.headline(rows[0], name, paper.COLUMNS)
            main["Scores"].append(tables.score_table(rows, name, headline, context.waiting))
        return main
    for heading, own, other, columns in (
        ("Table I", models.TABLE_1, models.TABLE_2, paper.TABLE_1_COLUMNS),
        ("Table II", models.TABLE_2, models.TABLE_1, paper.TABLE_2_COLUMNS),
    ):
        waiting = [name for name in context.waiting if name in own]
        for name, results in by_set.items():
            if rows := [result for result in results if result.info.kind not in other]:
                table = tables.paper_table(rows, name, columns, waiting)
                main.setdefault(heading, []).append(table)
    return main


def _save(plots: Iterable[Plot], folder: Path) -> list[tuple[str, str]]:
    """Write each figure as PDF and PNG, and delete those that only an earlier report drew.

    Returns:
        Each figure's caption, and its PNG in base 64.
    """
    page = folder.with_name("report.html")
    before = page.read_bytes() if page.exists() else b""
    ours = (png for png in folder.glob("*.png") if _FIGURE.fullmatch(png.stem))
    images, stale = [], {png.stem for png in ours if base64.b64encode(png.read_bytes()) in before}
    for name, caption, figure in plots:
        # With a layout engine, even a spent one, every `savefig` would draw the figure twice.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        for ending in ("png", "pdf"):
            with files.replacing(folder / f"{name}.{ending}") as partial:
                figure.savefig(partial, dpi=130)
        stale.discard(name)
        images.append((caption, base64.b64encode((folder / f"{name}.png").read_bytes()).decode()))
    for name, ending in itertools.product(stale, ("png", "pdf")):
        (folder / f"{name}.{ending}").unlink(missing_ok=True)
    return images

"""Writes the report of a run: `results.csv`, `figures/`, `tables/` and `report.html`."""

import base64
import functools
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from fovjax._runtime import files, helpers
from fovjax.data.protocol import PAPER
from fovjax.evaluation.results import Result, on, test_sets_of, to_csv
from fovjax.report import instants, names, selection, tables, tex
from fovjax.report.comparison import Comparison, control_table

_DPI = 220
_FORMATS = ("png", "pdf")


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
    credits: Mapping[str, Mapping[str, str]] = {}
    config: str = ""
    waiting: Sequence[str] = ()
    notices: Sequence[str] = ()
    reference: str | None = None


class _Image(NamedTuple):
    """What the page needs of a saved `Plot`. Its size is in inches, and its PNG is in base 64."""

    name: str
    section: str
    caption: str
    width: float
    height: float
    png: str


def write_report(directory: Path, results: Sequence[Result], context: Context) -> str:
    """Write `results.csv`, `figures/`, `tables/` and `report.html` into a directory.

    Figures and tables that only the directory's previous report had are deleted.

    Returns:
        The main tables and the notices, as text for a terminal.
    """
    scored = [result for result in results if result.members]
    by_set = [(on(scored, test_set), test_set) for test_set in test_sets_of(scored)]
    by_instant = not context.protocol.startswith(PAPER)
    comparisons = [Comparison(*x, context.reference, by_instant) for x in by_set if len(x[0]) > 1]
    controls = [control_table(*x, by_instant) for x in by_set if x[1].swapped_maps]
    earlier_figures = _figures_shown_in(directory)
    pending = _save((scored, comparisons), directory.absolute() / "figures") if scored else ()
    files.write_text(directory / "results.csv", to_csv(scored, context.protocol))

    main = tables.main_tables(scored, context.protocol, context.waiting)
    timed = [instants.table(*pair, context.protocol) for pair in by_set]
    opening = ["hit_rate_by_second", "heatmap_models_by_second"]  # The first that exists is used.
    if any(table.note for table in timed):  # The later papers score instants, so those come first.
        main, timed, opening = timed + main, [], ["instant_error"]
    elif selection.mostly_heatmaps(scored):
        opening.reverse()
    every = {
        "overview": main,
        "instants": timed,
        "differences": [y for x in comparisons for y in (x.table(), x.table_by_video())] + controls,
        "tiles": [make(*x) for make in (tables.plan_table, tables.fetching_table) for x in by_set],
        "training": [tables.training_table(scored)],
        "complete": [tables.complete_table(*pair) for pair in by_set],
    }
    by_section = {section: [x for x in group if x.rows] for section, group in every.items()}
    latex = tex.save(itertools.chain(*by_section.values()), directory / "tables")

    images = {image.name: image for image in pending}
    if first := next((name for name in opening if name in images), None):
        images[first] = images[first]._replace(section="overview")
    for name, ending in itertools.product(earlier_figures - images.keys(), _FORMATS):
        (directory / "figures" / f"{name}.{ending}").unlink(missing_ok=True)

    sets = dict.fromkeys(r.info.trained_on for r in results if r.info.trained_on)
    trained = f"Trained on: {'; '.join(map(names.data_title, sets))}. " if sets else ""
    summary = f"{trained}Protocol: {context.protocol}. Mean ± STD over seeds."
    notices = _notices(results, comparisons, context)
    loader = jinja2.PackageLoader("fovjax.report", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    page = environment.get_template("page.html.jinja").render(
        context=context,
        summary=summary,
        simulated="simulated" in [*context.credits, *"+".join(sets).split("+")],
        notices=notices,
        tables=by_section,
        latex=latex,
        images=images.values(),
    )
    files.write_text(directory / "report.html", page)
    return "\n\n".join([summary, *map(str, by_section["overview"]), *notices])


def _notices(
    results: Sequence[Result], comparisons: Sequence[Comparison], context: Context
) -> list[str]:
    """Return the notices of `context`, and warn of diverged runs and of a missing reference."""
    diverged = [
        f"{result.name} diverged with seed {member.seed}, learning rate {member.learning_rate:g} "
        f"and horizon {member.horizon}{f' at {settings}' if settings else ''}. "
        "That run is left out."
        for result in results
        for member in result.diverged
        for settings in [member.cells()["settings"]]
    ]
    replaced = [
        f"The reference {context.reference} has no scores on {names.set_title(x.test_set)}, so the "
        f"models are compared there with {x.reference.name}."
        for x in comparisons
        if context.reference not in (None, x.reference.name)
    ]
    return [*diverged, *context.notices, *replaced]


def _save(shown: tuple[Sequence[Result], Sequence[Comparison]], folder: Path) -> Iterable[_Image]:
    """Save the figures, in helper processes if there are any. Iterate over the result to finish."""
    return itertools.chain.from_iterable(
        helpers.shared_out(functools.partial(_save_some, *shown, folder))
    )


def _save_some(
    results: Sequence[Result], comparisons: Sequence[Comparison], folder: Path, only: slice
) -> list[list[_Image]]:
    """Save one process's share of the figures, which is the slice `only` of `figures.jobs`."""
    from fovjax.report import drawing, figures  # Only a process that draws imports Matplotlib.

    def saved(plot: drawing.Plot) -> _Image:
        figure = plot.finish()
        for ending in _FORMATS:
            drawing.save(figure, folder / f"{plot.name}.{ending}", _DPI)
        width, height = figure.get_size_inches()
        png = base64.b64encode((folder / f"{plot.name}.png").read_bytes()).decode()
        return _Image(plot.name, plot.section, plot.caption, width, height, png)

    with drawing.paper_style():
        jobs = figures.jobs(results, comparisons)[only]
        return [[saved(plot) for plot in job if plot.figure.axes] for job in jobs]


def _figures_shown_in(directory: Path) -> set[str]:
    """Return the names of the PNG files that the last report wrote, unless they were edited."""
    path = directory / "report.html"
    page = path.read_bytes() if path.exists() else b""
    named = {name.decode() for name in re.findall(rb'<figure id="figure-([\w-]+)"', page)}
    pngs = (png for png in directory.glob("figures/*.png") if png.stem in named)
    return {png.stem for png in pngs if base64.b64encode(png.read_bytes()) in page}

"""Writes the report of a run: `results.csv`, `figures/`, `tables/` and `report.html`."""

import base64
import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from fovjax._runtime import files, helpers
from fovjax.evaluation.results import Result, on, test_sets_of, to_csv
from fovjax.report import instants, names, tables, tex
from fovjax.report.comparison import Comparison, compare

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
    credits: Mapping[str, Mapping[str, str]]
    config: str
    waiting: Sequence[str] = ()
    notices: Sequence[str] = ()
    reference: str | None = None


class _Image(NamedTuple):
    """A saved `Plot`, with its size in inches and its PNG in base 64."""

    name: str
    section: str
    caption: str
    width: float
    height: float
    png: str


def write_report(directory: Path, results: Sequence[Result], context: Context) -> str:
    """Write `results.csv`, `figures/`, `tables/` and `report.html` into a directory.

    Returns:
        The main tables and the notices, as text for a terminal.
    """
    scored = [result for result in results if result.members]
    by_set = [(on(scored, test_set), test_set) for test_set in test_sets_of(scored)]
    comparisons = [compare(rows, name, context.reference) for rows, name in by_set if len(rows) > 1]
    images = _save((scored, comparisons), directory.absolute() / "figures")
    files.write_text(directory / "results.csv", to_csv(scored, context.protocol))

    main = tables.main_tables(scored, context.protocol, context.waiting)
    notice = functools.partial(instants.notice, protocol=context.protocol)
    timed = [instants.table(rows, name)._replace(note=notice(name)) for rows, name in by_set]
    if any(x.note for x in timed):  # These papers score instants, so the report opens with those.
        main, timed = timed + main, []
        moved = {"instants": "overview", "overview": "accuracy"}
        images = (x._replace(section=moved.get(x.section, x.section)) for x in images)
    every = {
        "overview": main,
        "instants": timed,
        "differences": [comparison.table() for comparison in comparisons],
        "tiles": [make(*x) for make in (tables.plan_table, tables.fetching_table) for x in by_set],
        "training": [tables.choices_table(scored)],
        "complete": [tables.complete_table(*pair) for pair in by_set],
    }
    by_section = {section: [x for x in group if x.rows] for section, group in every.items()}

    sets = dict.fromkeys(r.info.trained_on for r in results if r.info.trained_on)
    trained = f"Trained on: {'; '.join(map(names.data_title, sets))}. " if sets else ""
    summary = f"{trained}Protocol: {context.protocol}. Mean ± STD over seeds."
    notes = (comparison.note for comparison in comparisons if comparison.note)
    notices = [*tables.divergences(results), *context.notices, *notes]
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
        latex=tex.save(itertools.chain(*by_section.values()), directory / "tables"),
        images=list(images),
    )
    files.write_text(directory / "report.html", page)
    return "\n\n".join([summary, *map(str, by_section["overview"]), *notices])


def _save(shown: tuple[Sequence[Result], Sequence[Comparison]], folder: Path) -> Iterator[_Image]:
    """Begin to write the figures of some results and comparisons, and return their images.

    Once all have been returned, the figures that only an earlier report drew are deleted.
    """
    before = _drawn_before(folder)
    begun = helpers.shared_out(functools.partial(_drawn, *shown, folder)) if shown[0] else ()

    def images() -> Iterator[_Image]:
        for image in itertools.chain.from_iterable(begun):
            before.discard(image.name)
            yield image
        for name, ending in itertools.product(before, _FORMATS):
            (folder / f"{name}.{ending}").unlink(missing_ok=True)

    return images()


def _drawn(
    results: Sequence[Result], comparisons: Sequence[Comparison], folder: Path, only: slice
) -> list[list[_Image]]:
    """Write a slice of `figures.plots` as PDF and PNG."""
    from fovjax.report import drawing, figures  # A command's helpers import Matplotlib for it.

    def saved(plot: drawing.Plot) -> _Image:
        with drawing.house_style():
            for ending in _FORMATS:
                drawing.save(plot.figure, folder / f"{plot.name}.{ending}", _DPI)
        width, height = plot.figure.get_size_inches()
        png = base64.b64encode((folder / f"{plot.name}.png").read_bytes()).decode()
        return _Image(plot.name, plot.section, plot.caption, width, height, png)

    return [list(map(saved, own)) for own in figures.plots(results, comparisons, only)]


def _drawn_before(folder: Path) -> set[str]:
    """Return the names of the figures that the previous page showed, as they are in a folder."""
    path = folder.with_name("report.html")
    page = path.read_bytes() if path.exists() else b""
    named = {name.decode() for name in re.findall(rb'<figure id="figure-([\w-]+)"', page)}
    return {
        png.stem
        for png in folder.glob("*.png")
        if png.stem in named and base64.b64encode(png.read_bytes()) in page
    }

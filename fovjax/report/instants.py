"""Tabulates the errors at single instants, for models alone and with the audience."""

from collections.abc import Sequence

import numpy as np

from fovjax.evaluation import at_instants
from fovjax.evaluation.results import Result, ScoreKey, TestSet, common_seconds
from fovjax.evaluation.scores import Scores
from fovjax.report import names, tables
from fovjax.report.tables import Table

# The later papers, by the test set and the protocol that have exactly their windows.
_PAPERS = {
    (TestSet("david"), "1s_to_5s_stride_0.2"): "TRACK and DVMS",
    (TestSet("jin2022"), "1.8s_to_4s_stride_3"): "NetLLM",
}
AUDIENCES = {True: "alone", False: "with the audience"}  # By whether a model is alone.


def notice(test_set: TestSet, protocol: str) -> str:
    """Return what to tell a reader who compares with a later paper, if these are its windows."""
    if papers := _PAPERS.get((test_set, protocol)):
        return (
            f"These are the test windows of {papers}, where a model is given no other viewers. "
            'Only the rows marked "alone" compare with the published figures.'
        )
    return ""


def scores_of(result: Result, test_set: TestSet, alone: bool) -> Scores | None:
    """Return a model's scores of instants, alone or with the audience, or None if it has none.

    A model that never reads the audience is always alone.
    """
    if not result.info.reads_audience:
        return result.parts.get(ScoreKey(test_set, kind="instants")) if alone else None
    return result.parts.get(ScoreKey(test_set, 0 if alone else None, kind="instants"))


def table(results: Sequence[Result], test_set: TestSet) -> Table:
    """Return a table of the mean angle at the first instant, up to 1 s and over all lead times.

    The last columns are for the best of several trajectories. The best score is marked among the
    models that are alone, and again among those that have the audience.
    """
    seconds = common_seconds(results)
    spans = sorted({1, seconds})
    found = [
        (r, alone, x)
        for alone in AUDIENCES
        for r in results
        if (x := scores_of(r, test_set, alone))
    ]
    several = sorted({column for *_, scores in found for column in scores.columns[1:]})
    values = []
    for result, _, scores in found:
        every = scores.with_columns([at_instants.ERROR, *several])
        cells = [every.by_second(at_instants.ERROR)[:, 0]]
        cells += [every.overall(at_instants.ERROR, span) for span in spans]
        cells += [every.overall(column, seconds) for column in several]
        values.append(np.stack(cells)[:, result.chosen()])
    rows = [
        [
            names.row_title(result, test_set),
            AUDIENCES[alone],
            *(tables.mean_and_std(x, 2) for x in own),
        ]
        for (result, alone, _), own in zip(found, values, strict=True)
    ]
    header = ["Model", "Given", "At 0.2 s", *(f"Up to {span} s" for span in spans)]
    header += [f"Best of {at_instants.trajectories_in(column.metric)}" for column in several]
    best = []
    for group, place in np.ndindex(len(AUDIENCES), len(header) - 2):
        rivals = {
            row: round(float(values[row][place].mean()), 2)
            for row, (result, alone, _) in enumerate(found)
            if alone == group and not names.is_flattered(result, test_set)
        }
        best += [(row, place + 2) for row in tables.best_rows(rivals, names.LOWER)]
    windows = f"{results[0].scores[test_set].windows:,} test windows"
    caption = f"{names.set_title(test_set)}: {windows}, mean degrees from the true direction"
    name = names.file_name("instants", test_set.name)
    return Table(name, caption, header, rows, best, words=(0, 1), heading="Instants")

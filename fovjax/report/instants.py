"""Tabulates the errors at single instants, for models without and with other viewers."""

from collections.abc import Sequence

from fovjax.evaluation.at_instants import ERROR, trajectories_in
from fovjax.evaluation.results import Result, ScoreKey, TestSet, common_seconds
from fovjax.report import names, tables
from fovjax.report.selection import seed_scores

# The later papers, by the test set and the protocol that have exactly their windows.
_PAPERS = {
    (TestSet("david"), "1s_to_5s_stride_0.2"): "TRACK and DVMS",
    (TestSet("jin2022"), "1.8s_to_4s_stride_3"): "NetLLM",
}


def by_audience(
    results: Sequence[Result], test_set: TestSet
) -> dict[str, list[tuple[Result, ScoreKey]]]:
    """Group the models' scores of instants as "alone" (no other viewers) or "with the audience".

    Each entry is a model and the key of its scores. A model that never reads the audience counts
    as alone. An empty group is left out.
    """
    nobody, everybody = ScoreKey(test_set, 0, "instants"), ScoreKey(test_set, None, "instants")
    groups = {
        "alone": [(x, nobody if x.info.reads_audience else everybody) for x in results],
        "with the audience": [(x, everybody) for x in results if x.info.reads_audience],
    }
    scored = {name: [(x, key) for x, key in own if key in x.parts] for name, own in groups.items()}
    return {name: group for name, group in scored.items() if group}


def table(results: Sequence[Result], test_set: TestSet, protocol: str = "") -> tables.Table:
    """Return a table of the mean error at the first instant, up to 1 s and over all lead times.

    The last columns are for the best of several trajectories. The best score is marked separately
    among the models without and with other viewers. If the test set and the name of the `protocol`
    are those of a later paper, the table has a note on how to compare with that paper.
    """
    seconds, groups = common_seconds(results), by_audience(results, test_set)
    scores = [result.parts[key] for group in groups.values() for result, key in group]
    metrics = {f"Up to {span} s": (ERROR, span) for span in sorted({1, seconds})}
    for column in sorted({column for own in scores for column in own.columns[1:]}):
        metrics[f"Best of {trajectories_in(column.metric)}"] = column, seconds
    rows, best = list[list[str]](), []
    for given, group in groups.items():
        models, cells = [result for result, _ in group], []
        columns = [[x.parts[key].by_second(ERROR)[x.chosen(), 0] for x, key in group]]
        columns += [
            [seed_scores(x, key, *metric) for x, key in group] for metric in metrics.values()
        ]
        for place, seeds in enumerate(columns, start=2):
            texts, winners = tables.score_cells(models, test_set, seeds, 2, names.LOWER)
            best += [(len(rows) + row, place) for row in winners]
            cells.append(texts)
        for result, *own in zip(models, *cells, strict=True):
            rows.append([names.row_title(result, test_set), given, *own])
    note = ""
    if papers := _PAPERS.get((test_set, protocol)):
        note = (
            f"These are the test windows of {papers}, where a model is given no other viewers. "
            'Only the rows marked "alone" compare with the published figures.'
        )
    windows = f"{results[0].scores[test_set].windows:,} test windows"
    caption = f"{names.set_title(test_set)}: {windows}, mean degrees from the true direction"
    name, header = names.file_name("instants", test_set.name), ["Model", "Given", "At 0.2 s"]
    return tables.Table(
        name, caption, [*header, *metrics], rows, best, words=(0, 1), heading="Instants", note=note
    )

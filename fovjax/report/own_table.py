"""Builds a table of the metrics and the lead times that a user asks for."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fovjax.errors import InputError, unknown
from fovjax.evaluation import intervals
from fovjax.evaluation.results import Result, TestSet, common_seconds, test_sets_of
from fovjax.evaluation.scores import Column
from fovjax.report import comparison, names, selection, tables
from fovjax.training.recipe import several


def table(
    results: Sequence[Result], metrics: Any, seconds: Any, up_to: Any, audience: Any, reference: Any
) -> tables.Table:
    """Return the table of the first test set. The arguments are those of `report.latex`."""
    test_set, reach = test_sets_of(results)[0], common_seconds(results)
    intervals.check_reference(reference, [result.name for result in results], audience)
    spans = [(f" at {x:g} s", (x, x)) for x in _lead_times(seconds, reach)]
    spans += [(f" up to {x:g} s", (0, x)) for x in _lead_times(up_to, reach)]
    base = next((result for result in results if result.name == reference), None)
    columns = [["Model", *(names.row_title(x, test_set) for x in results)]]
    best, gaps = [], list[intervals.Difference]()
    for metric in _metrics(results, test_set, metrics):
        keyed = [(x, intervals.key_of(x, test_set, metric, audience)) for x in results]
        # A model that reads no audience has a score at every size, and so says nothing about one.
        deciding = [x for x in keyed if x[1].audience is not None] or keyed
        for words, leads in spans or [("", (0, reach))]:
            seeds = [selection.seed_scores(*x, metric, leads) for x in keyed]
            ends = (selection.seed_scores(*x, metric, (leads[1], leads[1])) for x in deciding)
            if all(np.isnan(own).all() for own in ends):
                given = "" if audience is None else f" with {audience} other viewers"
                raise InputError(
                    f"No model has a score of {metric.metric}{words}{given}. Only instant_error "
                    "is scored every 0.2 s, and the other metrics for whole seconds."
                )
            digits = tables.decimals(metric, [own.mean() for own in seeds])
            cells, winners = tables.score_cells(
                results, test_set, seeds, digits, names.better(metric)
            )
            best += [(row, len(columns)) for row in winners]
            columns.append([names.title(metric) + words, *cells])
            if base:
                other = base, intervals.key_of(base, test_set, metric, audience)
                own = [
                    None if x[0] is base else intervals.between(x, other, metric, leads)
                    for x in keyed
                ]
                columns.append([f"Minus {reference}", *(comparison.cell(x, digits) for x in own)])
                gaps += filter(None, own)
    caption = f"{names.set_title(test_set)}: {results[0].scores[test_set].windows:,} test windows"
    caption += "" if spans else f", {names.ahead(reach)}"
    caption += "" if audience is None else f", with {audience or 'no'} other viewers"
    caption += f", {comparison.coverage(gaps[0])}" if gaps else ""
    header, *rows = map(list, zip(*columns, strict=True))
    return tables.Table("scores", caption, header, rows, best)


def _lead_times(given: Any, reach: int) -> Iterator[float]:
    for seconds in () if given is None else several(given):
        if not (isinstance(seconds, int | float) and 0 < seconds <= reach):
            raise InputError(f"A lead time must be above 0 and at most {reach} s, not {seconds!r}.")
        yield float(seconds)


def _metrics(results: Sequence[Result], test_set: TestSet, given: Any) -> Iterable[Column]:
    """Return the scored metrics that a user names. A name stands for all its spanning factors."""
    if given is None:
        return selection.main_metrics(results, test_set)
    parts = (x for r in results for key, x in r.with_everyone.items() if key.test_set == test_set)
    scored, found = list(dict.fromkeys(column for x in parts for column in x.columns)), []
    if not (listed := several(given)):
        raise InputError("`metrics` needs the name of at least one metric.")
    for wanted in [listed] if listed in scored else listed:
        if not (own := [column for column in scored if wanted in (column, column.metric)]):
            choices = (str(tuple(x)) if isinstance(wanted, tuple) else x.metric for x in scored)
            raise unknown("metric", str(wanted), set(choices))
        found += own
    return found

"""Defines `fovjax.pool`, which joins the scores of several folds."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fovjax.data import protocol
from fovjax.errors import InputError
from fovjax.evaluation.results import Curves, Result
from fovjax.evaluation.scores import Scores
from fovjax.evaluation.table import ResultTable, results_and_protocol
from fovjax.training.recipe import Member


def pool(folds: Iterable[pd.DataFrame]) -> ResultTable:
    """Join the scores of several folds, as if all their windows had been scored together.

    Models are matched by name, so each fold may have its own fit of a model. If the folds chose
    different learning rates or settings, only each fold's chosen seeds are kept. Audiences of 1 to
    10 are random draws, and tiles are scored on a sample of a large set, so those rows differ from
    one scoring of all windows by chance.

    Args:
        folds: What `fovjax.evaluate` returned for each fold. They may differ in their videos, in
            their targets, or in both.

    Returns:
        A table like that of `fovjax.evaluate`, with intervals over all videos and viewers.

    Raises:
        InputError: If the folds differ in their models, metrics or kind of window, or if two of
            them score the same viewer in the same video.
    """
    if isinstance(folds, pd.DataFrame) or not (folds := list(folds)):
        raise InputError("`pool` needs a list of what fovjax.evaluate returned.")
    every, protocols = zip(*map(results_and_protocol, folds), strict=True)
    by_name = [{result.name: result for result in results} for results in every]
    for other in (x for x in by_name if x.keys() != by_name[0].keys()):
        raise InputError(f"Not every fold has the model {min(other.keys() ^ by_name[0].keys())!r}.")
    named = protocol.name_of_folds(protocols)
    return ResultTable.of([_pooled([x[name] for x in by_name]) for name in by_name[0]], named)


def _pooled(folds: Sequence[Result]) -> Result:
    """Join one model's results."""
    first = folds[0]
    agree = all((x.members, x.chosen()) == (first.members, first.chosen()) for x in folds)
    kept = [list(range(len(x.members))) if agree else x.chosen() for x in folds]
    if len({(len(own), x.horizons[-1]) for x, own in zip(folds, kept, strict=True)}) > 1:
        raise InputError(f"The folds have different horizons or numbers of seeds for {first.name}.")
    parts = {}
    for key in dict.fromkeys(key for x in folds for key in x.parts):
        own = [
            (x.parts.get(key), k)
            for x, k in zip(folds, kept, strict=True)
            if key.test_set in x.scores
        ]
        found = [x.of_members([0] if key.is_of_best else k) for x, k in own if x]
        if len(found) < len(own) or any(set(x.columns) != set(found[0].columns) for x in found):
            raise InputError(f"The folds have different metrics for {first.name}.")
        parts[key] = _joined([x.with_columns(found[0].columns) for x in found])

    rows = zip(
        *([x.members[k] for k in own] for x, own in zip(folds, kept, strict=True)), strict=True
    )
    curves = first.curves
    if any(not np.array_equal(x.validation_loss, first.validation_loss) for x in folds):
        losses = [x.validation_loss[own] for x, own in zip(folds, kept, strict=True)]
        curves = Curves.of_losses(np.mean(losses, axis=0))
    return dataclasses.replace(
        first,
        parts=parts,
        members=_in_common(list(rows)),
        curves=curves,
        diverged=list(dict.fromkeys(member for x in folds for member in x.diverged)),
        contaminated=list(dict.fromkeys(name for x in folds for name in x.contaminated)),
    )


def _in_common(rows: Sequence[Sequence[Member]]) -> list[Member]:
    """Return one member for each row of the folds' members, without the values that differ."""
    members = []
    for first, *rest in rows:
        same = {
            k: x for k, x in first.settings.items() if all(y.settings.get(k) == x for y in rest)
        }
        seed, rate = (first[k] if all(y[k] == first[k] for y in rest) else None for k in (0, 1))
        members.append(Member(seed, rate, first.horizon).with_settings(same))
    return members


def _joined(folds: Sequence[Scores]) -> Scores:
    """Join scores of the same members and metrics, which were taken on different windows."""
    videos = sorted({video for x in folds for video in x.videos})
    places = [np.searchsorted(videos, x.videos) for x in folds]
    members, _, columns, times = folds[0].sums.shape
    sums, counts = (
        np.zeros((members, len(videos), columns, times)),
        np.zeros((len(videos), times), int),
    )
    for own, place in zip(folds, places, strict=True):
        sums[:, place] += own.sums
        counts[place] += own.counts

    by_window, by_viewer = (
        _joined_rows([getattr(x, field) for x in folds], places, key)
        for field, key in (("by_window", "time"), ("by_viewer", "viewer"))
    )
    pairs = Counter(zip(by_viewer.video, by_viewer.viewer, strict=True) if by_viewer else ())
    for video, viewer in (pair for pair, count in pairs.items() if count > 1):
        raise InputError(
            f"Two folds score viewer {viewer!r} in video {videos[video]!r}, who would count twice."
        )
    first, windows = folds[0], sum(x.windows for x in folds)
    return Scores(
        tuple(videos), first.columns, sums, counts, windows, first.codes, by_window, by_viewer
    )


def _joined_rows(tables: Sequence[Any], places: Sequence[np.ndarray], key: str) -> Any:
    """Join the folds' `WindowScores` or `ViewerScores`, sorted by video and by the field `key`.

    `places` has the new index of each fold's videos. The result is None if a fold has no table.
    """
    if not all(tables):
        return None
    tables = [x._replace(video=place[x.video]) for x, place in zip(tables, places, strict=True)]
    axes = {name: int(name == "values") for name in tables[0]._fields}
    whole = {name: np.concatenate([getattr(x, name) for x in tables], axes[name]) for name in axes}
    order = np.lexsort((whole[key], whole["video"]))
    whole = {name: x.take(order, axes[name]) for name, x in whole.items()}
    return tables[0]._replace(**whole | {"viewer": whole["viewer"].tolist()})

"""Breaks scores down into tables with rows for each video or each window, and writes them as CSV.

Both tables have every member's scores with the whole audience. They can have millions of rows, so
they are built in vectorised blocks of rows.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from jaxtyping import Bool

from fovjax._runtime import files
from fovjax.evaluation import spreadsheet
from fovjax.evaluation.results import Result
from fovjax.evaluation.scores import Scores

FILES = VIDEO_FILE, WINDOW_FILE = "results_by_video.csv", "results_by_window.csv"

_HEADER = b'"model","test_set",'  # How both files begin.
_EVERY_ROW = slice(None)

# A block of rows is a list of column groups. Each group is a pair: a small lookup table, and an
# index into that table for each row of the block.
Block = list[tuple[pd.DataFrame, Any]]
# `of_videos` or `of_windows`. With each block, it yields the index of each row's member.
Rows = Callable[[Scores, np.ndarray], Iterator[tuple[np.ndarray, Block]]]


def of_videos(
    scores: Scores, counted: Bool[np.ndarray, "members times"], by_second: bool = False
) -> Iterator[tuple[np.ndarray, Block]]:
    """Yield each member's mean of each metric on each video, over the `counted` lead times.

    With `by_second`, each of those lead times has a row of its own.
    """
    weights = scores.counts[None] * counted[:, None]
    sums = np.where(counted[:, None, None], scores.sums, 0)
    if not by_second:
        sums, weights = sums.sum(axis=-1, keepdims=True), weights.sum(axis=-1, keepdims=True)
    member, video, column, second = np.nonzero(np.broadcast_to(weights[:, :, None], sums.shape))
    weight = weights[member, video, second]
    values = pd.DataFrame({"value": sums[member, video, column, second] / weight, "weight": weight})
    videos, (leads, metrics) = pd.DataFrame({"video": scores.videos}), _labels(scores)
    when = [(leads, second)] if by_second else []
    yield member, [(videos, video), *when, (metrics, column), (values, _EVERY_ROW)]


def of_windows(
    scores: Scores, counted: Bool[np.ndarray, "members times"]
) -> Iterator[tuple[np.ndarray, Block]]:
    """Yield each window's metrics at its valid, `counted` lead times, if `scores` kept them."""
    if (kept := scores.by_window) is None:
        return
    ids = {"video": [scores.videos[k] for k in kept.video], "viewer": list(kept.viewer)}
    windows = pd.DataFrame({**ids, "viewing": kept.viewing, "time": kept.time})
    leads, metrics = _labels(scores)
    for member, every in enumerate(kept.values):
        valid = kept.valid & counted[member][None]
        window, column, second = np.nonzero(np.broadcast_to(valid[:, None], every.shape))
        values = pd.DataFrame({"value": every[window, column, second]})
        block = [(windows, window), (leads, second), (metrics, column), (values, _EVERY_ROW)]
        yield np.full_like(window, member), block


def tables(
    results: Sequence[Result], protocol: str, rows: Rows, escaped: bool = False
) -> Iterator[pd.DataFrame]:
    """Yield a table in blocks, with the columns that name the model, test set and member.

    Args:
        results: The scores. A member's lead times count only up to its horizon.
        protocol: The name to put in the column `protocol`.
        rows: `of_videos` or `of_windows`.
        escaped: Whether to keep a spreadsheet from taking any text for a formula.
    """
    # In one table of all members, a column has the same type for every model.
    members, first = pd.DataFrame([m.cells() for r in results for m in r.members]), 0
    for result in results:
        own = members[first : first + len(result.members)].reset_index(drop=True)
        first += len(result.members)
        for (test_set, *_), scores in result.with_everyone.items():
            names = pd.DataFrame({"model": result.name, "test_set": test_set.name, **own})
            notes = {
                "protocol": protocol,
                "contaminated": "yes" * (test_set.at_lead(None) in result.contaminated),
            }
            counted = scores.leads[None] <= np.array(result.member_horizons)[:, None]
            for member, block in rows(scores, counted):
                groups = [(names, member), *block, (pd.DataFrame(notes, own.index), member)]
                picked = ((_escaped(x) if escaped else x).iloc[index] for x, index in groups)
                yield pd.concat([x.reset_index(drop=True) for x in picked], axis=1)


def write(directory: Path, results: Sequence[Result], protocol: str) -> None:
    """Write the CSV file by video, and the one by window if single windows' scores were kept.

    If the results have no rows for a file, an earlier version of it is deleted as out of date.
    """
    for name, rows in ((VIDEO_FILE, of_videos), (WINDOW_FILE, of_windows)):
        path, blocks = directory / name, tables(results, protocol, rows, escaped=True)
        if (first := next(blocks, None)) is not None:
            _write(path, itertools.chain([first], blocks))
        elif path.is_file() and _is_ours(path):
            path.unlink()


def _write(path: Path, blocks: Iterable[pd.DataFrame]) -> None:
    """Write one block at a time, with Arrow, which is many times faster at it than pandas."""
    with files.replacing(path) as partial, partial.open("wb") as file:
        for index, block in enumerate(blocks):
            table = pa.Table.from_pandas(block, preserve_index=False)
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not index))


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_HEADER)) == _HEADER


def _labels(scores: Scores) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a table of the lead times, and one of the metrics."""
    metrics = pd.DataFrame(scores.columns).astype({"alpha": float})
    return pd.DataFrame({"second": scores.leads}), metrics


def _escaped(table: pd.DataFrame) -> pd.DataFrame:
    text = table.select_dtypes(exclude="number")
    return table.assign(**{name: text[name].map(spreadsheet.as_text) for name in text})

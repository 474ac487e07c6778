"""Breaks scores down into tables with rows for each video or each window, and writes them as CSV.

Both tables have every member's scores with the whole audience. They can have millions of rows, so
they are built in blocks, and no Python code runs for a single row.
"""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from fovjax._runtime import files
from fovjax.errors import OptionError
from fovjax.evaluation import spreadsheet
from fovjax.evaluation.results import Result
from fovjax.evaluation.scores import Scores
from fovjax.geometry.frames import FUTURE

FILES = VIDEO_FILE, WINDOW_FILE = "results_by_video.csv", "results_by_window.csv"

_HEADER = b'"model","test_set",'  # How both files begin.

# A block lists groups of columns. A group is a small table, and its row for each row of the block.
Block = list[tuple[pd.DataFrame, Any]]
_EVERY_ROW = slice(None)


def by_video(results: Sequence[Result], protocol: str, by_second: bool = False) -> pd.DataFrame:
    """Return each member's mean of each metric on each video.

    The mean is over all lead times up to the member's horizon, unless `by_second` asks for a row
    for each of them. `protocol` is the name to put in the column of that name.
    """
    blocks = _video_blocks(results, protocol, by_second)
    return pd.concat(map(_joined, blocks), ignore_index=True)


def by_window(results: Sequence[Result], protocol: str) -> pd.DataFrame:
    """Return each member's value of each metric, in each valid second of each window.

    Raises:
        OptionError: If the values of single windows were not kept.
    """
    if not (tables := [_joined(block) for block in _window_blocks(results, protocol)]):
        cause = "The scores of single windows were not kept. Call fovjax.evaluate with"
        raise OptionError(cause, "per_window", True)
    return pd.concat(tables, ignore_index=True)


def write(directory: Path, results: Sequence[Result], protocol: str) -> None:
    """Write the table of videos, and that of windows if the results have their values.

    An earlier table that these results cannot replace is deleted, as it would be out of date.
    """
    _write(directory / VIDEO_FILE, _video_blocks(results, protocol, by_second=False))
    _write(directory / WINDOW_FILE, _window_blocks(results, protocol))


def _video_blocks(results: Sequence[Result], protocol: str, by_second: bool) -> Iterator[Block]:
    for scores, counted, names, notes in _parts(results, protocol):
        weights = scores.counts[None] * counted[:, None]
        sums = np.where(counted[:, None, None], scores.sums, 0)
        if not by_second:
            sums, weights = sums.sum(axis=-1, keepdims=True), weights.sum(axis=-1, keepdims=True)
        member, video, column, second = np.nonzero(np.broadcast_to(weights[:, :, None], sums.shape))
        weight = weights[member, video, second]
        values = {"value": sums[member, video, column, second] / weight, "weight": weight}
        yield [
            (names, member),
            (pd.DataFrame({"video": scores.videos}), video),
            *([(_lead_times(scores), second)] if by_second else []),
            (_metrics(scores), column),
            (pd.DataFrame(values), _EVERY_ROW),
            (notes, member),
        ]


def _window_blocks(results: Sequence[Result], protocol: str) -> Iterator[Block]:
    for scores, counted, names, notes in _parts(results, protocol):
        if (kept := scores.by_window) is None:
            continue
        keys = {"video": [scores.videos[k] for k in kept.video], "viewer": list(kept.viewer)}
        windows = pd.DataFrame({**keys, "viewing": kept.viewing, "time": kept.time})
        for index, values in enumerate(kept.values):
            valid = kept.valid & counted[index][None]
            window, column, second = np.nonzero(np.broadcast_to(valid[:, None], values.shape))
            member = np.full_like(window, index)
            yield [
                (names, member),
                (windows, window),
                (_lead_times(scores), second),
                (_metrics(scores), column),
                (pd.DataFrame({"value": values[window, column, second]}), _EVERY_ROW),
                (notes, member),
            ]


def _parts(
    results: Sequence[Result], protocol: str
) -> Iterator[tuple[Scores, np.ndarray, pd.DataFrame, pd.DataFrame]]:
    """Yield each result's scores on each test set, with three tables that have a row per member.

    They are the mask of the lead times within its horizon, the columns that begin its rows, and
    those that end them.
    """
    # In one table of all members, a column has the same type for every model.
    members, first = pd.DataFrame([m.cells() for r in results for m in r.members]), 0
    for result in results:
        own = members[first : first + len(result.members)].reset_index(drop=True)
        first += len(result.members)
        horizons = np.array([member.horizon or FUTURE for member in result.members])
        for (test_set, *_), scores in result.with_everyone.items():
            names = pd.DataFrame({"model": result.name, "test_set": test_set.name, **own})
            notes = {"protocol": protocol, "contaminated": "yes" * (test_set in result.seen)}
            counted = scores.leads[None] <= horizons[:, None]
            yield scores, counted, names, pd.DataFrame(notes, own.index)


def _lead_times(scores: Scores) -> pd.DataFrame:
    return pd.DataFrame({"second": scores.leads})


def _metrics(scores: Scores) -> pd.DataFrame:
    return pd.DataFrame(scores.columns).astype({"alpha": float})


def _joined(block: Block) -> pd.DataFrame:
    return pd.concat([table.iloc[rows].reset_index(drop=True) for table, rows in block], axis=1)


def _write(path: Path, blocks: Iterable[Block]) -> None:
    """Write one block at a time, with Arrow, which is many times faster at it than pandas."""
    with contextlib.ExitStack() as stack:
        file = None
        for block in blocks:
            options = pyarrow.csv.WriteOptions(include_header=file is None)
            file = file or stack.enter_context(
                stack.enter_context(files.replacing(path)).open("wb")
            )
            table = _joined([(_as_text(table), rows) for table, rows in block])
            pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), file, options)
    if file is None and path.is_file():
        with path.open("rb") as earlier:
            ours = earlier.read(len(_HEADER)) == _HEADER
        if ours:
            path.unlink()


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    text = table.select_dtypes(exclude="number")
    return table.assign(**{name: text[name].map(spreadsheet.as_text) for name in text})

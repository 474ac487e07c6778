"""Reads users' trace tables into `Trace`s.

A table that looks misread is refused, and the message names the option that would settle it.
"""

import contextlib
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from fovjax._runtime.settings import checked
from fovjax.errors import InputError
from fovjax.tables import clocks, viewings
from fovjax.tables.collection import Collection
from fovjax.tables.errors import errors_naming
from fovjax.tables.options import TableOptions
from fovjax.tables.sources import Origin, find_sources
from fovjax.traces import units
from fovjax.traces.trace import Trace

Traces = dict[str, dict[str, Trace]]

_MOST_WARNINGS = 10  # With more notes than this, a summary stands for them.
_MOST_ALIKE = 3  # This many notes of one kind are enough to point out odd ids or columns.
_MAY_BE_CLIPS = "They may be different videos, as in a playlist: if so, add a column `video`."


class Reading(NamedTuple):
    """The result of reading trace tables.

    Attributes:
        traces: The traces, as `{video: {viewer: Trace}}`.
        notes: Sentences for the user about what was dropped, split or looks odd.
        summary: The same in a few sentences, with the counts added up over all tables.
    """

    traces: Traces
    notes: list[str]
    summary: list[str]


def read_traces(path: Origin | Iterable[Origin], **options: Any) -> Traces:
    """Read logs of head directions from tables.

    By default a table has the columns `video, viewer, time, lon, lat`, in seconds and degrees. With
    no `video` column it is one video, and with no `viewer` column it is one person's log. Both are
    then named after the file, but several tables must each say which video they are of.

    The ending of a file's name gives its format: `.parquet` or `.pq`; `.jsonl` or `.ndjson`;
    `.xlsx`, `.xlsm`, `.xlsb`, `.xls` or `.ods`, in which each sheet is a table; and otherwise
    delimited text. Any of them may be followed by `.gz`, `.bz2` or `.xz`.

    In a folder or a zip archive, text files must end in `.csv`, `.tsv` or `.txt`. Hidden files,
    empty files and a README are passed over, and so is a sheet or a file of another format that has
    no traces. An archive in a folder is opened only if the folder has no other table.

    Pauses, seeks and lost tracking are handled as by `Trace`, and rows with an empty cell are
    dropped. A warning tells of whatever was dropped or split, and of ids that look alike.

    Args:
        path: A file, a folder, a zip archive, an open file, a pandas `DataFrame`, a pattern, or a
            list of any of these. A pattern such as `logs.zip/{video}/user{viewer}_*.csv` takes ids
            from the paths, and may also have `{viewing}`. If it names no video, all its files are
            of one, which is named after the folder. Where a name can be split in two ways, write
            `{video:longest}` or `{video:shortest}`.
        **options: Fields of `TableOptions`, for tables with other columns, units or axes.

    Returns:
        The traces, as `{video: {viewer: Trace}}`. A person's later viewings of a video are under
            the key `viewer#viewing`.

    Raises:
        InputError: If no table is found, an option is wrong, a table is malformed or ambiguous, or
            the traces will not fit in memory. The message names the file and, where there is one,
            the option that would settle it.
    """
    reading = read(path, checked(TableOptions, options))
    for sentence in reading.summary:
        warnings.warn(sentence, stacklevel=2)
    return reading.traces


def read(origin: Origin | Iterable[Origin], options: TableOptions) -> Reading:
    """Read trace tables as `read_traces` does, and return its warnings beside the traces.

    Raises:
        InputError: If no table is found, or a table is malformed or ambiguous.
    """
    with contextlib.ExitStack() as files:
        sources = find_sources(origin, files)
        found = Collection(sources, options)
    if found.logs:
        with errors_naming(found.tables[0].name):
            units.check_degrees(max(table.angles.extent for table in found.tables))
        clocks.check(found.logs, options)

    traces: Traces = defaultdict(dict)
    splits, viewers = [], {viewer for _, viewer, _ in found.logs}
    # Sorting by length first puts viewing 2 before viewing 10.
    for video, viewer, viewing in sorted(found.logs, key=lambda x: (*x[:2], len(x[2]), x[2])):
        log = found.logs.pop((video, viewer, viewing))  # Each is freed as its traces are made.
        who, keys = f"{log.tables[0].name}: Viewer {viewer!r} of video {video!r}", []
        with errors_naming(who):
            for number, trace in enumerate(viewings.traces_of(log, viewer, options), 1):
                label = viewing if number == 1 else f"{viewing}.{number}".removeprefix(".")
                keys.append(_add(traces[video], trace, viewer, label))
        if len(keys) > 1:
            apart = f"{len(keys)} viewings, which are split into {', '.join(map(repr, keys))}"
            splits.append(f"{who} has {apart}. {_MAY_BE_CLIPS}")

    counts = [sentence for table in found.tables for sentence in table.notes()]
    if not traces:
        reasons = [*counts, *found.skipped][:1]
        raise InputError(" ".join([f"{sources[0].name} has no complete row.", *reasons]))
    odd = [table.warning for table in found.tables if table.warning][:_MOST_ALIKE]
    odd += _lookalike_notes("videos", traces) + _lookalike_notes("viewers", viewers)
    notes = [*found.skipped, *counts, *splits, *odd]
    summary = notes if len(notes) <= _MOST_WARNINGS else _totals(found, splits) + odd
    return Reading(dict(traces), notes, summary)


def _add(traces: dict[str, Trace], trace: Trace, viewer: str, viewing: str) -> str:
    """Put a trace among those of its video, and return its key: `viewer` or `viewer#viewing`."""
    key = f"{viewer}#{viewing}" if viewer in traces else viewer
    if key in traces or traces.get(viewer, trace).viewer != viewer:
        raise InputError(f"{key!r} also names another viewing of this video. Rename one.")
    traces[key] = trace
    return key


def _totals(found: Collection, splits: list[str]) -> list[str]:
    """Return one sentence for each kind of note, with the counts of all tables added up."""
    rows, sentences = sum(table.rows for table in found.tables), []
    for cause in dict.fromkeys(cause for table in found.tables for cause in table.dropped):
        counts = [table.dropped[cause] for table in found.tables if cause in table.dropped]
        where = f"{len(counts):,} of {len(found.tables):,} tables"
        sentences.append(f"Dropped {sum(counts):,} of {rows:,} rows {cause}, in {where}.")
    if splits:
        sentences.append(
            f"Split {len(splits):,} logs in which a video was watched again. {_MAY_BE_CLIPS}"
        )
    if found.skipped:
        sentences.append(f"Skipped {len(found.skipped):,} tables. The first: {found.skipped[0]}")
    return [f"{sentence} `fovjax inspect` lists them." for sentence in sentences]


def _lookalike_notes(kind: str, ids: Iterable[str]) -> list[str]:
    """Return notes on ids that differ only in case, Unicode form, spacing or final dots.

    Such ids may well mean the same thing, but they are kept as they were written.
    """
    groups = defaultdict(list)
    for name in sorted(ids):
        words = unicodedata.normalize("NFKC", name).casefold().rstrip(".").split()
        groups[tuple(words)].append(name)
    pairs = [names[:2] for names in groups.values() if names[1:]]
    return [
        f"{a!r} and {b!r} are read as two {kind}. If they are one, spell them alike."
        for a, b in pairs[:_MOST_ALIKE]
    ]

"""Reads users' trace tables into `Trace`s.

A table that looks misread is refused, and the message names the option that would settle it.
"""

import collections
import contextlib
import itertools
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from fovjax._runtime.settings import checked
from fovjax.data.corpus import check_size
from fovjax.data.viewing import Viewing
from fovjax.errors import InputError
from fovjax.geometry.frames import FPS
from fovjax.traces import clocks, passes, playback, units
from fovjax.traces.collection import Collection, Log, errors_naming
from fovjax.traces.options import TableOptions
from fovjax.traces.sources import Origin, find_sources
from fovjax.traces.table import Ids
from fovjax.traces.trace import Trace, angle_within

Traces = dict[str, dict[str, Trace]]

_MOST_WARNINGS = 10  # With more notes than this, a summary stands for them.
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

    By default a table has the columns `video, viewer, time, lon, lat`, in seconds and degrees. It
    may be delimited text, Parquet, Excel or JSON Lines, and may be compressed. Pauses, seeks and
    lost tracking are handled as by `Trace`, and rows with an empty cell are dropped. A warning
    tells of whatever was dropped or split, and of ids that look alike.

    Args:
        path: A file, a folder, a zip archive, or a pattern that takes ids from the paths, such as
            `logs/{video}/user{viewer}.csv`. It may also be an open file, a pandas `DataFrame`, or a
            list of any of these.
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
        with errors_naming(found.tables[0].source.name):
            units.check_degrees(max(table.angles.extent for table in found.tables))
        clocks.check(found.logs, options)

    traces: Traces = collections.defaultdict(dict)
    splits, viewers = [], {viewer for _, viewer, _ in found.logs}
    for ids in sorted(found.logs, key=_natural_order):
        video, viewer, _ = ids
        log = found.logs.pop(ids)  # Each log is freed as its trace is made.
        name, who = log.tables[0].source.name, f"Viewer {viewer!r} of video {video!r}"
        with errors_naming(name, f"{who}: "):
            keys = [_add(traces, ids, k, x) for k, x in enumerate(_traces_of(log, viewer, options))]
        if len(keys) > 1:
            apart = f"{len(keys)} viewings, which are split into {', '.join(map(repr, keys))}"
            splits.append(f"{name}: {who} has {apart}. {_MAY_BE_CLIPS}")

    counts = [sentence for table in found.tables for sentence in table.notes()]
    if not traces:
        reasons = [*counts, *found.skipped][:1]
        raise InputError(" ".join([f"{sources[0].name} has no complete row.", *reasons]))
    odd = _lookalike_notes("videos", traces) + _lookalike_notes("viewers", viewers)
    notes = [*found.skipped, *counts, *splits, *odd]
    summary = notes if len(notes) <= _MOST_WARNINGS else _totals(found, splits) + odd
    return Reading(dict(traces), notes, summary)


def as_viewings(traces: Mapping[str, Mapping[str, Trace]]) -> list[Viewing]:
    """Resample traces to 30 Hz viewings, numbering each person's passes of a video from 0.

    Empty traces are left out.

    Raises:
        InputError: If the viewings would not fit in the device's memory.
    """
    flat = [
        (video, str(key if trace.viewer is None else trace.viewer), trace)
        for video, viewers in traces.items()
        for key, trace in viewers.items()
        if len(trace)
    ]
    check_size(sum(int(FPS * max(trace.time[-1], 0)) for _, _, trace in flat))
    passes: dict[Any, Iterator[int]] = collections.defaultdict(itertools.count)
    return [Viewing(v, who, next(passes[v, who]), trace.track()) for v, who, trace in flat]


def _traces_of(log: Log, viewer: str, options: TableOptions) -> Iterator[Trace]:
    """Yield a trace for each time that the video was watched in one log."""
    whole, session = log.samples, options.clock == "session"
    parts: list[Any] = passes.viewings(whole.time, angle_within(whole.directions))
    for rows in parts or [None]:  # A log that needs no splitting is not copied.
        samples = whole if rows is None else whole.only(rows)
        time, angle = samples.time, angle_within(samples.directions)
        blank = log.blank if rows is None or rows is parts[-1] else log.blank[:0]
        played = playback.follow(time, angle, samples.doubt, blank, session=session)
        for cause, dropped in played.dropped.items():
            log.drop(cause, dropped if rows is None else rows[dropped])
        if len(played.rows):
            if session:
                start = float(time[played.rows[0]])
                played = played._replace(newest=played.newest - start, now=played.now - start)
                time = time - start
            clocks.check_limit(time, samples.line, played.rows)
            yield Trace.of(time, samples.directions, played, viewer)


def _add(traces: Traces, ids: Ids, repeat: int, trace: Trace) -> str:
    """Put a trace among its video's, given how many its log had before it, and return its key."""
    (video, viewer, viewing), own = ids, traces[ids[0]]
    label = ".".join(filter(None, [viewing, str(repeat + 1)])) if repeat else viewing
    key = f"{viewer}#{label}" if viewer in own else viewer
    if key in own or own.get(viewer, trace).viewer != viewer:
        raise InputError(f"{key!r} also names another viewing of {video!r}. Rename one.")
    own[key] = trace
    return key


def _totals(found: Collection, splits: list[str]) -> list[str]:
    """Return one sentence for each kind of note, with the counts of all tables added up."""
    rows = sum(table.rows for table in found.tables)
    by_cause = collections.defaultdict(list)
    for table in found.tables:
        for cause, dropped in table.dropped.items():
            by_cause[cause].append(dropped.rows)
    sentences = [
        f"Dropped {sum(counts):,} of {rows:,} rows {cause}, in {len(counts):,} of "
        f"{len(found.tables):,} tables."
        for cause, counts in by_cause.items()
    ]
    if splits:
        sentences.append(
            f"Split {len(splits):,} logs in which a video was watched again. {_MAY_BE_CLIPS}"
        )
    if found.skipped:
        sentences.append(f"Skipped {len(found.skipped):,} tables. The first: {found.skipped[0]}")
    return [f"{sentence} `fovjax inspect` lists them." for sentence in sentences]


def _lookalike_notes(kind: str, ids: Iterable[str]) -> list[str]:
    """Return notes on ids that differ only in case, Unicode form or final dots.

    Such ids may well mean the same thing, but they are kept as they were written.
    """
    groups = collections.defaultdict(list)
    for name in sorted(ids):
        groups[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(name)
    pairs = [names[:2] for names in groups.values() if names[1:]]
    return [
        f"{a!r} and {b!r} are read as two {kind}. If they are one, spell them alike."
        for a, b in pairs[:3]
    ]


def _natural_order(ids: Ids) -> tuple[str | int, ...]:
    """Return a sort key for (video, viewer, viewing) that puts viewing 2 before viewing 10."""
    return *ids[:2], len(ids[2]), ids[2]

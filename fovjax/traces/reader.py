"""Reads users' trace tables into `Trace`s.

A table that looks misread is refused, and the message names the option that would settle it.
"""

import collections
import contextlib
import itertools
import os
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fovjax.data.corpus import check_size
from fovjax.data.viewing import Viewing
from fovjax.errors import InputError
from fovjax.geometry.frames import FPS
from fovjax.traces import clocks, conventions
from fovjax.traces.options import FORMS, IDS, TableOptions, checked
from fovjax.traces.sources import Source, find_sources
from fovjax.traces.table import read_trace_table
from fovjax.traces.trace import Trace, check_latitudes, check_one_pass

Traces = dict[str, dict[str, Trace]]

_RADIANS = 6.3  # Angles that stay within this bound, about 2π, are probably not degrees.
_STRAY_SHARE = 0.05  # A file with a larger share of latitudes past the poles has been misread.
_LENGTH_TOLERANCE = 0.02  # How far from 1 the typical length of a vector or quaternion may be.


class Reading(NamedTuple):
    """The result of reading trace tables.

    Attributes:
        traces: The traces, as `{video: {viewer: Trace}}`.
        notes: Sentences for the user about what was dropped or looks odd.
    """

    traces: Traces
    notes: list[str]


class _Pass(NamedTuple):
    """Holds the rows of one viewing, in the order of their files and lines."""

    path: Path
    line: np.ndarray
    time: np.ndarray
    lon: np.ndarray
    lat: np.ndarray


def read_traces(path: str | os.PathLike[str], **options: Any) -> Traces:
    """Read logs of head directions from delimited text files.

    By default a table has the columns `video, viewer, time, lon, lat`, in seconds and degrees. Rows
    with an empty cell are dropped. A warning tells of dropped rows and of ids that look alike.

    Args:
        path: One table, a folder of tables, or a pattern that takes ids from the paths, such as
            `logs/{video}/user{viewer}.csv`.
        **options: Fields of `TableOptions`, for tables with other columns, units or axes.

    Returns:
        The traces, as `{video: {viewer: Trace}}`. A person's later viewings of a video are under
            the key `viewer#viewing`.

    Raises:
        InputError: If no file is found, an option is wrong, or a table is malformed or ambiguous.
            The message names the file and, where there is one, the option that would settle it.
    """
    traces, notes = read(Path(path), checked(TableOptions, options))
    for sentence in notes:
        warnings.warn(sentence, stacklevel=2)
    return traces


def read(path: Path, options: TableOptions) -> Reading:
    """Read trace tables, and return their traces and notes on what was dropped or looks odd.

    It is `read_traces` without the warnings. `path` is a table, a folder or a pattern.

    Raises:
        InputError: If no file is found, or a table is malformed or ambiguous.
    """
    pieces, notes, widest = collections.defaultdict(list), [], 0.0
    sources = find_sources(path)
    for source in sources:
        if len(sources) > 1 and not source.path.stat().st_size:
            notes.append(f"{source.path}: Skipped, as it is empty.")
            continue
        with _errors_naming(source.path):
            rows, lost, extent = _read_directions(source, options)
        widest = max(widest, extent)
        notes += [f"{source.path}: {sentence}" for sentence in lost]
        columns = [rows.index.to_numpy(), *(rows[name].to_numpy() for name in _Pass._fields[2:])]
        for ids, index in rows.groupby(list(IDS)).indices.items():
            pieces[ids].append(_Pass(source.path, *(column[index] for column in columns)))
    if not pieces:
        raise InputError(" ".join([f"{path} has no complete row.", *notes[:1]]))
    viewings = {}
    for ids in sorted(pieces, key=_natural_order):
        paths, *columns = zip(*pieces[ids], strict=True)
        viewings[ids] = _Pass(paths[0], *map(np.concatenate, columns))
    with _errors_naming(sources[0].path):
        _check_degrees(widest)
    clocks.check({ids: (one.path, one.time) for ids, one in viewings.items()}, options)

    traces: Traces = collections.defaultdict(dict)
    for (video, viewer, viewing), (file, line, time, lon, lat) in viewings.items():
        key = f"{viewer}#{viewing}" if viewer in traces[video] else viewer
        with _errors_naming(file, f"Viewer {viewer!r} of video {video!r}: "):
            earlier = traces[video].get(viewer)
            if key in traces[video] or (earlier is not None and earlier.viewer != viewer):
                raise InputError(f"{key!r} also names another person's viewing. Rename one.")
            time = clocks.video_time(time, line, options)
            check_one_pass(time, lon, lat)
            traces[video][key] = Trace(time, lon, lat, viewer)
    notes += _lookalike_notes("videos", traces)
    notes += _lookalike_notes("viewers", {viewer for _, viewer, _ in viewings})
    return Reading(dict(traces), notes)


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


@contextlib.contextmanager
def _errors_naming(path: Path, place: str = "") -> Iterator[None]:
    """Prefix the message of any `InputError` in the block with a file and a place in it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {place}{error}") from None


def _read_directions(
    source: Source, options: TableOptions
) -> tuple[pd.DataFrame, list[str], float]:
    """Read one file and convert its directions to longitude and latitude.

    Returns:
        The complete rows, notes on the dropped ones, and the largest absolute angle. That angle is
            infinite if its unit is not in doubt.
    """
    rows, form, video_like = read_trace_table(source.path, options)
    if "video" not in (*rows, *source.ids) and video_like:
        raise InputError(
            f"It has no column video, but one named {video_like}. Give "
            f"'columns=video={video_like}', or put the id in the path, as in 'logs/{{video}}.csv'."
        )
    defaults = {"viewing": ""} | ({"video": source.sole_video} if source.sole_video else {})
    rows = rows.assign(**{k: v for k, v in (defaults | source.ids).items() if k not in rows})
    for role in ("viewer", "video"):
        if role not in rows:
            raise InputError(
                f"It has no column {role}. Say which it is, as in columns={role}=HEADER, or put "
                "the ids in the path, as in 'logs/video{video}/user{viewer}.csv'."
            )
    rows["viewing"] = rows["viewing"].fillna("")
    values = rows[list(FORMS[form])].to_numpy()
    length = np.linalg.norm(values, axis=-1)
    empty = rows.isna().any(axis=1).to_numpy()
    faults = {f"an empty cell in {' or '.join(rows.columns[rows.isna().any()])}": empty}
    if form in ("vector", "quaternion"):
        faults[f"a {form} of zeros"] = (length == 0) & ~empty
    lost = [
        f"Dropped {bad.sum():,} of {len(bad):,} rows for {fault}, from line {rows.index[bad][0]}."
        for fault, bad in faults.items()
        if bad.any()
    ]
    kept = ~np.any(list(faults.values()), axis=0)
    rows, values, length = rows[kept], values[kept], length[kept]
    if not len(rows):
        return rows.assign(lon=0.0, lat=0.0), lost, 0.0

    if form in ("vector", "quaternion") and np.median(np.abs(length - 1)) > _LENGTH_TOLERANCE:
        raise InputError(
            f"Its {form}s have a length of {np.median(length):.3g}, not 1. If these are positions, "
            "name the direction's columns with `columns`."
        )
    if (form == "fractions" or options.unit == "fractions") and np.median(np.abs(values)) > 1:
        raise InputError("Its picture fractions are above 1. If they are angles, give their unit.")
    if options.unit == "radians" and form in ("lonlat", "angles") and np.abs(values).max() > 90:
        raise InputError(f"An angle of {np.abs(values).max():g} is not radians. Try unit=degrees.")
    lon, lat = conventions.to_lonlat(form, values, options)
    check_latitudes(lat, _STRAY_SHARE)
    unsure = form in ("lonlat", "angles") and options.unit is None
    extent = float(np.abs(values).max()) if unsure else np.inf
    if len(rows.groupby(list(IDS))) > 2:  # One viewer may sit still, but three will not.
        _check_degrees(extent)
    return rows.assign(lon=lon, lat=lat), lost, extent


def _check_degrees(extent: float) -> None:
    if extent <= _RADIANS:
        raise InputError(
            f"Its angles never leave ±{_RADIANS}, so they may not be degrees. Give unit=radians, "
            "unit=fractions or unit=degrees."
        )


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


def _natural_order(ids: tuple[str, str, str]) -> tuple[str, str, int, str]:
    """Return a sort key for (video, viewer, viewing) that puts viewing 2 before viewing 10."""
    return *ids[:2], len(ids[2]), ids[2]

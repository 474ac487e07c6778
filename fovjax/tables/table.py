"""Turns the rows of one table into samples, and refuses a table whose directions look misread."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Int8, UInt32

from fovjax.errors import InputError
from fovjax.tables import cells
from fovjax.tables.layout import FRAME_HEADER, Layout
from fovjax.tables.options import IDS, TableOptions
from fovjax.tables.sources import Source
from fovjax.tables.unnamed import UnnamedIds
from fovjax.traces import conventions, units
from fovjax.traces.playback import Cause
from fovjax.traces.tracking import MISSING, SURE

Ids = tuple[str, ...]  # The video, the viewer and the viewing.
Groups = dict[Ids, Int[np.ndarray, " _"]]  # The positions in a chunk of the rows with those ids.

_STRAY_SHARE = 0.05  # A table with a larger share of latitudes past the poles has been misread.
_LENGTH_TOLERANCE = 0.02  # How far from 1 the typical length of a vector or quaternion may be.
_COUNTER = re.compile(f"{FRAME_HEADER.pattern}|frame[ _.-]?count|idx|index")


class Samples(NamedTuple):
    """Some rows of a table, as they are held until all tables are read.

    Attributes:
        line: Each row's line, or its number in a table that has no lines.
        time: Its time in seconds.
        lon: Its longitude in degrees.
        lat: Its latitude in degrees.
        doubt: Its grade of suspected tracking loss. It is `MISSING` if a cell is empty.
    """

    line: UInt32[np.ndarray, " rows"]
    time: Float[np.ndarray, " rows"]
    lon: Float[np.ndarray, " rows"]
    lat: Float[np.ndarray, " rows"]
    doubt: Int8[np.ndarray, " rows"]

    @property
    def directions(self) -> conventions.Directions:
        """The directions of the rows."""
        return conventions.Directions(self.lon, self.lat, self.doubt)

    def only(self, rows: np.ndarray) -> "Samples":
        """Return the rows with these indices."""
        return Samples(*(column[rows] for column in self))


class TableReader:
    """Reads the samples of one table, a chunk of rows at a time, and counts what is dropped.

    Attributes:
        name: What messages call the table.
        rows: The number of rows so far, apart from blank ones.
        dropped: The number of rows that were dropped, keyed by a description of the cause.
        angles: The statistics of the table's angles, by which their unit is checked.
        warning: A sentence about a column that may name the video, or else empty.

    Raises:
        InputError: If nothing says which video the table is of.
    """

    def __init__(self, source: Source, layout: Layout, options: TableOptions) -> None:
        self.name, self.rows, self.warning = source.name, 0, ""
        self.angles = units.Angles(layout.form, options)
        self.dropped: Counter[str] = Counter()
        self._first_dropped: dict[str, int] = {}  # The first line that was dropped for each cause.
        self._layout, self._options, self._place = layout, options, ""
        self._parser = cells.Parser(options)
        self._fixed = {"video": source.sole_video, "viewer": source.sole_viewer} | source.ids
        self._frames: Counter[Ids] = Counter()  # Each viewing's rows so far, if there is no clock.

        missing = [role for role in IDS[:2] if role not in (*layout.ids, *source.ids)]
        self._unnamed = UnnamedIds(layout, missing)
        if "video" in missing and not source.sole_video:
            raise InputError(
                "It has no column video. Say which it is, as in columns=video=HEADER, or put the "
                "ids in the path, as in 'logs/video{video}/user{viewer}.csv'."
            )

    @property
    def origin(self) -> pd.Timestamp | None:
        """The date from which the table's times are counted, if they are dates."""
        return self._parser.origin

    def samples(self, chunks: Iterable[pd.DataFrame]) -> Iterator[tuple[Ids, Samples]]:
        """Yield the rows of each chunk of the table, grouped by their video, viewer and viewing.

        Raises:
            InputError: If a cell is not a number, or the table looks misread.
        """
        form, viewings = self._layout.form, set[Ids]()
        latitudes = past_poles = not_unit = 0
        for chunk in map(self._without_headers, chunks):
            samples, values, groups = self._parse(chunk)
            has_direction, sure = samples.doubt != MISSING, values[samples.doubt == SURE]
            tracked = {k: own for k, x in groups.items() if len(own := x[has_direction[x]])}
            self._unnamed.watch(chunk, samples.time, tracked)
            self.angles.watch(sure)
            viewings.update(tracked)
            latitudes += int(has_direction.sum())
            past_poles += units.past_poles(samples.lat[has_direction])
            if form in ("vector", "quaternion"):
                not_unit += np.sum(abs(np.linalg.norm(sure, axis=-1) - 1) > _LENGTH_TOLERANCE)
            yield from ((ids, samples.only(rows)) for ids, rows in groups.items())

        if warning := self._unnamed.check():
            self.warning = f"{self.name}: {warning}"
        self.angles.check()
        if 2 * not_unit > self.angles.count:
            raise InputError(
                f"Its {form}s do not have a length of 1. If these are positions, name the "
                "direction's columns with `columns`."
            )
        units.check_latitudes(past_poles, latitudes, _STRAY_SHARE)
        if len(viewings) > 2:  # One viewer may sit still, but three will not.
            units.check_degrees(self.angles.extent)

    def drop(self, cause: str, lines: np.ndarray) -> None:
        """Count the rows on some lines as dropped."""
        if len(lines):
            self.dropped[cause] += len(lines)
            self._first_dropped[cause] = lines.min(initial=self._first_dropped.get(cause, lines[0]))

    def notes(self) -> list[str]:
        """Return a sentence for each cause for which rows were dropped."""
        return [
            f"{self.name}: Dropped {count:,} of {self.rows:,} rows {cause}, from "
            f"{self._place} {self._first_dropped[cause]}."
            for cause, count in self.dropped.items()
        ]

    def _without_headers(self, chunk: pd.DataFrame) -> pd.DataFrame:
        """Drop the copies of the header that a file has if it was joined from several."""
        header, column = self._layout.header, next(iter(self._layout.numbers.values()))
        if not header or chunk[column].dtype.kind in "fiu":
            return chunk
        return chunk[chunk[column].astype(str).str.strip(" \ufeff") != header[column]]

    def _parse(self, chunk: pd.DataFrame) -> tuple[Samples, np.ndarray, Groups]:
        """Return a chunk's samples, their directions as logged, and the rows of each viewing."""
        layout, lines = self._layout, chunk.index.to_numpy(np.uint32)
        numbers = self._parser.numbers({role: chunk[k] for role, k in layout.numbers.items()})
        ids = {role: cells.ids(chunk[k]) for role, k in layout.ids.items()}
        empty = {role: (x == "")[codes] for role, (codes, x) in ids.items() if role != "viewing"}
        empty |= {role: np.isnan(values) for role, values in numbers.items()}
        # In a table that has only directions, a blank row is still a frame.
        counted = ~np.all(list(empty.values()), axis=0) | (layout.clock is None and not ids)
        incomplete = np.any(list(empty.values()), axis=0)
        self.rows, self._place = self.rows + int(counted.sum()), str(chunk.index.name).lower()
        where = " or ".join(role for role, gaps in empty.items() if (gaps & counted).any())
        self.drop(f"for an empty cell in {where}", lines[incomplete & counted])

        groups = self._groups(ids, counted)
        time = numbers.pop(layout.clock) if layout.clock else self._count_frames(groups, len(chunk))
        values = np.stack(list(numbers.values()), axis=-1)
        lon, lat, doubt = conventions.directions(layout.form, values, self._options)
        self.drop(Cause.LOST, lines[(doubt == MISSING) & ~incomplete])
        if layout.clock:
            _check_frames(time, layout.title(layout.numbers[layout.clock]), self._options)
        doubt = np.where(incomplete, MISSING, doubt).astype(np.int8)
        return Samples(lines, time, lon, lat, doubt), values, groups

    def _groups(self, ids: dict[str, cells.Coded], counted: Bool[np.ndarray, " rows"]) -> Groups:
        """Group the rows of a chunk that a mask selects by the ids in their columns."""
        rows, key = np.flatnonzero(counted), np.zeros(len(counted), np.int64)
        for codes, names in ids.values():
            key = key * len(names) + codes
        rows, groups = rows[np.argsort(key[rows], kind="stable")], {}
        for own in np.split(rows, np.flatnonzero(np.diff(key[rows])) + 1) if len(rows) else []:
            named = {role: names[codes[own[0]]] for role, (codes, names) in ids.items()}
            groups[tuple(named.get(role, self._fixed.get(role, "")) for role in IDS)] = own
        return groups

    def _count_frames(self, groups: Groups, size: int) -> Float[np.ndarray, " rows"]:
        """Return the seconds of a chunk's rows, in a table that has a row for each frame."""
        frames = np.zeros(size)
        for ids, rows in groups.items():
            frames[rows] = self._frames[ids] + np.arange(len(rows))
            self._frames[ids] += len(rows)
        return frames / self._options.ticks


def _check_frames(time: Float[np.ndarray, " rows"], header: str, options: TableOptions) -> None:
    """Check that `fps` is given for a column of frame numbers, and for no other column of times."""
    ticks = time[~np.isnan(time)] * options.ticks
    is_whole = np.abs(ticks - np.round(ticks)).max(initial=0) < 1e-3
    is_counter = _COUNTER.fullmatch(header.lower())
    if options.fps and not is_whole and not is_counter:
        raise InputError(
            f"With fps, its column {header!r} must count frames, but it has fractions."
        )
    if is_counter and is_whole and len(ticks) and not (options.fps or options.time_unit):
        raise InputError(
            f"Its column {header!r} seems to count frames, and not seconds. Give the frames a "
            "second, as in fps=30; or time_unit=s if they are seconds."
        )

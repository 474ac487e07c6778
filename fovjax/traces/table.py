"""Reads the samples of one table, and refuses a table whose directions look misread."""

import collections
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, UInt32

from fovjax.data.columns import Times, previous
from fovjax.errors import InputError
from fovjax.traces import cells, conventions, units
from fovjax.traces.formats import Table
from fovjax.traces.layout import FRAME_HEADER
from fovjax.traces.options import IDS, TableOptions
from fovjax.traces.playback import Cause, blank_from
from fovjax.traces.sources import Source
from fovjax.traces.trace import check_latitudes, past_poles
from fovjax.traces.tracking import SURE, with_found
from fovjax.traces.unnamed import UnnamedIds

Ids = tuple[str, ...]  # The video, the viewer and the viewing.

_STRAY_SHARE = 0.05  # A table with a larger share of latitudes past the poles has been misread.
_LENGTH_TOLERANCE = 0.02  # How far from 1 the typical length of a vector or quaternion may be.
_COUNTER = re.compile(f"{FRAME_HEADER.pattern}|frame[ _.-]?count|idx|index")


class Samples(NamedTuple):
    """Some rows of one viewing, as they are held until all tables are read.

    Attributes:
        line: Each row's line, or its number in a table that has no lines.
        time: Its time in seconds.
        lon: As in `Directions`.
        lat: As in `Directions`.
        doubt: As in `Directions`.
    """

    line: UInt32[np.ndarray, " rows"]
    time: Float[np.ndarray, " rows"]
    lon: Float[np.ndarray, " rows"]
    lat: Float[np.ndarray, " rows"]
    doubt: Int[np.ndarray, " rows"]

    @property
    def directions(self) -> conventions.Directions:
        """The directions of the rows."""
        return conventions.Directions(self.lon, self.lat, self.doubt)

    def only(self, rows: np.ndarray) -> "Samples":
        """Return the rows with these indices."""
        return Samples(*(column[rows] for column in self))


class Dropped(NamedTuple):
    """Counts the rows of a table that were dropped for one cause, and names the first."""

    rows: int = 0
    first_line: float = math.inf

    def including(self, lines: np.ndarray) -> "Dropped":
        """Return the count with the rows on some more lines."""
        return Dropped(self.rows + len(lines), min(self.first_line, int(lines.min())))


class TableReader:
    """Reads the samples of one table, a chunk of rows at a time.

    Attributes:
        source: Where the table is from.
        place: What messages call one of its rows: "Line" or "Row".
        rows: The number of rows so far, apart from blank ones.
        dropped: The rows that were dropped, by the words for the cause.
        angles: What its directions show of their unit.
        guesses_video: Whether neither a column nor the path names the video.

    Raises:
        InputError: If the video is unknown.
    """

    def __init__(self, source: Source, table: Table, options: TableOptions) -> None:
        self.source, self.place, self.rows = source, table.place, 0
        self.angles = units.Angles(table.layout.form, options)
        self.dropped: dict[str, Dropped] = collections.defaultdict(Dropped)
        self._chunks, self._layout, self._options = table.chunks, table.layout, options
        self._parser = cells.Parser(options, table.place)
        self._fixed = {"video": source.sole_video, "viewer": source.sole_viewer} | source.ids
        self._frames: dict[Ids, int] = collections.Counter()  # Each viewing's rows so far.
        self._found: dict[str, int] = collections.Counter()  # The rows that look misread, by sign.

        missing = [role for role in IDS[:2] if role not in (*table.layout.ids, *source.ids)]
        self._unnamed, self.guesses_video = UnnamedIds(table.layout, missing), "video" in missing
        if self.guesses_video and not source.sole_video:
            raise InputError(
                "It has no column video. Say which it is, as in columns=video=HEADER, or put the "
                "ids in the path, as in 'logs/video{video}/user{viewer}.csv'."
            )

    @property
    def origin(self) -> pd.Timestamp | None:
        """The date from which the table's times are counted, if they are dates."""
        return self._parser.origin

    def samples(self) -> Iterator[tuple[Ids, Samples, Times]]:
        """Yield a viewing's ids, some more of its rows, and the times of blank rows after those.

        Raises:
            InputError: If a cell is not a number, or the table looks misread.
        """
        for chunk in self._chunks:
            yield from self._of_chunk(self._without_headers(chunk))
        self._chunks = ()
        self._unnamed.check()
        self._check_directions()

    def notes(self) -> list[str]:
        """Return a sentence for each cause for which rows were dropped."""
        return [
            f"{self.source.name}: Dropped {rows:,} of {self.rows:,} rows {cause}, from "
            f"{self.place.lower()} {line}."
            for cause, (rows, line) in self.dropped.items()
        ]

    def drop(self, cause: str, lines: np.ndarray) -> None:
        """Count the rows on some lines as dropped."""
        if len(lines):
            self.dropped[cause] = self.dropped[cause].including(lines)

    def _without_headers(self, chunk: pd.DataFrame) -> pd.DataFrame:
        """Drop the copies of the header that files have if they were joined."""
        column = self._layout.names.index(self._layout.numbers[0])
        if not self._layout.header or chunk[column].dtype.kind in "fiu":
            return chunk
        return chunk[chunk[column].astype(str).str.strip(" \ufeff") != self._layout.header[column]]

    def _of_chunk(self, chunk: pd.DataFrame) -> Iterator[tuple[Ids, Samples, Times]]:
        layout, lines = self._layout, chunk.index.to_numpy()
        numbers = self._parser.numbers({x: chunk[layout.names.index(x)] for x in layout.numbers})
        ids = {role: cells.ids(chunk[layout.names.index(role)]) for role in layout.ids}
        empty = {
            role: (np.array(names, object) == "")[codes]
            for role, (codes, names) in ids.items()
            if role != "viewing"
        }
        empty |= {role: np.isnan(values) for role, values in numbers.items()}
        counted = ~np.all(list(empty.values()), axis=0) | (layout.clock is None and not ids)
        incomplete = np.any(list(empty.values()), axis=0)
        self.rows += int(counted.sum())
        where = " or ".join(role for role, gaps in empty.items() if (gaps & counted).any())
        self.drop(f"for an empty cell in {where}", lines[incomplete & counted])

        values = np.stack([numbers[role] for role in layout.values], axis=-1)
        directions = conventions.directions(layout.form, values, self._options)
        kept = ~incomplete & ~np.isnan(directions.lon)
        self.drop(Cause.LOST, lines[~kept & ~incomplete])
        self._watch_directions(values[kept & (directions.doubt == SURE)], directions.lat[kept])

        viewings = self._viewings(ids, counted)
        time = self._times(numbers, viewings, len(chunk))
        doubt = directions.doubt.astype(np.int8)
        samples = Samples(lines.astype(np.uint32), time, directions.lon, directions.lat, doubt)
        filled = {key: own for key, index in viewings.items() if len(own := index[kept[index]])}
        self._unnamed.watch(chunk, samples.time, filled)
        self._found["viewings"] = max(self._found["viewings"], len(filled))
        for key, index in viewings.items():
            if not (has_direction := kept[index]).all():
                doubt[index] = with_found(doubt[index], previous(~has_direction, False))
            blank = time[index[blank_from(has_direction) :]]
            yield key, samples.only(filled.get(key, index[:0])), blank

    def _viewings(
        self, ids: dict[str, tuple[np.ndarray, list[str]]], counted: np.ndarray
    ) -> dict[Any, np.ndarray]:
        """Return the positions of each viewing's rows in a chunk, given what `cells.ids` did."""
        rows, key = np.flatnonzero(counted), np.zeros(len(counted), np.int64)
        for codes, names in ids.values():
            key = key * len(names) + codes
        rows = rows[np.argsort(key[rows], kind="stable")]
        groups = np.split(rows, np.flatnonzero(np.diff(key[rows])) + 1) if len(rows) else []

        def named(role: str, row: int) -> str:
            return ids[role][1][ids[role][0][row]] if role in ids else self._fixed.get(role, "")

        return {tuple(named(role, int(index[0])) for role in IDS): index for index in groups}

    def _times(
        self, numbers: dict[str, np.ndarray], viewings: dict[Ids, np.ndarray], size: int
    ) -> np.ndarray:
        """Return the seconds of a chunk's rows, from its clock or by counting them."""
        layout, options = self._layout, self._options
        if layout.clock is None:
            frames = np.zeros(size)
            for key, index in viewings.items():
                frames[index] = self._frames[key] + np.arange(len(index))
                self._frames[key] += len(index)
            return frames / options.ticks
        time, title = numbers[layout.clock], layout.title(layout.names.index(layout.clock))
        ticks = time[~np.isnan(time)] * options.ticks
        whole = np.abs(ticks - np.round(ticks)).max(initial=0) < 1e-3
        counter = _COUNTER.fullmatch(title.lower())
        if options.fps and not whole and not counter:
            raise InputError(
                f"With fps, its column {title!r} must count frames, but it has fractions."
            )
        if counter and whole and len(ticks) and not (options.fps or options.time_unit):
            raise InputError(
                f"Its column {title!r} seems to count frames, and not seconds. Give the frames a "
                "second, as in fps=30; or time_unit=s if they are seconds."
            )
        return time

    def _watch_directions(self, values: np.ndarray, lat: np.ndarray) -> None:
        """Count the signs of misreading, given a chunk's sure rows and all its latitudes."""
        self.angles.watch(values)
        if self._layout.form in ("vector", "quaternion"):
            length = np.linalg.norm(values, axis=-1)
            self._found["odd"] += int(np.sum(np.abs(length - 1) > _LENGTH_TOLERANCE))
        self._found["latitudes"] += len(lat)
        self._found["past"] += past_poles(lat)

    def _check_directions(self) -> None:
        found, form = self._found, self._layout.form
        self.angles.check()
        if 2 * found["odd"] > self.angles.count:
            raise InputError(
                f"Its {form}s do not have a length of 1. If these are positions, name the "
                "direction's columns with `columns`."
            )
        check_latitudes(found["past"], found["latitudes"], _STRAY_SHARE)
        if found["viewings"] > 2:  # One viewer may sit still, but three will not.
            units.check_degrees(self.angles.extent)

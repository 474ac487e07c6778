"""Notices a column that tells videos or viewers apart, under a header that fovjax does not know.

A table with no `video` column is one video, and one with no `viewer` column is one person's log. If
another column says otherwise, the table is refused, because its rows would be merged.
"""

import re
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from fovjax.errors import InputError
from fovjax.traces import cells
from fovjax.traces.layout import Layout
from fovjax.traces.options import IGNORED, ROLES

_SUFFIX = r"[ _.-]?(id|name|no|number|index|idx|title)?"
_SURELY_VIDEO = re.compile(f"(video|clip|scene|movie){_SUFFIX}")  # Even if it has only one value.
_HEADERS = {
    "video": re.compile(f"(content|stim(ulus|uli)?|media|asset|film|episode|vid|title){_SUFFIX}"),
    "viewer": re.compile(
        f"(viewer|user|participant|subject|subj|person|observer|client|session|[usp]?id){_SUFFIX}"
    ),
}
# Headers that sort the viewers of one video into groups.
_ABOUT_VIEWERS = re.compile(
    r"gender|sex|\bage|glasses|hand|experience|expert|country|region|city|lang|name|date|day|"
    r"group|cohort|condition|lab\b|site|trial|run\b|order|device|headset|hmd|browser|platform|"
    r"\bos\b|version|model|network|quality|rate|resolution|fov|fps|note|comment|file|source|split"
)
_VIDEO_FILE = re.compile(r".*\.(mp4|mov|mkv|webm|mpd|m3u8)", re.IGNORECASE)
_RESTART = 2.0  # A step back by more seconds than this may be the start of another viewing.


class UnnamedIds:
    """Watches the columns that have no role, while a table is read in chunks.

    Args:
        layout: The table's columns.
        missing: Which of "video" and "viewer" neither a column nor the path gives.

    Raises:
        InputError: If the video is missing, and a header is like `video_id`.
    """

    def __init__(self, layout: Layout, missing: Sequence[str]) -> None:
        self._layout, self._missing = layout, missing
        spare = (k for k, name in enumerate(layout.names) if name not in (*ROLES, IGNORED))
        self._seen: dict[int, set[str]] = {k: set() for k in spare} if missing else {}
        self._at_restarts, self._elsewhere = (np.zeros(len(layout.names), int) for _ in range(2))
        self._last: dict[Hashable, tuple[np.ndarray, np.ndarray]] = {}
        for column in self._seen if "video" in missing else ():
            if _SURELY_VIDEO.fullmatch(layout.names[column]):
                raise self._error(column, "video")

    def watch(
        self, rows: pd.DataFrame, time: np.ndarray, viewings: dict[Hashable, np.ndarray]
    ) -> None:
        """Take note of a chunk, given each row's time and the positions of each viewing's rows."""
        if not (self._seen and viewings):
            return
        hashes, kept = {}, np.concatenate(list(viewings.values()))
        for column in list(self._seen):
            codes, values = cells.distinct(rows[column])
            if not self._last and len(values) > max(len(rows) / 2, len(viewings)):
                del self._seen[column]  # It counts or measures something.
                continue
            names = [*(str(value).removesuffix(".0") for value in values), "nan"]
            self._seen[column].update(names[code] for code in pd.unique(codes[kept])[:3])
            hashes[column] = np.array([hash(name) for name in names], np.int64)[codes]
        columns, marks = list(hashes), np.array(list(hashes.values())).T
        for key, index in viewings.items() if hashes else ():
            before = self._last.get(key, (time[:0], marks[:0]))
            times, own = (
                np.concatenate([a, b[index]]) for a, b in zip(before, (time, marks), strict=True)
            )
            self._last[key] = times[-2:], own[-2:]
            steps, new = np.diff(times), slice(max(len(before[0]) - 1, 0), None)
            restart = (steps < -_RESTART)[new]
            changed = (own[1:] != own[:-1])[new]
            self._at_restarts[columns] += changed[restart].sum(axis=0)
            self._elsewhere[columns] += changed[~restart].sum(axis=0)

    def check(self) -> None:
        """Check the columns once all rows have been watched.

        Raises:
            InputError: If a column has several values and is named like an id, holds the names of
                video files, changes just where time starts again, or sorts the viewers into groups
                by something that is not known to be about them.
        """
        several = {column: values for column, values in self._seen.items() if len(values) > 1}
        for column, role in ((column, role) for column in several for role in self._missing):
            files = role == "video" and all(map(_VIDEO_FILE.fullmatch, several[column]))
            named = _HEADERS[role].fullmatch(self._layout.names[column])
            if named or (files and not self._elsewhere[column]):
                raise self._error(column, role)
        for column in several:
            if self._at_restarts[column] > 10 * self._elsewhere[column]:
                raise self._error(column, *self._missing, "viewing")
            if "video" in self._missing and self._groups_viewers(column):
                raise self._error(column, "video")

    def _groups_viewers(self, column: int) -> bool:
        """Return whether a column may name the video, though nobody has watched more than one."""
        names = self._layout.names
        if self._elsewhere[column] or _ABOUT_VIEWERS.search(names[column].replace("_", " ")):
            return False
        place = list(self._seen).index(column)
        shared = len({marks[-1, place] for _, marks in self._last.values()}) < len(self._last)
        is_text = not all(map(cells.is_numeric, self._seen[column]))
        leads = "viewer" in names[column:]  # A table's keys come first, from the widest on.
        return bool(names[column]) and (leads or (is_text and shared))

    def _error(self, column: int, *roles: str) -> InputError:
        title = self._layout.title(column)
        return InputError(
            f"It has no column {roles[0]}, but its column {title!r} seems to tell {roles[0]}s "
            f"apart. Give {' or '.join(f'columns={role}={title}' for role in roles)}; or "
            f"columns={IGNORED}={title} to ignore it."
        )

"""Notices a column that tells videos or viewers apart, under a header that fovjax does not know.

A table with no `video` column is read as one video, and one with no `viewer` column as one person's
log. If another column holds those ids, the rows of several would be merged.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fovjax.errors import InputError
from fovjax.tables import cells
from fovjax.tables.layout import Layout
from fovjax.tables.options import IGNORED, ROLES

_SUFFIX = r"[ _.-]?(id|name|no|number|index|idx|title)?"
_SURELY_VIDEO = re.compile(f"(video|clip|scene|movie){_SUFFIX}")  # Even if it has only one value.
_HEADERS = {
    "video": re.compile(f"(content|stim(ulus|uli)?|media|asset|film|episode|vid|title){_SUFFIX}"),
    "viewer": re.compile(
        f"(viewer|user|participant|subject|subj|person|observer|client|session|[usp]?id){_SUFFIX}"
    ),
}
_RESTART = 2.0  # A step back by more seconds than this may be the start of another viewing.


class UnnamedIds:
    """Counts where the columns that have no role change their value, while a table is read.

    Args:
        layout: The table's columns.
        missing: Which of "video" and "viewer" neither a column nor the path gives.

    Raises:
        InputError: If the video is missing, and a header is like `video_id`.
    """

    def __init__(self, layout: Layout, missing: Sequence[str]) -> None:
        self._layout, self._missing, names = layout, missing, layout.names
        self._spare = [k for k, x in enumerate(names) if missing and x not in (*ROLES, IGNORED)]
        self._at_restarts, self._elsewhere = np.zeros((2, len(names)), int)
        self._last: dict[Any, tuple[float, np.ndarray]] = {}  # Each viewing's last time and cells.
        for column in self._spare if "video" in missing else ():
            if _SURELY_VIDEO.fullmatch(names[column]):
                raise self._error(column, "video")

    def watch(self, chunk: pd.DataFrame, time: np.ndarray, rows: Mapping[Any, np.ndarray]) -> None:
        """Take in a chunk of rows, given its times and the positions of each viewing's rows."""
        if not self._last:  # A column with a new value in most rows counts or measures something.
            most = max(len(chunk) / 2, len(rows)) if rows else len(chunk)
            self._spare = [k for k in self._spare if len(cells.distinct(chunk[k])[1]) <= most]
        if not self._spare:
            return
        values = np.stack([x[codes] for codes, x in (cells.ids(chunk[k]) for k in self._spare)], 1)
        for ids, own in rows.items():
            last_time, last_values = self._last.get(ids, (np.nan, values[own[0]]))
            changes = values[own] != np.vstack([last_values, values[own[:-1]]])
            restarts = np.diff(time[own], prepend=last_time) < -_RESTART
            self._at_restarts[self._spare] += changes[restarts].sum(axis=0)
            self._elsewhere[self._spare] += changes[~restarts].sum(axis=0)
            self._last[ids] = time[own[-1]], values[own[-1]].copy()

    def check(self) -> str:
        """Judge the columns once all rows have been watched.

        Returns:
            A warning if the table names no video and a column differs only between viewers, because
            that column may hold the video's id. Otherwise it is an empty string.

        Raises:
            InputError: If a column has several values and a header like that of a missing id, or if
                it changes almost only where time restarts.
        """
        grouping = []
        for place, column in enumerate(self._spare):
            at_restarts, elsewhere = self._at_restarts[column], self._elsewhere[column]
            header = self._layout.names[column]
            differs = len({values[place] for _, values in self._last.values()}) > 1
            for role in self._missing if differs or at_restarts or elsewhere else ():
                if _HEADERS[role].fullmatch(header):
                    raise self._error(column, role)
            if at_restarts > 10 * elsewhere:
                raise self._error(column, *self._missing, "viewing")
            if differs and not elsewhere and "video" in self._missing and header:
                grouping.append(self._layout.title(column))
        if not grouping:
            return ""
        return (
            f"It has no column video, so it is read as one video. If {' or '.join(grouping)} tells "
            f"videos apart, say so, as in columns=video={grouping[0]}. Otherwise give "
            f"columns={','.join(f'{IGNORED}={title}' for title in grouping)}."
        )

    def _error(self, column: int, *roles: str) -> InputError:
        title = self._layout.title(column)
        return InputError(
            f"It has no column {roles[0]}, but its column {title!r} seems to tell {roles[0]}s "
            f"apart. Give {' or '.join(f'columns={role}={title}' for role in roles)}; or "
            f"columns={IGNORED}={title} to ignore it."
        )

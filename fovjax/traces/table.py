"""Parses one file of a trace table into columns of ids and numbers.

Each column is named by its role, which is what it holds: `video`, `time`, `yaw` and so on.
"""

import csv
import functools
import io
import itertools
import json
import re
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fovjax.errors import InputError
from fovjax.traces.options import FORMS, IDS, ROLES, TableOptions

MAX_BYTES = 2**31
_HEADER_LINES = 100  # The header must be among this many first lines.
_SEPARATORS = (",", ";", "\t", "|", " ")
_SPELLED_OUT = {"longitude": "lon", "latitude": "lat"}
_EMPTY = ("", "nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None")
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_DATE = re.compile(r"\s*\d{4}-\d\d-")
_VIDEO = re.compile(r"(video|clip|scene|movie)[ _-]?(id|name|no|number|index|title)?")


class TraceTable(NamedTuple):
    """The parsed content of one file.

    Attributes:
        rows: One column for each role, indexed by line number. Times are in seconds, and an empty
            cell is NaN.
        form: The key in `FORMS` that says which columns hold the direction.
        video_like: A header that has no role but looks like the video's id, if there is one.
    """

    rows: pd.DataFrame
    form: str
    video_like: str | None


class _Layout(NamedTuple):
    """Says where a file's data begins and what its columns are.

    Attributes:
        separator: The character between two cells.
        skip: The number of lines above the data.
        names: Each column's role, or its normalised header if it has no role.
        header: The header's cells as written. It is empty if the file has no header.
        width: The most cells in any of the first lines. Some programs end rows with separators.
    """

    separator: str
    skip: int
    names: list[str]
    header: list[str]
    width: int = 0


def read_trace_table(path: Path, options: TableOptions) -> TraceTable:
    """Read the columns of a file that hold its ids, times and directions.

    Raises:
        InputError: If the file is too large, is not text, is not a table, lacks a column, has
            ambiguous columns, or has a value that is not a finite number. The message does not name
            the file, which is left to the caller.
    """
    text = _read_text(path, options.encoding)
    first_lines = list(itertools.islice(io.StringIO(text, newline=None), _HEADER_LINES))
    layout = _find_layout(first_lines, options)
    form = _choose_form(layout, options)
    roles = [*(role for role in IDS if role in layout.names), "time", *FORMS[form]]
    if twice := [role for role in roles if layout.names.count(role) > 1]:
        raise InputError(f"Two columns are named {twice[0]}. Rename one.")
    rows = _parse_cells(text, layout)[[layout.names.index(role) for role in roles]]
    rows = rows.set_axis(roles, axis=1)
    if layout.header and rows["time"].dtype.kind != "f":  # Concatenated files repeat the header.
        time_header = layout.header[layout.names.index("time")]
        rows = rows[rows["time"].astype(str).str.strip() != time_header]

    for role in set(IDS) & set(roles):
        rows[role] = rows[role].str.strip().str.normalize("NFC").replace("", np.nan)
    if options.clock == "session" and rows["time"].astype(str).str.match(_DATE.pattern).any():
        stamps = rows["time"].str.strip()
        dates = pd.to_datetime(stamps, format="ISO8601", utc=True, errors="coerce")
        seconds = (dates - dates.min()).dt.total_seconds() * options.ticks
        rows["time"] = seconds.astype(object).where(dates.notna(), rows["time"])
    _to_numbers(rows, ["time", *FORMS[form]])
    rows["time"] /= options.ticks
    video_like = next(filter(_VIDEO.fullmatch, layout.names), None)
    return TraceTable(rows.dropna(how="all"), form, video_like)


def _read_text(path: Path, encoding: str | None) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"It is over the limit of {MAX_BYTES / 2**30:g} GiB. Split it by video.")
    data = path.read_bytes()
    try:
        return data.decode(encoding or json.detect_encoding(data))
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"It is not {encoding or 'Unicode'} text ({error}). Save it as CSV in UTF-8, or give "
            "its encoding, as in encoding=cp1252."
        ) from None


def _find_layout(lines: list[str], options: TableOptions) -> _Layout:
    """Find the first line and separator that give a header, or the data that `columns` names."""
    pairs = [entry.partition("=") for entry in options.columns]
    renamed = {_plain(header): _plain(role) for role, named, header in pairs if named}
    in_order = [] if renamed else [_plain(entry) for entry in options.columns]
    best, split = _Layout(",", 0, [], []), functools.cache(_split)
    for index, separator in itertools.product(range(len(lines)), _SEPARATORS):
        cells = _split(lines[index].lstrip("# "), separator)
        below = [split(line, separator) for line in lines[index + 1 :] if line.strip()]
        width = max(map(len, [cells, *below]))
        if in_order:
            if _is_data(cells, in_order):
                names = in_order + [""] * (width - len(in_order))
                return _Layout(separator, index, names, [], width)
            continue
        # Once the user gives a role to a column, another column with the role's name loses it.
        names = [renamed.get(n, "" if n in renamed.values() else n) for n in map(_plain, cells)]
        layout = _Layout(separator, index + 1, names, cells, width)
        if below and len(below[0]) == len(below[-1]) == 1:
            continue  # This is a title whose words happen to be those of a header.
        if "time" in names and _complete_forms(names):
            if missing := [header for header in renamed if header not in map(_plain, cells)]:
                raise InputError(f"It has no column {missing[0]!r}, which `columns` names.")
            return layout
        best = max(best, layout, key=lambda found: _likeness(found.names))
    if not any(line.strip() for line in lines):
        raise InputError("It is empty.")
    if in_order:
        raise InputError(
            f"No line has the {len(in_order)} values that `columns` names, as numbers."
        )
    missing = [role for role in ("time", *_nearest_roles(best.names)) if role not in best.names]
    found = f" Its header has {', '.join(map(repr, best.header[:12]))}." if best.header else ""
    raise InputError(
        f"It has no column {' or '.join(missing)}.{found} Say which it is, as in "
        f"columns={missing[0]}=HEADER; or, with no header, name them all: columns=time,lon,lat."
    )


def _split(line: str, separator: str) -> list[str]:
    line = line.rstrip("\n")[: csv.field_size_limit()]
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _is_data(cells: list[str], names: list[str]) -> bool:
    """Return whether every cell that should be numeric is a number, a date or empty.

    At least one of them must be filled.
    """
    named = zip(cells, names, strict=False)
    numbers = [cell for cell, name in named if name in ROLES and name not in IDS]
    filled = [cell for cell in numbers if cell not in _EMPTY]
    numeric = all(_NUMBER.fullmatch(cell) or _DATE.match(cell) for cell in filled)
    return len(cells) >= len(names) and bool(filled) and numeric


def _plain(header: str) -> str:
    name = header.strip().lstrip("#").strip().lower()
    return _SPELLED_OUT.get(name, name)


def _complete_forms(names: Collection[str]) -> list[str]:
    return [form for form, roles in FORMS.items() if set(roles) <= set(names)]


def _nearest_roles(names: Collection[str]) -> tuple[str, ...]:
    """Return the direction's columns, such as ("yaw", "pitch"), that `names` has the most of."""
    return max(FORMS.values(), key=lambda roles: len(set(roles) & set(names)))


def _likeness(names: Collection[str]) -> tuple[int, int]:
    """Score how much a line looks like the header, to choose the one that a message quotes."""
    words = [name for name in names if re.fullmatch(r"[^\W\d][^,;\t|]*", name)]
    return len({*IDS, "time", *_nearest_roles(names)} & set(names)), len(words) * (words == names)


def _choose_form(layout: _Layout, options: TableOptions) -> str:
    forms = _complete_forms(layout.names)
    wanted = ("time", *(FORMS[options.form] if options.form else _nearest_roles(layout.names)))
    if "time" not in layout.names or not forms or options.form not in (None, *forms):
        missing = next(role for role in wanted if role not in layout.names)
        raise InputError(f"It has no column {missing}. Say which it is with `columns`.")
    if forms == ["vector"] and "w" in layout.names and options.form is None:
        raise InputError("If its x, y, z and w are a quaternion, give columns=qx=x,qy=y,qz=z,qw=w.")
    # x, y and z beside anything else are the head's position.
    forms = [form for form in forms if form != "vector"] or forms
    converts = options.preset or options.axes or options.positive_yaw or options.positive_pitch
    if options.form or len(forms) == 1 or (forms[0] == "lonlat" and not converts):
        return options.form or forms[0]
    raise InputError(f"It has directions in several forms. Choose form={' or '.join(forms)}.")


def _parse_cells(text: str, layout: _Layout) -> pd.DataFrame:
    width, spare = len(layout.names), layout.width + 1
    ids = [index for index, name in enumerate(layout.names) if name in IDS]
    lines = io.StringIO(text, newline=None)
    for _ in range(layout.skip):  # Not `skiprows`, which a lone quote in a title would derail.
        next(lines)
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            rows = pd.read_csv(
                lines,
                sep=layout.separator,
                names=range(spare),
                index_col=False,
                dtype=dict.fromkeys(ids, str),
                na_values={k: ("",) if k in ids else _EMPTY for k in range(spare)},
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
        rows.index += layout.skip + 1
        if layout.separator == " ":  # An empty cell leaves no trace, but shifts those after it.
            filled = rows.count(axis=1)
            rows.loc[filled < filled.median(), layout.names.index("time")] = np.nan
        if (line := rows.iloc[:, width:].first_valid_index()) is None:
            return rows
        cause = f"line {line} has more than {width} cells"
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        found = re.search(r"in line (\d+)", str(error))
        where = f"line {int(found[1]) + layout.skip}" if found else "a line"
        cause = f"{where} has more than {width} cells, or a quote that is not closed"
    raise InputError(f"It is not a table: {cause}. With decimal commas, separate cells by ';'.")


def _to_numbers(rows: pd.DataFrame, roles: list[str]) -> None:
    """Convert the columns of `roles` to floats in place, parsing what pandas left as text."""
    typed = [role for role in roles if rows[role].dtype.kind not in "fiu"]
    texts = {x: rows[x].dropna().astype(str).str.strip().str.replace("−", "-") for x in typed}
    points = any((rows[role].dropna() % 1).any() for role in roles if role not in texts)
    points = points or any(text.str.contains(".", regex=False).any() for text in texts.values())
    for role, text in texts.items():
        text = text[~text.isin(_EMPTY)]
        # Beside decimal points, a comma may as well separate thousands.
        rows[role] = pd.to_numeric(text if points else text.str.replace(",", "."), errors="coerce")
        if len(bad := text[rows[role][text.index].isna()]):
            hint = "Correct it, or empty the cell to drop the row."
            if points and "," in bad.iloc[0]:
                hint = "The file has both points and commas: save it with one decimal mark only."
            elif role == "time" and ":" in bad.iloc[0]:
                hint = "Times are seconds; for ISO dates and times, give clock=session."
            raise InputError(
                f"Line {bad.index[0]} has {bad.iloc[0][:40]!r} for {role}, which is not a number. "
                + hint
            )
    rows[roles] = rows[roles].astype(float)
    if len(lines := rows.index[np.isinf(rows[roles].to_numpy()).any(axis=1)]):
        raise InputError(f"Line {lines[0]} has an infinite value. Empty the cell to drop the row.")

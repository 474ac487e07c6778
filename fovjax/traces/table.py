"""One file of a trace table: from its text to columns of ids and numbers, by role."""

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
_HEAD = 100  # The header is looked for in so many lines.
_SEPARATORS = (",", ";", "\t", "|", " ")
_SPELLED_OUT = {"longitude": "lon", "latitude": "lat"}
_EMPTY = ("", "nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None")
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_DATE = re.compile(r"\s*\d{4}-\d\d-")
_VIDEO = re.compile(r"(video|clip|scene|movie)[ _-]?(id|name|no|number|index|title)?")


class TraceTable(NamedTuple):
    """A file's rows, indexed by line. Times are seconds, and an empty cell is NaN."""

    rows: pd.DataFrame
    form: str
    video_like: str | None  # A header that has no role, but looks like the video's id.


class _Layout(NamedTuple):
    separator: str
    skip: int  # Lines above the data.
    names: list[str]  # For each column, its role if it has one.
    header: list[str]
    width: int = 0  # The most cells in the first lines. Some programs end rows with separators.


def read_trace_table(path: Path, options: TableOptions) -> TraceTable:
    """The columns that have a role. Messages leave it to the caller to name the file."""
    text = _text(path, options.encoding)
    layout = _layout(list(itertools.islice(io.StringIO(text, newline=None), _HEAD)), options)
    form = _form(layout, options)
    roles = [*(role for role in IDS if role in layout.names), "time", *FORMS[form]]
    if twice := [role for role in roles if layout.names.count(role) > 1]:
        raise InputError(f"Two columns are named {twice[0]}. Rename one.")
    rows = _cells(text, layout)[[layout.names.index(role) for role in roles]]
    rows = rows.set_axis(roles, axis=1)
    if layout.header and rows["time"].dtype.kind != "f":  # Files joined end to end.
        rows = rows[
            rows["time"].astype(str).str.strip() != layout.header[layout.names.index("time")]
        ]

    for role in set(IDS) & set(roles):
        rows[role] = rows[role].str.strip().str.normalize("NFC").replace("", np.nan)
    if options.clock == "session" and rows["time"].astype(str).str.match(_DATE.pattern).any():
        dates = pd.to_datetime(
            rows["time"].str.strip(), format="ISO8601", utc=True, errors="coerce"
        )
        seconds = (dates - dates.min()).dt.total_seconds() * options.ticks
        rows["time"] = seconds.astype(object).where(dates.notna(), rows["time"])
    _to_numbers(rows, ["time", *FORMS[form]])
    rows["time"] /= options.ticks
    video_like = next(filter(_VIDEO.fullmatch, layout.names), None)
    return TraceTable(rows.dropna(how="all"), form, video_like)


def _text(path: Path, encoding: str | None) -> str:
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


def _layout(lines: list[str], options: TableOptions) -> _Layout:
    """The first line, and the separator, that make a header or the row that `columns` names."""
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
                return _Layout(
                    separator, index, in_order + [""] * (width - len(in_order)), [], width
                )
            continue
        # A header that the user gave to a role takes it from any other of that name.
        names = [renamed.get(n, "" if n in renamed.values() else n) for n in map(_plain, cells)]
        layout = _Layout(separator, index + 1, names, cells, width)
        if below and len(below[0]) == len(below[-1]) == 1:
            continue  # A title, whose words happen to be those of a header.
        if "time" in names and _forms(names):
            if missing := [header for header in renamed if header not in map(_plain, cells)]:
                raise InputError(f"It has no column {missing[0]!r}, which `columns` names.")
            return layout
        best = max(best, layout, key=lambda found: _promise(found.names))
    if not any(line.strip() for line in lines):
        raise InputError("It is empty.")
    if in_order:
        raise InputError(
            f"No line has the {len(in_order)} values that `columns` names, as numbers."
        )
    missing = [role for role in ("time", *_nearest(best.names)) if role not in best.names]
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
    """Numbers, or else empty cells, wherever a number belongs."""
    numbers = [
        c for c, name in zip(cells, names, strict=False) if name in ROLES and name not in IDS
    ]
    filled = [cell for cell in numbers if cell not in _EMPTY]
    numeric = all(_NUMBER.fullmatch(cell) or _DATE.match(cell) for cell in filled)
    return len(cells) >= len(names) and bool(filled) and numeric


def _plain(header: str) -> str:
    name = header.strip().lstrip("#").strip().lower()
    return _SPELLED_OUT.get(name, name)


def _forms(names: Collection[str]) -> list[str]:
    return [form for form, roles in FORMS.items() if set(roles) <= set(names)]


def _nearest(names: Collection[str]) -> tuple[str, ...]:
    return max(FORMS.values(), key=lambda roles: len(set(roles) & set(names)))


def _promise(names: Collection[str]) -> tuple[int, int]:
    """How much a line looks like the header: for a message about what it lacks."""
    words = [name for name in names if re.fullmatch(r"[^\W\d][^,;\t|]*", name)]
    return len({*IDS, "time", *_nearest(names)} & set(names)), len(words) * (words == names)


def _form(layout: _Layout, options: TableOptions) -> str:
    forms = _forms(layout.names)
    wanted = ("time", *(FORMS[options.form] if options.form else _nearest(layout.names)))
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


def _cells(text: str, layout: _Layout) -> pd.DataFrame:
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
            rows.loc[
                rows.count(axis=1) < rows.count(axis=1).median(), layout.names.index("time")
            ] = np.nan
        if (line := rows.iloc[:, width:].first_valid_index()) is None:
            return rows
        cause = f"line {line} has more than {width} cells"
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        found = re.search(r"in line (\d+)", str(error))
        where = f"line {int(found[1]) + layout.skip}" if found else "a line"
        cause = f"{where} has more than {width} cells, or a quote that is not closed"
    raise InputError(f"It is not a table: {cause}. With decimal commas, separate cells by ';'.")


def _to_numbers(rows: pd.DataFrame, roles: list[str]) -> None:
    """Parse, in place, what pandas did not take for numbers."""
    texts = {
        role: rows[role].dropna().astype(str).str.strip().str.replace("−", "-")
        for role in roles
        if rows[role].dtype.kind not in "fiu"
    }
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
    if np.isinf(rows[roles].to_numpy()).any():
        line = rows.index[np.isinf(rows[roles].to_numpy()).any(axis=1)][0]
        raise InputError(f"Line {line} has an infinite value. Empty the cell to drop the row.")

"""Works out which of a table's columns hold the ids, the time and the direction.

What a column holds is its role: `video`, `time`, `yaw` and so on.
"""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from fovjax.errors import InputError
from fovjax.tables import cells
from fovjax.tables.errors import NoTracesError
from fovjax.tables.options import FORMS, IDS, IGNORED, ROLES, TableOptions
from fovjax.traces.options import Form

_SPELLED_OUT = {"longitude": "lon", "latitude": "lat"}
FRAME_HEADER = re.compile(r"frames?|frame[ _.-]?(id|no|nr|num|number|index|idx)")


class Layout(NamedTuple):
    """Says what the columns of a table are.

    Attributes:
        names: Each column's role, or its header in lower case if it has no role.
        header: The header's cells as written. It is empty if the table has no header.
        form: What the numbers of the direction are.
        clock: The role of the column that has the time, or None if each row is one frame.
        ids: The number of the column for each id that the table has, by role.
        numbers: The same for the time, if there is one, and then for the direction's numbers.
    """

    names: list[str]
    header: list[str]
    form: Form
    clock: str | None
    ids: dict[str, int]
    numbers: dict[str, int]

    def title(self, column: int) -> str:
        """Return the header of a column as it was written, or its name if there is no header."""
        return self.header[column] if column < len(self.header) else self.names[column]


def begins_table(row: list[str], options: TableOptions) -> bool:
    """Return whether a row of cells can be the first row of a table of head directions.

    Usually that is a header that names a time and a direction. If the option `columns` lists the
    columns in order, it is a row of data with numbers in the columns for time and direction.
    """
    if not (names := _listed_names(options)):
        return _is_complete(_names(row, options), options)
    row = cells.unpacked(row)
    named = zip(row, names, strict=False)
    filled = [x for x, name in named if name in ROLES and name not in IDS and not cells.is_empty(x)]
    return len(row) >= len(names) and bool(filled) and all(map(cells.is_numeric, filled))


def of_rows(rows: Sequence[list[str]], options: TableOptions) -> tuple[Layout, int]:
    """Return the layout of a text file and the number of rows above its data, given its first rows.

    Raises:
        InputError: If no row `begins_table`, or the columns are ambiguous.
    """
    if not any(cell for row in rows for cell in row):
        raise NoTracesError("It is empty.")
    names = _listed_names(options)
    for k, row in enumerate(rows):
        if begins_table(row, options):
            return (_layout(names, [], options), k) if names else (of_header(row, options), k + 1)
    if names:
        raise NoTracesError(
            f"No line has the {len(names)} values that `columns` names, as numbers."
        )
    # This is refused, and the message quotes the row that looks most like a header.
    nearest = max([[], *rows], key=lambda row: _header_score(_names(row, options)))
    return of_header(nearest, options), 0


def of_header(header: list[str], options: TableOptions) -> Layout:
    """Return the layout of a table that has this header.

    Raises:
        InputError: If a column is missing, or the columns are ambiguous.
    """
    if names := _listed_names(options):
        if len(names) > len(header):
            raise NoTracesError(f"It has {len(header)} columns, but `columns` names {len(names)}.")
        return _layout(names, header, options)
    names, plain = _names(header, options), set(map(_plain, header))
    if _is_complete(names, options) and (missing := sorted(set(_renamed(options)) - plain)):
        raise InputError(f"It has no column {missing[0]!r}, which `columns` names.")
    return _layout(names, header, options)


def _layout(names: list[str], header: list[str], options: TableOptions) -> Layout:
    counts_frames = options.fps and "frame" in names and "time" not in _renamed(options).values()
    clock = "frame" if counts_frames else "time" if "time" in names else None
    if not _is_complete(names, options) or options.form not in (None, *_complete_forms(names)):
        wanted = FORMS[options.form] if options.form else _nearest_roles(names)
        missing = ["time"] * (not clock and not options.fps) + [x for x in wanted if x not in names]
        found = f" Its header has {', '.join(map(repr, header[:12]))}." if header else ""
        frames = " If it counts frames, or has a row a frame, give fps." * (missing[0] == "time")
        raise NoTracesError(
            f"It has no column {' or '.join(missing)}.{found} Say which it is, as in "
            f"columns={missing[0]}=HEADER; or, with no header, name them all: columns=time,lon,lat."
            + frames
        )
    form = _choose_form(names, options)
    roll = ["roll"] if options.euler and form == "angles" and "roll" in names else []
    ids, numbers = [x for x in IDS if x in names], [*filter(None, [clock]), *FORMS[form], *roll]
    if twice := [role for role in (*ids, *numbers) if names.count(role) > 1]:
        raise InputError(f"Two columns are named {twice[0]}. Rename one.")
    columns = ({role: names.index(role) for role in roles} for roles in (ids, numbers))
    return Layout(names, header, form, clock, *columns)


def _plain(header: str) -> str:
    name = header.strip().lstrip("#").strip().lower()
    return _SPELLED_OUT.get(name, name)


def _listed_names(options: TableOptions) -> list[str]:
    """Return the names in the option `columns`, or an empty list if it has ROLE=HEADER pairs."""
    return [_plain(entry) for entry in options.columns if "=" not in entry]


def _renamed(options: TableOptions) -> dict[str, str]:
    """Return the role that `columns` gives to each header."""
    pairs = (entry.partition("=") for entry in options.columns)
    return {_plain(header): _plain(role) for role, named, header in pairs if named}


def _names(header: list[str], options: TableOptions) -> list[str]:
    """Return each column's role, or its header in lower case if it has no role."""
    # Once the user gives a role to a column, another column with the role's name loses it.
    renamed = _renamed(options)
    names = [renamed.get(x, IGNORED if x in renamed.values() else x) for x in map(_plain, header)]
    if options.fps and "frame" not in names:
        return ["frame" if FRAME_HEADER.fullmatch(name) else name for name in names]
    return names


def _is_complete(names: Collection[str], options: TableOptions) -> bool:
    return bool(_complete_forms(names) and (options.fps or "time" in names))


def _complete_forms(names: Collection[str]) -> list[Form]:
    return [form for form, roles in FORMS.items() if set(roles) <= set(names)]


def _nearest_roles(names: Collection[str]) -> tuple[str, ...]:
    """Return the direction's columns, such as ("yaw", "pitch"), that `names` has the most of."""
    return max(FORMS.values(), key=lambda roles: len(set(roles) & set(names)))


def _header_score(names: list[str]) -> tuple[int, int]:
    """Score a row as a header: its number of roles, then its length if all its cells are words."""
    words = [name for name in names if re.match(r"[^\W\d]", name)]
    all_words = len(words) * (words == list(filter(None, names)))
    return len({*IDS, "time", *_nearest_roles(names)} & set(names)), all_words


def _choose_form(names: list[str], options: TableOptions) -> Form:
    forms = _complete_forms(names)
    if forms == ["vector"] and "w" in names and options.form is None:
        raise InputError("If its x, y, z and w are a quaternion, give columns=qx=x,qy=y,qz=z,qw=w.")
    # x, y and z beside anything else are the head's position.
    forms = [form for form in forms if form != "vector"] or forms
    converts = options.preset or options.axes or options.positive_yaw or options.positive_pitch
    if options.form or len(forms) == 1 or (forms[0] == "lonlat" and not converts):
        return options.form or forms[0]
    raise InputError(f"It has directions in several forms. Choose form={' or '.join(forms)}.")

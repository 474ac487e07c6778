"""Works out which of a table's columns hold the ids, the time and the direction.

What a column holds is its role: `video`, `time`, `yaw` and so on.
"""

import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from fovjax.errors import InputError
from fovjax.traces import cells
from fovjax.traces.options import FORMS, IDS, IGNORED, ROLES, TableOptions

_SPELLED_OUT = {"longitude": "lon", "latitude": "lat"}
FRAME_HEADER = re.compile(r"frames?|frame[ _.-]?(id|no|nr|num|number|index|idx)")


class NoTracesError(InputError):
    """A table has no columns for a time and a direction, so it may be about something else."""


class Layout(NamedTuple):
    """Says where a table's data begins and what its columns are.

    Attributes:
        skip: The number of rows above the data.
        names: Each column's role, or its header in lower case if it has no role.
        header: The header's cells as written. It is empty if the table has no header.
        form: The key in `FORMS` that says which columns hold the direction.
        clock: The role of the column that has the time, or None if rows count the frames.
        values: The roles of the direction's columns.
    """

    skip: int
    names: list[str]
    header: list[str]
    form: str
    clock: str | None
    values: tuple[str, ...]

    @property
    def ids(self) -> list[str]:
        """The roles of the ids that the table has columns for."""
        return [role for role in IDS if role in self.names]

    @property
    def numbers(self) -> list[str]:
        """The roles of the columns that are read as numbers."""
        return [self.clock, *self.values] if self.clock else list(self.values)

    def title(self, column: int) -> str:
        """Return the header of a column as it was written, or its name if there is no header."""
        return self.header[column] if column < len(self.header) else self.names[column]


def beginning(options: TableOptions) -> Callable[[list[str]], bool]:
    """Return a function that says whether a table may begin with a row, given its cells.

    That row is a header that names a time and a direction. If `columns` lists the columns in order,
    it is a row that has numbers for those.
    """
    if names := _in_order(options):
        return lambda row: _is_data(cells.spread(row), names)
    return lambda row: _is_complete(_names(row, options), options)


def of_rows(rows: Sequence[list[str]], options: TableOptions) -> Layout:
    """Return the layout of a text file or a sheet, given the cells of its first rows.

    Raises:
        InputError: If no row is the `beginning` of a table, or the columns are ambiguous.
    """
    if not any(cell for row in rows for cell in row):
        raise NoTracesError("It is empty.")
    begins, names = beginning(options), _in_order(options)
    for index, row in enumerate(rows):
        if begins(row):
            return (
                _layout(index, names, [], options) if names else of_header(row, options, index + 1)
            )
    if names:
        raise NoTracesError(
            f"No line has the {len(names)} values that `columns` names, as numbers."
        )
    named = [_names(row, options) for row in rows]
    # This is refused, and the message quotes the row that looks most like a header.
    nearest = max(range(len(rows)), key=lambda k: _likeness(named[k]))
    return of_header(rows[nearest] if any(_likeness(named[nearest])) else [], options)


def of_header(header: list[str], options: TableOptions, skip: int = 0) -> Layout:
    """Return the layout of a table that has this header, and `skip` rows above its data.

    Raises:
        InputError: If a column is missing, or the columns are ambiguous.
    """
    if names := _in_order(options):
        if len(names) > len(header):
            raise NoTracesError(f"It has {len(header)} columns, but `columns` names {len(names)}.")
        return _layout(skip, names, header, options)
    names, plain = _names(header, options), set(map(_plain, header))
    if _is_complete(names, options) and (missing := sorted(set(_renamed(options)) - plain)):
        raise InputError(f"It has no column {missing[0]!r}, which `columns` names.")
    return _layout(skip, names, header, options)


def _layout(skip: int, names: list[str], header: list[str], options: TableOptions) -> Layout:
    clock, forms = _clock(names, options), _complete_forms(names)
    if not _is_complete(names, options) or options.form not in (None, *forms):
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
    roll = ("roll",) if options.euler and form == "angles" and "roll" in names else ()
    layout = Layout(skip, names, header, form, clock, FORMS[form] + roll)
    if twice := [role for role in (*layout.ids, *layout.numbers) if names.count(role) > 1]:
        raise InputError(f"Two columns are named {twice[0]}. Rename one.")
    return layout


def _plain(header: str) -> str:
    name = header.strip().lstrip("#").strip().lower()
    return _SPELLED_OUT.get(name, name)


def _in_order(options: TableOptions) -> list[str]:
    return [_plain(entry) for entry in options.columns if "=" not in entry]


def _renamed(options: TableOptions) -> dict[str, str]:
    """Return the role that `columns` gives to each header."""
    pairs = (entry.partition("=") for entry in options.columns)
    return {_plain(header): _plain(role) for role, named, header in pairs if named}


def _names(header: list[str], options: TableOptions) -> list[str]:
    # Once the user gives a role to a column, another column with the role's name loses it.
    renamed = _renamed(options)
    names = [renamed.get(x, IGNORED if x in renamed.values() else x) for x in map(_plain, header)]
    if options.fps and "frame" not in names:
        return ["frame" if FRAME_HEADER.fullmatch(name) else name for name in names]
    return names


def _clock(names: Collection[str], options: TableOptions) -> str | None:
    counts_frames = options.fps and "frame" in names and "time" not in _renamed(options).values()
    return "frame" if counts_frames else "time" if "time" in names else None


def _is_complete(names: Collection[str], options: TableOptions) -> bool:
    return bool(_complete_forms(names) and (options.fps or "time" in names))


def _is_data(row: list[str], names: list[str]) -> bool:
    """Return whether every cell that should be numeric is that or is empty, and some are filled."""
    named = zip(row, names, strict=False)
    filled = [x for x, name in named if name in ROLES and name not in IDS and not cells.is_empty(x)]
    return len(row) >= len(names) and bool(filled) and all(map(cells.is_numeric, filled))


def _complete_forms(names: Collection[str]) -> list[str]:
    return [form for form, roles in FORMS.items() if set(roles) <= set(names)]


def _nearest_roles(names: Collection[str]) -> tuple[str, ...]:
    """Return the direction's columns, such as ("yaw", "pitch"), that `names` has the most of."""
    return max(FORMS.values(), key=lambda roles: len(set(roles) & set(names)))


def _likeness(names: list[str]) -> tuple[int, int]:
    """Score how much a row looks like a header: by its roles, and then by being all words."""
    words = [name for name in names if re.match(r"[^\W\d]", name)]
    all_words = len(words) * (words == list(filter(None, names)))
    return len({*IDS, "time", *_nearest_roles(names)} & set(names)), all_words


def _choose_form(names: list[str], options: TableOptions) -> str:
    forms = _complete_forms(names)
    if forms == ["vector"] and "w" in names and options.form is None:
        raise InputError("If its x, y, z and w are a quaternion, give columns=qx=x,qy=y,qz=z,qw=w.")
    # x, y and z beside anything else are the head's position.
    forms = [form for form in forms if form != "vector"] or forms
    converts = options.preset or options.axes or options.positive_yaw or options.positive_pitch
    if options.form or len(forms) == 1 or (forms[0] == "lonlat" and not converts):
        return options.form or forms[0]
    raise InputError(f"It has directions in several forms. Choose form={' or '.join(forms)}.")

"""The options that say how to read a table. The API, the commands and the config share them."""

from collections.abc import Mapping
from typing import Any, Literal

import pydantic

from fovjax.errors import unknown
from fovjax.traces.options import Convention, Form

# What a column holds is its role.
FORMS: dict[Form, tuple[str, ...]] = {
    "lonlat": ("lon", "lat"),
    "quaternion": ("qx", "qy", "qz", "qw"),
    "angles": ("yaw", "pitch"),
    "fractions": ("u", "v"),
    "vector": ("x", "y", "z"),
}
IDS = ("video", "viewer", "viewing")
ROLES = (*IDS, "time", "frame", "roll", *(role for roles in FORMS.values() for role in roles))
IGNORED = "_"  # The role of a column that is not to be read.


class TableOptions(Convention, frozen=True):
    """Says how to read a trace table: its `Convention`, columns, clock and encoding."""

    form: Form | None = None
    """Which columns hold the direction, where a table has several kinds."""
    columns: tuple[str, ...] = ()
    """Other headers, as in time=t,viewer=user, or all columns in order, as in time,_,lon,lat."""
    clock: Literal["video", "session"] | None = None
    """Whether times are the video's, or a wall clock's that count from each viewing's start."""
    encoding: str | None = None
    """The text's encoding, if it is not Unicode."""

    @pydantic.field_validator("columns", mode="before")
    @classmethod
    def _as_entries(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            return [f"{role}={header}" for role, header in value.items()]
        return value.split(",") if isinstance(value, str) else value

    @pydantic.field_validator("columns")
    @classmethod
    def _check_columns(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        if len({"=" in entry for entry in entries}) > 1:
            raise ValueError("must be all ROLE=HEADER, or all names in the file's order")
        for role in (entry.partition("=")[0].strip().lower() for entry in entries if "=" in entry):
            if role not in (*ROLES, IGNORED):
                raise unknown("role of a column", role, ROLES)
        return entries

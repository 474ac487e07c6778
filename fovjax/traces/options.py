"""The options that describe a user's logs. The API, the commands and the config share them."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from fovjax.errors import unknown

FORMS = {
    "lonlat": ("lon", "lat"),
    "quaternion": ("qx", "qy", "qz", "qw"),
    "angles": ("yaw", "pitch"),
    "fractions": ("u", "v"),
    "vector": ("x", "y", "z"),
}
IDS = ("video", "viewer", "viewing")
ROLES = (*IDS, "time", "frame", "roll", *(role for roles in FORMS.values() for role in roles))
IGNORED = "_"  # The role of a column that is not to be read.
TICKS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
Preset = Literal[
    "unity",
    "unity-skybox",
    "threejs",
    "threejs-sphere",
    "threejs-webxr",
    "threejs-background",
    "openxr",
    "webxr",
]


def _check_axes(text: str) -> str:
    text = text.lower().replace(" ", "")
    if not re.fullmatch(r"[+-]?[xyz](,[+-]?[xyz]){2}", text) or not set("xyz") <= set(text):
        raise ValueError("must name each of x, y and z once, as in +z,+x,+y")
    return text


def _check_euler(text: str) -> str:
    if sorted(text) not in (list("XYZ"), list("xyz")):
        raise ValueError("must order the three axes: XYZ if intrinsic, or xyz if extrinsic")
    return text


def _check_columns(entries: tuple[str, ...]) -> tuple[str, ...]:
    if len({"=" in entry for entry in entries}) > 1:
        raise ValueError("must be all ROLE=HEADER, or all names in the file's order")
    for role in (entry.partition("=")[0].strip().lower() for entry in entries if "=" in entry):
        if role not in (*ROLES, IGNORED):
            raise unknown("role of a column", role, ROLES)
    return entries


def _as_entries(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [f"{role}={header}" for role, header in value.items()]
    return value.split(",") if isinstance(value, str) else value


def _option(description: str) -> Any:
    return Field(None, description=description)


class Convention(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Says how a log's numbers stand for a time and a direction.

    Logs disagree on units, signs and axes, so an option that a log needs is never guessed. Each
    field's description says what it means.
    """

    preset: Preset | None = _option(
        "an engine's axes and signs, and where it has the picture's centre; unity and threejs "
        "need center"
    )
    unit: Literal["degrees", "radians", "fractions"] | None = _option("the unit of angles")
    positive_yaw: Literal["right", "left"] | None = _option("the way that yaw grows")
    positive_pitch: Literal["up", "down"] | None = _option("the way that pitch, or v, grows")
    center: float | None = _option(
        "the yaw of the picture's centre; for vectors and quaternions, degrees right of forward"
    )
    horizon: float | None = _option("the pitch of the horizon, if it is not 0")
    axes: Annotated[str, AfterValidator(_check_axes)] | None = _option(
        "the axes that point forward, right and up, as in +z,+x,+y"
    )
    euler: Annotated[str, AfterValidator(_check_euler)] | None = _option(
        "the order in which yaw, pitch and roll turn about the axes: XYZ and the like if "
        "intrinsic, xyz if extrinsic"
    )
    time_unit: Literal["s", "ms", "us", "ns"] | None = _option("the unit of time, if not seconds")
    fps: Annotated[float, Field(gt=0, le=5000)] | None = _option(
        "frames a second, if times are frame numbers or if a table has a row a frame and no clock"
    )

    @pydantic.field_validator("fps")
    @classmethod
    def _check_one_unit(cls, fps: float | None, known: Any) -> float | None:
        if fps and known.data.get("time_unit"):
            raise ValueError("says that times are frame numbers, so leave out time_unit")
        return fps

    @property
    def is_threejs(self) -> bool:
        """Whether the preset is one of those for three.js."""
        return str(self.preset).startswith("threejs")

    @property
    def ticks(self) -> float:
        """The number of the log's time units in one second."""
        return self.fps or TICKS[self.time_unit or "s"]


class TableOptions(Convention, frozen=True):
    """Says how to read a trace table: its `Convention`, columns, clock and encoding."""

    form: Literal["lonlat", "angles", "fractions", "vector", "quaternion"] | None = _option(
        "which columns hold the direction, where a table has several kinds"
    )
    columns: Annotated[
        tuple[str, ...], BeforeValidator(_as_entries), AfterValidator(_check_columns)
    ] = Field(
        default=(),
        description="other headers, as in time=PlaybackTime,viewer=user; or, for a file with "
        "no header, its columns in order, as in time,_,lon,lat",
    )
    clock: Literal["video", "session"] | None = _option(
        "'session' counts each viewing's time from its earliest row"
    )
    encoding: str | None = _option("the text encoding, if it is not Unicode")

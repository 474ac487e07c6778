"""The options that say what a log's numbers mean. Traces, sessions and tables share them."""

import re
from typing import Annotated, Any, Literal

import pydantic
from pydantic import AfterValidator, Field

# The numbers of a direction: longitude and latitude; yaw, pitch and perhaps roll; fractions of the
# picture's width and height; a vector's x, y and z; or a quaternion's x, y, z and w.
Form = Literal["lonlat", "angles", "fractions", "vector", "quaternion"]
TICKS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}  # How many of each unit make a second.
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


def option(description: str) -> Any:
    """Return a field that is None by default. The commands show its description as help."""
    return Field(None, description=description)


class Convention(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Says how a log's numbers stand for a time and a direction.

    Logs disagree on units, signs and axes, so an option that a log needs is never guessed.
    """

    preset: Preset | None = option(
        "an engine's axes and signs, and where it has the picture's centre; unity and threejs "
        "need center"
    )
    unit: Literal["degrees", "radians", "fractions"] | None = option("the unit of angles")
    positive_yaw: Literal["right", "left"] | None = option("the way that yaw grows")
    positive_pitch: Literal["up", "down"] | None = option("the way that pitch, or v, grows")
    center: float | None = option(
        "the yaw of the picture's centre; for vectors and quaternions, degrees right of forward"
    )
    horizon: float | None = option("the pitch of the horizon, if it is not 0")
    axes: Annotated[str, AfterValidator(_check_axes)] | None = option(
        "the axes that point forward, right and up, as in +z,+x,+y"
    )
    euler: Annotated[str, AfterValidator(_check_euler)] | None = option(
        "the order in which yaw, pitch and roll turn about the axes: XYZ and the like if "
        "intrinsic, xyz if extrinsic"
    )
    time_unit: Literal["s", "ms", "us", "ns"] | None = option("the unit of time, if not seconds")
    fps: Annotated[float, Field(gt=0, le=5000)] | None = option(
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
        """How many units of the log's time make one second, such as 1000 for milliseconds."""
        return self.fps or TICKS[self.time_unit or "s"]


def __getattr__(name: str) -> Any:
    if name != "TableOptions":
        raise AttributeError(name)
    from fovjax.tables.options import TableOptions

    return TableOptions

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


class Convention(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Says how a log's numbers stand for a time and a direction.

    Logs disagree on units, signs and axes, so an option that a log needs is never guessed.
    """

    model_config = pydantic.ConfigDict(use_attribute_docstrings=True)  # The commands' help.

    preset: Preset | None = None
    """An engine's axes, signs and picture centre. `unity` and `threejs` also need `center`."""
    unit: Literal["degrees", "radians", "fractions"] | None = None
    """The unit of angles. Fractions are of the picture's width and height."""
    positive_yaw: Literal["right", "left"] | None = None
    """The way that yaw grows."""
    positive_pitch: Literal["up", "down"] | None = None
    """The way that pitch, or v, grows."""
    center: float | None = None
    """The yaw of the picture's centre. For vectors and quaternions, degrees right of forward."""
    horizon: float | None = None
    """The pitch of the horizon, if it is not 0."""
    axes: Annotated[str, AfterValidator(_check_axes)] | None = None
    """The axes that point forward, right and up, as in +z,+x,+y."""
    euler: Annotated[str, AfterValidator(_check_euler)] | None = None
    """The order of three Euler angles' axes: XYZ and the like if intrinsic, xyz if extrinsic."""
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    """The unit of time, if it is not seconds."""
    fps: Annotated[float, Field(gt=0, le=5000)] | None = None
    """Frames a second, if times are frame numbers or a table has a row a frame and no clock."""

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

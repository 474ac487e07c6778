"""Converts a log's own angles, vectors or quaternions to fovjax's longitude and latitude."""

from typing import Any

import numpy as np
from jaxtyping import Float

from fovjax import sphere
from fovjax.errors import InputError
from fovjax.traces.options import Convention

Column = Float[np.ndarray, " samples"]

# Unity is left-handed, and its Euler angles are degrees. OpenXR and WebXR are right-handed.
_UNITY = {"axes": "+z,+x,+y", "positive_yaw": "right", "positive_pitch": "down", "unit": "degrees"}
_XR = {"axes": "-z,+x,+y", "positive_yaw": "left", "positive_pitch": "up"}
_PRESETS = {"unity": _UNITY, "openxr": _XR, "webxr": _XR}

_LONLAT = {"unit": "degrees", "positive_yaw": "right", "positive_pitch": "up", "center": 0.0}
_FRACTIONS = {"unit": "fractions", "positive_yaw": "right", "center": 0.5, "horizon": 0.5}
_RADIAN = 180 / np.pi
_DEGREES_PER_UNIT = {"degrees": (1, 1), "radians": (_RADIAN, _RADIAN), "fractions": (360, 180)}
_EXAMPLES = {
    "unit": "unit=degrees or radians",
    "positive_yaw": "positive_yaw=right or left",
    "positive_pitch": "positive_pitch=up or down",
    "center": "center=0 if yaw 0 is the picture's centre",
    "axes": "axes=+z,+x,+y for the axes that point forward, right and up",
}


def to_lonlat(
    form: str, values: Float[np.ndarray, "samples numbers"], convention: Convention
) -> tuple[Column, Column]:
    """Convert samples to longitudes and latitudes in degrees.

    Args:
        form: The key in `FORMS` that says what the numbers are.
        values: One row for each sample, with the columns that `FORMS[form]` lists.
        convention: The log's units, signs and axes.

    Returns:
        The longitudes and the latitudes. A latitude may lie past a pole.

    Raises:
        InputError: If the convention lacks an option that the form needs, a latitude is beyond a
            full turn, or a vector or quaternion is zero.
    """
    if form in ("vector", "quaternion"):
        return _from_axes(form, values, convention)
    if form == "fractions" or convention.unit == "fractions":
        defaults: dict[str, Any] = _FRACTIONS
    else:
        defaults = _LONLAT if form == "lonlat" else {}
    known = _resolve(form, convention, defaults, "unit", "positive_yaw", "positive_pitch", "center")
    across, up = _DEGREES_PER_UNIT[known["unit"]]
    lon = (values[:, 0] - known["center"]) * across
    lat = (values[:, 1] - known.get("horizon", 0)) * up
    check_angles(lat)
    lon = lon if known["positive_yaw"] == "right" else -lon
    lat = lat if known["positive_pitch"] == "up" else -lat
    return sphere.wrap(lon), sphere.wrap(lat)  # Unity writes a pitch of -10° as 350°.


def check_angles(lat: Column) -> None:
    """Check latitudes in degrees for values such as -999, which loggers write for lost tracking.

    Raises:
        InputError: If a latitude is beyond a full turn.
    """
    if (wild := lat[np.abs(lat) > 360.5]).size:
        raise InputError(
            f"{wild.size:,} latitudes, such as {wild[0]:g}°, are beyond a full turn. If they stand "
            "for lost tracking, leave those samples out, or empty their cells."
        )


def _from_axes(form: str, values: np.ndarray, convention: Convention) -> tuple[Column, Column]:
    known = _resolve(form, convention, {"center": 0.0}, "axes")
    axes = np.array([_axis_vector(name) for name in known["axes"].split(",")])
    if not np.linalg.norm(values, axis=-1).all():
        raise InputError(f"A {form} of zeros has no direction. Leave such samples out.")
    vectors = sphere.rotated(axes[0], values) if form == "quaternion" else values
    lon, lat = sphere.to_lonlat(vectors @ axes.T)
    return sphere.wrap(lon - known["center"]), lat


def _axis_vector(name: str) -> np.ndarray:
    return np.eye(3)["xyz".index(name[-1])] * (-1 if name[0] == "-" else 1)


def _resolve(
    form: str, convention: Convention, defaults: dict[str, Any], *needed: str
) -> dict[str, Any]:
    """Merge the form's defaults, the preset and the user's options. The later ones win.

    Raises:
        InputError: If one of the `needed` options is still unknown.
    """
    preset = _PRESETS[convention.preset] | {"center": 0.0} if convention.preset else {}
    if defaults is _FRACTIONS:  # A place in the picture does not depend on the engine.
        preset = {}
    known = defaults | preset | convention.model_dump(exclude_none=True)
    if missing := [_EXAMPLES[name] for name in needed if name not in known]:
        or_preset = ", or preset=unity, openxr or webxr"
        what = "yaw and pitch" if form == "angles" else f"{form.removesuffix('s')}s"
        raise InputError(
            f"Logs disagree on the meaning of {what}, so name the convention: {'; '.join(missing)}"
            f"{'' if preset or defaults is _FRACTIONS else or_preset}."
        )
    return known

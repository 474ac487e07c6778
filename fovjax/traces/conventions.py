"""Converts a log's own angles, vectors or quaternions to fovjax's longitude and latitude."""

import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fovjax import sphere
from fovjax.data.columns import at, possibly
from fovjax.errors import InputError
from fovjax.traces import tracking
from fovjax.traces.options import Convention, Form

Column = Float[Any, " samples"]

# Unity is left-handed, and its Euler angles are degrees. OpenXR and WebXR are right-handed.
# `turn` is the degrees by which the picture's centre lies to the right of forward. Players that are
# made with Unity or three.js disagree on that, so the plain presets leave it open.
_UNITY = {"axes": "+z,+x,+y", "positive_yaw": "right", "positive_pitch": "down", "unit": "degrees"}
_XR = {"axes": "-z,+x,+y", "positive_yaw": "left", "positive_pitch": "up"}
_THREEJS = _XR | {"unit": "radians"}
_PRESETS: dict[str, dict[str, Any]] = {
    "unity": _UNITY,
    "unity-skybox": _UNITY | {"center": 0.0, "turn": 90.0},
    "threejs": _THREEJS,
    "threejs-sphere": _THREEJS | {"center": 0.0, "turn": -90.0},
    "threejs-webxr": _THREEJS | {"center": 0.0},
    "threejs-background": _THREEJS | {"center": 0.0, "turn": 90.0},
    "openxr": _XR | {"center": 0.0},
    "webxr": _XR | {"center": 0.0},
}

_LONLAT = {"unit": "degrees", "positive_yaw": "right", "positive_pitch": "up", "center": 0.0}
_FRACTIONS = {"unit": "fractions", "positive_yaw": "right", "center": 0.5, "horizon": 0.5}
_BLOCK = 2**15  # The angles that are computed at a time, to bound the memory.
_RADIAN = 180 / np.pi
_DEGREES_PER_UNIT = {"degrees": (1, 1), "radians": (_RADIAN, _RADIAN), "fractions": (360, 180)}
_EXAMPLES = {
    "unit": "unit=degrees or radians",
    "positive_yaw": "positive_yaw=right or left",
    "positive_pitch": "positive_pitch=up or down",
    "center": "center=0 if yaw 0 is the picture's centre",
    "axes": "axes=+z,+x,+y for the axes that point forward, right and up",
}


class Directions(NamedTuple):
    """A log's samples in fovjax's coordinates.

    Attributes:
        lon: Degrees right of the picture's centre, or NaN if the sample is no direction at all.
        lat: Degrees above the horizon. A latitude may lie past a pole.
        doubt: Each sample's grade of suspected tracking loss, from `tracking.judge`.
    """

    lon: Column
    lat: Column
    doubt: tracking.Doubt

    def angle(self, a: Int[Any, "*shape"], b: Int[Any, "*shape"]) -> Float[Any, "*shape"]:
        """Return the degrees between the samples with the indices `a` and those with `b`."""
        xp = self.lon.__array_namespace__()
        if xp is np and len(a) > _BLOCK:
            blocks = (slice(start, start + _BLOCK) for start in range(0, len(a), _BLOCK))
            return np.concatenate([self.angle(a[block], b[block]) for block in blocks])
        # The haversine formula. Float32 is exact enough here, and its sine is ten times faster.
        lat_a, lat_b = at(self.lat, a), at(self.lat, b)
        angles = at(self.lon, b) - at(self.lon, a), lat_b - lat_a, lat_a, lat_b
        across, up, lat_a, lat_b = xp.asarray(angles, np.float32) * np.float32(np.pi / 180)
        square = xp.sin(up / 2) ** 2 + xp.cos(lat_a) * xp.cos(lat_b) * xp.sin(across / 2) ** 2
        return xp.rad2deg(2 * xp.arcsin(xp.sqrt(square.clip(0, 1))))


def directions(
    form: Form, values: Float[Any, "samples numbers"], convention: Convention
) -> Directions:
    """Convert logged directions to longitudes and latitudes in degrees.

    Args:
        form: The representation of the directions, such as "angles" or "quaternion".
        values: One row of numbers for each sample. Two plain angles may be given as a JAX array.
        convention: The log's units, signs and axes.

    Returns:
        The directions, each with its grade of suspected tracking loss.

    Raises:
        InputError: If the convention lacks an option that the form needs.
    """
    known = _resolve(form, convention)
    doubt = tracking.judge(form, values, known.get("unit"))
    if possibly((missing := doubt == tracking.MISSING).any()):
        values = values.__array_namespace__().where(missing[:, None], np.nan, values)
    if form in ("vector", "quaternion"):
        axes = _axes(known["axes"])
        vectors = sphere.rotated(axes[0], values) if form == "quaternion" else values
        lon, lat = sphere.to_lonlat(vectors @ axes.T)
        lon = lon - known["center"]
    elif convention.euler:
        lon, lat = _from_euler(values, known, convention)
    else:
        across, up = _DEGREES_PER_UNIT[known["unit"]]
        lon = (values[:, 0] - known["center"]) * across
        lat = (values[:, 1] - known.get("horizon", 0)) * up
        lon = lon if known["positive_yaw"] == "right" else -lon
        # Unity writes a pitch of -10° as 350°.
        lat = sphere.wrap(lat if known["positive_pitch"] == "up" else -lat)
    turn = known.get("turn", 0.0) if convention.center is None else 0.0
    return Directions(sphere.wrap(lon - turn), lat, doubt)


def _from_euler(
    values: np.ndarray, known: dict[str, Any], convention: Convention
) -> tuple[Column, Column]:
    """Convert rows of Euler angles to the longitudes and latitudes of the view direction.

    Yaw turns about the up axis, pitch about the right axis, and roll about the forward axis. The
    signs follow from `axes`, unless the user has given `positive_yaw` or `positive_pitch`.
    """
    axes, order = _axes(known["axes"]), str(convention.euler)
    (forward, right, up), radians = axes, np.deg2rad(_DEGREES_PER_UNIT[known["unit"]][0])
    rightward = np.cross(np.abs(up), forward) @ right
    upward = np.cross(np.abs(right), forward) @ up
    yaw_sign = {"right": rightward, "left": -rightward, None: 1}[convention.positive_yaw]
    pitch_sign = {"up": upward, "down": -upward, None: 1}[convention.positive_pitch]
    pitch = values[:, 1] - known.get("horizon", 0)
    roll, across, vertical = np.abs(axes).argmax(axis=1)
    angles = {vertical: yaw_sign * values[:, 0], across: pitch_sign * pitch}

    # Intrinsic rotations act on a vector from the last to the first.
    steps = ["xyz".index(x) for x in (order.lower()[::-1] if order.isupper() else order)]
    if values.shape[1] == 3:
        angles[roll] = values[:, 2]
    elif steps[0] != roll:  # Only if roll comes first does it leave the view direction alone.
        raise InputError(f"With euler={order}, the direction depends on roll. Give that as well.")
    # SciPy's `Rotation` takes ten times as long for many rows, which would slow reading a table.
    vectors = np.tile(forward, (len(values), 1))
    for axis in (step for step in steps if step in angles):
        cos, sin = np.cos(radians * angles[axis]), np.sin(radians * angles[axis])
        a, b = vectors[:, (axis + 1) % 3], vectors[:, (axis + 2) % 3]
        a[:], b[:] = cos * a - sin * b, sin * a + cos * b
    lon, lat = sphere.to_lonlat(vectors @ axes.T)
    return lon - rightward * yaw_sign * np.rad2deg(radians * known["center"]), lat


def _axes(names: str) -> Float[np.ndarray, "3 3"]:
    """Return the log's unit vectors that point forward, right and up, given as in "+z,+x,+y"."""
    signs = np.array([-1 if name[0] == "-" else 1 for name in names.split(",")])
    return np.eye(3)[["xyz".index(name[-1]) for name in names.split(",")]] * signs[:, None]


@functools.lru_cache(maxsize=64)
def _resolve(form: Form, convention: Convention) -> dict[str, Any]:
    """Return every option by name: the user's value, else the preset's, else the form's.

    Raises:
        InputError: If an option that the form needs is still unknown, or does not fit the form.
    """
    given, preset = convention.model_dump(exclude_none=True), _PRESETS.get(convention.preset or "")
    spatial = form in ("vector", "quaternion")
    in_picture = not spatial and (form == "fractions" or convention.unit == "fractions")
    if convention.euler and (form != "angles" or in_picture):
        raise InputError("`euler` orders three angles, so name their columns yaw, pitch and roll.")
    needed = ["axes"] if spatial else ["unit", "positive_yaw", "positive_pitch", "center"]
    defaults: dict[str, Any] = _LONLAT if form == "lonlat" else {}
    if in_picture:  # A place in the picture does not depend on the engine.
        defaults, preset = _FRACTIONS, {}
    elif spatial or convention.euler:
        defaults, needed = {"center": 0.0}, ["axes"] + ["unit"] * (not spatial)
    if preset is _UNITY and convention.center is None:
        raise InputError(
            "Unity's players disagree on where the picture's centre lies, and a wrong guess would "
            "turn every direction. Give preset=unity-skybox for the stock skybox, or add `center`: "
            "0 if the centre is straight ahead (+Z), 90 if it is at +X, and -90 if it is at -X."
        )
    if preset is _THREEJS and convention.center is None:
        raise InputError(
            "three.js's players disagree on where the picture's centre lies, and a wrong guess "
            "would turn every direction. Give preset=threejs-sphere if it is at -X, as on a "
            "mirrored SphereGeometry; threejs-webxr if it is at -Z, as in the WebXR video example; "
            "threejs-background if it is at +X, as on a scene's background; or else add `center`."
        )
    if convention.is_threejs and form == "angles" and preset and not convention.euler:
        raise InputError(
            "three.js's angles are a longitude and a latitude only in the order YXZ, so name their "
            "order: euler=XYZ for `camera.rotation` as it comes, or else its `rotation.order`."
        )
    known = defaults | (preset or {}) | given
    if missing := [_EXAMPLES[name] for name in needed if name not in known]:
        what = "yaw and pitch" if form == "angles" else f"{form.removesuffix('s')}s"
        presets = f", or one of the presets, as in preset={' or '.join(_PRESETS)}"
        raise InputError(
            f"Logs disagree on the meaning of {what}, so name the convention: {'; '.join(missing)}"
            f"{presets if preset is None else ''}."
        )
    return known

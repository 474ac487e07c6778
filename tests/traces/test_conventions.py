"""Every convention round-trips. The logs are written with SciPy's rotations, not with fovjax."""

import warnings

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import fovjax
from fovjax import InputError, Trace, sphere
from tests.arrays import assert_array_equal
from tests.helpers import direction


def a_path(seed):
    """Smooth, across the seam, and through both poles."""
    rng = np.random.default_rng(seed)
    lon = np.r_[-180, 179.999, 180 + rng.normal(3, 2, 239).cumsum()]
    return np.arange(241) / 20, sphere.wrap(lon), 90 * np.sin(np.linspace(0, 2 * np.pi, 241))


def euler(rotation, order, axes):
    """The angles about these axes, in radians."""
    with warnings.catch_warnings(action="ignore"):  # At a gimbal lock, any solution will do.
        return rotation.as_euler(order)[:, [order.lower().index(axis) for axis in axes]]


def logs(lon, lat, roll):
    """Columns and options. Unity turns about y, then x, then z; OpenXR does so the other way."""
    unity = Rotation.from_euler("YXZ", np.c_[lon, -lat, roll], degrees=True)
    xr = Rotation.from_euler("YXZ", np.c_[-lon, lat, roll], degrees=True)
    robot = Rotation.from_euler("ZYX", np.c_[-lon - 90, -lat, roll], degrees=True)
    skybox = Rotation.from_euler("Y", 90, degrees=True) * unity  # The centre is at +X.
    three = Rotation.from_euler("Y", 90, degrees=True) * xr  # The centre is at -X.
    background = Rotation.from_euler("Y", -90, degrees=True) * xr  # The centre is at +X.
    angles = {"unit": "degrees", "positive_yaw": "right", "positive_pitch": "up", "center": 0}
    return {
        "lonlat": ("lon,lat", np.c_[lon, lat], {}),
        "0 to 360": ("lon,lat", np.c_[lon % 360, lat], {}),
        "radians": ("lon,lat", np.deg2rad(np.c_[lon, lat]), {"unit": "radians"}),
        "from the top left": (
            "yaw,pitch",
            np.c_[lon + 180, 90 - lat],
            angles | {"center": 180, "horizon": 90, "positive_pitch": "down"},
        ),
        "fractions": (
            "u,v",
            np.c_[lon / 360 + 0.5, 0.5 - lat / 180],
            {"unit": "fractions", "positive_pitch": "down"},
        ),
        "unity angles": ("yaw,pitch", np.c_[lon, -lat] % 360, {"preset": "unity", "center": 0}),
        "webxr angles": (
            "yaw,pitch",
            np.deg2rad(np.c_[-lon, lat]),
            {"preset": "webxr", "unit": "radians"},
        ),
        "unity vectors": ("x,y,z", unity.apply([0, 0, 1]), {"preset": "unity", "center": 0}),
        "openxr vectors": ("x,y,z", xr.apply([0, 0, -1]), {"preset": "openxr"}),
        "unity quaternions": ("qx,qy,qz,qw", unity.as_quat(), {"preset": "unity", "center": 0}),
        "openxr quaternions": ("qx,qy,qz,qw", -xr.as_quat(), {"preset": "openxr"}),
        "skybox quaternions": ("qx,qy,qz,qw", skybox.as_quat(), {"preset": "unity-skybox"}),
        "skybox angles": ("yaw,pitch", np.c_[lon + 90, -lat], {"preset": "unity-skybox"}),
        "three.js vectors": ("x,y,z", three.apply([0, 0, -1]), {"preset": "threejs-sphere"}),
        "three.js in WebXR": ("qx,qy,qz,qw", xr.as_quat(), {"preset": "threejs-webxr"}),
        "three.js background": (
            "yaw,pitch",
            euler(background, "YXZ", "yx"),
            {"preset": "threejs-background", "euler": "YXZ"},
        ),
        "three.js camera": (
            "yaw,pitch,roll",
            euler(three, "XYZ", "yxz"),
            {"preset": "threejs-sphere", "euler": "XYZ"},
        ),
        "three.js turned back, with no roll": (
            "yaw,pitch",
            euler(three, "YXZ", "yx"),
            {"preset": "threejs", "euler": "YXZ", "center": np.pi / 2},
        ),
        **{
            f"unity {order}": (
                "yaw,pitch,roll",
                np.rad2deg(euler(skybox, order, "yxz")),
                {"preset": "unity", "center": 90, "euler": order},
            )
            for order in ("ZXY", "xyz", "YZX")
        },
        "z up, three angles": (
            "yaw,pitch,roll",
            euler(robot, "XYZ", "zyx") * [[-1, 1, 1]],
            {"axes": "+x,-y,+z", "euler": "XYZ", "unit": "radians"}
            | {"positive_yaw": "right", "center": np.pi / 2},
        ),
        "z up, off centre": ("qx,qy,qz,qw", robot.as_quat(), {"axes": "+x,-y,+z", "center": 90}),
    }


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", logs(*np.zeros((3, 1))))
def test_a_convention_round_trips_in_a_table_and_live(name, seed, tmp_path):
    time, lon, lat = a_path(seed)
    header, values, options = logs(lon, lat, np.random.default_rng(seed).uniform(-40, 40, 241))[
        name
    ]
    path = tmp_path / "v.csv"
    np.savetxt(path, np.c_[0 * time, time, values], "%.12g", ",", header=f"viewer,time,{header}")
    traces = [fovjax.read_traces(path, **options)["v"]["0"]]
    if header in ("yaw,pitch", "u,v"):
        traces.append(Trace.from_angles(time, *values.T, **options))
    elif header == "yaw,pitch,roll":
        traces.append(Trace.from_angles(time, *values.T[:2], roll=values[:, 2], **options))
    elif header != "lon,lat":
        traces.append(
            (Trace.from_vectors if header == "x,y,z" else Trace.from_quaternions)(
                time, values, **options
            )
        )
    for trace in traces:
        assert (
            sphere.great_circle(direction(trace.lon, trace.lat), direction(lon, lat)).max() < 1e-6
        )
        assert -180 <= trace.lon.min() <= trace.lon.max() < 180


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Trace.from_angles([0], [1], [2]), "positive_pitch=up or down"),
        (lambda: Trace.from_angles([0], [1], [2], preset="openxr"), "unit=degrees or radians"),
        (lambda: Trace.from_angles([0], [1], [2], presett="unity"), "nearest is 'preset'"),
        (lambda: Trace.from_quaternions([0], [[0, 0, 0, 1]]), "preset=unity"),
        (lambda: Trace.from_vectors([0], [[0, 0, 1]], preset="unity"), "unity-skybox.*`center`"),
        (lambda: Trace.from_angles([0], [1], [2], preset="unity"), "unity-skybox.*`center`"),
        (lambda: Trace.from_angles([0], [1], [2], preset="threejs-webxr"), "euler=XYZ"),
        (
            lambda: Trace.from_vectors([0], [[0, 0, 1]], preset="threejs"),
            "threejs-sphere.*`center`",
        ),
        (lambda: Trace.from_angles([0], [1], [2], preset="threejs-sphere", euler="xyz"), "on roll"),
        (lambda: Trace.from_angles([0], [1], [2], roll=[3], preset="unity-skybox"), "euler="),
        (lambda: Trace.from_angles([0], [1], [2], euler="XyZ"), "intrinsic"),
        (lambda: Trace.from_vectors([0], [[0, 0, 1]], axes="x,x,y"), "each of x, y and z"),
        (lambda: Trace([0, 1], [0], [0]), "shapes"),
        (lambda: Trace([0, np.nan], [0, 0], [0, 0]), "Sample 1 of time"),
        (lambda: Trace([0, 1e9], [0, 0], [0, 0]), "past the limit"),
    ],
)
def test_nothing_is_guessed(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_trace_is_tidied_and_keeps_no_hold_on_the_callers_buffers():
    time = np.array([2.0, 0, 1, 1])
    trace = Trace(time, [350, 10, 20, 20], [0, 95, 5, 5])
    time[:] = 0
    assert_array_equal([trace.time, trace.lon, trace.lat], [[0, 1, 2], [-170, 20, -10], [85, 5, 0]])


def test_a_latitude_of_any_size_is_folded_into_its_range():
    trace = Trace([0], [10], [350])
    assert [trace.lon[0], trace.lat[0]] == [10, -10]

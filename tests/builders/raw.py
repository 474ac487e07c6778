"""Generated downloads, in the makers' layouts."""

import numpy as np

from tfds_builders import Nasrabadi, Shanghai, Tsinghua

TSINGHUA_HEADER = (
    "Timestamp,PlaybackTime,UnitQuaternion.x,UnitQuaternion.y,UnitQuaternion.z,"
    "UnitQuaternion.w,HmdPosition.x,HmdPosition.y,HmdPosition.z\n"
)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def shanghai_rows(u, v=0.5):
    rows = zip(*np.broadcast_arrays(u, v), strict=True)
    return "".join(f"frame,{k},forward,{a},{b},eye,0.1,0.9\n" for k, (a, b) in enumerate(rows, 1))


def shanghai_path(root, viewer, video, stamp="2017-10-03-18-55"):
    return root / f"Gaze_txt_files/{viewer}/{video}._{stamp}_ori_0.txt"


def tsinghua_rows(times, yaw=0.0, pitch=0.0):
    """Unity's Euler angles: yaw turns from +z to +x, and positive pitch looks down."""
    text = TSINGHUA_HEADER
    for time, a, b in zip(*np.broadcast_arrays(times, yaw, pitch), strict=True):
        (cy, cp), (sy, sp) = (f(np.deg2rad([a, b]) / 2) for f in (np.cos, np.sin))
        quaternion = ",".join(f"{q:.5f}" for q in (cy * sp, sy * cp, -sy * sp, cy * cp))
        text += f"2020-01-01 00:00:00.000,{time:.3f},{quaternion},0.1,1.2,0.3\n"
    return text


def nasrabadi_rows(times, vector=(0, 0, 1)):
    return "".join(f"{t:.3f},0,0,0,1,{','.join(map(str, vector))}\n" for t in times)


def smallest(builder, root):
    """One short viewing of each test video. Returns the first one's path."""
    tenths = np.arange(11) / 10
    paths = []
    for video in builder.test_videos:
        if builder is Shanghai:
            path, text = shanghai_path(root, "p001", video), shanghai_rows([0.75] * 31)
        elif builder is Tsinghua:
            path = root / "Formated_Data" / f"{video.replace('/', '/1/')}.csv"
            text = tsinghua_rows(tenths)
        else:
            assert builder is Nasrabadi
            path, text = root / f"Traces/AB12/AB12_{int(video)}.csv", nasrabadi_rows(tenths)
        paths.append(write(path, text))
    return paths[0]

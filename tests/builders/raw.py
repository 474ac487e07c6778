"""Generated downloads, in the makers' layouts."""

import numpy as np

from tfds_builders import David, Jin2022, Nasrabadi, Rcqoea, Shanghai, Tsinghua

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


def david_rows(*viewers):
    """Each viewer is a list of (milliseconds, longitude, latitude), the last two from 0 to 1."""
    text = "# Idx, longitude, latitude, start timestamp, duration, start frame, end frame\n"
    rows = (row for own in viewers for row in enumerate(own))
    return text + "".join(f"{k},{u},{v},{time},200.0,10000,10005\n" for k, (time, u, v) in rows)


def jin2022_rows(z, x, y):
    rows = enumerate(zip(*np.broadcast_arrays(z, x, y), strict=True))
    return "".join(f"{400 + 0.21 * k:.2f},{a:.2f},{b:.2f},{c:.2f}\n" for k, (a, b, c) in rows)


def jin2022_path(root, viewer, video):
    return root / f"Jin2022/video{int(video)}/5Hz/simple_5Hz_user{viewer}.csv"


def rcqoea_rows(x, y, z, clock=""):
    rows = enumerate(zip(*np.broadcast_arrays(x, y, z), strict=True))
    lines = (f"{k};{clock};{a:.1f};{b:.1f};{c:.1f};\n" for k, (a, b, c) in rows)
    return "ID; TimeStamp; HMDRX; HMDRY; HMDRZ;\n" + "".join(lines)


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
        elif builder is David:
            path = root / f"H/Scanpaths/{int(video)}_Lake_fixations.csv"
            text = david_rows([(200 * k, 0.75, 0.5) for k in range(6)])
        elif builder is Jin2022:
            path, text = jin2022_path(root, 3, video), jin2022_rows([0] * 6, 0, 90)
        elif builder is Rcqoea:
            number = {"BrazilMusic": 8, "VSENSEluther": 25, "VSENSEVaude": 40}[video]
            path = root / f"HM_data/HM_P1_V{number}_20230810T183919.txt"
            text = rcqoea_rows([0] * 5, 90, 0)
        else:
            assert builder is Nasrabadi
            path, text = root / f"Traces/AB12/AB12_{int(video)}.csv", nasrabadi_rows(tenths)
        paths.append(write(path, text))
    return paths[0]

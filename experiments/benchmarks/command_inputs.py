"""Writes the simulated trace tables and videos for the commands that `job` times."""

from pathlib import Path

import numpy as np
import pandas as pd

from experiments.benchmarks import workload
from experiments.benchmarks.bench import Row
from fovjax import sphere
from fovjax.geometry.frames import FPS

_TABLES = {"small": (2, 10, 40), "large": (20, 40, 120)}  # Videos, viewers and seconds, at 30 Hz.
_VIDEOS = {"small": (640, 320, 3), "large": (1920, 960, 15)}  # Width, height and seconds.


def write(folder: Path) -> list[Row]:
    """Write `small.csv`, `large.csv`, `small.mp4` and `large.mp4` into a folder. Return no rows."""
    for name, (videos, viewers, seconds) in _TABLES.items():
        every = (v for video in range(videos) for v in workload.viewings(video, viewers, seconds))
        time, rows = np.arange(seconds * FPS) / FPS, []
        for video, viewer, _, track in every:
            lon, lat = sphere.to_lonlat(track.directions.astype(float))
            columns = {"video": video, "viewer": viewer, "time": time, "lon": lon, "lat": lat}
            rows.append(pd.DataFrame(columns).round(3))
        pd.concat(rows).to_csv(folder / f"{name}.csv", index=False)
    for name, size in _VIDEOS.items():
        _write_video(folder / f"{name}.mp4", *size)
    return []


def _write_video(path: Path, width: int, height: int, seconds: int) -> None:
    """Write an H.264 video of a patterned background that pans."""
    import av

    blocks = np.random.default_rng(0).integers(0, 256, (height // 16, width // 16, 3), np.uint8)
    picture = blocks.repeat(16, axis=0).repeat(16, axis=1)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=FPS, options={"preset": "ultrafast"})
        stream.width, stream.height = width, height
        for frame in range(seconds * FPS):
            moved = av.VideoFrame.from_ndarray(np.roll(picture, 2 * frame, axis=1), format="rgb24")
            container.mux(stream.encode(moved))
        container.mux(stream.encode())

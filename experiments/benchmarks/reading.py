"""Times `read_traces` on generated tables, and measures the memory that it takes."""

import time
from pathlib import Path

import numpy as np
import psutil

from experiments.benchmarks.measure import Figures, peak_host_bytes

RATE = 120  # Samples a second. At this rate, 200 MB of one log stay within the limit of 24 hours.
SHAPES = {
    "viewings of 5 minutes": "video,viewer,time,lon,lat",
    "quaternions with pauses and seeks": "video,viewer,time,qx,qy,qz,qw",
    "one person's log": "time,lon,lat",
}


def write(path: str, megabytes: int, shape: str) -> None:
    """Write a CSV file of about that size, with the columns that `SHAPES` has for `shape`."""
    header, rng, rows = SHAPES[shape], np.random.default_rng(0), 300 * RATE
    with Path(path).open("w", encoding="utf-8") as file:
        file.write(header + "\n")
        count, end = 0, np.zeros(2)
        while file.tell() < megabytes * 1e6:
            seconds = np.arange(rows) / RATE
            angles = end + rng.normal(0, 0.3, (rows, 2)).cumsum(axis=0)
            end, lon, lat = angles[-1], angles[:, 0] % 360, 40 * np.sin(angles[:, 1] / 40)
            ids, values = f"video{count // 20},p{count % 20}," * ("viewer" in header), [lon, lat]
            if "qx" in header:
                seconds[1000:1200], seconds[1200:] = seconds[1000], seconds[1000:-200]
                seconds[9000:] -= 5
                (sy, sp), (cy, cp) = (f(np.deg2rad(values) / 2) for f in (np.sin, np.cos))
                values = [cy * sp, sy * cp, -sy * sp, cy * cp]
            times = seconds if ids else seconds + 300 * count
            line = ids + ",".join(["%.3f"] * (1 + len(values))) + "\n"
            file.write(line * rows % tuple(np.stack([times, *values], axis=-1).ravel().tolist()))
            count += 1


def read(path: str) -> Figures:
    """Read a table once.

    Returns:
        The seconds as `median`, and as `peak_bytes` the most memory that the process held beyond
        what it had after its imports.
    """
    import warnings

    from fovjax import read_traces

    warnings.simplefilter("ignore")
    with Path(path).open(encoding="utf-8") as file:
        options = {"preset": "openxr"} if "qx" in file.readline() else {}
    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    read_traces(path, **options)
    return {"median": time.perf_counter() - began, "peak_bytes": peak_host_bytes() - before}

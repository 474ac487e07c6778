"""Times `read_traces` on generated tables, and measures the memory that it takes."""

import itertools
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from experiments.benchmarks.bench import Bench, Row
from experiments.benchmarks.timing import peak_host_bytes, timed
from fovjax import read_traces

RATE = 120  # Samples a second. At this rate, 200 MB of one log stay within the limit of 24 hours.
HEADERS = {
    "viewings of 5 minutes": "video,viewer,time,lon,lat",
    "quaternions with pauses and seeks": "video,viewer,time,qx,qy,qz,qw",
    "one person's log": "time,lon,lat",
}


def reading(bench: Bench) -> Iterator[Row]:
    """Time `read_traces` on tables of 20 MB and 200 MB, and measure its memory."""
    for (kind, header), megabytes in itertools.product(HEADERS.items(), (20, 200)):
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, "traces.csv"), megabytes, header)
            work = f"read_traces, {megabytes} MB, {kind}"
            yield from bench.measure(work, partial(read, path, header), device="CPU")


def read(path: Path, header: str) -> Iterator[Row]:
    """Read a table once, and yield the time and the peak memory beyond that after the imports."""
    warnings.simplefilter("ignore")
    before = psutil.Process().memory_info().rss
    _, seconds = timed(partial(read_traces, path, preset="openxr" if "qx" in header else None))
    peak = peak_host_bytes() - before
    yield {"unit": "s", "median": seconds, "peak_bytes": peak}
    yield {"unit": "bytes/byte", "median": peak / path.stat().st_size, "target": 3}


def write(path: Path, megabytes: float, header: str) -> None:
    """Write a CSV file of about that size under one of the `HEADERS`, 5 minutes at a time."""
    rng, rows = np.random.default_rng(0), 300 * RATE
    with path.open("w", encoding="utf-8") as file:
        file.write(header + "\n")
        count, end = 0, np.zeros(2)
        while file.tell() < megabytes * 1e6:
            seconds = np.arange(rows) / RATE
            angles = end + rng.normal(0, 0.3, (rows, 2)).cumsum(axis=0)
            end, lon, lat = angles[-1], angles[:, 0] % 360, 40 * np.sin(angles[:, 1] / 40)
            ids, values = f"video{count // 20},p{count % 20}," * ("viewer" in header), [lon, lat]
            if "qx" in header:  # The player pauses for 200 samples, and later seeks back by 5 s.
                seconds[1000:1200], seconds[1200:] = seconds[1000], seconds[1000:-200]
                seconds[9000:] -= 5
                (sy, sp), (cy, cp) = (f(np.deg2rad(values) / 2) for f in (np.sin, np.cos))
                values = [cy * sp, sy * cp, -sy * sp, cy * cp]
            times = seconds if ids else seconds + 300 * count
            line = ids + ",".join(["%.3f"] * (1 + len(values))) + "\n"
            file.write(line * rows % tuple(np.stack([times, *values], axis=-1).ravel().tolist()))
            count += 1

"""`fovjax inspect` summarises trace tables, so that a user can check that they are read right."""

import argparse
from collections.abc import Collection

import numpy as np
import tabulate

from fovjax.cli.reading import printable, read
from fovjax.data.viewing import longest_step
from fovjax.report import drawing, pictures
from fovjax.traces.trace import Trace

_SHADES = " .:-=+*#%@"


def run(arguments: argparse.Namespace) -> None:
    """Print a row for each video, what was dropped, and a map of where people look."""
    traces, notes, _ = read(arguments, aloud=False)
    every = [trace for viewers in traces.values() for trace in viewers.values()]
    rows = [_row(printable(video), viewers.values()) for video, viewers in traces.items()]
    print(tabulate.tabulate([*rows, _row("All", every)], "keys", disable_numparse=True))
    print("", *map(printable, notes or ["No rows were dropped."]), sep="\n")

    share = pictures.viewing_time(every, 12, 72)
    shade = np.ceil(np.sqrt(share / share.max()) * (len(_SHADES) - 1)).astype(int)
    print("\nWhere people look, from longitude -180° to 180° and latitude 90° to -90°:")
    print(*(f"|{''.join(_SHADES[k] for k in row)}|" for row in shade), sep="\n")
    if arguments.plot:
        drawing.save(pictures.draw_viewing_time(traces), arguments.plot, dpi=110)


def _row(name: str, traces: Collection[Trace]) -> dict[str, str]:
    steps = [np.diff(trace.time) for trace in traces]
    gaps = np.concatenate([x[x > longest_step(t.time)] for t, x in zip(traces, steps, strict=True)])
    rates = [1 / float(np.median(x)) for x in steps if len(x)] or [0.0]
    start, end = min(t.time[0] for t in traces), max(t.time[-1] for t in traces)
    return {
        "Video": name,
        "Viewers": f"{len({trace.viewer for trace in traces}):,}",
        "Viewings": f"{len(traces):,}",
        "Samples": f"{sum(map(len, traces)):,}",
        "Time (s)": f"{start:.1f} to {end:.1f}",
        "Rate (Hz)": " to ".join(dict.fromkeys(f"{rate:.3g}" for rate in (min(rates), max(rates)))),
        "Gaps": f"{len(gaps):,}",
        "Masked (s)": f"{gaps.sum():,.1f}",
        "Breaks": f"{sum(len(trace.breaks) for trace in traces):,}",
    }

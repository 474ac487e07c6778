"""`fovjax inspect`: what was read from trace tables, to check before trusting a score."""

import argparse
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from fovjax.cli.arguments import add_traces, path_argument, printable, reading_of

if TYPE_CHECKING:
    from fovjax.traces.trace import Trace

_SHADES = " .:-=+*#%@"


def add_to(commands: Any) -> None:
    """Declare the subcommand."""
    parser = commands.add_parser(
        "inspect",
        help="show what is read from trace tables",
        description="List videos, viewers, sampling rates, gaps and dropped rows, and show where "
        "people look. Most look along the horizon, and near the picture's centre.",
        epilog="Example: fovjax inspect logs --preset unity --plot where.png",
    )
    add_traces(parser)
    parser.add_argument(
        "--plot", type=path_argument, metavar="FILE.png", help="draw where people look"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    """Print a row for each video, and the picture."""
    import numpy as np
    import tabulate

    from fovjax.report import pictures

    traces, notes = reading_of(arguments, aloud=False)
    every = [trace for viewers in traces.values() for trace in viewers.values()]
    rows = [[printable(video), *_facts(viewers.values())] for video, viewers in traces.items()]
    header = [
        "Video",
        "Viewers",
        "Viewings",
        "Samples",
        "Time (s)",
        "Rate (Hz)",
        "Gaps",
        "Masked (s)",
    ]
    print(tabulate.tabulate([*rows, ["All", *_facts(every)]], header, disable_numparse=True))
    print("", *(notes or ["No rows were dropped."]), sep="\n")

    share = pictures.attention(every, 12, 72)
    shade = np.ceil(np.sqrt(share / share.max()) * (len(_SHADES) - 1)).astype(int)
    print("\nWhere people look, from longitude -180° to 180° and latitude 90° to -90°:")
    print(*(f"|{''.join(_SHADES[k] for k in row)}|" for row in shade), sep="\n")
    if arguments.plot:
        pictures.save(pictures.draw_attention(traces), arguments.plot)


def _facts(traces: Collection["Trace"]) -> list[str]:
    import numpy as np

    from fovjax.data.viewing import longest_step

    steps = [np.diff(trace.time) for trace in traces]
    gaps = np.concatenate([x[x > longest_step(t.time)] for t, x in zip(traces, steps, strict=True)])
    rates = [1 / float(np.median(x)) for x in steps if len(x)] or [0.0]
    return [
        f"{len({trace.viewer for trace in traces}):,}",
        f"{len(traces):,}",
        f"{sum(map(len, traces)):,}",
        f"{min(t.time[0] for t in traces):.1f} to {max(t.time[-1] for t in traces):.1f}",
        " to ".join(dict.fromkeys(f"{rate:.3g}" for rate in (min(rates), max(rates)))),
        f"{len(gaps):,}",
        f"{gaps.sum():,.1f}",
    ]

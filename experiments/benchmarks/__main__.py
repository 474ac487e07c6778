"""Measure fovjax's speed and memory, and compare it with the same models in PyTorch.

    python -m experiments.benchmarks                # Run the default parts.
    python -m experiments.benchmarks job h100       # Run only these parts.

The results are printed and stored in --out, where they replace earlier rows of the same comparison.
The measurements' own output is appended to a .log file beside it.
"""

import argparse
import dataclasses
import logging
import platform
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from experiments.benchmarks import (
    calibration,
    commands,
    comparisons,
    h100,
    inputs,
    kernels,
    process,
    reading,
    results,
    scale,
    server,
    serving,
    streams,
    training,
)
from experiments.benchmarks.bench import Bench, Row, not_measured
from fovjax.cli.arguments import path_argument


def gpu(bench: Bench) -> Iterator[Row]:
    """Run all that needs a GPU, the most important first. Table I needs --raw_dir."""
    if bench.platform != "gpu":
        yield {"work": "gpu", "device": "GPU"} | not_measured("needs a GPU")
        return
    # Each may take up to a share of the time that is left, so that none can use up the others'.
    for part, share in (
        (commands.table1, 0.4),
        (commands.quickstart, 0.3),
        (comparisons.sweep, 0.5),
        (comparisons.transformer, 0.5),
        (comparisons.convlstm, 1),
    ):
        deadline = time.monotonic() + share * bench.seconds_left()
        yield from part(dataclasses.replace(bench, deadline=deadline))


DEFAULT = (
    *(comparisons.cpu, comparisons.sweep, comparisons.transformer, comparisons.convlstm),
    *(serving.predictor, commands.table1),
)
OTHERS = (
    *(gpu, commands.job, commands.fit, inputs.inputs, h100.h100, kernels.kernels),
    *(training.growth, training.models, scale.scale, reading.reading, calibration.calibration),
    *(serving.live_hour, server.server, streams.streams),
)
PARTS = {part.__name__: part for part in DEFAULT + OTHERS}


def main() -> None:
    """Run the parts that the command line names, and exit with 1 if a measurement failed."""
    arguments, began = _arguments(), time.monotonic()
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    process.log.addHandler(logging.FileHandler(arguments.out.with_suffix(".log"), encoding="utf-8"))
    process.log.setLevel(logging.INFO)
    process.log.propagate = False  # An imported library has the root logger print to the terminal.

    kind, device = process.call(training.device, limit=120)
    deadline = began + 60 * (arguments.minutes or (120 if kind == "cpu" else 9.5))
    given = arguments.raw_dir, arguments.against, arguments.only, arguments.out.absolute().parent
    bench = Bench(kind, deadline, *given)
    rows = []
    for name in arguments.parts:
        for row in PARTS[name](bench):
            print(f"{row['work']}: {row.get('note', 'measured')}", file=sys.stderr)
            rows.append({"device": device, "python": platform.python_version()} | row)
            results.store(arguments.out, rows[-1])
    print(f"{results.table(rows)} See {arguments.out}.")
    sys.exit(any("failed" in row.get("note", "") for row in rows))


def _arguments() -> argparse.Namespace:
    def path(text: str) -> Path:
        return path_argument(text).absolute()

    listed = "\n".join(f"  {name:11} {part.__doc__}" for name, part in PARTS.items())
    flags = argparse.ArgumentParser(
        description=f"{__doc__}\nparts:\n{listed}", formatter_class=argparse.RawTextHelpFormatter
    )
    add, default = flags.add_argument, [part.__name__ for part in DEFAULT]
    add("parts", nargs="*", metavar="PART", default=default, help=f"default: {' '.join(default)}")
    add("--raw_dir", type=path, help="the real traces, for the parts that need them")
    add("--against", type=path, help="a checkout for job to time too")
    add("--only", default="", help="a regex for the rows of job, h100 and kernels")
    add("--out", type=path_argument, default="runs/bench.csv", help="%(default)s")
    add("--minutes", type=float, help="the time limit: 120 on a CPU, or else 9.5")
    arguments = flags.parse_args()
    if wrong := [name for name in arguments.parts if name not in PARTS]:
        flags.error(f"there is no part {wrong[0]!r}: choose from {', '.join(PARTS)}")
    return arguments


if __name__ == "__main__":
    main()

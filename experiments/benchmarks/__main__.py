"""Measure fovjax's speed and memory, and compare it with the same models in PyTorch.

    python -m experiments.benchmarks                # Run the default parts.
    python -m experiments.benchmarks job h100       # Run only these parts.

The results are printed and stored in --out, where they replace earlier rows of the same comparison.
All that the measurements print is appended to the file of that name that ends in .log.
"""

import argparse
import csv
import io
import platform
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import tabulate

from experiments.benchmarks import h100_part, job_part, kernels_part, parts
from experiments.benchmarks.measure import in_own_process, log_to
from experiments.benchmarks.parts import Bench, Row
from fovjax._runtime import files
from fovjax.cli.arguments import path_argument

PARTS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    part.__name__: part
    for part in (
        *(parts.cpu, parts.sweep, parts.transformer, parts.convlstm, parts.predictor),
        *(job_part.table1, job_part.gpu),
        *(job_part.job, h100_part.h100, kernels_part.kernels),
        *(parts.growth, parts.models, parts.scale, parts.reading, parts.fit, parts.calibration),
    )
}
DEFAULT = ("cpu", "sweep", "transformer", "convlstm", "predictor", "table1")

_FIGURES = ("median", "low", "high", "compile_s", "peak_bytes", "version")
COLUMNS = (
    *("work", "device", "peer", "ratio", "target", "unit"),
    *_FIGURES,
    *(f"peer_{name}" for name in _FIGURES),
    *("python", "note"),
)


def main() -> None:
    """Run the parts of the benchmark that the command line names, and print and store their rows.

    The exit status is 1 if a measurement failed.
    """
    listed = "\n".join(f"  {name:11} {part.__doc__}" for name, part in PARTS.items())
    flags = argparse.ArgumentParser(
        description=f"{__doc__}\nparts:\n{listed}", formatter_class=argparse.RawTextHelpFormatter
    )
    flags.add_argument("parts", nargs="*", metavar="PART", help=f"default: {' '.join(DEFAULT)}")
    flags.add_argument(
        "--raw_dir", type=path_argument, help="the real traces, for the parts that need them"
    )
    flags.add_argument("--against", type=path_argument, help="a checkout for job to time too")
    flags.add_argument("--only", default="", help="a regex for the rows of job, h100 and kernels")
    flags.add_argument("--out", type=path_argument, default="runs/bench.csv", help="%(default)s")
    flags.add_argument("--minutes", type=float, help="the time limit: 120 on a CPU, or else 9.5")
    arguments, began = flags.parse_args(), time.monotonic()
    if wrong := [name for name in arguments.parts if name not in PARTS]:
        flags.error(f"there is no part {wrong[0]!r}: choose from {', '.join(PARTS)}")

    log_to(arguments.out.with_suffix(".log"))
    device = in_own_process("training:device", 120)
    minutes = arguments.minutes or (120 if device["platform"] == "cpu" else 9.5)
    raw_dir, against = (x and x.absolute() for x in (arguments.raw_dir, arguments.against))
    deadline = began + 60 * minutes - 2
    bench = Bench(device["platform"], device["name"], deadline, raw_dir, against, arguments.only)
    rows = []
    for name in arguments.parts or DEFAULT:
        for row in PARTS[name](bench):
            print(f"{row['work']}: {row.get('note', 'measured')}", file=sys.stderr)
            rows.append(row | {"python": platform.python_version()})
            store(arguments.out, rows[-1])
    header = ["Work", "Device", "fovjax", "Peer", "", "Ratio", "Target"]
    print(tabulate.tabulate(map(_cells, rows), header, disable_numparse=True))
    versions = (row.get(name) for row in rows for name in ("version", "peer_version"))
    distinct = ", ".join(dict.fromkeys(filter(None, versions)))
    print(f"\nMedian (range); compile time; peak memory. {distinct}. See {arguments.out}.")
    sys.exit(any("failed" in row.get("note", "") for row in rows))


def store(path: Path, row: Row) -> None:
    """Write a row to the CSV file, replacing any row of the same comparison and device.

    A row with a `note`, which says why it was not measured, never replaces a measured one.
    """

    def key(row: Row) -> tuple[str, ...]:
        return tuple(row.get(name, "") for name in ("work", "device", "peer", "unit"))

    earlier = csv.DictReader(path.read_text(encoding="utf-8").splitlines() if path.exists() else [])
    rounded = {k: f"{x:.6g}" if isinstance(x, float) else x for k, x in row.items()}
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    rows = {key(x): x for x in earlier}
    if "note" not in row or rows.get(key(row), row).get("note"):
        rows[key(row)] = rounded
    writer.writerows(rows.values())
    files.write_text(path, text.getvalue())


def _cells(row: Row) -> list[str]:
    """Format a row for the table in the terminal."""

    def figures(prefix: str) -> str:
        median, low, high, compiling, peak, _ = (row.get(prefix + name) for name in _FIGURES)
        if median is None:
            return ""
        digits = ",.0f" if 100 <= median < 1e9 else ".3g"
        spread = f" ({low:{digits}} to {high:{digits}})" if low else ""
        costs = [f"{compiling:.0f} s" if compiling else "", f"{peak / 1e9:.1f} GB" if peak else ""]
        return "; ".join(filter(None, [f"{median:{digits}}{spread} {row['unit']}", *costs]))

    ratio = f"{row['ratio']:.2f}x" if "ratio" in row else row.get("note", "")
    target_unit = "x" if "peer" in row else f" {row.get('unit')}"
    target = f"{row['target']:g}{target_unit}" if "target" in row else ""
    ours, theirs = figures(""), figures("peer_")
    return [row["work"], row["device"], ours, row.get("peer", ""), theirs, ratio, target]


if __name__ == "__main__":
    main()

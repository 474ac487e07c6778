"""Measure fovjax beside PyTorch, on simulated traces.

    python -m experiments.benchmarks                # Every row that has a target.
    python -m experiments.benchmarks growth scale   # Some parts alone.

Rows go to the terminal and into --out, where they replace earlier ones of the same comparison.
"""

import argparse
import csv
import io
import platform
import sys
import time
from pathlib import Path

import tabulate

from experiments.benchmarks.measure import in_own_process
from experiments.benchmarks.parts import DEFAULT, PARTS, Bench, Row
from fovjax import files

_FIGURES = ("median", "low", "high", "compile_s", "peak_bytes", "version")
COLUMNS = (
    *("work", "device", "peer", "ratio", "target", "unit"),
    *_FIGURES,
    *(f"peer_{name}" for name in _FIGURES),
    *("python", "note"),
)


def main() -> None:
    """Run the parts. The exit status is 1 if a measurement failed."""
    listed = "\n".join(f"  {name:10} {part.__doc__}" for name, part in PARTS.items())
    flags = argparse.ArgumentParser(
        description=f"{__doc__}\nparts:\n{listed}", formatter_class=argparse.RawTextHelpFormatter
    )
    flags.add_argument("parts", nargs="*", metavar="PART", help=f"default: {' '.join(DEFAULT)}")
    flags.add_argument("--raw_dir", type=Path, help="the real traces, for table1")
    flags.add_argument("--out", type=Path, default=Path("runs/bench.csv"), help="%(default)s")
    flags.add_argument("--minutes", type=float, help="end by then: 8 on a GPU, or else 60")
    arguments, began = flags.parse_args(), time.monotonic()
    if wrong := [name for name in arguments.parts if name not in PARTS]:
        flags.error(f"there is no part {wrong[0]!r}: choose from {', '.join(PARTS)}")

    device = in_own_process("training:device", 120)
    minutes = arguments.minutes or (8 if device["platform"] == "gpu" else 60)
    bench = Bench(device["platform"], device["name"], began + 60 * minutes - 2, arguments.raw_dir)
    rows = []
    for name in arguments.parts or DEFAULT:
        for row in PARTS[name](bench):
            print(f"{row['work']}: {row.get('note', 'measured')}", file=sys.stderr)
            rows.append(row | {"python": platform.python_version()})
            store(arguments.out, rows[-1])
    header = ["Work", "Device", "fovjax", "Peer", "", "Ratio", "Target"]
    print(tabulate.tabulate(map(_cells, rows), header, disable_numparse=True))
    versions = dict.fromkeys(
        x for row in rows for x in (row.get("version"), row.get("peer_version")) if x
    )
    print(
        f"\nMedian (range); compile time; peak memory. {', '.join(versions)}. See {arguments.out}."
    )
    sys.exit(any("failed" in row.get("note", "") for row in rows))


def store(path: Path, row: Row) -> None:
    """In place of the same comparison on the same device, unless only that one was measured."""

    def key(row: Row) -> tuple[str, ...]:
        return tuple(row.get(name, "") for name in ("work", "device", "peer"))

    earlier = csv.DictReader(path.read_text(encoding="utf-8").splitlines() if path.exists() else [])
    rounded = {k: f"{x:.5g}" if isinstance(x, float) else x for k, x in row.items()}
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    rows = {key(x): x for x in earlier}
    if "note" not in row or rows.get(key(row), row).get("note"):
        rows[key(row)] = rounded
    writer.writerows(rows.values())
    files.write_text(path, text.getvalue())


def _cells(row: Row) -> list[str]:
    def figures(prefix: str) -> str:
        median, low, high, compiling, peak, _ = (row.get(prefix + name) for name in _FIGURES)
        if median is None:
            return ""
        digits = ",.0f" if 100 <= median < 1e9 else ".3g"
        spread = f" ({low:{digits}} to {high:{digits}})" if low else ""
        costs = [f"{compiling:.0f} s" if compiling else "", f"{peak / 1e9:.1f} GB" if peak else ""]
        return "; ".join(filter(None, [f"{median:{digits}}{spread} {row['unit']}", *costs]))

    ratio = f"{row['ratio']:.2f}x" if "ratio" in row else row.get("note", "")
    target = (
        f"{row['target']:g}{'x' if 'peer' in row else ' ' + row['unit']}" if "target" in row else ""
    )
    return [
        row["work"],
        row["device"],
        figures(""),
        row.get("peer", ""),
        figures("peer_"),
        ratio,
        target,
    ]


if __name__ == "__main__":
    main()

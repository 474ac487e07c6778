"""Writes the benchmark's rows to `bench.csv`, and as a table for the terminal."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import tabulate

from experiments.benchmarks.bench import Row
from fovjax._runtime import files

_FIGURES = ("median", "low", "high", "compile_s", "peak_bytes", "version")
COLUMNS = (
    *("work", "device", "peer", "ratio", "target", "unit"),
    *_FIGURES,
    *(f"peer_{name}" for name in _FIGURES),
    *("python", "note"),
)


def store(path: Path, row: Row) -> None:
    """Write a row to a CSV file, in place of any row with the same work, device, peer and unit.

    A row with a `note`, which says why it was not measured, never replaces a measured one.
    """

    def key(row: Row) -> tuple[str, ...]:
        return tuple(row.get(name, "") for name in ("work", "device", "peer", "unit"))

    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    rows = {key(earlier): earlier for earlier in csv.DictReader(lines)}
    if "note" not in row or rows.get(key(row), row).get("note"):
        rows[key(row)] = {k: f"{x:.6g}" if isinstance(x, float) else x for k, x in row.items()}
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows.values())
    files.write_text(path, text.getvalue())


def table(rows: Sequence[Row]) -> str:
    """Format rows for the terminal, with a legend that names the libraries' versions."""
    header = ["Work", "Device", "fovjax", "Peer", "", "Ratio", "Target"]
    body = tabulate.tabulate(map(_cells, rows), header, disable_numparse=True)
    versions = {row[name] for row in rows for name in ("version", "peer_version") if name in row}
    return f"{body}\n\nMedian (range); compile time; peak memory. {', '.join(sorted(versions))}."


def _cells(row: Row) -> list[str]:
    def figures(prefix: str) -> str:
        median, low, high, compiling, peak, _ = (row.get(prefix + name) for name in _FIGURES)
        if median is None:
            return ""
        digits = ",.0f" if 100 <= median < 1e9 else ".3g"
        ends = f" ({low:{digits}} to {high:{digits}})" if low else ""
        costs = [f"{compiling:.0f} s" if compiling else "", f"{peak / 1e9:.1f} GB" if peak else ""]
        return "; ".join(filter(None, [f"{median:{digits}}{ends} {row['unit']}", *costs]))

    ratio = f"{row['ratio']:.2f}x" if "ratio" in row else row.get("note", "")
    target_unit = "x" if "peer" in row else f" {row.get('unit')}"
    target = f"{row['target']:g}{target_unit}" if "target" in row else ""
    ours, theirs = figures(""), figures("peer_")
    return [row["work"], row["device"], ours, row.get("peer", ""), theirs, ratio, target]

"""The rows of the part `h100`."""

import concurrent.futures
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from experiments.benchmarks.parts import Bench, Row

CROSS_COMPILER = Path(sys.prefix, "cross-compiler")  # Where `make cross-compiler` puts it.
MISSING = "needs JAX's CUDA plugin, which `make cross-compiler` installs on Linux"

_COMPILERS = 2  # Processes at once. Counts, unlike timings, do not mind a busy machine.


class Work(NamedTuple):
    """A model, the size of its sweep, and where it differs from its defaults."""

    model: str
    members: int
    recipe: dict[str, Any]
    settings: dict[str, Any]
    most_bytes: float | None = None  # The target for a training step.


_BATCH = {"batch": 32}
_FEATURES = ("others", "saliency", "others_saliency", "mixing", "mixing_saliency")
WORKS = (
    Work("ame_location", 256, _BATCH, {}, 5.5e9),
    Work("ame_location", 1, _BATCH, {}),
    Work("convlstm", 1, _BATCH, {}, 20e9),
    *(Work(name, 256, _BATCH, {}) for name in ("single_lstm", "seq2seq", "mlp_mixing")),
    Work("ame_hidden", 256, _BATCH | {"targets_per_moment": 8}, {"width": 32}),
    Work("crowd", 256, {}, {}),
    *(Work(f"convlstm_{features}", 1, _BATCH, {}) for features in _FEATURES),
)


def h100(bench: Bench) -> Iterator[Row]:
    """Counts, and not timings, of each learned model compiled for an H100. It needs no GPU."""
    wanted = [
        (work, kind)
        for kind in ("training", "scoring")
        for work in WORKS
        if re.search(bench.only, _name(work, kind))
    ]
    with concurrent.futures.ThreadPoolExecutor(_COMPILERS) as pool:
        for found in pool.map(lambda pair: rows(bench, *pair), wanted):
            yield from found


def rows(bench: Bench, work: Work, kind: str) -> list[Row]:
    """Compile a model's `training` step or a batch of its `scoring`, and return its three rows."""
    env = {
        "JAX_PLATFORMS": "cpu",
        "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(CROSS_COMPILER)])),
    }
    size = {"model": work.model, "members": work.members, "settings": work.settings}
    size |= {"recipe": work.recipe} if kind == "training" else {}
    counts = {"note": f"not measured: {MISSING}"}
    if CROSS_COMPILER.exists():
        counts = bench.call(f"h100:{kind}", env, **size)
    shared: Row = {"work": _name(work, kind), "device": "H100, compiled only"}
    shared |= {key: counts[key] for key in ("note", "version") if key in counts}
    per, found = "step" if kind == "training" else "batch", []
    units = {"launches": f"launches/{per}", "bytes": f"bytes/{per}", "temporary": "temporary bytes"}
    for key, unit in units.items():
        found.append(shared | {"unit": unit} | ({"median": counts[key]} if key in counts else {}))
        if unit == "bytes/step" and work.most_bytes:
            found[-1]["target"] = work.most_bytes
    return found


def _name(work: Work, kind: str) -> str:
    return f"{work.model}, {kind}, {work.members} member{'s' * (work.members > 1)}"

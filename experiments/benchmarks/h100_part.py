"""Defines the benchmark `h100`, which turns the counts of `h100.py` into rows of `bench.csv`."""

import concurrent.futures
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from experiments.benchmarks.measure import Figures, importing_from
from experiments.benchmarks.parts import Bench, Row

CROSS_COMPILER = Path(sys.prefix, "cross-compiler")  # Where `make cross-compiler` puts it.
MISSING = "needs JAX's CUDA plugin and Triton, which `make cross-compiler` installs on Linux"

_DEVICE, _COMPILING = "H100, compiled only", "table1, 32 seeds, tracing and compiling"
COMPILERS = 2  # How many processes run at once. A busy machine changes timings, but not counts.


class Work(NamedTuple):
    """One model and sweep size to compile for an H100.

    Attributes:
        model: The model's name.
        members: The number of members in its sweep.
        recipe: The training settings that differ from the model's own.
        settings: The model's settings that differ from its defaults.
        targets: The counts to stay under, each after its unit, as in `("launches/step", 100)`.
        fused: Whether to use the fused kernels.
    """

    model: str
    members: int
    recipe: dict[str, Any]
    settings: dict[str, Any]
    targets: tuple[tuple[str, float], ...] = ()
    fused: bool = False


_BATCH = {"batch": 32}
_FUSED_TARGETS = ("bytes/step", 1.3e9), ("launches/step", 45), ("launches/batch", 1000)
_FEATURES = ("others", "saliency", "others_saliency", "mixing", "mixing_saliency")
LSTMS = ("single_lstm", "seq2seq", "mlp_mixing", "ame_location", "ame_hidden")
_ON_BOTH_PATHS = (
    Work("ame_location", 1, _BATCH, {}),
    *(Work(name, 256, _BATCH, {}) for name in LSTMS[:3]),
    Work("ame_hidden", 256, _BATCH | {"targets_per_moment": 8}, {"width": 32}),
)
WORKS = (
    Work("ame_location", 256, _BATCH, {}, (("bytes/step", 5.5e9),)),
    Work("ame_location", 256, _BATCH, {}, _FUSED_TARGETS, True),
    *(work._replace(fused=fused) for work in _ON_BOTH_PATHS for fused in (False, True)),
    Work("convlstm", 1, _BATCH, {}, (("bytes/step", 20e9),)),
    Work("crowd", 256, {}, {}, (("bytes/step", 16e9),)),
    *(Work(f"convlstm_{features}", 1, _BATCH, {}) for features in _FEATURES),
)


def h100(bench: Bench) -> Iterator[Row]:
    """Count the kernels and bytes of each learned model on an H100. This needs no GPU."""
    every = ((work, kind) for kind in ("training", "scoring") for work in WORKS)
    wanted = [pair for pair in every if re.search(bench.only, _name(*pair))]
    with concurrent.futures.ThreadPoolExecutor(COMPILERS) as pool:
        for found in pool.map(lambda pair: rows(bench, *pair), wanted):
            yield from found
    if re.search(bench.only, _COMPILING):  # This one is a timing, so it runs alone.
        seconds = cross_compile(bench, "h100:table1")
        for stage, value in seconds.items():
            figures = {"note" if stage == "note" else "median": value, "device": _DEVICE}
            yield bench.row(f"{_COMPILING}: {stage}", figures, "s")


def rows(bench: Bench, work: Work, kind: str) -> list[Row]:
    """Compile `training` or `scoring`, and return three rows of counts for a step or a batch.

    The counts are the kernel launches, the bytes moved and the temporary memory.
    """
    size = {"model": work.model, "members": work.members, "settings": work.settings}
    size |= {"recipe": work.recipe} if kind == "training" else {}
    counts = cross_compile(bench, f"h100:{kind}", **size, fused=work.fused)
    shared: Row = {"work": _name(work, kind), "device": _DEVICE}
    shared |= {key: counts[key] for key in ("note", "version") if key in counts}
    per, found = "step" if kind == "training" else "batch", []
    units = {"launches": f"launches/{per}", "bytes": f"bytes/{per}", "temporary": "temporary bytes"}
    for key, unit in units.items():
        found.append(shared | {"unit": unit} | ({"median": counts[key]} if key in counts else {}))
        if target := dict(work.targets).get(unit):
            found[-1]["target"] = target
    return found


def cross_compile(bench: Bench, function: str, **arguments: Any) -> Figures:
    """Return `bench.call(function, **arguments)`, run in a process that can compile for a GPU.

    If `make cross-compiler` has not been run, the result holds only a `note` that says so.
    """
    if not (CROSS_COMPILER / "installed").exists():
        return {"note": f"not measured: {MISSING}"}
    env = {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}
    return bench.call(function, env | importing_from(CROSS_COMPILER), **arguments)


def _name(work: Work, kind: str) -> str:
    members = f"{work.members} member{'s' * (work.members > 1)}"
    return f"{work.model}, {kind}, {members}{', fused' * work.fused}"

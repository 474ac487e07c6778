"""Defines the benchmark `kernels`, which reports the GPU resources that the fused kernels use."""

import concurrent.futures
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from experiments.benchmarks.h100_part import COMPILERS, LSTMS, cross_compile
from experiments.benchmarks.parts import Bench, Row
from fovjax.models.kernels import WIDTHS

# The most shared memory that one program may have, in bytes, from NVIDIA's programming guide.
SHARED_MEMORY = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024}


class Build(NamedTuple):
    """One size of the fused kernels to compile for one kind of GPU.

    Attributes:
        width: The number of units in each LSTM layer.
        others: The number of other viewers that a window has room for.
        dtype: The precision of the matrix products in training, "bfloat16" or "float32".
        card: The GPU's compute capability, such as 90 for an H100.
        models: The names of the models whose kernels are compiled.
    """

    width: int
    others: int
    dtype: str
    card: int
    models: tuple[str, ...] = LSTMS

    def __str__(self) -> str:
        return f"width {self.width}, {self.others} slots, {self.dtype}, sm_{self.card}"


def kernels(bench: Bench) -> Iterator[Row]:
    """Report each fused kernel's registers, spills and shared memory. This needs no GPU."""
    variants = list(itertools.product(("bfloat16", "float32"), SHARED_MEMORY))
    builds = [Build(width, 34, *variant) for width in WIDTHS for variant in variants]
    builds += [Build(64, 65, *variant, ("ame_location", "ame_hidden")) for variant in variants]
    wanted = [build for build in builds if re.search(bench.only, str(build))]
    with concurrent.futures.ThreadPoolExecutor(COMPILERS) as pool:
        for found in pool.map(lambda build: rows(bench, build), wanted):
            yield from found


def rows(bench: Bench, build: Build) -> list[Row]:
    """Compile a build, and return rows for each kernel's registers, spills and shared memory.

    The last is marked as failed if the kernel needs more shared memory than the GPU allows.
    """
    size: Row = {"names": build.models, "settings": {"width": build.width}, "others": build.others}
    size |= {"dtype": build.dtype, "card": build.card}
    found = cross_compile(bench, "kernel_resources:resources", **size)
    device, limit = f"sm_{build.card}, compiled only", SHARED_MEMORY[build.card]
    if "note" in found:
        return [{"work": f"fused kernels, {build}", "device": device} | found]
    listed: list[Row] = []
    for name, figures in found.items():
        row = {"work": f"fused {name}, {build}", "device": device, "version": figures["version"]}
        fault = {"note": "failed: too much for this card"} if figures["shared"] > limit else {}
        listed += [
            row | {"unit": "registers/thread", "median": figures["registers"]},
            row | {"unit": "spilled bytes/thread", "median": figures["spilled"], "target": 0},
            row | {"unit": "shared bytes", "median": figures["shared"], "target": limit} | fault,
        ]
    return listed

"""Compiles training and scoring for an H100 on a machine with no GPU, and counts what they do."""

import collections
import concurrent.futures
import functools
import itertools
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
from jax.experimental import topologies

from experiments.benchmarks import hlo
from experiments.benchmarks.bench import Bench, Measurement, Row, not_measured
from experiments.benchmarks.process import importing_from
from experiments.benchmarks.timing import timed
from experiments.benchmarks.workload import Workload, windows, with_inputs
from experiments.configs import table1 as table1_config
from fovjax import models
from fovjax._runtime import compilation, sharded
from fovjax.data import protocol
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.results import TestSet
from fovjax.models.kernels import trial
from fovjax.training.loop import sample_of
from fovjax.training.recipe import Recipe
from fovjax.training.sweep import CompiledSweep

CROSS_COMPILER = Path(sys.prefix, "cross-compiler")  # Where `make cross-compiler` puts it.
MISSING = "needs JAX's CUDA plugin and Triton, which `make cross-compiler` installs on Linux"

# What XLA needs to know of the card: NVIDIA's figures for the H100 SXM5 with 80 GB.
_H100 = """
platform_name: "CUDA"
device_description_str: "H100"
dnn_version_info { major: 9 minor: 12 }
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  driver_version: "13.0.0"  runtime_version: "13.0.0"
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  device_memory_size: 84942979072  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  thread_dim_limit_x: 1024  thread_dim_limit_y: 1024  thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
}
"""
_MEMORY = 84942979072 * 3 // 4  # JAX takes this share of a card.
_TRAINING_VIDEOS, _TEST_VIDEOS = 6, 16

LSTMS = ("single_lstm", "seq2seq", "mlp_mixing", "ame_location", "ame_hidden")
_ON_XLA_AND_FUSED = (
    Workload("ame_location", 256),
    Workload("ame_location", 1),
    *(Workload(name, 256) for name in LSTMS[:3]),
    Workload("ame_hidden", 256, {"batch": 32, "targets_per_moment": 8}, {"width": 32}),
)
_FEATURES = ("others", "saliency", "others_saliency", "mixing", "mixing_saliency")
_WORKLOADS = (
    *(each._replace(fused=fused) for each in _ON_XLA_AND_FUSED for fused in (False, True)),
    Workload("convlstm", 1),
    Workload("crowd", 256, {}),
    *(Workload(f"convlstm_{features}", 1) for features in _FEATURES),
)
TARGETS = {  # The counts to stay under, by a row's name and unit.
    ("ame_location, training, 256 members", "bytes/step"): 5.5e9,
    ("ame_location, training, 256 members, fused", "bytes/step"): 1.3e9,
    ("ame_location, training, 256 members, fused", "launches/step"): 45,
    ("ame_location, scoring, 256 members, fused", "launches/batch"): 1000,
    ("convlstm, training, 1 member", "bytes/step"): 20e9,
    ("crowd, training, 256 members", "bytes/step"): 16e9,
}


def h100(bench: Bench) -> Iterator[Row]:
    """Count the kernels and bytes of each learned model on an H100. This needs no GPU."""
    counts: dict[str, Measurement] = {}
    for count, each in itertools.product((training, scoring), _WORKLOADS):
        members = f"{each.members} member{'s' * (each.members > 1)}{', fused' * each.fused}"
        counts[f"{each.model}, {count.__name__}, {members}"] = partial(count, each)
    timing: dict[str, Measurement] = {"table1, 32 seeds, tracing and compiling": table1}
    for measurements in (counts, timing):  # Nothing may run beside a timing.
        for row in cross_compile(bench, measurements, device="H100, compiled only"):
            target = TARGETS.get((row["work"], row.get("unit", "")))
            yield row | ({"target": target} if target else {})


def is_installed() -> bool:
    """Return whether `make cross-compiler` has installed what compiles for a GPU."""
    return (CROSS_COMPILER / "installed").exists()


def cross_compile(
    bench: Bench, measurements: dict[str, Measurement], **cells: Any
) -> Iterator[Row]:
    """Take measurements two at a time, in processes that can compile for a GPU without having one.

    The measurements are keyed by the names of their rows, and only those that match `bench.only`
    are taken. `cells` are as for `Bench.measure`.
    """
    env = {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}
    env |= importing_from(CROSS_COMPILER)

    def rows(work: str) -> list[Row]:
        if not is_installed():
            return [{"work": work} | cells | not_measured(MISSING)]
        return bench.measure(work, measurements[work], env, **cells)

    wanted = [work for work in measurements if re.search(bench.only, work)]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        yield from itertools.chain.from_iterable(pool.map(rows, wanted))


def training(workload: Workload) -> Iterator[Row]:
    """Count the kernel launches and bytes of a round of training, and yield their mean per step.

    The round draws its batches. Each step gathers its windows, computes the gradient and applies
    the optimiser. The round ends by validating one batch.
    """
    small = workload._replace(videos=_TRAINING_VIDEOS)
    run, members, data = small.sweep(bfloat16=True, validation_windows=1)
    with sharded.only_compiling(_card()):
        program = CompiledSweep(run, members, data, [_card()], _MEMORY // 2).program
    return _counts([program], run.recipe.round_steps, "step")


def scoring(workload: Workload) -> Iterator[Row]:
    """Count the kernel launches and bytes of scoring all members, for each batch of 128 windows.

    Scoring gathers the windows, forecasts for every size of audience, and computes metrics and
    tiles.
    """
    test = windows(_TEST_VIDEOS, workload.viewers, protocol.TEST)
    tests = {TestSet("simulated"): with_inputs(test, workload.built())}
    with sharded.only_compiling(_card()) as programs:
        load = Evaluator(tests).warm_up(workload.built(), workload.members, _MEMORY // 4)
    # The programs before the last `_gather` were compiled for batches too large for the memory.
    names = [re.findall(r"HloModule jit_(\w+)", program.as_text())[0] for program in programs]
    first = max(index for index, name in enumerate(names) if name == "_gather")
    turns = -(-workload.members // load.members)
    runs = (turns if name in ("_forecast", "measure") else 1 for name in names[first:])
    every = [x for x, count in zip(programs[first:], runs, strict=True) for _ in range(count)]
    return _counts(every, load.windows / 128, "batch")


def table1(seeds: int = 32) -> Iterator[Row]:
    """Time tracing and compiling all that Table I needs on the fused kernels, one after another.

    Yields:
        The seconds in total, for the sweeps, for the trials of kernels against XLA and for scoring.
    """
    config, seconds = table1_config.get_config(), collections.defaultdict[str, float](float)
    sizes = {"shanghai": (6, 34), "tsinghua": (4, 48)}
    tests = {TestSet(name): windows(*size, protocol.TEST) for name, size in sizes.items()}

    def add(stage: str, work: Callable[..., Any], *arguments: Any) -> None:
        with sharded.only_compiling(_card()):
            seconds[stage] += timed(work, *arguments)[1]

    with sharded.only_compiling(_card()):
        evaluator = Evaluator(tests)
    for name in models.TABLE_1:
        settings = config.per_model[name].to_dict()
        recipe = {key: settings.pop(key) for key in Recipe.model_fields if key in settings}
        settings.pop("label")
        workload = Workload(name, seeds, recipe, settings, videos=_TRAINING_VIDEOS)
        plain = workload.built()
        if fused := plain.with_kernels():
            run, members, data = workload._replace(fused=True).sweep(bfloat16=True)
            add("sweeps", CompiledSweep, run, members, data, [_card()], _MEMORY // 2)
            for model in (fused, plain):
                add("trials", trial.compiled, model, sample_of(run, seeds, data).bounded())
        add("scoring", evaluator.warm_up, plain, seeds if fused else 1, _MEMORY // 4)
    for stage, value in {"total": sum(seconds.values()), **seconds}.items():
        yield {"work": stage, "median": value, "unit": "s"}


@functools.cache
def _card() -> Any:
    """Return a stand-in for an H100, which JAX can compile for but cannot run anything on."""
    compilation.tune_process()  # This process then traces as quickly as the launcher's.
    topology = topologies.get_topology_desc("h100", "cuda", target_config=_H100, topology="1x1x1")
    return topology.devices[0]


def _counts(programs: list[Any], units: float, unit: str) -> Iterator[Row]:
    """Yield the launches, bytes and memory of programs that together do so many units of work."""
    kernels = [kernel for program in programs for kernel in hlo.kernels(program.as_text())]
    counts = {
        f"launches/{unit}": sum(x.launches for x in kernels) / units,
        f"bytes/{unit}": sum(x.launches * x.bytes_each for x in kernels) / units,
        "temporary bytes": max(x.memory_analysis().temp_size_in_bytes for x in programs),
    }
    for name, count in counts.items():
        yield {"unit": name, "median": count, "version": f"jax {jax.__version__}"}

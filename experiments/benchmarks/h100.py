"""Compiles training and scoring for an H100 on a machine with no GPU, and counts what they do.

It needs JAX's CUDA plugin and `ptxas`, which `make cross-compiler` installs.
"""

import collections
import functools
import re
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental import topologies

from experiments.benchmarks import census, workload
from experiments.benchmarks.measure import Figures, timed
from experiments.configs import table1 as table1_config
from fovjax import models
from fovjax._runtime import compilation, devices
from fovjax.data import protocol
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.results import TestSet
from fovjax.models.kernels import trial
from fovjax.training import sweep
from fovjax.training.loop import sample_of
from fovjax.training.recipe import Member, Recipe
from fovjax.training.run import Run, TrainingData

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
_VIEWERS, _VIDEOS, _TEST_VIDEOS = 34, 6, 16


@functools.cache
def card() -> Any:
    """Return a stand-in for an H100, which JAX can compile for but cannot run anything on."""
    topology = topologies.get_topology_desc("h100", "cuda", target_config=_H100, topology="1x1x1")
    return topology.devices[0]


def compile_round(run: Run, count: int, data: TrainingData) -> Any:
    """Return a whole round of a sweep of `count` members, as the launcher compiles it."""
    members = [Member(seed, 1e-3, 10) for seed in range(count)]
    with devices.only_compiling(card()):
        return sweep.CompiledSweep(run, members, data, [card()], _MEMORY // 2).program


def training(model: str, members: int, settings: Figures, recipe: Figures, fused: bool) -> Figures:
    """Count the kernel launches and bytes of a round of training, for each of its steps.

    The round draws its batches. Each step gathers its windows, computes the gradient and applies
    the optimiser. The round ends by validating one batch. The arguments are as in `h100_part.Work`.

    Returns:
        The kernel `launches`, the `bytes` that they read and write, the bytes of `temporary`
        memory, and JAX's `version`.
    """
    module = workload.model(model, settings, fused)
    run = Run(module, Recipe(**{**module.recipe, "validation_windows": 1, **recipe}), bfloat16=True)
    data = workload.training_data(run, _VIEWERS, _VIDEOS)
    return _counts([compile_round(run, members, data)], 1 / run.recipe.round_steps)


def scoring(model: str, members: int, settings: Figures, fused: bool) -> Figures:
    """Count the kernel launches and bytes of scoring all members, for each 128 windows.

    Scoring gathers the windows, forecasts for every size of audience, and computes metrics and
    tiles. The arguments and the returned keys are as in `training`.
    """
    module = workload.model(model, settings, fused)
    windows = _test_windows(_TEST_VIDEOS, _VIEWERS)
    with devices.only_compiling(card()) as programs:
        load = Evaluator({TestSet("simulated"): windows}).warm_up(module, members, _MEMORY // 4)
    # Those before the last gathering were for larger loads, which did not fit.
    names = [re.findall(r"HloModule jit_(\w+)", program.as_text())[0] for program in programs]
    first = max(index for index, name in enumerate(names) if name == "_gather")
    turns = -(-members // load.members)
    runs = (turns if name in ("_forecast", "measure") else 1 for name in names[first:])
    every = [x for x, count in zip(programs[first:], runs, strict=True) for _ in range(count)]
    return _counts(every, 128 / load.windows)


def table1(seeds: int = 32) -> dict[str, float]:
    """Trace and compile, one after another, all that Table I needs on the fused kernels.

    Returns:
        The seconds of the `sweeps`, of the kernels' `trials`, of `scoring` and their `total`.
    """
    compilation.tune_process()
    config, seconds = table1_config.get_config(), collections.defaultdict[str, float](float)
    sets = {TestSet("shanghai"): _test_windows(6, 34), TestSet("tsinghua"): _test_windows(4, 48)}

    def add(stage: str, work: Callable[..., Any], *arguments: Any) -> None:
        with devices.only_compiling(card()):
            seconds[stage] += timed(lambda: work(*arguments))[1]

    with devices.only_compiling(card()):
        evaluator = Evaluator(sets)
    for name in models.TABLE_1:
        own = config.per_model[name].to_dict()
        recipe = {key: own.pop(key) for key in Recipe.model_fields if key in own}
        own.pop("label")
        plain = workload.model(name, own, fused=False)
        if fused := plain.with_kernels():
            run = Run(fused, Recipe(**recipe), bfloat16=True)
            data = workload.training_data(run, _VIEWERS, _VIDEOS)
            add("sweeps", compile_round, run, seeds, data)
            for model in (fused, plain):
                add("trials", trial.compiled, model, sample_of(run, seeds, data).bounded())
        add("scoring", evaluator.warm_up, plain, seeds if fused else 1, _MEMORY // 4)
    return {"total": sum(seconds.values()), **seconds}


def _test_windows(videos: int, viewers: int) -> protocol.WindowSet:
    viewings = [v for video in range(videos) for v in workload.viewings(video, viewers, 35)]
    return protocol.window_set(viewings, protocol.TEST)


def _counts(programs: list[Any], share: float) -> Figures:
    kernels = [kernel for program in programs for kernel in census.kernels(program.as_text())]
    return {
        "launches": share * sum(kernel.launches for kernel in kernels),
        "bytes": share * sum(kernel.launches * kernel.bytes_each for kernel in kernels),
        "temporary": max(program.memory_analysis().temp_size_in_bytes for program in programs),
        "version": f"jax {jax.__version__}",
    }

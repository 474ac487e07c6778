"""Compiles training and scoring for an H100 on a machine with no GPU, and counts what they do.

It needs JAX's CUDA plugin and `ptxas`, which `make cross-compiler` installs.
"""

import functools
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

from experiments.benchmarks import census, workload
from experiments.benchmarks.measure import Figures
from fovjax._runtime import devices
from fovjax._runtime.compilation import shapes_of
from fovjax.data import protocol
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.results import TestSet
from fovjax.models.base import side_by_side
from fovjax.training import sweep
from fovjax.training.recipe import Member, Recipe
from fovjax.training.run import Run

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
_VIEWERS, _VIDEOS = 34, 6


@functools.cache
def card() -> Any:
    """Return a stand-in for an H100, which JAX can compile for but cannot run anything on."""
    topology = topologies.get_topology_desc("h100", "cuda", target_config=_H100, topology="1x1x1")
    return topology.devices[0]


def compile_step(run: Run, count: int) -> Any:
    """Return one training step of a sweep of `count` members, compiled for an H100."""
    members = [Member(seed, 1e-3, 10) for seed in range(count)]
    state, group = sweep.state_shapes(run, members), count if side_by_side(run.model, "gpu") else 1

    def step(data: Any, members: Member, carry: Any, index: jax.Array) -> Any:
        each = functools.partial(run.step, data, index=index)
        return devices.in_groups(lambda pair: each(*pair), (members, carry), group)

    data = workload.training_data(run, _VIEWERS, _VIDEOS)
    inputs = data, sweep.stack(members), (state.params, state.optimizer), np.int32(0)
    sharding = jax.sharding.SingleDeviceSharding(card())
    with devices.only_compiling(card()):
        program = jax.jit(step, in_shardings=sharding, donate_argnums=2)
        return program.lower(*shapes_of(inputs)).compile()


def training(model: str, members: int, settings: Figures, recipe: Figures, fused: bool) -> Figures:
    """Count the kernel launches and bytes of one training step.

    The step draws a batch, gathers its windows, computes the gradient and applies the optimiser.
    The arguments are as in `h100_part.Work`.

    Returns:
        The kernel `launches`, the `bytes` that they read and write, the bytes of `temporary`
        memory, and JAX's `version`.
    """
    module = workload.model(model, settings, fused)
    run = Run(module, Recipe(**{**module.recipe, **recipe}), bfloat16=True)
    return _counts([compile_step(run, members)])


def scoring(model: str, members: int, settings: Figures, fused: bool) -> Figures:
    """Count the kernel launches and bytes of scoring one batch.

    Scoring gathers the windows, forecasts for every size of audience, and computes metrics and
    tiles. The arguments and the returned keys are as in `training`.
    """
    module = workload.model(model, settings, fused)
    viewings = [v for video in range(_VIDEOS) for v in workload.viewings(video, _VIEWERS, 35)]
    windows = protocol.window_set(viewings, protocol.TEST)
    with devices.only_compiling(card()) as programs:
        Evaluator({TestSet("simulated"): windows}).warm_up(module, members)
        return _counts(programs)


def _counts(programs: list[Any]) -> Figures:
    kernels = [kernel for program in programs for kernel in census.kernels(program.as_text())]
    return {
        "launches": sum(kernel.launches for kernel in kernels),
        "bytes": sum(kernel.launches * kernel.bytes_each for kernel in kernels),
        "temporary": max(program.memory_analysis().temp_size_in_bytes for program in programs),
        "version": f"jax {jax.__version__}",
    }

"""Times fovjax's own training: drawing batches, gathering windows, gradients and optimiser."""

import functools
import platform
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from experiments.benchmarks import workload
from experiments.benchmarks.measure import Figures, peak_host_bytes, rates, timed
from fovjax._runtime import devices
from fovjax.geometry import heatmaps
from fovjax.training import sweep
from fovjax.training.recipe import Member, Recipe
from fovjax.training.run import Run, TrainingData

ROUNDS = 8  # One to warm up, and seven to time.
LEARNING_RATE = 1e-3


def device() -> Figures:
    """Return the device's `platform`, such as "cpu" or "gpu", and its `name` for the results."""
    first = jax.devices()[0]
    cores = f"{devices.cores()} cores of {platform.processor() or platform.machine()}"
    name = cores if first.platform == "cpu" else first.device_kind
    return {"platform": first.platform, "name": name}


def train(
    model: str,
    members: int,
    steps: int,
    settings: dict[str, Any] | None = None,
    recipe: dict[str, Any] | None = None,
    viewers: int = 34,
    videos: int = 150,
    horizon: int = 10,
    for_peer: str | None = None,
    fused: bool = False,
) -> Figures:
    """Time a sweep's training, in windows a second over all members.

    Args:
        model: The model's name.
        members: The number of members in the sweep.
        steps: The number of steps in each timed round. A round ends by validating one batch.
        settings: The model's settings that differ from its defaults.
        recipe: The training settings that differ from the model's own and a batch of 32.
        viewers: The number of simulated viewers of each video.
        videos: The number of simulated videos.
        horizon: How many future seconds the loss covers.
        for_peer: A file to write the corpus, weights and batches to, so that `peer.train` can
            repeat the training in PyTorch.
        fused: Whether to use the fused kernels.

    Returns:
        The `median`, `low` and `high` rates in windows a second, the seconds of compiling
        (`compile_s`), the peak memory (`peak_bytes`), the model's `training_flops` for one window
        (`flops`), and JAX's `version`. `first_loss` lists each member's loss at the first step, and
        `round_loss` its mean loss over the first round.
    """
    devices.split_cpu(members)
    module = workload.model(model, settings, fused)
    own = {**module.recipe, "batch": 32, **(recipe or {})}
    own |= {"steps": ROUNDS * steps, "validations": ROUNDS, "validation_windows": own["batch"]}
    run = Run(module, Recipe(**own), devices.has_fast_bfloat16())
    data = workload.training_data(run, viewers, videos)
    every = [Member(seed, LEARNING_RATE, horizon) for seed in range(members)]
    start = sweep.start(run, every, data)
    used = jax.devices()[: members if jax.default_backend() == "cpu" else 1]
    # These few rounds stand for a full-length run, so they get that run's program.
    build = functools.partial(sweep.CompiledSweep, run, every, data, used, thorough=True)
    compiled, compile_seconds = timed(build)
    state = compiled.place(start)

    def advance() -> None:
        nonlocal state
        state = jax.block_until_ready(compiled.advance(state))

    advance()
    first = compiled.fetch(state)
    figures = rates(advance, steps * run.recipe.batch * members, ROUNDS - 1)
    stats = jax.local_devices()[0].memory_stats()
    figures |= {
        "compile_s": compile_seconds,
        "peak_bytes": stats["peak_bytes_in_use"] if stats else peak_host_bytes(),
        "first_loss": first.first_loss.tolist(),
        "round_loss": first.train_loss[:, 0].tolist(),
        "flops": module.training_flops(),
        "version": f"jax {jax.__version__}",
    }
    if for_peer:
        _write_for_peer(for_peer, run, every, data)
    return figures


def matrix_rate(size: int = 8192) -> Figures:
    """Time a large bfloat16 matrix product, and return its `median`, `low` and `high` FLOP/s."""
    x = jax.random.normal(jax.random.key(0), (size, size), jnp.bfloat16)
    square = jax.jit(lambda x: x @ x)
    square(x).block_until_ready()
    return rates(lambda: jax.block_until_ready([square(x) for _ in range(10)]), 10 * 2 * size**3)


def _write_for_peer(path: str, run: Run, members: list[Member], data: TrainingData) -> None:
    """Save the corpus, initial weights, batches and learning rates that a peer trains with."""

    def batches(data: TrainingData, member: Member) -> Any:
        draw = functools.partial(run.draw, data, member)
        return jax.vmap(draw)(jnp.arange(run.recipe.steps)).batch

    addresses = jax.jit(jax.vmap(batches, (None, 0), 1))(data, sweep.stack(members))
    corpus, start = data.train, jax.jit(jax.vmap(run.start))(sweep.stack(members))
    settings = {"dropout": getattr(run.model, "dropout", 0.0)}
    np.savez(
        path,
        **traverse_util.flatten_dict({"params": start.params, "settings": settings}, sep="/"),
        video=addresses.video,
        now=addresses.now,
        viewing=addresses.viewing[..., 0],
        learning_rate=LEARNING_RATE * run.schedule(jnp.arange(run.recipe.steps)),
        directions=corpus.directions,
        moments=corpus.seconds.moments[0],  # Training windows begin on whole seconds.
        recorded=corpus.seconds.valid[0],
        offset=corpus.offset,
        length=corpus.length,
        audience=corpus.rosters[corpus.roster_offset[:-1]],
        blur=heatmaps.blur(jnp.tile(jnp.eye(heatmaps.COLUMNS)[:, None], (1, heatmaps.ROWS, 1))),
    )

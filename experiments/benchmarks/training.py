"""Times fovjax's own training: drawing batches, gathering windows, gradients and optimiser."""

import platform
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from experiments.benchmarks.bench import Bench, Row
from experiments.benchmarks.timing import peak_host_bytes, rates, timed
from experiments.benchmarks.workload import LEARNING_RATE, Workload
from fovjax._runtime import devices
from fovjax.geometry import heatmaps
from fovjax.training import sweep
from fovjax.training.recipe import Member
from fovjax.training.run import Run, TrainingData

ROUNDS = 8  # One to warm up, and seven to time.


def growth(bench: Bench) -> Iterator[Row]:
    """Time `ame_location` without fused kernels as its members, audience and horizon change."""
    members = (1, 2, 32) if bench.platform == "cpu" else (1, 32, 256)
    for key, values in {"members": members, "viewers": (6, 65), "horizon": (1,)}.items():
        for value in values:
            change: dict[str, Any] = {key: value}
            workload = Workload("ame_location", 8)._replace(**change)
            yield from bench.measure(f"ame_location, {key}={value}", partial(train, workload, 25))


def models(bench: Bench) -> Iterator[Row]:
    """Time the training of five other models, each with two members and no fused kernels."""
    narrow = {"channels": (16, 8, 8), "kernel": 3, "fcn": 16, "dtype": "float32"}
    for workload, steps in (
        (Workload("seq2seq", 2, {"batch": 128}), 25),
        (Workload("mlp_mixing", 2, {"batch": 128}), 25),
        (Workload("ame_hidden", 2, {"batch": 128, "targets_per_moment": 8}, {"width": 32}), 15),
        (Workload("crowd", 2, {"batch": 64}), 15),
        (Workload("convlstm_others", 2, {"batch": 4}, narrow), 2),
    ):
        work = f"{workload.model}{', narrow' * (workload.settings is narrow)}, 2 members"
        yield from bench.measure(work, partial(train, workload, steps))


def device() -> tuple[str, str]:
    """Return JAX's platform, such as "cpu" or "gpu", and the device's name for the results."""
    first = jax.devices()[0]
    cores = f"{devices.cores()} cores of {platform.processor() or platform.machine()}"
    return first.platform, cores if first.platform == "cpu" else first.device_kind


def train(workload: Workload, steps: int, for_peer: Path | None = None) -> Iterator[Row]:
    """Time a sweep's training, in windows a second over all members.

    Args:
        workload: The sweep.
        steps: The number of steps in each timed round. A round ends by validating one batch.
        for_peer: A file to write the corpus, weights and batches to, unless it exists. From it,
            `pytorch.train` repeats the same training.

    Yields:
        One row. Beside its figures, `first_loss` lists each member's loss at the first step, and
        `round_loss` its mean loss over the first round.
    """
    devices.split_cpu(workload.members)
    batch = workload.recipe["batch"]
    recipe = {"steps": ROUNDS * steps, "validations": ROUNDS, "validation_windows": batch}
    run, members, data = workload.sweep(devices.has_fast_bfloat16(), **recipe)
    used = jax.devices()[: len(members) if jax.default_backend() == "cpu" else 1]
    # These few rounds stand for a full-length run, so they get that run's program.
    compiled, seconds = timed(partial(sweep.CompiledSweep, run, members, data, used, thorough=True))
    state = compiled.place(sweep.start(run, members, data))

    def advance() -> None:
        nonlocal state
        state = jax.block_until_ready(compiled.advance(state))

    advance()
    first = compiled.fetch(state)
    figures = rates(advance, steps * batch * len(members), ROUNDS - 1)
    stats = jax.local_devices()[0].memory_stats()
    yield figures | {
        "unit": "windows/s",
        "compile_s": seconds,
        "peak_bytes": stats["peak_bytes_in_use"] if stats else peak_host_bytes(),
        "first_loss": first.first_loss.tolist(),
        "round_loss": first.train_loss[:, 0].tolist(),
        "version": f"jax {jax.__version__}",
    }
    if for_peer and not for_peer.exists():
        _write_for_peer(for_peer, run, members, data)


def matrix_product(size: int = 8192) -> Iterator[Row]:
    """Time a large bfloat16 matrix product, and yield one row with its FLOP/s."""
    x = jax.random.normal(jax.random.key(0), (size, size), jnp.bfloat16)
    square = jax.jit(lambda x: x @ x)
    square(x).block_until_ready()
    yield rates(lambda: jax.block_until_ready([square(x) for _ in range(10)]), 10 * 2 * size**3)


def _write_for_peer(path: Path, run: Run, members: list[Member], data: TrainingData) -> None:
    """Save the corpus, initial weights, batches and learning rates that a peer trains with."""

    def batches(data: TrainingData, member: Member) -> Any:
        draw = partial(run.draw, data, member)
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
        frames=corpus.directions.reshape(-1, 30, 3),
        moments=corpus.seconds.moments[0],  # Training windows begin on whole seconds.
        recorded=corpus.seconds.valid[0],
        offset=corpus.offset,
        length=corpus.length,
        audience=corpus.rosters[corpus.roster_offset[:-1]],
        blur=heatmaps.blur(jnp.tile(jnp.eye(heatmaps.COLUMNS)[:, None], (1, heatmaps.ROWS, 1))),
    )

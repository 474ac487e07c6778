"""Times the rounds of one sweep, as `fovjax.fit` trains it and as the launcher does."""

import contextlib
import io
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax.numpy as jnp

import fovjax
import tfds_builders
from experiments import launch
from experiments.benchmarks.measure import Figures, peak_host_bytes
from fovjax._runtime import compilation, devices
from fovjax.training.run import RunState
from fovjax.training.sweep import CompiledSweep

MODEL, SEEDS, STEPS, BATCH, ROUNDS = "ame_location", (0, 1, 2, 3), 2400, 64, 12


def train(interface: str) -> Figures:
    """Train on the simulated audience through an interface, which is "fit" or "launcher".

    Returns:
        The `median`, `low` and `high` windows a second over the later half of the rounds, by when
        the launcher has compiled its scoring. Also the peak memory (`peak_bytes`).
    """
    ends, rounds = [], CompiledSweep.rounds

    def timed_rounds(compiled: CompiledSweep, state: RunState) -> Iterator[RunState]:
        for after in rounds(compiled, state):
            ends.append(time.perf_counter())
            yield after

    recipe: dict[str, Any] = {"steps": STEPS, "batch": BATCH, "validations": ROUNDS}
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(io.StringIO()),
        mock.patch.object(CompiledSweep, "rounds", timed_rounds),
    ):
        if interface == "fit":
            jnp.zeros(1)  # As in a notebook, JAX is in use already.
            data = tfds_builders.Simulated(data_dir=folder)
            traces = data.traces("train"), data.traces("validation")
            fovjax.fit(MODEL, *traces, seeds=SEEDS, **recipe)
        else:  # The process is set up as the command sets it up.
            compilation.tune_process()
            devices.split_cpu(len(SEEDS))
            flags = {f"per_model.{MODEL}.{key}": x for key, x in (recipe | {"width": 64}).items()}
            flags |= {"models": MODEL, "sweep.seeds": SEEDS, "data.cache_dir": folder}
            launch.launch("quickstart", Path(folder, "out"), flags)
    seconds = [later - earlier for earlier, later in itertools.pairwise(ends)]
    rates = [STEPS // ROUNDS * BATCH * len(SEEDS) / x for x in seconds[ROUNDS // 2 - 1 :]]
    spread = {"median": statistics.median(rates), "low": min(rates), "high": max(rates)}
    return spread | {"peak_bytes": peak_host_bytes()}

"""Compiles the trial that compares the fused kernels with XLA, and keeps its verdict on disk.

A trial runs the model alone, on random weights and windows. With no corpus, no random keys and no
optimiser, its programs are small, and its verdict holds for any data of the same shape.
"""

import contextlib
import functools
import importlib.metadata
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import platformdirs
from jaxtyping import Array, Float

from fovjax import models
from fovjax._runtime import compilation, devices, files
from fovjax.data.model_input import Others
from fovjax.geometry.frames import FPS, FUTURE, PAST, Frames
from fovjax.models import identity
from fovjax.models.base import Model, Params, blank_window_for, forecast
from fovjax.models.tracing import param_shapes

_MOST_WINDOWS = 2048  # About one block for each core of an H100. More may not fit on a small GPU.
_WEIGHT_SCALE = 0.1  # The STD of the random weights, about that of a model's initial ones.


class Sample(NamedTuple):
    """The sizes of the arrays in a job of training or scoring, which a trial copies.

    Attributes:
        members: How many runs of a sweep a device computes together.
        windows: The number of windows in each member's batch.
        slots: The number of slots for other viewers in a window for validation or scoring.
        training_slots: The number of slots in a training window, or None if the job only scores.
        targets: The number of windows in each group that shares the same other viewers.
        bfloat16: Whether training multiplies in bfloat16.
    """

    members: int
    windows: int
    slots: int
    training_slots: int | None = None
    targets: int = 1
    bfloat16: bool = False

    def bounded(self) -> "Sample":
        """Return these sizes with no more members than a trial needs to fill a GPU."""
        return self._replace(members=min(self.members, max(_MOST_WINDOWS // self.windows, 1)))


class Outcome(NamedTuple):
    """The losses and any gradients that a trial computes, each as a pytree of arrays."""

    values: Any
    gradients: Any = None


class Verdict(NamedTuple):
    """Whether the fused kernels won a trial, and the reason in words."""

    won: bool
    reason: str


Trial = Callable[[], Outcome]


def compiled(model: Model, sample: Sample) -> Trial:
    """Compile a model's trial, and return a function of no arguments that runs it.

    It computes each window's loss and, for training, the gradient. A fused model validates with
    other kernels than it trains with, so it computes the losses with both.
    """

    def losses(params: Params, windows: Any, slots: int) -> Float[Array, "audiences targets"]:
        def one(others: Others, past: Array, truth: Array) -> Array:
            frames = Frames(past, jnp.ones(past.shape[:-1], bool))
            own = jax.tree.map(lambda x: x[:slots], others)
            (moments,) = jax.tree.leaves(
                forecast(model, params, blank_window_for(model)._replace(past=frames, others=own))
            )
            return jnp.mean((moments - truth) ** 2)

        return jax.vmap(jax.vmap(one, (None, 0, 0)))(*windows)

    def of_member(params: Params, windows: Any) -> Outcome:
        def trained(params: Params) -> tuple[Array, Array]:
            params = model.in_bfloat16(params) if sample.bfloat16 else params
            each = losses(params, windows, sample.training_slots or 0)
            return each.mean(), each

        if sample.training_slots is None:
            return Outcome(losses(params, windows, sample.slots))
        gradients, each = jax.grad(trained, has_aux=True)(params)
        again = losses(params, windows, sample.slots) if model == model.with_kernels() else each
        return Outcome((each, again), gradients)

    inputs = _random_inputs(model, sample)
    options = compilation.options(devices.platform(), compilation.Effort.QUICK)
    layout = jax.sharding.SingleDeviceSharding(devices.local()[0])
    program = jax.jit(jax.vmap(of_member), in_shardings=layout, compiler_options=options)
    executable = compilation.lowered(program, devices.platform(), *inputs).compile()
    placed = functools.cache(lambda: jax.device_put(inputs, layout))
    return lambda: executable(*placed())


def _random_inputs(model: Model, sample: Sample) -> tuple[Params, Any]:
    """Return each member's weights, and its windows' others, past and true moments.

    All weights are random, because the zeros among a model's initial ones could hide a fault.
    """
    rng, counts = np.random.default_rng(0), (sample.slots, sample.training_slots or sample.slots)

    def drawn(scale: float, *shape: int) -> Any:
        return scale * rng.standard_normal((sample.members, *shape), np.float32)

    audiences = sample.windows // sample.targets
    slots, windows = (audiences, max(counts)), (audiences, sample.targets)
    # Slots that not every program has are absent, so that they all compute the same losses.
    present = (drawn(1.0, *slots) > -1) & (np.arange(max(counts)) < min(counts))
    span = *slots, PAST + FUTURE
    others = Others(drawn(0.5, *span, 6), drawn(1.0, *span) > -1, present)
    params = jax.tree.map(lambda x: drawn(_WEIGHT_SCALE, *x.shape), param_shapes(model))
    return params, (others, drawn(0.5, *windows, PAST, FPS, 3), drawn(0.1, *windows, FUTURE, 6))


def recalled(model: Model, sample: Sample) -> Verdict | None:
    """Return the verdict that `remember` kept for the same trial, or None if there is none."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        if jax.config.values["jax_enable_compilation_cache"]:
            return Verdict(**json.loads(_file_of(model, sample).read_bytes()))
    return None


def remember(model: Model, sample: Sample, verdict: Verdict) -> None:
    """Keep a verdict among the user's caches, unless those are turned off or cannot be written."""
    with contextlib.suppress(OSError):
        if jax.config.values["jax_enable_compilation_cache"]:
            files.write_text(_file_of(model, sample), json.dumps(verdict._asdict()))


def _file_of(model: Model, sample: Sample) -> Path:
    """Name a verdict's file by a digest of all that the verdict depends on."""
    device, name = devices.local()[0], models.name_of(model)
    facts = {
        "card": [device.device_kind, devices.compute_capability(), device.client.platform_version],
        "software": [identity.installed(), _triton_versions(), os.getenv("XLA_FLAGS", "")],
        "code": None if name in models.MODELS else identity.code_digest(model),
        "model": [name, models.settings_of(model)],
        "shape": sample._asdict(),
    }
    digest = files.digest([json.dumps(facts, sort_keys=True).encode()])
    return platformdirs.user_cache_path("fovjax") / "trials" / f"{digest}.json"


@functools.cache
def _triton_versions() -> list[list[str]]:
    found = (importlib.metadata.distributions(name=name) for name in ("triton", "jax-triton"))
    return [[package.version for package in own] for own in found]

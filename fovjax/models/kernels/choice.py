"""Chooses between the fused kernels and XLA, by trying both on the device at hand."""

import logging
import sys
import timeit
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np

from fovjax._runtime import devices
from fovjax.errors import InputError, unknown
from fovjax.models import kernels
from fovjax.models.base import Model

Setting = Literal["auto", "fused", "xla"]

# The paths round at different places. These bound the relative difference of each array, in norm.
_VALUE_TOLERANCE, _GRADIENT_TOLERANCE = 0.01, 0.05
_TIMINGS = 10

_log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """What one path computes in a trial. Each field is a pytree of arrays."""

    values: Any
    gradients: Any = None


Trial = Callable[[], Outcome]


def check(setting: str) -> None:
    """Check that a value of `kernels` is known, and that the fused kernels can run if it insists.

    Raises:
        InputError: If not.
    """
    if setting not in get_args(Setting):
        raise unknown("value of kernels", setting, get_args(Setting))
    if setting == "fused" and (obstacle := kernels.obstacle()):
        raise InputError(f"kernels is fused, but the fused kernels {obstacle}.")


def candidates(model: Model, setting: Setting, brief: bool = False) -> list[Model]:
    """Return the model on each path that `choose` may take: the fused kernels, XLA or both.

    The likelier comes first, so that it can be compiled first.
    """
    unwanted = setting == "xla" or (setting == "auto" and brief)
    fused = None if unwanted or kernels.obstacle() else model.with_kernels()
    if fused is None:
        return [model]
    return [fused] if setting == "fused" else [fused, model]


def choose(
    job: str, model: Model, setting: Setting, prepare: Callable[[Model], Trial], brief: bool = False
) -> Model:
    """Return the model set to run on the fused kernels or on XLA, which are the two paths.

    On a GPU, a model that has kernels logs one line that says which path it takes and why.

    Args:
        job: What the line begins with, such as "seq2seq: training".
        model: The model on the XLA path.
        setting: With `auto`, the kernels are taken only if they build, agree with XLA and are
            faster. The other settings take their path wherever it exists, without a trial.
        prepare: Given the model on one path, it returns a function that does a sample of the job.
        brief: Whether the job is so short that a trial would take longer than the kernels could
            save. `auto` then takes XLA without one.

    Raises:
        InputError: If a failed trial has left the device unusable.
    """
    chosen, *rival = candidates(model, setting, brief)
    reason = "that was asked for"
    if rival:
        won, reason = _verdict(prepare, chosen, model)
        chosen = chosen if won else model
    elif setting == "auto" and brief:
        reason = "the job is too short to repay building the fused kernels"
    elif chosen is model and setting != "xla":
        reason = f"the fused kernels {kernels.obstacle() or f'cover only {model.kernels_cover}'}"
    if model.kernels_cover and (chosen is not model or rival or devices.platform() == "gpu"):
        path = "XLA" if chosen is model else "the fused kernels"
        _log.info(f"{job} runs on {path}, because {reason}.")
    return chosen


def _verdict(prepare: Callable[[Model], Trial], fused: Model, plain: Model) -> tuple[bool, str]:
    """Return whether the kernels win, and the reason."""
    trials, outcomes = [], []
    for path, model in (("the fused kernels", fused), ("XLA", plain)):
        try:
            trials.append(prepare(model))
            outcomes.append(jax.device_get(trials[-1]()))
        except Exception as error:  # Triton, ptxas and the driver each have errors of their own.
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            _check_device(cause)
            return False, f"the trial failed on {path} ({cause})"
    for field, tolerance in (("values", _VALUE_TOLERANCE), ("gradients", _GRADIENT_TOLERANCE)):
        pairs = zip(*(jax.tree.leaves(getattr(x, field)) for x in outcomes), strict=True)
        for a, b in pairs:
            difference, size = (float(np.linalg.norm(x)) for x in (a - b, b))
            if not difference <= tolerance * size:  # A NaN fails too.
                share = difference / max(size, 1e-30)
                return False, f"the fused kernels' {field} differ from XLA's by {share:.1%}"
    seconds, rival_seconds = _least_seconds(trials)
    times = f"{1000 * seconds:.3g} ms against XLA's {1000 * rival_seconds:.3g} ms"
    if seconds < rival_seconds:
        return True, f"they agree with XLA and are faster: {times}"
    return False, f"the fused kernels are no faster: {times}"


def _least_seconds(trials: list[Trial]) -> list[float]:
    """Run the trials in turn, and return the least time that each has taken."""

    def seconds(trial: Trial) -> float:
        return timeit.timeit(lambda: jax.block_until_ready(trial()), number=1)

    # Other models are being traced in other threads. At Python's usual interval of 5 ms, waiting
    # for its lock would take longer than a trial.
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        return np.min([list(map(seconds, trials)) for _ in range(_TIMINGS)], axis=0).tolist()
    finally:
        sys.setswitchinterval(usual)


def _check_device(cause: str) -> None:
    """Raise an `InputError` that quotes `cause` if a failed kernel has left the GPU unusable.

    Some faults, such as an illegal address, spoil a GPU until the process ends.
    """
    try:
        jnp.ones(2).sum().block_until_ready()
    except jax.errors.JaxRuntimeError as error:
        raise InputError(
            f"The trial of the fused kernels left the GPU unusable ({cause}). "
            "Run again with the setting `kernels` at xla."
        ) from error

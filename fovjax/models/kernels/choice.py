"""Chooses between the fused kernels and XLA, by trying both on the device at hand."""

import concurrent.futures
import logging
import sys
import threading
import timeit
from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np

from fovjax._runtime import devices
from fovjax._runtime.compilation import awaited
from fovjax.errors import InputError, unknown
from fovjax.models import kernels
from fovjax.models.base import Model
from fovjax.models.kernels import trial
from fovjax.models.kernels.trial import Outcome, Sample, Trial, Verdict

Setting = Literal["auto", "fused", "xla"]

# The kernels and XLA round at different places. These bound each array's relative error, in norm.
_VALUE_TOLERANCE, _GRADIENT_TOLERANCE = 0.01, 0.05
_TIMINGS = 10
_TIMING_LOCK = threading.Lock()  # Two trials at once would slow each other.

_log = logging.getLogger(__name__)


def check(setting: str) -> None:
    """Check a value of the setting `kernels`.

    Raises:
        InputError: If it is unknown, or if it is "fused" and the fused kernels cannot run here.
    """
    if setting not in get_args(Setting):
        raise unknown("value of kernels", setting, get_args(Setting))
    if setting == "fused" and (obstacle := kernels.obstacle()):
        raise InputError(f"kernels is fused, but the fused kernels {obstacle}.")


class Choice:
    """Decides whether a job runs on the fused kernels or on the code that XLA generates.

    Args:
        model: The model, as it runs on XLA.
        setting: With `auto`, the kernels are taken only if they build, agree with XLA and are
            faster. `fused` takes them wherever they can run, and `xla` never does.
        sample: The sizes of the job's arrays.
        brief: Whether the job is so short that building the kernels would take longer than they
            could save. `auto` then takes XLA without a trial.

    Attributes:
        likeliest: The model that `settled` will probably return, to compile ahead of time.
    """

    def __init__(self, model: Model, setting: Setting, sample: Sample, brief: bool = False) -> None:
        self._model, self._sample, self._is_forced = model, sample.bounded(), setting != "auto"
        self._compiling: dict[Model, concurrent.futures.Future[Trial]] = {}
        self._verdict = _without_trial(model, setting, self._sample, brief)
        is_likely = self._verdict is None or self._verdict.won
        self.likeliest = (is_likely and model.with_kernels()) or model

    def compile_in(self, pool: concurrent.futures.Executor) -> None:
        """Start compiling the trial in the background, if one is needed."""
        for model in (self.likeliest, self._model) if self._verdict is None else ():
            self._compiling[model] = pool.submit(trial.compiled, model, self._sample)

    def settled(self, job: str, build: Callable[[Model], Any] = lambda model: None) -> Model:
        """Run any trial that is needed, and return the model on the kernels or on XLA.

        On a GPU, a model that has kernels logs one line that says which was chosen and why.

        Args:
            job: What that line begins with, such as "seq2seq: training".
            build: Compiles the job itself. With `auto`, XLA is taken if that fails on the kernels.

        Raises:
            InputError: If a failed trial has left the device unusable.
        """
        won, reason = self._verdict or self._run_trial()
        if won and not self._is_forced:
            try:
                build(self.likeliest)
            except Exception as error:  # Triton, ptxas and the driver have errors of their own.
                won, reason = _failure("the job did not build on the fused kernels", error)
        is_of_interest = self.likeliest != self._model or devices.platform() == "gpu"
        if self._model.kernels_cover and is_of_interest:
            _log.info(f"{job} runs on {'the fused kernels' if won else 'XLA'}, because {reason}.")
        return self.likeliest if won else self._model

    def _run_trial(self) -> Verdict:
        """Run the trial and store its verdict. An error may be transient, so it is not stored."""
        trials, outcomes = [], []
        for name, model in (("the fused kernels", self.likeliest), ("XLA", self._model)):
            try:
                begun = self._compiling.pop(model, None)
                trials.append(awaited(begun) if begun else trial.compiled(model, self._sample))
                outcomes.append(jax.device_get(trials[-1]()))
            except Exception as error:  # As in `settled`.
                return _failure(f"the trial failed on {name}", error)
        verdict = _disagreement(*outcomes) or _timed(trials)
        trial.remember(self._model, self._sample, verdict)
        return verdict


def _without_trial(model: Model, setting: Setting, sample: Sample, brief: bool) -> Verdict | None:
    """Return the verdict if the setting, the job or an earlier trial decides it, or else None."""
    if setting == "xla":
        return Verdict(False, "that was asked for")
    if setting == "auto" and brief:
        return Verdict(False, "the job is too short to repay building the fused kernels")
    if obstacle := kernels.obstacle():
        return Verdict(False, f"the fused kernels {obstacle}")
    if model.with_kernels() is None:
        return Verdict(False, f"the fused kernels cover only {model.kernels_cover}")
    if setting == "fused":
        return Verdict(True, "that was asked for")
    earlier = trial.recalled(model, sample)
    return earlier and earlier._replace(reason=f"in an earlier trial {earlier.reason}")


def _disagreement(fused: Outcome, plain: Outcome) -> Verdict | None:
    """Return a verdict against the kernels if any of their arrays differs from XLA's."""
    for field, tolerance in (("values", _VALUE_TOLERANCE), ("gradients", _GRADIENT_TOLERANCE)):
        pairs = zip(*(jax.tree.leaves(getattr(x, field)) for x in (fused, plain)), strict=True)
        for a, b in pairs:
            difference, size = (float(np.linalg.norm(x)) for x in (a - b, b))
            if not difference <= tolerance * size:  # A NaN fails too.
                share = f"{difference / max(size, 1e-30):.1%}"
                return Verdict(False, f"the fused kernels' {field} differ from XLA's by {share}")
    return None


def _timed(trials: list[Trial]) -> Verdict:
    seconds, rival_seconds = _least_seconds(trials)
    times = f"{1000 * seconds:.3g} ms against XLA's {1000 * rival_seconds:.3g} ms"
    if seconds < rival_seconds:
        return Verdict(True, f"they agree with XLA and are faster: {times}")
    return Verdict(False, f"the fused kernels are no faster: {times}")


def _least_seconds(trials: list[Trial]) -> list[float]:
    """Run the trials in turn, and return the least time that each has taken."""

    def seconds(trial: Trial) -> float:
        return timeit.timeit(lambda: jax.block_until_ready(trial()), number=1)

    # Other models are being traced in other threads. At Python's usual switch interval of 5 ms,
    # waiting for the GIL would take longer than a trial.
    with _TIMING_LOCK:
        usual = sys.getswitchinterval()
        sys.setswitchinterval(1e-5)
        try:
            return np.min([list(map(seconds, trials)) for _ in range(_TIMINGS)], axis=0).tolist()
        finally:
            sys.setswitchinterval(usual)


def _failure(what: str, error: Exception) -> Verdict:
    """Return the verdict for an error, after checking that it has left the GPU usable.

    Some faults, such as an illegal address, make a GPU unusable until the process ends.

    Raises:
        InputError: If the GPU is unusable.
    """
    cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
    try:
        jnp.ones(2).sum().block_until_ready()
    except jax.errors.JaxRuntimeError as spoiled:
        raise InputError(
            f"The trial of the fused kernels left the GPU unusable ({cause}). "
            "Run again with the setting `kernels` at xla."
        ) from spoiled
    return Verdict(False, f"{what} ({cause})")

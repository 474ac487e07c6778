"""Times the stages of an experiment on a simulated data set of any size."""

import contextlib
import io
import tempfile

import jax

import tfds_builders
from experiments.benchmarks import workload
from experiments.benchmarks.measure import Figures, peak_host_bytes, timed
from fovjax import models
from fovjax.data import protocol
from fovjax.data.viewing import Viewing
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.results import ModelInfo, Result, TestSet
from fovjax.training import sweep
from fovjax.training.recipe import Member, Recipe
from fovjax.training.run import Run, TrainingData

STEPS = 500


class _Workload(tfds_builders.Simulated, skip_registration=True):  # type: ignore[call-arg]
    """A data set of the benchmark's simulated viewings, which take next to no time to make."""

    def read(self, video: str) -> list[Viewing]:
        return workload.viewings(self.numbers[video], self.viewers, self.seconds)


def stages(videos: int, viewers: int, seconds: int) -> Figures:
    """Time preparing simulated data, training `ame_location` on it for 500 steps, and scoring.

    The data has `videos` videos that are `seconds` long, each with `viewers` viewers. If there is
    only one video, it serves as every split. Compiling the training and scoring is not counted.

    Returns:
        The seconds under `prepare`, `train` and `evaluate`, and the peak memory under `peak_bytes`.
    """
    with tempfile.TemporaryDirectory() as cache, contextlib.redirect_stdout(io.StringIO()):
        builder = _Workload(videos=videos, viewers=viewers, seconds=seconds, data_dir=cache)

        def windows(split: str, rule: protocol.WindowRule) -> protocol.WindowSet:
            return protocol.window_set(builder.viewings(split if videos > 1 else "train"), rule)

        rules = {"train": protocol.TRAIN, "validation": protocol.VALIDATION, "test": protocol.TEST}
        (train, validation, test), prepare = timed(
            lambda: jax.block_until_ready([windows(*pair) for pair in rules.items()])
        )
    run = Run(models.build("ame_location"), Recipe(steps=STEPS, validations=1))
    members = [Member(0, 3e-3, 10)]
    data = TrainingData.of(train, validation, run)
    compiled = sweep.CompiledSweep(run, members, data)
    start = compiled.place(sweep.start(run, members, data))
    state, training = timed(lambda: compiled.fetch(compiled.advance(start)))
    result, params = Result("", ModelInfo("")), jax.tree.map(lambda x: x[0], state.params)
    evaluator = Evaluator({TestSet("simulated"): test}, audiences=())
    evaluator.warm_up(run.model, members=1)
    _, evaluating = timed(lambda: evaluator.scored(result, run.model, [params], None))
    times = {"prepare": prepare, "train": training, "evaluate": evaluating}
    return times | {"peak_bytes": peak_host_bytes()}

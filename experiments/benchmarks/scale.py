"""Times the stages of an experiment on a simulated data set of any size."""

import tempfile
from collections.abc import Iterator
from functools import partial

import jax

import tfds_builders
from experiments.benchmarks import workload
from experiments.benchmarks.bench import Bench, Row
from experiments.benchmarks.timing import peak_host_bytes, timed
from fovjax import models
from fovjax.data import protocol
from fovjax.data.viewing import Viewing
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.model_to_score import ModelToScore
from fovjax.evaluation.results import ModelInfo, Result, TestSet
from fovjax.training import sweep
from fovjax.training.recipe import Member, Recipe
from fovjax.training.run import Run, TrainingData

STEPS = 500


class _Builder(tfds_builders.Simulated, skip_registration=True):  # type: ignore[call-arg]
    """A data set of the benchmark's simulated viewings, which take next to no time to make."""

    def read(self, video: str) -> list[Viewing]:
        return workload.viewings(self.numbers[video], self.viewers, self.seconds)


def scale(bench: Bench) -> Iterator[Row]:
    """Time each stage on data of 1x and 10x Shanghai's size, and on one video of 5,000 viewers."""
    for videos, viewers in ((208, 32), (2080, 32), (1, 5000)):
        work = f"{videos:,} x {viewers:,} viewings"
        yield from bench.measure(work, partial(stages, videos, viewers), unit="s")


def stages(videos: int, viewers: int) -> Iterator[Row]:
    """Time preparing simulated data, training `ame_location` on it for `STEPS`, and scoring it.

    If there is only one video, it serves as every split. Compiling is not counted.
    """
    with tempfile.TemporaryDirectory() as cache:
        builder = _Builder(videos=videos, viewers=viewers, seconds=workload.SECONDS, data_dir=cache)
        rules = {"train": protocol.TRAIN, "validation": protocol.VALIDATION, "test": protocol.TEST}
        splits = (
            protocol.window_set(builder.viewings(split if videos > 1 else "train"), rule)
            for split, rule in rules.items()
        )
        (train, validation, test), preparing = timed(lambda: jax.block_until_ready([*splits]))
    run = Run(models.build("ame_location"), Recipe(steps=STEPS, validations=1))
    members, data = [Member(0, 3e-3, 10)], TrainingData.of(train, validation, run)
    compiled = sweep.CompiledSweep(run, members, data)
    start = compiled.place(sweep.start(run, members, data))
    state, training = timed(lambda: compiled.fetch(compiled.advance(start)))
    result, params = Result("", ModelInfo("")), jax.tree.map(lambda x: x[0], state.params)
    evaluator = Evaluator({TestSet("simulated"): test}, audiences=())
    evaluator.warm_up(run.model, members=1)
    _, scoring = timed(evaluator.score, [ModelToScore(result, run.model, [params])])
    for stage, seconds in {"prepare": preparing, "train": training, "evaluate": scoring}.items():
        yield {"work": stage, "median": seconds, "peak_bytes": peak_host_bytes()}

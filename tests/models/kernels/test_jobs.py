"""Training and scoring through the interpreted kernels."""

import jax
import numpy as np
import pytest

from fovjax import models
from fovjax._runtime import compilation
from fovjax.data import protocol, simulation
from fovjax.evaluation import evaluator
from fovjax.models.kernels import choice
from fovjax.models.kernels.trial import Sample
from fovjax.training import checkpoints, loop, sweep
from fovjax.training.recipe import Member, Recipe
from fovjax.training.run import Run, TrainingData
from tests.arrays import assert_allclose
from tests.evaluation.scoring import parts_of
from tests.helpers import random_params

pytestmark = pytest.mark.slow

MODEL = models.build("ame_location", {"width": 16})
RUN = Run(MODEL, Recipe(steps=3, batch=4, validations=1, validation_windows=4))
MEMBERS = [Member(0, 0.01, 10)]
VIEWINGS = simulation.simulate(0, 0, 3, 22)


def train(kernels, folder=None):
    windows = protocol.window_set(VIEWINGS, protocol.TRAIN)
    data = TrainingData.of(windows, windows, RUN)
    training = loop.Training("ame", RUN, MEMBERS, lambda: data, folder, kernels=kernels)
    with compilation.background() as pool:
        training.compile_in(pool)
        return training.train_to_end()


def score(kernels):
    windows = protocol.window_set(VIEWINGS, protocol.TEST).thinned(4)
    options = {"alphas": (1.0,), "audiences": (1,), "kernels": kernels}
    return parts_of(MODEL, [random_params(MODEL)], windows, None, **options)


@pytest.fixture
def fused_is_faster(monkeypatch):
    monkeypatch.setattr(choice, "_least_seconds", lambda trials: [1.0, 2.0])
    monkeypatch.setattr(sweep, "BRIEF_WINDOWS", 0)
    monkeypatch.setattr(evaluator, "_BRIEF_WINDOWS", 0)


@pytest.mark.usefixtures("fused_is_faster")
def test_training_follows_xla_and_leaves_a_checkpoint_that_xla_reads(launches, tmp_path, capsys):
    train("auto", tmp_path / "fused")
    assert "ame: training runs on the fused kernels, because they agree" in capsys.readouterr().err
    backward = [name for name, _, _ in launches].count("decode_backward")
    assert backward == 1 + 3  # The trial, and the steps.
    assert sum(constants.get("TAPE") is False for _, _, constants in launches) == 2 * (1 + 1)

    launches.clear()
    plain = train("xla")
    assert not launches
    fused = checkpoints.restore(tmp_path / "fused", sweep.state_shapes(RUN, MEMBERS))
    jax.tree.map(lambda a, b: assert_allclose(a, b, 1e-3, 1e-4), fused, plain)


@pytest.mark.usefixtures("fused_is_faster")
def test_scores_equal_xlas(launches, monkeypatch, capsys):
    # Compiling ahead would include the programs for tiles, which take longest.
    monkeypatch.setattr(evaluator.Evaluator, "compile_in", lambda *arguments: None)
    expected = score("xla")
    assert not launches
    found = score("auto")
    assert "scoring runs on the fused kernels" in capsys.readouterr().err
    assert len(launches) == 2 * (1 + 2)  # Two kernels: in the trial, and then on both devices.
    assert found.keys() == expected.keys()
    for part, scores in expected.items():
        assert np.any(scores.sums)
        assert_allclose(found[part].sums, scores.sums, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("job", [train, score])
def test_a_short_job_has_no_trial(job, launches, monkeypatch):
    decide = choice._without_trial

    def stop_with_the_verdict(*arguments):
        raise RuntimeError(decide(*arguments))

    monkeypatch.setattr(choice, "_without_trial", stop_with_the_verdict)
    with pytest.raises(RuntimeError, match="won=False, reason='the job is too short"):
        job("auto")


def test_the_trial_catches_a_kernel_with_a_wrong_gradient(launches, monkeypatch, capsys):
    from fovjax.models.kernels import cell

    right = cell.input_gradient
    monkeypatch.setattr(cell, "input_gradient", lambda *arguments: right(*arguments) * 0.5)
    windows = protocol.window_set(VIEWINGS, protocol.TRAIN)
    sample = loop.sample_of(RUN, 1, TrainingData.of(windows, windows, RUN))
    assert choice.Choice(MODEL, "auto", sample).settled("job") == MODEL
    assert "gradients differ" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["mlp_mixing", "ame_location"])
def test_right_kernels_pass_the_trial_in_bfloat16_with_room_to_spare(name, launches, monkeypatch):
    monkeypatch.setattr(choice, "_least_seconds", lambda trials: [1.0, 2.0])
    for tolerance in ("_VALUE_TOLERANCE", "_GRADIENT_TOLERANCE"):
        monkeypatch.setattr(choice, tolerance, getattr(choice, tolerance) / 2)
    sample = Sample(1, 4, slots=3, training_slots=5, targets=2, bfloat16=True)
    assert choice.Choice(models.build(name, {"width": 32}), "auto", sample).settled("job").fused

"""Training and scoring through the interpreted kernels."""

import numpy as np
import pytest

from fovjax import models
from fovjax._runtime import compilation
from fovjax.data import protocol, simulation
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.results import ModelInfo, Result
from fovjax.forecasts import spread
from fovjax.models.kernels import choice
from fovjax.models.kernels.trial import Sample
from fovjax.training import checkpoints, loop, sweep
from fovjax.training.recipe import Member, Recipe
from fovjax.training.run import Run, TrainingData
from tests.arrays import assert_allclose
from tests.helpers import SET, random_params

pytestmark = pytest.mark.slow

UNINFORMED = spread.Spread(spread.UNINFORMED)
MODEL = models.build("ame_location", {"width": 16})
RUN = Run(MODEL, Recipe(steps=20, batch=4, validations=4, validation_windows=4))
MEMBERS = [Member(0, 0.01, 10)]
VIEWINGS = simulation.simulate(0, 0, 3, 22)


@pytest.fixture(scope="module")
def data():
    windows = protocol.window_set(VIEWINGS, protocol.TRAIN)
    return TrainingData.of(windows, windows, RUN)


@pytest.fixture
def fused_is_faster(monkeypatch):
    monkeypatch.setattr(choice, "_least_seconds", lambda trials: [1.0, 2.0])
    monkeypatch.setattr(sweep, "BRIEF_WINDOWS", 0)
    monkeypatch.setattr("fovjax.evaluation.evaluator._BRIEF_WINDOWS", 0)


@pytest.mark.usefixtures("fused_is_faster")
def test_twenty_steps_follow_xla_and_resume_there(data, launches, tmp_path, monkeypatch, capsys):
    def train(folder, kernels):
        training = loop.Training("ame", RUN, MEMBERS, lambda: data, folder, kernels=kernels)
        with compilation.background() as pool:
            training.compile_in(pool)
            return training.finish(tmp_path / "tensorboard")

    save, saved = checkpoints.save, []
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "save", lambda folder, state: saved.append(state))
    fused = train(tmp_path / "fused", "auto")
    assert "ame: training runs on the fused kernels, because they agree" in capsys.readouterr().err
    backward = [name for name, _, _ in launches].count("decode_backward")
    assert backward == 1 + 20  # The trial, and the steps.
    assert sum(constants.get("TAPE") is False for _, _, constants in launches) == 2 * (1 + 4)

    launches.clear()
    save(tmp_path / "resumed", saved[1])
    resumed, plain = train(tmp_path / "resumed", "xla"), train(tmp_path / "xla", "xla")
    assert not launches
    assert plain.validation_loss[0, -1] < 0.8 * plain.validation_loss[0, 0]
    for state in (fused, resumed):
        assert_allclose(state.train_loss, plain.train_loss, rtol=1e-3)
        assert_allclose(state.validation_loss, plain.validation_loss, rtol=1e-3)


def test_a_short_job_trains_and_scores_without_a_trial(data, launches):
    windows = protocol.window_set(VIEWINGS, protocol.TEST).thinned(4)
    training = loop.Training("ame", RUN, MEMBERS, lambda: data, None)
    evaluator = Evaluator({SET: windows}, audiences=(1,), kernels="auto")
    with compilation.background() as pool:
        training.compile_in(pool)
        evaluator.compile_in(pool, MODEL, 1)
        training.finish()
        result = Result("model", ModelInfo("model"))
        evaluator.scored(result, MODEL, [random_params(MODEL)], UNINFORMED)
    assert not launches


def test_the_trial_catches_a_kernel_with_a_wrong_gradient(data, launches, monkeypatch, capsys):
    from fovjax.models.kernels import cell

    right = cell.input_gradient
    monkeypatch.setattr(cell, "input_gradient", lambda *arguments: right(*arguments) * 0.5)

    assert choice.Choice(MODEL, "auto", loop.sample_of(RUN, 1, data)).settled("job") == MODEL
    assert "gradients differ" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["mlp_mixing", "ame_location", "ame_hidden"])
def test_right_kernels_pass_the_trial_in_bfloat16_with_room_to_spare(name, launches, monkeypatch):
    monkeypatch.setattr(choice, "_least_seconds", lambda trials: [1.0, 2.0])
    for tolerance in ("_VALUE_TOLERANCE", "_GRADIENT_TOLERANCE"):
        monkeypatch.setattr(choice, tolerance, getattr(choice, tolerance) / 2)
    sample = Sample(1, 4, slots=3, training_slots=5, targets=2, bfloat16=True)
    assert choice.Choice(models.build(name, {"width": 32}), "auto", sample).settled("job").fused


@pytest.mark.usefixtures("fused_is_faster")
def test_scores_equal_xlas(launches, capsys):
    windows = protocol.window_set(VIEWINGS, protocol.TEST).thinned(4)

    def parts(kernels):
        evaluator = Evaluator({SET: windows}, audiences=(1,), kernels=kernels)
        with compilation.background() as pool:
            evaluator.compile_in(pool, MODEL, 1)
            result = Result("model", ModelInfo("model"))
            return evaluator.scored(result, MODEL, [random_params(MODEL)], UNINFORMED).parts

    expected = parts("xla")
    assert not launches
    found = parts("auto")
    assert "scoring runs on the fused kernels" in capsys.readouterr().err
    assert len(launches) == 2 * (1 + 4)  # Two kernels: in the trial, and then on four devices.
    assert found.keys() == expected.keys()
    for part, scores in expected.items():
        assert np.any(scores.sums)
        assert_allclose(found[part].sums, scores.sums, rtol=1e-3, atol=1e-3)

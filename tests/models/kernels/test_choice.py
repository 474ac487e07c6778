"""The choice between the kernels and XLA, with trials and times that are made up."""

import importlib.util
import itertools
import re
import sys
import types
from unittest import mock

import jax
import numpy as np
import pytest

from fovjax import InputError, models
from fovjax._runtime import devices
from fovjax.models import identity, kernels, tracing
from fovjax.models.kernels import choice, trial
from fovjax.models.kernels.trial import Outcome, Sample
from tests.docs import ROOT
from tests.launcher.tiny import again

MODEL = models.build("seq2seq")
NO_CACHE = {"jax_enable_compilation_cache": False}
SAMPLE = Sample(members=32, windows=128, slots=34, training_slots=35)
RIGHT = Outcome(np.ones(3), {"large": np.full(9, 100.0), "small": np.ones(2)})


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(devices, "platform", lambda: "gpu")
    monkeypatch.setattr(devices, "compute_capability", lambda: 86)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name)
    return monkeypatch


def no_trial(model):
    pytest.fail("There is nothing to try.")


def chosen(capsys, model=MODEL, setting="auto", prepare=no_trial, brief=False, **more):
    with mock.patch.object(trial, "compiled", lambda model, sample: prepare(model)):
        deciding = choice.Choice(model, setting, more.pop("sample", SAMPLE), brief)
        found = deciding.settled("job", **more)
    assert found in (model, deciding.likeliest)
    said = capsys.readouterr().err
    assert said.count("\n") <= 1
    return found != model, said


@pytest.mark.parametrize(
    ("outcome", "seconds", "fused", "reason"),
    [
        (RIGHT, 0.001, True, "agree with XLA and are faster: 1 ms against XLA's 2 ms"),
        (jax.tree.map(lambda x: x * 1.005, RIGHT), 0.001, True, "agree with XLA"),
        (RIGHT, 0.003, False, "no faster: 3 ms against XLA's 2 ms"),
        (RIGHT._replace(values=np.full(3, 1.02)), 0.001, False, "values differ from XLA's by 2.0%"),
        (RIGHT._replace(values=np.full(3, np.nan)), 0.001, False, "values differ"),
        (
            RIGHT._replace(gradients=RIGHT.gradients | {"small": np.zeros(2)}),
            0.001,
            False,
            "gradients differ from XLA's by 100.0%",
        ),
    ],
)
def test_the_kernels_must_agree_and_be_faster(outcome, seconds, fused, reason, gpu, capsys):
    times = itertools.cycle([1.0, 0.002, seconds, 1.0])  # The two take turns.
    gpu.setattr(choice.timeit, "timeit", lambda *_, **__: next(times))
    taken, said = chosen(capsys, prepare=lambda model: lambda: outcome if model.fused else RIGHT)
    assert taken == fused
    assert said.startswith(f"job runs on {'the fused kernels' if fused else 'XLA'}, because")
    assert reason in said


def agreeing(model):
    return lambda: RIGHT


@pytest.fixture
def won_before(gpu, capsys):
    gpu.setattr(choice, "_least_seconds", lambda trials: [0.001, 0.002])
    assert chosen(capsys, prepare=agreeing)[0]


@pytest.mark.usefixtures("won_before")
def test_a_verdict_is_remembered_for_any_number_of_members_that_fills_the_card(capsys):
    taken, said = chosen(capsys, sample=SAMPLE._replace(members=256))
    assert taken
    assert "because in an earlier trial they agree with XLA and are faster: 1 ms" in said


def test_a_verdict_against_the_kernels_is_remembered_but_an_error_is_not(gpu, capsys):
    assert "trial failed" in chosen(capsys, prepare=lambda model: 1 / 0)[1]
    wrong = RIGHT._replace(values=np.zeros(3))
    assert not chosen(capsys, prepare=lambda model: lambda: wrong if model.fused else RIGHT)[0]
    assert "in an earlier trial the fused kernels' values differ" in chosen(capsys)[1]


@pytest.mark.usefixtures("won_before")
@pytest.mark.parametrize(
    "change", ["card", "versions", "source", "model", "slots", "precision", "file", "no cache"]
)
def test_what_a_verdict_depends_on_has_the_trial_held_again(change, gpu, capsys, tmp_path):
    model = MODEL.clone(width=32) if change == "model" else MODEL
    changes = {"slots": {"slots": 48}, "precision": {"bfloat16": True}}.get(change, {})
    if change == "card":
        gpu.setattr(devices, "compute_capability", lambda: 90)
    elif change == "versions":
        gpu.setattr(trial, "_triton_versions", lambda: [["new"]])
    elif change == "source":
        gpu.setattr(identity, "installed", lambda: "new")
    elif change == "file":
        next(tmp_path.rglob("*.json")).write_text('{"won": tr')
    elif change == "no cache":
        gpu.setattr(jax, "config", types.SimpleNamespace(values=jax.config.values | NO_CACHE))
    said = chosen(capsys, model, prepare=agreeing, sample=SAMPLE._replace(**changes))[1]
    assert "because they agree" in said


@pytest.mark.usefixtures("won_before")
def test_a_job_that_does_not_build_falls_back_whatever_is_remembered(capsys):
    taken, said = chosen(capsys, build=lambda model: 1 / 0)
    assert not taken
    assert "the job did not build on the fused kernels (ZeroDivisionError" in said


def test_a_failure_to_build_falls_back(gpu, capsys):
    def broken(model):
        raise RuntimeError("ptxas exited\nwith an error")

    assert chosen(capsys, prepare=broken) == (
        False,
        "job runs on XLA, because the trial failed on the fused kernels "
        "(RuntimeError: ptxas exited with an error).\n",
    )


def test_a_failure_of_xla_is_not_blamed_on_the_kernels(gpu, capsys):
    said = chosen(capsys, prepare=lambda model: lambda: RIGHT if model.fused else 1 / 0)[1]
    assert "failed on XLA (ZeroDivisionError" in said


def test_no_fallback_is_promised_on_a_spoiled_device(gpu, capsys):
    def illegal(*arguments):
        raise jax.errors.JaxRuntimeError("CUDA_ERROR_ILLEGAL_ADDRESS")

    gpu.setattr(choice, "jnp", types.SimpleNamespace(ones=illegal))
    with pytest.raises(InputError, match=r"unusable .*ILLEGAL_ADDRESS.*xla"):
        chosen(capsys, prepare=illegal)


@pytest.mark.parametrize("setting", ["fused", "xla"])
@pytest.mark.parametrize("brief", [False, True])
def test_the_setting_overrides_the_trial(setting, brief, gpu, capsys):
    taken, said = chosen(capsys, setting=setting, brief=brief)
    assert taken == (setting == "fused")
    assert "asked for" in said


def test_a_brief_job_gets_no_trial(gpu, capsys):
    assert chosen(capsys, brief=True) == (
        False,
        "job runs on XLA, because the job is too short to repay building the fused kernels.\n",
    )


def test_what_stands_in_the_way_is_named(gpu, capsys):
    assert "cover only one layer of width 16" in chosen(capsys, MODEL.clone(depth=2), "fused")[1]
    with jax.default_matmul_precision("highest"):
        assert "jax_default_matmul_precision" in chosen(capsys)[1]
    gpu.setattr(importlib.util, "find_spec", lambda name: None)
    assert "need Triton" in chosen(capsys)[1]
    gpu.setattr(devices, "compute_capability", lambda: 75)
    assert "8.0 or later" in chosen(capsys)[1]


def test_nothing_is_said_of_a_model_without_kernels(gpu, capsys):
    assert chosen(capsys, models.build("crowd")) == (False, "")


@pytest.mark.parametrize("setting", ["auto", "xla"])
def test_nothing_is_said_on_a_cpu(setting, capsys):
    assert chosen(capsys, setting=setting) == (False, "")


def test_the_launcher_refuses_fused_where_it_cannot_run(tmp_path):
    with pytest.raises(InputError, match="is fused, but the fused kernels need an NVIDIA GPU"):
        again(tmp_path / "run", ["--config.train.kernels=fused"])
    assert not (tmp_path / "run").exists()


def test_triton_is_not_imported_on_a_cpu(monkeypatch):
    folder, sources = ROOT / "fovjax/models/kernels", [ROOT / "fovjax", ROOT / "experiments"]
    needing = {path.stem for path in folder.glob("*.py")} - {"__init__", "choice", "trial"}
    modules = rf"\w*triton|fovjax.models.kernels\b.*\b({'|'.join(needing)})\b"
    at_the_top = re.compile(rf"^(from|import) ({modules})", re.MULTILINE)
    paths = (x for source in sources for x in source.rglob("*.py") if "benchmarks" not in x.parts)
    importing = {path for path in paths if at_the_top.search(path.read_text(encoding="utf-8"))}
    assert importing == {folder / f"{name}.py" for name in needing}

    # Nor is it imported later, as importing a module that is None raises an error.
    for name in ("triton", "fovjax.models.kernels.fused"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delattr(kernels, "fused", raising=False)
    model = models.build("ame_hidden", {"width": 16, "embedding": 3})
    assert tracing.param_shapes(choice.Choice(model, "auto", SAMPLE).settled("job"))

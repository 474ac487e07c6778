"""Grids in the launcher, sweeps that grow, and models with dropout and batch statistics."""

import sys

import flax.linen as nn
import pytest

import fovjax
from experiments import configs
from experiments._config.flags import load_config
from experiments.launch import launch
from fovjax import InputError
from fovjax.training import loop
from fovjax.training.sweep import CompiledSweep
from tests.arrays import assert_allclose
from tests.launcher.tiny import again, contents, page, rows, tiny_flags, train_only, values
from tests.own_models import Noisy

pytestmark = pytest.mark.slow

NOISY = {
    "models": "tests.own_models:Noisy",
    "per_model.Noisy.validations": 3,
    "per_model.Noisy.batch": 8,
}
GROWN = (
    "--config.sweep.seeds=0,1",
    "--config.sweep.grid.width=4,3",
    "--config.sweep.grid.rate=0.2,0",
)


@pytest.fixture(scope="module")
def noisy(cache):
    return tiny_flags(cache, **NOISY)


@pytest.fixture(scope="module")
def unbroken(noisy, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("grid")
    again(workdir, noisy, *GROWN)
    return workdir


@pytest.fixture
def trained(monkeypatch):
    """The members of each round that is trained from here on."""
    members, advance = [], CompiledSweep.advance

    def recorded(compiled, state):
        members.append(compiled._members)
        return advance(compiled, state)

    monkeypatch.setattr(CompiledSweep, "advance", recorded)
    return members


def test_results_have_every_setting_and_the_report_plots_them(unbroken):
    overall = rows(unbroken, metric="mse", second="")
    assert [(row["settings"], row["seed"]) for row in overall] == [
        (f"rate={rate};width={width}", seed)
        for rate in (0, 0.2)
        for width in (3, 4)
        for seed in "01"
    ]
    assert len({row["value"] for row in overall}) == 8
    assert (unbroken / "figures/validation_loss_by_setting.png").exists()
    best = fovjax.load(unbroken / "export/Noisy", model=Noisy).export.model
    assert f"width={best.width} rate={best.rate:g}" in page(unbroken)


def test_a_killed_run_resumes_to_the_same_results(
    noisy, unbroken, tmp_path, no_figures, trained, monkeypatch
):
    def killed(*arguments):
        if len(trained) == 5:  # That is within the second program, and nothing more is saved.
            monkeypatch.setattr(loop.checkpoints, "save", lambda *_: None)
            raise KeyboardInterrupt

    save = loop.checkpoints.save
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop.events, "append_round", killed)
    with pytest.raises(KeyboardInterrupt):
        train_only(tmp_path, noisy, *GROWN)
    monkeypatch.setattr(loop.checkpoints, "save", save)
    again(tmp_path, noisy, *GROWN)
    assert len(trained) == 7
    assert rows(tmp_path) == rows(unbroken)


def test_a_sweep_that_grows_trains_only_its_new_members(
    noisy, unbroken, tmp_path, no_figures, trained
):
    train_only(tmp_path, noisy, "--config.sweep.seeds=0")
    trained.clear()
    again(tmp_path, noisy, *GROWN)
    new = {member for members in trained for member in members}
    assert len(new) == 7
    assert (0, {"rate": 0.2, "width": 4}) not in [(x.seed, dict(x.settings)) for x in new]
    assert [x | {"value": 0} for x in rows(tmp_path)] == [x | {"value": 0} for x in rows(unbroken)]
    assert_allclose(values(tmp_path, metric="mse"), values(unbroken, metric="mse"), rtol=1e-4)

    trained.clear()
    train_only(tmp_path, noisy, *GROWN)
    before = contents(tmp_path)
    for fewer, message in [
        ((*GROWN, "--config.sweep.seeds=1,2"), r"sweep\.seeds = \(0, 1\), not \(1, 2\)"),
        (GROWN[:2], r"sweep\.grid\.rate = \(0.0, 0.2\), not \(0.2,\)"),
        ((*GROWN, "--config.sweep.grid.clip=2,3"), r"sweep\.grid\.clip = \(1.0,\)"),
    ]:
        with pytest.raises(InputError, match=f"Cannot resume Noisy.*{message}"):
            again(tmp_path, noisy, *fewer)
    assert not trained
    assert contents(tmp_path) == before


def test_a_key_applies_to_the_models_that_have_it_and_one_must(cache, tmp_path):
    flags = tiny_flags(cache, models="persistence,knn,seq2seq,convlstm")
    grid = {"width": "(16, 8)", "k": "3", "channels": "((4,2),3)"}
    config = load_config(
        "quickstart", [*flags, *(f"--config.sweep.grid.{k}={x}" for k, x in grid.items())]
    )
    assert config.sweep_of("persistence") is None
    assert {name: config.sweep_of(name).grid for name in ("knn", "seq2seq", "convlstm")} == {
        "knn": {"k": (3,)},
        "seq2seq": {"width": (8, 16)},
        "convlstm": {"channels": ((3,), (4, 2))},
    }
    with pytest.raises(InputError, match="cannot sweep embedding"):
        again(tmp_path / "out", flags, "--config.sweep.grid.embedding=4,8")
    assert not (tmp_path / "out").exists()


def test_the_launcher_runs_from_python_with_a_model_from_a_notebook(
    cache, tmp_path, no_figures, monkeypatch
):
    def define(scale):
        class Cell(fovjax.Model):
            __module__ = "__main__"

            @nn.compact
            def __call__(self, window):
                return fovjax.Moments(
                    window.past_moments + scale * nn.Dense(6)(window.past_moments)
                )

        monkeypatch.setattr(sys.modules["__main__"], "Cell", Cell, raising=False)

    define(0.1)
    config = configs.defaults("knn", "__main__:Cell")
    config.data.simulated.update(videos=12, viewers=3, seconds=20)
    config.sweep.grid.k = (1, 2)
    overrides = {
        "data.cache_dir": cache,
        "train.steps": 2,
        "sweep.seeds": range(1),
        "eval.audiences": (),
    }
    scores = launch(config, tmp_path, overrides)
    assert set(zip(scores["model"], scores["settings"], strict=True)) == {
        ("knn", "k=1"),
        ("knn", "k=2"),
        ("Cell", ""),
    }
    assert len(scores) == len(rows(tmp_path))
    define(0.2)
    with pytest.raises(InputError, match="other code"):
        launch(config, tmp_path, overrides)

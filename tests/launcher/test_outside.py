"""Models, predictions and data sets from elsewhere, made by following the docs."""

import argparse
import runpy
import shutil
import sys

import numpy as np
import pytest

import fovjax
from experiments import windows
from experiments._config.flags import load_config
from experiments._run.workdir import Workdir
from experiments.score import add_predictions
from fovjax import InputError
from fovjax.evaluation.metrics import METRICS
from tests import docs
from tests.arrays import assert_allclose
from tests.builders import raw
from tests.launcher.tiny import again, contents, launch, launch_process, page, python, rows, values

pytestmark = [pytest.mark.usefixtures("no_figures"), pytest.mark.slow]


def test_the_model_of_the_docs_is_swept_reported_and_reloaded(flags, tmp_path, monkeypatch):
    model, loading, _ = docs.blocks("docs/add_a_model.md")
    raw.write(tmp_path / "mylab/follow.py", model)
    (command,) = docs.commands("docs/add_a_model.md", "python -m experiments.launch")
    monkeypatch.syspath_prepend(tmp_path)
    done = launch(*flags, *command, "--config.sweep.learning_rates=0.01", cwd=tmp_path)
    del sys.modules["mylab"], sys.modules["mylab.follow"]
    assert done.returncode == 0, done.stderr
    workdir = tmp_path / "runs/follow"
    trained = rows(workdir, model="Follow")
    assert {row["seed"] for row in trained} == {"0", "1"}
    assert "width=32" in page(workdir)

    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="model=Follow"):
        fovjax.load("runs/follow/export/Follow")
    again(workdir, flags, "--config.models=persistence")
    assert rows(workdir, model="Follow") == trained
    assert "mylab" not in sys.modules

    predictor = runpy.run_path(str(raw.write(tmp_path / "load.py", loading)))["predictor"]
    assert (predictor.export.model.width, predictor.export.description["label"]) == (32, "Mine")
    assert predictor.export.description.computes
    me, other = (fovjax.Trace([0, 1, 2], [lon] * 3, [0] * 3) for lon in (0, 40))
    assert np.isfinite(predictor.predict(me, fovjax.Audience([other]), 1.0).tiles(2, 4)).all()

    raw.write(tmp_path / "mylab/follow.py", model.replace("nn.relu", "nn.tanh"))
    with pytest.raises(InputError, match="other code"):
        again(workdir, flags, *command[2:], "--config.sweep.learning_rates=0.01")


def test_the_data_set_of_the_docs_is_trained_and_tested_on(cache, tmp_path):
    builder, registration = docs.blocks("docs/add_a_data_set.md")
    package = shutil.copytree(docs.ROOT / "tfds_builders", tmp_path / "tfds_builders")
    raw.write(package / "lakeside.py", builder)
    raw.write(package / "__init__.py", (package / "__init__.py").read_text() + registration)
    for video, viewer in np.ndindex(4, 2):
        log = "".join(f"{t},{60 * (t > 10)},0\n" for t in range(22))
        raw.write(tmp_path / f"DIR/lakeside/logs/p{viewer}/clip{video:02}.txt", log)
    (command,) = docs.commands("docs/add_a_data_set.md", "python -m experiments.launch")
    done = launch_process(
        *command, "--config.models=persistence", f"--config.data.cache_dir={cache}", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert_allclose(
        values(tmp_path / "runs/lakeside", test_set="lakeside", metric="mse", second="5"), 1, 1e-5
    )


@pytest.fixture(scope="module")
def predicted(flags, tmp_path_factory):
    """The docs' persistence, in plain NumPy."""
    folder = tmp_path_factory.mktemp("exchange")
    names = ["--config=quickstart", "--test_set=simulated", "--out=w.npz"]
    done = launch(*names, *flags, module="experiments.windows", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert not [name for name in np.load(folder / "w.npz") if "future" in name]
    assert python("-c", docs.blocks("docs/predictions.md")[0], cwd=folder).returncode == 0
    return dict(np.load(folder / "p.npz"))


def score(content, workdir, flags, *more, name="mine"):
    np.savez(workdir.parent / "p.npz", **content)
    config = load_config("quickstart", [*flags, *more])
    add_predictions(config, Workdir(workdir), "simulated", workdir.parent / "p.npz", name)


def test_predictions_in_any_order_score_as_the_built_in_model(predicted, workdir, flags):
    before = rows(workdir)
    np.savez(workdir / "p.npz", **{key: x[::-1] for key, x in predicted.items()})
    names = ["--test_set=simulated", "--predictions=p.npz", "--name=mine", "--workdir=."]
    done = launch("--config=quickstart", *names, *flags, module="experiments.score", cwd=workdir)
    assert done.returncode == 0, done.stderr
    mine = values(workdir, model="mine")
    for metric in (*METRICS, "instant_error"):
        both = (values(workdir, model=x, metric=metric) for x in ("mine", "persistence"))
        assert_allclose(*both, atol=1e-6)
    assert rows(workdir)[: len(before)] == before

    again(workdir, flags)
    assert values(workdir, model="mine") == mine
    with pytest.raises(InputError, match="never mixes protocols"):
        score(predicted, workdir, flags, "--config.protocol.stride=11")
    with pytest.raises(InputError, match=r"eval\.alphas"):
        score(predicted, workdir, flags, "--config.eval.alphas=2")
    again(workdir, flags, "--config.protocol.stride=5")
    assert "mine is left out" in page(workdir)


def test_heatmaps_on_any_scale_in_a_new_workdir(predicted, flags, tmp_path):
    keys = {key: x for key, x in predicted.items() if key != "mean"}
    heatmap = np.random.default_rng(0).uniform(size=(6, 10, 18, 36))
    for name, scale in (("small", 1e-3), ("large", 30)):
        score(keys | {"heatmap": scale * heatmap}, tmp_path / "new", flags, name=name)
    small, large = (
        values(tmp_path / "new", model=x, metric="tile_overlap") for x in ("small", "large")
    )
    assert_allclose(small, large, atol=1e-3)
    assert rows(tmp_path / "new", model="knn")


def with_value(content, key, index, value):
    changed = content[key].copy()
    changed[index] = value
    return content | {key: changed}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda c: {k: x[2:] for k, x in c.items()},
            "2 of 6 windows are missing. The first is video 'scene010'",
        ),
        (lambda c: {k: x[[0, 1, 2, 1]] for k, x in c.items()}, "row 3 is repeated from row 1"),
        (lambda c: with_value(c, "start", 4, 0), "row 4 .* start 0, which is unknown"),
        (lambda c: with_value(c, "mean", (3, 6, 0), np.nan), "NaN .* 'scene011'.* 7 s ahead"),
        (lambda c: c | {"mean": c["mean"][..., :2]}, r"shape \(6, 10, 3\), but .* \(6, 10, 2\)"),
        (lambda c: {k: x for k, x in c.items() if k != "viewing"}, "no array 'viewing'"),
        (lambda c: c | {"video": c["video"].astype(object)}, "not as objects"),
    ],
)
def test_bad_predictions_are_refused_and_change_nothing(predicted, workdir, flags, change, message):
    before = contents(workdir)
    with pytest.raises(InputError, match=message):
        score(change(predicted), workdir, flags)
    assert contents(workdir) == before


@pytest.mark.parametrize("name", ["=cmd()", "../up", "seq2seq"])
def test_a_name_is_plain_and_its_own(predicted, flags, tmp_path, name):
    with pytest.raises(InputError, match="--name"):
        score(predicted, tmp_path / "out", flags, name=name)


def test_predictions_are_scored_on_the_validation_videos_if_the_config_says_so(flags, tmp_path):
    flags = [*flags, "--config.eval.split=validation"]
    arguments = argparse.Namespace(test_set="simulated", split=None, out=tmp_path / "w.npz")
    windows.main(load_config("quickstart", flags), arguments)
    given = np.load(tmp_path / "w.npz")
    assert set(given["video"]) == {"scene009"}
    keys = {key: given[key] for key in ("video", "viewer", "viewing", "start")}
    score(keys | {"mean": given["future"].mean(axis=2)}, tmp_path / "new", flags)
    assert {row["test_set"] for row in rows(tmp_path / "new")} == {"simulated_validation"}
    assert_allclose(values(tmp_path / "new", model="mine", metric="mse"), 0, atol=1e-6)

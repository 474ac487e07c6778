"""The whole path, on a very small simulated audience."""

import json
import re

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fovjax
from experiments._run.workdir import Workdir
from fovjax import exports
from fovjax.errors import InputError
from fovjax.evaluation import stored
from fovjax.evaluation.forecasting import Forecaster
from fovjax.evaluation.metrics import METRICS
from fovjax.training.sweep import CompiledSweep
from tests.arrays import assert_allclose
from tests.builders import raw
from tests.launcher.tiny import again, contents, launch, page, python, rows, values
from tfds_builders import Shanghai, Simulated

pytestmark = [pytest.mark.usefixtures("no_figures"), pytest.mark.slow]


def test_what_a_person_sees(first):
    path, done = first
    assert "Simulated audience: 6 test windows" in done.stdout
    assert "seq2seq diverged with seed 1, learning rate 1e+30" in done.stdout
    assert "windows/s" in done.stderr
    assert re.match(r"Running on \d CPU devices?\.\n", done.stderr)
    assert {row["learning_rate"] for row in rows(path)} == {"", "0.01"}
    assert all(x in page(path) for x in ("simulated viewers", "Calibration", "Video scene011"))
    assert json.loads((path / "config.json").read_text())["train"]["steps"] == 6


def test_tensorboard_reads_the_learning_curves(first):
    logs = EventAccumulator(str(first[0] / "tensorboard/seq2seq")).Reload()
    logged = logs.Scalars("validation_loss/seed_0_lr_0.01_horizon_10")
    curves = stored.load(Workdir(first[0]).scores("seq2seq")).result.curves
    assert [x.step for x in logged] == curves.steps.tolist()
    assert [x.value for x in logged] == curves.validation[0].tolist()


@pytest.mark.parametrize("name", ["persistence", "seq2seq"])
def test_an_export_describes_itself_and_reloads_to_its_scores(first, cache, name):
    predictor = fovjax.load(first[0] / "export" / name)
    export, test = (
        predictor.export,
        Simulated(videos=12, viewers=3, seconds=20, data_dir=cache).traces("test"),
    )
    table = fovjax.evaluate({name: predictor}, test)
    overall = table[table["second"].isna() & table["metric"].isin(METRICS)]["value"]
    said = [row["value"] for row in export.description["scores"] if row["metric"] in METRICS]
    assert_allclose(overall, said, 1e-5)
    assert export.description["data"]["simulated"]["validation_videos"] == ["scene009"]
    assert (export.spread[:, 1:] >= export.spread[:, :-1]).all()


def test_a_bad_export_is_refused(workdir):
    path = workdir / "export/seq2seq/export.json"
    description = json.loads(path.read_text())
    for change, message in [
        ({"format_version": 99}, "format version 99"),
        ({"settings": {"width": 3}}, "damaged"),
        ({"model": "os.system"}, "Unknown model"),
        ({"model": "os:system"}, "never imports"),
        ({"digest": "0"}, "not the ones that were saved"),
    ]:
        path.write_text(json.dumps(description | change))
        with pytest.raises(InputError, match=message):
            exports.load(path.parent)
    with pytest.raises(InputError, match="not an export"):
        exports.load(workdir / "typo")
    assert not (workdir / "typo").exists()


def test_other_eval_settings_and_models_only_rescore_and_lose_nothing(workdir, flags, monkeypatch):
    before = [row for row in rows(workdir) if row["metric"] == "mse"]
    monkeypatch.delattr(CompiledSweep, "advance")
    again(workdir, flags, "--config.eval.alphas=1.1", "--config.models=average")
    after = [row for row in rows(workdir) if row["metric"] == "mse" and row["model"] != "average"]
    assert {row["audience"] for row in rows(workdir, model="average")} == {"all", *"0125", "10"}
    assert values(workdir, model="average", audience="2", metric="mse") == values(
        workdir, model="average", audience="all", metric="mse"
    )
    assert_allclose(*([float(row["value"]) for row in r] for r in (after, before)), 1e-5)
    assert {row["alpha"] for row in rows(workdir)} == {"", "1.1"}
    assert (workdir / "export/average/export.json").exists()


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        (["sweep.seeds=5"], "sweep.seeds"),
        (["train.steps=7"], "train.steps"),
        (["protocol.history=1"], "protocol.history"),
        (["protocol.test_videos.simulated=scene000"], "protocol.test_videos.simulated"),
        (["per_model.seq2seq.width=7"], "per_model.seq2seq.width"),
        (["data.simulated.seed=1", "models=knn"], "data.simulated.seed"),
    ],
)
def test_another_fingerprint_is_refused_and_nothing_changes(workdir, flags, changes, key):
    before = contents(workdir)
    with pytest.raises(InputError, match=key):
        again(workdir, flags, *(f"--config.{change}" for change in changes))
    assert contents(workdir) == before


def test_the_same_command_again_trains_and_scores_nothing(workdir, flags, monkeypatch):
    before = rows(workdir)
    monkeypatch.delattr(CompiledSweep, "advance")
    monkeypatch.delattr(Forecaster, "of_model")
    again(workdir, flags)
    assert rows(workdir) == before


def test_adding_a_model_trains_only_that_model(workdir, flags, capsys):
    before = contents(workdir / "checkpoints/seq2seq"), rows(workdir, model="seq2seq")
    again(workdir, flags, "--config.models=seq2seq,tests.own_models:Noisy")
    assert [x for x in capsys.readouterr().err.splitlines() if "compiling" in x] == [
        "Noisy: compiling a sweep of 4"
    ]
    assert (contents(workdir / "checkpoints/seq2seq"), rows(workdir, model="seq2seq")) == before


def test_a_folder_with_someones_own_files_is_refused(tmp_path, flags):
    raw.write(tmp_path / "figures/mine.png", "mine")
    with pytest.raises(InputError, match="figures would be overwritten"):
        again(tmp_path, flags)
    assert (tmp_path / "figures/mine.png").read_text() == "mine"


def test_two_launchers_cannot_share_a_workdir(workdir, flags):
    with (
        Workdir(workdir).locked(),
        pytest.raises(InputError, match=r"Another launcher.*delete.*\.lock"),
    ):
        again(workdir, flags)


def assert_one_message(done, *words):
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert all(word in done.stderr.splitlines()[-1] for word in words), done.stderr


def test_a_fall_back_to_the_cpu_is_not_silenced(tmp_path):
    with_a_gpu = (
        "import runpy; from jax._src import hardware_utils; "
        "hardware_utils.has_visible_nvidia_gpu = lambda: True; "
        "runpy.run_module('experiments.launch', run_name='__main__')"
    )
    flags = "--config=table1", f"--config.data.raw_dir={tmp_path}", f"--workdir={tmp_path}"
    done = python("-c", with_a_gpu, *flags, JAX_PLATFORMS="", TFDS_DATA_DIR=str(tmp_path))
    assert done.stderr.count("Falling back to cpu") == 1


def test_a_bucket_is_not_taken_for_a_local_workdir(tmp_path):
    done = launch("--config=quickstart", "--workdir=gs://bucket/run", cwd=tmp_path)
    assert done.returncode != 0
    assert "gs://bucket/run is a URL" in done.stderr
    assert not list(tmp_path.iterdir())


def test_missing_data_is_one_message(tmp_path):
    out = tmp_path / "out"
    nowhere = f"--config.data.raw_dir={tmp_path}", f"--config.data.cache_dir={tmp_path}"
    done = launch("--config=table1", *nowhere, f"--workdir={out}")
    assert_one_message(done, "github.com/xuyanyu-shh", str(tmp_path / "shanghai"))
    assert not out.exists()


def test_a_broken_raw_file_is_one_message(tmp_path):
    path = raw.write(raw.smallest(Shanghai, tmp_path / "shanghai"), raw.shanghai_rows([0.5, "x"]))
    done = launch(
        "--config=table1",
        "--config.eval.test_sets=shanghai",
        f"--config.data.raw_dir={tmp_path}",
        f"--config.data.cache_dir={tmp_path / 'cache'}",
        f"--workdir={tmp_path / 'out'}",
    )
    assert_one_message(done, f"{path}, line 2")

"""Other workdirs, other protocols, fine-tuning, and videos that a model has seen."""

import shutil

import numpy as np
import pytest

import fovjax
from fovjax import InputError, exports
from fovjax.evaluation.forecasting import Forecaster
from tests.arrays import assert_allclose
from tests.launcher.tiny import again, as_flags, contents, page, rows, values

pytestmark = [pytest.mark.usefixtures("no_figures"), pytest.mark.slow]


def test_another_workdirs_models_join_the_report_untouched(workdir, flags, tmp_path, monkeypatch):
    before, mine = contents(workdir), ["--config.models=persistence", f"--config.compare={workdir}"]
    with monkeypatch.context() as patch:
        again(tmp_path / "a", flags, *mine[:1])
        patch.delattr(Forecaster, "of_model")  # The stored scores hold.
        again(tmp_path / "a", flags, *mine)
    assert rows(tmp_path / "a") == rows(workdir)

    again(tmp_path / "a", flags, *mine, "--config.protocol.stride=5")  # Now they do not.
    assert {(x["protocol"], x["windows"]) for x in rows(tmp_path / "a", second="")} == {
        ("10s_to_10s_stride_5", "12")
    }
    assert contents(workdir) == before

    with pytest.raises(InputError, match="never mixes protocols"):
        again(tmp_path / "b", flags, *mine, "--config.protocol.ahead=5")
    with pytest.raises(InputError, match="not a workdir"):
        again(tmp_path / "b", flags, f"--config.compare={tmp_path / 'typo'}")


def test_two_models_of_one_name_are_told_apart(workdir, first, flags):
    again(workdir, flags, f"--config.compare={first[0]}")
    assert rows(workdir, model="seq2seq@my_run")
    again(workdir, flags)
    assert {row["model"] for row in rows(workdir)} == {"persistence", "seq2seq"}


def test_a_model_is_not_scored_on_its_training_videos_unless_that_is_marked(
    workdir, flags, tmp_path
):
    seen = [
        "--config.models=persistence",
        f"--config.compare={workdir}",
        "--config.protocol.test_videos.simulated=scene000,scene011",
    ]
    with pytest.raises(
        InputError, match=r"seq2seq was trained .* 1 of the 2 .* 'scene000'.*allow_seen"
    ):
        again(tmp_path / "out", flags, *seen)
    again(tmp_path / "out", flags, *seen, "--config.eval.allow_seen=True")
    marks = {(x["model"], x["contaminated"]) for x in rows(tmp_path / "out")}
    assert marks == {("persistence", ""), ("seq2seq", "yes")}
    assert "seq2seq [saw these videos]" in page(tmp_path / "out")


def test_a_shorter_protocol_reaches_the_results_and_the_export(flags, tmp_path):
    short = {"protocol.history": 1, "protocol.ahead": 5, "protocol.stride": 1, "models": "seq2seq"}
    again(tmp_path, flags, *as_flags(short))
    assert {row["protocol"] for row in rows(tmp_path)} == {"1s_to_5s_stride_1"}
    instants = {str(k / 5) for k in range(1, 26)}
    assert {row["second"] for row in rows(tmp_path)} == {"", *"12345", *instants}
    assert "1 to 5 s ahead" in page(tmp_path)
    time, predict = np.arange(100) / 10, fovjax.load(tmp_path / "export/seq2seq").predict
    a, b = (predict(fovjax.Trace(time, 20 + turn * (time < 8), 0 * time)).mean for turn in (0, 90))
    assert a.shape == (5, 3)
    assert_allclose(a, b)


def test_fine_tuning_starts_from_the_export_and_inherits_what_it_has_seen(workdir, flags, tmp_path):
    start = workdir / "export/seq2seq"
    tuning = [
        f"--config.init_from={start}",
        "--config.sweep.learning_rates=1e-9",
    ]
    with pytest.raises(InputError, match=r"per_model\.seq2seq\.width = 32, not 9"):
        again(tmp_path / "out", flags, *tuning, "--config.per_model.seq2seq.width=9")
    with pytest.raises(InputError, match="trained or validated on"):
        again(tmp_path / "out", flags, *tuning, "--config.protocol.test_videos.simulated=scene000")

    again(tmp_path / "out", flags, *tuning)
    best = str(exports.describe(start)["seed"])
    tuned = values(tmp_path / "out", seed="0", metric="mse")
    assert_allclose(tuned, values(workdir, seed=best, metric="mse"), 1e-4)
    with pytest.raises(InputError, match="another start"):
        again(tmp_path / "out", flags, *tuning[1:])


def test_scores_outlive_their_checkpoints(workdir, flags, tmp_path):
    for folder in workdir.glob("checkpoints/seq2seq/[0-9]*"):
        shutil.rmtree(folder)
    mine = ["--config.models=persistence", f"--config.compare={workdir}"]
    again(tmp_path / "out", flags, *mine)
    assert rows(tmp_path / "out") == rows(workdir)
    again(tmp_path / "out", flags, *mine, "--config.protocol.stride=5")
    assert "seq2seq is left out" in page(tmp_path / "out")

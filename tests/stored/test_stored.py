"""Files as earlier releases wrote them. They must keep opening, so never write them again.

`v1` and `v2` are parts of workdirs of tiny models, trained on simulated traces. Beside each export
is what it forecast for `scene` when it was written.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fovjax
from fovjax import exports
from fovjax.saliency import maps
from fovjax.training.sweep import CompiledSweep
from tests.launcher.tiny import again, rows, tiny_flags

HERE = Path(__file__).parent


def scene():
    time = np.arange(600) / 30
    return [
        fovjax.Trace(time, 50 * k + 40 * np.sin(time / (k + 1)), 20 * np.cos(time + k), k)
        for k in range(3)
    ]


@pytest.mark.parametrize(
    "export",
    [
        *(f"v1/export/{name}" for name in ("seq2seq", "convlstm")),
        *(f"v2/export/{name}" for name in ("crowd", "mlp_mixing", "ame_location", "ame_hidden")),
    ],
)
def test_an_export_predicts_as_it_did(export):
    me, *others = scene()
    forecast = fovjax.load(HERE / export).predict(me, fovjax.Audience(others), 10.0)
    assert_allclose(forecast.mean, json.loads((HERE / f"{export}.json").read_text()), atol=1e-4)


def test_a_workdir_of_version_1_resumes_without_training(tmp_path, monkeypatch):
    workdir = shutil.copytree(
        HERE / "v1", tmp_path / "v1", ignore=shutil.ignore_patterns("convlstm*")
    )
    before = fovjax.load(workdir / "export/seq2seq").export.description["scores"]
    monkeypatch.delattr(CompiledSweep, "advance")
    monkeypatch.setattr("fovjax.report.page._save", lambda plots, folder: [])
    changes = {
        "models": "seq2seq",
        "sweep.seeds": 0,
        "train.steps": 8,
        "per_model.seq2seq.width": 2,
    }
    again(workdir, tiny_flags(tmp_path / "cache", **changes))
    after = [float(row["value"]) for row in rows(workdir, second="")[: len(before)]]
    assert_allclose(after, [row["value"] for row in before], rtol=1e-4)


def test_a_half_finished_sweep_of_version_2_ends_as_it_would_have(tmp_path, monkeypatch, capsys):
    shutil.copytree(HERE / "v2/checkpoints", tmp_path / "out/checkpoints")
    monkeypatch.setattr("fovjax.report.page._save", lambda plots, folder: [])
    changes = {"models": "ame_location", "train.steps": 8, "per_model.ame_location.width": 2}
    again(tmp_path / "out", tiny_flags(tmp_path / "cache", **changes))
    assert "resume at step 4" in capsys.readouterr().err
    now, unbroken = (
        exports.load(x / "export/ame_location") for x in (tmp_path / "out", HERE / "v2")
    )
    for name, expected in unbroken.params.items():
        assert_allclose(now.params[name], expected, atol=1e-5)
    scores = ([row["value"] for row in x.description["scores"]] for x in (now, unbroken))
    assert_allclose(*scores, rtol=1e-4)


def test_saliency_maps_of_version_1():
    time, stored = maps.read(HERE / "v1/maps.npz")
    assert time.tolist() == [0, 0.5]
    assert stored.mean(axis=(1, 2)).tolist() == [0, 255]

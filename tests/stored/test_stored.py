"""Files as earlier releases wrote them. They must keep opening, so never write them again.

`v1` and `v2` are parts of workdirs of tiny models, trained on simulated traces. Beside each export
is what it forecast for `scene` when it was written. `v2/workdir` is a whole workdir, with scores
and with outside predictions, whose format there is version 1. `v3` is its `seq2seq` as an
export of version 3, beside the checkpoints of a sweep that grew. `v2/scores` and `v3/scores`
have scores of those versions. `v3` also has the last `crowd` without paths and a `knn`. `v4` is a
workdir of `knn`, whose spread has a response, and of a `crowd` with paths. `v4/workdir` is a
whole workdir of commit 9c12629, with scores of plans. `v5` is of the model `Noisy`, and
`v6` of a live `crowd` at a lead of 2 s. `v1/stream.json` is of a test
pattern. Each `audience.npz` is `stored_audience` below.
"""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fovjax
from experiments._config.flags import load_config
from experiments._run import report
from experiments._run.entry import finished_states
from experiments._run.fingerprint import Fingerprint
from experiments._run.workdir import Workdir
from experiments.score import add_predictions
from fovjax import exports, models
from fovjax.data import protocol, provenance, simulation
from fovjax.evaluation import stored
from fovjax.evaluation.metrics import METRICS
from fovjax.evaluation.results import to_csv
from fovjax.saliency import maps
from fovjax.streaming.stream import Stream
from fovjax.training import checkpoints
from fovjax.training.run import RunState
from fovjax.training.sweep import CompiledSweep
from tests.arrays import assert_allclose
from tests.data.copies import copied
from tests.launcher.tiny import again, rows, tiny_flags
from tests.own_models import Noisy

HERE = Path(__file__).parent


def of_seconds(scores):
    """The values of the six metrics. Those of tiles change when a spread is fitted again."""
    return [float(row["value"]) for row in scores if row["metric"] in METRICS]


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
        *("v3/export/crowd", "v4/export/crowd", "v6/export/crowd"),
    ],
)
def test_an_export_predicts_as_it_did(export):
    me, *others = scene()
    forecast = fovjax.load(HERE / export).predict(me, fovjax.Audience(others), 10.0)
    assert_allclose(forecast.mean, json.loads((HERE / f"{export}.json").read_text()), atol=1e-4)


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_half_finished_sweep_of_version_2_ends_as_it_would_have(tmp_path, monkeypatch, capsys):
    shutil.copytree(HERE / "v2/checkpoints", tmp_path / "out/checkpoints")
    monkeypatch.setattr("fovjax.report.page._save", lambda plots, folder: [])
    changes = {"models": "ame_location", "train.steps": 8, "eval.audiences": "0,"}
    changes["per_model.ame_location.width"] = 2
    again(tmp_path / "out", tiny_flags(tmp_path / "cache", **changes))
    assert "resume at step 4" in capsys.readouterr().err
    now, unbroken = (
        exports.load(x / "export/ame_location") for x in (tmp_path / "out", HERE / "v2")
    )
    for name, expected in unbroken.params.items():
        assert_allclose(now.params[name], expected, atol=1e-5)
    scores = (of_seconds(x.description["scores"]) for x in (now, unbroken))
    assert_allclose(*scores, rtol=1e-4)


@pytest.mark.parametrize(
    ("folder", "knows_renamed", "knows_mirrored"),
    [("v1", 0, 0), ("v2/workdir", 1, 0), ("v3", 1, 1)],
)
def test_an_export_recognises_the_videos_that_it_did(folder, knows_renamed, knows_mirrored):
    seen = exports.load(HERE / folder / "export/seq2seq").description.data

    def count(video, signs):
        copies = [
            x._replace(video=video, track=x.track._replace(directions=x.track.directions * signs))
            for x in simulation.simulate(0, 0, 3, 20)
        ]
        return len(provenance.seen_videos(seen, "custom", provenance.trace_checksums(copies)))

    assert count("scene000", [1, 1, 1]) == 1
    assert count("renamed", [1, 1, 1]) == knows_renamed
    assert count("renamed", [1, -1, 1]) == knows_mirrored


def test_saliency_maps_of_version_1():
    time, saliency = maps.read(HERE / "v1/maps.npz")
    assert time.tolist() == [0, 0.5]
    assert saliency.mean(axis=(1, 2)).tolist() == [0, 255]


@pytest.mark.slow
def test_a_workdir_of_version_2_reruns_without_training_or_losing_a_row(tmp_path, monkeypatch):
    workdir = shutil.copytree(HERE / "v2/workdir", tmp_path / "out")
    monkeypatch.delattr(CompiledSweep, "advance")
    monkeypatch.setattr("fovjax.report.page._save", lambda plots, folder: [])
    changes = {"sweep.seeds": 0, "train.steps": 8, "per_model.seq2seq.width": 2}
    flags, before = tiny_flags(tmp_path / "cache", **changes), rows(workdir)
    assert rows(workdir, model="mine")

    def assert_no_row_is_lost():
        after = [row for row in rows(workdir) if row["model"] != "more"]
        later = "instant_error", "plan_quality", "oracle_quality"  # These rows are new.
        after = [row for row in after if not row["metric"].startswith(later)]
        new = {"value": "", "settings": ""}
        assert [row | {"value": ""} for row in after] == [row | new for row in before]
        assert_allclose(of_seconds(after), of_seconds(before), atol=2e-3)

    # More predictions join the old scores and the old index, and then the launcher runs again.
    config, predictions = load_config("quickstart", flags), tmp_path / "p.npz"
    keys = itertools.product(["scene010", "scene011"], simulation.simulate(0, 0, 3, 20))
    video, viewer = zip(*((video, viewing.viewer) for video, viewing in keys), strict=True)
    content = {"viewing": [0] * 6, "start": [10] * 6, "mean": np.ones((6, 10, 3))}
    np.savez(predictions, video=video, viewer=viewer, **content)
    add_predictions(config, Workdir(workdir), "simulated", predictions, "more")
    assert_no_row_is_lost()
    again(workdir, flags)
    assert_no_row_is_lost()
    assert rows(workdir, model="more")


def test_scores_of_version_1_open_whole():
    results = [
        stored.load(HERE / f"v2/workdir/scores/{name}.msgpack").result
        for name in ("persistence", "seq2seq", "mine")
    ]
    header, *lines = (HERE / "v2/workdir/results.csv").read_text().splitlines()
    assert to_csv(results, "paper").splitlines() == [
        f"{header},settings",
        *(f"{x}," for x in lines),
    ]


def test_scores_of_version_3_open_with_a_users_metric_and_each_window():
    workdir = Workdir(HERE / "v3")
    (scores,) = stored.load(workdir.scores("persistence")).result.scores.values()
    column = [x.metric for x in scores.columns].index("within_30")
    assert_allclose(scores.overall(scores.columns[column], 10), 0.4889, atol=1e-4)
    assert_allclose(scores.by_window.values[0, :, column].mean(), 0.4889, atol=1e-4)
    assert scores.codes["within_30"].shapes == [[10, 6]]
    assert report.read_index(workdir).context.reference == "persistence"


def test_scores_of_version_2_open_whole():
    (scores,) = stored.load(HERE / "v2/scores/persistence.msgpack").result.scores.values()
    assert_allclose(scores.overall(scores.columns[0], 10), 0.9461, atol=1e-4)
    assert (scores.codes, scores.by_window) == ({}, None)


def test_version_1_of_scores_knows_its_conditions_and_no_others():
    digest = stored.load(HERE / "v2/workdir/scores/mine.msgpack").conditions["simulated"]
    facts = "2e9f4c00f1bb0526", ["scene010", "scene011"], protocol.TEST, 64
    assert stored.agree(digest, stored.conditions_of(*facts, (1.0, 1.25)))
    assert not stored.agree(digest, stored.conditions_of(*facts, (1.0,)))
    assert not stored.agree(digest, None)


def test_a_checkpoint_of_version_2_is_not_trusted_without_its_digest(tmp_path):
    folder = shutil.copytree(HERE / "v2/checkpoints/ame_location/4", tmp_path / "4")
    (folder / "digest").unlink()
    with pytest.raises(fovjax.InputError, match="digest is missing"):
        checkpoints.read(folder, RunState(*[np.zeros(1)] * len(RunState._fields)))


def last_states(home, fingerprint, model):
    folder = home.checkpoints(fingerprint.name)
    return finished_states(fingerprint.job(model, folder, False, {}))


def test_checkpoints_of_version_3_open_with_all_their_parts():
    home = Workdir(HERE / "v3")
    (fingerprint,) = home.fingerprints()
    model = models.build("seq2seq", fingerprint.settings)
    assert [len(state.round) for state in last_states(home, fingerprint, model)] == [1, 2]
    assert [x.settings["weight_decay"] for x in fingerprint.members] == [0, 0.1, 0.2]


@pytest.mark.parametrize("export", ["v3/export/knn", "v4/export/knn"])
def test_a_spread_gives_the_tiles_that_it_did(export):
    me, *others = scene()
    tiles = fovjax.load(HERE / export).predict(me, fovjax.Audience(others), 10.0).tiles(2, 3)
    assert_allclose(tiles, json.loads((HERE / f"{export}.json").read_text()), atol=1e-4)


def test_a_crowd_of_version_3_has_no_paths_in_its_fingerprint():
    assert Fingerprint.read(HERE / "v3/crowd_fingerprint.json").settings["paths"] is False


def test_version_4_has_scores_of_instants_and_a_crowd_with_paths():
    home = Workdir(HERE / "v4")
    assert [x.settings.get("paths") for x in home.fingerprints()] == [None, True]
    parts = stored.load(home.scores("crowd")).result.with_everyone
    (timed,) = (scores for key, scores in parts.items() if key.kind == "instants")
    assert [x.metric for x in timed.columns] == ["instant_error", "instant_error_best_of_5"]
    assert timed.counts.shape == (2, 50)


def test_scores_of_version_4_open_whole():
    home = Workdir(HERE / "v4/workdir")
    results = [stored.load(home.scores(name)).result for name in ("knn", "ame_location")]
    assert to_csv(results, "paper") == (home.path / "results.csv").read_text()


@pytest.mark.slow
def test_a_workdir_of_version_4_is_scored_again_to_the_same_rows(tmp_path, monkeypatch):
    workdir = shutil.copytree(HERE / "v4/workdir", tmp_path / "out")
    before = rows(workdir)
    monkeypatch.delattr(CompiledSweep, "advance")
    monkeypatch.setattr("fovjax.report.page._save", lambda plots, folder: [])
    changes = {"models": "knn,ame_location", "train.steps": 8, "eval.audiences": "0,"}
    again(workdir, tiny_flags(tmp_path / "cache", **changes, **{"per_model.ame_location.width": 2}))
    after = rows(workdir)
    assert [row | {"value": ""} for row in after] == [row | {"value": ""} for row in before]
    assert_allclose(of_seconds(after), of_seconds(before), 1e-5, 1e-5)
    # With six windows, one tile more or less changes a mean by this much.
    assert_allclose(*([float(row["value"]) for row in x] for x in (after, before)), atol=0.02)
    old, new = (stored.load(Workdir(x).scores("knn")) for x in (HERE / "v4/workdir", workdir))
    assert new.origin != old.origin


def test_version_5_has_passages_and_what_a_model_computes():
    home = Workdir(HERE / "v5")
    (fingerprint,) = home.fingerprints()
    assert len(fingerprint.computes) == 1
    assert last_states(home, fingerprint, Noisy())
    seen = exports.load(home.export("Noisy"), Noisy).description.data
    clip = [copied(x, samples=slice(30, None), shift=-1) for x in simulation.simulate(0, 0, 3, 20)]
    assert provenance.seen_videos(seen, "custom", provenance.trace_checksums(clip))


def test_version_6_has_a_live_crowd_and_its_lead():
    home = Workdir(HERE / "v6")
    (fingerprint,) = home.fingerprints()
    assert last_states(home, fingerprint, models.build("crowd", fingerprint.settings))
    export = exports.load(home.export("crowd"))
    assert (export.model.live, export.description.audience_lead) == (True, 2)
    result = stored.load(home.scores("crowd")).result
    assert to_csv([result], "paper_lead_2s") == (home.path / "results.csv").read_text()


def stored_audience():
    time = np.r_[np.arange(40) / 4, 14 + np.arange(40) / 4]
    ids = {"a": "a", "a#2": "a", "b": None}
    traces = (fovjax.Trace(time, k * time, time, ids[key]) for k, key in enumerate(ids, 1))
    return fovjax.Audience(dict(zip(ids, traces, strict=True)))


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_audience_opens_and_still_knows_its_viewers(version):
    opened = fovjax.Audience.load(Path(__file__).parent / version / "audience.npz")
    for viewer, others in ((None, 3), ("a", 1), ("b", 2)):
        found = opened.slice(12, viewer)
        assert_allclose(found, stored_audience().slice(12, viewer), atol=1)
        assert (found[..., 1].max(axis=1) > 0).sum() == others


def test_a_stream_of_version_1_opens_whole():
    stream = Stream.load(HERE / "v1")
    assert (stream.span(2), len(stream.layout), stream.has_sound) == ((4, 4.02), 2, True)
    assert stream.bits.shape == stream.errors.shape == (3, 2, 1)
    assert stream.untiled_bits.shape == stream.untiled_errors.shape[:2] == (3, 2)

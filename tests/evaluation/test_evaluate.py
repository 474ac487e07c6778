"""`fovjax.evaluate`, and the command that is built on it."""

import csv
import dataclasses
import logging

import numpy as np
import pandas as pd
import pytest

import fovjax
from fovjax import exports, models
from fovjax.cli import main
from fovjax.data import protocol, provenance
from fovjax.data.origins import Origin, origins_of
from fovjax.data.provenance import DataRecord
from fovjax.evaluation import results
from fovjax.evaluation.contamination import Exposure, contaminated
from fovjax.traces.resampled import as_traces
from fovjax.traces.trace import as_viewings
from tests.arrays import assert_allclose
from tests.helpers import random_params, tiny, wandering
from tests.launcher.tiny import page, rows, values

TIME = np.arange(20.0 * 30) / 30
# Everyone looks at 0 for 10 s. Then one viewer turns to 60°, and two to 180°.
TRACES = {
    video: {
        f"p{k}": fovjax.Trace(TIME, np.where(TIME < 10, 0, lon), 0 * TIME)
        for k, lon in enumerate((60, 180, 180))
    }
    for video in ("a", "b")
}


def predictor(model, params, **fields):
    description = exports.Description.of(model, **fields)
    return fovjax.Predictor(exports.Export(description, model, params, exports.load("knn").spread))


def test_the_table_is_results_csv_and_nothing_is_printed(capsys, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("fovjax"), "handlers", [caplog.handler])
    table = fovjax.evaluate(
        {"still": fovjax.load("persistence"), "knn": fovjax.load("knn")}, TRACES
    )
    assert isinstance(table, pd.DataFrame)
    mse = table.query("metric == 'mse' and second == 5 and audience == 'all'")
    assert mse[["model", "test_set", "windows", "protocol"]].to_numpy().tolist() == [
        ["still", "custom", 6, "paper"],
        ["knn", "custom", 6, "paper"],
    ]
    # Traces that carry no id are different people, by their keys, and so each other's audience.
    assert_allclose(mse["value"], [(1 + 4 + 4) / 3, (3 + 0.75 + 0.75) / 3], rtol=1e-4)
    assert capsys.readouterr() == ("", "")
    assert "knn: scoring 6 windows" in caplog.text


@pytest.mark.parametrize(
    ("name", "fields", "options", "message"),
    [
        ("seq2seq", {"history": 2}, {}, "trained on 2 s of history: give history=2"),
        ("convlstm_saliency", {}, {}, "needs saliency maps: give saliency=DIR"),
        (
            "seq2seq",
            {"data": {"custom": DataRecord(train_videos=["b"])}},
            {},
            "'b'.*allow_seen=True",
        ),
        ("seq2seq", {}, {"stride": 0}, "`stride` of at least 0.1 s"),
        ("seq2seq", {}, {"ahead": 11}, "`ahead` of 1 to 10 whole seconds"),
    ],
)
def test_what_cannot_be_scored_is_refused(name, fields, options, message):
    model = tiny(name)
    with pytest.raises(fovjax.InputError, match=message):
        fovjax.evaluate({"m": predictor(model, random_params(model), **fields)}, TRACES, **options)


@pytest.mark.slow
def test_the_command_scores_a_users_own_baseline_and_keeps_names_as_text(tmp_path, capsys):
    names = ["<script>x</script>", "../../up", "$\\frac{$", "\x1b[2J"]
    with (tmp_path / "t.csv").open("w", newline="") as file:
        samples = ([n, p, t, 10 * t * p, 0] for n in names for p in range(3) for t in range(14))
        csv.writer(file).writerows([["video", "viewer", "time", "lon", "lat"], *samples])
    nearest = models.build("knn", {"k": 1})
    own = dataclasses.replace(exports.load("knn"), description=exports.Description.of(nearest))
    exports.save(own, tmp_path / "export/knn")

    out, mine = tmp_path / "out", str(tmp_path / "export/knn")
    main(["inspect", str(tmp_path / "t.csv"), "--plot", str(out / "where.png")])
    main(["evaluate", str(tmp_path / "t.csv"), "--out", str(out), "--model", "knn", mine])
    printed = capsys.readouterr()
    assert f"knn@2 is {mine}" in printed.err
    assert {row["model"] for row in rows(out)} == {"persistence", "knn", "average", "knn@2"}
    shipped, users = (values(out, model=x, metric="mse", audience="all") for x in ("knn", "knn@2"))
    assert np.abs(np.subtract(shipped, users)).max() > 0.1

    assert "\x1b" not in printed.out
    assert "<script" not in page(out)
    assert "&lt;script" in page(out)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["export", "out", "t.csv"]


def of_set(name, *videos):
    """Traces as a builder gives them, of viewers who are unlike those of any other set."""
    seed = sum(map(ord, name))
    viewings = (wandering("p", 100 * seed + ord(video), video=video) for video in videos)
    return as_traces(viewings, Origin(name))


def test_an_id_gives_a_video_away_only_within_its_data_set():
    splits = of_set("lake", "a") | of_set("town", "b"), of_set("town", "a")
    seen = provenance.recorded({}, *((as_viewings(x), origins_of(x)) for x in splits))
    assert [(x.train_videos, x.validation_videos) for x in seen.values()] == [
        (["a"], []),
        (["b"], ["a"]),
    ]

    def is_seen(traces):
        windows = protocol.window_set(as_viewings(traces), protocol.TEST)
        windows = windows._replace(origins=origins_of(traces))
        return bool(Exposure.of(seen, results.TestSet("custom"), windows, False).videos)

    others = as_traces([wandering("q", 0, video="a")], Origin("lake"))
    assert not any(map(is_seen, [of_set("hill", "a", "b"), of_set("lake", "b"), TRACES]))
    assert is_seen(of_set("hill", "b") | others)
    assert is_seen({"renamed": splits[0]["a"]})


def test_maps_that_a_model_may_have_been_trained_with_do_not_serve_another_set(tmp_path):
    model, data = tiny("convlstm_saliency"), {"lake": DataRecord(train_videos=["a"])}
    trained = {"m": predictor(model, random_params(model), data=data)}
    with pytest.raises(fovjax.InputError, match="Both lake and town have a video 'a'"):
        fovjax.evaluate(trained, of_set("town", "a"), saliency=tmp_path)
    (tmp_path / "town").mkdir()
    with pytest.raises(fovjax.InputError, match=r"town.a\.npz is missing"):
        fovjax.evaluate(trained, of_set("town", "a"), saliency=tmp_path)


def test_rows_with_swapped_maps_are_marked_as_seen_too():
    windows = protocol.window_set(as_viewings(TRACES), protocol.TEST)
    tests = {results.TestSet("set", swapped_maps=swapped): windows for swapped in (False, True)}
    seen = {"set": DataRecord(train_videos=["a"])}
    exposures = {key: Exposure.of(seen, key, x, True) for key, x in tests.items()}
    assert contaminated("m", exposures, allowed=True) == list(tests)

"""A user's own metrics, the tables of videos and windows, and intervals against a reference."""

import dataclasses
import io
import logging
import sys
import types
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import fovjax
from experiments._config.flags import load_config
from experiments._run.workdir import Workdir
from experiments.score import add_predictions
from fovjax import InputError
from fovjax._runtime import progress
from fovjax.cli import main
from fovjax.evaluation import breakdown, fetching, metrics, results
from fovjax.evaluation.forecasting import Forecaster
from fovjax.evaluation.own_metrics import OwnMetrics, imported
from fovjax.evaluation.results import ModelInfo, Result, ScoreKey
from fovjax.evaluation.scores import Column, Scores, WindowScores
from fovjax.evaluation.table import ResultTable
from fovjax.training.recipe import BASELINE, Member
from tests import docs
from tests.arrays import assert_allclose
from tests.builders import raw
from tests.evaluation.scoring import SET
from tests.helpers import looking, pointing
from tests.launcher.tiny import again, page, rows, tiny_flags, values

# Everyone looks at 0 for 10 s and then turns. Some stop early, so that seconds are masked.
TURNS = {
    "=v": {"-p": (20, 20), "007": (60, 14), "q": (180, 20)},
    "w": {"-p": (0, 23), "q": (90, 12)},
}
LIMIT = 30


def trace(lon, seconds):
    time = np.arange(30.0 * seconds) / 30
    return fovjax.Trace(time, np.where(time < 10, 0, lon), 0 * time)


TRACES = {video: {p: trace(*turn) for p, turn in own.items()} for video, own in TURNS.items()}


def near(forecast, truth):
    return truth.average(truth.angles_to(forecast.mean) < LIMIT)


def lon_or_nan(forecast, truth):
    return jnp.abs(truth.lon).sum(axis=1) / truth.valid.sum(axis=1)


def overall(table, metric):
    return table[table["second"].isna() & (table["metric"] == metric)]["value"].item()


@pytest.fixture(scope="module")
def still():
    return {"still": fovjax.load("persistence")}


@pytest.fixture(scope="module")
def scores(still):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fetching, "MOST_WINDOWS", 3)  # The rest come in a second pass.
        return fovjax.evaluate(still, TRACES, metrics=[near, lon_or_nan], per_window=True)


def test_a_metric_is_scored_and_nan_in_masked_seconds_does_not_count(scores):
    assert_allclose(overall(scores, "near"), (10 + 10 + 3) / 39)
    assert_allclose(overall(scores, "lon_or_nan"), (200 + 240 + 1800 + 180) / 39, 1e-5)


def test_each_window_has_its_own_ids_and_values(scores):
    table = scores.by_window().query("metric == 'lon_or_nan'")
    found = table.groupby(["video", "viewer", "viewing", "time"])["value"].agg(["mean", "size"])
    assert found.round(2).apply(tuple, axis=1).to_dict() == {
        ("=v", "-p", 0, 10): (20, 10),
        ("=v", "007", 0, 10): (60, 4),
        ("=v", "q", 0, 10): (180, 10),
        ("w", "-p", 0, 10): (0, 10),
        ("w", "-p", 0, 20): (0, 3),
        ("w", "q", 0, 10): (90, 2),
    }


@pytest.mark.parametrize("by_second", [False, True])
def test_windows_average_to_videos_and_videos_to_the_overall_score(scores, by_second):
    keys = ["metric", "alpha", *["second"] * by_second]
    videos = scores.by_video(by_second).assign(total=lambda x: x["value"] * x["weight"])
    of_windows = scores.by_window().groupby(["video", *keys], dropna=False)["value"]
    of_videos = videos.groupby(["video", *keys], dropna=False)[["value", "weight"]].sum()
    assert_allclose(of_windows.agg(["mean", "size"]), of_videos, 1e-5, 1e-6)

    sums = videos.groupby(keys, dropna=False)[["total", "weight"]].sum()
    whole = scores[
        (scores["second"].notna() == by_second) & scores["metric"].isin(videos["metric"])
    ]
    expected = whole.groupby(keys, dropna=False)["value"].sum()
    assert_allclose(sums["total"] / sums["weight"], expected, 1e-6)


def test_an_edit_in_a_notebook_is_scored_and_only_it_is_compiled(
    scores, still, monkeypatch, caplog
):
    monkeypatch.setattr(logging.getLogger("fovjax"), "handlers", [caplog.handler])
    monkeypatch.setitem(globals(), "LIMIT", 100)  # The function object is the same as before.
    own = {"near": near, "lon_or_nan": lambda forecast, truth: 1 / truth.lon[:, 0]}
    jax.config.update("jax_log_compiles", True)  # A `with` would not reach the compiling threads.
    try:
        edited = fovjax.evaluate(still, TRACES, metrics=own, per_window=True)
    finally:
        jax.config.update("jax_log_compiles", False)
    assert_allclose(overall(edited, "near"), 29 / 39)
    assert "Compiling jit(_measure_own)" in caplog.text
    assert "Compiling jit(measure)" not in caplog.text
    assert "still: the metric lon_or_nan is NaN or infinite" in caplog.text
    broken = edited.by_video().query("metric == 'lon_or_nan'")
    assert broken[broken["value"].isna()]["video"].tolist() == ["w"]


def test_the_truth_summarises_its_valid_frames():
    directions, valid = looking(40, 10)
    truth = fovjax.Truth(directions.at[:, :5].set(0), valid.at[:, :5].set(False))
    assert_allclose(
        [truth.average(truth.lon), truth.average(truth.lat)], [[40] * 10, [10] * 10], 1e-5
    )
    assert_allclose(truth.mean, directions[:, 0], 1e-5)
    assert_allclose(truth.std, 0, atol=1e-6)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"m": lambda f, t: f.mean.sum()}, r"'m' must return .* \(10,\).* float32 of shape \(\)"),
        ({"m": lambda f, t: t.lon}, r"shape \(10, 30\)\. truth\.average"),
        ({"m": lambda f, t: None}, "returned NoneType"),
        ({"m": lambda f, t: np.arccos(f.mean[:, 0])}, "'m' is compiled by JAX.* jax.numpy"),
        ({"m": lambda f, t: f.mean[:, 0] if t.valid.all() else 0}, "jnp.where in place of `if`"),
        ({"m": lambda f, t: f.logits}, "failed on a forecast of the type Moments: AttributeError"),
        ({"mse": near}, "name of one of fovjax's metrics"),
        ({"view_held_90": near}, "name of one of fovjax's metrics"),
        ([near, near], "name of another of your metrics"),
        ([lambda f, t: 0], "needs a `__name__`"),
        ({"=1+1": near}, "begin with a letter"),
    ],
)
def test_a_wrong_metric_is_refused_before_scoring(still, given, message, monkeypatch):
    monkeypatch.delattr(Forecaster, "of_model")
    with pytest.raises(InputError, match=message):
        fovjax.evaluate(still, TRACES, metrics=given)


@pytest.mark.parametrize(
    ("entry", "message"),
    [("mse", "always scored"), ("nowhere:m", "cannot be imported"), ("math:pi", "a function")],
)
def test_a_wrong_entry_is_refused(entry, message):
    with pytest.raises(InputError, match=message):
        imported([entry])


class Foreign(NamedTuple):
    mean: jax.Array


def test_stored_code_is_current_only_while_the_metric_computes_the_same():
    def weighted(weights):
        return OwnMetrics({"m": lambda f, t: jnp.asarray(weights)[t.valid.sum(1)] * f.mean[:, 0]})

    weights, part = np.linspace(0, 1, 5000), np.ones((10, 3), np.float32)
    changed = np.where(np.arange(5000) == 2500, 7, weights)  # A printed array would hide this.
    mixture = fovjax.Mixture(part, *[fovjax.Normal(part, part)] * 2, part[:, :2])
    for forecast in (pointing(0), fovjax.Heatmaps(jnp.zeros((10, 18, 36))), mixture):
        code = weighted(weights).codes(forecast)["m"]
        assert weighted(weights).is_current("m", code)
        assert not weighted(changed).is_current("m", code)

    code = weighted(weights).codes(Foreign(part))["m"]
    assert weighted(weights).is_current("m", code, Foreign(part))
    assert not weighted(weights).is_current("m", code)  # Its type is not imported by its name.

    calling = {"m": lambda f, t: jax.pure_callback(np.sin, f.mean[:, 0], f.mean[:, 0])}
    assert not OwnMetrics(calling).is_current("m", OwnMetrics(calling).codes(pointing(0))["m"])


def constant(name, by_video, members=(BASELINE,)):
    """A result with one window of each video, whose value is the same at every lead time."""
    count = len(by_video)
    sums = np.broadcast_to(np.reshape(by_video, (-1, 1, 1)), (len(members), count, 1, 10))
    ones, index = np.ones((count, 10), int), np.arange(count)
    kept = WindowScores(index, ["p"] * count, 0 * index, 10.0 + index, sums, ones > 0)
    scores = Scores(tuple(map(str, index)), (Column("mse"),), sums, ones, count, None, kept)
    return Result(name, ModelInfo(name), {ScoreKey(SET): scores}, members)


def test_no_member_is_tabled_past_its_horizon():
    swept = constant("swept", [1.0, 3.0], [Member(0, 0.1, 3), Member(1, 0.1, 10)])
    table = ResultTable.of([constant("base", [0.0, 0.0]), swept], "paper")
    videos = table.by_video().query("model == 'swept'")
    expected = [[0, 1, 3], [0, 3, 3], [1, 1, 10], [1, 3, 10]]
    assert videos[["seed", "value", "weight"]].to_numpy().tolist() == expected
    assert table.by_window().groupby("horizon")["second"].max().to_dict() == {3: 3, 10: 10}


def test_differences_are_from_the_chosen_model_with_intervals_from_two_videos_on():
    def table(videos):
        hardness = np.arange(videos) * 100.0
        gains = {"best": 0, "base": 5, "other": 7 + np.arange(videos) % 2}
        return ResultTable.of([constant(n, hardness + x) for n, x in gains.items()], "paper")

    found = table(10).differences("base").set_index("model")[["low", "difference", "high"]]
    half = 2.262157 / 6  # Student's quantile for 9 degrees of freedom, times the standard error.
    assert_allclose(found.loc[["best", "other"]], [[-5] * 3, [2.5 - half, 2.5, 2.5 + half]], 1e-6)
    assert table(1).differences("base")[["low", "high"]].isna().all(axis=None)
    with pytest.raises(InputError, match=r"Unknown reference model 'bass'\. .* is 'base'"):
        table(9).differences("bass")


def test_files_keep_ids_as_text_and_leave_no_stale_table(scores, tmp_path):
    named = [dataclasses.replace(scores.results[0], name="@SUM(A1)")]
    breakdown.write(tmp_path, named, "paper")
    assert results.to_csv(named, "paper").splitlines()[1].startswith("'@SUM(A1),")
    for name, expected in zip(
        breakdown.FILES, (scores.by_video(), scores.by_window()), strict=True
    ):
        written = pd.read_csv(tmp_path / name, dtype={"viewer": str})
        assert list(written) == list(expected)
        assert (set(written["model"]), set(written["video"])) == ({"'@SUM(A1)"}, {"'=v", "w"})
        assert_allclose(written["value"], expected["value"], 1e-6)
    assert set(written["viewer"]) == {"'-p", "007", "q"}

    parts = {key: x._replace(by_window=None) for key, x in named[0].parts.items()}
    without = [dataclasses.replace(named[0], parts=parts)]
    with pytest.raises(InputError, match="per_window=True"):
        ResultTable.of(without, "paper").by_window()
    breakdown.write(tmp_path, without, "paper")
    assert not (tmp_path / breakdown.WINDOW_FILE).exists()
    (tmp_path / breakdown.WINDOW_FILE).write_text("the user's own")
    breakdown.write(tmp_path, without, "paper")
    assert (tmp_path / breakdown.WINDOW_FILE).exists()


@pytest.mark.parametrize("place", ["terminal", "notebook", "pipe"])
def test_a_bar_is_drawn_only_where_someone_watches(place, monkeypatch):
    stream, shell = io.StringIO(), types.SimpleNamespace(kernel=None)
    stream.isatty = lambda: place == "terminal"
    monkeypatch.setattr(sys, "stderr", stream)
    progress.bar("", 0, "", disable=True)  # tqdm picks its kind of bar before IPython is faked.
    if place == "notebook":
        monkeypatch.setitem(
            sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell)
        )
    with progress.bar("mine", 2, "window") as bar:
        bar.update(2)
    assert ("mine: 100%" in stream.getvalue()) == (place != "pipe")


@pytest.fixture
def mylab(tmp_path, monkeypatch):
    """Write the docs' metric into a package in the current folder. Each call edits its limit."""
    code = docs.blocks("docs/analysis.md")[0].split("\n\n\n")[1]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("fovjax.report.page._save", lambda *_: [])

    def forget():
        for name in ("mylab", "mylab.metrics"):
            sys.modules.pop(name, None)

    def write(limit):
        raw.write(tmp_path / "mylab/metrics.py", code.replace("< 30", f"< {limit}"))
        forget()

    write(30)
    yield write
    forget()


@pytest.mark.slow
def test_the_docs_give_the_same_scores_in_python_and_from_the_command(mylab, tmp_path):
    columns = ["video", "viewer", "time", "lon", "lat"]
    samples = [
        (video, viewer, time, lon * (time >= 10), 0)
        for video, own in TURNS.items()
        for viewer, (lon, seconds) in own.items()
        for time in range(seconds)
    ]
    pd.DataFrame(samples, columns=columns).to_csv("traces.csv", index=False)
    exec("".join(docs.blocks("docs/analysis.md")), found := {})
    (command,) = docs.commands("docs/analysis.md", "fovjax")
    with pytest.raises(SystemExit, match="Unknown reference model 'knn2'"):
        main([*command, "--reference", "knn2"])
    main([*command, "--model", "knn"])

    written = pd.read_csv(tmp_path / "scores" / breakdown.WINDOW_FILE).query("model != 'average'")
    assert_allclose(written["value"], found["scores"].by_window()["value"], atol=1e-6)
    assert "within_30" in set(written["metric"])
    assert "minus knn" in page(tmp_path / "scores")


@pytest.mark.slow
def test_a_workdir_never_shows_the_scores_of_an_earlier_metric(mylab, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (command,) = docs.commands("docs/analysis.md", "python -m experiments.launch")
    plain = tiny_flags(tmp_path / "cache", models="persistence")
    flags, out = [*plain, *command[1:]], tmp_path / "out"

    def predict(flags):
        add_predictions(load_config("quickstart", flags), Workdir(out), "simulated", path, "mine")

    def within(model):
        return values(out, model=model, metric="within_30", second="")[0]

    with pytest.raises(InputError, match="Unknown reference model 'knn'"):
        again(out, flags, "--config.eval.reference=knn")
    assert not (out / "checkpoints").exists()

    again(out, flags)
    assert 0 < within("persistence") < 1
    keys = pd.read_csv(out / breakdown.WINDOW_FILE).query("metric == 'mse' and second == 1")
    ids = {name: keys[name].to_numpy(str) for name in ("video", "viewer")}
    content = {"viewing": keys["viewing"], "start": keys["time"], "mean": np.ones((6, 10, 3))}
    np.savez(path := tmp_path / "p.npz", **ids, **content)
    with pytest.raises(InputError, match=r"eval\.metrics=mylab"):
        predict(plain)
    predict(flags)
    before = rows(out), (out / breakdown.WINDOW_FILE).read_text()
    assert '"mine"' in before[1]

    mylab("30  # A comment changes nothing.\n")
    with monkeypatch.context() as patch:
        patch.delattr(Forecaster, "of_model")
        again(out, flags)
    assert (rows(out), (out / breakdown.WINDOW_FILE).read_text()) == before

    mylab(181)
    again(out, flags)
    assert within("persistence") == 1
    assert not rows(out, model="mine", metric="within_30")
    assert "mine has no scores for the metric within_30" in page(out)
    predict(flags)
    assert within("mine") == 1

    mylab(0)
    again(out, plain)
    assert "mylab" not in sys.modules
    assert {row["metric"] for row in rows(out, model="mine")} == {*metrics.METRICS, "instant_error"}
    assert [(out / name).exists() for name in breakdown.FILES] == [True, False]

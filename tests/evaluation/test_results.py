import base64
import csv

import numpy as np
import pytest
from flax import serialization

from fovjax.errors import InputError
from fovjax.evaluation import results, stored
from fovjax.evaluation.intervals import Difference
from fovjax.evaluation.results import Curves, ModelInfo, Result, ScoreKey, to_csv
from fovjax.evaluation.scores import Column, Scores
from fovjax.models import build
from fovjax.report import tables
from fovjax.report.page import Context, write_report
from fovjax.training.recipe import Member, Sweep

SHANGHAI, SET = results.TestSet("shanghai"), results.TestSet("set")
COLUMNS = (Column("mse"), Column("hit_rate", 1.0), Column("hit_rate", 1.25))


def about(name):
    return ModelInfo.of(build(name), trained_on=["shanghai"])


def scores(values):
    """Member k scores `values[k]` times the lead time, on every metric."""
    sums = np.einsum("m,s,vc->mvcs", values, np.arange(1, 11), np.ones((1, len(COLUMNS))))
    return {ScoreKey(SHANGHAI): Scores(("v",), COLUMNS, sums, np.ones((1, 10), int), 1)}


def swept(horizons=(3, 10)):
    members = Sweep(seeds=(0, 1), learning_rates=(0.1, 0.2), horizons=horizons).members
    # At the longer horizon, the best run has rate 0.1 but the best mean has rate 0.2.
    losses = np.array([[1, 1, 2, 4, 1, 9, 2, 3]], float).T
    curves = Curves(np.array([5]), losses, losses, losses[:, 0])
    return Result("seq2seq", about("seq2seq"), scores(np.arange(8.0)), members, curves)


def test_the_learning_rate_is_chosen_by_mean_validation_loss():
    result = swept()
    assert [result.members[k] for k in result.chosen()] == [(0, 0.2, 10), (1, 0.2, 10)]
    assert [result.members[k] for k in result.chosen(3)] == [(0, 0.1, 3), (1, 0.1, 3)]
    assert result.members[result.best()] == (1, 0.2, 10)


def test_a_lucky_survivor_does_not_choose_the_learning_rate():
    members = [Member(0, 0.1, 10), Member(1, 0.1, 10), Member(0, 9.0, 10)]
    losses = np.array([[2.0], [3.0], [1.0]])
    result = Result(
        "seq2seq",
        about("seq2seq"),
        {},
        members,
        Curves(np.array([5]), losses, losses, losses[:, 0]),
    )
    assert result.chosen() == [0, 1]


def test_nothing_is_scored_past_its_horizon():
    text = to_csv([Result("knn", about("knn"), scores(np.ones(1))), swept()], "paper")
    assert text.startswith(
        "model,test_set,seed,learning_rate,horizon,audience,second,metric,alpha,value,windows,"
        "protocol,contaminated\nknn,shanghai,,,,all,,mse,,5.5,1,paper,\n"
    )
    rows = [r for r in csv.DictReader(text.splitlines()) if r["horizon"] == "3"]
    assert {row["second"] for row in rows} == {"", "1", "2", "3"}
    assert "seq2seq,shanghai,0,0.2,3,all,,hit_rate,1.25,4.0,1,paper,\n" in text


def test_a_table_has_mean_spread_and_the_papers_figure():
    table = tables.paper_table([swept()], SHANGHAI, [Column("hit_rate", 1.0), Column("mse")])
    assert table.header == ["Model", "Hit rate α=1", "paper", "MSE", "paper"]
    assert table.rows == [["seq2seq", "27.5000 ± 15.5563", "0.6049", "27.5000 ± 15.5563", "0.5881"]]
    assert "the complete download gives 2,593" in table.caption


def test_a_short_horizon_cuts_the_baselines_too_and_drops_the_paper():
    every = [Result("knn", about("knn"), scores(np.ones(1))), swept((1, 3))]
    table = tables.paper_table(every, SHANGHAI, [Column("hit_rate", 1.0)])
    assert table.rows[0] == ["knn", "2.0000"]
    assert "1 to 3 s ahead" in table.caption


def test_a_row_without_maps_says_so_and_shows_only_the_papers_figure():
    every = [Result("last_heatmap", about("last_heatmap"), scores(np.ones(1)))]
    table = tables.paper_table(every, SHANGHAI, COLUMNS[2:], waiting=["convlstm_saliency"])
    assert table.rows[1] == ["convlstm_saliency", "needs the videos", "0.7079"]


def test_the_report_stands_alone_and_keeps_text_as_text(tmp_path):
    (tmp_path / "figures").mkdir()
    for name in ("calibration.png", "calibration.pdf", "my_copy.png"):
        (tmp_path / "figures" / name).write_text("from before")
    (tmp_path / "figures/fetching_mine.png").write_text("mine")
    (tmp_path / "report.html").write_bytes(base64.b64encode(b"from before"))
    lost = Result("ame_hidden", about("ame_hidden"), members=[], diverged=[Member(4, 9.0, 10)])
    text = write_report(
        tmp_path, [swept(), lost], Context("paper", {}, "<script>alert(1)</script>")
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert page.count("src=") == page.count('src="data:image/png') == 4
    assert len(list(tmp_path.glob("figures/*"))) == 8 + 2  # The two that are stale are gone.
    assert (tmp_path / "figures/fetching_mine.png").read_text() == "mine"
    for output in (text, page):
        assert "ame_hidden diverged with seed 4" in output


def by_video(name, values):
    sums = np.einsum("v,cs->vcs", values, np.ones((len(COLUMNS), 10)))[None]
    videos = tuple(f"v{k}" for k in range(len(values)))
    counts = np.ones((len(values), 10), int)
    return Result(
        name, about(name), {ScoreKey(SET): Scores(videos, COLUMNS, sums, counts, len(values))}
    )


def test_an_interval_is_paired_and_as_wide_as_theory_says():
    rng = np.random.default_rng(0)
    hardness, gain = rng.normal(0, 10, 400), rng.normal(0.3, 1, 400)
    a, b = by_video("knn", hardness + gain), by_video("average", hardness)
    low, high = Difference.of(a, b, SET, Column("mse"), 10).interval()
    error = 1.96 * gain.std() / 20
    np.testing.assert_allclose([low, high], gain.mean() + np.array([-error, error]), atol=0.01)


@pytest.mark.parametrize("videos", [9, 10])
def test_few_videos_are_shown_one_by_one(videos):
    every = [by_video("knn", 1.0 + np.arange(videos)), by_video("average", np.ones(videos))]
    (table,) = tables.difference_tables(every, SET)
    assert "minus average" in table.caption
    assert ("[" in str(table)) == (videos == 10)
    if videos == 9:
        assert table.rows[0][2:] == ["+4.0000", *(f"+{k}.0000" for k in range(9))]


def test_a_stored_result_comes_back_whole(tmp_path):
    path, kept = tmp_path / "scores", stored.Stored(swept(), "origin", {"shanghai": "digest"})
    stored.save(path, kept)
    loaded = stored.load(path)
    assert loaded[1:] == kept[1:]
    assert to_csv([loaded.result], "paper") == to_csv([swept()], "paper")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        stored.load(path)


def test_a_stored_result_names_every_value(tmp_path):
    stored.save(tmp_path / "scores", stored.Stored(swept(), "origin", {}))
    result = serialization.msgpack_restore((tmp_path / "scores").read_bytes())["result"]
    assert result["members"][0] == {"seed": 0, "learning_rate": 0.1, "horizon": 3}
    assert result["parts"][0]["key"]["test_set"]["data_set"] == "shanghai"
    assert result["parts"][0]["scores"]["columns"][1] == {"metric": "hit_rate", "alpha": 1.0}

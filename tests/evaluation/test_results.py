import csv
import dataclasses

import numpy as np
import pytest
from flax import serialization

from fovjax.errors import InputError
from fovjax.evaluation import stored
from fovjax.evaluation.intervals import between
from fovjax.evaluation.results import Curves, Result, ScoreKey, to_csv
from fovjax.evaluation.scores import Column
from fovjax.training.recipe import Member
from tests.arrays import assert_allclose
from tests.made_up import SET, about, by_video, scores, swept


def test_the_learning_rate_is_chosen_by_mean_validation_loss():
    result = swept()
    assert [result.members[k][:3] for k in result.chosen()] == [(0, 0.2, 10), (1, 0.2, 10)]
    assert [result.members[k][:3] for k in result.chosen(3)] == [(0, 0.1, 3), (1, 0.1, 3)]
    assert result.members[result.best()][:3] == (1, 0.2, 10)


def test_a_lucky_survivor_does_not_choose_the_learning_rate():
    members = [Member(0, 0.1, 10), Member(1, 0.1, 10), Member(0, 9.0, 10)]
    losses = np.array([[2.0], [3.0], [1.0]])
    result = Result(
        "seq2seq",
        about("seq2seq"),
        {},
        members,
        Curves(np.array([5]), losses, losses, losses[:, 0]),
        diverged=[Member(1, 9.0, 10)],
    )
    assert result.chosen() == [0, 1]
    assert dataclasses.replace(result, diverged=()).chosen() == [2]  # That seed is yet to train.


def test_nothing_is_scored_past_its_horizon():
    text = to_csv([Result("knn", about("knn"), scores(np.ones(1))), swept()], "paper")
    assert text.startswith(
        "model,test_set,seed,learning_rate,horizon,audience,second,metric,alpha,value,windows,"
        "protocol,contaminated,settings\nknn,shanghai,,,,all,,mse,,5.5,1,paper,,\n"
    )
    rows = [r for r in csv.DictReader(text.splitlines()) if r["horizon"] == "3"]
    assert {row["second"] for row in rows} == {"", "1", "2", "3"}
    assert "seq2seq,shanghai,0,0.2,3,all,,hit_rate,1.25,4.0,1,paper,,\n" in text


def test_an_interval_is_paired_and_as_wide_as_theory_says():
    rng = np.random.default_rng(0)
    hardness, gain = rng.normal(0, 10, 400), rng.normal(0.3, 1, 400)
    a, b = by_video("knn", hardness + gain), by_video("average", hardness)
    low, high = between((a, ScoreKey(SET)), (b, ScoreKey(SET)), Column("mse"), 10).interval()
    error = 1.96 * gain.std() / 20
    assert_allclose([low, high], gain.mean() + np.array([-error, error]), atol=0.01)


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
    assert result["members"][0] == {"seed": 0, "learning_rate": 0.1, "horizon": 3, "settings": {}}
    assert result["parts"][0]["key"]["test_set"]["data_set"] == "shanghai"
    assert result["parts"][0]["scores"]["columns"][1] == {"metric": "hit_rate", "alpha": 1.0}

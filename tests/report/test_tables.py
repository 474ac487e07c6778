import dataclasses
import functools

import numpy as np
import pytest

from fovjax.evaluation.at_instants import ERROR
from fovjax.evaluation.results import Result, ScoreKey
from fovjax.evaluation.scores import Column, Scores
from fovjax.report import instants, tables
from fovjax.report.comparison import Comparison
from tests.made_up import COLUMNS, SET, SHANGHAI, about, by_video, full, scores, swept

beside_paper = functools.partial(tables.score_table, with_paper=True)


def test_a_table_has_mean_std_and_the_papers_figure():
    table = beside_paper([swept()], SHANGHAI, [Column("hit_rate", 1.0), Column("mse")])
    assert table.header == ["Model", "Hit rate α=1", "paper", "MSE", "paper"]
    assert table.rows == [["seq2seq", "27.5000 ± 15.5563", "0.6049", "27.5000 ± 15.5563", "0.5881"]]
    assert "the complete download gives 2,593" in table.caption


def test_a_short_horizon_cuts_the_baselines_too_and_drops_the_paper():
    every = [Result("knn", about("knn"), scores(np.ones(1))), swept((1, 3))]
    table = beside_paper(every, SHANGHAI, [Column("hit_rate", 1.0)])
    assert table.rows[0] == ["knn", "2.0000"]
    assert "1 to 3 s ahead" in table.caption


def test_a_row_without_maps_says_so_and_shows_only_the_papers_figure():
    every = [Result("last_heatmap", about("last_heatmap"), scores(np.ones(1)))]
    table = beside_paper(every, SHANGHAI, COLUMNS[2:], waiting=["convlstm_saliency"])
    assert table.rows[1] == ["convlstm_saliency", "needs the videos", "0.7079"]


@pytest.mark.parametrize(
    ("videos", "cell", "words"),
    [
        (1, "+2.0000", "no intervals"),
        (3, "+3.0000 [+0.5159, +5.4841]", "new videos, from 3 videos"),
    ],
)
def test_scores_that_were_stored_by_video_say_what_their_interval_covers(videos, cell, words):
    every = [by_video("knn", 3.0 + np.arange(videos)), by_video("average", np.ones(videos))]
    table = Comparison(every, SET).table()
    assert "minus average" in table.caption
    assert words in table.caption
    assert table.rows[0][1] == cell


@pytest.mark.parametrize("videos", [9, 10])
def test_few_videos_are_shown_one_by_one(videos):
    every = [by_video("knn", 1.0 + np.arange(videos)), by_video("average", np.ones(videos))]
    rows = Comparison(every, SET).table_by_video().rows
    assert [row[2:] for row in rows[:1]] == [[f"+{k}.0000" for k in range(9)]] * (videos == 9)


def constant(name, value):
    return Result(name, about(name), scores(np.array([value])))


def marked(table):
    return {(table.rows[row][0], table.header[column]) for row, column in table.best}


def test_the_best_cells_follow_each_metrics_direction_past_the_papers_columns():
    every = [constant("knn", 1.0), constant("average", 3.0), constant("linear", 3.000001)]
    table = beside_paper(every, SHANGHAI, COLUMNS[::-1])
    assert [table.header[k] for k in table.published] == ["paper"] * 3
    tied = {(name, f"Hit rate α={x}") for name in ("average", "linear") for x in (1, 1.25)}
    assert marked(table) == tied | {("knn", "MSE")}


def test_neither_a_lone_model_nor_one_that_saw_the_videos_nor_nan_is_best():
    seen = dataclasses.replace(constant("seq2seq", 0.1), contaminated=[SHANGHAI])
    every = [constant("linear", np.nan), seen, constant("knn", 1.0), constant("average", 2.0)]
    assert marked(tables.score_table(every, SHANGHAI, COLUMNS[:1])) == {("knn", "MSE")}
    assert not tables.score_table(every[-1:], SHANGHAI, COLUMNS).best


def test_a_users_metric_comes_last_in_every_table_and_has_no_best():
    every = [full("knn"), full("a", own=["paper"]), full("b", own=["paper"])]
    (main,) = tables.main_tables(every, "mine")
    for table in main, tables.complete_table(every, SET), Comparison(every, SET, "a").table():
        assert (table.header[-1], table.rows[0][-1]) == ("paper", tables.NO_SCORE)
        assert "." in table.rows[-1][-1]
        assert not table.published
    assert {title for _, title in marked(main)} == set(main.header[1:-1])


def test_a_users_metric_shows_four_significant_digits():
    assert [tables.decimals(Column("own"), [0.0, -x]) for x in (3e-6, 0.5, 2e4)] == [9, 4, 0]


def test_the_main_table_is_the_papers_table_that_has_more_of_the_models():
    every = [full(name) for name in ("knn", "convlstm", "last_heatmap", "crowd")]
    assert [x.heading for x in tables.main_tables(every, "paper")] == ["Table II", "Table I"]
    assert [x.heading for x in tables.main_tables(every[:2], "paper")] == ["Table I", "Table II"]


@pytest.mark.parametrize(
    ("asked", "used", "cell"), [("knn", "knn", "-2.0000"), ("mine", "average", "+2.0000")]
)
def test_the_reference_is_the_users_choice_or_else_the_best(asked, used, cell):
    every = [by_video("knn", np.full(10, 3.0)), by_video("average", np.ones(10))]
    comparison = Comparison(every, SET, asked)
    assert comparison.reference.name == used
    assert [row[1:] for row in comparison.table().rows] == [[f"{cell} [{cell}, {cell}]"] * 3]


def test_instants_have_a_best_model_without_other_viewers_and_another_with_them():
    def timed(name, alone, with_others=None):
        def part(error):
            sums = np.full((1, 1, 1, 50), float(error))
            return Scores(("v",), (ERROR,), sums, np.ones((1, 50), int), 1)

        parts = {ScoreKey(SHANGHAI, None, "instants"): part(with_others or alone)}
        parts |= {ScoreKey(SHANGHAI, 0, "instants"): part(alone)} if with_others else {}
        return Result(name, about(name), scores(np.ones(1)) | parts)

    every = [timed("persistence", 5), timed("knn", 6, 3), timed("average", 7, 2)]
    table = instants.table(every, SHANGHAI)
    assert [row[1:3] for row in table.rows] == [
        *(["alone", f"{error}.00"] for error in (5, 6, 7)),
        *(["with the audience", f"{error}.00"] for error in (3, 2)),
    ]
    assert set(table.best) == {(row, column) for row in (0, 4) for column in (2, 3, 4)}

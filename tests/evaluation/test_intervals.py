"""Intervals over videos and viewers, pooled folds, chosen targets and chosen tables."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fovjax
from fovjax import InputError
from fovjax.data import provenance
from fovjax.data.protocol import TRAIN as TRAINING
from fovjax.evaluation.intervals import Difference
from fovjax.traces.split import viewings_of
from tests.arrays import assert_allclose
from tests.own_models import Noisy
from tests.test_fitting import RECIPE, TRAIN, VALIDATION, traces

TEST = traces(3, 4, 5)
PEOPLE = sorted(TEST["v3"])


def difference(values, counts):
    video, viewer = np.nonzero(counts)
    sums = (values * counts)[video, viewer]
    return Difference(video, viewer, sums, counts[video, viewer], float(sums.sum() / counts.sum()))


@pytest.mark.parametrize(
    ("of_video", "of_viewer", "missing"),
    [(1, 1, 0), (1, 0, 0), (0, 1, 0), (0, 0, 0), (0.3, 0.3, 0), (0.3, 1, 0), (0.3, 0.3, 0.3)],
)
def test_intervals_cover_the_truth_as_often_as_they_claim(of_video, of_viewer, missing):
    """Five videos and 29 viewers, whose STDs are given as multiples of that of one viewing."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(1500):
        effects = of_video * rng.normal(size=(5, 1)) + of_viewer * rng.normal(size=29)
        counts = rng.integers(30, 60, (5, 29)) * (rng.random((5, 29)) >= missing)
        low, high = difference(2 + effects + rng.normal(size=(5, 29)), counts).interval()
        covered.append(low <= 2 <= high)
    assert 0.925 <= np.mean(covered) <= 0.975


@pytest.mark.parametrize(("shape", "covers"), [((1, 9), "new viewers"), ((9, 1), "new videos")])
def test_with_one_video_or_one_viewer_it_is_students_interval(shape, covers):
    values = np.random.default_rng(0).normal(size=shape)
    gap = difference(values, np.ones(shape, int))
    assert gap.covers == covers
    assert_allclose(gap.interval(), stats.ttest_1samp(values.ravel(), 0).confidence_interval())


def test_one_viewing_has_no_interval_and_equal_models_have_one_of_no_width():
    assert np.isnan(difference(np.ones((1, 1)), np.ones((1, 1), int)).interval()).all()
    assert difference(np.zeros((3, 3)), np.ones((3, 3), int)).interval().tolist() == [0, 0]


@pytest.fixture(scope="module")
def models():
    options = RECIPE | {"seeds": (0, 1), "learning_rates": (0.001, 0.03)}
    return {"mine": fovjax.fit(Noisy, TRAIN, VALIDATION, **options), "knn": fovjax.load("knn")}


@pytest.fixture(scope="module")
def whole(models):
    return fovjax.evaluate(models, TEST, stride=3, per_window=True)


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["mse", "instant_error"])
def test_an_interval_is_that_of_the_chosen_seeds_single_windows(models, whole, metric):
    rate = models["mine"].members.query("best")["learning_rate"].item()
    rows = (
        whole.by_window()
        .fillna({"learning_rate": rate})
        .query("metric == @metric and learning_rate == @rate")
    )
    mine, knn = (
        rows[rows["model"] == x].pivot_table("value", "video", "viewer", ["mean", "count"])
        for x in models
    )
    expected = difference((mine - knn)["mean"].to_numpy(float), knn["count"].to_numpy())
    row = whole.differences("knn").query("metric == @metric").iloc[0]
    assert (row.videos, row.viewers, row.covers) == (3, 3, "new videos and new viewers")
    assert_allclose(
        [row.difference, row.low, row.high], [expected.mean, *expected.interval()], 1e-4
    )


@pytest.mark.slow
def test_folds_are_pooled_as_if_they_were_scored_together(models, whole):
    parts = ({"v5": TEST["v5"], "v3": TEST["v3"]}, {"v4": TEST["v4"]})
    pooled = fovjax.pool(fovjax.evaluate(models, x, stride=3, per_window=True) for x in parts)

    def not_drawn(scores):
        return scores.query("audience in ('all', 0)")

    for table in (not_drawn, lambda x: x.by_video(), lambda x: x.by_window()):
        pd.testing.assert_frame_equal(table(pooled), table(whole), atol=1e-5)
    for audience in (None, 0):
        found, expected = (x.differences("knn", audience) for x in (pooled, whole))
        pd.testing.assert_frame_equal(found, expected, atol=1e-4)
    with pytest.raises(InputError, match=r"Two folds score viewer .* in video 'v3'"):
        fovjax.pool([whole, pooled])
    with pytest.raises(InputError, match="same windows"):
        fovjax.pool([whole, fovjax.evaluate(models, parts[1])])
    with pytest.raises(InputError, match="Not every fold has the model 'mine'"):
        fovjax.pool([whole, fovjax.evaluate({"knn": models["knn"]}, parts[1], stride=3)])


@pytest.mark.slow
def test_each_fold_may_have_a_fit_and_targets_of_its_own(models, tmp_path, monkeypatch):
    other = fovjax.fit(
        Noisy, TRAIN, VALIDATION, **RECIPE | {"seeds": (0, 1), "learning_rates": (0.002, 0.02)}
    )
    folds = [
        fovjax.evaluate(models | {"mine": run}, TEST, targets=people)
        for run, people in ((models["mine"], PEOPLE[:1]), (other, PEOPLE[1:]))
    ]
    pooled = fovjax.pool(folds)
    assert set(pooled["protocol"]) == {"paper_folds"}
    first, second, both = (
        x.differences("knn").query("metric == 'mse'").iloc[0] for x in (*folds, pooled)
    )
    assert (first.covers, both.viewers) == ("new videos", 3)
    assert both.difference == pytest.approx((first.difference + 2 * second.difference) / 3)
    monkeypatch.setattr("fovjax.report.page._save", lambda *_: [])
    assert "from 3 videos and 3 viewers" in fovjax.report.write(pooled, tmp_path).read_text()


@pytest.mark.slow
def test_targets_are_scored_with_the_rest_as_their_audience(models, whole):
    def windows(scores):
        return scores.by_window().query("model == 'knn' and metric == 'mse'")

    def knn(targets, test=TEST):
        scores = fovjax.evaluate(
            {"knn": models["knn"]}, test, targets=targets, stride=3, per_window=True
        )
        assert "_targets_" in scores["protocol"].iloc[0]
        return windows(scores)

    first, second, third = PEOPLE
    assert_allclose(knn([first])["value"], windows(whole).query("viewer == @first")["value"], 1e-5)
    without = {video: {x: own[x] for x in (first, third)} for video, own in TEST.items()}
    together = knn([first, second]).query("viewer == @first")
    assert_allclose(together["value"], knn(first, without)["value"], 1e-5)
    with pytest.raises(InputError, match="Unknown target 'nobody'"):
        knn(["nobody"])


@pytest.mark.slow
def test_new_viewers_of_known_videos_are_labelled_and_known_ones_are_refused():
    first, second, third = PEOPLE

    def only(*people):
        return {video: {x: own[x] for x in people} for video, own in TEST.items()}

    run = {"mine": fovjax.fit(Noisy, only(first), only(second), **RECIPE)}
    for scores in (fovjax.evaluate(run, only(third)), fovjax.evaluate(run, TEST, targets=[third])):
        assert scores["protocol"].iloc[0].endswith("_known_videos")
        assert set(scores["contaminated"]) == {""}
        assert "new viewers on known videos" in fovjax.report.latex(scores)

    def renamed(source, viewer):
        found = ((video, own[source]) for video, own in TEST.items())
        return {video: {viewer: fovjax.Trace(x.time, x.lon, x.lat, viewer)} for video, x in found}

    new = {video: {third: own[first]} for video, own in traces(0).items()}
    with pytest.raises(InputError, match="cannot be joined with folds of new videos"):
        fovjax.pool([scores, fovjax.evaluate(run, new)])
    aliases = renamed(first, "alias"), renamed(third, first)
    for test in (TEST, only(second), only(third) | new, *aliases):
        with pytest.raises(InputError, match="That would flatter it"):
            fovjax.evaluate(run, test)


@pytest.mark.slow
def test_a_table_has_the_metrics_and_the_lead_times_that_are_asked_for(whole):
    def cells(*arguments, **options):
        lines = fovjax.report.latex(whole, *arguments, **options).splitlines()
        row = next(line for line in lines if line.startswith("knn")).replace("$-$", "-")
        return [float(x) for x in re.findall(r"-?\d+\.\d+", row)]

    def values(metric, audience="all"):
        rows = whole.query("model == 'knn' and metric == @metric and audience == @audience")
        return rows.query("alpha != 1").set_index("second")["value"]

    instants = values("instant_error")
    assert_allclose(cells(["instant_error"], [0.2, 5]), instants[[0.2, 5]], atol=0.006)
    assert_allclose(
        cells("instant_error", up_to=1), instants[[0.2, 0.4, 0.6, 0.8, 1]].mean(), atol=0.2
    )
    expected = [values(x, 0)[2] for x in ("mse", "hit_rate")]
    assert_allclose(cells(["mse", ("hit_rate", 1.25)], seconds=2, audience=0), expected, atol=6e-5)
    assert cells(("hit_rate", 1.25)) == cells([("hit_rate", 1.25)])
    row = whole.differences("mine").query("metric == 'mse'").iloc[0]
    assert_allclose(
        cells(["mse"], reference="mine")[1:], [row.difference, row.low, row.high], atol=6e-5
    )
    for options, message in (
        ({"metrics": ["mes"]}, "Unknown metric 'mes'"),
        ({"metrics": ["mse"], "seconds": [0.2]}, "No model has a score of mse at 0.2 s"),
        ({"metrics": ["mse"], "up_to": 1.5}, "No model has a score of mse up to 1.5 s"),
        ({"metrics": ["mse"], "audience": 7}, "with 7 other viewers"),
        ({"metrics": []}, "at least one metric"),
        ({"seconds": [11]}, "at most 10 s"),
        ({"reference": "nobody"}, "Unknown reference model"),
    ):
        with pytest.raises(InputError, match=message):
            fovjax.report.latex(whole, **options)


@pytest.mark.parametrize(("known", "is_seen"), [(0, False), (1, False), (3, True)])
def test_targets_are_known_if_more_of_their_ids_match_than_by_chance(known, is_seen):
    people = [f"p{k}" for k in range(29)]
    trained = (*people[:known], *(f"q{k}" for k in range(40)))
    record = provenance.DataRecord(people=" ".join(map(provenance._hashed, trained)))
    ((checksums,),) = provenance.trace_checksums(viewings_of(TEST, TRAINING).viewings[:1]).values()
    targets = {("v", viewer, 0): checksums for viewer in people}
    assert provenance.has_seen_targets({"custom": record}, "custom", {}, targets) == is_seen

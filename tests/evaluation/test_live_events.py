"""`audience_lead` shows every model what a live server would know of the others, and no more."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fovjax
import tfds_builders
from fovjax import Audience, InputError, Trace
from fovjax.data.augment import augmented
from fovjax.data.viewing import Viewing
from fovjax.data.windows import gather_window
from tests.arrays import assert_allclose, assert_array_equal
from tests.helpers import direction, locate, wandering
from tests.launcher.tiny import again, rows, tiny_flags, values
from tests.serving.common import load, part, trace
from tests.test_fitting import RECIPE, TEST, TRAIN, VALIDATION

pytestmark = pytest.mark.slow

READS = ("others", "others_heatmap")
gather = jax.jit(lambda corpus, address: gather_window(corpus, address, READS))


class Counter(fovjax.Model):
    """Forecasts, as its STD, the share of the others who are known in each future second."""

    reads = ("others",)

    @nn.compact
    def __call__(self, window):
        known = window.others.valid[:, 10:].sum(axis=0) / window.others.present.sum()
        mean = nn.Dense(3)(window.past_moments)
        return fovjax.Moments(jnp.hstack([mean, jnp.tile(known[:, None], (1, 3))]))


def viewings(traces):
    return [Viewing("v", x.viewer, 0, x.track()) for x in traces]


@pytest.mark.parametrize("lead", [0, 0.3, 2, 4.5, 9.9])
@pytest.mark.parametrize("rate", [1.1, 4.3])
def test_a_window_is_that_of_an_audience_whose_later_samples_have_not_come(lead, rate):
    me, *others = (trace(f"p{k}", k, 0.07 * k, 25, rate) for k in range(4))
    corpus, address = locate(viewings([me, *others]), now=337)
    cut = [part(x, x.time <= 337 / 30 + lead, x.viewer) for x in others]
    found, expected = (
        gather(corpus.with_lead(lead), address),
        gather(*locate(viewings([me, *cut]), 337)),
    )
    assert_array_equal(found.others.valid, expected.others.valid)
    assert_allclose(found.others.moments, expected.others.moments, atol=1e-5)
    whole = int(10 + lead + 0.5)
    assert_allclose(found.others_heatmap[:whole], expected.others_heatmap[:whole], atol=1e-5)
    assert not found.others_heatmap[whole:].any()


@pytest.mark.parametrize("lead", [None, 3])
def test_augmentation_mixes_leads_and_keeps_within_the_protocols(lead):
    corpus, address = locate([wandering(f"p{k}", k, frames=700) for k in range(5)])

    def leads(key):
        others = augmented(corpus.with_lead(lead), address, ("others",), ("lead",), key)[0].others
        return others.valid.sum(axis=1) - 10, others.present

    found, present = jax.jit(jax.vmap(leads))(jax.random.split(jax.random.key(0), 300))
    found = np.asarray(found)[:, np.asarray(present[0])]
    assert set(range(-3, (lead or 10) + 1)) <= set(found.ravel())
    assert found.max() == (lead or 10)
    assert 0.1 < (np.ptp(found, axis=1) > 0).mean() < 0.3


@pytest.mark.parametrize("name", ["average", "knn", "others_heatmap"])
def test_the_baselines_hold_each_viewers_last_known_direction(name):
    def viewer(lon, end):
        time = np.arange(0, end, 0.1)
        return Trace(time, np.where(time < 15, 170, lon), 0 * time)

    me, live = viewer(0, 20.05), Audience([viewer(80, 19), viewer(100, 20)])
    forecast = load(name).predict(me, live, 20)
    expected = np.tile(direction([80, 100]).mean(axis=0), (10, 1))
    if name == "others_heatmap":  # It has only the average, so it holds the last of those.
        assert_allclose(forecast.centers(), np.tile([100, 0], (10, 1)), atol=8)
    else:
        assert_allclose(forecast.mean, expected, atol=1e-5)


def test_in_a_recording_a_viewer_who_has_left_no_longer_counts():
    time = np.arange(0, 40, 0.1)
    audience = Audience(
        [Trace(time, 0 * time + 90, 0 * time), Trace(time[:150], 0 * time[:150], 0 * time[:150])]
    )
    assert_allclose(load("average").predict(None, audience, 20).mean[5], direction(90), atol=1e-5)


@pytest.fixture(scope="module")
def live():
    return fovjax.fit(Counter(), TRAIN, VALIDATION, audience_lead=2, **RECIPE)


def test_a_model_is_served_with_the_lead_that_it_was_trained_on(live, tmp_path):
    live.save(tmp_path / "live")
    predictor, (me, *others) = fovjax.load(tmp_path / "live", Counter), TEST["v3"].values()
    assert predictor.export.description.protocol == "paper_lead_2s"
    assert_array_equal(predictor.predict(me, Audience(others), 10).std[:, 0], [1, 1] + [0] * 8)
    behind = Audience(part(x, x.time < 9) for x in others)
    assert not predictor.predict(me, behind, 10).std.any()


def test_a_model_is_not_scored_with_more_of_the_audience_than_it_was_trained_on(live):
    with pytest.raises(InputError, match="2 s ahead: give audience_lead=2"):
        fovjax.evaluate({"live": live}, TEST)


@pytest.mark.parametrize("lead", [-1, 0.25, "2", True, float("nan")])
def test_a_lead_that_is_no_time_is_refused(lead):
    with pytest.raises(InputError, match=r"audience_lead|0\.1 s"):
        fovjax.evaluate({"knn": load("knn")}, TEST, audience_lead=lead)


def test_leads_are_scored_beside_the_whole_audience_and_drawn(tmp_path):
    models = {name: load(name) for name in ("crowd", "knn", "persistence")}
    both = fovjax.evaluate(models, TEST, audience_leads=(0, 2, 10))
    single = fovjax.evaluate(models, TEST, audience_lead=2)
    assert set(single.protocol) == {"paper_lead_2s"}
    assert set(both.test_set) == {"custom", "custom_lead_0s", "custom_lead_2s"}

    def mse(table, test_set):
        rows = table.query("metric == 'mse' and test_set == @test_set")
        return rows[rows.second.isna()].set_index(["model", "audience"]).value

    beside, whole = mse(both, "custom_lead_2s"), mse(both, "custom")
    assert_allclose(beside, mse(single, "custom"), rtol=1e-6)
    assert beside["crowd", "all"] != whole["crowd", "all"]
    assert beside["crowd", 0] == whole["crowd", 0]
    assert beside["persistence", "all"] == whole["persistence", "all"]
    fovjax.report.write(both, tmp_path)
    assert (tmp_path / "figures/accuracy_by_audience_lead.png").exists()


def test_folds_with_leads_are_pooled():
    knn, folds = {"knn": load("knn")}, [{video: traces} for video, traces in TRAIN.items()][:2]
    pooled = fovjax.pool(fovjax.evaluate(knn, x, audience_leads=[2]) for x in folds)
    whole = fovjax.evaluate(knn, folds[0] | folds[1], audience_leads=[2])
    found, expected = (x.query("metric == 'mse' and audience == 'all'") for x in (pooled, whole))
    assert found.test_set.tolist() == expected.test_set.tolist()
    assert_allclose(found.value, expected.value, rtol=1e-5)


@pytest.mark.usefixtures("no_figures")
def test_the_launcher_trains_and_scores_at_a_lead_and_resumes_at_no_other(tmp_path):
    changes = {"models": "knn,ame_location", "sweep.seeds": 0, "eval.audiences": "0,"}
    flags = tiny_flags(tmp_path / "cache", **changes, **{"per_model.ame_location.width": 2})
    again(workdir := tmp_path / "out", flags, "--config.protocol.audience_lead=0")
    assert {row["protocol"] for row in rows(workdir)} == {"paper_lead_0s"}
    assert fovjax.load(workdir / "export/ame_location").export.description.audience_lead == 0
    test = tfds_builders.Simulated(videos=12, viewers=3, seconds=20).split("test")
    expected = fovjax.evaluate({"knn": load("knn")}, test, audience_lead=0)
    found = values(workdir, model="knn", metric="mse", audience="all")
    assert_allclose(found, expected.query("metric == 'mse' and audience == 'all'").value, 1e-5)
    with pytest.raises(InputError, match="audience_lead"):
        again(workdir, flags, "--config.protocol.audience_lead=2")


def test_the_shipped_model_is_drawn_to_where_a_live_audience_looks_now():
    time = np.arange(0, 20.05, 0.1)
    me, others = (
        Trace(time, 0 * time, 0 * time),
        [Trace(time, 90 + k + np.sin(time + k), 0 * time) for k in range(20)],
    )
    alone, live = (load("crowd").predict(me, Audience(x), 20).mean[-1, 1] for x in ([], others))
    assert live > abs(alone) + 0.1

"""The protocol on the real traces, against an independent implementation's figures."""

import functools
import itertools

import numpy as np
import pytest

import fovjax
from experiments._config.flags import load_config
from experiments._run.data_set import DataSet
from experiments.benchmarks import calibration
from fovjax import exports, models, sphere
from fovjax.data import provenance
from fovjax.data.protocol import window_set
from fovjax.evaluation import at_instants, bitrates, exchange, fetching, scorers
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.forecasting import Forecaster
from fovjax.evaluation.results import ScoreKey
from fovjax.evaluation.scores import Column, columns_for
from fovjax.evaluation.tally import Tally, joined
from fovjax.forecasts.spread import Spread
from fovjax.report import paper
from tests import docs
from tests.arrays import assert_allclose
from tests.data.copies import EVERY_CHANGE, copied
from tests.evaluation.scoring import SET, scores_of, scores_of_arrays, sweep
from tfds_builders import RECORDED

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fully_optimised")]

COLUMNS = columns_for((1.0, 1.25), ("mse", "hit_rate", "tile_overlap"))
POINT_COLUMNS = columns_for((1.0, 1.25), ("mse", "hit_rate"))  # They need no heatmaps.
HELD_90 = fetching.HELD[fetching.PERCENTS.index(90)]
TRAINED_ON = ("shanghai", "tsinghua", "nasrabadi")

# Hit rate at α = 1.25 and α = 1, and MSE.
REFERENCE = {
    ("shanghai", "linear"): (0.6146, 0.4902, 1.3831),
    ("shanghai", "persistence"): (0.6981, 0.5870, 0.8872),
    ("shanghai", "knn"): (0.7491, 0.6293, 0.6609),
    ("shanghai", "average"): (0.7253, 0.6003, 0.5913),
    ("tsinghua", "linear"): (0.7830, 0.6631, 0.7478),
    ("tsinghua", "persistence"): (0.8438, 0.7486, 0.4615),
    ("tsinghua", "knn"): (0.8542, 0.7373, 0.4111),
    ("tsinghua", "average"): (0.8237, 0.6996, 0.4068),
}


def folder(raw_dir, name):
    """The paper's data sets must be there, and the later papers' may be."""
    if name not in TRAINED_ON and not (raw_dir / name).exists():
        pytest.skip(f"needs the traces of {name} in FOVJAX_RAW_DIR")
    return raw_dir / name


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("tfds")


@pytest.fixture(scope="module")
def builder(raw_dir, cache):
    return functools.cache(
        lambda name: RECORDED[name](raw_dir=folder(raw_dir, name), data_dir=cache)
    )


@pytest.fixture(scope="module")
def windows(builder, raw_dir, cache):
    """A set's test windows. The later papers' sets are cut as their configs say."""

    @functools.cache
    def windows(name):
        if name in TRAINED_ON:
            return window_set(builder(name).viewings("test"), builder(name).TEST_PROTOCOL)
        flags = {"data.raw_dir": folder(raw_dir, name).parent, "data.cache_dir": cache}
        return DataSet(name, load_config(name, flags)).windows("test")

    return windows


@pytest.fixture(scope="module")
def parts(windows):
    """A model's scores on a set, with the audience and, for the shipped `crowd`, alone."""

    @functools.cache
    def parts(name, model, columns):
        shipped = exports.load(model) if model == "crowd" else None
        forecaster = Forecaster([windows(name)], () if name in TRAINED_ON else (0,))
        built, params = (shipped.model, shipped.params) if shipped else (models.build(model), {})
        tally, sizes = Tally(SET, windows(name)), [(), (0,)] if shipped else [()]
        every = [scorers.of_metrics(tally, [10], scorers.measure, columns, False, x) for x in sizes]
        load = forecaster.load(built, 1)
        scorers.run(forecaster.of_model(load, {0: params}, windows(name)), every)
        return joined([tally], {})

    return parts


@pytest.fixture(scope="module")
def hardest(windows):
    """All scores of the shipped models, and of `average`, on the set that they find hardest."""
    shipped = {name: exports.load(name) for name in ("crowd", "persistence", "knn")}
    every = [sweep(x.model, [x.params], Spread(x.spread, x.response)) for x in shipped.values()]
    every.append(sweep(models.build("average"), [{}]))
    results = Evaluator({SET: windows("nasrabadi")}, audiences=(0,)).score(every)
    return {name: x.parts for name, x in zip([*shipped, "average"], results, strict=True)}


@pytest.mark.parametrize(
    ("name", "videos", "viewings", "test_windows"),
    [("shanghai", 208, 6672, 2593), ("tsinghua", 18, 864, 6768), ("nasrabadi", 28, 840, 900)],
)
def test_sizes(builder, windows, name, videos, viewings, test_windows):
    assert windows(name).size == test_windows
    assert len(list(builder(name).videos())) == videos
    assert builder(name).info.splits.total_num_examples == viewings


@pytest.mark.parametrize(("name", "model"), REFERENCE)
def test_baselines(parts, name, model):
    scores = parts(name, model, POINT_COLUMNS)[ScoreKey(SET)]
    measured = [scores.overall(column, 10)[0] for column in paper.TABLE_1_COLUMNS]
    assert_allclose(measured, REFERENCE[name, model], atol=0.002)


@pytest.mark.parametrize(
    ("model", "expected"), [("last_heatmap", 0.606), ("others_heatmap", 0.656)]
)
def test_heatmap_baselines(parts, model, expected):
    scores = parts("shanghai", model, (Column("tile_overlap"),))[ScoreKey(SET)]
    assert_allclose(scores.overall(Column("tile_overlap"), 10), expected, atol=0.002)


def test_the_papers_resampling_changes_nothing_on_full_rate_logs(builder, parts):
    tsinghua = builder("tsinghua")
    protocol = tsinghua.TEST_PROTOCOL._replace(frames_are_samples=False)
    papers = parts("tsinghua", "persistence", POINT_COLUMNS)[ScoreKey(SET)]
    causal = window_set(tsinghua.viewings("test"), protocol)
    strict = scores_of(models.build("persistence"), [{}], causal, POINT_COLUMNS)
    mse = papers.columns.index(Column("mse"))
    change = (strict.sums - papers.sums)[0, :, mse].sum(axis=1) / papers.counts.sum(axis=1)
    # The first video may be a copy at 5 Hz.
    assert_allclose(change[1:], 0, atol=1e-4)


@pytest.mark.parametrize("name", TRAINED_ON)
def test_untouched_files_read_like_their_rounded_copies(builder, raw_dir, name):
    originals = raw_dir / "extras/originals"
    if not originals.exists():
        pytest.skip("needs untouched files beside rounded copies, in extras/originals")
    paths = [p for p in (originals / name).rglob("*.*") if p.is_file() and "Meta" not in p.name]
    assert paths
    for path in paths:
        a, b = map(builder(name).read_track, (path, raw_dir / path.relative_to(originals)))
        count = min(len(a.valid), len(b.valid))
        assert len(a.valid) - count <= 3
        assert a.valid[1:].all()
        assert np.mean(sphere.great_circle(a.directions[1:count], b.directions[1:count])) < 0.3


def test_persistence_from_the_written_windows_equals_the_built_in_row(
    windows, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    exchange.write_windows(tmp_path / "w.npz", windows("shanghai"), "paper", with_future=False)
    exec(docs.blocks("docs/predictions.md")[0], {})
    outside = exchange.read_predictions(tmp_path / "p.npz", windows("shanghai"))
    scores, _ = scores_of_arrays(outside, windows("shanghai"), COLUMNS)
    built_in = scores_of(models.build("persistence"), [{}], windows("shanghai"), COLUMNS)
    for column in COLUMNS:
        assert_allclose(scores.by_second(column), built_in.by_second(column), atol=1e-6, rtol=0)


@pytest.mark.parametrize("name", [*TRAINED_ON, "david", "jin2022"])
def test_the_shipped_model_has_seen_no_test_video(windows, name):
    assert not provenance.seen_videos(exports.describe("crowd").data, name, windows(name).checksums)


@pytest.mark.parametrize("name", TRAINED_ON)
def test_changed_copies_of_the_shipped_models_videos_count_as_seen(builder, name):
    seen = exports.describe("crowd").data
    every = builder(name).viewings("train") + builder(name).viewings("validation")
    videos = sorted(seen[name].train_videos + seen[name].validation_videos)
    # Every second video also loses its first second.
    cuts = dict(zip(videos, itertools.cycle([{}, {"samples": slice(34, None, 6), "shift": -1.1}])))
    copies = [copied(x, **EVERY_CHANGE | cuts[x.video])._replace(video=x.video) for x in every]
    assert provenance.seen_videos(seen, "another", provenance.trace_checksums(copies)) == videos


@pytest.mark.parametrize("baseline", ["persistence", "knn", "average"])
def test_the_shipped_model_beats_the_baselines_on_the_hardest_set(hardest, baseline):
    def gain(key, columns):
        ours, theirs = hardest["crowd"][key], hardest[baseline][key]
        return np.concatenate([ours.overall(x, 10) - theirs.overall(x, 10) for x in columns])

    assert np.sign(gain(ScoreKey(SET), paper.TABLE_1_COLUMNS)).tolist() == [1, 1, -1]
    if baseline != "average":  # It is not shipped, so it has no spread to plan with.
        assert (gain(ScoreKey(SET, kind="plans"), bitrates.PLANNED) > 0).all()


@pytest.mark.parametrize("audience", [None, 0])
def test_the_shipped_models_tiles_hold_the_share_of_the_view_that_was_asked(hardest, audience):
    scores = hardest["crowd"][ScoreKey(SET, audience, kind="tiles")]
    assert_allclose(scores.overall(HELD_90, 10), 0.905, atol=0.025)
    assert_allclose(scores.by_second(HELD_90)[0, [0, 4, 9]], 0.9, atol=0.05)


@pytest.mark.parametrize("model", ["persistence", "knn"])
def test_the_shipped_baselines_tiles_hold_about_that_share(hardest, model):
    assert 0.85 <= hardest[model][ScoreKey(SET, kind="tiles")].overall(HELD_90, 10)[0] <= 0.94


def test_seen_is_calibrated_within_and_past_the_horizon(builder):
    figures = calibration.check(fovjax.load(), builder("nasrabadi").traces("test"))
    for span in ("1 s", "2 s", "2 s, past the horizon"):
        assert figures[f"gap of seen, {span}"] < 0.06
    assert figures["gap of seen, 2 s, past the horizon, alone"] < 0.15
    assert_allclose(figures["view held, 2 s, past the horizon"], 0.9, atol=0.04)


def degrees(parts, name, model, audience=None):
    """A model's mean error at 0.2 s, up to 1 s, and over the whole horizon."""
    scores = parts(name, model, (Column("mse"),))[ScoreKey(SET, audience, "instants")]
    error = at_instants.ERROR
    return np.r_[scores.by_second(error)[0, 0], scores.overall(error, 1), scores.overall(error, 10)]


@pytest.mark.parametrize(
    ("name", "model", "count", "expected"),
    [
        ("david", "persistence", 6525, (6.68, 18.39, 50.32)),
        ("david", "velocity", 6525, (3.51, 15.37, 57.00)),
        ("jin2022", "persistence", 1698, (3.62, 9.55, 21.27)),
        ("jin2022", "velocity", 1698, (2.69, 10.67, 32.90)),
    ],
)
def test_baselines_on_the_later_protocols(windows, parts, name, model, count, expected):
    assert windows(name).size == count
    assert_allclose(degrees(parts, name, model), expected, atol=0.01)


@pytest.mark.parametrize(
    ("name", "audience", "most"),
    [
        ("david", 0, (3.4, 13.2, 47.5)),
        ("david", None, (3.4, 12.0, 37.6)),
        ("jin2022", 0, (2.4, 8.15, 20.5)),
        ("jin2022", None, (2.4, 7.5, 18.1)),
    ],
)
def test_the_shipped_model_on_data_sets_that_it_never_saw(parts, name, audience, most):
    assert (degrees(parts, name, "crowd", audience) <= most).all()


@pytest.mark.parametrize(
    ("name", "count", "error"), [("david", 6525, 50.32), ("jin2022", 1698, 21.27)]
)
def test_a_split_reproduces_its_published_protocol_from_python(builder, name, count, error):
    scores = fovjax.evaluate(
        {"persistence": fovjax.load("persistence")}, builder(name).split("test")
    )
    row = scores.query("metric == 'instant_error'").iloc[0]
    assert (row.windows, round(row.value, 2)) == (count, error)


def test_the_shipped_model_keeps_much_of_the_audiences_gain_in_a_live_event(builder):
    test = builder("nasrabadi").split("test")
    scores = fovjax.evaluate({"crowd": fovjax.load()}, test, audience_leads=[0, 2, 5])
    overall = scores[scores.second.isna() & (scores.metric == "mse")].set_index("test_set")
    leads = [f"nasrabadi_lead_{lead}s" for lead in (0, 2, 5)]
    alone, mse = (overall.value[overall.audience == size] for size in (0, "all"))
    alone = alone["nasrabadi"]
    assert ((alone - mse[leads]) / (alone - mse["nasrabadi"]) >= [0.35, 0.6, 0.7]).all()

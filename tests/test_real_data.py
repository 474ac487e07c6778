"""The protocol on the real traces, against an independent implementation's figures."""

import functools

import numpy as np
import pytest

from experiments._config.flags import load_config
from experiments._run.data_set import DataSet
from experiments.benchmarks import calibration
from fovjax import exports, models, sphere
from fovjax.data import provenance
from fovjax.data.protocol import window_set
from fovjax.evaluation import at_instants, bitrates, exchange, fetching
from fovjax.evaluation.results import ScoreKey
from fovjax.evaluation.scores import Column, columns_for
from fovjax.forecasts.spread import Spread
from fovjax.report import paper
from tests import docs
from tests.arrays import assert_allclose
from tests.data.copies import EVERY_CHANGE, copied
from tests.helpers import SET, parts_of, scores_of, scores_of_arrays
from tfds_builders import RECORDED

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fully_optimised")]

COLUMNS = columns_for((1.0, 1.25), ("mse", "hit_rate", "tile_overlap"))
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
def windows(builder):
    return functools.cache(
        lambda name: window_set(builder(name).viewings("test"), builder(name).TEST_PROTOCOL)
    )


@pytest.mark.parametrize(
    ("name", "videos", "viewings", "test_windows"),
    [("shanghai", 208, 6672, 2593), ("tsinghua", 18, 864, 6768), ("nasrabadi", 28, 840, 900)],
)
def test_sizes(builder, windows, name, videos, viewings, test_windows):
    assert windows(name).size == test_windows
    assert len(list(builder(name).videos())) == videos
    assert builder(name).info.splits.total_num_examples == viewings


@pytest.mark.parametrize(("name", "model"), REFERENCE)
def test_baselines(windows, name, model):
    scores = scores_of(models.build(model), [{}], windows(name), COLUMNS)
    measured = [scores.overall(column, 10)[0] for column in paper.TABLE_1_COLUMNS]
    assert_allclose(measured, REFERENCE[name, model], atol=0.002)


@pytest.mark.parametrize(
    ("model", "expected"), [("last_heatmap", 0.606), ("others_heatmap", 0.656)]
)
def test_heatmap_baselines(windows, model, expected):
    scores = scores_of(models.build(model), [{}], windows("shanghai"), COLUMNS)
    assert_allclose(scores.overall(Column("tile_overlap"), 10), expected, atol=0.002)


def test_the_papers_resampling_changes_nothing_on_full_rate_logs(builder, windows):
    tsinghua = builder("tsinghua")
    protocol = tsinghua.TEST_PROTOCOL._replace(frames_are_samples=False)
    papers, strict = (
        scores_of(models.build("persistence"), [{}], w, COLUMNS)
        for w in (windows("tsinghua"), window_set(tsinghua.viewings("test"), protocol))
    )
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
@pytest.mark.parametrize("cut", [{}, {"samples": slice(34, None, 6), "shift": -1.1}])
def test_changed_copies_of_the_shipped_models_videos_count_as_seen(builder, name, cut):
    seen = exports.describe("crowd").data
    copies = [
        copied(one, **EVERY_CHANGE | cut)._replace(video=one.video)
        for split in ("train", "validation")
        for one in builder(name).viewings(split)
    ]
    found = provenance.seen_videos(seen, "another", provenance.trace_checksums(copies))
    assert found == sorted(seen[name].train_videos + seen[name].validation_videos)


def test_the_shipped_model_keeps_its_promises_on_the_hardest_set(windows):
    export, some = exports.load("pretrained"), windows("nasrabadi")
    ours = scores_of(export.model, [export.params], some, COLUMNS)
    for baseline in ("persistence", "knn", "average"):
        theirs = scores_of(models.build(baseline), [{}], some, COLUMNS)
        gain = [ours.overall(c, 10)[0] - theirs.overall(c, 10)[0] for c in paper.TABLE_1_COLUMNS]
        assert np.sign(gain).tolist() == [1, 1, -1]

    parts = parts_of(export.model, [export.params], some, export.spread, audiences=(0,))
    held = fetching.HELD[fetching.PERCENTS.index(90)]
    for audience in (None, 0):
        scores = parts[ScoreKey(SET, audience, kind="tiles")]
        assert_allclose(scores.overall(held, 10), 0.905, atol=0.025)
        assert_allclose(scores.by_second(held)[0, [0, 4, 9]], 0.9, atol=0.05)

    def quality(parts):
        scores = parts[ScoreKey(SET, kind="plans")]
        return np.concatenate([scores.overall(column, 10) for column in bitrates.PLANNED])

    for baseline in map(exports.load, ("persistence", "knn")):
        fitted = Spread(baseline.spread, baseline.response)
        theirs = parts_of(baseline.model, [{}], some, fitted, audiences=())
        assert (quality(parts) > quality(theirs)).all()


def test_seen_is_calibrated_within_and_past_the_horizon(raw_dir, monkeypatch):
    monkeypatch.setattr(calibration, "MOMENTS", 150)
    figures = calibration.check(str(raw_dir / "nasrabadi"))
    for span in ("1 s", "2 s", "2 s, past the horizon"):
        assert figures[f"gap of seen, {span}"] < 0.08
    assert_allclose(figures["view held, 2 s, past the horizon"], 0.9, atol=0.04)


@pytest.fixture(scope="module")
def degrees(raw_dir, cache):
    """A shipped model's windows and mean angles on a later protocol, alone and with the audience.

    The angles are at 0.2 s, up to 1 s, and over the whole horizon.
    """

    @functools.cache
    def windows(name):
        config = load_config(
            name, {"data.raw_dir": folder(raw_dir, name).parent, "data.cache_dir": cache}
        )
        return DataSet(name, config).windows("test")

    @functools.cache
    def measured(model, name):
        export, some, error = exports.load(model), windows(name), at_instants.ERROR
        parts = parts_of(export.model, [export.params], some, None, audiences=(0,))
        whole = parts[ScoreKey(SET, kind="instants")]
        every = {"alone": parts.get(ScoreKey(SET, 0, "instants"), whole), "audience": whole}
        return some.size, {
            given: np.r_[x.by_second(error)[0, 0], x.overall(error, 1), x.overall(error, 10)]
            for given, x in every.items()
        }

    return measured


@pytest.mark.parametrize(
    ("name", "model", "count", "expected"),
    [
        ("david", "persistence", 6525, (6.68, 18.39, 50.32)),
        ("david", "velocity", 6525, (3.51, 15.37, 57.00)),
        ("jin2022", "persistence", 1698, (3.62, 9.55, 21.27)),
        ("jin2022", "velocity", 1698, (2.69, 10.67, 32.90)),
    ],
)
def test_baselines_on_the_later_protocols(degrees, name, model, count, expected):
    size, angles = degrees(model, name)
    assert size == count
    assert_allclose(angles["alone"], expected, atol=0.01)


@pytest.mark.parametrize(
    ("name", "given", "most"),
    [
        ("david", "alone", (3.4, 13.2, 47.5)),
        ("david", "audience", (3.4, 12.0, 37.6)),
        ("jin2022", "alone", (2.4, np.inf, 20.5)),
        pytest.param(
            *("jin2022", "alone", (2.4, 8.0, 20.5)),
            marks=pytest.mark.xfail(strict=True, reason="The aim up to 1 s is missed: it is 8.10."),
        ),
        ("jin2022", "audience", (2.4, 7.5, 18.1)),
    ],
)
def test_the_shipped_model_on_data_sets_that_it_never_saw(degrees, name, given, most):
    assert (degrees("crowd", name)[1][given] <= most).all()


@pytest.mark.parametrize("model", ["persistence", "knn"])
def test_the_shipped_baselines_keep_their_promise_on_the_hardest_set(windows, model):
    export = exports.load(model)
    spread = Spread(export.spread, export.response)
    parts = parts_of(export.model, [{}], windows("nasrabadi"), spread, alphas=(1.0,), audiences=())
    held = fetching.HELD[fetching.PERCENTS.index(90)]
    assert 0.85 <= parts[ScoreKey(SET, kind="tiles")].overall(held, 10)[0] <= 0.94

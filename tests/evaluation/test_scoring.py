"""The evaluator. All sets have one shape and one size of batch, so that tests share programs."""

import collections
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fovjax import InputError, Model, models
from fovjax._runtime import devices, memory, sharded
from fovjax.data import protocol
from fovjax.data.corpus import with_one_shape
from fovjax.data.protocol import TEST, TRAIN, window_set
from fovjax.data.windows import Subset, gather_truth, gather_window
from fovjax.evaluation import bitrates, fetching, forecasting, metrics, scorers
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.extras import Extras
from fovjax.evaluation.forecasting import Forecaster
from fovjax.evaluation.results import ScoreKey
from fovjax.evaluation.scores import Column, columns_for
from fovjax.evaluation.tally import Tally, joined
from fovjax.forecasts.points import Moments
from fovjax.forecasts.spread import UNINFORMED, Spread
from fovjax.geometry import tiles
from fovjax.models.base import forecast
from tests.arrays import assert_allclose, assert_array_equal
from tests.evaluation.scoring import SET, parts_of, scores_of_arrays, sweep
from tests.helpers import direction, random_params, tiny, viewing, wandering

pytestmark = pytest.mark.slow

PERSISTENCE = models.build("persistence")
MODEL = tiny("ame_hidden").clone(width=5)  # No other file's tests have compiled it.
OPTIONS = {"audiences": (0, 2), "extras": Extras(per_window=True)}
FEW = columns_for((1.25,), ("mse", "hit_rate"))
SECONDS, TILES, PLANS = (ScoreKey(SET, kind=kind) for kind in ("seconds", "tiles", "plans"))


def turning(viewer, video, lon, seconds):
    """Looks at 0 for 10 s, then at `lon`."""
    return viewing(viewer, direction(np.repeat([0, lon], [300, 30 * seconds])), video)


def members_of(model, count):
    return [jax.tree.map(lambda x, k=k: x / k, random_params(model)) for k in range(2, 2 + count)]


@pytest.fixture(scope="module", autouse=True)
def small_batches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Model, "windows_at_once", 16)
        patch.setattr(fetching, "MOST_WINDOWS", 30)  # The rest come in a second pass.
        patch.setattr(bitrates, "MOST_WINDOWS", 10)
        yield


@pytest.fixture(scope="module")
def sets():
    # Videos of 11, 3 and 9 viewers, some of whom stop early.
    ragged = [
        wandering(f"p{k}", 100 * count + k, frames=450 - 40 * (k % 3), video=f"v{count:02}")
        for count in (11, 3, 9)
        for k in range(count)
    ]
    turns = [turning("a", "v1", 60, 10), turning("b", "v1", 0, 4), turning("a", "v2", 180, 2)]
    every = {
        "ragged": window_set(ragged, TRAIN),
        "turns": window_set(turns, TEST),
        "still and turned": window_set([turning("a", f"v{x}", x, 10) for x in (0, 180)], TEST),
        "two angles": window_set([turning(f"p{x}", "v", x, 5) for x in (20, 100)], TEST),
        "long": window_set([turning(f"p{k}", "v", 0 if k else 180, 150) for k in range(5)], TRAIN),
    }
    corpora = jax.device_put(with_one_shape([windows.corpus for windows in every.values()]))
    return {name: every[name]._replace(corpus=x) for name, x in zip(every, corpora, strict=True)}


@pytest.fixture(scope="module")
def ragged(sets):
    return sets["ragged"]


@pytest.fixture(scope="module")
def swept(ragged):
    """All scores of a sweep of five members."""
    return parts_of(MODEL, members_of(MODEL, 5), ragged, UNINFORMED, **OPTIONS)


def test_after_a_warm_up_scoring_compiles_nothing(ragged, caplog):
    evaluator = Evaluator({SET: ragged}, validation=ragged, **OPTIONS)
    scored = sweep(MODEL, members_of(MODEL, 2))
    evaluator.warm_up(MODEL, 2)
    with jax.log_compiles():
        evaluator.score([evaluator.with_spread(scored)])
    assert "Compiling" not in caplog.text


def test_scores_are_sums_over_each_videos_valid_seconds(sets):
    scores = parts_of(PERSISTENCE, [{}], sets["turns"], None, **OPTIONS)[SECONDS]
    assert scores.windows == 3
    assert_array_equal(scores.counts, [[2] * 4 + [1] * 6, [1] * 2 + [0] * 8])
    assert_allclose(scores.by_second(Column("mse"))[0], [5 / 3] * 2 + [0.5] * 2 + [1] * 6, 1e-5)
    assert_allclose(scores.overall(Column("mse"), 10), 18 / 16, 1e-5)
    assert_allclose(scores.overall(Column("hit_rate", 1.0), 1), 1.5 / 3, 1e-5)
    assert_allclose(scores.overall(Column("hit_rate", 1.25), 1), 1.625 / 3, 1e-5)
    assert [c.alpha for c in columns_for((1.0, 1.5)) if c.metric == "coverage"] == [1.0]


def test_no_window_is_lost_or_counted_twice_across_batches(sets):
    first_viewer = sets["long"].only(np.arange(0, 750, 5))
    parts = parts_of(PERSISTENCE, [{}], first_viewer, UNINFORMED, **OPTIONS)
    assert_array_equal(parts[SECONDS].counts[0], 150 - np.arange(10))
    assert [parts[key].windows for key in (SECONDS, TILES, PLANS)] == [150, 30, 10]


def test_tile_overlap_is_the_same_in_one_program_as_step_by_step(ragged):
    scores = parts_of(PERSISTENCE, [{}], ragged, None, **OPTIONS)[SECONDS]

    def one(address):
        made = forecast(PERSISTENCE, {}, gather_window(ragged.corpus, address, ()))
        return made, gather_truth(ragged.corpus, address)

    made, truths = jax.jit(jax.vmap(one))(ragged.addresses)
    expected = jax.vmap(metrics.tile_overlap)(made, truths) * truths.valid_seconds
    found = scores.sums[0, :, scores.columns.index(Column("tile_overlap"))]
    assert_allclose(found.sum(axis=0), expected.sum(axis=0), atol=1e-3)

    # Whether two copies of the ranking round alike depends on the processor, so there must be one.
    program = jax.jit(jax.vmap(metrics.tile_overlap)).lower(made, truths).compile()
    assert len(re.findall(r"u32\S* bitcast-convert", program.as_text())) == 1


def test_the_spread_is_the_quantiles_of_the_angle(sets):
    evaluator = Evaluator({}, validation=sets["two angles"], **OPTIONS)
    fitted = evaluator.with_spread(sweep(PERSISTENCE, [{}])).spread.quantiles
    assert_allclose(fitted[:5, [10, 50]], [[20, 100]] * 5, atol=1e-3)
    assert_allclose(fitted[5:].mean(axis=1), 90, atol=1e-3)  # Never seen: anywhere on the sphere.


def test_the_spread_is_the_best_members_from_either_program(ragged, monkeypatch):
    evaluator = Evaluator({SET: ragged}, validation=ragged.thinned(30), **OPTIONS)
    members = [jax.tree.map(lambda x, k=k: x * k, random_params(MODEL)) for k in (0.1, 1)]

    def quantiles(members, best):
        return evaluator.with_spread(sweep(MODEL, members, best=best)).spread.quantiles

    first, second = quantiles(members, best=0), quantiles(members, best=1)
    assert np.abs(first - second).max() > 1
    monkeypatch.setattr("fovjax.evaluation.evaluator._SPARE_BATCHES", 0)
    assert_allclose(quantiles(members[::-1], best=0), second, atol=1e-2)


def test_a_smaller_audience_is_a_random_part_of_the_whole(sets):
    forecaster = Forecaster([sets["long"]], (1, 2, 9))
    steps = forecaster.of_model(forecaster.load(models.build("average"), 1), {0: {}}, sets["long"])
    moments = [np.hstack([x.whole.moments, x.smaller.moments])[x.batch.real] for x in steps]
    whole, one, two, nine = np.concatenate(moments)[:, :, 0, 0, 0].T  # The others' mean x.
    assert set(np.round(whole, 3)) == {0.5, 1}
    assert set(np.round(two, 3)) == {0, 1}
    assert_allclose(np.mean(one < 0), 1 / 5, atol=0.04)
    assert (two[one < 0] < 0.01).all()
    assert_array_equal(nine, whole)


def by_video(scores, column):
    return scores.sums[0, :, scores.columns.index(column)].sum(axis=-1)


def test_fetching_scores_the_tiles_that_a_user_would_be_given(sets):
    exact = np.ones((10, 64), np.float32)
    parts = parts_of(PERSISTENCE, [{}], sets["still and turned"], exact, **OPTIONS)
    index = fetching.PERCENTS.index(90)
    held, fetched = (
        by_video(parts[TILES], c[index]) / 10 for c in (fetching.HELD, fetching.FETCHED)
    )
    assert_allclose(held, [0.905, 0], atol=0.015)
    view = np.arcsin(np.sin(np.pi / 3) * np.sin(np.pi / 4)) / np.pi  # Of the sphere.
    assert_allclose(fetched, 0.93 * view, atol=0.01)

    planned, oracle = (
        np.array([by_video(parts[PLANS], c) / 10 for c in columns]).T
        for columns in (bitrates.PLANNED, bitrates.ORACLE)
    )
    assert_allclose(planned[0], oracle[0], atol=0.05)  # This viewer holds still.
    assert_allclose(oracle[1], oracle[0], atol=0.01)
    assert (oracle[0] > bitrates.EVEN + 0.9).all()
    assert_allclose(planned[1, :4], 0, atol=0.01)  # This one has turned right around.
    assert_allclose(bitrates.EVEN, [0.5, 1, 1.5, 2, 2.5, 3])


def assert_as_window_by_window(parts, model, members, windows, cases):
    """Check the scores of some pairs of a member and a size of audience."""

    @jax.jit
    def alone(params, corpus, address, size):
        subset = Subset(size, jax.random.fold_in(jax.random.key(address.now), address.viewing))
        window = gather_window(corpus, address, model.reads, subset=subset)
        made, truth = forecast(model, params, window), gather_truth(corpus, address)
        values = metrics.mse(made, truth), metrics.hit_rate(made, truth, jnp.float32(1.25))
        return jnp.stack(values) * truth.seconds().valid[None]

    addresses = jax.device_get(windows.addresses)
    for member, size in cases:
        expected, audience = np.zeros((3, 2, 10)), 99 if size is None else size
        for address in map(type(addresses), *addresses):
            expected[address.video] += alone(members[member], windows.corpus, address, audience)
        found = parts[ScoreKey(SET, size)].with_columns(FEW).sums[member]
        assert_allclose(found, expected, 1e-3, 1e-3)


def test_a_sweep_scores_as_each_member_does_window_by_window(ragged, swept):
    cases = (0, None), (4, None), (1, 0), (2, 2)
    assert_as_window_by_window(swept, MODEL, members_of(MODEL, 5), ragged, cases)


@pytest.mark.parametrize("name", ["crowd", "others_heatmap"])
def test_so_does_a_sweep_with_another_kind_of_forecast(ragged, name):
    model, sizes = tiny(name), (0, 2, 99)
    windows, members = ragged.only(np.arange(20, 60)), members_of(model, 2)
    forecaster, tally = Forecaster([windows], sizes), Tally(SET, windows)
    steps = [*forecaster.of_model(forecaster.load(model, 2), dict(enumerate(members)), windows)]
    for step in jax.device_get([(x.whole, x.smaller) for x in steps]):
        jax.tree.map(lambda whole, cut: assert_allclose(whole, cut[:, 2:], atol=1e-5), *step)

    few = scorers.of_metrics(tally, [10, 10], scorers.measure, FEW, audiences=sizes)
    scorers.run(steps, [few])
    assert_as_window_by_window(
        joined([tally], {}), model, members, windows, [(0, 99), (1, 0), (1, 2)]
    )

    tiled = fetching.TiledWindows(windows.size)
    scorers.run(steps[:1], [tiled.scorer(tally, Spread(UNINFORMED).part_weights(), None)])
    fetched = [joined([tally], {})[TILES].overall(x, 10)[0] for x in fetching.FETCHED]
    assert (np.diff([0, *fetched, 1]) > 0).all()


def test_only_the_best_member_has_its_tiles_scored(ragged, swept):
    members = members_of(MODEL, 2)[::-1]
    (result,) = Evaluator({SET: ragged}, **OPTIONS).score([sweep(MODEL, members, UNINFORMED, 1)])
    assert_array_equal(result.parts[TILES].sums, swept[TILES].sums)
    assert_array_equal(result.parts[SECONDS].sums, swept[SECONDS].sums[[1, 0]])


def assert_same_scores(found, expected):
    for key, scores in found.items():
        assert_array_equal(scores.counts, expected[key].counts)
        both = scores, expected[key].with_columns(scores.columns)
        means = (x.sums.sum(axis=(1, 3)) / x.counts.sum() for x in both)
        assert_allclose(*means, 1e-4, 2e-3 if key.is_of_best else 1e-4)


def test_the_load_fills_an_accelerator_and_shrinks_by_members_first(ragged, monkeypatch):
    monkeypatch.setattr(Model, "windows_at_once", 128)
    monkeypatch.setattr(devices, "platform", lambda: "gpu")
    load = Forecaster([ragged.only(np.arange(8000) // 100)]).load
    assert load(MODEL, 32)[1:3] == (1024, 32)
    assert load(MODEL, 250)[1:3] == (1024, 63)
    assert load(MODEL, 32, most=5000)[1:3] == (1024, 4)
    assert load(MODEL, 32, most=700)[1:3] == (512, 1)
    assert load(tiny("convlstm"), 32)[1:3] == (32, 1)


def test_a_warm_up_finds_a_load_that_fits(ragged, monkeypatch):
    needs = iter([5000, 900])
    monkeypatch.setattr(memory, "needed_by", lambda programs: next(needs))
    monkeypatch.setattr(scorers, "run", lambda *_: None)
    assert Evaluator({SET: ragged}).warm_up(PERSISTENCE, 1, room=1000).windows == 2


def failing_above(most, monkeypatch):
    """Make scoring run out of memory for more than `most` forecasts on a device."""
    of_model, loads = Forecaster.of_model, []

    def limited(forecaster, load, *arguments):
        loads.append((load.windows, load.members))
        if load.size > most:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory.")
        return of_model(forecaster, load, *arguments)

    monkeypatch.setattr(Forecaster, "of_model", limited)
    monkeypatch.setattr(Evaluator, "compile_in", lambda *_: None)
    return loads


def test_scoring_takes_fewer_members_when_memory_runs_out(ragged, swept, monkeypatch):
    monkeypatch.setattr(forecasting, "_BRIEF_FORECASTS", 0)  # A CPU then groups the members.
    loads, options = failing_above(50, monkeypatch), OPTIONS | {"alphas": (), "audiences": ()}
    found = parts_of(MODEL, members_of(MODEL, 5), ragged, UNINFORMED, **options)
    assert loads == [(16, 5), (16, 2), (16, 2)]  # In both passes, the last group is padded.
    assert list(found) == [key for key in swept if key.audience is None]
    assert_same_scores(found, swept)
    assert_allclose(*(x[SECONDS].by_window.values[:, :, 0] for x in (found, swept)), atol=1e-4)


def test_scoring_takes_fewer_windows_and_at_last_says_that_none_fits(ragged, monkeypatch):
    loads = failing_above(0, monkeypatch)
    with pytest.raises(InputError, match="even to score one window"):
        parts_of(PERSISTENCE, [{}], ragged, None)
    assert loads == [(16, 1), (8, 1), (4, 1), (2, 1), (1, 1)]


@pytest.mark.parametrize("share", [False, True])
@pytest.mark.parametrize("size", [1, 6, 16, 512])
def test_batches_hold_each_window_once_in_rows_of_one_time(ragged, size, share):
    index, real = protocol.in_batches(ragged.addresses, size, share)
    assert index[0].size == size
    assert index.shape[-1] == (np.gcd(size, 8) if share else 1)
    assert_array_equal(index[real], np.arange(ragged.size))
    for column in jax.device_get(ragged.addresses[:2]):
        assert (column[index] == column[index[..., :1]]).all()


def test_viewers_who_are_alone_are_not_padded_into_rows(sets):
    alone = sets["long"].only(np.arange(0, 200, 5))
    assert protocol.in_batches(alone.addresses, 16, share=True)[0].shape == (3, 16, 1)


def test_many_short_videos_keep_their_own_sums_and_a_nan_spoils_only_one():
    windows = window_set([turning("a", f"v{k:02}", 4 * k, 1) for k in range(70)], TEST)
    moments = np.tile(np.eye(1, 6, dtype=np.float32), (70, 10, 1))
    moments[1, 0] = moments[2, 5] = np.nan  # The second of these is in no valid second.
    scores, _ = scores_of_arrays(Moments(moments), windows, (Column("mse"),))
    expected = np.where(np.arange(70) == 1, np.nan, 2 - 2 * np.cos(np.deg2rad(4 * np.arange(70))))
    assert_allclose(by_video(scores, Column("mse")), expected, atol=1e-5, equal_nan=True)


@pytest.mark.parametrize("levels", [4, 2**20])  # With few levels, most tiles tie.
def test_the_tiles_that_are_scored_are_those_that_a_player_gets(levels):
    rng, area = np.random.default_rng(0), tiles.area(18, 36)
    expected, true = np.float32(np.round(rng.uniform(size=(2, 10, 18, 36)) ** 4 * levels) / levels)
    chosen = np.stack([tiles.select(expected, percent / 100) for percent in fetching.PERCENTS])
    held = (chosen * true * area).sum(axis=(2, 3)) / (true * area).sum(axis=(1, 2))
    found = jax.jit(fetching.held_and_fetched)(expected, true)
    assert_allclose(found, [*held, *(chosen * area).sum(axis=(2, 3))], atol=1e-5)

    # They are the first by value, and then by place, that hold enough.
    order = np.argsort(-expected[0], axis=None, kind="stable")
    before = np.append(0, (expected[0] * area).ravel()[order].cumsum())
    assert_array_equal(chosen[4, 0].ravel()[order], before[:-1] < 0.9 * before[-1])


def test_an_accelerator_takes_all_members_at_once_and_scores_as_a_cpu(ragged, swept, monkeypatch):
    started, call = collections.Counter(), sharded.WindowProgram.__call__

    def counted(program, *arguments, **options):
        started[program] += not sharded.is_only_compiling()
        return call(program, *arguments, **options)

    monkeypatch.setattr(devices, "platform", lambda: "gpu")
    monkeypatch.setattr(forecasting, "_ACCELERATED", 2)
    monkeypatch.setattr(sharded.WindowProgram, "__call__", counted)
    try:
        found = parts_of(MODEL, members_of(MODEL, 5), ragged, UNINFORMED, **OPTIONS)
    finally:
        jax.clear_caches()  # They hold what was traced for a GPU.
    assert list(found) == list(swept)
    assert_same_scores(found, swept)
    # There is one batch in each pass, and `measure` takes the whole and the smaller audiences.
    assert [started[x] for x in (forecasting._forecast, scorers.measure)] == [2, 4]

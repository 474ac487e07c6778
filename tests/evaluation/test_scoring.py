import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fovjax import InputError, models
from fovjax._runtime import devices, memory
from fovjax.data import protocol
from fovjax.data.protocol import TEST, TRAIN, window_set
from fovjax.data.windows import Subset, gather_truth, gather_window
from fovjax.evaluation import bitrates, fetching, forecasting, metrics, scorers
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.extras import Extras
from fovjax.evaluation.forecasting import Forecaster
from fovjax.evaluation.results import ScoreKey
from fovjax.evaluation.scores import Column, columns_for
from fovjax.forecasts import spread
from fovjax.forecasts.points import Moments
from fovjax.geometry import tiles
from fovjax.models.base import forecast
from tests.arrays import assert_allclose, assert_array_equal
from tests.evaluation.scoring import SET, forecasts_of, parts_of, scores_of, scores_of_arrays, sweep
from tests.helpers import direction, random_params, tiny, viewing, wandering

pytestmark = pytest.mark.slow

PERSISTENCE = models.build("persistence")
COLUMNS = columns_for((1.0, 1.5))


def turning(viewer, video, lon, seconds):
    """Looks at 0 for 10 s, then at `lon`."""
    return viewing(viewer, direction(np.repeat([0, lon], [300, 30 * seconds])), video)


def test_scores_are_sums_over_each_videos_valid_seconds():
    viewings = [turning("a", "v1", 60, 10), turning("b", "v1", 0, 4), turning("a", "v2", 180, 2)]
    scores = scores_of(PERSISTENCE, [{}], window_set(viewings, TEST), COLUMNS)
    assert scores.windows == 3
    assert_array_equal(scores.counts, [[2] * 4 + [1] * 6, [1] * 2 + [0] * 8])
    assert_allclose(scores.by_second(Column("mse"))[0], [5 / 3] * 2 + [0.5] * 2 + [1] * 6, 1e-5)
    assert_allclose(scores.overall(Column("mse"), 10), 18 / 16, 1e-5)
    assert_allclose(scores.overall(Column("hit_rate", 1.0), 1), 1.5 / 3, 1e-5)
    assert_allclose(scores.overall(Column("hit_rate", 1.5), 1), 1.75 / 3, 1e-5)
    assert [c.alpha for c in scores.columns if c.metric == "coverage"] == [1.0]


def test_no_window_is_lost_or_counted_twice_across_batches():
    windows = window_set([turning("a", "v", 0, 150)], TRAIN)
    scores = scores_of(PERSISTENCE, [{}], windows, COLUMNS)
    assert_array_equal(scores.counts[0], 150 - np.arange(10))


def test_tile_overlap_is_the_same_in_one_program_as_step_by_step():
    windows = window_set([wandering(f"p{k}", k) for k in range(16)], TRAIN)
    made = forecasts_of(PERSISTENCE, {}, windows)
    truths = jax.vmap(gather_truth, (None, 0))(windows.corpus, windows.addresses)
    expected = jax.vmap(metrics.tile_overlap)(made, truths) * truths.valid_seconds
    scores = scores_of(PERSISTENCE, [{}], windows, COLUMNS)
    found = scores.sums[0, :, COLUMNS.index(Column("tile_overlap"))]
    assert_allclose(found.sum(axis=0), expected.sum(axis=0), atol=1e-3)

    # Whether two copies of the ranking round alike depends on the processor, so there must be one.
    program = jax.jit(jax.vmap(metrics.tile_overlap)).lower(made, truths).compile()
    assert len(re.findall(r"u32\S* bitcast-convert", program.as_text())) == 1


def test_the_spread_is_the_quantiles_of_the_angle():
    viewings = [turning("a", "v", 20, 5), turning("b", "v", 100, 5)]
    evaluator = Evaluator({}, validation=window_set(viewings, TEST))
    fitted = evaluator.with_spread(sweep(PERSISTENCE, [{}])).spread.quantiles
    assert_allclose(fitted[:5, [10, 50]], [[20, 100]] * 5, atol=1e-3)
    assert_allclose(fitted[5:].mean(axis=1), 90, atol=1e-3)  # Never seen: anywhere on the sphere.


def test_a_smaller_audience_is_a_random_part_of_the_whole():
    viewings = [turning(f"p{k}", "v", 0 if k else 180, 150) for k in range(5)]
    windows, average = window_set(viewings, TRAIN), models.build("average")

    def x_of_the_others(size):
        return forecasts_of(average, {}, windows, size).moments[:, 0, 0]

    assert set(np.round(x_of_the_others(None), 3)) == {0.5, 1}
    assert set(np.round(x_of_the_others(2), 3)) == {0, 1}
    assert_allclose(np.mean(x_of_the_others(1) < 0), 1 / 5, atol=0.04)
    assert (x_of_the_others(2)[x_of_the_others(1) < 0] < 0.01).all()
    assert_array_equal(x_of_the_others(9), x_of_the_others(None))


def test_fetching_scores_the_tiles_that_a_user_would_be_given():
    windows = window_set([turning("a", "v1", 0, 10), turning("a", "v2", 180, 10)], TEST)
    parts = parts_of(PERSISTENCE, [{}], windows, np.ones((10, 64), np.float32))
    scores = parts[ScoreKey(SET, kind="tiles")]
    index = fetching.PERCENTS.index(90)
    held, fetched = (
        scores.by_video(c[index], 10)[0] / 10 for c in (fetching.HELD, fetching.FETCHED)
    )
    assert_allclose(held, [0.905, 0], atol=0.015)
    view = np.arcsin(np.sin(np.pi / 3) * np.sin(np.pi / 4)) / np.pi  # Of the sphere.
    assert_allclose(fetched, 0.93 * view, atol=0.01)

    plans = parts[ScoreKey(SET, kind="plans")]
    planned, oracle = (
        np.array([plans.by_video(c, 10)[0] / 10 for c in columns]).T
        for columns in (bitrates.PLANNED, bitrates.ORACLE)
    )
    assert_allclose(planned[0], oracle[0], atol=0.05)  # This viewer holds still.
    assert_allclose(oracle[1], oracle[0], atol=0.01)
    assert (oracle[0] > bitrates.EVEN + 0.9).all()
    assert_allclose(planned[1, :4], 0, atol=0.01)  # This one has turned right around.
    assert_allclose(bitrates.EVEN, [0.5, 1, 1.5, 2, 2.5, 3])


@pytest.fixture(scope="module")
def ragged():
    """Videos of 11, 3 and 9 viewers, some of whom stop early."""
    viewings = [
        wandering(f"p{k}", 100 * count + k, frames=450 - 40 * (k % 3), video=f"v{count:02}")
        for count in (11, 3, 9)
        for k in range(count)
    ]
    return window_set(viewings, TRAIN)


@pytest.mark.parametrize("name", ["ame_hidden", "crowd", "others_heatmap"])
def test_a_sweep_scores_as_each_member_does_window_by_window(ragged, name, monkeypatch):
    model, columns = tiny(name), columns_for((1.25,), ("mse", "hit_rate"))
    members = [jax.tree.map(lambda x, k=k: x / k, random_params(model)) for k in (2, 3, 4)]
    monkeypatch.setattr(fetching, "MOST_WINDOWS", 60)  # The rest come in a second pass.
    monkeypatch.delenv("XLA_FLAGS")  # This scores enough for the product's options to pay.
    parts = parts_of(model, members, ragged, spread.UNINFORMED, alphas=(1.25,), audiences=(0, 2))
    assert (parts[ScoreKey(SET)].windows, parts[ScoreKey(SET, kind="tiles")].windows) == (
        ragged.size,
        60,
    )

    @jax.jit
    def alone(params, address, size):
        subset = Subset(size, jax.random.fold_in(jax.random.key(address.now), address.viewing))
        window = gather_window(ragged.corpus, address, model.reads, subset=subset)
        made, truth = forecast(model, params, window), gather_truth(ragged.corpus, address)
        values = metrics.mse(made, truth), metrics.hit_rate(made, truth, jnp.float32(1.25))
        return jnp.stack(values) * truth.seconds().valid[None]

    addresses = jax.device_get(ragged.addresses)
    for member, size in ((0, None), (2, None), (1, 0), (2, 2)):
        expected, scores = np.zeros((3, 2, 10)), parts[ScoreKey(SET, size)]
        for address in map(type(addresses), *addresses):
            expected[address.video] += alone(members[member], address, 99 if size is None else size)
        kept = [scores.columns.index(column) for column in columns]
        assert_allclose(scores.sums[member][:, kept], expected, 1e-3, 1e-3)


@pytest.fixture
def accelerator(monkeypatch):
    """Scoring takes its loads, and traces its programs, as it does for a GPU."""
    monkeypatch.setattr(devices, "platform", lambda: "gpu")
    yield
    jax.clear_caches()


def sweep_of(model, count):
    return [jax.tree.map(lambda x, k=k: x / k, random_params(model)) for k in range(2, 2 + count)]


def assert_same_parts(found, expected, tolerance=1e-4):
    assert list(found) == list(expected)
    for key, scores in expected.items():
        assert_array_equal(found[key].counts, scores.counts)
        means = (x.sums.sum(axis=(1, 3)) / x.counts.sum() for x in (found[key], scores))
        assert_allclose(*means, tolerance, 2e-3 if key.is_of_best else tolerance)


def test_an_accelerator_takes_all_members_at_once_and_scores_as_a_cpu(ragged, monkeypatch, request):
    model, started, call = tiny("ame_location"), [], devices.WindowProgram.__call__
    options = {"spread": spread.UNINFORMED, "alphas": (1.25,)}
    expected = parts_of(model, sweep_of(model, 3), ragged, audiences=(0, 2), **options)

    def counted(program, *arguments, **options):
        started[-1] += 1
        return call(program, *arguments, **options)

    request.getfixturevalue("accelerator")
    monkeypatch.setattr(devices.WindowProgram, "__call__", counted)
    for members, audiences in ((1, (1,)), (3, (0, 2))):
        started.append(0)
        found = parts_of(model, sweep_of(model, members), ragged, audiences=audiences, **options)
    assert started[0] == started[1] > 0
    assert_same_parts(found, expected)


def test_the_load_fills_an_accelerator_and_shrinks_by_members_first(ragged, accelerator):
    model, large = tiny("ame_location"), ragged.only(np.arange(8000) // 100)
    load = Forecaster([large]).load
    assert load(model, 32)[1:3] == (1024, 32)
    assert load(model, 250)[1:3] == (1024, 63)
    assert load(model, 32, most=5000)[1:3] == (1024, 4)
    assert load(model, 32, most=700)[1:3] == (512, 1)
    assert load(tiny("convlstm"), 32)[1:3] == (32, 1)


def test_a_warm_up_finds_a_load_that_fits(ragged, monkeypatch):
    evaluator = Evaluator({SET: ragged}, (1.25,), ())
    needs = iter([5000, 900])
    monkeypatch.setattr(memory, "needed_by", lambda programs: next(needs))
    assert evaluator.warm_up(PERSISTENCE, 1, room=1000).windows == 16


def failing_above(most, monkeypatch):
    """Make measuring run out of memory for more than `most` forecasts on a device."""
    run, loads = scorers.run, []

    def limited(step):
        windows, _, members = step.whole.moments.shape[:3]
        if not devices.is_only_compiling():
            loads.append((windows // devices.local_count(), members))
            if np.prod(loads[-1]) > most:
                raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory.")
        return step

    monkeypatch.setattr(scorers, "run", lambda stream, *rest: run(map(limited, stream), *rest))
    return loads


def test_scoring_takes_fewer_members_when_memory_runs_out(ragged, monkeypatch):
    model, options = tiny("seq2seq"), {"alphas": (1.25,), "extras": Extras(per_window=True)}
    arguments = model, sweep_of(model, 5), ragged, spread.UNINFORMED
    expected, loads = parts_of(*arguments, **options), failing_above(300, monkeypatch)
    monkeypatch.setattr(forecasting, "_BRIEF_FORECASTS", 0)  # A CPU then groups the members.
    found = parts_of(*arguments, **options)
    assert loads == [(128, 5), *[(128, 2)] * 3]  # The last group is padded.
    assert_same_parts(found, expected)
    values = (x[ScoreKey(SET)].by_window.values[:, :, 0] for x in (found, expected))
    assert_allclose(*values, atol=1e-4)


def test_scoring_takes_fewer_windows_and_at_last_says_that_none_fits(ragged, monkeypatch):
    monkeypatch.setattr(type(PERSISTENCE), "windows_at_once", 2)
    loads = failing_above(0, monkeypatch)
    with pytest.raises(InputError, match="even to score one window"):
        parts_of(PERSISTENCE, [{}], ragged, None)
    assert loads == [(2, 1), (1, 1)]


def test_plans_are_scored_on_as_many_windows_however_large_the_set(ragged, monkeypatch):
    monkeypatch.setattr(fetching, "MOST_WINDOWS", 20)
    monkeypatch.setattr(bitrates, "MOST_WINDOWS", 10)
    parts = parts_of(PERSISTENCE, [{}], ragged, spread.UNINFORMED, alphas=(1.25,))
    assert [parts[ScoreKey(SET, kind=kind)].windows for kind in ("tiles", "plans")] == [20, 10]


def test_after_a_warm_up_scoring_compiles_nothing(ragged, caplog):
    model = tiny("ame_location").clone(width=5)
    members = [random_params(model)] * 2
    evaluator = Evaluator({SET: ragged}, (1.25,), (0, 2), validation=ragged)
    evaluator.warm_up(model, len(members))
    with jax.log_compiles():
        evaluator.score([evaluator.with_spread(sweep(model, members))])
    assert "Compiling" not in caplog.text


def test_the_spread_is_the_best_members_from_either_program(ragged, monkeypatch):
    model, evaluator = tiny("ame_location"), Evaluator({SET: ragged}, (), (0,), ragged)
    members = [jax.tree.map(lambda x, k=k: x * k, random_params(model)) for k in (0.1, 1)]

    def quantiles(best):
        return evaluator.with_spread(sweep(model, members, best=best)).spread.quantiles

    first, second = quantiles(0), quantiles(1)
    monkeypatch.setattr("fovjax.evaluation.evaluator._SPARE_BATCHES", 0)
    assert_allclose(quantiles(1), second, atol=1e-2)
    assert np.abs(first - second).max() > 1


@pytest.mark.parametrize("share", [False, True])
@pytest.mark.parametrize("size", [1, 6, 16, 512])
def test_batches_hold_each_window_once_in_rows_of_one_moment(ragged, size, share):
    index, real = protocol.in_batches(ragged.addresses, size, share)
    assert index[0].size == size
    assert index.shape[-1] == (np.gcd(size, 8) if share else 1)
    assert_array_equal(index[real], np.arange(ragged.size))
    for column in jax.device_get(ragged.addresses[:2]):
        assert (column[index] == column[index[..., :1]]).all()


def test_viewers_who_are_alone_are_not_padded_into_rows():
    alone = window_set([turning("a", "v", 0, 40)], TRAIN)
    assert protocol.in_batches(alone.addresses, 16, share=True)[0].shape == (3, 16, 1)


def test_many_short_videos_keep_their_own_sums():
    viewings = [turning("a", f"v{k:02}", 4 * k, 1) for k in range(70)]
    scores = scores_of(PERSISTENCE, [{}], window_set(viewings, TEST), COLUMNS[:1])
    expected = 2 - 2 * np.cos(np.deg2rad(4 * np.arange(70)))
    assert_allclose(scores.by_video(Column("mse"), 10)[0], expected, atol=1e-5)


def test_a_forecast_that_is_no_number_spoils_only_its_own_video():
    windows = window_set([turning("a", f"v{k}", 0, 10) for k in range(3)], TEST)
    moments = np.zeros((3, 10, 6), np.float32)
    moments[1, 4] = np.nan
    scores, _ = scores_of_arrays(Moments(moments), windows, COLUMNS[:1])
    assert_allclose(scores.by_video(Column("mse"), 10)[0], [10, np.nan, 10], 1e-6, equal_nan=True)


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

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fovjax import models
from fovjax._runtime import devices
from fovjax.data import protocol
from fovjax.data.protocol import TEST, TRAIN, window_set
from fovjax.data.windows import Subset, gather_truth, gather_window
from fovjax.evaluation import bitrates, fetching, metrics, scoring
from fovjax.evaluation.evaluator import Evaluator
from fovjax.evaluation.results import ModelInfo, Result, ScoreKey
from fovjax.evaluation.scores import Column, columns_for
from fovjax.forecasts import spread
from fovjax.forecasts.points import Moments
from fovjax.geometry import tiles
from fovjax.models.base import forecast
from tests.helpers import (
    SET,
    direction,
    forecasts_of,
    parts_of,
    random_params,
    scores_of,
    tiny,
    viewing,
    wandering,
)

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
    fitted = Evaluator({}, validation=window_set(viewings, TEST)).fit_spread(PERSISTENCE, [{}], 0)
    fitted = fitted.quantiles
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
    scores = parts[ScoreKey(SET, tiles=True)]
    index = fetching.PERCENTS.index(90)
    held, fetched = (
        scores.by_video(c[index], 10)[0] / 10 for c in (fetching.HELD, fetching.FETCHED)
    )
    assert_allclose(held, [0.905, 0], atol=0.015)
    view = np.arcsin(np.sin(np.pi / 3) * np.sin(np.pi / 4)) / np.pi  # Of the sphere.
    assert_allclose(fetched, 0.93 * view, atol=0.01)

    plans = parts[ScoreKey(SET, tiles=True, plans=True)]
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
    assert (parts[ScoreKey(SET)].windows, parts[ScoreKey(SET, tiles=True)].windows) == (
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


def test_the_host_starts_no_more_programs_for_more_members_or_audiences(ragged, monkeypatch):
    model, started, call = tiny("ame_location"), [], devices.WindowProgram.__call__

    def counted(program, *arguments, **options):
        started[-1] += 1
        return call(program, *arguments, **options)

    monkeypatch.setattr(devices.WindowProgram, "__call__", counted)
    for members, audiences in ((1, (1,)), (3, (0, 2))):
        started.append(0)
        parts_of(
            model,
            [random_params(model)] * members,
            ragged,
            spread.UNINFORMED,
            alphas=(1.25,),
            audiences=audiences,
        )
    assert started[0] == started[1] > 0


def test_after_a_warm_up_scoring_compiles_nothing(ragged, caplog):
    model = tiny("ame_location").clone(width=5)
    members, result = [random_params(model)] * 2, Result("model", ModelInfo("model"))
    evaluator = Evaluator({SET: ragged}, (1.25,), (0, 2), validation=ragged)
    evaluator.warm_up(model, len(members))
    with jax.log_compiles():
        evaluator.scored(result, model, members, evaluator.fit_spread(model, members, 0))
    assert "Compiling" not in caplog.text


def test_the_spread_is_the_best_members_from_either_program(ragged, monkeypatch):
    model, evaluator = tiny("ame_location"), Evaluator({}, audiences=(0,), validation=ragged)
    members = [jax.tree.map(lambda x, k=k: x * k, random_params(model)) for k in (0.1, 1)]
    first, second = (evaluator.fit_spread(model, members, best).quantiles for best in (0, 1))
    monkeypatch.setattr("fovjax.evaluation.evaluator._SPARE_BATCHES", 0)
    assert_allclose(evaluator.fit_spread(model, members, 1).quantiles, second, atol=1e-2)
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
    scores, _ = scoring.score_forecasts(Moments(moments), windows, COLUMNS[:1])
    assert_allclose(scores.by_video(Column("mse"), 10)[0], [10, np.nan, 10], 1e-6)


def test_tiles_are_chosen_on_the_device_as_select_chooses_them():
    rng, area = np.random.default_rng(0), tiles.area(18, 36)
    for expected, true in rng.uniform(size=(20, 2, 18, 36)).astype(np.float32) ** 4:
        chosen = np.stack([tiles.select(expected, percent / 100) for percent in fetching.PERCENTS])
        held = (chosen * true * area).sum(axis=(1, 2)) / (true * area).sum()
        found = jax.jit(fetching.held_and_fetched)(expected, true)
        assert_allclose(found, [*held, *(chosen * area).sum(axis=(1, 2))], atol=1e-5)

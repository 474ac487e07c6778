"""Batches give what single calls do, with both compiled as they are in a user's process."""

import pickle

import jax
import numpy as np
import pytest

import fovjax
from fovjax import Audience, InputError
from tests.arrays import assert_allclose, assert_array_equal
from tests.serving.common import AUDIENCE, ME, OTHERS, SIZES, load, part, session_of, trace, turning

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fully_optimised")]


def test_a_growing_history_and_audience_compile_nothing(caplog):
    shipped = load("crowd")
    shipped.predict(None, None).select_tiles(6, 12)
    shipped.predict_batch([ME])
    with jax.log_compiles():
        audience = Audience()
        for size in range(1, 100, 14):
            while len(audience) < size:
                audience.add(trace(None, len(audience) + 1, end=22, rate=1))
            me = part(ME, slice(size))
            shipped.predict(me, audience).select_tiles(6, 12)
            shipped.predict_batch([me] * (1 + size // 3), audience)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x)(0)
        assert "Compiling" in caplog.text


def test_a_batch_is_its_forecasts_one_by_one():
    shipped = load("crowd")
    viewers, times = [None, ME, *OTHERS.values()] * 3, np.linspace(0, 29, 24).tolist()
    audiences = [AUDIENCE, None] * 12
    batch = shipped.predict_batch(viewers, audiences, times)
    for answer, *request in zip(batch, viewers, audiences, times, strict=True):
        alone = shipped.predict(*request)
        assert_array_equal(answer.times, alone.times)
        assert_allclose(answer.tiles(6, 12), alone.tiles(6, 12), atol=1e-4)
    assert shipped.predict_batch([]) == []


def test_a_batch_of_sessions_is_their_forecasts_and_plans_one_by_one():
    sessions = [session_of(turning(20.0 + k / 7), AUDIENCE if k % 2 else None) for k in range(20)]
    forecasts = load("crowd").predict_batch(sessions)
    for forecast, session in zip(forecasts, sessions, strict=True):
        assert_allclose(forecast.mean, session.predict().mean, atol=1e-4)
    segments = [forecast.during(24, 26) for forecast in forecasts]
    plans = [segment.plan(SIZES, 2000) for segment in segments]
    assert_array_equal(fovjax.plan_batch(segments, SIZES, 2000), plans)


def test_a_batch_names_what_it_refuses_and_keeps_the_other_answers():
    past_the_pole = load("crowd").session()
    past_the_pole.add(ME.time, ME.lon, ME.lat + 150)
    good = session_of(ME)
    with pytest.raises(fovjax.BatchError, match=r"Item 1 .*So were 1 more") as raised:
        load("crowd").predict_batch([good, past_the_pole, good, ME], now=[None, None, -5.0, None])
    first, second, third, last = raised.value.answers
    assert (second, third, sorted(raised.value.refused)) == (None, None, [1, 2])
    for forecast in (first, last):
        assert_allclose(forecast.mean, good.predict().mean, atol=1e-4)

    with pytest.raises(InputError, match="Item 1 is None"):
        fovjax.tiles_batch(iter(raised.value.answers), 6, 12)

    segment = first.during(ME.now + 2, ME.now + 4)
    with pytest.raises(fovjax.BatchError, match=r"Item 1 .*budget") as raised:
        fovjax.plan_batch([segment, segment, first], SIZES, [2000, 1, 2000])
    assert_array_equal(raised.value.answers[0], segment.plan(SIZES, 2000))
    assert sorted(pickle.loads(pickle.dumps(raised.value)).refused) == [1, 2]


THIRDS = fovjax.Layout([[x / 3, y / 2, 1 / 3, 1 / 2] for y in range(2) for x in range(3)], "eac")


def test_a_layout_gives_the_same_in_a_batch_and_alone():
    forecasts = [session_of(turning(20, speed=x)).predict().during(21, 23) for x in (0, 40)]
    for name in ("tiles", "seen"):
        alone = [getattr(x, name)(THIRDS) for x in forecasts]
        assert np.shape(alone) == (2, 1, 6)
        assert_allclose(getattr(fovjax, f"{name}_batch")(forecasts, layout=THIRDS), alone)
    sizes, have = np.tile([1, 3, 9], (6, 1)), [[-1] * 6, [2, 1, -1, -1, -1, -1]]
    options = {"layout": THIRDS, "fallback": -1}
    alone = [x.plan(sizes, 13, have=y, **options) for x, y in zip(forecasts, have, strict=True)]
    assert_array_equal(fovjax.plan_batch(forecasts, sizes, 13, have=have, **options), alone)
    with pytest.raises(fovjax.BatchError) as refused:
        fovjax.plan_batch(forecasts, sizes, 13, have=[[7] * 6, have[1]], **options)
    assert list(refused.value.refused) == [0]
    assert_array_equal(refused.value.answers[1], alone[1])
    for wrong in ((), (2,), (THIRDS, 3), ([[0, 0, 1, 1]],)):
        with pytest.raises(fovjax.InputError, match="either as `rows` and `cols`, or as a"):
            forecasts[0].tiles(*wrong)


def test_a_detailed_plan_has_the_bits_the_quality_and_the_order():
    segment = session_of(turning(20)).predict().during(21, 23)
    sizes, quality = np.tile([1, 3, 9], (6, 1)), np.array([30, 35, 40, 20])
    options = {"layout": THIRDS, "fallback": 20, "have": [2, -1, -1, -1, -1, -1]}
    plan = segment.detailed_plan(sizes, 13, quality[:3], **options)
    assert_array_equal(plan.levels, segment.plan(sizes, 13, quality[:3], **options))
    (shares,) = segment.tiles(THIRDS)
    assert plan.levels[0] == 2
    assert plan.order.tolist() == [k for k in np.argsort(-shares) if k and plan.levels[k] >= 0]
    assert plan.bits == sizes[0, plan.levels[plan.order]].sum() == 13
    assert_allclose(plan.quality, np.average(quality[plan.levels], weights=shares * THIRDS.area))

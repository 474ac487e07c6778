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

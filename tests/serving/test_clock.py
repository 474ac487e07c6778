"""Times that were rounded to float32 mean their nominal values, and let nothing later in."""

import numpy as np
import pytest

from fovjax import Audience, InputError, Trace
from fovjax.data.viewing import MAX_SECONDS, frame_at
from fovjax.serving import clock
from tests.arrays import assert_allclose, assert_array_equal
from tests.serving.common import load

# Times that float32 rounds up, down, and to a whole second.
NOWS = [41.7, 41.3, 3600.1, 3600.2, 8190.7, 65530.1, 86000.1, 86000.002, 86389.9]


@pytest.fixture(scope="module")
def persistence():
    return load("persistence")


def turning(now, kind, ahead=0):
    """A viewer who is at 0° until just before `now`, at 40° at `now` and at -100° afterwards."""
    steps = np.arange(-20, ahead + 1)
    lon = np.select([steps < 0, steps == 0], [0, 40], -100)
    return Trace((now + steps / 5).astype(kind), lon, np.zeros(len(steps)))


def test_the_rounded_time_of_a_frame_means_that_frame():
    for frame in np.random.default_rng(0).integers(0, MAX_SECONDS * 30, 2000).tolist():
        rounded = np.float32(frame / 30)
        assert frame_at(frame / 30) == frame_at(float(rounded)) == frame
        assert frame_at(float(np.nextafter(rounded, np.float32(np.inf)))) == frame + 1
        assert frame_at(frame / 30 + 1e-6) == frame + 1


@pytest.mark.parametrize("ahead", [0, 5])
@pytest.mark.parametrize("now", NOWS)
def test_the_sample_at_now_counts_on_either_clock(persistence, now, ahead):
    expected = persistence.predict(turning(now, float), now=now).centers()
    assert_allclose(expected[0, 0], 40, atol=1e-3)
    for kind, time in [(np.float32, now), (float, np.float32(now))]:
        found = persistence.predict(turning(now, kind, ahead), now=time).centers()
        assert_allclose(found, expected, atol=1)  # The sample moves by up to 4 ms at 200°/s.
    assert persistence.predict(turning(now, np.float32, ahead), now=time).centers()[0, 0] > 20


def test_a_float32_that_arrives_as_a_python_float_is_recognised():
    assert clock.checked_now(turning(41.3, float), float(np.float32(41.3))) == 41.3


@pytest.mark.parametrize(
    ("times", "now"),
    [
        ([85999.9, 86000.002], 86000.0),  # `now` fits float32, but did not come from one.
        ([85999.9, 86000.0], 85999.998),  # The same holds for the sample.
        ([86000.1, 86000.102, 86000.2], np.float32(86000.1)),  # Two samples round to `now`.
        (np.float32([86000.1, 86000.11]), 86000.1),  # The samples are one float32 step apart.
        ([41.6, 41.70001], np.float32(41.7)),
    ],
)
def test_a_later_sample_does_not_count(times, now):
    me = Trace(times, np.zeros(len(times)), np.zeros(len(times)))
    assert clock.samples_until(me.time, clock.checked_now(me, now)) == 1


@pytest.mark.parametrize("now", NOWS)
def test_a_span_may_be_given_on_either_clock(persistence, now):
    kinds = now, np.float32(now), np.array(now, np.float32), np.float32([now])
    for time in kinds:
        forecast = persistence.predict(turning(now, np.float32), now=time)
        for start in kinds:
            assert_allclose(forecast.during(start, start + 10).mean, forecast.mean[:1], atol=1e-6)
        for span in [(now - 0.02, now + 1), (now, now + 10.02)]:
            with pytest.raises(InputError, match="cannot answer"):
                forecast.during(*span)
        with pytest.raises(InputError, match="must end after it starts"):
            forecast.during(now + 1, now + 1)


def test_a_batch_takes_float32_times(persistence):
    viewers = [turning(now, float, 5) for now in NOWS]
    batch = persistence.predict_batch(viewers, now=np.float32(NOWS))
    assert_array_equal([forecast.times[0] for forecast in batch], NOWS)
    for now in (np.float32(41.7), np.array(41.7, np.float32)):
        assert persistence.predict_batch(viewers[:1], now=now)[0].times[0] == 41.7
    with pytest.raises(InputError, match="one number of seconds"):
        persistence.predict(viewers[0], now=np.float32(NOWS))


def test_a_float32_copy_of_the_viewer_is_not_their_audience():
    me, copy = turning(86000.1, float), turning(86000.1, np.float32, 5)
    assert Audience([copy]).others(me, slice(0, len(me)), frame_at(86000.1), 64).viewers == []

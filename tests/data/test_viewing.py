import numpy as np

from fovjax import sphere
from fovjax.data.viewing import resample
from fovjax.geometry.frames import summarise
from tests.arrays import assert_allclose, assert_array_equal
from tests.helpers import direction


def test_resampling_crosses_the_seam_at_unit_length():
    track = resample(np.array([0, 0.2]), direction([170, -170]))
    assert len(track.valid) == 7
    assert track.valid.all()
    assert_allclose(track.directions[3], [-1, 0, 0], atol=1e-6)
    assert_array_equal(track.delay, [0, 5, 4, 3, 2, 1, 0])


def test_a_30_hz_log_is_kept_as_it_is():
    time = np.arange(100) / 30
    track = resample(time, direction(time * 50))
    assert_allclose(sphere.to_lonlat(track.directions)[0], time * 50, atol=1e-4)
    assert not track.delay.any()


def test_short_gaps_are_bridged_and_long_ones_masked():
    time = np.array([0.5, 0.6, 0.7, 1.7, 1.8, 1.9, 4.0, 4.1])
    track = resample(time, direction(time))
    frame = np.arange(124)
    assert_array_equal(track.valid, ((frame >= 15) & (frame <= 57)) | (frame >= 120))


def test_a_second_needs_15_frames():
    directions = direction(np.tile([90, -90], (2, 15)))
    moments, valid = summarise(directions, np.arange(30) < np.array([[14], [16]]))
    assert_array_equal(valid, [False, True])
    assert_allclose(moments, [[0] * 6, [0, 0, 0, 0, 1, 0]], atol=1e-12)
    assert summarise(directions, np.arange(30) < np.array([[15], [30]]))[1].all()

import numpy as np

from fovjax import sphere
from tests.arrays import assert_allclose
from tests.helpers import direction


def test_the_frame_is_the_documented_one():
    assert_allclose(direction([0, 90, 0], [0, 0, 90]), np.eye(3), atol=1e-12)


def test_angles_round_trip_at_any_length():
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform(-180, 180, 500), rng.uniform(-89.999, 89.999, 500)
    scaled = direction(lon, lat) * rng.uniform(0.01, 5, (500, 1))
    assert_allclose(sphere.to_lonlat(scaled), (lon, lat), atol=1e-9)


def test_the_seam_is_at_minus_180():
    assert sphere.to_lonlat(np.array([[-1.0, 0, 0]]))[0] == -180


def test_zero_points_at_the_centre():
    assert_allclose(sphere.unit(np.zeros(3)), [1, 0, 0])


def test_great_circle_keeps_its_digits_near_zero():
    a, b = (direction([lon], 0).astype(np.float32) for lon in (0, 1e-3))
    assert_allclose(sphere.great_circle(a, b), 1e-3, rtol=1e-4)


def test_turning_adds_to_the_longitude():
    assert_allclose(sphere.turn(direction(170, 20), 30.0), direction(-160, 20), atol=1e-12)


def test_view_axes_are_right_and_up_even_at_the_pole():
    assert_allclose(sphere.view_axes(direction(0, 0)), np.eye(3), atol=1e-12)
    axes = np.stack(sphere.view_axes(np.array([0.0, 0, 1])))
    assert_allclose(axes @ axes.T, np.eye(3), atol=1e-12)

import jax
import numpy as np

from fovjax import sphere
from fovjax.geometry import trigonometry
from tests.arrays import assert_allclose

DEGREES = np.arange(-720, 720, 0.125, np.float32)
RADIANS = np.deg2rad(DEGREES, dtype=float)


def test_cosine_sine_and_their_gradients_are_right_to_float32():
    angles = jax.device_put(DEGREES)
    assert_allclose(trigonometry.cos(angles), np.cos(RADIANS), atol=3e-7)
    assert_allclose(trigonometry.sin(angles), np.sin(RADIANS), atol=3e-7)
    slopes = jax.jit(jax.grad(lambda x: trigonometry.sin(x).sum()))(angles)
    assert_allclose(np.rad2deg(slopes), np.cos(RADIANS), atol=2e-6)


def test_the_arctangent_is_right_in_every_quadrant_and_at_the_origin():
    for radius in (0, 1e-12, 1, 1e6):
        y, x = np.float32([np.sin(RADIANS), np.cos(RADIANS)]) * np.float32(radius) + 0
        found = trigonometry.arctan2(jax.device_put(y), jax.device_put(x))
        assert_allclose(found, np.rad2deg(np.arctan2(y, x, dtype=float)), atol=3e-5)


def test_the_angle_between_directions_is_the_great_circles_from_tiny_to_opposite():
    a, nudge = np.float32(np.random.default_rng(0).normal(size=(2, 500, 3)))
    for b in (a, a + 1e-4 * nudge, 3 * nudge, -a, 0 * a):
        found = jax.jit(trigonometry.angle_between)(a, b)
        assert_allclose(found, sphere.great_circle(np.float64(a), np.float64(b)), atol=5e-5)

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fovjax import sphere
from fovjax._runtime import compilation
from fovjax.evaluation import metrics
from fovjax.forecasts.points import Moments
from fovjax.geometry import frustum
from fovjax.geometry.frames import Frames
from tests.arrays import assert_allclose
from tests.helpers import direction, looking, pointing, wandering

pytestmark = pytest.mark.usefixtures("fully_optimised")

PAIRS = 20_000  # Both tests of coverage have this shape, and so share a program.


def evaluate(name, forecast, truth, alpha=1.25):
    metric = metrics.METRICS[name]
    alphas = () if metric.alpha_below is None else (jnp.float32(alpha),)
    return np.asarray(jax.jit(metric.function)(forecast, truth, *alphas))


def test_mse_is_summed_over_the_axes_and_not_renormalised():
    assert_allclose(evaluate("mse", pointing(180), looking(0)), 4, atol=1e-6)
    assert_allclose(evaluate("mse", Moments(jnp.zeros((10, 6))), looking(0)), 1, atol=1e-6)


def test_std_error_compares_stds():
    truth = looking(np.tile([90, -90], 15))  # The STD of y is 1.
    assert_allclose(evaluate("std_error", pointing(0), truth), 1, atol=1e-6)


def test_angle_error_is_in_degrees_over_the_pole():
    assert_allclose(evaluate("angle_error", pointing(0, 80), looking(180, 70)), 30, atol=1e-3)


@pytest.mark.parametrize(
    ("predicted", "true", "alpha", "expected"),
    [
        ((0, 0), (0, 0), 1.25, 1),  # The divisor is the true FoV, not the viewport.
        ((0, 0), (0, 0), 0.5, 0.25),
        ((0, 0), (60, 0), 1, 0.5),
        ((0, 0), (60, 30), 1.25, 75 / 120 * 105 / 120),
        ((170, 0), (-170, 0), 1, 100 / 120),
        ((0, 80), (0, 80), 1, 1),  # Not clipped at the pole.
        ((0, 0), (180, 0), 1.25, 0),
        ((0, 0), (180, 0), 3, 1),
    ],
)
def test_hit_rate(predicted, true, alpha, expected):
    value = evaluate("hit_rate", pointing(*predicted), looking(*true), alpha)
    assert_allclose(value, expected, atol=1e-5)


def inside(points, centre, degrees):
    forward, right, up = (points @ axis for axis in sphere.view_axes(centre))
    return np.maximum(abs(right), abs(up)) <= np.tan(np.deg2rad(degrees / 2)) * forward


@pytest.fixture(params=["unoptimised", "default", "cheap"], scope="module")
def shared_fraction(request):
    """Each way of compiling fuses and rounds differently, which the clipping must not mind."""
    options = compilation.options(
        "cpu", compilation.Effort["QUICK" if request.param == "cheap" else "FULL"]
    )
    if request.param == "unoptimised":
        options = {"xla_backend_optimization_level": 0}
    return jax.jit(lambda *arguments: frustum.shared_fraction(*arguments), compiler_options=options)


@functools.cache
def counted_coverage(degrees):
    """Pairs of a view and a viewport of so many degrees, and the share of points that both have."""
    rng = np.random.default_rng(0)
    k = np.arange(200_000) + 0.5
    points = direction(k * 137.50776405, np.rad2deg(np.arcsin(1 - 2 * k / len(k))))
    # Round angles make sides coincide, which is where clipping is most likely to fail.
    views, ports = (
        np.concatenate(
            [
                sphere.unit(rng.normal(size=(20, 3))),
                direction(rng.integers(-6, 6, 40) * 30, rng.choice([0, 0, 30, -60, 89], 40)),
            ]
        )
        for _ in range(2)
    )
    counted = [
        inside(points[inside(points, view, 120)], port, degrees).mean()
        for view, port in zip(views, ports, strict=True)
    ]
    return views, ports, counted


@pytest.mark.parametrize("degrees", [60.0, 120.0, 150.0, 178.0])
@pytest.mark.slow
def test_coverage_agrees_with_counting_points(degrees, shared_fraction):
    *pairs, counted = counted_coverage(degrees)
    views, ports = (jnp.float32(np.resize(x, (PAIRS, 3))) for x in pairs)
    assert_allclose(shared_fraction(views, 120.0, ports, degrees)[:60], counted, atol=2e-3)


def test_coverage_is_whole_for_views_that_all_but_coincide(shared_fraction):
    rng = np.random.default_rng(0)
    views = sphere.unit(rng.normal(size=(PAIRS, 3)))
    ports = views + rng.normal(size=views.shape) * 10 ** rng.uniform(-9, -4, (len(views), 1))
    shared = shared_fraction(jnp.float32(views), 120.0, jnp.float32(ports), 120.0)
    assert shared.min() > 0.995


@jax.jit
def turned_pair(guess, truth, degrees):
    a, b = (Frames(sphere.turn(x.directions, degrees), x.valid) for x in (guess, truth))
    return Moments(a.seconds().moments), b


@pytest.mark.parametrize("name", metrics.METRICS)
def test_turning_both_changes_no_metric(name):
    futures = (wandering("a", seed).track.directions[300:].reshape(10, 30, 3) for seed in (1, 0))
    guess, truth = (looking(0)._replace(directions=jnp.float32(x)) for x in futures)

    def turned(degrees):
        return evaluate(name, *turned_pair(guess, truth, degrees))

    # The STD is taken along the axes, so only quarter turns keep it.
    assert_allclose(turned(90.0 if name == "std_error" else 130.0), turned(0.0), 1e-4, 1e-5)


@pytest.mark.parametrize("name", metrics.METRICS)
def test_masked_frames_change_no_metric(name):
    valid = jnp.tile(jnp.arange(30) < 20, (10, 1))
    spoiled = Frames(looking(np.where(valid, 40, -100)).directions, valid)
    expected = evaluate(name, pointing(0), looking(40))
    assert_allclose(evaluate(name, pointing(0), spoiled), expected, 1e-5, 1e-6)

"""Directions at instants: the median of a mixture, and the losses of paths."""

import jax
import jax.numpy as jnp
import numpy as np

from fovjax import Mixture, Normal, Trajectories, models, sphere
from fovjax.geometry import instants
from fovjax.models.base import forecast
from tests.arrays import assert_allclose
from tests.helpers import direction, looking, random_params, viewing, wandering, window_of


def resting(*lons):
    return jnp.float32(direction(np.repeat(np.array(lons)[:, None], 51, axis=1)))


def test_the_median_has_nearly_the_least_expected_angle():
    rng, shape = np.random.default_rng(0), (30, 4)
    lon = Normal(*jnp.float32([rng.normal(170, 60, shape), rng.uniform(3, 50, shape)]))
    lat = Normal(*jnp.float32([rng.normal(0, 15, shape), rng.uniform(3, 20, shape)]))
    mixture = Mixture(jnp.float32(rng.normal(size=shape)), lon, lat, jnp.zeros((30, 2)))
    read = jax.jit(lambda x: (x.sample(jax.random.key(0), 2000), x.median(), sphere.unit(x.mean)))
    drawn, median, mean = jax.device_get(read(mixture))

    def expected(candidates):
        return np.rad2deg(np.arccos(np.clip(candidates @ drawn.swapaxes(1, 2), -1, 1))).mean(-1)

    # The best of many of the draws themselves is close to the true optimum.
    least = expected(drawn[:, :200]).min(axis=-1)
    excess, of_the_mean = (expected(x[:, None])[:, 0] - least for x in (median, mean))
    assert excess.mean() < 0.15
    assert of_the_mean.mean() > 0.5


def test_only_the_nearest_trajectory_is_trained():
    def loss(directions):
        return Trajectories(directions).loss(looking(10)).mean()

    step = jax.jit(jax.value_and_grad(loss))
    value, gradient = jax.device_get(step(resting(-90, 30, 170)))
    assert_allclose(value, np.deg2rad(20), rtol=1e-4)
    assert [bool(x.any()) for x in gradient] == [False, True, False]
    assert np.isfinite(step(resting(-90, 10, 170))[1]).all()


def test_a_trajectory_has_the_moments_of_its_frames():
    turning = Trajectories(jnp.float32(direction(30 * instants.LEADS))[None])
    frames = direction(np.arange(1, 301)).reshape(10, 30, 3)
    moments = jax.jit(lambda x: [x.mean, x.std])(turning)
    assert_allclose(moments, [frames.mean(1), frames.std(1)], atol=1e-4)


def test_velocity_follows_a_great_circle_over_the_pole():
    up = direction(0, np.arange(600) * 0.25)
    run = jax.jit(lambda window: forecast(models.build("velocity"), {}, window).path)
    assert_allclose(run(window_of([viewing("me", up)])), up[299::6], atol=2e-4)


def test_dvms_reads_its_samples_and_holds_its_last_direction():
    model = models.build("dvms_5", {"width": 4, "samples": 3, "seconds": 2})
    params, window = random_params(model), window_of([wandering("me", 0)])
    run = jax.jit(lambda window: forecast(model, params, window).directions)
    paths = np.array(run(window))
    assert_allclose(paths[:, 0], [window.present] * 5, atol=1e-6)
    assert (paths[:, 10:] == paths[:, 10:11]).all()
    assert len(np.unique(paths[:, 10], axis=0)) == 5
    for frame, matters in ((-13, True), (-19, False), (-2, False)):
        moved = np.array(window.past.directions)
        moved[-1, frame] *= -1
        changed = window._replace(past=window.past._replace(directions=moved))
        assert (run(changed) != paths).any() == matters

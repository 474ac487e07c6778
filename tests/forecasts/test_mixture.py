"""What is read from a mixture, against samples drawn from it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fovjax import sphere
from fovjax.evaluation import metrics
from fovjax.forecasts import spread
from fovjax.forecasts.maps import Heatmaps
from fovjax.forecasts.mixture import ABSENT, MIN_STD, Mixture
from fovjax.geometry import tiles
from fovjax.geometry.harmonics import Normal
from tests.arrays import assert_allclose
from tests.forecasts.views import tiles_seen
from tests.helpers import direction, looking, pointing

pytestmark = pytest.mark.usefixtures("fully_optimised")


def mixture(*parts, seconds=1):
    """Parts of (weight, lon, lat, lon's STD, lat's STD), padded to three to share programs."""
    padded = np.float32([*parts, *[(0, 0, 0, 9, 9)] * (3 - len(parts))])
    weight, lon, lat, across, up = padded.T[:, None].repeat(seconds, axis=1)
    logits = np.where(weight > 0, np.log(np.maximum(weight, 1e-9)), np.float32(ABSENT))
    arrays = logits, Normal(lon, across), Normal(lat, up), np.zeros((seconds, 2), np.float32)
    return jax.device_put(Mixture(*arrays))


TILES, CENTER = jax.jit(Mixture.tiles, static_argnums=1), jax.jit(Mixture.center)
MEAN = jax.jit(lambda forecast: forecast.mean)


def samples(forecast, count, second=0):
    rng, forecast = np.random.default_rng(0), jax.device_get(forecast)
    weight = np.exp(np.float64(forecast.logits[second]))
    part = rng.choice(len(weight), count, p=weight / weight.sum())
    lon, lat = (
        rng.normal(np.array(x.mean)[second, part], np.maximum(x.std, MIN_STD)[second, part])
        for x in (forecast.lon, forecast.lat)
    )
    return direction(lon, lat)


SPLIT = (0.6, -100, 10, 8, 5), (0.3, 60, -20, 30, 12), (0.1, 0, 0, 120, 40)
CASES = {
    "sharp": mixture((1, 30, 0, 0, 0)),
    "sharp on the seam": mixture((1, 179, -37, 2, 2)),
    "at the pole": mixture((1, -70, 88, 5, 4)),
    "split": mixture(*SPLIT),
}


def monte_carlo(forecast, grid, count):
    """For each tile of a few, a random head against a random point of the tile."""
    rng = np.random.default_rng(1)
    forward, right, up = sphere.view_axes(samples(forecast, count))
    half = np.tan(np.deg2rad(grid.fov) / 2)

    def share(row, column):
        height = rng.uniform(*np.cos(np.pi * np.array([row + 1, row]) / grid.rows), count)
        lon = (column + rng.uniform(size=count)) * 360 / grid.columns - 180
        point = direction(lon, np.rad2deg(np.arcsin(height)))
        x, y, z = (np.einsum("ij,ij->i", point, axis) for axis in (forward, right, up))
        return np.mean((np.abs(y) < half[0] * x) & (np.abs(z) < half[1] * x))

    return share


@pytest.mark.parametrize(
    "grid", [tiles.Grid(6, 12), tiles.Grid(18, 36), tiles.Grid(45, 7, (90.0, 100.0))], ids=str
)
@pytest.mark.parametrize("case", CASES)
def test_tiles_agree_with_monte_carlo(case, grid):
    values = np.array(TILES(CASES[case], grid))[0]
    share = monte_carlo(CASES[case], grid, 50_000)
    # The tiles nearest to each of these values: errors would be at the view's edge.
    for level in (0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1):
        tile = np.unravel_index(np.abs(values - level).argmin(), values.shape)
        assert abs(values[tile] - share(*tile)) < 0.01
    view = np.arcsin(np.prod(np.sin(np.deg2rad(grid.fov) / 2))) / np.pi
    assert_allclose((values * tiles.area(*values.shape)).sum(), view, rtol=0.005)


def test_a_batch_of_one_has_the_same_tiles():
    ten = mixture(*SPLIT, seconds=10)
    one = jax.jit(lambda forecast: forecast.tiles(tiles.Grid(6, 12)))
    assert_allclose(
        jax.jit(jax.vmap(one))(jax.tree.map(lambda x: np.array(x)[None], ten))[0],
        one(ten),
        atol=1e-5,
    )


@pytest.mark.parametrize("case", CASES)
def test_the_mean_is_that_of_the_samples(case):
    assert_allclose(
        np.array(MEAN(CASES[case]))[0], samples(CASES[case], 200_000).mean(axis=0), atol=0.005
    )


# All are one mixture of many seconds, which is compiled once.
EXTREMES = {
    "sharper than the limit": [(1, 179.5, 0, 0, 0)],
    "nearly uniform": [(0.5, 0, 0, 500, 500), (0.5, 100, 60, 120, 90)],
    "over both poles": [(0.5, -70, 88, 5, 4), (0.3, 20, -90, 2, 2), (0.2, 400, 110, 20, 10)],
    "split": [(0.6, -100, 10, 8, 5), (0.3, 60, -20, 30, 12), (0.1, 0, 0, 120, 25)],
}


@pytest.fixture(scope="module")
def extremes():
    """A mixture with one second for each case, and 100,000 of its own draws for each."""
    seconds = [mixture(*parts) for parts in EXTREMES.values()]
    forecast = jax.tree.map(lambda *x: jnp.asarray(np.concatenate(x)), *seconds)
    draw = jax.jit(Mixture.sample, static_argnums=2)
    return forecast, np.float64(draw(forecast, jax.random.key(0), 100_000))


def test_draws_are_unit_vectors_with_the_mixtures_mean(extremes):
    forecast, draws = extremes
    assert_allclose(np.linalg.norm(draws, axis=-1), 1, atol=1e-6)
    assert_allclose(draws.mean(axis=1), MEAN(forecast), atol=0.008)
    assert_allclose(sphere.to_lonlat(draws[0])[1].std(), MIN_STD, rtol=0.01)
    assert abs(np.corrcoef(draws[1:, :, 2])[0, 1:]).max() < 0.015  # Seconds share no randomness.


def test_draws_see_the_tiles_that_are_expected(extremes):
    forecast, draws = extremes
    expected = TILES(forecast, tiles.Grid(3, 4))
    assert_allclose([tiles_seen(x[:40_000], 3, 4) for x in draws], expected, atol=0.01)


def test_draws_follow_the_exact_density(extremes):
    forecast, draws = extremes
    points = direction(*np.meshgrid(*sphere.bin_centres(180, 360))).reshape(-1, 1, 3)
    both = jax.jit(jax.vmap(lambda x: (forecast.exact_log_density(x), forecast.log_density(x))))
    exact, cheap = np.exp(both(jnp.float32(points.repeat(4, axis=1)))) * np.deg2rad(1) ** 2
    assert_allclose(exact.sum(axis=0), 1, atol=1e-3)
    for mass, (lon, lat) in zip(exact.T, map(sphere.to_lonlat, draws), strict=True):
        expected = mass.reshape(18, 10, 36, 10).sum(axis=(1, 3)) * len(lon)
        found = np.histogram2d(-lat, lon, (18, 36), [(-90, 90), (-180, 180)])[0]
        # Five STDs of a count, and 2% for summing a sharp density over cells of 1°.
        assert (abs(found - expected) < 5 * np.sqrt(expected + 1) + 0.02 * expected).all()
    # The loss's density is the same, apart from what lies past a pole.
    assert abs(cheap - exact)[:, [0, 3]].sum(axis=0).max() < 1e-3
    assert cheap[:, 2].sum() < 0.6


def test_the_density_integrates_to_one():
    forecast = mixture((0.5, 170, 10, 8, 5), (0.5, 60, -20, 100, 15))
    points = np.float32(direction(*np.meshgrid(*sphere.bin_centres(90, 180)))).reshape(-1, 1, 3)
    density = np.exp(jax.jit(jax.vmap(forecast.log_density))(points))
    assert_allclose(density.sum() * np.deg2rad(2) ** 2, 1, atol=0.002)


@pytest.mark.parametrize("alpha", [1.0, 1.25, 2.0])
@pytest.mark.slow
def test_no_viewport_is_expected_to_do_better_than_the_centre(alpha):
    lon, lat = sphere.to_lonlat(samples(CASES["split"], 4000))

    def hit_rate(at_lon, at_lat):
        gaps = np.abs(sphere.wrap(lon - at_lon)), np.abs(lat - at_lat)
        return np.prod([np.clip((1 + alpha) / 2 - gap / 120, 0, 1) for gap in gaps], axis=0).mean()

    best = max(hit_rate(x, y) for x in range(-180, 180, 4) for y in range(-20, 21, 4))
    centre = np.array(CENTER(CASES["split"], np.float32(alpha)))
    assert hit_rate(*sphere.to_lonlat(centre)) > best - 0.006


@pytest.mark.parametrize("alpha", [0.5, 1.0, 1.25, 3.0])
@pytest.mark.parametrize(("lon", "lat"), [(12.3, 4.5), (-178.2, -61.0), (90.0, 87.0)])
def test_a_sure_forecast_is_in_the_middle_of_any_viewport(alpha, lon, lat):
    centre = np.array(CENTER(mixture((1, lon, lat, 2, 2)), np.float32(alpha)))
    assert sphere.great_circle(centre, direction(lon, lat)[None]) < 1.5


def test_the_loss_is_least_at_the_truth_and_never_negative():
    def loss(lon):
        forecast = mixture((1, lon, 20, 0, 0), seconds=10)
        return np.array(jax.jit(Mixture.loss)(forecast, looking(179, 20)))

    assert_allclose(loss(-181), 0, atol=1e-3)
    assert (loss(175) > 1).all()


def test_tiles_are_taken_best_first_until_the_coverage_is_reached():
    values = np.array(TILES(CASES["split"], tiles.Grid(18, 36)))[0]
    held = values * tiles.area(18, 36) / (values * tiles.area(18, 36)).sum()
    for coverage in (0.01, 0.5, 0.9):
        chosen = tiles.select(values, coverage)
        assert values[chosen].min() >= values[~chosen].max()
        assert coverage <= held[chosen].sum() < coverage + held[chosen][values[chosen].argmin()]
    assert tiles.select(values, 1.0).all()


def test_a_point_forecast_gets_the_spread_that_was_fitted():
    truth = samples(mixture((0.5, 0, 0, 10, 5), (0.5, 0, 0, 70, 20)), 20_000)
    quantiles = np.quantile(sphere.great_circle(truth, direction(0.0)[None]), spread.QUANTILES)
    weights = jnp.asarray(spread.weights(np.tile(quantiles, (10, 1))))
    drawn = samples(jax.jit(spread.distribution)(pointing(100), weights), 20_000)
    angles = sphere.great_circle(drawn, direction(100.0)[None])
    assert_allclose(np.quantile(angles, spread.QUANTILES)[4:-4], quantiles[4:-4], rtol=0.12)


def test_geometry_and_metrics_ask_for_full_precision_on_a_gpu_and_a_tpu():
    def everything(forecast, truth):
        alpha = [jnp.float32(1.25)]
        scores = [f(forecast, truth, *alpha * bool(a)) for f, a in metrics.METRICS.values()]
        return (
            scores,
            forecast.loss(truth),
            spread.distribution(forecast, jnp.ones((10, 12))).tiles(tiles.Grid(2, 4)),
        )

    ten = mixture(*SPLIT, seconds=10)
    for forecast in (ten, pointing(0), Heatmaps(jnp.zeros((10, 18, 36)))):
        exported = jax.export.export(jax.jit(everything), platforms=["cuda", "tpu"])
        lines = exported(forecast, looking(0)).mlir_module().splitlines()
        products = [line for line in lines if "dot_general %" in line]
        assert products
        assert all("HIGHEST, HIGHEST" in line for line in products)

"""Scores the tiles that a player would fetch: their share of the sphere, and of the true view."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax import sphere
from fovjax._runtime import devices
from fovjax.evaluation import bitrates
from fovjax.evaluation.batches import Sums
from fovjax.evaluation.forecasting import Forecasts
from fovjax.evaluation.scores import Column
from fovjax.forecasts import spread
from fovjax.forecasts.base import Forecast
from fovjax.forecasts.mixture import Mixture
from fovjax.forecasts.situation import Situation
from fovjax.forecasts.spread import Shapes
from fovjax.geometry import selection, tiles
from fovjax.geometry.frames import Frames
from fovjax.geometry.harmonics import Normal

GRID = tiles.Grid(18, 36)
MOST_WINDOWS = 4096
PERCENTS = (30, 50, 70, 80, 90, 95, 98)  # The coverage that is asked of `tiles.select`.
HELD = tuple(Column(f"view_held_{percent}") for percent in PERCENTS)
FETCHED = tuple(Column(f"sphere_fetched_{percent}") for percent in PERCENTS)

_AREA = tiles.area(GRID.rows, GRID.columns).ravel().astype(np.float32)
_SPECTRA = 24  # A window's spectrum takes as much memory as the metrics of so many forecasts.


@devices.WindowProgram
def distributions(shared: tuple[Array, Shapes], batch: tuple[Forecasts, Situation]) -> Mixture:
    """Return one forecast of each window as a distribution.

    `shared` is that forecast's index, and the shapes to use if it has no distribution.
    """
    (index, shapes), (forecasts, situations) = shared, batch

    def one(forecast: Forecast, situation: Situation) -> Mixture:
        mixture = spread.distribution(forecast, shapes.weights(forecast, situation))
        return mixture._replace(paths=None)

    return jax.vmap(one)(jax.tree.map(lambda x: x[:, index], forecasts), situations)


@devices.WindowProgram
def measure(_: None, batch: tuple[Mixture, Array, Frames, Array]) -> tuple[Sums, bitrates.Views]:
    """Sum, by video, the shares of the view held and of the sphere fetched by the chosen tiles.

    Tiles are chosen for each coverage in `PERCENTS`. `batch` has each window's distribution, the
    share of each tile that was truly in view, the true frames, and `Batch.of_video`. The
    views that plans are scored on are returned too.
    """
    mixtures, true, truths, of_video = batch

    def one(pair: tuple[Mixture, Array]) -> tuple[Array, ...]:
        views = pair[0].tiles(GRID), pair[1]
        return jax.vmap(held_and_fetched, out_axes=1)(*views), *map(_coarsened, views)

    values, *views = devices.in_groups(
        one, (mixtures, true), devices.forecasts_at_once() // _SPECTRA
    )
    valid = truths.valid_seconds
    return Sums.of(values[:, None], valid, of_video), bitrates.Views(*views, valid=valid)  # type: ignore[misc]


@devices.WindowProgram
def in_view(_: None, truths: Frames) -> Float[Array, "places 10 18 36"]:
    """Return the share of each tile that was truly in view, on average over a second's frames."""

    def one(truth: Frames) -> Float[Array, "10 18 36"]:
        # The valid frames of a second are a mixture too, whose parts have no width.
        weight = truth.valid / jnp.maximum(truth.valid.sum(axis=-1, keepdims=True), 1)
        lon, lat = (Normal(x, jnp.zeros_like(x)) for x in sphere.to_lonlat(truth.directions))
        return GRID.in_view(weight, lon, lat)

    return devices.in_groups(one, truths, devices.forecasts_at_once() // _SPECTRA)


def held_and_fetched(
    expected: Float[Array, "18 36"], true: Float[Array, "18 36"]
) -> Float[Array, " columns"]:
    """Score the tiles that `tiles.select` takes for each of `PERCENTS`, without sorting them.

    With a the tiles' areas and s the choice (1 or 0), held = Σ s a true / Σ a true, and fetched =
    Σ s a. Of tiles that tie for the last places, `select` takes any. Here they have equal shares.

    Args:
        expected: The share of each tile that the forecast expects in view.
        true: The share that was in view.

    Returns:
        The values of `HELD`, and then those of `FETCHED`.
    """
    expected, true = expected.ravel(), true.ravel() * _AREA
    weights = expected * _AREA

    def at(coverage: Array) -> Float[Array, " 2"]:
        chosen = selection.highest(expected, weights, coverage * weights.sum())
        held = jnp.sum(chosen * true) / jnp.maximum(true.sum(), 1e-9)
        return jnp.stack([held, jnp.sum(chosen * _AREA)])

    return jax.vmap(at, out_axes=1)(jnp.array(PERCENTS) / 100).ravel()


def _coarsened(shares: Float[Array, "10 18 36"]) -> Float[Array, "10 6 12"]:
    """Return the share in view of each tile of `bitrates.GRID`, from those of its smaller tiles."""
    rows, columns = bitrates.GRID.rows, bitrates.GRID.columns
    area = _AREA.reshape(1, rows, GRID.rows // rows, columns, GRID.columns // columns)
    weights = area / area.sum(axis=(2, 4), keepdims=True)
    return jnp.sum(shares.reshape(-1, *area.shape[1:]) * weights, axis=(2, 4))

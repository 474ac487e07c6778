import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fovjax import models, sphere
from fovjax.data.windows import blank_window
from fovjax.geometry import heatmaps
from fovjax.models import convolution
from fovjax.models.base import forecast, param_shapes
from tests.arrays import assert_allclose
from tests.helpers import looking, random_params, still, tiny, wandering, window_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fully_optimised")]


@pytest.mark.parametrize("size", [1, 3, 5])
def test_the_cpu_gradient_is_the_convolutions_own(size):
    rng = np.random.default_rng(0)
    x, kernel = (jnp.float32(rng.normal(size=s)) for s in ((6, 8, 2), (size, size, 2, 3)))
    ours, plain = (
        jax.grad(lambda *args, f=f: jnp.sin(f(*args)).sum(), (0, 1))(x, kernel)
        for f in (convolution.convolve_on_cpu, convolution.convolve)
    )
    jax.tree.map(functools.partial(assert_allclose, atol=1e-4), ours, plain)


def test_convolution_wraps_in_longitude_and_not_over_the_poles():
    spread = convolution.convolve(jnp.zeros((4, 6, 1)).at[0, 0].set(1), jnp.ones((3, 3, 1, 1)))
    assert spread[..., 0].tolist() == [[1, 1, 0, 0, 0, 1]] * 2 + [[0] * 6] * 2


@pytest.mark.parametrize("name", models.TABLE_2)
def test_turning_the_input_by_whole_bins_turns_the_output(name):
    model, maps = tiny(name), np.random.default_rng(0).uniform(size=(10, 30, 18, 36))
    predict = jax.jit(lambda window: forecast(model, random_params(model), window).heatmaps)

    def turned(bins):
        viewings = [wandering(viewer, seed) for seed, viewer in enumerate("abc")]
        for viewing in viewings:
            viewing.track.directions[:] = sphere.turn(viewing.track.directions, 10.0 * bins)
        window = window_of(viewings)
        saliency = window.saliency._replace(maps=jnp.float32(np.roll(maps, bins, axis=-1)))
        return predict(window._replace(saliency=saliency))

    assert np.ptp(turned(0), axis=-1).max() > 0.01
    assert_allclose(turned(17), np.roll(turned(0), 17, axis=-1), atol=1e-4)


@pytest.mark.parametrize("name", ["convlstm_saliency", "convlstm_mixing_saliency"])
def test_a_seconds_maps_reach_that_second_and_no_earlier_one(name):
    model, window = tiny(name), window_of([wandering("me", 0)])
    predict = jax.jit(lambda window: forecast(model, random_params(model), window).logits)
    lit = window._replace(saliency=window.saliency._replace(maps=window.saliency.maps.at[4].set(1)))
    changed = (predict(window) != predict(lit)).any(axis=(1, 2))
    assert changed[:5].tolist() == [False] * 4 + [True]


def test_bfloat16_and_remat_keep_float32_state_and_the_gradient():
    window, truth = window_of([wandering("me", 0)]), looking(20)

    def gradient(**settings):
        model = tiny("convlstm").clone(**settings)
        loss = jax.grad(lambda params: forecast(model, params, window).loss(truth).mean())
        return np.concatenate([x.ravel() for x in jax.jit(loss)(random_params(model)).values()])

    plain, rounded = gradient(), gradient(dtype="bfloat16", remat=True)
    assert_allclose(gradient(remat=True), plain, atol=1e-6)
    assert rounded.dtype == np.float32
    assert 0 < np.linalg.norm(rounded - plain) < 0.05 * np.linalg.norm(plain)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_papers_size_lowers_for_accelerators(platform):
    model = models.build("convlstm_others_saliency")
    loss = jax.grad(lambda params, window: forecast(model, params, window).logits.sum())
    exported = jax.export.export(jax.jit(loss), platforms=[platform])
    text = exported(param_shapes(model), blank_window()).mlir_module()
    assert "5x5x136x512xbf16" in text  # Layer 0, padded from 129 inputs.


def test_the_papers_size_costs_about_250_gflop_a_window():
    assert 240e9 < models.build("convlstm").training_flops() < 270e9


def test_the_heatmap_baselines():
    window = window_of([still("me", 1), still("a", 91, frames=450)])
    mine, theirs = (heatmaps.draw(looking(lon)) for lon in (1, 91))
    last, others = (forecast(tiny(n), {}, window).heatmaps for n in list(models.TABLE_2)[:2])
    assert_allclose(last, mine, atol=1e-5)
    assert_allclose(others, np.concatenate([theirs[:5], mine[5:]]), atol=1e-5)

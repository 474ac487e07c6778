import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fovjax import models, sphere
from fovjax.data.model_input import Inputs
from fovjax.data.series import Input
from fovjax.geometry import heatmaps
from fovjax.models import convolution
from fovjax.models.base import blank_window_for, forecast
from fovjax.models.tracing import param_shapes
from tests.arrays import assert_allclose
from tests.helpers import looking, random_params, still, tiny, wandering
from tests.models import quick

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fully_optimised")]


def window_of(viewings):
    return quick.window_of(viewings, reads=("others_heatmap", "saliency"))


def with_saliency(window, maps):
    values = np.concatenate([np.zeros((300, 18, 36)), np.reshape(maps, (300, 18, 36))], dtype="f4")
    return window._replace(inputs=Inputs(saliency=Input(values, np.ones(600, bool))))


@functools.cache
def predictor(name):
    """The function from a window to its heatmaps. One model has all of the others' layers."""
    model, jit = tiny(name), jax.jit if name == "convlstm_others_saliency" else quick.jit
    predict = jit(lambda params, window: forecast(model, params, window).heatmaps)
    return lambda window: np.asarray(predict(random_params(model), window))


@functools.cache
def turned(bins):
    """A window of three viewers and random saliency, turned by a number of bins."""
    viewings = [wandering(viewer, seed) for seed, viewer in enumerate("abc")]
    for viewing in viewings:
        viewing.track.directions[:] = sphere.turn(viewing.track.directions, 10.0 * bins)
    maps = np.random.default_rng(0).uniform(size=(10, 30, 18, 36))
    return with_saliency(window_of(viewings), np.roll(maps, bins, axis=-1))


@pytest.mark.parametrize("size", [1, 3, 5])
def test_the_cpu_gradient_is_the_convolutions_own(size):
    rng = np.random.default_rng(0)
    x, kernel = (np.float32(rng.normal(size=s)) for s in ((6, 8, 2), (size, size, 2, 3)))
    ours, plain = (
        jit(jax.grad(lambda *args, f=f: jnp.sin(f(*args)).sum(), (0, 1)))(x, kernel)
        for jit, f in ((jax.jit, convolution.convolve_on_cpu), (quick.jit, convolution.convolve))
    )
    jax.tree.map(functools.partial(assert_allclose, atol=1e-4), ours, plain)


def test_convolution_wraps_in_longitude_and_not_over_the_poles():
    corner = np.eye(24, 1, dtype=np.float32).reshape(4, 6, 1)
    found = np.asarray(jax.jit(convolution.convolve)(corner, np.ones((3, 3, 1, 1), np.float32)))
    assert found[..., 0].tolist() == [[1, 1, 0, 0, 0, 1]] * 2 + [[0] * 6] * 2


def test_channels_that_are_added_for_tensor_cores_change_nothing():
    rng = np.random.default_rng(0)
    x, kernel = (np.float32(rng.normal(size=shape)) for shape in ((6, 8, 9), (3, 3, 9, 1)))
    padded, plain = map(quick.jit, (convolution.convolve_padded, convolution.convolve))
    assert_allclose(padded(x, kernel), plain(x, kernel), atol=1e-5)


@pytest.mark.parametrize("name", models.TABLE_2)
def test_turning_the_input_by_whole_bins_turns_the_output(name):
    before, after = (predictor(name)(turned(bins)) for bins in (0, 17))
    assert np.ptp(before, axis=-1).max() > 0.01
    assert_allclose(after, np.roll(before, 17, axis=-1), atol=1e-4)


@pytest.mark.parametrize("name", ["convlstm_saliency", "convlstm_mixing_saliency"])
def test_a_seconds_maps_reach_that_second_and_no_earlier_one(name):
    maps = turned(0).saliency.maps.copy()
    maps[4] = 1
    changed = predictor(name)(turned(0)) != predictor(name)(with_saliency(turned(0), maps))
    assert changed.any(axis=(1, 2))[:5].tolist() == [False] * 4 + [True]


def test_bfloat16_and_remat_keep_float32_state_and_the_gradient():
    plain_model = tiny("convlstm").clone(channels=(2,))
    inputs = random_params(plain_model), turned(0), looking(20)

    def gradient(jit, **settings):
        model = plain_model.clone(**settings)
        loss = jax.grad(lambda params, x, truth: forecast(model, params, x).loss(truth).mean())
        return np.concatenate([np.ravel(x) for x in jax.device_get(jit(loss)(*inputs)).values()])

    plain, rounded = gradient(quick.jit), gradient(jax.jit, dtype="bfloat16", remat=True)
    assert_allclose(gradient(quick.jit, remat=True), plain, atol=1e-6)
    assert rounded.dtype == np.float32
    assert 0 < np.linalg.norm(rounded - plain) < 0.05 * np.linalg.norm(plain)


def test_the_papers_size_lowers_for_accelerators():
    model = models.build("convlstm_others_saliency")
    loss = jax.jit(jax.grad(lambda params, window: forecast(model, params, window).logits.sum()))
    traced = loss.trace(param_shapes(model), jax.eval_shape(lambda: blank_window_for(model)))
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "5x5x136x512xbf16" in text  # Layer 0, padded from 129 inputs.


def test_the_papers_size_costs_about_250_gflop_a_window():
    assert 240e9 < models.build("convlstm").training_flops() < 270e9


def test_the_heatmap_baselines():
    window = window_of([still("me", 1), *(still(viewer, 91, frames=450) for viewer in "ab")])
    mine, theirs = map(quick.jit(heatmaps.draw), (looking(1), looking(91)))
    last, others = (predictor(name)(window) for name in ("last_heatmap", "others_heatmap"))
    assert_allclose(last, mine, atol=1e-5)
    assert_allclose(others, theirs, atol=1e-5)  # They are known for 5 s, and then held.
    nobody = window._replace(others_heatmap=np.zeros_like(window.others_heatmap))
    assert_allclose(predictor("others_heatmap")(nobody), mine, atol=1e-5)

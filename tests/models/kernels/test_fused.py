"""The interpreted kernels against XLA, in outputs and in every gradient."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fovjax import models
from fovjax.data.model_input import Others, blank_window
from fovjax.geometry.frames import Frames
from fovjax.models.base import forecast
from fovjax.models.tracing import param_shapes
from tests.arrays import assert_allclose

pytestmark = pytest.mark.slow


def random(rng, *shape, scale=0.5):
    return rng.normal(0, scale, shape).astype(np.float32)


def inputs_for(model, members, windows, others):
    """Each member's weights, and its windows' past and others."""
    rng = np.random.default_rng(0)
    params = {k: random(rng, members, *x.shape, scale=0.2) for k, x in param_shapes(model).items()}
    batch = members, windows
    return params, random(rng, *batch, 10, 30, 3), random(rng, *batch, others, 20, 6)


def window_with(past, moments, recorded, present):
    frames = Frames(past, jnp.ones((10, 30), bool))
    return blank_window()._replace(past=frames, others=Others(moments, recorded, present))


def outputs_and_gradients(model, inputs, prepare=dict):
    """As in a sweep: the gradient of a batch, within a `vmap` over members."""
    rng, (*batch, others, _, _) = np.random.default_rng(1), inputs[2].shape
    masks = rng.random((*batch, others, 20)) < 0.7, rng.random((*batch, others)) < 0.8
    masks[1][:, 1:2] = False  # In this window, every slot is masked.

    def of_member(inputs, masks, direction):
        def outputs(params, past, moments):
            def one(*window):
                return forecast(model, prepare(params), window_with(*window)).moments

            return jax.vmap(one)(past, moments, *masks)

        result, pull_back = jax.vjp(outputs, *inputs)
        params, past, moments = pull_back(direction)
        return {"outputs": result, "past": past, "others": moments, **params}

    return jax.device_get(jax.jit(jax.vmap(of_member))(inputs, masks, random(rng, *batch, 10, 6)))


def assert_same_as_xla(model, inputs, prepare=dict, tolerance=1e-4):
    paths = model, model.with_kernels()
    expected, found = (outputs_and_gradients(path, inputs, prepare) for path in paths)
    for name, x in expected.items():
        assert np.isfinite(x).all()
        atol = tolerance * np.abs(x).max(initial=0)
        assert_allclose(found[name], x, atol=atol, err_msg=name)
    return expected


@pytest.mark.parametrize(
    ("name", "settings", "members", "windows", "others"),
    [
        ("single_lstm", {"width": 16}, 1, 2, 0),
        ("seq2seq", {"width": 16}, 2, 19, 0),  # Each member has a full block and part of another.
        ("mlp_mixing", {"width": 16}, 1, 3, 9),
        ("ame_location", {"width": 64}, 1, 3, 65),  # Not all weights stay on the chip.
        ("ame_hidden", {"width": 32, "embedding": 20}, 2, 3, 5),
    ],
    ids=str,
)
def test_every_model_with_masked_others(name, settings, members, windows, others, launches):
    model = models.build(name, settings)
    expected = assert_same_as_xla(model, inputs_for(model, members, windows, others))
    assert all(np.any(x) for x in expected.values() if x.size)

    kernels = [kernel for kernel, _, _ in launches]
    assert kernels.count("read_forward") == 1 + (name == "ame_hidden")
    assert kernels.count("read_backward") == 1 + (name == "ame_hidden")
    grids = [grid for kernel, grid, _ in launches if kernel.startswith("decode")]
    assert grids == [(members * math.ceil(windows / 16),)] * 2


@pytest.mark.parametrize("name", ["ame_location", "ame_hidden"])
def test_with_no_slot_for_others(name, launches):
    model = models.build(name, {"width": 16})
    assert_same_as_xla(model, inputs_for(model, 1, 2, 0))
    assert len(launches) == 4


def test_scores_far_apart_do_not_overflow(launches):
    model = models.build("ame_location", {"width": 16})
    params, past, moments = inputs_for(model, 1, 3, 9)
    params["embedding_kernel"] *= 20
    paths = model, model.with_kernels()
    expected, found = (outputs_and_gradients(path, (params, past, moments)) for path in paths)
    assert_allclose(found["outputs"], expected["outputs"], atol=1e-2)
    assert all(np.isfinite(x).all() for x in found.values())


def test_bfloat16_products(launches):
    """The tests of the trial have the other two heads in bfloat16."""
    model = models.build("ame_hidden")
    assert_same_as_xla(model, inputs_for(model, 1, 4, 3), model.in_bfloat16, tolerance=3e-2)


def test_inputs_that_windows_share_in_any_order_and_no_tape_without_a_gradient(launches):
    model, rng = models.build("ame_hidden", {"width": 16}), np.random.default_rng(2)
    params, past, moments = inputs_for(model, 2, 3, 2)
    present = rng.random((2, 2, 2)) < 0.7

    def outputs(model):
        def one(params, past, moments, present):
            window = window_with(past, moments, jnp.ones((2, 20), bool), present)
            return forecast(model, params, window).moments

        # The mask varies along the first and the last axis, and the weights along the second.
        for axes in ((None, None, None, 0), (None, 0, None, None), (0, None, None, None)):
            one = jax.vmap(one, axes)
        return jax.jit(jax.vmap(one, (None, None, 0, 0)))(params, past[0], moments[:, 0], present)

    assert_allclose(outputs(model.with_kernels()), outputs(model), atol=1e-5)
    assert [constants["TAPE"] for _, _, constants in launches] == [False] * 3


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("seq2seq", {"width": 48}),
        ("seq2seq", {"depth": 2}),
        ("ame_hidden", {"embedding": 33}),
        ("convlstm", {}),
        ("knn", {}),
    ],
)
def test_what_the_kernels_do_not_cover(name, settings):
    assert models.build(name, settings).with_kernels() is None


def test_the_path_is_no_setting_of_a_model():
    model = models.build("seq2seq")
    assert models.settings_of(model.with_kernels()) == {"width": 64, "depth": 1}

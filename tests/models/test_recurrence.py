"""The scan with a derivative of its own, against JAX's derivative of a plain scan."""

import functools

import jax
import numpy as np
import pytest

from fovjax.models import recurrence
from fovjax.models.base import forecast
from tests.arrays import assert_allclose
from tests.helpers import looking, random_params, tiny, wandering
from tests.models import quick

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fully_optimised")]


def plain_scan(step, layers, carry, xs, length):
    return jax.lax.scan(functools.partial(step, layers), carry, xs, length)


@pytest.fixture(scope="module")
def windows():
    others = [wandering("a", 10), wandering("b", 11, frames=400)]
    each = [quick.window_of([wandering("me", seed), *others]) for seed in range(3)]
    return jax.tree.map(lambda *x: np.stack(x), *each)


def loss(model, params, windows):
    one = jax.vmap(lambda window: forecast(model, params, window).loss(looking(30)))
    return one(windows).mean()


def assert_same_with_a_plain_scan(function, inputs, monkeypatch):
    ours = jax.jit(lambda inputs: function(*inputs))(inputs)
    monkeypatch.setattr(recurrence, "scan", plain_scan)
    monkeypatch.setattr(recurrence, "lstm_update", recurrence.lstm_update.__wrapped__)
    monkeypatch.setattr(recurrence, "gradient_once", lambda values: values)
    plain = jax.device_get(quick.jit(lambda inputs: function(*inputs))(inputs))
    assert all(np.abs(x).max() > 0 for x in jax.tree.leaves(plain))
    for a, b in zip(*map(jax.tree.leaves, (ours, plain)), strict=True):
        assert_allclose(a, b, atol=2e-4 * np.abs(b).max())


# The later tests have `seq2seq` and `ame_location`.
@pytest.mark.parametrize(
    ("name", "depth"), [("single_lstm", 2), ("mlp_mixing", 1), ("ame_hidden", 1)]
)
def test_the_gradients_of_several_members(name, depth, windows, monkeypatch):
    model = tiny(name).clone(depth=depth)
    members = jax.tree.map(lambda x: np.stack([x, np.asarray(x) / 2]), random_params(model))
    gradient = jax.vmap(jax.grad(functools.partial(loss, model)), (0, None))
    assert_same_with_a_plain_scan(gradient, (members, windows), monkeypatch)


def test_each_windows_own_gradient_by_weights_and_by_inputs(windows, monkeypatch):
    model = tiny("ame_location")

    def one(params, past, others, window):
        window = window._replace(
            past=window.past._replace(directions=past),
            others=window.others._replace(moments=others),
        )
        return forecast(model, params, window).loss(looking(30)).sum()

    inputs = random_params(model), windows.past.directions, windows.others.moments, windows
    gradient = jax.vmap(jax.grad(one, (0, 1, 2)), (None, 0, 0, 0))
    assert_same_with_a_plain_scan(gradient, inputs, monkeypatch)


def test_second_derivatives(windows, monkeypatch):
    model = tiny("seq2seq")

    def along_params(params, windows):
        return jax.jvp(jax.grad(lambda x: loss(model, x, windows)), [params], [params])[1]

    assert_same_with_a_plain_scan(along_params, (random_params(model), windows), monkeypatch)


def test_bfloat16_products_keep_float32_outputs_and_the_gradient(windows):
    model = tiny("ame_location")

    def value_and_gradient(jit, prepare):
        both = jax.value_and_grad(lambda params, windows: loss(model, prepare(params), windows))
        value, gradient = jax.device_get(jit(both)(random_params(model), windows))
        return value, np.concatenate([x.ravel() for x in gradient.values()])

    _, plain = value_and_gradient(quick.jit, dict)
    value, rounded = value_and_gradient(jax.jit, model.in_bfloat16)
    assert value.dtype == rounded.dtype == np.float32
    assert 0 < np.linalg.norm(rounded - plain) < 0.02 * np.linalg.norm(plain)

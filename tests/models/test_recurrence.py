"""The scan with a derivative of its own, against JAX's derivative of a plain scan."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fovjax.models import recurrence
from fovjax.models.base import forecast
from tests.arrays import assert_allclose
from tests.helpers import looking, random_params, tiny, wandering, window_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fully_optimised")]

MODELS = ("single_lstm", "seq2seq", "mlp_mixing", "ame_location", "ame_hidden")


def plain_scan(step, layers, carry, xs, length):
    return jax.lax.scan(functools.partial(step, layers), carry, xs, length)


@pytest.fixture(scope="module")
def windows():
    others = [wandering("a", 10), wandering("b", 11, frames=400)]
    each = [window_of([wandering("me", seed), *others]) for seed in range(3)]
    return jax.tree.map(lambda *x: jnp.stack(x), *each)


def loss(model, params, windows):
    one = jax.vmap(lambda window: forecast(model, params, window).loss(looking(30)))
    return one(windows).mean()


def assert_same_with_a_plain_scan(compute, monkeypatch):
    ours = jax.jit(lambda: compute())()
    monkeypatch.setattr(recurrence, "scan", plain_scan)
    monkeypatch.setattr(recurrence, "lstm_update", recurrence.lstm_update.__wrapped__)
    monkeypatch.setattr(recurrence, "gradient_once", lambda values: values)
    plain = jax.jit(lambda: compute())()
    assert all(np.abs(x).max() > 0 for x in jax.tree.leaves(plain))
    for a, b in zip(*map(jax.tree.leaves, (ours, plain)), strict=True):
        assert_allclose(a, b, atol=2e-4 * np.abs(b).max())


@pytest.mark.parametrize(("name", "depth"), [*((name, 1) for name in MODELS), ("ame_hidden", 2)])
def test_the_gradients_of_several_members(name, depth, windows, monkeypatch):
    model = tiny(name).clone(depth=depth)
    members = jax.tree.map(lambda x: jnp.stack([x, x / 2]), random_params(model))
    gradient = jax.vmap(jax.grad(lambda params: loss(model, params, windows)))
    assert_same_with_a_plain_scan(lambda: gradient(members), monkeypatch)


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
    assert_same_with_a_plain_scan(lambda: gradient(*inputs), monkeypatch)


def test_second_derivatives(windows, monkeypatch):
    model = tiny("seq2seq")
    params, gradient = random_params(model), jax.grad(lambda x: loss(model, x, windows))
    assert_same_with_a_plain_scan(lambda: jax.jvp(gradient, [params], [params])[1], monkeypatch)


def test_bfloat16_products_keep_float32_outputs_and_the_gradient(windows):
    model = tiny("ame_location")

    def value_and_gradient(prepare):
        both = jax.value_and_grad(lambda params: loss(model, prepare(params), windows))
        value, gradient = jax.jit(both)(random_params(model))
        return value, np.concatenate([x.ravel() for x in gradient.values()])

    (_, plain), (value, rounded) = map(value_and_gradient, (dict, model.in_bfloat16))
    assert value.dtype == rounded.dtype == np.float32
    assert 0 < np.linalg.norm(rounded - plain) < 0.02 * np.linalg.norm(plain)

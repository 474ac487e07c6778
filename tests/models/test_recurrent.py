import flax.linen as nn
import jax
import numpy as np
import pytest

from fovjax import models
from fovjax.models.base import forecast
from fovjax.models.heads import attend
from fovjax.models.layers import Linear
from fovjax.models.recurrence import LSTM
from tests.arrays import assert_allclose
from tests.helpers import direction, random_params, still
from tests.models import quick

pytestmark = pytest.mark.usefixtures("fully_optimised")


def test_two_lstm_layers_equal_flaxs():
    rng = np.random.default_rng(0)
    xs = np.float32(rng.normal(size=(5, 4)))
    layers = [Linear(*(np.float32(rng.normal(size=s)) for s in ((8, 16), 16))) for _ in range(2)]
    expected, flax_layer = xs, quick.jit(nn.RNN(nn.LSTMCell(4)).apply)
    for kernel, bias in layers:
        params = {}
        for gate, w, b in zip("ifgo", np.split(kernel, 4, 1), np.split(bias, 4), strict=True):
            params[f"i{gate}"] = {"kernel": w[:4]}
            params[f"h{gate}"] = {"kernel": w[4:], "bias": b + (gate == "f")}
        expected = flax_layer({"params": {"cell": params}}, expected)
    _, found = jax.jit(lambda layers, xs: LSTM(layers).run(xs, kept=len(xs)))(tuple(layers), xs)
    assert_allclose(found, expected, atol=1e-5)


def test_attention_is_a_softmax_over_the_guess_and_the_valid_others():
    experts = np.float32(np.random.default_rng(0).normal(size=(4, 6)))
    scores, valid = np.float32([1, -1, 700]), np.array([True, True, False])
    mixed = jax.jit(attend)(experts[0], scores, experts[1:].T, valid)
    weights = np.exp([0, 1, -1]) / np.exp([0, 1, -1]).sum()
    assert_allclose(mixed.output, weights @ experts[:3], atol=1e-6)
    assert_allclose(mixed.attention, [*weights[1:], 0, weights[0]], atol=1e-6)


def test_mlp_slots_are_filled_by_nearness_and_repeat():
    model = models.build("mlp_mixing", {"width": 4, "slots": 3})
    params = random_params(model) | {"mixing_bias": np.zeros(6, np.float32)}
    window = quick.window_of([still("me", 0), still("far", 120), still("near", -30)])
    predict = jax.jit(lambda params, window: forecast(model, params, window).mean[-1])
    for slot, lon in [(1, -30), (2, 120), (3, -30)]:
        params["mixing_kernel"] = np.eye(24, 6, -6 * slot, np.float32)
        assert_allclose(predict(params, window), direction(lon), atol=1e-6)

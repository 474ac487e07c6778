import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fovjax import models
from fovjax.models.base import forecast, initial_params
from fovjax.models.heads import attend
from fovjax.models.layers import Linear
from fovjax.models.recurrence import LSTM
from tests.arrays import assert_allclose
from tests.helpers import direction, still, window_of

pytestmark = pytest.mark.usefixtures("fully_optimised")


def test_two_lstm_layers_equal_flaxs():
    rng = np.random.default_rng(0)
    xs = jnp.float32(rng.normal(size=(5, 4)))
    layers = [Linear(*(jnp.float32(rng.normal(size=s)) for s in ((8, 16), 16))) for _ in range(2)]
    expected = xs
    for kernel, bias in layers:
        params = {}
        for gate, w, b in zip("ifgo", jnp.split(kernel, 4, 1), jnp.split(bias, 4), strict=True):
            params[f"i{gate}"] = {"kernel": w[:4]}
            params[f"h{gate}"] = {"kernel": w[4:], "bias": b + (gate == "f")}
        expected = nn.RNN(nn.LSTMCell(4)).apply({"params": {"cell": params}}, expected[None])[0]
    assert_allclose(LSTM(tuple(layers)).run(xs, kept=len(xs))[1], expected, atol=1e-5)


def test_attention_is_a_softmax_over_the_guess_and_the_valid_others():
    experts = jnp.float32(np.random.default_rng(0).normal(size=(4, 6)))
    similarity = jnp.array([200.0, 201.0, 199.0, 900.0])
    valid = jnp.array([True, True, False])
    mixed = attend(experts[0], similarity[1:] - similarity[0], experts[1:].T, valid).output
    assert_allclose(mixed, nn.softmax(similarity[:3]) @ experts[:3], atol=1e-6)


def test_mlp_slots_are_filled_by_nearness_and_repeat():
    model = models.build("mlp_mixing", {"width": 4, "slots": 3})
    params = initial_params(model, jax.random.key(0))
    window = window_of([still("me", 0), still("far", 120), still("near", -30)])
    for slot, lon in [(1, -30), (2, 120), (3, -30)]:
        params["mixing_kernel"] = jnp.eye(24, 6, -6 * slot)
        assert_allclose(forecast(model, params, window).mean[-1], direction(lon), atol=1e-6)

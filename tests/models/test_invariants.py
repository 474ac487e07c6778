"""What holds for every built-in model."""

import functools

import jax
import numpy as np
import pytest

from fovjax import models
from fovjax.forecasts.mixture import Mixture
from fovjax.models.base import forecast
from fovjax.models.tracing import convolves
from tests.arrays import assert_allclose, assert_array_equal
from tests.helpers import random_params, tiny, wandering, window_of

pytestmark = pytest.mark.parametrize("name", models.MODELS)


def audience(seed=0):
    """The target, their second viewing, and four others, of whom one stops early."""
    me = wandering("me", 0)
    me.track.directions[300:] = wandering("me", 100 + seed).track.directions[300:]
    others = [wandering(f"p{k}", k, frames=400 if k == 1 else 600) for k in range(1, 5)]
    return [me, wandering("me", 200 + seed, number=1), *others]


@functools.cache
def windows():
    usual = jax.device_get(window_of(audience()))
    return {
        "usual": usual,
        "another future": window_of(audience(1)),
        "not erased": window_of(audience(), erase=False),
        "reordered": usual._replace(others=jax.tree.map(lambda x: x[::-1], usual.others)),
        "another viewer": window_of([*audience()[:-1], wandering("p4", 50)]),
        "empty": jax.tree.map(np.zeros_like, usual),
    }


@functools.cache
def forecasts(name):
    model = tiny(name)

    @jax.jit
    def predict(params, window):
        result = forecast(model, params, window)
        # The parts of a mixture follow the slots, so it is compared by what is read from it.
        return (result.mean, result.std) if isinstance(result, Mixture) else result[0]

    params = random_params(model)
    return {case: np.asarray(predict(params, window)) for case, window in windows().items()}


def test_the_targets_future_and_second_viewing_change_nothing(name):
    assert_array_equal(forecasts(name)["another future"], forecasts(name)["usual"])


def test_masked_values_change_nothing(name):
    """Training leaves them in the window for a model that shares its audience."""
    assert_allclose(forecasts(name)["not erased"], forecasts(name)["usual"], atol=1e-6)


def test_the_order_of_the_others_changes_nothing(name):
    assert_allclose(forecasts(name)["reordered"], forecasts(name)["usual"], 1e-5, 1e-5)


def test_the_others_matter_just_to_models_that_read_them(name):
    same = np.allclose(forecasts(name)["another viewer"], forecasts(name)["usual"], atol=1e-7)
    assert same != bool({"others", "others_heatmap"} & set(tiny(name).reads))


def test_no_history_and_no_audience_is_still_a_number(name):
    assert np.isfinite(forecasts(name)["empty"]).all()


def test_convolutions_are_found_within_loops(name):
    assert convolves(tiny(name)) == name.startswith("convlstm")

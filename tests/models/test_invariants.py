"""What holds for every model in the table."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fovjax import models
from fovjax.forecasts.mixture import Mixture
from fovjax.models.base import forecast
from tests.arrays import assert_allclose, assert_array_equal
from tests.helpers import random_params, tiny, wandering, window_of

pytestmark = pytest.mark.parametrize("name", models.MODELS)


def answers(result):
    """The parts of a mixture follow the slots, so it is compared by what is read from it."""
    return (result.mean, result.std) if isinstance(result, Mixture) else result[0]


@functools.cache
def predictor(name):
    model = tiny(name)
    params = random_params(model)
    return jax.jit(lambda window: answers(forecast(model, params, window)))


def audience(seed=0):
    """The target, their second viewing, and four others, of whom one stops early."""
    me = wandering("me", 0)
    me.track.directions[300:] = wandering("me", 100 + seed).track.directions[300:]
    others = [wandering(f"p{k}", k, frames=400 if k == 1 else 600) for k in range(1, 5)]
    return [me, wandering("me", 200 + seed, number=1), *others]


def test_the_targets_future_and_second_viewing_change_nothing(name):
    predict = predictor(name)
    assert_array_equal(predict(window_of(audience(0))), predict(window_of(audience(1))))


def test_masked_values_change_nothing(name):
    """Training leaves them in the window for a model that shares its audience."""
    predict, whole = predictor(name), window_of(audience(), erase=False)
    assert_allclose(predict(whole), predict(window_of(audience())), atol=1e-6)


def test_the_order_of_the_others_changes_nothing(name):
    predict, window = predictor(name), window_of(audience())
    reordered = window._replace(others=jax.tree.map(lambda x: x[::-1], window.others))
    assert_allclose(predict(reordered), predict(window), 1e-5, 1e-5)


def test_the_others_matter_just_to_models_that_read_them(name):
    predict, changed = predictor(name), [*audience()[:-1], wandering("p4", 50)]
    same = np.allclose(predict(window_of(audience())), predict(window_of(changed)), atol=1e-7)
    assert same != bool({"others", "others_heatmap"} & set(tiny(name).reads))


def test_no_history_and_no_audience_is_still_a_number(name):
    empty = jax.tree.map(jnp.zeros_like, window_of(audience()))
    assert np.isfinite(predictor(name)(empty)).all()

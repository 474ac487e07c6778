"""What makes training faster for any model: flat products, and hashed masks for dropout."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fovjax.models.dropout_keys import hashed_key
from fovjax.models.hints import with_flat_products
from tests.arrays import assert_allclose


@pytest.mark.parametrize(
    ("formula", "inputs", "weights"),
    [
        ("abi,io->abo", (4, 5, 3), (3, 7)),
        ("abi,io->abo", (4, 5, 7), (7, 3)),
        ("abi,ihd->abhd", (4, 5, 3), (3, 2, 6)),
        ("abi,aio->abo", (4, 5, 3), (4, 3, 7)),
        ("iab,io->bao", (3, 4, 5), (3, 7)),
        ("abi,io->abo", (0, 5, 3), (3, 7)),
    ],
)
def test_flat_products_give_the_same_gradients(formula, inputs, weights):
    rng = np.random.default_rng(0)
    x, kernel = (np.float32(rng.normal(size=shape)) for shape in (inputs, weights))
    gradient = jax.grad(lambda *z: jnp.sin(jnp.einsum(formula, *z)).sum(), (0, 1))
    found, expected = (jax.jit(f)(x, kernel) for f in (with_flat_products(gradient), gradient))
    for own, true in zip(found, expected, strict=True):
        assert_allclose(own, true, atol=1e-5)


def test_a_weights_gradient_becomes_one_product_with_the_wider_matrix_on_the_right():
    gradient = jax.grad(lambda kernel, x: jnp.sin(x @ kernel).sum())
    text = (
        jax.jit(with_flat_products(gradient)).lower(jnp.ones((3, 7)), jnp.ones((4, 5, 3))).as_text()
    )
    assert "(tensor<20x3xf32>, tensor<20x7xf32>) -> tensor<3x7xf32>" in text


def test_masks_keep_their_share_and_are_independent_of_place_and_of_key():
    # These keys differ as little as keys can, which is the hardest case for a hash.
    words = np.array([(a, b) for a in (0, 1, 2, 2**31) for b in (0, 1, 2, 2**31)], np.uint32)
    keys = jax.vmap(hashed_key)(jax.random.wrap_key_data(words))
    count = 2**14
    masks = np.asarray(jax.jit(jax.vmap(lambda x: jax.random.bernoulli(x, 0.9, (count,))))(keys))
    five_stds = 5 / np.sqrt(count)
    assert np.abs(masks.mean(axis=1) - 0.9).max() < 0.3 * five_stds
    shifted = [np.roll(masks[0], places) for places in (7, 8, 32, 1024)]
    correlations = np.corrcoef([*masks, *shifted])
    assert np.abs(correlations - np.eye(len(correlations))).max() < five_stds

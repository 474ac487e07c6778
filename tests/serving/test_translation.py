"""The translation of JAX's primitives to ONNX."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax

from fovjax import InputError
from fovjax.serving.onnx.graph import Graph
from fovjax.serving.onnx.translation import translate
from tests.arrays import assert_allclose


def arithmetic(x, k):
    y = jnp.round(x)  # It has ties and zeros.
    return (
        *(jnp.arctan2(a, y[::-1]) for a in (x, y + 0.5)),
        *(f(x) for f in (nn.softplus, nn.elu, nn.gelu, lax.erfc, jnp.cbrt, jnp.exp2, lax.round)),
        *(x**-2, x % 0.7, k // 2, k % 3, k & 6, jnp.isfinite(1 / y), (x > 0) != (y > 0)),
        lax.select_n(jnp.abs(k) % 3, k, 2 * k, -k),
        jnp.einsum("abc,adc->dba", x, x[:, :2]),
        *(x.prod(axis=0), (x > 1).any(axis=(0, 2)), y.argmin(axis=1), x[:0].sum(axis=0)),
        *(lax.cummin(x, 2, reverse=True), jnp.cumprod(x, 1), lax.cumsum(x, 1, reverse=True)),
        *(jnp.argsort(y, axis=1), jnp.lexsort([x[0, 0], y[1, 0]]), *lax.top_k(y + 1, 2)),
    )


def indexing(x, k):
    return (
        *(x[k], x[:, k, ::-2], x[k, :, k[::-1]], x.at[:, k].get(mode="fill", fill_value=7)),
        jnp.take_along_axis(x, x.argsort(axis=1), axis=1),
        jax.vmap(lambda start: lax.dynamic_slice(x, (1, start, start), (2, 2, 3)))(k),
        lax.dynamic_slice_in_dim(x, k[2], 2, axis=1),
        lax.dynamic_update_slice(x, -x[:2, :2, :2], (k[0], k[2], k[1])),
        *(x.at[:, k].add(1.5), x.at[k, 1].max(0.5, mode="clip"), x.at[1:, ::2].set(x[:2, :2])),
        lax.pad(x, x[0, 0, 0], [(1, -1, 0), (-1, 2, 2), (0, 0, 1)]),
        *(jnp.tile(x, (1, 2, 1)), jnp.repeat(x, 3, axis=2), jnp.stack(jnp.unstack(x), axis=2)),
    )


def layers(x, k):
    numbers, kernel = ("NWC", "WIO", "NWC"), x[:2, :2, :4]
    return (
        lax.conv_general_dilated(x[..., :4], kernel, [2], [(1, 2)], [2], [3], numbers, 2),
        nn.max_pool(x, (3,), (2,), "SAME"),
        nn.avg_pool(x, (2, 2)),
        nn.dot_product_attention(x, x[::-1], x, mask=(k[:3] > 0)[None, None]),
        *lax.scan(lambda c, row: (c * x[0] + row, c.sum()), jnp.ones((4, 5)), x, reverse=True),
        lax.while_loop(lambda c: c.sum() < 9 * k[2], lambda c: c + jnp.abs(x[0]), x[1]),
        lax.switch(k[0], [jnp.sin, jnp.cos, jax.checkpoint(jnp.tanh)], x),
    )


def constants(x, k):
    """What does not depend on the inputs may use any primitive, and so may what is not used."""
    row, whole = jnp.arange(5.0), jnp.arange(-2, 3)
    noise = jax.random.normal(jax.random.key(0), (5,))
    return (
        x[0, 0] * jnp.abs(jnp.fft.fft(row)) + noise * row.astype(jnp.bfloat16),
        k + lax.div(whole, 2) + whole // 2 + lax.select_n(whole % 3, whole, -whole, 2 * whole),
        jax.jit(lambda y: (y + 1, jnp.fft.fft(y)))(x)[0],
    )


@pytest.mark.parametrize("function", [arithmetic, indexing, layers, constants])
def test_translated_primitives_give_what_jax_gives(function):
    x = np.random.default_rng(0).normal(size=(3, 4, 5)).astype(np.float32)
    k = np.array([2, -1, 9, 0, 2], np.int32)  # As indices, they repeat and go out of range.
    graph = Graph()
    inputs = graph.input(x.shape, x.dtype, "x"), graph.input(k.shape, k.dtype, "k")
    outputs = translate(graph, function, *inputs)
    model = graph.model({f"y{n}": y for n, y in enumerate(outputs)})
    onnx.checker.check_model(model, full_check=True)
    actual = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x, "k": k})
    for n, (a, b) in enumerate(zip(actual, jax.jit(function)(x, k), strict=True)):
        assert_allclose(a, np.asarray(b), rtol=1e-5, atol=1e-5, strict=True, err_msg=f"output {n}")


def counted_up(x):
    return jax.vmap(lambda y: lax.while_loop(lambda c: c < 3, lambda c: c + 1, y))(x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (counted_up, "`while` under `vmap`"),
        (lambda x: x.at[0].apply(jnp.sin), "`scatter` with a function to apply"),
        (lambda x: lax.scan(lambda c, y: (lax.lgamma(y), c), x[0], x), "`lgamma`"),
    ],
)
def test_what_cannot_be_translated_is_named(function, message):
    graph = Graph()
    with pytest.raises(InputError, match=f"uses JAX's {message}[.]"):
        translate(graph, function, graph.input([4], np.float32, "x"))

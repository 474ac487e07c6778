"""Reads the attention that a model pays to the other viewers.

A model shows its weights with Flax's `self.sow("intermediates", NAME, weights)`, which does nothing
in training or in an ordinary forecast. The last axis of `weights` has an entry for each slot of
`Window.others`. If the model keeps a share for the target, one more entry at the end holds it.
"""

from typing import Literal

import jax.numpy as jnp
from flax import traverse_util
from jaxtyping import Array, Float

from fovjax.data.model_input import Window
from fovjax.errors import InputError
from fovjax.geometry.frames import FUTURE
from fovjax.models import modes
from fovjax.models.base import Model, Params

By = Literal["second", "head"]

BY_SECOND, BY_HEAD = "attention", "attention_heads"
NAMES: dict[By, str] = {"second": BY_SECOND, "head": BY_HEAD}


def attention_of(model: Model, params: Params, window: Window) -> dict[By, Array]:
    """Return each kind of attention that a model sows while it forecasts one window.

    The model and its submodules may sow several arrays, and these may have more leading axes.

    Returns:
        A dict of weights whose n columns are the slots, and then any share of the target. "second"
        is [10, n], the mean of all that is sown as "attention". "head" is [heads, n], all the rows
        that are sown as "attention_heads". A kind that the model does not sow is left out.

    Raises:
        InputError: If what the model sows has another shape.
    """
    if "others" not in model.reads:
        return {}
    _, collections = modes.infer(model, params, window, "intermediates")
    by_path = traverse_util.flatten_dict(collections)
    attention = {}
    for by, name in NAMES.items():
        if sown := [x for path, values in by_path.items() if path[-1] == name for x in values]:
            attention[by] = _joined(sown, by, len(window.others.present))
    return attention


def _joined(sown: list[Array], by: By, slots: int) -> Float[Array, "rows columns"]:
    rows = (FUTURE,) if by == "second" else ()
    allowed = {(*rows, slots)}, {(*rows, slots + 1)}
    if {x.shape[-1 - len(rows) :] for x in sown} not in allowed:
        raise InputError(
            f"The model sows {NAMES[by]!r} with the shapes {[x.shape for x in sown]}. "
            f"For this window they must all end in {[*rows, slots]}, with an entry for each slot "
            f"of `window.others`, or all in {[*rows, slots + 1]}, with the target's own share last."
        )
    stacked = jnp.concatenate([x.reshape(-1, *rows, x.shape[-1]) for x in sown], dtype=jnp.float32)
    return stacked.mean(axis=0) if by == "second" else stacked

"""Runs any Flax module for training or for forecasting: with dropout, batch statistics and all.

A model sees one window at a time, and `vmap` batches it. So a `BatchNorm` would by itself take its
statistics within that window. Here it is told the axis of the batch, which is `BATCH`.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import flax.errors
import flax.linen as nn
import jax
from jaxtyping import PRNGKeyArray

from fovjax.errors import InputError
from fovjax.models.swept import Swept

Params = dict[str, Any]

BATCH = "batch"  # The name of the axis over a training batch's windows, if a model has statistics.
# Flax's collections other than "params", such as "batch_stats", are kept under this key of the
# parameters. They are thus checkpointed, scored and exported with them.
STATISTICS = "_statistics"

_FLAGS = {"training", "train"}  # The arguments by which a model asks whether it is training.
# For each of Flax's layers that has two modes, the argument that is True when it forecasts.
_SWITCHES = {
    nn.Dropout: "deterministic",
    nn.MultiHeadDotProductAttention: "deterministic",
    nn.BatchNorm: "use_running_average",
}


def split(params: Params) -> tuple[Params, Params]:
    """Return the parameters that a gradient trains, and the statistics by their collection."""
    learned = {name: value for name, value in params.items() if name != STATISTICS}
    return learned, params.get(STATISTICS, {})


def joined(learned: Params, statistics: Params) -> Params:
    """Undo `split`."""
    return learned | {STATISTICS: statistics} if statistics else learned


def initialise(model: nn.Module, key: PRNGKeyArray, window: Any) -> tuple[Any, Params]:
    """Return a model's output in training, and newly drawn parameters with their statistics.

    Training may use parameters that forecasting does not, so this is the mode that has them all.
    """
    with _mode(model, training=True) as flags:
        result, variables = model.init_with_output(_streams(key), window, **flags)
    # What a model sows is a record of one call, and not a state to carry on.
    kept = {name: x for name, x in variables.items() if name != "params" and not _is_sown(x)}
    return result, joined(dict(variables.get("params", {})), kept)


def train(model: nn.Module, params: Params, window: Any, key: PRNGKeyArray) -> tuple[Any, Params]:
    """Return a model's output in training, and its statistics after that window.

    If it has statistics, this must be called under a `vmap` whose axis is named `BATCH`.
    """
    learned, statistics = split(params)
    with _mode(model, training=True) as flags:
        variables, mutable = {"params": learned, **statistics}, list(statistics)
        result, updated = model.apply(
            variables, window, rngs=_streams(key), mutable=mutable, **flags
        )
    return result, dict(updated)


def infer(model: nn.Module, params: Params, window: Any, *sown: str) -> tuple[Any, Params]:
    """Return a model's output outside training, and what it sows into the collections named.

    Every call has the same random key, so the output depends on the window and parameters alone.

    Raises:
        InputError: If the model would change its statistics.
    """
    learned, statistics = split(params)
    variables, streams = {"params": learned, **statistics}, _streams(jax.random.key(0))
    try:
        with _mode(model, training=False) as flags:
            result, found = model.apply(variables, window, rngs=streams, mutable=sown, **flags)
    except flax.errors.ModifyScopeVariableError:
        raise InputError(
            f"{type(model).__name__} changes its {' or '.join(statistics)} while it forecasts. "
            "Give its __call__ an argument `training`, and change them only if that is True, as "
            "in nn.BatchNorm(use_running_average=not training)."
        ) from None
    return result, dict(found)


def _streams(key: PRNGKeyArray) -> dict[str, PRNGKeyArray]:
    """Return the random streams. Flax serves any other name from that of the parameters."""
    return {"params": key, "dropout": jax.random.fold_in(key, 1)}


def _is_sown(collection: Any) -> bool:
    leaves = jax.tree.leaves(collection, is_leaf=lambda x: type(x) is tuple)
    return any(type(leaf) is tuple for leaf in leaves)


@contextmanager
def _mode(model: nn.Module, training: bool) -> Iterator[dict[str, Any]]:
    """Set the mode of Flax's layers, and yield the arguments that tell the model itself."""
    with nn.intercept_methods(functools.partial(_switch, training)):
        yield dict.fromkeys(
            _FLAGS & set(inspect.signature(type(model).__call__).parameters), training
        )


def _switch(training: bool, method: Callable[..., Any], args: Any, kwargs: Any, call: Any) -> Any:
    """Call a layer's method, in the current mode unless the model has chosen one for it."""
    layer = call.module
    switch = next((x for kind, x in _SWITCHES.items() if isinstance(layer, kind)), None)
    if switch is None or call.method_name != "__call__":
        return method(*args, **kwargs)
    by_position = len(args) > 1 and not isinstance(layer, nn.MultiHeadDotProductAttention)
    if getattr(layer, switch) is None and kwargs.get(switch) is None and not by_position:
        kwargs = {**kwargs, switch: not training}
    # The layer is a copy that is bound for this call, so its fields can be set.
    if isinstance(layer, nn.BatchNorm):
        object.__setattr__(layer, "axis_name", BATCH if training else None)
    for name in ("rate", "dropout_rate"):
        # Flax skips dropout at a rate of 0 only to save work: the mask would keep everything.
        if isinstance(rate := getattr(layer, name, None), Swept):
            object.__setattr__(layer, name, rate.as_if_above_zero())
    return method(*args, **kwargs)

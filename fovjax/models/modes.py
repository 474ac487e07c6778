"""Runs any Flax module for training or for forecasting: with dropout, batch statistics and all.

A model sees one window at a time, and `vmap` batches it. So a `BatchNorm` would by itself take its
statistics within that window. Here it is shown the whole batch, along the axis `BATCH`.
"""

import functools
import inspect
import zlib
from collections.abc import Callable
from typing import Any

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from fovjax.errors import InputError
from fovjax.models.masks import quick_key
from fovjax.models.swept import Swept

Params = dict[str, Any]

BATCH = "batch"  # The name of the axis over a training batch's windows, if a model has statistics.
# Flax's collections other than "params", such as "batch_stats", are kept under this key of the
# parameters. They are thus checkpointed, scored and exported with them.
STATISTICS = "_statistics"

# The arguments by which a model asks for its mode, each with its value in training.
FLAGS = {"training": True, "train": True, "is_training": True, "deterministic": False}
# For each of Flax's layers that has two modes, the argument that is True when it forecasts.
_SWITCHES = {
    nn.Dropout: "deterministic",
    nn.MultiHeadDotProductAttention: "deterministic",
    nn.BatchNorm: "use_running_average",
}
_DROPPING = nn.Dropout, nn.MultiHeadDotProductAttention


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
    call = _Call(model, key, training=True)
    result, variables = call.run(
        lambda rngs, **flags: model.init_with_output(rngs, window, **flags)
    )
    # What a model sows is a record of one call, and not a state to carry on.
    kept = {name: x for name, x in variables.items() if name not in ("params", *call.sown)}
    return result, joined(dict(variables.get("params", {})), kept)


def train(model: nn.Module, params: Params, window: Any, key: PRNGKeyArray) -> tuple[Any, Params]:
    """Return a model's output in training, and its statistics after that window.

    If it has statistics, this must be called under a `vmap` whose axis is named `BATCH`.
    """
    return _Call(model, key, training=True).apply(params, window, list(split(params)[1]))


def infer(model: nn.Module, params: Params, window: Any, *sown: str) -> tuple[Any, Params]:
    """Return a model's output outside training, and what it sows into the collections named.

    Every call has the same random key, so the output depends on the window and parameters alone.

    Raises:
        InputError: If the model would change its statistics.
    """
    try:
        return _Call(model, jax.random.key(0), training=False).apply(params, window, list(sown))
    except flax.errors.ModifyScopeVariableError:
        raise InputError(
            f"{type(model).__name__} changes its {' or '.join(split(params)[1])} while it "
            "forecasts. Give its __call__ an argument `training`, and change them only if that is "
            "True, as in nn.BatchNorm(use_running_average=not training)."
        ) from None


class _NewStreamError(Exception):
    """Says that a model has asked for a random stream that it was not given."""


class _Call:
    """Runs a model once in one mode, and steps in wherever one of its modules is called.

    Attributes:
        sown: The collections that the model has sown into.
    """

    def __init__(self, model: nn.Module, key: PRNGKeyArray, training: bool) -> None:
        self._model, self._key, self._training = model, key, training
        self._streams, self.sown = {"params": key}, set[str]()
        self._add_stream("dropout")

    def apply(self, params: Params, window: Any, mutable: list[str]) -> tuple[Any, Params]:
        """Return the model's output for a window, and the `mutable` collections after it."""
        learned, statistics = split(params)
        variables = {"params": learned, **statistics}
        apply = functools.partial(self._model.apply, variables, window, mutable=mutable)
        result, updated = self.run(apply)
        return result, dict(updated)

    def run(self, function: Callable[..., Any]) -> Any:
        """Call a function with the random streams as `rngs`, and the model's flags for the mode.

        A stream's name shows only when the model asks for it, so the call then begins again. Flax
        would serve that name from the parameters' stream, which `nn.scan` repeats at every step.
        """
        asked = inspect.signature(type(self._model).__call__).parameters
        flags = {name: x == self._training for name, x in FLAGS.items() if name in asked}
        while True:
            try:
                with nn.intercept_methods(self._step_in):
                    return function(rngs=dict(self._streams), **flags)
            except _NewStreamError as new:
                self._add_stream(*new.args)

    def _add_stream(self, name: str) -> None:
        self._streams[name] = jax.random.fold_in(self._key, np.uint32(zlib.crc32(name.encode())))

    def _step_in(self, method: Callable[..., Any], args: Any, kwargs: Any, call: Any) -> Any:
        """Call a module's method. Flax's layers take this mode, unless the model has set theirs."""
        module = call.module
        self._listen(module)
        switch = next((x for kind, x in _SWITCHES.items() if isinstance(module, kind)), None)
        if switch is None or call.method_name != "__call__":
            return method(*args, **kwargs)
        by_position = len(args) > 1 and not isinstance(module, nn.MultiHeadDotProductAttention)
        if getattr(module, switch) is None and kwargs.get(switch) is None and not by_position:
            kwargs = {**kwargs, switch: not self._training}
        for name in ("rate", "dropout_rate"):
            # Flax skips dropout at a rate of 0 only to save work: the mask would keep everything.
            if isinstance(rate := getattr(module, name, None), Swept):
                _set(module, name, rate.as_if_above_zero())
        if isinstance(module, nn.BatchNorm) and self._training and not module.is_initializing():
            return _normalised_over_batch(module, method, *args, **kwargs)
        return method(*args, **kwargs)

    def _listen(self, module: nn.Module) -> None:
        """Have a module tell of the random streams that it needs and of what it sows."""

        def make_rng(name: str = "params") -> Any:
            if name not in self._streams:
                raise _NewStreamError(name)
            key = type(module).make_rng(module, name)
            return quick_key(key) if self._training and isinstance(module, _DROPPING) else key

        def sow(col: str, *args: Any, **kwargs: Any) -> bool:
            self.sown.add(col)
            return type(module).sow(module, col, *args, **kwargs)

        if module.scope is not None:
            _set(module, "make_rng", make_rng)
            _set(module, "sow", sow)


def _normalised_over_batch(
    layer: nn.BatchNorm, method: Callable[..., Any], x: Any, *args: Any, **kwargs: Any
) -> Any:
    """Apply a `BatchNorm` to the whole batch, and return this window's part of the result.

    The layer's own `axis_name` would average the windows' means. With a mask that weighs them
    wrongly, and a window with nothing to count would make it NaN.
    """
    gather = functools.partial(jax.lax.all_gather, axis_name=BATCH)
    if kwargs.get("mask") is not None:
        kwargs["mask"] = gather(jnp.broadcast_to(kwargs["mask"], x.shape))
    own = layer.axis
    _set(layer, "axis", tuple(int(axis) % x.ndim + 1 for axis in np.atleast_1d(own)))
    try:
        return method(gather(x), *args, **kwargs)[jax.lax.axis_index(BATCH)]
    finally:
        _set(layer, "axis", own)


def _set(module: nn.Module, name: str, value: Any) -> None:
    """Set an attribute of a frozen module. It is a copy that Flax has bound for one call."""
    object.__setattr__(module, name, value)

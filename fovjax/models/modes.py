"""Runs any Flax module in one of two modes, training or forecasting.

It supplies what Flax leaves to the caller: random streams, the mode of each dropout and batch
normalisation layer, and the *statistics*, which are all collections of variables except "params".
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
from fovjax.models.dropout_keys import hashed_key
from fovjax.models.swept import Swept

Params = dict[str, Any]

BATCH = "batch"  # The name of the axis over a training batch's windows, if a model has statistics.
# The statistics are kept under this key of the parameters, and so are checkpointed, scored and
# exported with them.
STATISTICS = "_statistics"

# The arguments by which a model asks for its mode, each with its value in training.
FLAGS = {"training": True, "train": True, "is_training": True, "deterministic": False}
_DROPOUTS = nn.Dropout, nn.MultiHeadDotProductAttention


def split(params: Params) -> tuple[Params, Params]:
    """Return the parameters that a gradient trains, and the statistics by their collection."""
    learned = {name: value for name, value in params.items() if name != STATISTICS}
    return learned, params.get(STATISTICS, {})


def joined(learned: Params, statistics: Params) -> Params:
    """Return the learned parameters and the statistics as one pytree. This undoes `split`."""
    return learned | {STATISTICS: statistics} if statistics else learned


def initialise(model: nn.Module, key: PRNGKeyArray, window: Any) -> tuple[Any, Params]:
    """Return a model's output in training, and newly drawn parameters with their statistics.

    Training may use parameters that forecasting does not, so this is the mode that has them all.
    """
    call = _Call(model, key, training=True)
    result, variables = call.run(
        lambda rngs, **flags: model.init_with_output(rngs, window, **flags)
    )
    # What a model sows describes one call, and is not carried to the next.
    kept = {name: x for name, x in variables.items() if name not in ("params", *call.sown)}
    return result, joined(dict(variables.get("params", {})), kept)


def train(model: nn.Module, params: Params, window: Any, key: PRNGKeyArray) -> tuple[Any, Params]:
    """Return a model's output in training, and its statistics after that window.

    If it has statistics, this must be called under a `vmap` whose axis is named `BATCH`.
    """
    return _Call(model, key, training=True).apply(params, window, list(split(params)[1]))


def infer(model: nn.Module, params: Params, window: Any, *sown: str) -> tuple[Any, Params]:
    """Return a model's output outside training, and what it sows into the collections in `sown`.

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
    """Runs a model once in one mode, with an interceptor around each of its modules' methods.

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
        """Call `function(rngs=streams, **flags)`, where the flags tell the model its mode.

        If the model asks for a new random stream, the stream is added and the call restarts. Flax
        would fall back on the "params" stream, whose key `nn.scan` repeats at every step.
        """
        asked = inspect.signature(type(self._model).__call__).parameters
        flags = {name: x == self._training for name, x in FLAGS.items() if name in asked}
        while True:
            try:
                with nn.intercept_methods(self._intercept):
                    return function(rngs=dict(self._streams), **flags)
            except _NewStreamError as new:
                self._add_stream(*new.args)

    def _add_stream(self, name: str) -> None:
        self._streams[name] = jax.random.fold_in(self._key, np.uint32(zlib.crc32(name.encode())))

    def _intercept(self, method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        """Call a module's method. Flax's layers get this mode, unless the model has set theirs."""
        layer = context.module
        self._observe(layer)
        is_norm = isinstance(layer, nn.BatchNorm)
        if context.method_name != "__call__" or not (is_norm or isinstance(layer, _DROPOUTS)):
            return method(*args, **kwargs)
        switch = "use_running_average" if is_norm else "deterministic"
        by_position = len(args) > 1 and not isinstance(layer, nn.MultiHeadDotProductAttention)
        if getattr(layer, switch) is None and kwargs.get(switch) is None and not by_position:
            kwargs = {**kwargs, switch: not self._training}
        if not is_norm:
            return _with_swept_rate(layer, method)(*args, **kwargs)
        if self._training and not layer.is_initializing():
            return _normalised_over_batch(layer, method, *args, **kwargs)
        return method(*args, **kwargs)

    def _observe(self, module: nn.Module) -> None:
        """Have a module report the random streams that it asks for and the collections it sows.

        Flax's interceptors see neither call. The wrappers go on the copy of the module that Flax
        has bound for this run, so no class and no module of the user's changes.
        """

        def make_rng(name: str = "params") -> Any:
            if name not in self._streams:
                raise _NewStreamError(name)
            key = type(module).make_rng(module, name)
            return hashed_key(key) if self._training and isinstance(module, _DROPOUTS) else key

        def sow(col: str, *args: Any, **kwargs: Any) -> bool:
            self.sown.add(col)
            return type(module).sow(module, col, *args, **kwargs)

        if module.scope is not None:
            vars(module).update(make_rng=make_rng, sow=sow)


def _with_swept_rate(layer: nn.Module, method: Callable[..., Any]) -> Callable[..., Any]:
    """Return `method`, or a copy of the dropout layer if some members of a sweep have rate 0.

    Flax skips dropout at a rate of 0, but members cannot take different branches. The copy always
    applies the mask, which at a rate of 0 keeps everything.
    """
    name = "rate" if isinstance(layer, nn.Dropout) else "dropout_rate"
    if isinstance(rate := getattr(layer, name), Swept) and 0 in rate.values:
        return _copy(layer, **{name: rate.as_if_above_zero()})
    return method


def _normalised_over_batch(
    layer: nn.BatchNorm, method: Callable[..., Any], x: Any, *args: Any, **kwargs: Any
) -> Any:
    """Apply a `BatchNorm` to the whole batch, and return this window's part of the result.

    A model sees one window, so the layer would use that window's statistics alone. Its `axis_name`
    would average the windows' means, which is wrong with a mask, and NaN if a window is all masked.
    """
    if max(axes := np.atleast_1d(layer.axis).tolist()) >= 0:
        # The batch will be the first axis, so the feature axes have to be counted from the end.
        from_end = tuple(axis % x.ndim - x.ndim for axis in axes)
        return _copy(layer, axis=from_end)(x, *args, **kwargs)
    gather = functools.partial(jax.lax.all_gather, axis_name=BATCH)
    if kwargs.get("mask") is not None:
        kwargs["mask"] = gather(jnp.broadcast_to(kwargs["mask"], x.shape))
    return method(gather(x), *args, **kwargs)[jax.lax.axis_index(BATCH)]


def _copy(layer: Any, **settings: Any) -> Any:
    """Return a bound layer with other settings, and the same variables and random streams."""
    return layer.clone(parent=layer.scope.rewound(), **settings)

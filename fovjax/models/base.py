"""The one interface that baselines and learned models share."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax
from jaxtyping import PRNGKeyArray

from fovjax.data.windows import Field, Window, blank_window
from fovjax.forecasts.base import Forecast

Params = dict[str, Any]


class Model(nn.Module):
    """Maps one `Window` to a forecast. Callers batch it with `vmap`.

    Attributes:
        label: Its name in tables and figures.
        reads: The fields of the window that it needs, beside the target's past.
        learned: False for a baseline, which has no parameters.
        shares_audience: True for a model that encodes each other viewer alone, and respects
            `Others.present` only afterwards. Targets of one moment then share that work in
            training, where the masked slots, the target's own among them, are not erased.
        windows_at_once: How many windows are forecast side by side when it is scored.
        can_lack: What it is made to do without. `Predictor` refuses a request that lacks more.
        recipe: Where its training differs from the defaults of `settings.Recipe`.
        kernels_cover: The sizes for which `with_kernels` has fused GPU kernels, in words.
    """

    label: ClassVar[str] = ""
    reads: ClassVar[tuple[Field, ...]] = ()
    learned: ClassVar[bool] = True
    shares_audience: ClassVar[bool] = False
    windows_at_once: ClassVar[int] = 128
    can_lack: ClassVar[tuple[Literal["history", "audience"], ...]] = ()
    recipe: ClassVar[Mapping[str, Any]] = {}
    kernels_cover: ClassVar[str] = ""

    def __call__(self, window: Window) -> Forecast:
        """The forecast for one window."""
        raise NotImplementedError

    @property
    def reads_audience(self) -> bool:
        """Whether other viewers matter to it."""
        return "others" in self.reads or "others_heatmap" in self.reads

    def training_flops(self) -> int:
        """The work of training on one window, for a model that could keep a CPU busy for days."""
        return 0

    @nn.nowrap
    def in_bfloat16(self, params: Params) -> Params:
        """Round the parameters whose products may be bfloat16 in training. By default, none."""
        return params

    @nn.nowrap
    def in_float32(self) -> "Model":
        """Return the same model without any rounding that its settings ask for."""
        return self

    @nn.nowrap
    def with_kernels(self) -> "Model | None":
        """Return the same model on fused GPU kernels, or None if there are none for it."""
        return None


@functools.partial(jax.jit, static_argnums=0)
def initial_params(model: Model, key: PRNGKeyArray) -> Params:
    """Draw fresh parameters."""
    return _initialise(model, key)[1]


def param_shapes(model: Model) -> Params:
    """Return the shape and type of each parameter, with nothing computed."""
    return jax.eval_shape(lambda: initial_params(model, jax.random.key(0)))


def forecast_shapes(model: Model) -> Any:
    """Return a model's kind of forecast, with shapes in place of arrays."""
    return jax.eval_shape(lambda: _initialise(model, jax.random.key(0))[0])


@functools.partial(jax.jit, static_argnums=0)  # So that a model is traced for this only once.
def _initialise(model: Model, key: PRNGKeyArray) -> tuple[Any, Params]:
    result, variables = model.init_with_output(key, blank_window())
    return result, dict(variables.get("params", {}))


def side_by_side(model: Model, platform: str) -> bool:
    """Return whether a device should run a model's members side by side, and not in turn.

    One member fits a CPU's cache, where several do not. And `vmap` over members turns a convolution
    into a grouped one, whose backward pass is slow on any device.
    """
    return platform != "cpu" and not convolves(model)


@functools.cache
def convolves(model: Model) -> bool:
    """Return whether a model has a convolution."""
    traced = _initialise.trace(model, jax.eval_shape(jax.random.key, 0))
    return "conv_general_dilated" in str(traced.jaxpr)


def forecast(model: Model, params: Params, window: Window) -> Forecast:
    """The forecast for one window under the given parameters."""
    result: Any = model.apply({"params": params}, window)
    return result

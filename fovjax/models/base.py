"""Defines the interface that all models share, and the functions that initialise and run one."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from fovjax._runtime import compilation
from fovjax.data.windows import Field, Others, Window, blank_window
from fovjax.errors import InputError
from fovjax.forecasts.base import Forecast
from fovjax.models import modes
from fovjax.models.modes import Params as Params

_LARGE_AUDIENCE = 1000
# For each class from outside fovjax, the calls of `renew` less one.
_revisions: dict[type, int] = {}


class Model(nn.Module):
    """The base class of all models: a Flax module that maps one `Window` to a `Forecast`.

    A subclass implements `__call__` for a single window, and callers batch it with `vmap`. Its
    dataclass fields are its settings. The class variables below describe it to the rest of fovjax.

    If `__call__` has an argument `training`, it is True in training steps and False elsewhere. The
    model may use dropout, batch normalisation and `self.make_rng` with any name.

    Attributes:
        label: The model's name in tables and figures.
        reads: The fields of the window that the model needs, besides the target's past. The other
            fields are left empty.
        learned: Whether the model has parameters to train. It is False for a baseline.
        shares_audience: Whether the model encodes each other viewer alone, and applies
            `Others.present` only afterwards. Targets of the same moment then share that work in
            training. The masked slots are not erased there, and one of them holds the target's own
            future.
        windows_at_once: How many windows are forecast in one batch when the model is scored.
        can_lack: Which of "history" and "audience" the model is designed to work without.
            `Predictor` refuses a request that lacks anything else that the model needs.
        recipe: The training settings that differ from the defaults of `Recipe`.
        kernels_cover: A description, for messages, of the sizes that `with_kernels` supports.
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
        """Return the forecast of the next 10 seconds for one window, which has no batch axis."""
        raise NotImplementedError

    @property
    def reads_audience(self) -> bool:
        """Whether the model reads the other viewers, as moments or as a heatmap."""
        return "others" in self.reads or "others_heatmap" in self.reads

    @property
    def reads_now(self) -> bool:
        """Whether `Predictor` puts the direction at `now` into the window's last past frame.

        A model that forecasts instants should say True, as the newest sample matters most to it. By
        default the past ends one frame earlier, and the future begins at `now`, as in the paper.
        """
        return False

    def training_flops(self) -> int:
        """Return the floating-point operations that training on one window takes.

        The default is 0. Only a model that could keep a CPU busy for days needs to override it.
        """
        return 0

    @nn.nowrap
    def in_bfloat16(self, params: Params) -> Params:
        """Return the parameters, with those that training may multiply in bfloat16 cast to it.

        By default, none is cast.
        """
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
    """Draw a model's initial parameters at random. Any statistics that it keeps are among them."""
    return _initialise(model, key)[1]


def param_shapes(model: Model) -> Params:
    """Return the shape and dtype of each parameter, without computing any."""
    return jax.eval_shape(lambda: initial_params(model, jax.random.key(0)))


def forecast_shapes(model: Model) -> Any:
    """Return a forecast of the model's type, with shapes and dtypes in place of arrays."""
    return compilation.shapes_of(_traced(model).out_info)


def check_model(model: Model) -> None:
    """Check that a model maps a window to a forecast.

    Raises:
        InputError: If it needs other arguments, returns something else, changes its statistics
            while it forecasts, is meant to learn and has no parameters, or would see the answer.
    """
    name, arguments = type(model).__name__, inspect.signature(type(model).__call__).parameters
    for key, x in list(arguments.items())[2:]:
        if (
            x.default is x.empty
            and x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)
            and key not in modes.FLAGS
        ):
            raise InputError(f"{name} is called with a window and `training`, and not with {key}.")
    if not {"mean", "std", "center", "tile_ranking", "loss"} <= set(dir(forecast_shapes(model))):
        raise InputError(
            f"{name} must return a forecast, such as fovjax.Moments(array) for an array of shape "
            "[10, 6]."
        )
    if model.learned and not modes.split(param_shapes(model))[0]:
        raise InputError(f"{name} has no parameters to train. Give its class `learned = False`.")
    is_ours = type(model).__module__.startswith("fovjax.")  # The tests check those.
    if model.shares_audience and not is_ours and _reads_masked_slots(model):
        raise InputError(
            f"The forecast of {name} depends on a slot of `others` that is masked. With "
            "`shares_audience = True`, such a slot holds the target's own future. Mask the others "
            "with `others.valid`, or leave out `shares_audience`."
        )


def _reads_masked_slots(model: Model) -> bool:
    """Return whether a forecast with random parameters changes with a viewer who is not present."""
    rng, window = np.random.default_rng(0), blank_window(4)
    learned, statistics = modes.split(param_shapes(model))
    params = modes.joined(
        jax.tree.map(
            lambda x: rng.normal(0.2 * (x.ndim < 2), 0.2, x.shape).astype(x.dtype), learned
        ),
        jax.tree.map(lambda x: np.ones(x.shape, x.dtype), statistics),
    )
    past = jax.tree.map(jnp.ones_like, window.past)
    window = window._replace(past=past._replace(directions=past.directions / 3**0.5))
    moments, means = rng.uniform(0, 0.5, window.others.moments.shape).astype(np.float32), []
    for _ in range(2):
        moments[1] = 0.5 - moments[1]
        others = Others(jnp.array(moments), ~window.others.recorded, jnp.arange(4) != 1)
        means.append(_infer(model, params, window._replace(others=others)).mean)
    return not np.allclose(means[0], means[1], atol=1e-6, equal_nan=True)


def renew(kind: type[Model]) -> None:
    """Forget what was traced of a class of model, whose helpers a notebook may have redefined."""
    if not kind.__module__.startswith("fovjax."):
        _revisions[kind] = _revisions.get(kind, -1) + 1
    if _revisions.get(kind):
        cached: tuple[Any, ...] = initial_params, _initialise, _infer
        for jitted in cached:
            jitted.clear_cache()
        convolves.cache_clear()


def revision(model: Model) -> int:
    """Return how often a model's class has been renewed, for the key of a cache of programs."""
    return _revisions.get(type(model), 0)


def alike(variants: Sequence[Model]) -> dict[Model, list[int]]:
    """Group models by whether they forecast alike, as those that differ only in dropout do.

    A setting may act only on a large audience, as the k of k nearest neighbours does. So models
    are compared on one, and only their float settings may differ at all.

    Returns:
        The indices of each group's models, under the first of them.
    """

    def key(model: Model) -> tuple[Any, ...]:
        traced = _traced(model, _LARGE_AUDIENCE)
        settings = [getattr(model, field.name) for field in dataclasses.fields(model)]
        return (
            compilation.digest(traced),
            str(param_shapes(model)),
            str(jax.tree.structure(traced.out_info)),
            *(float if isinstance(value, float) else value for value in settings),
        )

    distinct, leaders = dict.fromkeys(variants), dict[Any, Model]()
    keys = {model: key(model) if len(distinct) > 1 else () for model in distinct}
    groups: dict[Model, list[int]] = {}
    for index, model in enumerate(variants):
        groups.setdefault(leaders.setdefault(keys[model], model), []).append(index)
    return groups


# Unused parameters are kept, because models may differ only in which of them they use.
@functools.partial(jax.jit, static_argnums=0, keep_unused=True)
def _infer(model: Model, params: Params, window: Window) -> Any:
    return modes.infer(model, params, window)[0]


def _traced(model: Model, slots: int = 1) -> Any:
    """Return the traced program that forecasts one window."""
    return _infer.trace(model, param_shapes(model), jax.eval_shape(lambda: blank_window(slots)))


@functools.partial(jax.jit, static_argnums=0)  # All callers share one trace of each model.
def _initialise(model: Model, key: PRNGKeyArray) -> tuple[Any, Params]:
    return modes.initialise(model, key, blank_window())


def side_by_side(model: Model, platform: str) -> bool:
    """Return whether a sweep's members should run together under `vmap`, rather than in turn.

    They run in turn on a CPU, whose cache holds one member but not several. They also run in turn
    if the model has a convolution, because `vmap` over members makes it a grouped convolution,
    whose backward pass is slow on any device.

    `platform` is the kind of device: "cpu", "gpu" or "tpu".
    """
    return platform != "cpu" and not convolves(model)


@functools.cache
def convolves(model: Model) -> bool:
    """Return whether a model has a convolution."""
    traced = _initialise.trace(model, jax.eval_shape(jax.random.key, 0))
    return "conv_general_dilated" in str(traced.jaxpr)


def forecast(model: Model, params: Params, window: Window) -> Forecast:
    """Return a model's forecast for one window, with the given parameters."""
    return modes.infer(model, params, window)[0]


def intermediates(model: Model, params: Params, window: Window) -> dict[str, Any]:
    """Return what a model sows into Flax's collection "intermediates" while it forecasts."""
    return dict(modes.infer(model, params, window, "intermediates")[1].get("intermediates", {}))

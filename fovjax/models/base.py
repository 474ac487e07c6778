"""Defines the interface that all models share."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal

import flax.linen as nn

from fovjax.data import saliency
from fovjax.data.model_input import AUDIENCE_FIELDS, EVERY_SECOND, Window, blank_window
from fovjax.data.series import InputSpec
from fovjax.errors import InputError
from fovjax.forecasts.base import Forecast
from fovjax.models import modes
from fovjax.models.modes import Params as Params


class Model(nn.Module):
    """The base class of all models: a Flax module that maps one `Window` to a `Forecast`.

    A subclass implements `__call__` for a single window, and fovjax batches it with `vmap`. Its
    dataclass fields are its settings. The class variables below describe it to the rest of fovjax.

    If `__call__` has an argument `training`, `train` or `is_training`, it is True in training steps
    and False elsewhere. An argument `deterministic` is the opposite. The model may use dropout,
    batch normalisation, and `self.make_rng` with any name.

    Attributes:
        label: The model's name in tables and figures. By default, that is the name of its class.
        reads: What it needs besides the target's past: any of the window's fields "others" and
            "others_heatmap", and the names of inputs, such as "saliency".
        learned: Whether it has parameters to train.
        recipe: Its own defaults for the training settings, as in `{"steps": 2000}`.
        can_lack: Which of "history", "audience" and "lead" it is designed to forecast without. The
            last is the audience's future. `Predictor` refuses a request that lacks anything else.
        reads_now: Whether `Predictor` ends the window's past with the sample at `now`. Set it in a
            model that forecasts instants, for which the newest sample matters most. By default the
            past ends one frame earlier, and the future begins at `now`, as in the paper.
        shares_audience: Whether the masked slots of `window.others` keep their values, which are
            otherwise set to zero. Work on each other viewer is then done once for all targets at
            one time in a video, and for all sizes of audience. One masked slot holds the target's
            own future, so the model must apply `others.valid` after that work. `check_model`
            refuses a model whose forecast depends on a masked slot.
        windows_at_once: How many windows are forecast in one batch when it is scored.
        kernels_cover: Text for the log that says which model sizes `with_kernels` supports.
        input_specs: The shape and the rate of each input that it reads. fovjax fills them in from
            the data, and keeps them in an export.
    """

    label: ClassVar[str] = ""
    reads: ClassVar[tuple[str, ...]] = ()
    learned: ClassVar[bool] = True
    recipe: ClassVar[Mapping[str, Any]] = {}
    can_lack: ClassVar[tuple[Literal["history", "audience", "lead"], ...]] = ()
    reads_now: ClassVar[bool] = False
    shares_audience: ClassVar[bool] = False
    windows_at_once: ClassVar[int] = 128
    kernels_cover: ClassVar[str] = ""

    input_specs: tuple[InputSpec, ...] = dataclasses.field(
        default=(), kw_only=True, metadata={"setting": False}
    )

    def __call__(self, window: Window) -> Forecast:
        """Return the forecast of the next 10 seconds for one window, which has no batch axis."""
        raise NotImplementedError

    @property
    def reads_audience(self) -> bool:
        """Whether the model reads the other viewers, as `others` or as `others_heatmap`."""
        return any(name in self.reads for name in AUDIENCE_FIELDS)

    @property
    def heatmap_seconds(self) -> range:
        """The seconds of `others_heatmap` that the model uses, where 0 is the first future one.

        By default those are all 20. Naming fewer spares training and scoring from drawing the rest.
        """
        return EVERY_SECOND

    def training_flops(self) -> int:
        """Return the floating-point operations that training on one window takes.

        The launcher uses it to estimate a long job's time. The default is 0, and only a model that
        could keep a CPU busy for days needs to override it.
        """
        return 0

    @nn.nowrap
    def in_bfloat16(self, params: Params) -> Params:
        """Return the parameters for mixed-precision training, with some weights cast to bfloat16.

        By default, no weight is cast.
        """
        return params

    @nn.nowrap
    def in_float32(self) -> "Model":
        """Return the same model with any setting for a lower precision changed to float32."""
        return self

    @nn.nowrap
    def with_kernels(self) -> "Model | None":
        """Return the same model on fused GPU kernels, or None if there are none for it."""
        return None


def forecast(model: Model, params: Params, window: Window) -> Forecast:
    """Return a model's forecast for one window, with the given parameters."""
    return modes.infer(model, params, window)[0]


def input_names(model: Model | type[Model]) -> list[str]:
    """Return the names of the inputs that a model reads, in sorted order.

    Raises:
        InputError: If its `reads` is one string, as happens when a comma is forgotten.
    """
    if isinstance(model.reads, str):
        raise InputError(f"`reads` must be a tuple of names. Write reads = ({model.reads!r},).")
    return sorted(set(model.reads) - set(AUDIENCE_FIELDS))


def specs_of(model: Model) -> list[InputSpec]:
    """Return the form of each input that a model reads. That of "saliency" has a default.

    Raises:
        InputError: If the model has not been told the form of one.
    """
    known = {x.name: x for x in (saliency.SPEC, *model.input_specs)}
    if missing := [name for name in input_names(model) if name not in known]:
        raise InputError(
            f"{type(model).__name__} reads {missing[0]!r}, and was not trained with it."
        )
    return [known[name] for name in input_names(model)]


def with_specs(model: Model, specs: Iterable[InputSpec]) -> Model:
    """Return a model that expects inputs of these forms. Those it does not read are ignored."""
    own = sorted((x for x in specs if x.name in input_names(model)), key=lambda x: x.name)
    # Saliency in its usual form is left out, so that the model equals one from an older export.
    own = [spec for spec in own if spec != saliency.SPEC]
    return model if tuple(own) == model.input_specs else model.clone(input_specs=tuple(own))


def check_specs(model: Model, name: str, found: Iterable[InputSpec]) -> None:
    """Raise an `InputError` if the model called `name` was trained on inputs of other forms."""
    by_name = {spec.name: spec for spec in found}
    for spec in specs_of(model):
        spec.check_same(by_name[spec.name], f"The input {spec.name!r}", f"{name} was trained on")


def blank_window_for(model: Model, slots: int = 1) -> Window:
    """Return an empty window with `slots` other viewers, and the inputs that a model reads."""
    return blank_window(slots, specs_of(model))

"""Defines the interface that all models share."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import flax.linen as nn

from fovjax.data.windows import Field, Window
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
        reads: The fields of the window that it needs besides the target's past: any of "others",
            "others_heatmap" and "saliency". The rest are left empty.
        learned: Whether it has parameters to train.
        recipe: Its own defaults for the training settings, as in `{"steps": 2000}`.
        can_lack: Which of "history" and "audience" it is designed to forecast without. `Predictor`
            refuses a request that lacks anything else that the model needs.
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
    """

    label: ClassVar[str] = ""
    reads: ClassVar[tuple[Field, ...]] = ()
    learned: ClassVar[bool] = True
    recipe: ClassVar[Mapping[str, Any]] = {}
    can_lack: ClassVar[tuple[Literal["history", "audience"], ...]] = ()
    reads_now: ClassVar[bool] = False
    shares_audience: ClassVar[bool] = False
    windows_at_once: ClassVar[int] = 128
    kernels_cover: ClassVar[str] = ""

    def __call__(self, window: Window) -> Forecast:
        """Return the forecast of the next 10 seconds for one window, which has no batch axis."""
        raise NotImplementedError

    @property
    def reads_audience(self) -> bool:
        """Whether the model reads the other viewers, as `others` or as `others_heatmap`."""
        return "others" in self.reads or "others_heatmap" in self.reads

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

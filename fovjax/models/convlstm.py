"""Implements the paper's heatmap models (section IV).

All are one ConvLSTM encoder and decoder, followed by a fully convolutional network (FCN). They
differ in the extra features that the FCN receives.
"""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import AfterValidator, Field, PositiveInt

from fovjax._runtime import devices
from fovjax.data.model_input import Window
from fovjax.forecasts.maps import Heatmaps
from fovjax.geometry.frames import FPS, FUTURE, PAST
from fovjax.geometry.heatmaps import COLUMNS, ROWS
from fovjax.models.base import Model
from fovjax.models.convolution import Conv
from fovjax.models.recurrence import LSTM, Memory, State
from fovjax.models.tracing import param_shapes

Features = Float[Array, "seconds 18 36 channels"]

_PRIOR_LOGIT = -1.6  # Training starts from this logit of 1/6, the share of the bins in view.


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("must be odd")
    return size


class ConvLSTM(Model):
    """Forecasts heatmaps from the target's past heatmaps (the lower branch of Figure 2).

    Its five subclasses add features for each future second, and have the same settings.

    Attributes:
        others_as: How the others' average heatmaps reach the FCN: through a ConvLSTM ("states"),
            directly ("heatmap"), or not at all (None).
        channels: The hidden channels of each ConvLSTM layer, from the lowest up.
        kernel: The height and width of every convolution's kernel. It must be odd.
        fcn: The hidden channels of the output FCN and of the saliency FCN. Each has two layers.
        dtype: The type that convolutions are computed in. Parameters, states and the optimiser stay
            in float32.
        remat: Whether to save memory by computing each step again in the backward pass, instead of
            storing its gates.
    """

    label = "ConvLSTM"
    windows_at_once = 4
    others_as: ClassVar[Literal["states", "heatmap"] | None] = None

    channels: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (128, 64, 32)
    kernel: Annotated[int, Field(ge=1, le=ROWS), AfterValidator(_odd)] = 5
    fcn: PositiveInt = 32
    dtype: Literal["bfloat16", "float32"] = "bfloat16"
    remat: bool = False

    @nn.compact
    def __call__(self, window: Window) -> Heatmaps:
        """Encode the past heatmaps, and decode one heatmap y_t for each future second.

        y_t = FCN([h_t of all layers, features_t]), where h_t = ConvLSTM(h_t-1, y_t-1).
        """
        past = window.past_heatmaps
        state, _ = self._run(self._convlstm("encoder"), past)
        known = self._features(window)
        decoder = self._convlstm("decoder")
        fcn = self._fcn("output", sum(self.channels) + sum(x.shape[-1] for x in known), 1)

        def step(carry: tuple[State, Array], known: list[Array]) -> tuple[Any, Array]:
            state = decoder.step(carry[0], carry[1][..., None])
            features = jnp.concatenate([_hidden(state), *known], axis=-1)
            logits = fcn(features)[..., 0].astype(jnp.float32) + _PRIOR_LOGIT
            return (state, nn.sigmoid(logits)), logits

        return Heatmaps(self._scan(step, (state, past[-1]), known, FUTURE)[1])

    def training_flops(self) -> int:
        """Return the floating-point operations that training on one window takes.

        Each weight does one multiplication and one addition for each bin and second, and twice as
        many again in the backward pass.
        """
        seconds = {"others": PAST + FUTURE, "encoder": PAST}
        return sum(
            6 * ROWS * COLUMNS * shape.size * seconds.get(name.split("_")[0][:-1], FUTURE)
            for name, shape in param_shapes(self).items()
        )

    @nn.nowrap
    def in_float32(self) -> Model:
        """Return the same model with float32 convolutions."""
        return self.clone(dtype="float32")

    @nn.nowrap
    def _features(self, window: Window) -> list[Array]:
        """Return the extra features of each future second. None depends on the decoder's output."""
        features = []
        if self.others_as == "states":  # IV-C 1, the upper branch of Figure 2.
            features.append(self._run(self._convlstm("others"), window.others_heatmap)[1][PAST:])
        if self.others_as == "heatmap":  # IV-C 2.
            features.append(window.others_heatmap[PAST:, :, :, None])
        if "saliency" in self.reads:  # IV-D, Figure 3: the 30 maps of a second are its channels.
            fcn = self._fcn("saliency", FPS, self.fcn)
            features.append(jax.vmap(fcn)(jnp.moveaxis(window.saliency.maps, 1, -1)))
        return features

    @nn.nowrap
    def _conv(self, name: str, inputs: int, outputs: int) -> Conv:
        return Conv.declare(self, name, inputs, outputs, self.kernel, self.dtype)

    @nn.nowrap
    def _convlstm(self, name: str) -> LSTM:
        sizes = enumerate(zip((1, *self.channels), self.channels, strict=False))
        return LSTM(tuple(self._conv(f"{name}{k}", below + n, 4 * n) for k, (below, n) in sizes))

    @nn.nowrap
    def _fcn(self, name: str, inputs: int, outputs: int) -> Callable[[Array], Array]:
        first = self._conv(f"{name}0", inputs, self.fcn)
        second = self._conv(f"{name}1", self.fcn, outputs)
        return lambda x: second(nn.relu(first(x)))

    @nn.nowrap
    def _run(self, lstm: LSTM, maps: Float[Array, "seconds 18 36"]) -> tuple[State, Features]:
        """Read heatmaps from an empty state. Return the last state and all hidden states."""

        def step(state: State, heatmap: Array) -> tuple[State, Array]:
            state = lstm.step(state, heatmap[..., None])
            return state, _hidden(state)

        empty = tuple(Memory(*jnp.zeros((2, ROWS, COLUMNS, n))) for n in self.channels)
        return self._scan(step, empty, maps, len(maps))

    @nn.nowrap
    def _scan(self, step: Any, carry: Any, xs: Any, length: int) -> tuple[Any, Array]:
        """Run `jax.lax.scan`, unrolled on an accelerator unless `remat` is set.

        A scan that is not unrolled copies the values for the backward pass into buffers and out
        again. The copies are slow on an accelerator, and cheap on a CPU.
        """
        step = jax.checkpoint(step, prevent_cse=False) if self.remat else step
        unroll = devices.platform() != "cpu" and not self.remat
        return jax.lax.scan(step, carry, xs, length, unroll=unroll)


class ConvLSTMOthers(ConvLSTM):
    """Extends `ConvLSTM` with a second ConvLSTM over the others' average heatmaps (IV-C)."""

    label = "ConvLSTM + others"
    reads = ("others_heatmap",)
    others_as = "states"


class ConvLSTMMixing(ConvLSTM):
    """Extends `ConvLSTM` by giving the others' average heatmap straight to the FCN (IV-C)."""

    label = "ConvLSTM + mixing"
    reads = ("others_heatmap",)
    others_as = "heatmap"


class ConvLSTMSaliency(ConvLSTM):
    """Extends `ConvLSTM` with an FCN over the saliency maps of each future second (IV-D)."""

    label = "ConvLSTM + saliency"
    reads = ("saliency",)


class ConvLSTMOthersSaliency(ConvLSTM):
    """Combines the extra features of `ConvLSTMOthers` and `ConvLSTMSaliency`."""

    label = "ConvLSTM + others + saliency"
    reads = ("others_heatmap", "saliency")
    others_as = "states"


class ConvLSTMMixingSaliency(ConvLSTM):
    """Combines the extra features of `ConvLSTMMixing` and `ConvLSTMSaliency`."""

    label = "ConvLSTM + mixing + saliency"
    reads = ("others_heatmap", "saliency")
    others_as = "heatmap"


def _hidden(state: State) -> Float[Array, "18 36 channels"]:
    return jnp.concatenate([memory.hidden for memory in state], axis=-1)

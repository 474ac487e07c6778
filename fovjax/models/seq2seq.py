"""Implements the models that use only the viewer's own past (section III-A).

The models in `mixing` build on the same encoder and decoder.
"""

import dataclasses
import functools
import re
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array
from pydantic import PositiveInt

from fovjax.data.model_input import Window
from fovjax.forecasts.points import Moments
from fovjax.geometry.frames import FPS, FUTURE, PAST
from fovjax.models import heads, kernels, recurrence
from fovjax.models.attention import BY_SECOND
from fovjax.models.base import Model, Params
from fovjax.models.heads import Head, Mixed
from fovjax.models.layers import Linear
from fovjax.models.recurrence import LSTM, Layers, State


class Recurrent(Model):
    """The base class of the five LSTM models.

    Each feeds its decoder its own previous output and never the truth, in training too.

    Attributes:
        width: The size of each LSTM layer's state.
        depth: The number of layers in each LSTM.
        fused: Whether the model runs on the fused GPU kernels. `with_kernels` sets this, and it is
            not saved as a setting.
    """

    kernels_cover = "one layer of width 16, 32 or 64"

    width: PositiveInt = 64
    depth: PositiveInt = 1
    fused: bool = dataclasses.field(default=False, kw_only=True, metadata={"setting": False})

    @nn.nowrap
    def with_kernels(self) -> Model | None:
        """Return the model on the fused kernels, or None if they do not cover its size."""
        return self.clone(fused=True) if self.depth == 1 and self.width in kernels.WIDTHS else None

    @nn.nowrap
    def in_bfloat16(self, params: Params) -> Params:
        """Cast the LSTM layers' kernels, which do nearly all of the arithmetic, to bfloat16."""
        rounded = [name for name in params if re.search(r"\d_kernel$", name)]
        return {**params, **{name: params[name].astype(jnp.bfloat16) for name in rounded}}

    @nn.nowrap
    def lstm(self, name: str, inputs: int) -> LSTM:
        """Register an LSTM of this model's width and depth, which reads `inputs` numbers a step.

        The names of its parameters begin with `name`.
        """
        return LSTM.declare(self, name, inputs, self.width, self.depth)._replace(fused=self.fused)

    @nn.nowrap
    def projection(self) -> Linear:
        """Register and return the layer from the decoder's state to a second's mean and STD."""
        return Linear.declare(self, "projection", self.width, 6)

    @nn.nowrap
    def encode(self, window: Window) -> tuple[LSTM, State]:
        """Encode the target's past, reading the 30 frames of one second at each step.

        Returns:
            The decoder, which is a second LSTM, and the encoder's last state for it to start from.
        """
        state, _ = self.lstm("encoder", FPS * 3).run(window.past.directions.reshape(PAST, -1))
        return self.lstm("decoder", 6), state


def decode(
    decoder: LSTM,
    state: State,
    window: Window,
    readout: Linear,
    head: Head = heads.unmixed,
    known: Any = None,
    module: nn.Module | None = None,
) -> Moments:
    """Decode the 10 future seconds, feeding each output back as the next input.

    y_t = head(W h_t + b, known_t), where h_t = LSTM(h_t-1, y_t-1).

    Args:
        decoder: The LSTM.
        state: The state that it starts from.
        window: The window, whose last past second's mean and STD are the first input.
        readout: The layer with the weights W and b.
        head: The function that turns the readout into the second's mean and STD, (μ, σ).
        known: The head's second argument, as a pytree whose leading axis is the future seconds.
        module: The model that sows the head's attention, if that is asked for. The fused kernels do
            not return attention, so they are not used then.
    """
    sowing = module is not None and module.is_mutable_collection("intermediates")
    if decoder.fused and not sowing:
        from fovjax.models.kernels import fused  # This imports Triton.

        if head in fused.KNOWN:
            start = *state[0], window.last_moments
            return Moments(fused.decode(decoder.layers[0], readout, head, known, start))
    step, layers = functools.partial(_decoder_step, head, sowing), (*decoder.layers, readout)
    _, mixed = recurrence.scan(step, layers, (state, window.last_moments), known, FUTURE)
    if module is not None and sowing:
        module.sow("intermediates", BY_SECOND, mixed.attention)
    return Moments(mixed.output)


def _decoder_step(
    head: Head, sowing: bool, layers: Layers, carry: tuple[State, Array], known: Any
) -> tuple[tuple[State, Array], Mixed]:
    state = LSTM(layers[:-1]).step(*carry)
    output, attention = head(layers[-1](state[-1].hidden), known)
    return (state, output), Mixed(output, attention if sowing else None)


class SingleLSTM(Recurrent):
    """Reads the past and forecasts the future with one LSTM over each second's mean and STD."""

    label = "Single LSTM"

    @nn.compact
    def __call__(self, window: Window) -> Moments:
        """Read the first 9 past seconds, and then decode with the tenth as the first input."""
        lstm = self.lstm("lstm", 6)
        return decode(lstm, lstm.run(window.past_moments[:-1])[0], window, self.projection())


class Seq2Seq(Recurrent):
    """Encodes past frames with one LSTM and decodes with another (Figure 1's lower branch)."""

    label = "Seq2seq"

    @nn.compact
    def __call__(self, window: Window) -> Moments:
        """Return the mean and STD of each future second, from the target's past alone."""
        return decode(*self.encode(window), window, self.projection())

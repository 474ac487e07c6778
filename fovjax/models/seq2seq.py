"""Prediction from the viewer's own past (section III-A), and the decoder that III-B builds on."""

import dataclasses
import functools
import re
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array
from pydantic import PositiveInt

from fovjax.data.windows import Window
from fovjax.forecasts.points import Moments
from fovjax.geometry.frames import FPS, FUTURE, PAST
from fovjax.models import heads, kernels, recurrence
from fovjax.models.base import Model, Params
from fovjax.models.heads import Head
from fovjax.models.layers import Linear
from fovjax.models.recurrence import LSTM, Layers, State


class Recurrent(Model):
    """What the five LSTM models share. Each decodes from its own output, never from the truth."""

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
        """Round the kernels of the LSTM layers, which do nearly all of the arithmetic."""
        return {
            name: x.astype(jnp.bfloat16) if re.search(r"\d_kernel$", name) else x
            for name, x in params.items()
        }

    @nn.nowrap
    def lstm(self, name: str, inputs: int) -> LSTM:
        """Declare an LSTM of this model's size."""
        return LSTM.declare(self, name, inputs, self.width, self.depth)._replace(fused=self.fused)

    @nn.nowrap
    def projection(self) -> Linear:
        """Declare the layer that makes a guess of (μ, σ) from the decoder's hidden state."""
        return Linear.declare(self, "projection", self.width, 6)

    @nn.nowrap
    def encode(self, window: Window) -> tuple[LSTM, State]:
        """Read each past second's 30 frames. Return a second LSTM, and the state it starts from."""
        state, _ = self.lstm("encoder", FPS * 3).run(window.past.directions.reshape(PAST, -1))
        return self.lstm("decoder", 6), state


def decode(
    decoder: LSTM,
    state: State,
    window: Window,
    readout: Linear,
    head: Head = heads.unmixed,
    known: Any = None,
) -> Moments:
    """y_t = head(W h_t + b), where h_t = LSTM(h_t-1, y_t-1) and y_T is the last second's (μ, σ).

    `known` is a pytree whose leading axis is the 10 future seconds.
    """
    if decoder.fused:
        from fovjax.models.kernels import fused  # This imports Triton.

        if head in fused.KNOWN:
            start = *state[0], window.last_moments
            return Moments(fused.decode(decoder.layers[0], readout, head, known, start))
    step, layers = functools.partial(_decoder_step, head), (*decoder.layers, readout)
    return Moments(recurrence.scan(step, layers, (state, window.last_moments), known, FUTURE)[1])


def _decoder_step(
    head: Head, layers: Layers, carry: tuple[State, Array], known: Any
) -> tuple[tuple[State, Array], Array]:
    state = LSTM(layers[:-1]).step(*carry)
    output = head(layers[-1](state[-1].hidden), known)
    return (state, output), output


class SingleLSTM(Recurrent):
    """One LSTM for past and future, so that both are read as (μ, σ)."""

    label = "Single LSTM"

    @nn.compact
    def __call__(self, window: Window) -> Moments:
        """Reads 9 seconds; the tenth is the first input of decoding."""
        lstm = self.lstm("lstm", 6)
        return decode(lstm, lstm.run(window.past_moments[:-1])[0], window, self.projection())


class Seq2Seq(Recurrent):
    """The lower branch of Figure 1."""

    label = "Seq2seq"

    @nn.compact
    def __call__(self, window: Window) -> Moments:
        """The decoder's guess is the output."""
        return decode(*self.encode(window), window, self.projection())

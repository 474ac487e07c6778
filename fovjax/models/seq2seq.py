"""Prediction from the viewer's own past (section III-A), and the decoder that III-B builds on."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from jaxtyping import Array, Float
from pydantic import PositiveInt

from fovjax.data.frames import FPS, FUTURE, PAST
from fovjax.data.windows import Window
from fovjax.forecasts import Moments
from fovjax.models.base import Model
from fovjax.models.layers import LSTM, Linear, State

# (the decoder's own guess, its hidden state, what is known of that second) -> the final output
Mix = Callable[[Float[Array, " 6"], Float[Array, " width"], Any], Float[Array, " 6"]]


def _unmixed(guess: Array, hidden: Array, known: None) -> Array:
    return guess


class Recurrent(Model):
    """What the five LSTM models share. Each decodes from its own output, never from the truth."""

    width: PositiveInt = 64
    depth: PositiveInt = 1

    @nn.nowrap
    def lstm(self, name: str, inputs: int) -> LSTM:
        """An LSTM of this model's size."""
        return LSTM.declare(self, name, inputs, self.width, self.depth)

    @nn.nowrap
    def decode(
        self, decoder: LSTM, state: State, window: Window, mix: Mix = _unmixed, known: Any = None
    ) -> Moments:
        """y_t = mix(W h_t + b), where h_t = LSTM(h_t-1, y_t-1) and y_T is the last second's (μ, σ).

        `known` is a pytree whose leading axis is the 10 future seconds.
        """
        project = Linear.declare(self, "projection", self.width, 6)

        def step(carry: tuple[State, Array], second: Any) -> tuple[tuple[State, Array], Array]:
            state = decoder.step(*carry)
            output = mix(project(state[-1].hidden), state[-1].hidden, second)
            return (state, output), output

        return Moments(jax.lax.scan(step, (state, window.last_moments), known, FUTURE)[1])

    @nn.nowrap
    def seq2seq(self, window: Window, mix: Mix = _unmixed, known: Any = None) -> Moments:
        """One LSTM reads each past second's 30 frames, and hands its state to a second one."""
        state, _ = self.lstm("encoder", FPS * 3).run(window.past.directions.reshape(PAST, -1))
        return self.decode(self.lstm("decoder", 6), state, window, mix, known)


class SingleLSTM(Recurrent):
    """One LSTM for past and future, so that both are read as (μ, σ)."""

    label = "Single LSTM"

    @nn.compact
    def __call__(self, window: Window) -> Moments:
        """Reads 9 seconds; the tenth is the first input of decoding."""
        lstm = self.lstm("lstm", 6)
        return self.decode(lstm, lstm.run(window.past_moments[:-1])[0], window)


class Seq2Seq(Recurrent):
    """The lower branch of Figure 1."""

    label = "Seq2seq"

    @nn.compact
    def __call__(self, window: Window) -> Moments:
        """The decoder's guess is the output."""
        return self.seq2seq(window)

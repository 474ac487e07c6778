"""Implements DVMS (Guimard et al., MMSys 2022), which forecasts several trajectories.

It follows the description by Guimard et al., and is scored under the later papers' protocols.
"""

from typing import Annotated, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import Field, PositiveInt

from fovjax import sphere
from fovjax.data.model_input import Window
from fovjax.forecasts.paths import Trajectories
from fovjax.geometry import instants
from fovjax.geometry.frames import FUTURE
from fovjax.models import recurrence
from fovjax.models.base import Model
from fovjax.models.layers import Linear
from fovjax.models.recurrence import Layers

State = tuple[Float[Array, " width"], ...]  # Each GRU layer's hidden state, from the lowest up.

STEP_SCALE = 0.1  # The length of the step that an output of 1 makes. It is about 6°.


class DVMS(Model):
    """Encodes the viewer's past with a GRU, and decodes one trajectory for each latent value.

    It works on directions that are 0.2 s apart. The decoder predicts each step, adds it to the
    direction, and reads the new direction. The latent values are fixed, and only the trajectory
    that is nearest to the truth is trained on.

    Attributes:
        width: The size of each GRU layer's state.
        depth: The number of layers in each GRU.
        trajectories: The number of trajectories, which Guimard et al. call K.
        samples: How many past directions the encoder reads.
        seconds: How far ahead the decoder runs. After that, its last direction is held.
    """

    label = "DVMS"
    reads_now = True
    recipe: ClassVar = {
        "steps": 2500,
        "validations": 10,
        "batch": 64,
        "optimizer": "muon",
        "weight_decay": 0.2,
        "augment": ("mirror", "retime", "reverse", "sampling"),
    }

    width: PositiveInt = 64
    depth: PositiveInt = 2
    trajectories: PositiveInt = 1
    samples: Annotated[int, Field(ge=1, le=instants.COUNT)] = 10
    seconds: Annotated[int, Field(ge=1, le=FUTURE)] = FUTURE

    @nn.compact
    def __call__(self, window: Window) -> Trajectories:
        """Return the trajectories, each of which begins at the viewer's last direction."""
        past, steps = instants.recent(window.past, self.samples), self.seconds * instants.PER_SECOND
        empty = (jnp.zeros(self.width),) * self.depth
        encoded, _ = recurrence.scan(_encoder_step, self._gru("encoder"), empty, past, self.samples)
        size = self.depth * self.width
        start = Linear.declare(self, "start", size + 1, size)
        readout = Linear.declare(self, "readout", self.width, 3, nn.initializers.normal(0.02))
        decoder = (*self._gru("decoder"), readout)

        def decode(latent: Float[Array, " 1"]) -> Float[Array, "steps 3"]:
            state = tuple(jnp.split(jnp.tanh(start(*encoded, latent)), self.depth))
            return recurrence.scan(_decoder_step, decoder, (state, past[-1]), None, steps)[1]

        # The latent values lie evenly around 0, far enough apart to be told apart from the start.
        latents = 2.0 * jnp.arange(self.trajectories) - (self.trajectories - 1)
        now = jnp.broadcast_to(sphere.unit(past[-1]), (self.trajectories, 1, 3))
        paths = jnp.concatenate([now, jax.vmap(decode)(latents[:, None])], axis=1)
        return Trajectories(jnp.pad(paths, ((0, 0), (0, instants.COUNT - steps), (0, 0)), "edge"))

    @nn.nowrap
    def _gru(self, name: str) -> Layers:
        """Register a GRU over directions. Each layer is one `Linear` for input, one for state."""
        return tuple(
            Linear.declare(self, f"{name}{k}_{part}", size, 3 * self.width)
            for k in range(self.depth)
            for part, size in (("input", self.width if k else 3), ("state", self.width))
        )


class DVMS5(DVMS):
    """A `DVMS` with five trajectories, the number that its paper settles on."""

    label = "DVMS, 5 trajectories"

    trajectories: PositiveInt = 5


def _gru_step(layers: Layers, state: State, x: Float[Array, " 3"]) -> State:
    """Return a GRU's next state: h' = z h + (1 - z) tanh(W x + r U h), with the gates r and z."""
    updated = []
    for of_input, of_state, hidden in zip(layers[::2], layers[1::2], state, strict=True):
        (r, z, new), (r_state, z_state, new_state) = (
            jnp.split(gates, 3) for gates in (of_input(x), of_state(hidden))
        )
        kept = nn.sigmoid(z + z_state)
        x = kept * hidden + (1 - kept) * jnp.tanh(new + nn.sigmoid(r + r_state) * new_state)
        updated.append(x)
    return tuple(updated)


def _encoder_step(layers: Layers, state: State, direction: Array) -> tuple[State, None]:
    return _gru_step(layers, state, direction), None


def _decoder_step(
    layers: Layers, carry: tuple[State, Array], _: None
) -> tuple[tuple[State, Array], Array]:
    state = _gru_step(layers[:-1], *carry)
    direction = sphere.unit(carry[1] + STEP_SCALE * layers[-1](state[-1]))
    return (state, direction), direction

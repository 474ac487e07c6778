"""Implements TRACK (Romero Rondón et al., TPAMI 2021), which joins a viewer's past with maps.

It follows the description in that paper, and is scored under the later papers' protocols.
"""

from typing import Annotated, ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from pydantic import Field, PositiveInt

from fovjax import sphere
from fovjax.data.model_input import Window, maps_at
from fovjax.forecasts.paths import Trajectories
from fovjax.geometry import instants
from fovjax.geometry.frames import FPS, FUTURE, PAST
from fovjax.models import recurrence
from fovjax.models.base import Model
from fovjax.models.dvms import DVMS, STEP_SCALE
from fovjax.models.layers import Linear
from fovjax.models.recurrence import Layers, Memory, lstm_update

State = tuple[Memory, Memory, Memory]  # Those of the LSTMs of positions, of maps, and of both.

_MAP_WEIGHTS = nn.initializers.normal(0.3)  # A map has unit length, so its terms have this STD.


class Track(Model):
    """Forecasts one trajectory from the viewer's past and the other viewers' average heatmaps.

    At each step of 0.2 s, one LSTM reads the viewer's direction and a second reads a flattened map.
    A third reads the outputs of both. In the decoder, two dense layers turn its output into a step,
    which is added to the direction. The encoder and the decoder have their own weights.

    Attributes:
        width: The size of each LSTM's state, and of the hidden dense layer.
        samples: How many past directions the encoder and the decoder's first step read.
        seconds: How far ahead the decoder runs. After that, its last direction is held.
    """

    label = "TRACK, others' maps"
    reads: ClassVar[tuple[str, ...]] = ("others_heatmap",)
    reads_now = True
    recipe: ClassVar = DVMS.recipe | {"optimizer": "adam"}  # Muon is slow on matrices this large.

    width: PositiveInt = 256
    samples: Annotated[int, Field(ge=2, le=instants.COUNT)] = 10
    seconds: Annotated[int, Field(ge=1, le=FUTURE)] = FUTURE

    @nn.compact
    def __call__(self, window: Window) -> Trajectories:
        """Return the trajectory, which begins at the viewer's last direction."""
        past, steps = instants.recent(window.past, self.samples), self.seconds * instants.PER_SECOND
        maps, index = self.maps(window, self._frames)
        flat = maps.reshape(len(maps), -1)
        flat -= flat.mean(axis=-1, keepdims=True)
        flat /= jnp.linalg.norm(flat, axis=-1, keepdims=True) + 1e-6

        def seen(name: str, own: np.ndarray) -> Float[Array, "steps gates"]:
            """Return the maps' terms of the gates, as one product for all steps."""
            layer = Linear.declare(self, name, flat.shape[1], 4 * self.width, _MAP_WEIGHTS)
            # A product repeats the rows, because the gradient of a gather is a slow scatter.
            repeated = np.eye(own[-1] + 1 - own[0], dtype=np.float32)[own - own[0]]
            return repeated @ layer(flat[own[0] : own[-1] + 1])

        before, after = np.split(index, [self.samples - 1])
        empty = (Memory(*[jnp.zeros(self.width)] * 2),) * 3
        given = past[:-1], seen("encoder_maps", before)
        state, _ = recurrence.scan(_encoder_step, self._lstms("encoder"), empty, given, len(before))
        hidden = Linear.declare(self, "hidden", self.width, self.width)
        readout = Linear.declare(self, "readout", self.width, 3, nn.initializers.normal(0.02))
        decoder, start = (*self._lstms("decoder"), hidden, readout), (state, past[-1])
        _, path = recurrence.scan(_decoder_step, decoder, start, seen("decoder_maps", after), steps)
        path = jnp.concatenate([sphere.unit(past[-1:]), path])
        return Trajectories(jnp.pad(path, ((0, instants.COUNT - steps), (0, 0)), "edge")[None])

    def training_flops(self) -> int:
        """Return the floating-point operations that the LSTMs take to train on one window."""
        return 6 * len(self._frames) * 5 * self.width * 4 * self.width

    @property
    def heatmap_seconds(self) -> range:
        """The seconds in which its steps end."""
        return range(self._frames[0] // FPS, self.seconds)

    @property
    def _frames(self) -> np.ndarray:
        """The frame at which each step ends, and whose map it reads."""
        steps = np.arange(2 - self.samples, self.seconds * instants.PER_SECOND + 1)
        return instants.STEP_FRAMES * steps - 1

    @nn.nowrap
    def maps(
        self, window: Window, frames: np.ndarray
    ) -> tuple[Float[Array, "maps 18 36"], np.ndarray]:
        """Return some maps, and the index of each frame's. Frame 0 is the first of the future."""
        return window.others_heatmap, PAST + frames // FPS

    @nn.nowrap
    def _lstms(self, name: str) -> Layers:
        """Register the three LSTMs. The maps' own terms are added to the gates of the second."""
        inputs = {"positions": 3, "content": 0, "fusion": 2 * self.width}
        return tuple(
            Linear.declare(self, f"{name}_{part}", size + self.width, 4 * self.width)
            for part, size in inputs.items()
        )


class TrackSaliency(Track):
    """A `Track` that reads the video's saliency maps, and no other viewer."""

    label = "TRACK, content maps"
    reads = ("saliency",)

    @nn.nowrap
    def maps(
        self, window: Window, frames: np.ndarray
    ) -> tuple[Float[Array, "maps 18 36"], np.ndarray]:
        """Return the map that is on screen in each frame, and the index of each."""
        return maps_at(window, frames).values, np.arange(len(frames))


def _step(layers: Layers, state: State, direction: Array, of_map: Array) -> State:
    positions, content, fusion = state
    positions = lstm_update(layers[0](direction, positions.hidden), positions.cell)
    content = lstm_update(layers[1](content.hidden) + of_map, content.cell)
    both = jnp.concatenate([positions.hidden, content.hidden])
    return positions, content, lstm_update(layers[2](both, fusion.hidden), fusion.cell)


def _encoder_step(layers: Layers, state: State, given: tuple[Array, Array]) -> tuple[State, None]:
    return _step(layers, state, *given), None


def _decoder_step(
    layers: Layers, carry: tuple[State, Array], of_map: Array
) -> tuple[tuple[State, Array], Array]:
    state = _step(layers, *carry, of_map)
    step = layers[4](nn.relu(layers[3](state[2].hidden)))
    direction = sphere.unit(carry[1] + STEP_SCALE * step)
    return (state, direction), direction

"""Writes and reads a slice: the 30 s of an audience that a client passes to the ONNX graph.

A slice serves the forecasts that begin in one stretch of 10 s. It has a slot for each other viewer,
with their longitude and latitude in each frame as 16-bit integers. The last frame of a slot holds
no direction. Its longitude is the slot's mark: the index of the stretch plus 1.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Int16

from fovjax import sphere
from fovjax.data.model_input import Others
from fovjax.data.roster import MAX_OTHERS, STRETCH
from fovjax.geometry.frames import FPS, FUTURE, PAST, summarise
from fovjax.serving.rosters import frames_of
from fovjax.serving.viewers import Viewer

# A slice reaches from the past of a stretch's first instant to the future of its last. That future
# may begin two frames after the stretch's last frame. One more frame holds the mark.
FRAMES = PAST * FPS + STRETCH + 2 + FUTURE * FPS
UNIT = 180 / 2**15  # The degrees that a step of the integers stands for.
NO_DATA = -(2**15)  # The latitude in a frame that was not recorded.


def encode(viewers: Sequence[Viewer], stretch: int) -> Int16[np.ndarray, "64 902 2"]:
    """Return the slice of some viewers for a stretch, which is counted from 0."""
    directions, valid = frames_of(viewers, stretch * STRETCH - PAST * FPS, FRAMES)
    angles = np.round(np.stack(sphere.to_lonlat(directions), axis=-1) / UNIT)
    slots = np.tile(np.array([0, NO_DATA], np.int16), (MAX_OTHERS, FRAMES, 1))
    slots[: len(viewers)][valid] = angles[valid].astype(np.int32)  # 180° wraps to -180°.
    slots[: len(viewers), -1] = 1 + stretch, NO_DATA
    return slots


def decode(
    slots: Float[Array, "slots frames 2"], stretch: Int[Array, ""], frame: Int[Array, ""]
) -> tuple[Others, Bool[Array, " 20"]]:
    """Read the other viewers of one window from a slice.

    Args:
        slots: The slice, converted to floats.
        stretch: The stretch in which the forecast begins. A slot that is marked for another one
            counts as empty, and a slot with no mark is trusted.
        frame: The frame of the video with which the window's future begins.

    Returns:
        The other viewers, and whether any of them has a valid frame in each second of the window.
    """
    lon, lat = jnp.unstack(slots, axis=-1)
    is_marked = (lat[:, -1] == NO_DATA) & (lon[:, -1] > 0)
    present = (lat.max(axis=1) > NO_DATA) & (~is_marked | (lon[:, -1] == stretch + 1))
    start, count = frame - stretch * STRETCH, (PAST + FUTURE) * FPS
    lon, lat = (
        jax.lax.dynamic_slice_in_dim(x, start, count, 1).reshape(len(x), -1, FPS)
        for x in (lon, lat)
    )
    valid = (lat > NO_DATA) & present[:, None, None]
    directions = sphere.from_lonlat(lon * UNIT, lat * UNIT)
    return Others(*summarise(directions, valid), present), valid.any(axis=(0, 2))

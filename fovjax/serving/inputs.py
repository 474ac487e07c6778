"""Packs requests into arrays of fixed shapes on the host, and makes windows of them on the device.

The shapes do not depend on the request, except as `Packer.empty` says, so a model is compiled once.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax.data import resampling
from fovjax.data.roster import MAX_OTHERS
from fovjax.data.viewing import frame_at
from fovjax.data.windows import Others, Saliency, Window, assemble
from fovjax.errors import InputError
from fovjax.exports import Export
from fovjax.geometry import heatmaps
from fovjax.geometry.frames import FPS, FUTURE, PAST, Frames
from fovjax.geometry.trigonometry import cos, sin
from fovjax.serving import clock
from fovjax.serving.requests import Request
from fovjax.serving.rosters import ChosenViewers, frames_of
from fovjax.traces.trace import Trace

_TIME, _DELAY, _PAUSED, _VIEWERS, _MAPS = range(5)  # The entries of `Inputs.numbers`.


class Inputs(NamedTuple):
    """The arrays that go to the device for one request. Any that the model does not read is None.

    Each array costs a transfer, so the scalars share one array, and a mask is stored as the last
    entry of the values that it masks. For a batch, every array has one more leading axis.

    Attributes:
        numbers: The video time of the first future frame, the seconds from the last past frame to
            `now`, whether playback is paused, and the numbers of other viewers and of maps.
        past: For each frame of the last 10 s, as [6, 300]: the interpolation weight, the longitude
            and latitude of the sample before it and of the sample after it, and its validity.
        others: The other viewers' moments in 10 past and 10 future seconds, as [slots, 20, 7].
        frames: Their directions in each frame of those seconds, as [slots, 600, 4].
        maps: The saliency map of each future frame, as [300, 18, 36].
    """

    numbers: Any
    past: Any
    others: Any
    frames: Any
    maps: Any

    @property
    def slots(self) -> int:
        """The number of other viewers that one request's arrays have room for."""
        return len(self.frames if self.others is None else self.others)

    def row(self, index: int) -> "Inputs":
        """Return views of the arrays of one request in a batch."""
        return Inputs(*[None if x is None else x[index] for x in self])


class Packer:
    """Turns requests into the `Inputs` of one model, and those into its windows."""

    def __init__(self, export: Export) -> None:
        # These are copied because a Flax module's attributes are slow to read.
        model, about = export.model, export.description
        self._name, self._history, self._max_others = about.model, about.history, about.max_others
        self._reads, self._can_lack = model.reads, model.can_lack
        self._reads_now, self._reads_audience = model.reads_now, model.reads_audience

    def empty(self, requests: Iterable[Request], *batch: int) -> Inputs:
        """Return arrays of zeros with the leading axes `batch`, large enough for each request.

        The number of slots is the same for every audience, unless the model was trained with more
        than `MAX_OTHERS`. It then grows with the audience, in powers of two.
        """
        largest = max(len(request.audience) for request in requests)
        slots = min(self._max_others, max(MAX_OTHERS, 1 << largest.bit_length()))

        def if_read(field: str, *shape: int, kind: type = np.float32) -> np.ndarray | None:
            return np.zeros((*batch, *shape), kind) if field in self._reads else None

        return Inputs(
            np.zeros((*batch, 5), np.float32),
            np.zeros((*batch, 6, PAST * FPS), np.float32),
            if_read("others", slots, PAST + FUTURE, 7),
            if_read("others_heatmap", slots, (PAST + FUTURE) * FPS, 4),
            if_read("saliency", FUTURE * FPS, heatmaps.ROWS, heatmaps.COLUMNS, kind=np.uint8),
        )

    def pack(self, request: Request, inputs: Inputs) -> ChosenViewers | None:
        """Write one request into empty arrays, and return the other viewers if the model reads any.

        Raises:
            InputError: If the model needs a history, an audience or saliency maps that it lacks.
        """
        (me, audience, now, _), (recent, holds_still) = request, request.recent(self._history)
        # This is the first future frame. For a model that reads `now`, that frame is still past.
        frame, others = frame_at(now) + self._reads_now, None
        inputs.numbers[_TIME] = frame / FPS
        inputs.numbers[_DELAY] = 0 if self._reads_now else now - (frame - 1) / FPS
        if me is not None and recent.stop > recent.start:
            self._pack_past(me, recent, holds_still, now, frame - 1, inputs)
        elif "history" not in self._can_lack:
            raise InputError(
                f"{self._name} needs the viewer's history, and there is no sample in the "
                f"{self._history} s up to {now:g} s. `crowd` forecasts without."
            )
        if self._reads_audience:
            others = audience.others(me, recent, frame, inputs.slots)
            _pack_others(others, frame, inputs)
            if "audience" not in self._can_lack and not _has_future(others, frame, inputs):
                raise InputError(
                    f"{self._name} needs an audience, and no other viewer has watched the "
                    f"{FUTURE} s from {now:g} s. `crowd` forecasts without."
                )
        if inputs.maps is not None:
            maps = audience.maps(frame)
            inputs.maps[: len(maps)], inputs.numbers[_MAPS] = maps, len(maps)
        return others

    def unpack(self, inputs: Inputs) -> tuple[Window, Float[Array, ""]]:
        """Return one request's window, and the seconds from its last past frame to `now`."""
        time, delay, paused, viewer_count, map_count = inputs.numbers
        share, *angles, known = inputs.past
        # The host only finds the samples around each frame, as the device interpolates faster.
        before, after = (
            jnp.stack([cos(lat) * cos(lon), cos(lat) * sin(lon), sin(lat)]) * known[None]
            for lon, lat in (angles[:2], angles[2:])
        )

        def others() -> Others:
            present = jnp.arange(inputs.slots) < viewer_count
            return Others(inputs.others[..., :6], inputs.others[..., 6] > 0, present)

        def heatmap() -> Array:
            frames = inputs.frames.reshape(inputs.slots, PAST + FUTURE, FPS, 4)
            return heatmaps.draw_average(Frames(frames[..., :3], frames[..., 3] > 0))

        def saliency() -> Saliency:
            maps = inputs.maps.reshape(FUTURE, FPS, *inputs.maps.shape[1:])
            return Saliency(maps / 255, jnp.arange(FUTURE * FPS).reshape(FUTURE, FPS) < map_count)

        window = assemble(
            self._reads,
            *(resampling.interpolate(before, after, share), known > 0, self._history, time),
            paused=paused > 0,
            others=others,
            others_heatmap=heatmap,
            saliency=saliency,
        )
        return window, delay

    def _pack_past(
        self, me: Trace, recent: slice, holds_still: bool, now: float, frame: int, inputs: Inputs
    ) -> None:
        """Write the samples on each side of each past frame, of which `frame` is the last."""
        last = recent.stop - 1
        newest = me.time.item(last)
        # The first frame needs one sample before it, and on a float32 clock it may need two.
        first = last if holds_still else max(recent.start - 2, me.since_break(last))
        if holds_still:
            end = newest
        elif self._reads_now:  # A sample that is `now` but for rounding lands on the last frame.
            end = newest if now - newest <= 2 * clock.slack(now) else now
        else:
            end = frame / FPS
        samples = slice(first, last + 1)
        lon, lat, position = me.lon[samples], me.lat[samples], (me.time[samples] - end) * FPS
        (before, share), known = resampling.past(position, position.item(-1), frame)
        past, after = inputs.past, before + 1
        past[0], past[1], past[2], past[5] = share, lon[before], lat[before], known
        past[3], past[4] = lon.take(after, mode="clip"), lat.take(after, mode="clip")
        inputs.numbers[_PAUSED] = holds_still or (first == last and newest in me.pauses)


def _pack_others(others: ChosenViewers, frame: int, inputs: Inputs) -> None:
    """Write the other viewers' 10 s on each side of a frame into the first slots."""
    count = inputs.numbers[_VIEWERS] = len(others.indices)
    if inputs.others is not None:
        others.seconds(frame, out=inputs.others[:count])
    if inputs.frames is not None:
        directions, valid = frames_of(others.viewers, frame - PAST * FPS, inputs.frames.shape[1])
        inputs.frames[:count, :, :3], inputs.frames[:count, :, 3] = directions, valid


def _has_future(others: ChosenViewers, frame: int, inputs: Inputs) -> bool:
    """Return whether any other viewer has a valid frame in the 10 s from a frame."""
    if inputs.others is not None and inputs.others[:, PAST:, 6].any():  # This test is quicker.
        return True
    return bool(frames_of(others.viewers, frame, FUTURE * FPS)[1].any())

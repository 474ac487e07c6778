"""Packs requests into arrays of fixed shapes on the host, and makes windows of them on the device.

The shapes do not depend on the request, except as `Packer.empty` says, so a model is compiled once.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax.data import resampling
from fovjax.data.model_input import Others, Window, assemble
from fovjax.data.roster import MAX_OTHERS
from fovjax.data.viewing import frame_at
from fovjax.errors import InputError
from fovjax.exports import Export
from fovjax.geometry import heatmaps
from fovjax.geometry.frames import FPS, FUTURE, PAST, Frames
from fovjax.geometry.trigonometry import cos, sin
from fovjax.models.base import specs_of
from fovjax.serving import clock, named_inputs
from fovjax.serving.requests import Request
from fovjax.serving.rosters import ChosenViewers, frames_of
from fovjax.traces.trace import Trace

_TIME, _DELAY, _PAUSED, _VIEWERS = range(4)  # The entries of `RequestArrays.numbers`.


class RequestArrays(NamedTuple):
    """The arrays that go to the device for one request. Any that the model does not read is None.

    Each array costs a transfer, so the scalars share one array, and a mask is stored as the last
    entry of the values that it masks. For a batch, every array has one more leading axis.

    Attributes:
        numbers: The video time of the first future frame, the seconds from the last past frame to
            `now`, whether playback is paused, and the number of other viewers.
        past: For each frame of the last 10 s, as [6, 300]: the interpolation weight, the longitude
            and latitude of the sample before it and of the sample after it, and its validity.
        others: The other viewers' moments in 10 past and 10 future seconds, as [slots, 20, 7].
        frames: Their directions in each frame of those seconds, as [slots, 600, 4].
        inputs: For each named input, its steps as [steps, values of a step], and their mask.
    """

    numbers: Any
    past: Any
    others: Any
    frames: Any
    inputs: tuple[tuple[Any, Any], ...]

    @property
    def slots(self) -> int:
        """The number of other viewers that one request's arrays have room for."""
        return len(self.frames if self.others is None else self.others)

    def row(self, index: int) -> "RequestArrays":
        """Return views of the arrays of one request in a batch."""
        numbers, past, others, frames = [None if x is None else x[index] for x in self[:4]]
        inputs = tuple([(rows[index], valid[index]) for rows, valid in self.inputs])
        return RequestArrays(numbers, past, others, frames, inputs)


class Packer:
    """Turns requests into the `RequestArrays` of one model, and those into its windows."""

    def __init__(self, export: Export) -> None:
        # These are copied because a Flax module's attributes are slow to read.
        model, about = export.model, export.description
        self._name, self._history, self._max_others = about.model, about.history, about.max_others
        self._reads, self._can_lack, self._specs = model.reads, model.can_lack, specs_of(model)
        self._reads_now, self._reads_audience = model.reads_now, model.reads_audience
        self._lead, self._needs_others_from = about.audience_lead, export.needs_others_from

    def empty(self, requests: Iterable[Request], *batch: int) -> RequestArrays:
        """Return arrays of zeros with the leading axes `batch`, large enough for each request.

        The number of slots is the same for every audience, unless the model was trained with more
        than `MAX_OTHERS`. It then grows with the audience, in powers of two.
        """
        largest = max(len(request.audience) for request in requests)
        slots = min(self._max_others, max(MAX_OTHERS, 1 << largest.bit_length()))

        def if_read(field: str, *shape: int) -> np.ndarray | None:
            return np.zeros((*batch, *shape), np.float32) if field in self._reads else None

        return RequestArrays(
            np.zeros((*batch, 4), np.float32),
            np.zeros((*batch, 6, PAST * FPS), np.float32),
            if_read("others", slots, PAST + FUTURE, 7),
            if_read("others_heatmap", slots, (PAST + FUTURE) * FPS, 4),
            tuple([named_inputs.empty(spec, batch) for spec in self._specs]),
        )

    def pack(self, request: Request, arrays: RequestArrays) -> ChosenViewers | None:
        """Write one request into empty arrays, and return the other viewers if the model reads any.

        Raises:
            InputError: If the model needs a history, an audience or an input that it lacks.
        """
        (me, audience, now, *_), (recent, holds_still) = request, request.recent(self._history)
        # This is the first future frame. For a model that reads `now`, that frame is still past.
        frame, others = frame_at(now) + self._reads_now, None
        arrays.numbers[_TIME] = frame / FPS
        arrays.numbers[_DELAY] = 0 if self._reads_now else now - (frame - 1) / FPS
        if me is not None and recent.stop > recent.start:
            self._pack_past(me, recent, holds_still, now, frame - 1, arrays)
        elif "history" not in self._can_lack:
            raise InputError(
                f"{self._name} needs the viewer's history, and there is no sample in the "
                f"{self._history} s up to {now:g} s. `crowd` forecasts without."
            )
        if self._reads_audience:
            others = audience.others(me, recent, frame, arrays.slots)
            _pack_others(others, frame, arrays)
            first = self._needs_others_from
            if first is not None and not _has_anybody(others, frame, first, arrays):
                raise InputError(
                    f"{self._name} needs an audience, and no other viewer has watched the "
                    f"{FUTURE} s {'from' if first else 'before or after'} {now:g} s. "
                    "`crowd` forecasts without."
                )
        for spec, own in zip(self._specs, arrays.inputs, strict=True):
            named_inputs.pack(self._name, spec, request, frame, *own)
        return others

    def unpack(self, arrays: RequestArrays) -> tuple[Window, Float[Array, ""]]:
        """Return one request's window, and the seconds from its last past frame to `now`."""
        time, delay, paused, viewer_count = arrays.numbers
        share, *angles, known = arrays.past
        # The host only finds the samples around each frame, as the device interpolates faster.
        before, after = (
            jnp.stack([cos(lat) * cos(lon), cos(lat) * sin(lon), sin(lat)]) * known[None]
            for lon, lat in (angles[:2], angles[2:])
        )

        def others() -> Others:
            present = jnp.arange(arrays.slots) < viewer_count
            return Others(arrays.others[..., :6], arrays.others[..., 6] > 0, present)

        def heatmap() -> Array:
            frames = arrays.frames.reshape(arrays.slots, PAST + FUTURE, FPS, 4)
            return heatmaps.draw_average(Frames(frames[..., :3], frames[..., 3] > 0))

        window = assemble(
            self._reads,
            *(resampling.interpolate(before, after, share), known > 0, self._history, time),
            paused=paused > 0,
            audience_lead=self._lead,
            others=others,
            others_heatmap=heatmap,
            inputs={x: x.shaped(*own) for x, own in zip(self._specs, arrays.inputs, strict=True)},
        )
        return window, delay

    def _pack_past(
        self,
        me: Trace,
        recent: slice,
        holds_still: bool,
        now: float,
        frame: int,
        arrays: RequestArrays,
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
        past, after = arrays.past, before + 1
        past[0], past[1], past[2], past[5] = share, lon[before], lat[before], known
        past[3], past[4] = lon.take(after, mode="clip"), lat.take(after, mode="clip")
        arrays.numbers[_PAUSED] = holds_still or (first == last and newest in me.pauses)


def _pack_others(others: ChosenViewers, frame: int, arrays: RequestArrays) -> None:
    """Write the other viewers' 10 s on each side of a frame into the first slots."""
    count = arrays.numbers[_VIEWERS] = len(others.indices)
    if arrays.others is not None:
        others.seconds(frame, out=arrays.others[:count])
    if arrays.frames is not None:
        directions, valid = frames_of(others.viewers, frame - PAST * FPS, arrays.frames.shape[1])
        arrays.frames[:count, :, :3], arrays.frames[:count, :, 3] = directions, valid


def _has_anybody(others: ChosenViewers, frame: int, first: int, arrays: RequestArrays) -> bool:
    """Return whether any other viewer has a valid frame from a window's second `first` on."""
    if arrays.others is not None and arrays.others[:, first:, 6].any():  # This test is quicker.
        return True
    start, count = frame + (first - PAST) * FPS, (PAST + FUTURE - first) * FPS
    return bool(frames_of(others.viewers, start, count)[1].any())

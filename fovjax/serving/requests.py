"""Checks a request for a forecast, and turns it into arrays of fixed shapes for the model."""

from collections.abc import Sequence
from typing import Any, NamedTuple, SupportsFloat

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fovjax._runtime import devices
from fovjax.data import resampling
from fovjax.data.roster import MAX_OTHERS
from fovjax.data.viewing import MAX_GAP_SECONDS, frame_at, longest_step
from fovjax.data.windows import Field, Others, Saliency, Window, assemble
from fovjax.errors import InputError
from fovjax.exports import Export
from fovjax.geometry import heatmaps
from fovjax.geometry.frames import FPS, FUTURE, PAST, Frames
from fovjax.geometry.trigonometry import cos, sin
from fovjax.serving import clock, seeking
from fovjax.serving.audience import Audience
from fovjax.serving.session import Session
from fovjax.serving.summary import Chosen, frames_of
from fovjax.traces.playback import LATE
from fovjax.traces.trace import Trace

_NOBODY = Audience()


class Request(NamedTuple):
    """What a forecast is asked for.

    Attributes:
        me: The viewer's trace, if there is one.
        audience: The video's other viewers.
        now: The video time at which the forecast begins, in seconds.
        is_live: Whether the trace is a session's.
    """

    me: Trace | None
    audience: Audience
    now: float
    is_live: bool

    @classmethod
    def of(cls, me: Any, audience: Any, now: SupportsFloat | None) -> "Request":
        """Check the arguments of `Predictor.predict`, and fill in their defaults.

        Raises:
            InputError: If one has the wrong type, `now` is out of range, or the process is a fork.
        """
        devices.refuse_after_fork()
        if is_live := isinstance(me, Session):
            me, audience = me.trace, me.audience if audience is None else audience
        now = clock.checked_now(me, now)
        if not isinstance(audience, Audience | None):
            raise InputError(f"Build a fovjax.Audience from the {type(audience).__name__} first.")
        return cls(me, _NOBODY if audience is None else audience, now, is_live)

    def recent(self, history: int | float) -> tuple[slice, bool]:
        """Return the viewer's samples in the last `history` seconds, and whether `now` is a seek.

        For a seek, the seconds are those up to the newest sample.
        """
        me, now = self.me, self.now
        if not me:
            return slice(0, 0), False
        # Samples after the newest are from before a seek back. Only a recording is asked for them.
        is_present = self.is_live or me.now <= now <= me.now + MAX_GAP_SECONDS
        stop = clock.samples_until(me.time, min(now, me.newest) if is_present else now)
        is_seek = False
        if (self.is_live or now == me.now) and not now == me.newest == me.now:
            end = clock.samples_until(me.time, me.newest)
            longest = longest_step(me.time) if now > me.now + LATE else 0  # It matters only then.
            log = me.time[me.since_break(end - 1)], me.newest, me.now, longest
            shown = me.time[stop - 1] if stop else -np.inf
            # A session keeps no whole history for a time further back.
            if is_seek := bool(now < me.newest - LATE or seeking.is_seek(now, shown, history, log)):
                now, stop = me.newest, end
        return slice(clock.samples_until(me.time, now - history), stop), is_seek


class Needs(NamedTuple):
    """What an export's model takes from a request. A Flax module's own attributes are slow to read.

    The fields are those of `Model` and of `exports.Description`, whose `model` is `name` here.
    """

    name: str
    history: int | float
    max_others: int
    reads: tuple[Field, ...]
    reads_now: bool
    reads_audience: bool
    can_lack: tuple[str, ...]

    @classmethod
    def of(cls, export: Export) -> "Needs":
        """Read them off an export."""
        model, about = export.model, export.description
        flags = model.reads, model.reads_now, model.reads_audience, model.can_lack
        return cls(about.model, about.history, about.max_others, *flags)


class Inputs(NamedTuple):
    """The arrays of one window or of a batch. Those that the model does not read are None.

    Each array costs a transfer to the device, so a mask is the last entry of what it masks.

    Attributes:
        numbers: The video time of the first future frame, `delay`, how many slots are filled, and
            whether the viewer is shown as paused.
        past: For each frame of the last 10 s, how far it lies between two of the viewer's samples,
            and their longitudes and latitudes, as [6, 300].
        others: The other viewers' mean and STD in 10 past and 10 future seconds, as [slots, 20, 7].
        frames: Their direction in each frame of those seconds, as [slots, 600, 4].
        maps: The saliency map of each future frame, as [300, 18, 36].
        mapped: Which of those frames have a map.
    """

    numbers: Any
    past: Any
    others: Any
    frames: Any
    maps: Any
    mapped: Any

    @classmethod
    def blank(cls, needs: Needs, requests: Sequence[Request], *batch: int) -> "Inputs":
        """Return arrays of zeros that have room for any of some requests.

        The number of slots is the same for every audience, so nothing is recompiled. Only for a
        model that was trained with more than `MAX_OTHERS` does it grow, in powers of two.
        """
        reads, largest = needs.reads, max(len(x.audience) for x in requests)
        slots = min(needs.max_others, max(MAX_OTHERS, 1 << largest.bit_length()))

        def zeros(field: str, *shape: int, kind: type = np.float32) -> np.ndarray | None:
            return np.zeros((*batch, *shape), kind) if field in ("", *reads) else None

        return cls(
            zeros("", 4),
            zeros("", 6, PAST * FPS),
            zeros("others", slots, PAST + FUTURE, 7),
            zeros("others_heatmap", slots, (PAST + FUTURE) * FPS, 4),
            zeros("saliency", FUTURE * FPS, heatmaps.ROWS, heatmaps.COLUMNS, kind=np.uint8),
            zeros("saliency", FUTURE * FPS, kind=bool),
        )

    @property
    def slots(self) -> int:
        """The number of other viewers that one window has room for."""
        return len(self.frames if self.others is None else self.others)

    @property
    def delay(self) -> Float[Array, ""]:
        """The seconds from the last past frame to the request's `now`."""
        return self.numbers[1]

    def row(self, index: int) -> "Inputs":
        """Return views of one window of a batch."""
        return Inputs(*[None if x is None else x[index] for x in self])

    def fill(self, needs: Needs, request: Request) -> Chosen | None:
        """Write one request into blank arrays, and return the other viewers that it shows.

        Raises:
            InputError: If the model needs a history, an audience or saliency maps that it lacks.
        """
        name, history = needs.name, needs.history
        (me, audience, now, _), (recent, is_seek) = request, request.recent(history)
        frame, others = frame_at(now) + needs.reads_now, None
        self.numbers[0] = frame / FPS
        self.numbers[1] = 0 if needs.reads_now else now - (frame - 1) / FPS
        if me is not None and recent.stop > recent.start:
            last = recent.stop - 1
            # The first frame needs an earlier sample, and a float32 clock may need two.
            first = last if is_seek else max(recent.start - 2, me.since_break(last))
            # A sample that is `now` but for rounding must still land on the last past frame.
            newest = me.time.item(last)
            end = newest if now - newest <= 2 * clock.slack(now) else now
            end = newest if is_seek else end if needs.reads_now else (frame - 1) / FPS
            self._fill_past(me, slice(first, recent.stop), end, frame - 1)
            self.numbers[3] = is_seek or (first == last and newest in me.pauses)
        elif "history" not in needs.can_lack:
            raise InputError(
                f"{name} needs the viewer's history, and there is no sample in the "
                f"{history} s up to {now:g} s. `crowd` forecasts without."
            )
        if needs.reads_audience:
            others = audience.others(me, recent, frame, self.slots)
            if not self._fill_others(others, frame, "audience" in needs.can_lack):
                raise InputError(
                    f"{name} needs an audience, and no other viewer has watched the "
                    f"{FUTURE} s from {now:g} s. `crowd` forecasts without."
                )
        if self.maps is not None:
            maps = audience.maps(frame)
            self.maps[: len(maps)], self.mapped[: len(maps)] = maps, True
        return others

    def window(self, needs: Needs) -> Window:
        """Return the model's window, on the device."""

        def others() -> Others:
            present = jnp.arange(self.slots) < self.numbers[2]
            return Others(self.others[..., :6], self.others[..., 6] > 0, present)

        def heatmap() -> Array:
            frames = self.frames.reshape(self.slots, PAST + FUTURE, FPS, 4)
            return heatmaps.draw_average(Frames(frames[..., :3], frames[..., 3] > 0))

        def saliency() -> Saliency:
            maps = self.maps.reshape(FUTURE, FPS, *self.maps.shape[1:])
            return Saliency(maps / 255, self.mapped.reshape(FUTURE, FPS))

        return assemble(
            needs.reads,
            *(self._directions(), self.past[5] > 0, needs.history, self.numbers[0]),
            paused=self.numbers[3] > 0,
            others=others,
            others_heatmap=heatmap,
            saliency=saliency,
        )

    def _fill_past(self, me: Trace, samples: slice, end: float, frame: int) -> None:
        """Find the samples on each side of each past frame, up to `frame` at the time `end`."""
        lon, lat, position = me.lon[samples], me.lat[samples], (me.time[samples] - end) * FPS
        (before, share), known = resampling.past(position, position.item(-1), frame)
        past, after = self.past, before + 1
        past[0], past[1], past[2], past[5] = share, lon[before], lat[before], known
        past[3], past[4] = lon.take(after, mode="clip"), lat.take(after, mode="clip")

    def _directions(self) -> Float[Array, "300 3"]:
        """Interpolate the past. The device does that, as the host would be slower."""
        share, *angles, known = self.past
        before, after = (
            jnp.stack([cos(lat) * cos(lon), cos(lat) * sin(lon), sin(lat)]) * known[None]
            for lon, lat in (angles[:2], angles[2:])
        )
        return resampling.interpolate(before, after, share)

    def _fill_others(self, others: Chosen, frame: int, can_lack: bool) -> bool:
        """Write the other viewers into their slots, and return whether the model can answer."""
        count = self.numbers[2] = len(others.places)
        if self.others is not None:
            others.seconds(frame, self.others[:count])
            can_lack = can_lack or self.others[:, PAST:, 6].any()
        if self.frames is not None:
            directions, valid = frames_of(others.viewers, frame - PAST * FPS, self.frames.shape[1])
            self.frames[:count, :, :3], self.frames[:count, :, 3] = directions, valid
        return bool(can_lack or frames_of(others.viewers, frame, FUTURE * FPS)[1].any())

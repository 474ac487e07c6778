"""Turns stored viewings into traces, for the functions that take `read_traces`'s result."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fovjax import sphere
from fovjax.data.origins import Origin
from fovjax.data.splits import default_keys
from fovjax.data.viewing import Track, Viewing
from fovjax.geometry.frames import FPS
from fovjax.traces.trace import Trace

_JUST_AFTER = 1e-5  # In frames. It exceeds the rounding error that `resample` ignores.


class ResampledTrace(Trace):
    """A trace that is made from a `Track`, and returns it unchanged from `track()`.

    The log's own samples are not stored, so frames stand in for them. A frame between two samples
    was interpolated towards the later one, and would reveal it early. So only the last frame before
    each sample is used. If the sample came after that frame, the frame's time is raised slightly.
    Part of the trace then resamples with the log's own `Track.delay`. Pauses, and breaks too short
    to be gaps, are kept only in the whole track.

    Args:
        track: The frames of a viewing.
        viewer: The person's id.
        origin: The data set, which `fovjax.fit` and `fovjax.evaluate` read from this attribute.
    """

    def __init__(self, track: Track, viewer: str, origin: Origin) -> None:
        begins = track.valid & ~np.append(False, track.valid[:-1])  # At the start, or after a gap.
        frames = np.flatnonzero(begins | (track.valid & (track.delay <= 1)))
        late = (track.delay[frames] > 0) & ~begins[frames]
        lon, lat = sphere.to_lonlat(track.directions[frames].astype(np.float64))
        super().__init__((frames + _JUST_AFTER * late) / FPS, lon, lat, viewer)
        self._whole, self.origin = track, origin

    def track(self, *part: Any, **named: Any) -> Track:
        """Return the original track, or resample the part that `Trace.track`'s arguments select."""
        return super().track(*part, **named) if part or named else self._whole


def as_traces(viewings: Iterable[Viewing], origin: Origin) -> dict[str, dict[str, Trace]]:
    """Return viewings as `{video: {viewer: Trace}}`, with a second pass under `viewer#1`."""
    ordered, traces = sorted(viewings, key=lambda x: x[:3]), dict[str, dict[str, Trace]]()
    for (video, viewer, _, track), key in zip(ordered, default_keys(ordered).values(), strict=True):
        traces.setdefault(video, {})[key] = ResampledTrace(track, viewer, origin)
    return traces

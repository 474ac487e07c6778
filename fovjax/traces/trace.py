"""The `Trace`, which holds one viewer's head directions as they were logged, at any rate."""

import bisect
import collections
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fovjax import sphere
from fovjax._runtime.settings import checked
from fovjax.data.corpus import check_size
from fovjax.data.viewing import Track, Viewing, resample, with_breaks
from fovjax.geometry.frames import FPS
from fovjax.traces import conventions, playback, samples, units
from fovjax.traces.conventions import Directions
from fovjax.traces.options import Convention, Form
from fovjax.traces.playback import Cause, Playback

_STRAY_SHARE = 0.25  # A trace with a larger share of latitudes past the poles has been misread.
_LONLAT = Convention()
_NO_BREAKS = np.zeros(0, int)


class Trace:
    """Records where one viewer looked during one viewing of one video.

    Give the samples in the order they were logged, at any rate. Time may stand still in a pause and
    jump in a seek. Only the newest sample of a pause is kept. Of a stretch that was watched twice,
    only the later pass is kept. Samples with lost tracking, and stale samples from before the
    player reset its clock, are dropped with a warning. Without pauses or seeks, the samples may
    come in any order. Samples with the same time are averaged. A latitude past a pole is folded
    over to the far side.

    Args:
        time: The time of each sample, in seconds since the video began.
        lon: The longitude of each sample, in degrees right of the picture's centre.
        lat: The latitude of each sample, in degrees above the horizon.
        viewer: The person's id, which is converted to a string.

    Attributes:
        time: The times in seconds, strictly increasing.
        lon: The longitudes in degrees, in [-180, 180).
        lat: The latitudes in degrees.
        viewer: The person's id or None. The id keeps a person out of their own audience.
        newest: The time of the newest sample. It is the last of `time`, unless the viewer has
            sought back.
        now: The video time that playback has reached. It is `newest`, unless tracking is lost.
        breaks: The indices of the samples that follow a pause, a seek or a gap. The viewer's
            history starts anew at each.
        pauses: The video times at which playback paused or stalled.
        dropped: The number of samples that were dropped, keyed by a description of the cause.
        source: A random name of the sharing session that the trace is from, or None. It keeps a
            viewer who has no id of their own out of their audience.

    Raises:
        InputError: If the arrays differ in length or hold anything but numbers, a time is not
            finite or is beyond 24 hours, the latitudes are implausible, or the samples mix several
            movements.
    """

    source: str | None = None

    def __init__(self, time: ArrayLike, lon: ArrayLike, lat: ArrayLike, viewer: Any = None) -> None:
        columns = samples.columns(time=time, lon=lon, lat=lat)
        self._keep(*_apply_rules("lonlat", columns, _LONLAT), viewer)

    @classmethod
    def of(cls, time: np.ndarray, directions: Directions, played: Playback, viewer: Any) -> "Trace":
        """Make a trace of the rows of a log that `played` keeps. This is for fovjax's own use."""
        trace = cls.__new__(cls)
        trace._keep(time, directions, played, viewer)
        return trace

    @classmethod
    def of_plain(cls, time: np.ndarray, lon: np.ndarray, lat: np.ndarray, viewer: Any) -> "Trace":
        """Wrap samples that need no rule of playback, unchecked. This is for fovjax's own use."""
        trace = cls.__new__(cls)
        trace.time, trace.lon, trace.lat = time, lon, lat
        trace.newest = trace.now = time.item(-1)
        trace.viewer, trace.breaks, trace.pauses, trace.dropped = viewer, _NO_BREAKS, time[:0], {}
        return trace

    @classmethod
    def from_angles(
        cls,
        time: ArrayLike,
        yaw: ArrayLike,
        pitch: ArrayLike,
        viewer: Any = None,
        *,
        roll: ArrayLike | None = None,
        **options: Any,
    ) -> "Trace":
        """Make a trace from yaw and pitch, or from fractions of the picture's width and height.

        Args:
            time: The time of each sample, in seconds unless `time_unit` or `fps` is given.
            yaw: The horizontal angle of each sample.
            pitch: The vertical angle of each sample.
            viewer: The person's id.
            roll: The third Euler angle of each sample. It needs the option `euler`.
            **options: Fields of `Convention`. They must settle `unit`, `positive_yaw`,
                `positive_pitch` and `center`, either directly or through a `preset`.

        Returns:
            The trace, in fovjax's coordinates.

        Raises:
            InputError: If an option is missing or wrong, or `Trace` refuses the samples.
        """
        convention = checked(Convention, options)
        columns = samples.of_angles(time, yaw, pitch, roll, convention)
        return cls.of(*_apply_rules("angles", columns, convention), viewer)

    @classmethod
    def from_quaternions(
        cls, time: ArrayLike, quaternions: ArrayLike, viewer: Any = None, **options: Any
    ) -> "Trace":
        """Make a trace from the head's rotations.

        Args:
            time: The time of each sample, in seconds unless `time_unit` or `fps` is given.
            quaternions: One row of x, y, z, w for each sample.
            viewer: The person's id.
            **options: Fields of `Convention`, which must include `preset` or `axes`.

        Returns:
            The trace, in fovjax's coordinates.

        Raises:
            InputError: If an option is missing or wrong, a row is not four numbers, or `Trace`
                refuses the samples.
        """
        columns = samples.of_rows(time, quaternions, 4)
        return cls.of(*_apply_rules("quaternion", columns, checked(Convention, options)), viewer)

    @classmethod
    def from_vectors(
        cls, time: ArrayLike, vectors: ArrayLike, viewer: Any = None, **options: Any
    ) -> "Trace":
        """Make a trace from view directions.

        Args:
            time: The time of each sample, in seconds unless `time_unit` or `fps` is given.
            vectors: One row of x, y, z for each sample. It need not have unit length.
            viewer: The person's id.
            **options: Fields of `Convention`, which must include `preset` or `axes`.

        Returns:
            The trace, in fovjax's coordinates.

        Raises:
            InputError: If an option is missing or wrong, a row is not three numbers, or `Trace`
                refuses the samples.
        """
        columns = samples.of_rows(time, vectors, 3)
        return cls.of(*_apply_rules("vector", columns, checked(Convention, options)), viewer)

    def _keep(
        self, time: np.ndarray, directions: Directions, played: Playback, viewer: Any
    ) -> None:
        """Set the attributes from the rows of a log that the rules of playback have kept."""
        rows, (lon, lat, _) = played.rows, directions
        if len(rows) < len(time) or (rows[1:] < rows[:-1]).any():
            time, lon, lat = time[rows], lon[rows], lat[rows]
        if tipped := abs(lat).max(initial=0) > 90:
            units.check_latitudes(units.past_poles(lat), len(lat), _STRAY_SHARE)
        resumed, self.pauses = time[played.breaks], time[played.pauses]
        if (time[1:] == time[:-1]).any():
            time, lon, lat = _averaged(time, lon, lat)
        if tipped:  # The head has tipped over and looks down the far side.
            over = (lat > 90) | (lat < -90)
            lon, lat = sphere.wrap(lon + 180 * over), np.where(over, sphere.wrap(180 - lat), lat)
        self.time, self.lon, self.lat = time, lon, lat
        self.viewer = None if viewer is None else str(viewer)
        self.newest, self.now = float(played.newest), float(played.now)
        self.breaks = time.searchsorted(resumed)
        self.dropped = {cause: len(rows) for cause, rows in played.dropped.items()}

    def since_break(self, sample: int) -> int:
        """Return the index at which the unbroken history that holds the index `sample` begins."""
        count = bisect.bisect_right(self.breaks, sample)
        return int(self.breaks[count - 1]) if count else 0

    def track(self, first: int = 0, samples: slice = slice(None)) -> Track:
        """Resample the trace to 30 frames a second.

        Args:
            first: The frame of the video with which the track begins.
            samples: The consecutive samples to use, of which there must be at least one.

        Returns:
            The frames from `first` up to the last of those samples.
        """
        start, stop, _ = samples.indices(len(self))
        breaks = self.breaks[(self.breaks > start) & (self.breaks < stop)] - start
        directions = sphere.from_lonlat(self.lon[samples], self.lat[samples])
        time = self.time[samples]
        pauses = np.flatnonzero(np.isin(time, self.pauses))
        return resample(*with_breaks(time, directions, breaks, pauses), first)

    def __len__(self) -> int:
        return len(self.time)

    def __repr__(self) -> str:
        span = f" from {self.time[0]:g} to {self.time[-1]:g} s" if len(self) else ""
        return f"<Trace of viewer {self.viewer!r}: {len(self)} samples{span}>"


def as_viewings(traces: Mapping[str, Mapping[str, Trace]]) -> list[Viewing]:
    """Resample traces to 30 frames a second, as training and scoring need them.

    Args:
        traces: The traces, as `{video: {viewer: Trace}}`. Empty ones are left out.

    Returns:
        A viewing for each trace. Each person's viewings of a video are numbered from 0.

    Raises:
        InputError: If the viewings would not fit in the device's memory.
    """
    flat = [
        (video, str(key if trace.viewer is None else trace.viewer), trace)
        for video, viewers in traces.items()
        for key, trace in viewers.items()
        if len(trace)
    ]
    check_size(sum(int(FPS * max(trace.time[-1], 0)) for _, _, trace in flat))
    viewings, earlier = [], collections.Counter[tuple[str, str]]()
    for video, viewer, trace in flat:
        viewings.append(Viewing(video, viewer, earlier[video, viewer], trace.track()))
        earlier[video, viewer] += 1
    return viewings


def _apply_rules(
    form: Form, columns: samples.Columns, convention: Convention
) -> tuple[np.ndarray, Directions, Playback]:
    """Convert samples to seconds and directions, apply the rules of playback, and warn of drops."""
    time = columns[0] / convention.ticks
    directions = conventions.directions(form, columns[1:].T, convention)
    samples.check_times(time)
    played = playback.follow(time, directions.angle, directions.doubt)
    # The text has no counts, so that Python shows it once however often a player gets here.
    for cause in {Cause.LOST, Cause.STALE} & set(played.dropped):
        warnings.warn(f"Dropped samples {cause}. See `Trace.dropped`.", stacklevel=3)
    return time, directions, played


def _averaged(time: np.ndarray, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, ...]:
    """Average the directions of samples that have the same time."""
    order = np.lexsort([lat, lon, time])  # The result must not depend on the samples' order.
    time, lon, lat = time[order], lon[order], lat[order]
    first = np.flatnonzero(np.diff(time, prepend=-np.inf))
    last = np.append(first[1:], len(time)) - 1
    same = (lon[first] == lon[last]) & (lat[first] == lat[last])
    mean_lon, mean_lat = sphere.to_lonlat(np.add.reduceat(sphere.from_lonlat(lon, lat), first))
    return time[first], np.where(same, lon[first], mean_lon), np.where(same, lat[first], mean_lat)
